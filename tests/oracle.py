"""The contract in float64, on the rounded inputs, with the error that it allows. Shares no library code."""

import math
from typing import NamedTuple

import numpy as np

from . import host

# Per float type: the relative error of one rounding, and the gap between subnormals.
_ROUNDING = {
    "float16": (2.0**-11, 2.0**-24),
    "bfloat16": (2.0**-8, 2.0**-126),  # GPUs may flush float32's subnormals, which are bfloat16's too
    "float32": (2.0**-24, 2.0**-126),
    "float64": (2.0**-53, 2.0**-1022),
}


class Expected(NamedTuple):
    values: np.ndarray
    dtype: str
    error: np.ndarray | float = 0.0  # allowed before the rounding to `dtype`


class _Precision(NamedTuple):
    bound: float  # the contract's relative bound
    rounding: float  # of one operation in the accumulator


def expected(name, x, axis="default", *, keepdims=False, dtype=None, mask=None, **options):
    """A tuple with one `Expected` per result of `ft.<name>(x, ...)`."""
    if name == "topk":
        return _topk(x, axis=-1 if isinstance(axis, str) else axis, **options)
    if name in _OF_LOGITS:
        given = {"axis": axis, "keepdims": keepdims, "mask": mask} if name == "entropy" else {}
        given |= {} if mask is None else {"mask": mask}
        with np.errstate(all="ignore"):
            return _OF_LOGITS[name](x, **given, **options)
    is_softmax = name in ("softmax", "log_softmax")
    if isinstance(axis, str):
        axis = -1 if is_softmax else None
    axes = tuple(range(x.ndim)) if axis is None else tuple(np.atleast_1d(axis).astype(int) % max(x.ndim, 1))
    dtype = dtype or result_dtype(name, host.dtype_name(x))
    wide = "float64" in (dtype, host.dtype_name(x))
    precision = _Precision(1e-13, 2.0**-53) if wide else _Precision(1e-5, 2.0**-24)
    keep = np.broadcast_to(True if mask is None else mask, x.shape)
    with np.errstate(all="ignore"):
        if is_softmax:
            values, error = _softmax(name, _rows(x, axes), _rows(keep, axes), x, axes, precision, **options)
            return (Expected(_from_rows(values, x, axes), dtype, _from_rows(error, x, axes)),)
        results = _reduce(name, _rows(x, axes), _rows(keep, axes), dtype, precision, **options)
    shape = [1 if a in axes else size for a, size in enumerate(x.shape) if keepdims or a not in axes]
    return tuple(
        Expected(values.reshape(shape), dtype, np.broadcast_to(error, values.shape).reshape(shape))
        for values, error in results
    )


def result_dtype(name, element):
    if name in ("argmax", "argmin"):
        return "int64"
    if name in ("any", "all"):
        return "bool"
    if element in host.FLOATS or name in ("max", "min", "topk"):
        return element
    if name in ("sum", "prod"):
        return "uint64" if element == "uint64" else "int64"
    return "float32"


def assert_matches(actual, want, context=""):
    """Checks the dtype, the shape, the special values and the error of a host array."""
    assert (host.dtype_name(actual), actual.shape) == (want.dtype, want.values.shape), context
    if want.dtype not in host.FLOATS:
        np.testing.assert_array_equal(actual, want.values.astype(want.dtype), err_msg=context)
        return
    got, exact = actual.astype(np.float64), want.values.astype(np.float64)
    relative, absolute = _ROUNDING[want.dtype]
    with np.errstate(all="ignore"):
        allowed = want.error + relative * (np.abs(exact) + want.error) + absolute
        close = np.isfinite(exact) & (np.abs(got - exact) <= allowed)
    right = close | (got == host.array(exact, want.dtype)) | (np.isnan(got) & np.isnan(exact))
    if not right.all():
        at = tuple(int(i) for i in np.argwhere(~right)[0])
        raise AssertionError(
            f"{context}: {np.count_nonzero(~right)} of {right.size} values are wrong; "
            f"at {at} got {got[at]!r}, expected {exact[at]!r} within {np.asarray(allowed)[at]:.3g}"
        )


def _rows(x, axes):
    """One contiguous row per slice, which NumPy sums pairwise."""
    moved = x.transpose(_order(x, axes))
    kept = x.ndim - len(axes)
    return np.ascontiguousarray(moved).reshape(math.prod(moved.shape[:kept]), math.prod(moved.shape[kept:]))


