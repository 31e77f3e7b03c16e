"""The functions that are fuzzed, each with its definition in float64. To add one, add an entry to `OPS`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

# The values that each keyword is drawn from. The arrays `mask` and `out` are drawn in `draw.py`.
OPTIONS: dict[str, tuple[object, ...]] = {
    "keepdims": (True,),
    "dtype": ("float32", "float64"),
    "correction": (0.5,),
    "ord": (1, math.inf),
    "scale": (0.7, -1.5),
    "softcap": (30.0,),
    "with_entropy": (True,),
    "label_smoothing": (0.1,),
    "z_loss": (1e-3,),
}


class Slices(NamedTuple):
    """A call's inputs in float64, with one slice in each row."""

    x: Tensor  # scaled and capped; 0 where it is masked
    keep: Tensor
    tokens: Tensor  # a column
    options: Mapping[str, Any]

    def filled(self, value: float) -> Tensor:
        return self.x.masked_fill(~self.keep, value)

    @property
    def log_p(self) -> Tensor:
        return self.filled(-math.inf).log_softmax(1).masked_fill(~self.keep, -math.inf)


def _result(slices: Slices, result: Tensor) -> Tensor:
    return result.abs()


def _result_or_one(slices: Slices, result: Tensor) -> Tensor:
    return result.abs() + 1


def _ordinary(noise: Tensor) -> Tensor:
    return noise


@dataclass(frozen=True)
class Op:
    """
    Attributes:
        define: the results, each with a row or an element per slice. Autograd gives the gradient.
        keywords: those of `OPTIONS` that it takes, and `mask` and `out`, separated by spaces.
        magnitude: what the arithmetic's error in a result is relative to.
        values: makes normal noise, with one slice in each row, into inputs that test the op well.
        saved_rounding: for a backward that reads the rounded result, what a relative error of 1 in that
            result would do to the gradient. It is given the result and the upstream gradient.
    """

    define: Callable[[Slices], Tensor | tuple[Tensor, ...]]
    keywords: str
    magnitude: Callable[[Slices, Tensor], Tensor] = _result
    values: Callable[[Tensor], Tensor] = _ordinary
    saved_rounding: Callable[[Tensor, Tensor], Tensor] | None = None
    drifts: bool = False  # every element adds a rounding, so the error grows with a slice's length
    integers: bool = True  # it takes them, and booleans
    differentiable: bool = True
    one_axis: bool = False  # or all of them
    tokens: bool = False  # they are its second argument, and it reduces the last axis
    fixed: tuple[tuple[str, object], ...] = ()  # keywords of every call


def _mean(slices: Slices) -> Tensor:
    return slices.x.sum(1) / slices.keep.sum(1)


def _std(slices: Slices) -> Tensor:
    deviations = (slices.x - _mean(slices)[:, None]) * slices.keep
    freedom = slices.keep.sum(1).double() - slices.options.get("correction", 0)
    # A norm's gradient at 0 is 0, as ours is.
    spread: Tensor = torch.linalg.vector_norm(deviations, dim=1) / freedom.sqrt()
    return spread


def _entropy(slices: Slices) -> Tensor:
    return -(slices.log_p.exp() * slices.log_p.masked_fill(~slices.keep, 0)).sum(1)


def _token_logprobs(slices: Slices) -> Tensor | tuple[Tensor, Tensor]:
    chosen = slices.log_p.gather(1, slices.tokens)
    return (chosen, _entropy(slices)) if slices.options.get("with_entropy") else chosen


def _cross_entropy(slices: Slices) -> Tensor:
    smoothing, z_loss = (slices.options.get(name, 0.0) for name in ("label_smoothing", "z_loss"))
    loss = torch.nn.functional.cross_entropy(
        slices.x, slices.tokens[:, 0], reduction="none", label_smoothing=smoothing
    )
    return loss + slices.x.logsumexp(1).square().mul(z_loss)


def _mean_size(slices: Slices, result: Tensor) -> Tensor:
    return result.abs() + (slices.x.abs().sum(1) / slices.keep.sum(1))[:, None]


def _near_one(noise: Tensor) -> Tensor:
    """So that a product stays in range."""
    return 1 + noise.sin() / (2 * math.sqrt(noise.shape[1]))


def _rare(noise: Tensor) -> Tensor:
    """True somewhere in about half of the slices."""
    return torch.rand_like(noise) < 0.7 / noise.shape[1]


def _softmax_rounding(p: Tensor, upstream: Tensor) -> Tensor:
    return p * (upstream.abs() + 2 * (p * upstream.abs()).sum(1, keepdim=True))


def _log_softmax_rounding(log_p: Tensor, upstream: Tensor) -> Tensor:
    return (log_p.exp() * log_p).nan_to_num().abs() * upstream.sum(1, keepdim=True).abs()


_SUMS, _MOMENTS = "keepdims dtype mask", "keepdims dtype correction"
_SOFTMAX = "dtype scale softcap mask out"

OPS = {
    "sum": Op(lambda s: s.x.sum(1), _SUMS, lambda s, _: s.x.abs().sum(1, keepdim=True)),
    "mean": Op(_mean, _SUMS, _mean_size),
    "prod": Op(lambda s: s.filled(1).prod(1), _SUMS, values=_near_one, drifts=True, integers=False),
    "max": Op(lambda s: s.filled(-math.inf).amax(1), "keepdims mask"),
    "min": Op(lambda s: s.filled(math.inf).amin(1), "keepdims mask"),
    "argmax": Op(lambda s: s.filled(-math.inf).argmax(1), "keepdims", differentiable=False, one_axis=True),
    "argmin": Op(lambda s: s.filled(math.inf).argmin(1), "keepdims", differentiable=False, one_axis=True),
    "any": Op(lambda s: s.x.any(1), "keepdims", values=_rare, differentiable=False),
    "all": Op(lambda s: s.filled(1).all(1), "keepdims", values=lambda x: ~_rare(x), differentiable=False),
    "var": Op(lambda s: _std(s).square(), _MOMENTS, _mean_size),
    "std": Op(_std, _MOMENTS, _mean_size),
    "var_mean": Op(lambda s: (_std(s).square(), _mean(s)), _MOMENTS, _mean_size),
    "norm": Op(lambda s: torch.linalg.vector_norm(s.x, s.options.get("ord", 2), 1), "keepdims dtype ord"),
    "logsumexp": Op(lambda s: s.filled(-math.inf).logsumexp(1), _SUMS, _result_or_one),
    "softmax": Op(lambda s: s.log_p.exp(), _SOFTMAX, saved_rounding=_softmax_rounding, integers=False),
    "log_softmax": Op(
        lambda s: s.log_p, _SOFTMAX, _result_or_one, saved_rounding=_log_softmax_rounding, integers=False
    ),
    "entropy": Op(_entropy, "keepdims scale softcap", _result_or_one, integers=False),
    "token_logprobs": Op(
        _token_logprobs, "scale softcap with_entropy", _result_or_one, integers=False, tokens=True
    ),
    "cross_entropy": Op(
        _cross_entropy,
        "softcap label_smoothing z_loss",
        _result_or_one,
        integers=False,
        tokens=True,
        fixed=(("reduction", "none"),),
    ),
}
