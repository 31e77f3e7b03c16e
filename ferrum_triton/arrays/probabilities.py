"""Arithmetic on log-probabilities that the composite rules and the portable path share."""

from types import ModuleType

from ..core.call import Array
from ..core.primitive import CONFIDENT


def less_share(lib: ModuleType, values: Array, log_p: Array, total: Array | int) -> Array:
    """`values - p * total`. Near p = 1 the two cancel, so there p is taken as 1 plus its shortfall."""
    near_one = (values - total) - lib.expm1(log_p) * total
    return lib.where(log_p > -CONFIDENT, near_one, values - lib.exp(log_p) * total)
