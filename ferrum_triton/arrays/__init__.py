"""What dispatch needs to know about an array library. Each is imported only once the caller has."""

import importlib
import sys
from collections.abc import Hashable
from typing import Protocol

from ..core.call import Array, ArrayInfo
from ..core.dtypes import DTYPES, DType
from ..layout.overlap import Memory


class Framework(Protocol):
    name: str

    def signature(self, array: Array, argument: str) -> Hashable:
        """A cheap key that determines `describe`. Runs on every call, and rejects what must not run."""

    def describe(self, array: Array, argument: str) -> ArrayInfo: ...

    def dtype_name(self, dtype: object) -> str | None:
        """The name of a `dtype` argument, or None when it is no dtype of this framework."""

    def has_dtype(self, dtype: DType) -> bool: ...

    def same_view(self, a: Array, b: Array) -> bool:
        """Whether writing to `b` overwrites `a` element for element."""

    def may_overlap(self, a: Array, b: Array) -> bool:
        """A cheap test. It is False only for arrays that share no memory."""

    def memory(self, array: Array) -> Memory | None:
        """None where arrays cannot overlap, being immutable or without storage."""

    def full(self, like: Array, shape: tuple[int, ...], value: float, dtype: DType) -> Array: ...


# The module that defines an array class, that class's name, and our adapter.
_ADAPTERS = (
    ("torch._subclasses.fake_tensor", "FakeTensor", "torch_placeholders"),
    ("torch._subclasses.functional_tensor", "FunctionalTensor", "torch_placeholders"),
    ("torch", "Tensor", "torch_tensors"),
    ("mlx.core", "array", "mlx_arrays"),
    ("numpy", "ndarray", "numpy_arrays"),
    ("numpy", "generic", "numpy_arrays"),
)
_by_type: dict[type, Framework] = {}


def framework_of(array: object, argument: str) -> Framework:
    framework = _by_type.get(type(array))
    if framework is not None:
        return framework
    for module, array_class, adapter in _ADAPTERS:
        if isinstance(array, getattr(sys.modules.get(module), array_class, ())):
            _by_type[type(array)] = importlib.import_module(f".{adapter}", __name__).FRAMEWORK
            return _by_type[type(array)]
    number = "a number, " if argument == "scale" else ""
    raise TypeError(
        f"{argument} must be {number}a torch tensor, an MLX array or a NumPy array; got {type_name(array)}"
    )


def element_type(name: str, argument: str) -> DType:
    if name not in DTYPES:
        raise TypeError(f"{argument} has dtype {name}; the accepted dtypes are {', '.join(DTYPES)}")
    return DTYPES[name]


def type_name(value: object) -> str:
    kind = type(value)
    return kind.__name__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__name__}"
