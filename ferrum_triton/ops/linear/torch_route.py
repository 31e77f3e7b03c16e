"""Decides how an output layer runs on tensors. torch.compile traces this, so it stays plain Python."""

from typing import Any

import torch
from torch import Tensor

from ...arrays.torch_private import in_forward_mode, in_jit_trace, in_torch_func
from ...core.call import Arrays
from ...integrations.route import is_dtensor
from .layer import FACTORS, Layer, check
from .torch_graph import LINEAR, by_definition, differentiate, spelled

_eagerly: Any = torch.compiler.disable


def checked(layer: Layer) -> None:
    """In a graph, the sweep checks the shapes as it runs."""
    if not (torch.compiler.is_dynamo_compiling() or torch.compiler.is_exporting() or in_jit_trace()):
        check(layer, mixed_types=_autocast_dtype(layer) is not None)
    elif _autocast_dtype(layer) is None:
        for name in FACTORS[1:]:
            if name in layer.arrays and layer.arrays[name].dtype != layer.arrays["x"].dtype:
                raise TypeError(f"{name} must have x's dtype outside autocast")


def apply(layer: Layer) -> Arrays:
    dtype = _autocast_dtype(layer) or layer.arrays["x"].dtype
    if "group" in layer.constants or any(is_dtensor(array) for array in layer.arrays.values()):
        from .torch_sharded import apply_sharded

        return _eagerly(apply_sharded)(layer, dtype)  # type: ignore[no-any-return]
    if in_torch_func() or in_forward_mode():
        return by_definition(layer, dtype)
    if torch.compiler.is_dynamo_compiling() or torch.compiler.is_exporting() or in_jit_trace():
        return tuple(LINEAR(*spelled(_with_changing_floats_as_arrays(layer)), dtype))
    return differentiate(layer, dtype)


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    """What autocast would give a `linear` of x. It leaves float64 alone."""
    if x.is_meta or x.dtype == torch.float64 or not torch.is_autocast_enabled(x.device.type):
        return None
    return torch.get_autocast_dtype(x.device.type)


def _autocast_dtype(layer: Layer) -> torch.dtype | None:
    is_double = any(getattr(layer.arrays.get(name), "dtype", None) == torch.float64 for name in FACTORS)
    return None if is_double else autocast_dtype(layer.arrays["x"])


def _with_changing_floats_as_arrays(layer: Layer) -> Layer:
    """An op's float is a constant, so one that changes would compile again. A product with it does not."""
    from torch.fx.experimental.symbolic_shapes import has_static_value  # which imports SymPy

    x, arrays, constants = layer.arrays["x"], dict(layer.arrays), {}
    for name, value in layer.constants.items():
        if (
            name in ("scale", "temperature")
            and isinstance(value, (float, torch.SymFloat))
            and not has_static_value(value)
        ):
            arrays[name] = x.new_ones((), dtype=torch.float32 if x.is_mps else torch.float64) * value
        else:
            constants[name] = value
    return Layer(layer.function, arrays, constants, layer.summed)
