"""Checks results against float64, on the device where that has float64."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...core.call import Array
from ...core.dtypes import DTYPES, DType
from .oracle import Expected, Slices, expect
from .rigs import Inputs, Rig
from .workload import SOFTMAXES, Workload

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
        self._rows = rig.arange(total)
        if self._backward or workload.op in SOFTMAXES:
            count = min(total, max(step // 4, 4))
            self._rows = rig.arange(count) * (total - 1) // max(count - 1, 1)
        inputs = Inputs(*(rig.for_reference(item) if hasattr(item, "shape") else item for item in inputs))
        with np.errstate(all="ignore"):
            chunks = [
                self._expect(inputs, self._rows[at : at + step]) for at in range(0, len(self._rows), step)
            ]
        self._expected = [
            Expected(*(rig.xp.concatenate(parts) for parts in zip(*pieces, strict=True)))
            for pieces in zip(*chunks, strict=True)
        ]

    def _expect(self, inputs: Inputs, rows: Array) -> list[Expected]:
        rig, workload = self._rig, self._workload

        def take(array: Array, per_slice: bool = False) -> Array:
            return rig.float64(self._slices(array, rows, per_slice))

        x = take(inputs.x)
        slices = Slices(
            x,
            keep=x == x if inputs.mask is None else self._slices(inputs.mask, rows, False),
            scale=take(inputs.scale, True) if workload.scale == "rows" else inputs.scale,
            tokens=None if inputs.targets is None else self._slices(inputs.targets, rows, True),
            upstream=None if inputs.upstream is None else take(inputs.upstream, workload.op not in SOFTMAXES),
        )
        results, gradient = expect(rig.xp, workload, slices)
        return results if gradient is None else [results[0], gradient]

    def _slices(self, array: Array, rows: Array, per_slice: bool) -> Array:
        """The given slices of an array that broadcasts to x, or that has a few values each, as rows."""
        xp, workload = self._rig.xp, self._workload
        if per_slice:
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
        dtypes = [workload.result_dtype, workload.element if self._backward else workload.result_dtype]
        if [tuple(array.shape) for array in arrays] != shapes:
            return Verdict(False, math.inf)
        verdicts = []
        for position, (array, expected) in enumerate(zip(arrays, self._expected, strict=True)):
            array, is_gradient = rig.for_reference(array), self._backward and position == 1
            whole = is_gradient or workload.op in SOFTMAXES
            if whole and bool(rig.xp.isnan(array).any()):
                return Verdict(False, math.nan)
            got = rig.float64(self._slices(array, self._rows, not whole))
            with np.errstate(all="ignore"):
                verdicts.append(self._compare(got, expected, dtypes[position], lenient, is_gradient))
        return Verdict(all(right for right, _ in verdicts), float(np.max([error for _, error in verdicts])))

    def _compare(self, got: Array, want: Expected, dtype: DType, lenient: bool, is_gradient: bool) -> Verdict:
        xp, workload = self._rig.xp, self._workload
        rounding, tiny = _PRECISION.get(dtype.name, (0.0, 0.0))
        tolerance = 0.0 if not dtype.is_float else 1e-12 if dtype is DTYPES["float64"] else 1e-5
        if dtype.is_float and (lenient or is_gradient):
            # A softmax's gradient starts from its rounded result, and a peer may round x to that type.
            via = workload.result_dtype if lenient or workload.op in SOFTMAXES else dtype
            coarsest = max(_PRECISION.get(each.name, (0.0,))[0] for each in (dtype, workload.element, via))
            tolerance = max(100 * tolerance, (4 if lenient else 2) * coarsest)
        settled = (got == want.value) | (xp.isnan(got) & xp.isnan(want.value))
        if dtype.name == "float16":
            settled |= (abs(want.value) > 65504) & (got == want.value * math.inf)
        elif not dtype.is_float and workload.op in ("sum", "prod"):  # past this they wrap, or float64 rounds
            settled |= ~(abs(want.value) <= min(dtype.limits[1], 2**53))
        error = xp.where(settled, 0.0, abs(got - want.value))
        # A subnormal float16 keeps some digits; below the other types' normal range GPUs flush to zero.
        least = tiny * rounding if dtype.name == "float16" and not (lenient or is_gradient) else tiny
        allowed = tolerance * want.magnitude + rounding * abs(want.value) + least
        right = bool((settled | ((error <= allowed) & xp.isfinite(error))).all())
        return Verdict(right, float(xp.where(settled, 0.0, error / (want.magnitude + tiny)).max()))
