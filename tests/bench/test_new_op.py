"""An op that the tools have never heard of needs only its own definition."""

import pytest

from ferrum_triton.core.primitive import Primitive
from ferrum_triton.ops.common.spelling import FALSE, NONE, reduce
from ferrum_triton.runtime.op import FUNCTIONS, Op
from ferrum_triton.tools.bench import measure
from ferrum_triton.tools.bench.rigs import available_rigs
from ferrum_triton.tools.bench.workload import parse_workload


class SumOfSquares(Op):
    def define(self, slices):
        return (slices.total(slices.x * slices.x),)


OP = SumOfSquares(Primitive("sum_of_squares", "square", "add", "value", "real", 0))


def sum_of_squares(x, axis=NONE, *, keepdims=FALSE, mask=None):
    return reduce(OP, (x, mask), axis, NONE, keepdims, FALSE)


@pytest.mark.parametrize("rig", [rig.name for rig in available_rigs()])
@pytest.mark.parametrize("contender", ["ours", "eager"])
def test_it_is_checked_and_has_a_peer(monkeypatch, rig, contender):
    monkeypatch.setitem(FUNCTIONS, "sum_of_squares", (sum_of_squares, (OP,)))
    workload = parse_workload({"op": "sum_of_squares", "shape": [5, 6, 7], "axis": [0, 2], "mask": [7]})
    result = measure.verify(rig, measure.Job(workload, contender))
    assert (result.status, result.note) == ("ok", "")
