"""What a workload must give: its op's plain definition in float64, on a matrix with one slice per row."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ...arrays.plain import Slices
from ...core.call import Array
from .rigs import Rig
from .workload import Workload


class Expected(NamedTuple):
    value: Array
    magnitude: Array  # what errors are relative to


def expected_results(rig: Rig, workload: Workload, rows: Mapping[str, Any]) -> list[Expected]:
    """`rows` are x and the other inputs, by the names that `Slices` knows."""
    op, slices = workload.operation, _slices(rig.xp, workload, rows["x"], rows)
    results = tuple(map(rig.float64, op.define(slices)))
    return [Expected(*pair) for pair in zip(results, op.error_scales(slices, results), strict=True)]


def expected_gradient(rig: Rig, workload: Workload, rows: Mapping[str, Any]) -> Expected:
    """That of the first result. `rows` has the upstream gradient too."""
    op, slices = workload.operation, _slices(rig.xp, workload, rows["x"], rows)

    def gradient(log_sum: Array | None) -> Array:
        def first_result(lib: Any, x: Array, rows: Mapping[str, Any]) -> Array:
            varied = _slices(lib, workload, x, rows)
            if log_sum is not None:  # a constant, but one that autograd can follow back to x
                varied.known_log_sum = rows["log_sum"] + 0 * x[:, :1]
            return op.define(varied)[0]

        return slices.kept(rig.reference_gradient(first_result, {**rows, "log_sum": log_sum}))

    whole = gradient(None)
    op.define(slices)  # which shows whether it normalises
    # Then the gradient is a difference, and its error is relative to the two terms.
    direct = whole if slices.known_log_sum is None else gradient(slices.known_log_sum)
    magnitude = slices.largest(abs(direct) + abs(whole - direct))
    return Expected(whole, magnitude + op.gradient_error_scale(slices, rows["upstream"]))


def _slices(lib: Any, workload: Workload, x: Array, rows: Mapping[str, Any]) -> Slices:
    return Slices(lib, x, workload.element, {**workload.keywords, **rows})
