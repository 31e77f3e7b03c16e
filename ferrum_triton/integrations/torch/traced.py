"""A call on tensors that may have no memory and no fixed sizes. Its steps run one by one, for all to see."""

from collections.abc import Sequence
from typing import Any

import torch

from ...arrays.torch_private import assert_at_run_time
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
    _tie_sizes(op, values)
    return Traced(
        op, checks.check(op, checks.describe(op, values), axis, keepdims, dtype), invariance.is_on()
    )


def _tie_sizes(op: Op, values: Sequence[Any]) -> None:
    """Sizes that depend on data, as those of `x[keep]` and `y[keep]`, can only be compared at run time."""
    for operand, value in zip(op.operands[1:], values[1:], strict=True):
        if isinstance(value, torch.Tensor) and operand.role != "free":
            own, wanted = value.shape, values[0].shape
            pairs = (
                zip(own, wanted[:-1], strict=False)
                if operand.role == "token"
                else zip(own[::-1], wanted[::-1], strict=False)
            )
            for size, other in pairs:
                if isinstance(size, torch.SymInt) and _depends_on_data(size, other):
                    assert_at_run_time(size == other)


def _depends_on_data(*sizes: Any) -> bool:
    from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols  # which imports SymPy

    return has_free_unbacked_symbols(sizes)


def prepared_or_traced(op: Op, values: Sequence[Any], *options: Any) -> Prepared | Traced:
    return traced(op, values, *options) if is_traced(values) else prepare(op, values, *options)


def evaluate(op: Op, values: Sequence[Any], *options: Any) -> Arrays:
    return prepared_or_traced(op, values, *options).evaluate(values)


UNTRACKED = TorchNamespace(TORCH, evaluate)  # for where autograd is not looking
