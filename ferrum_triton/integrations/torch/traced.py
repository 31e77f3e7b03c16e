"""A call on tensors that may have no memory and no fixed sizes. Its steps run one by one, for all to see."""

from collections.abc import Sequence
from typing import Any

from ...arrays.torch_tensors import TORCH
from ...core.call import Arrays
from ...runtime import checks, invariance
from ...runtime.checked import Checked
from ...runtime.op import Op
from ...runtime.pipeline import Prepared, prepare
from .launch_op import TorchNamespace, is_traced


class Traced(Checked):
    """It has the methods of `Prepared`."""

    def evaluate(self, values: Sequence[Any]) -> Arrays:
        return self.op.evaluate(UNTRACKED, self.arguments(values))

    def forward(self, values: Sequence[Any]) -> Arrays:
        if self.is_empty:
            return self.evaluate(values)
        results, state = self.op.forward(UNTRACKED, self.arguments(values))
        return (*results, *state)

    def backward(self, saved: Sequence[Any], grads: Sequence[Any], numbers: Sequence[Any]) -> Arrays:
        return self.op.backward(UNTRACKED, self.tape(saved, numbers), tuple(grads))


def traced(op: Op, values: Sequence[Any], axis: Any, keepdims: Any, dtype: Any) -> Traced:
    axis, keepdims = checks.axis_spec(axis), checks.flag("keepdims", keepdims)
    return Traced(
        op, checks.check(op, checks.describe(op, values), axis, keepdims, dtype), invariance.is_on()
    )


def prepared_or_traced(op: Op, values: Sequence[Any], *options: Any) -> Prepared | Traced:
    return traced(op, values, *options) if is_traced(values) else prepare(op, values, *options)


def evaluate(op: Op, values: Sequence[Any], *options: Any) -> Arrays:
    return prepared_or_traced(op, values, *options).evaluate(values)


UNTRACKED = TorchNamespace(TORCH, evaluate)  # for where autograd is not looking
