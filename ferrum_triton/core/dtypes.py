"""Element types, by the names that NumPy, torch and MLX share."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, eq=False)
class DType:
    """One instance exists per type, so `is` compares them."""

    name: str
    kind: Literal["bool", "int", "uint", "float"]
    size: int

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest value, which are the identities of max and min."""
        bits = 8 * self.size
        return {
            "bool": (0, 1),
            "int": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1),
            "uint": (0, 2**bits - 1),
            "float": (float("-inf"), float("inf")),
        }[self.kind]

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return _by_name, (self.name,)


BOOL = DType("bool", "bool", 1)
INT8, INT16, INT32, INT64 = (DType(f"int{8 * size}", "int", size) for size in (1, 2, 4, 8))
UINT8, UINT16, UINT32, UINT64 = (DType(f"uint{8 * size}", "uint", size) for size in (1, 2, 4, 8))
FLOAT16, FLOAT32, FLOAT64 = (DType(f"float{8 * size}", "float", size) for size in (2, 4, 8))
BFLOAT16 = DType("bfloat16", "float", 2)

_INTEGERS = (INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64)
DTYPES = {dtype.name: dtype for dtype in (BOOL, *_INTEGERS, FLOAT16, BFLOAT16, FLOAT32, FLOAT64)}


def _by_name(name: str) -> DType:
    return DTYPES[name]
