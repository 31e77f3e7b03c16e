"""The largest k, by torch's own `topk`, which breaks ties in any order."""

from torch import Tensor

from ....core.call import Arrays, Call, Operands
from .shortcut import Shortcut


class Largest(Shortcut):
    """It asks for a few more than k. If the last is worse than the k-th, they hold all of its ties."""

    @classmethod
    def takes(cls, call: Call) -> bool:
        return super().takes(call) and call.primitive.finish == "largest"

    def run(self, x: Tensor, operands: Operands) -> Arrays | None:
        (axis,), k, length = self.axes, self.call.primitive.k, self.call.reduced_count
        count = min(k + (2 if x.element_size() > 2 else 8 + k // 4), length)
        values, index = x.topk(count, axis)
        if count < length and not (values.select(axis, -1) < values.select(axis, k - 1)).all():
            return None
        if not (values.narrow(axis, 1, count - 1) < values.narrow(axis, 0, count - 1)).all():
            index, order = index.sort(axis)
            values, order = values.gather(axis, order).sort(dim=axis, descending=True, stable=True)
            index = index.gather(axis, order)
        return values.narrow_copy(axis, 0, k), index.narrow_copy(axis, 0, k)
