"""The benchmark's example of a reduction that is not built in."""

import math

from ... import math as traced
from ...arrays.plain import Slices
from ...core.call import Arrays
from ...ops.custom import Custom, reduction
from ..functions import Function

value_range = reduction(
    identity=(math.inf, -math.inf),
    map=lambda x: (x, x),
    combine=lambda a, b: (traced.minimum(a[0], b[0]), traced.maximum(a[1], b[1])),
    finish=lambda state, count: state[1] - state[0],
)


class ValueRange(Custom):
    """The same again, with a plain definition to be checked against."""

    def define(self, slices: Slices) -> Arrays:
        highest, lowest = slices.kept(slices.x, -math.inf), slices.kept(slices.x, math.inf)
        return (slices.largest(highest) + slices.largest(-lowest),)


EXAMPLES = {"value_range": Function(value_range, (ValueRange(value_range._definition),))}
