"""What a user of a framework writes around its ops to scale, cap and mask."""

import math
from collections.abc import Callable
from typing import Any

from ....core.call import Array
from ..rigs import Inputs, Subject
from ..workload import Workload


def compose(xp: Any, workload: Workload, op: Callable[[Array, Array], Any]) -> Subject:
    """`op` takes x and the targets."""
    if not workload.fused:
        return lambda inputs: op(inputs.x, inputs.targets)
    lowest, highest = workload.element.limits
    identities = {"sum": 0, "mean": 0, "prod": 1, "max": lowest, "min": highest}
    identity = identities.get(workload.op, -math.inf)
    scaled, softcap = workload.scale is not None, workload.softcap
    shape, axes, masked_mean = workload.shape, workload.axes, workload.op == "mean"

    def subject(inputs: Inputs) -> Any:
        x = inputs.x * inputs.scale if scaled else inputs.x
        if softcap:
            x = softcap * xp.tanh(x / softcap)
        if inputs.mask is None:
            return op(x, inputs.targets)
        x = xp.where(inputs.mask, x, identity)
        if masked_mean:
            return x.sum(axes) / xp.broadcast_to(inputs.mask, shape).sum(axes)
        return op(x, inputs.targets)

    return subject
