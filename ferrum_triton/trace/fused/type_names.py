"""Element types, as a fused function names and promotes them."""

from ...core.dtypes import DTYPES, FLOAT32, FLOAT64, UINT64, DType


def type_name_of(dtype: object) -> str:
    """In any framework's spelling."""
    return str(getattr(dtype, "__name__", dtype)).rpartition(".")[2].removesuffix("_")


class TypeName(str):
    """A traced array's `.dtype`. It equals its name, and that type in any framework."""

    def __eq__(self, other: object) -> bool:
        return str(self) == type_name_of(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def named_type(dtype: object) -> DType:
    if type_name_of(dtype) not in DTYPES or type_name_of(dtype) == UINT64.name:
        names = ", ".join(name for name in DTYPES if name != UINT64.name)
        raise TypeError(f"in a fused function, a dtype is a framework's or its name ({names}); got {dtype!r}")
    return DTYPES[type_name_of(dtype)]


def promoted(*dtypes: DType) -> DType:
    """Of floats. float16 and bfloat16 meet in float32."""
    return FLOAT64 if FLOAT64 in dtypes else dtypes[0] if len(set(dtypes)) == 1 else FLOAT32
