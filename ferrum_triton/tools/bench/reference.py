"""Checks results against float64, on the device where that has float64."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...core.call import Array
from ...core.dtypes import DTYPES, DType
from .oracle import Expected, expected_gradient, expected_results
from .rigs import Inputs, Rig
from .workload import Workload

_CHUNK = 2**24  # elements widened to float64 at a time

# The relative spacing of each float type, and its smallest normal number.
_PRECISION = {
    "float16": (2.0**-10, 2.0**-14),
    "bfloat16": (2.0**-7, 2.0**-126),
    "float32": (2.0**-23, 2.0**-126),
    "float64": (2.0**-52, 2.0**-1022),
}


class Verdict(NamedTuple):
    right: bool
    error: float  # the largest, relative to the result or, for sums, to the sum of magnitudes


def _sorted(rows: Array) -> Array:
    return np.sort(rows) if isinstance(rows, np.ndarray) else rows.sort().values


class Reference:
    """What one call must give. Make it before the call, which may overwrite x.

    A reduction is checked in full. A result or gradient of x's size is checked on evenly spread slices,
    the first and last among them, and for NaN everywhere.
    """

    name = "float64"

    def __init__(self, rig: Rig, workload: Workload, inputs: Inputs) -> None:
        self._rig, self._workload = rig, workload
        self._backward = inputs.upstream is not None
        total, step = math.prod(workload.kept_shape), max(_CHUNK // workload.reduced_count, 1)
        every = self._rows = rig.arange(total)
        if self._backward or workload.elementwise:
            count = min(total, max(step // 4, 4))
            self._rows = rig.arange(count) * (total - 1) // max(count - 1, 1)
        inputs = Inputs(*(rig.for_reference(item) if hasattr(item, "shape") else item for item in inputs))

        def in_chunks(expect: Callable[[dict[str, Any]], list[Expected]], rows: Array) -> list[Expected]:
            with np.errstate(all="ignore"):
                chunks = [
                    expect(self._inputs(inputs, rows[at : at + step])) for at in range(0, len(rows), step)
                ]
            return [
                Expected(*(rig.xp.concatenate(parts) for parts in zip(*pieces, strict=True)))
                for pieces in zip(*chunks, strict=True)
            ]

        share = self._share = workload.share_of_slice
        if workload.divides_by_weight:
            share = self._share = 1 / float(rig.float64(inputs.weight)[inputs.targets].sum())
        self._expected = in_chunks(partial(expected_results, rig, workload), every if share else self._rows)
        if share:
            self._expected = [Expected(*(share * part.sum(0)[None] for part in self._expected[0]))]
        if self._backward:
            self._expected[1:] = in_chunks(lambda rows: [expected_gradient(rig, workload, rows)], self._rows)

    def _inputs(self, inputs: Inputs, rows: Array) -> dict[str, Any]:
        rig, workload = self._rig, self._workload

        def take(array: Array, per_slice: bool = False) -> Array:
            return rig.float64(self._slices(array, rows, per_slice))

        given = {
            "x": take(inputs.x),
            "mask": None if inputs.mask is None else self._slices(inputs.mask, rows, False),
            "scale": take(inputs.scale, True) if workload.scale == "rows" else workload.scale,
            "temperature": take(inputs.temperature, True)
            if workload.temperature == "rows"
            else inputs.temperature,
            "tokens": self._slices(inputs.targets, rows, True) if workload.has_tokens else None,
            "other": take(inputs.targets) if workload.has_pair else None,
            "weight": rig.float64(inputs.weight) if workload.weight else None,
            "trained": workload.trained,
        }
        if self._backward and (share := self._share):
            given["upstream"] = share * rig.float64(inputs.upstream) * rig.xp.ones_like(given["x"][:, :1])
        elif self._backward:
            given["upstream"] = take(inputs.upstream, not workload.elementwise)
        return given

    def _slices(self, array: Array, rows: Array, per_slice: bool) -> Array:
        """The given slices of an array that broadcasts to x, or that has a few values each, as rows."""
        xp, workload = self._rig.xp, self._workload
        if per_slice:
            array = xp.moveaxis(array, workload.axes[0], -1) if workload.function.ranks else array
            return array.reshape(math.prod(workload.kept_shape), -1)[rows]
        axes, rank = workload.axes, len(workload.shape)
        moved = xp.moveaxis(
            xp.broadcast_to(array, workload.shape), axes, tuple(range(rank - len(axes), rank))
        )
        index, rest = [], rows
        for size in reversed(workload.kept_shape):
            index.append(rest % size)
            rest = rest // size
        return moved[tuple(reversed(index))].reshape(len(rows), -1)

    def check(self, results: Any, lenient: bool = False) -> Verdict:
        """`lenient` is for peers, which promise less and may round along the way."""
        rig, workload = self._rig, self._workload
        arrays = list(results) if isinstance(results, (tuple, list)) else [results]
        shapes = [workload.result_shape, workload.shape] if self._backward else workload.result_shapes
        dtypes = [workload.result_dtype, workload.element] if self._backward else workload.result_dtypes
        if [tuple(array.shape) for array in arrays] != shapes:
            return Verdict(False, math.inf)
        verdicts = []
        for position, (array, expected) in enumerate(zip(arrays, self._expected, strict=True)):
            array, is_gradient = rig.for_reference(array), self._backward and position == 1
            whole = is_gradient or workload.elementwise
            if whole and bool(rig.xp.isnan(array).any()):
                return Verdict(False, math.nan)
            is_total = workload.share_of_slice and not is_gradient
            got = rig.float64(array.reshape(1, 1) if is_total else self._slices(array, self._rows, not whole))
            if lenient and workload.function.ranks and position == 1:  # a peer may break ties its own way
                if not is_gradient:
                    continue
                got, expected = _sorted(got), expected._replace(value=_sorted(expected.value))
            with np.errstate(all="ignore"):
                verdicts.append(self._compare(got, expected, dtypes[position], lenient, is_gradient))
        return Verdict(all(right for right, _ in verdicts), float(np.max([error for _, error in verdicts])))

    def _compare(self, got: Array, want: Expected, dtype: DType, lenient: bool, is_gradient: bool) -> Verdict:
        xp, workload = self._rig.xp, self._workload
        rounding, tiny = _PRECISION.get(dtype.name, (0.0, 0.0))
        tolerance = 0.0 if not dtype.is_float else 1e-12 if dtype is DTYPES["float64"] else 1e-5
        if dtype.is_float and (lenient or is_gradient):
            # A softmax's gradient starts from its rounded result, and a peer may round x to that type.
            via = workload.result_dtype if lenient or workload.elementwise else dtype
            coarsest = max(_PRECISION.get(each.name, (0.0,))[0] for each in (dtype, workload.element, via))
            tolerance = max(100 * tolerance, (4 if lenient else 2) * coarsest)
        settled = (got == want.value) | (xp.isnan(got) & xp.isnan(want.value))
        if dtype.name == "float16":
            settled |= (abs(want.value) > 65504) & (got == want.value * math.inf)
        elif not dtype.is_float and workload.function.primitive.result_rule == "total":
            settled |= ~(abs(want.value) <= min(dtype.limits[1], 2**53))  # they wrap, or float64 rounds
        error = xp.where(settled, 0.0, abs(got - want.value))
        # A subnormal float16 keeps some digits; below the other types' normal range GPUs flush to zero.
        least = tiny * rounding if dtype.name == "float16" and not (lenient or is_gradient) else tiny
        allowed = tolerance * want.magnitude + rounding * abs(want.value) + least
        right = bool((settled | ((error <= allowed) & xp.isfinite(error))).all())
        return Verdict(right, float(xp.where(settled, 0.0, error / (want.magnitude + tiny)).max()))
