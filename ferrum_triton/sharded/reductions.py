"""Each reduction of split slices: a local kernel gives a state, and the ranks' states are merged.

A function here returns its results, unrounded and with the reduced axes kept, and its backward's state.
"""

import math
from collections.abc import Callable

import torch

from .. import ops, primitives
from ..arrays.torch_tensors import FRAMEWORK
from ..core.call import Array, Operands
from ..core.dtypes import FLOAT64, INT64, DType
from ..gradients.function import Arrays, Axes, Function, Inputs, wide
from ..gradients.rule import result_dtype, result_shape
from ..gradients.torch_autograd import XP
from .split import Split, fold, shard_length

Forward = Callable[[Split, Function, Inputs], tuple[Arrays, Arrays]]

_NO_INDEX = 2**63 - 1
_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _sum(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    """And the 1-norm."""
    return (split.total(_unrounded(ops.BY_KEY[function.name], function, inputs)),), ()


def _prod(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    (products,) = split.gather(_unrounded(ops.PROD, function, inputs))
    others = products.clone()
    others[split.position].fill_(1)
    return (fold(products, torch.mul),), (fold(others, torch.mul),)


def _mean(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    total = _unrounded(ops.SUM, function, inputs)
    if inputs.mask is None:
        return (split.total(total) / split.length(function.axes),), ()
    totals, counts = split.gather(total, _local(ops.SUM, inputs.mask.expand(inputs.x.shape), function.axes))
    return (fold(totals) / fold(counts),), ()


def _norm_2(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    (norms,) = split.gather(_unrounded(ops.NORM_2, function, inputs))
    norm = fold(norms.double().square()).sqrt()
    return (norm,), (norm,)


def _norm_inf(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    return (split.gather(_unrounded(ops.NORM_INF, function, inputs))[0].amax(0),), ()


def _truth(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    (truths,) = split.gather(_local(ops.BY_KEY[function.name], inputs.x, function.axes))
    return (truths.any(0) if function.name == "any" else truths.all(0),), ()


def _extreme(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    op, x, axes = ops.BY_KEY[function.name], inputs.x, function.axes
    value = _local(op, x, axes, inputs.mask) if x.numel() else _identity(op, function, x)
    return (_local(op, split.gather(value)[0], (0,))[0],), ()


def _arg_extreme(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    op, x, axes = ops.MAX if function.name == "argmax" else ops.MIN, inputs.x, function.axes
    if x.numel():
        index = _local(ops.BY_KEY[function.name], x, axes)
        value = _comparable(x).gather(axes[0], index) if len(axes) == 1 else _comparable(x).take(index)
        value, index = value.view(x.dtype), split.whole_index(index, x.shape, axes)
    else:
        value = _identity(op, function, x)
        index = torch.full_like(value, _NO_INDEX, dtype=torch.int64)
    values, indexes = split.gather(value, index)
    best, values = _comparable(_local(op, values, (0,))), _comparable(values)
    return (torch.where((values == best) | values.isnan(), indexes, _NO_INDEX).amin(0),), ()


def _moments(split: Split, function: Function, inputs: Inputs) -> tuple[Arrays, Arrays]:
    """In float64: a float32 mean has lost the digits by which the shards' means differ."""
    x, axes = inputs.x, function.axes
    local = _local(ops.VAR_MEAN, x, axes, dtype=FLOAT64)
    variances, means, counts = split.gather(*local, shard_length(x, axes))
    length, held = split.length(axes), counts > 0
    origin = torch.where(held, means, -math.inf).amax(0)  # so that equal means differ by exactly 0
    mean = origin + fold(torch.where(held, (means - origin) * counts, 0)) / length
    squares = fold(torch.where(held, (variances + (means - mean).square()) * counts, 0))
    var = squares / (length - function.correction if length > function.correction else math.nan)
    if not length:
        var = var + math.nan
    spread = var.sqrt() if function.name == "std" else var
    residue = mean - XP.cast(mean, wide(XP.dtype(x)))
    return (spread, mean) if function.name == "var_mean" else (spread,), (spread, mean, residue)


def _local(op: ops.Op, x: Array, axes: Axes, mask: Array = None, dtype: DType | None = None) -> Array:
    return primitives.launch(op, Operands(x, mask), axes, True, dtype.name if dtype else None)


def _unrounded(op: ops.Op, function: Function, inputs: Inputs) -> Array:
    result = result_dtype(XP, function, inputs.x)
    dtype = wide(XP.dtype(inputs.x), result) if result.is_float else INT64
    return _local(op, inputs.x, function.axes, inputs.mask, dtype)


def _identity(op: ops.Op, function: Function, x: Array) -> Array:
    """Of max or min, for each slice of an empty shard."""
    dtype, shape = XP.dtype(x), result_shape(function._replace(keepdims=True), x.shape)
    return FRAMEWORK.full(x, shape, dtype.limits[op is ops.MIN], dtype)


def _comparable(array: Array) -> Array:
    """torch can neither index nor compare most unsigned types."""
    return array if array.is_floating_point() else array.view(_SIGNED[array.element_size()])


FORWARDS: dict[str, Forward] = {
    **dict.fromkeys(("sum", "norm_1"), _sum),
    "prod": _prod,
    **dict.fromkeys(("mean", "mean_masked"), _mean),
    "norm_2": _norm_2,
    "norm_inf": _norm_inf,
    **dict.fromkeys(("any", "all"), _truth),
    **dict.fromkeys(("max", "min"), _extreme),
    **dict.fromkeys(("argmax", "argmin"), _arg_extreme),
    **dict.fromkeys(("var", "std", "var_mean"), _moments),
}
