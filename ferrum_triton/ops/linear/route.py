"""From an output layer's arguments to its framework, and from a sum of losses to their mean."""

import math
import sys
from collections.abc import Mapping
from typing import Any

from ...arrays.adapters import framework_of, is_instance
from ...core.call import Array, Arrays
from ...integrations.route import is_dtensor
from ..common.temperature import checked_temperature
from ..common.tokens import checked_ignore_index
from ..sums import sum as our_sum
from .layer import Layer, blocks, check

_ARRAY_OPTIONS = ("weight", "scale", "temperature", "mask")
_MAY_BE_NONE = ("weight", "softcap", "mask", "group")
_NUMPY_LOGITS = 2**25  # in a block


def layer_of(
    function: str, x: Array, weight: Array, bias: Array | None, tokens: Array, options: Mapping[str, Any]
) -> Layer:
    """A call that has passed its checks. torch.compile traces this, so it stays plain Python."""
    arrays, constants = {"x": x, "linear_weight": weight, "tokens": tokens}, {}
    if bias is not None:
        arrays["linear_bias"] = bias
    for name, value in options.items():
        if name in _ARRAY_OPTIONS and _is_array(value):
            arrays[name] = checked_temperature(value, x, -1) if name == "temperature" else value
        elif value is not None or name not in _MAY_BE_NONE:
            constants[name] = value
    layer = Layer(function, arrays, constants)
    if _is_torch(x):
        from . import torch_route

        torch_route.checked(layer)
    else:
        check(layer)
    return layer


def _is_array(value: object) -> bool:
    return (
        _is_torch(value) or is_instance(value, "mlx.core", "array") or is_instance(value, "numpy", "ndarray")
    )


def _is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def results_of(layer: Layer) -> Arrays:
    if _is_torch(layer.arrays["x"]):
        from . import torch_route

        return torch_route.apply(layer)
    if framework_of(layer.arrays["x"]).name == "mlx":
        from . import mlx_route

        return mlx_route.apply(layer)
    return _on_numpy(layer)


def loss_of(layer: Layer, reduction: object) -> Array:
    if not isinstance(reduction, str) or reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none'; got {reduction!r}")
    (result,) = results_of(Layer(layer.function, layer.arrays, layer.constants, reduction != "none"))
    if reduction != "mean":
        return result
    lib = sys.modules["torch"] if _is_torch(result) else framework_of(result).lib
    divisor = _divisor(lib, layer, result.dtype)
    # With no row to count the mean is NaN, and its gradients are 0.
    return lib.where(divisor != 0, result / lib.where(divisor != 0, divisor, 1), math.nan)


def _divisor(lib: Any, layer: Layer, dtype: Any) -> Array:
    """Of a mean: the rows that count, or the sum of their classes' weights."""
    targets, weight = layer.arrays["tokens"], layer.arrays.get("weight")
    targets = targets.long() if _is_torch(targets) else targets.astype(lib.int64)
    counted = targets != checked_ignore_index(layer.constants["ignore_index"])
    if weight is None:
        return our_sum(counted, dtype=dtype)

    def total(weight: Array, targets: Array, counted: Array) -> Array:
        held = counted & (targets >= 0) & (targets < weight.shape[0])
        if not weight.shape[0]:
            return our_sum(weight, dtype=dtype)
        return our_sum(weight[lib.where(held, targets, 0)], mask=held, dtype=dtype)

    if "group" in layer.constants or any(is_dtensor(array) for array in layer.arrays.values()):
        from .torch_sharded import over_all_classes

        return over_all_classes(layer, total, weight, targets, counted)
    return total(weight, targets, counted)


def _on_numpy(layer: Layer) -> Arrays:
    import numpy as np

    parts = (layer.of_block(block) for block in blocks(layer.rows, _NUMPY_LOGITS // max(layer.classes, 1)))
    by_result = zip(*(part.of_logits(np.asarray(part.logits())) for part in parts), strict=True)
    results = [
        np.concatenate(each, axis=None).reshape(shape)
        for each, shape in zip(by_result, layer.result_shapes, strict=True)
    ]
    return (our_sum(results[0]),) if layer.summed else tuple(results)
