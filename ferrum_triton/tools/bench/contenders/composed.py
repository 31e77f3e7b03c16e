"""What a user writes around a framework's op to scale, cap and mask, or in place of one that it lacks."""

import math
from collections.abc import Callable
from typing import Any

from ....arrays.interface import Framework
from ....arrays.plain import Slices
from ....core.call import Array
from ....core.dtypes import wide
from ..rigs import Inputs, Subject
from ..workload import Workload

Native = Callable[..., Any]  # a framework's own op, of x, the targets and any `weight`


def compose(framework: Framework, workload: Workload, op: Native | None) -> Subject:
    xp, neutral = framework.lib, _neutral(workload)
    if op is None or (workload.mask and math.isnan(neutral)):
        return _by_definition(framework, workload)
    if not workload.fused:
        return lambda inputs: op(inputs.x, inputs.targets)
    scaled, softcap = workload.scale is not None, workload.softcap

    def subject(inputs: Inputs) -> Any:
        x = inputs.x * inputs.scale if scaled else inputs.x
        if softcap:
            x = softcap * xp.tanh(x / softcap)
        x = x if inputs.temperature is None else x / inputs.temperature
        x = x if inputs.mask is None else xp.where(inputs.mask, x, neutral)
        return op(x, inputs.targets) if inputs.weight is None else op(x, inputs.targets, inputs.weight)

    return subject


def _neutral(workload: Workload) -> float:
    """What can stand in for a masked element, or NaN where nothing can."""
    primitive = workload.operation.primitive
    if primitive.elementwise or workload.function.ranks:
        return -math.inf
    if primitive.empty is None:
        return workload.element.limits[primitive.monoid.endswith("min")]
    return primitive.empty


def _by_definition(framework: Framework, workload: Workload) -> Subject:
    xp, op, keywords, scaled = (
        framework.lib,
        workload.operation,
        {**workload.keywords, "trained": workload.trained},
        workload.scale is not None,
    )
    shape, axes, kept, element = workload.shape, workload.axes, workload.kept_shape, workload.element
    dtype, shapes, elementwise = workload.result_dtype, workload.result_shapes, workload.elementwise
    dtypes, ranks = workload.result_dtypes, workload.function.ranks
    has_pair, by_weight = workload.has_pair, workload.divides_by_weight
    # The frameworks widen a plain sum by themselves.
    computed = dtype if op.primitive.monoid == "add" and dtype.is_float else wide(element, dtype)
    order = (*(axis for axis in range(len(shape)) if axis not in axes), *axes)
    permute = xp.permute if hasattr(xp, "permute") else xp.transpose
    share, moved, back = (
        workload.share_of_slice,
        [shape[a] for a in order],
        sorted(order, key=order.__getitem__),
    )

    def along_last(array: Array) -> Array:
        return permute(xp.broadcast_to(array, shape), order).reshape((*kept, -1))

    def subject(inputs: Any) -> Any:
        x = framework.cast(inputs.x, computed)
        mask = None if inputs.mask is None else along_last(inputs.mask)
        given = {**keywords, "mask": mask, "temperature": inputs.temperature, "weight": inputs.weight}
        if hasattr(temperature := inputs.temperature, "reshape"):
            given["temperature"] = temperature.reshape((*kept, 1))
        if has_pair:
            given["other"] = along_last(framework.cast(inputs.targets, computed))
        elif inputs.targets is not None:
            given["tokens"] = inputs.targets.reshape((*kept, -1))
        results = op.define(Slices(xp, along_last(x * inputs.scale if scaled else x), element, given))
        if share:
            results = (results[0].sum() * (1 / inputs.weight[inputs.targets].sum() if by_weight else share),)
        if elementwise:
            results = tuple(permute(result.reshape(moved), back) for result in results)
        if ranks:
            results = tuple(permute(result, back) for result in results)
        results = tuple(
            framework.cast(results[at].reshape(shapes[at]), dtypes[at]) for at in range(len(shapes))
        )
        return results if len(results) > 1 else results[0]

    return subject
