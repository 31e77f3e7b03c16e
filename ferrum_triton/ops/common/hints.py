"""The types in public signatures. They name no framework, so none has to be installed or imported."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, SupportsIndex, TypeVar

_Kind_co = TypeVar("_Kind_co", covariant=True)

# The class of x's framework: `torch.Tensor`, even for a Parameter; `mlx.core.array`; or `numpy.ndarray`.
Result = TypeVar("Result")


class ArrayLike(Protocol[_Kind_co]):
    """A torch tensor, an MLX array or a NumPy array."""

    @property
    def dtype(self) -> Any: ...

    @property
    def shape(self) -> Sequence[int]: ...

    @property
    def T(self) -> _Kind_co: ...


class _TorchOrNumPyDType(Protocol):
    @property
    def itemsize(self) -> int: ...


class _MLXDType(Protocol):
    @property
    def size(self) -> int: ...


DTypeName = Literal[
    "float16", "bfloat16", "float32", "float64",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool",
]  # fmt: skip

Axis = SupportsIndex | Sequence[SupportsIndex] | None
DTypeLike = DTypeName | _TorchOrNumPyDType | _MLXDType | type | None
Mask = ArrayLike[Any] | None
Scale = ArrayLike[Any] | float
Temperature = ArrayLike[Any] | float