def _from_rows(rows, x, axes):
    order = _order(x, axes)
    return rows.reshape([x.shape[a] for a in order]).transpose([order.index(a) for a in range(x.ndim)])


def _order(x, axes):
    return [a for a in range(x.ndim) if a not in axes] + sorted(axes)


def _reduce(name, rows, keep, dtype, precision, correction=0, ord=2):
    """A list of (values, allowed error)."""
    if name in ("argmax", "argmin"):
        if keep.all():
            return [(getattr(rows, name)(axis=1), 0)]
        places = [np.flatnonzero(each) for each in keep]
        found = [at[getattr(row[at], name)()] if at.size else 0 for row, at in zip(rows, places, strict=True)]
        return [(np.array(found), 0)]
    if name in ("any", "all"):
        return [(getattr(rows != 0, name)(axis=1, where=keep), 0)]
    if name in ("max", "min"):
        identity = limits(dtype)[name == "min"]
        return [(getattr(rows, name)(axis=1, where=keep, initial=identity), 0)]
    if dtype not in host.FLOATS:
        return [(getattr(rows.astype(np.uint64), name)(axis=1, where=keep), 0)]

    x, count = rows.astype(np.float64), keep.sum(axis=1)
    if name == "prod":
        product = np.where(keep, x, 1).prod(axis=1)
        return [(product, np.maximum(precision.bound, count * precision.rounding) * np.abs(product))]
    if name == "logsumexp":
        top, log_total = _top_and_log_total(np.where(keep, x, -np.inf))
        values = np.where(np.isfinite(top), top + log_total, top)
        return [(values, precision.bound * (np.abs(top) + log_total))]
    x = np.where(keep, x, 0)
    if name == "norm":
        values = np.abs(x).max(axis=1, initial=0) if ord == np.inf else (np.abs(x) ** ord).sum(1) ** (1 / ord)
        return [(values, precision.bound * values)]

    total, error = x.sum(axis=1), precision.bound * np.abs(x).sum(axis=1)
    mean = (total / count, error / count)
    if name in ("sum", "mean"):
        return [(total, error) if name == "sum" else mean]
    first = np.take_along_axis(x, keep.argmax(axis=1, keepdims=True), 1) if x.size else x[:, :1]
    centred = np.where(keep, x - first, 0)
    centred = np.where(keep, centred - centred.sum(axis=1, keepdims=True) / count[:, None], 0)
    freedom = np.where((count > correction) & (count > 0), count - correction, np.nan)
    std = np.sqrt((centred**2).sum(axis=1) / freedom)
    # Partial means are rounded before they merge, which moves the spread by as much. Constant data is exact.
    std_error = precision.bound / 2 * std + np.where(std > 0, precision.rounding * np.abs(mean[0]), 0)
    var = (std**2, std_error * (2 * std + std_error))
    return {"var": [var], "std": [(std, std_error)], "var_mean": [var, mean]}[name]


def limits(dtype):
    if dtype in host.FLOATS:
        return -np.inf, np.inf
    return (False, True) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _top_and_log_total(z):
    """The max of each row, and log(sum(exp(z - max))) with the max's own 1 left to log1p."""
    top = z.max(axis=1, initial=-np.inf)
    terms = np.exp(z - top[:, None])
    if z.size:
        terms[np.arange(len(z)), z.argmax(axis=1)] -= 1
    return top, np.log1p(terms.sum(axis=1))


def _softmax(name, rows, keep, x, axes, precision, scale=1.0, softcap=None):
    z = rows.astype(np.float64) * _rows(np.broadcast_to(scale, x.shape), axes).astype(np.float64)
    if softcap is not None:
        z = softcap * np.tanh(z / softcap)
    z = np.where(keep, z, -np.inf)
    top, log_total = _top_and_log_total(z)
    logs = np.where(keep, (z - top[:, None]) - log_total[:, None], -np.inf)
    values = logs if name == "log_softmax" else np.exp(logs)
    return values, precision.bound * np.abs(values)


