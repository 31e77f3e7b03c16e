"""The functions of logits in plain torch, and a comparison of ours with them."""

import math

import numpy as np
import torch

from .. import host

INF, NAN = math.inf, math.nan


def logits(shape, seed=0, dtype="float32"):
    return host.array(3 * np.random.default_rng(seed).standard_normal(shape), dtype)


def ids(shape, classes):
    return np.random.default_rng(1).integers(0, classes, shape)


def keep(shape):
    """It keeps the first of each axis."""
    mask = np.random.default_rng(2).random(shape) < 0.7
    for axis in range(mask.ndim):
        np.moveaxis(mask, axis, 0)[0] = True
    return mask


def final_logits(x, axis=-1, scale=1, softcap=None, temperature=1, mask=None):
    z = (x if mask is None else x.masked_fill(~mask, 0)) * scale
    z = z if softcap is None else softcap * torch.tanh(z / softcap)
    if getattr(temperature, "ndim", 0) == x.ndim - 1 > 0:
        temperature = temperature.unsqueeze(axis)
    return z / temperature if mask is None else (z / temperature).masked_fill(~mask, -INF)


def log_softmax(x, axis=-1, **options):
    return final_logits(x, axis, **options).log_softmax(axis)


def softmax(x, axis=-1, **options):
    return log_softmax(x, axis, **options).exp()


def finite(log_p):
    return log_p.masked_fill(log_p == -INF, 0)


def entropy(x, axis=-1, **options):
    log_p = log_softmax(x, axis, **options)
    return -(log_p.exp() * finite(log_p)).sum(axis)


def token_logprobs(x, tokens, **options):
    log_p = log_softmax(x, **options)
    return log_p.gather(-1, tokens) if tokens.ndim == x.ndim else log_p.gather(-1, tokens[..., None])[..., 0]


def _in_torch(value):
    if not isinstance(value, np.ndarray):
        return value
    return torch.tensor(value.astype(np.float64) if value.dtype.kind in "fV" else value)


def _with_gradients(framework, function, given, by):
    """The result, and the gradients of a fixed weighting of its finite values."""

    def weights(result):
        return np.linspace(0.5, 1.5, math.prod(result.shape), dtype=np.float32).reshape(result.shape)

    if framework == "torch":
        tracked = [given[name].requires_grad_() for name in by]
        result = function(**given)
        if not by:
            return (result,)
        upstream = torch.tensor(weights(result)).to(result) * result.isfinite()
        return result.detach(), *torch.autograd.grad(result, tracked, upstream)
    result = function(**given)
    if framework == "numpy" or not by:
        return (result,)
    import mlx.core as mx

    upstream = mx.array(weights(result)).astype(result.dtype) * mx.isfinite(result)
    primals = [given[name] for name in by]
    _, grads = mx.vjp(lambda *p: function(**given | dict(zip(by, p, strict=True))), primals, [upstream])
    return result, *grads


def run(target, function, by=(), **given):
    """From host arrays to host arrays: the result, and any gradients `by` those names."""
    given = {name: target.array(v) if isinstance(v, np.ndarray) else v for name, v in given.items()}
    return [target.read(each) for each in _with_gradients(target.arrays.framework, function, given, by)]


def check(target, ours, plain, by=("x",), **given):
    found = run(target, ours, by, **given)
    wanted = _with_gradients("torch", plain, {name: _in_torch(v) for name, v in given.items()}, by)
    for name, actual, expected in zip(("result", *by), found, wanted, strict=False):
        assert actual.shape == expected.shape, name
        rounding = 2**-8 if actual.itemsize == 2 else 0
        scale = 1 if name == "result" else expected.abs().max().item() if expected.numel() else 0
        np.testing.assert_allclose(
            actual.astype(np.float64), expected, 1e-5 + rounding, 1e-5 * scale, err_msg=name
        )
    return found
