"""The benchmark's example of a reduction that is not built in."""

import math

from ... import math as traced
from ...api.custom import reduction

value_range = reduction(
    identity=(math.inf, -math.inf),
    map=lambda x: (x, x),
    combine=lambda a, b: (traced.minimum(a[0], b[0]), traced.maximum(a[1], b[1])),
    finish=lambda state, count: state[1] - state[0],
)
