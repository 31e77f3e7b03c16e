"""Finds an array's framework, and imports none that the caller has not."""

import sys

from .interface import Framework, type_name

_by_type: dict[type, Framework] = {}


def framework_of(array: object, argument: str = "x", accepted: str = "") -> Framework:
    """`accepted` is what else the argument may be, for the error."""
    if type(array) not in _by_type:
        if is_instance(array, "torch", "Tensor"):
            _by_type[type(array)] = framework_named("torch")
        elif is_instance(array, "mlx.core", "array"):
            _by_type[type(array)] = framework_named("mlx")
        elif is_instance(array, "numpy", "ndarray") or is_instance(array, "numpy", "generic"):
            _by_type[type(array)] = framework_named("numpy")
        else:
            raise TypeError(
                f"{argument} must be {accepted}a torch tensor, an MLX array or a NumPy array; "
                f"got {type_name(array)}"
            )
    return _by_type[type(array)]


def framework_named(name: str) -> Framework:
    if name == "torch":
        from .torch_tensors import TORCH

        return TORCH
    if name == "mlx":
        from .mlx_arrays import MLX

        return MLX
    from .numpy_arrays import NUMPY

    return NUMPY


def is_instance(value: object, module: str, name: str) -> bool:
    """Of a class in a module that may never have been imported."""
    found = sys.modules.get(module)
    return found is not None and isinstance(value, getattr(found, name, ()))