def _log_probabilities(x, axes, mask=None, **options):
    """With the result's dtype, and the relative bound."""
    wide = host.dtype_name(x) == "float64"
    precision = _Precision(1e-13 if wide else 1e-5, 0)
    keep = _rows(np.broadcast_to(True if mask is None else mask, x.shape), axes)
    logs, _ = _softmax("log_softmax", _rows(x, axes), keep, x, axes, precision, **options)
    return _from_rows(logs, x, axes), "float64" if wide else "float32", precision.bound


def _entropy(x, axis=-1, keepdims=False, **options):
    axis = -1 if isinstance(axis, str) else axis
    axes = tuple(range(x.ndim)) if axis is None else tuple(np.atleast_1d(axis).astype(int) % x.ndim)
    logs, dtype, bound = _log_probabilities(x, axes, **options)
    values = np.asarray(-np.where(logs == -np.inf, 0, np.exp(logs) * logs).sum(axes, keepdims=keepdims))
    if options.get("mask") is not None:
        values = np.where(
            np.broadcast_to(options["mask"], x.shape).any(axes, keepdims=keepdims), values, np.nan
        )
    return (Expected(values, dtype, bound * values),)


def _picked(logs, tokens):
    in_range = (tokens >= 0) & (tokens < logs.shape[-1])
    index = np.where(in_range, tokens, 0).astype(np.int64)
    picked = np.take_along_axis(logs, index if index.ndim == logs.ndim else index[..., None], -1)
    return np.where(in_range, picked.reshape(tokens.shape), np.nan)


def _spoilt(logs):
    """A row with a NaN, or with no class left, is NaN in its masked slots too."""
    return np.where(np.isfinite(logs.max(-1, keepdims=True, initial=-np.inf)), logs, np.nan)


def _token_logprobs(x, tokens, with_entropy=False, ignore_index=None, **options):
    logs, dtype, bound = _log_probabilities(x, (x.ndim - 1,), **options)
    values = np.where(tokens == ignore_index, 0, _picked(_spoilt(logs), tokens))
    return (
        Expected(values, dtype, bound * np.abs(values)),
        *(_entropy(x, **options) if with_entropy else ()),
    )


def _best_first(rows, k, largest=True):
    """Python's own sort, on exact values."""
    rows = rows.astype(np.float64) if host.dtype_name(rows) in host.FLOATS else rows

    def order(row):
        keys = [(0, 0) if value != value else (1, -value if largest else value) for value in row]
        return sorted(range(len(row)), key=keys.__getitem__)[:k]

    return np.array([order(row) for row in rows.tolist()], np.int64).reshape(len(rows), k)


def _topk(x, k, axis, largest=True):
    moved = np.moveaxis(x, axis, -1)
    index = _best_first(_rows(moved, (x.ndim - 1,)), k, largest).reshape(*moved.shape[:-1], k)
    index = np.moveaxis(index, -1, axis)
    return Expected(np.take_along_axis(x, index, axis), host.dtype_name(x)), Expected(index, "int64")


def _topk_logprobs(x, k, mask=None, scale=1.0, softcap=None):
    z = x.astype(np.float64) * np.sign(scale)
    if softcap is not None:  # it keeps the order, and makes -inf finite
        z = np.maximum(z, np.finfo(np.float64).min)
    _, index = _topk(np.where(True if mask is None else mask, z, -np.inf), k, -1)
    return *_token_logprobs(x, index.values, mask=mask, scale=scale, softcap=softcap), index


def _cross_entropy(
    x, targets, ignore_index=-100, label_smoothing=0, z_loss=0, softcap=None, reduction="mean"
):
    logs, dtype, bound = _log_probabilities(x, (x.ndim - 1,), softcap=softcap)
    losses = -(1 - label_smoothing) * _picked(logs, targets)
    if label_smoothing:
        losses = losses - label_smoothing * logs.mean(-1)
    if z_loss:
        top = x.astype(np.float64).max(-1)
        top = top if softcap is None else softcap * np.tanh(top / softcap)
        losses = losses + z_loss * (top - logs.max(-1)) ** 2
    counted = targets.astype(np.int64) != ignore_index
    losses = np.where(counted, losses, 0)
    values = np.asarray(
        {"none": losses, "sum": losses.sum(), "mean": losses.sum() / counted.sum()}[reduction]
    )
    return (Expected(values, dtype, bound * values),)


_OF_LOGITS = {
    "entropy": _entropy,
    "token_logprobs": _token_logprobs,
    "topk_logprobs": _topk_logprobs,
    "cross_entropy": _cross_entropy,
}
