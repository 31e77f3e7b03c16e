"""The check of a config for a user's reduction, which has no oracle: it must agree with the heuristic's."""

from typing import Any

import numpy as np

from ..bench.reference import Verdict
from ..bench.rigs import Rig

# Of the largest result, since one near 0 may be a difference. Other types must be equal.
_TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-4, "float64": 1e-10}


class Agreement:
    name = "the heuristic's config"

    def __init__(self, rig: Rig, results: Any) -> None:
        self._rig = rig
        self._expected = self._widened(results)

    def _widened(self, results: Any) -> list[tuple[Any, float]]:
        rig = self._rig
        return [
            (rig.float64(rig.for_reference(each)), _TOLERANCES.get(str(each.dtype).rpartition(".")[2], 0.0))
            for each in (results if isinstance(results, tuple) else [results])
        ]

    def check(self, results: Any) -> Verdict:
        xp, right, errors = self._rig.xp, True, []
        for (got, tolerance), (want, _) in zip(self._widened(results), self._expected, strict=True):
            with np.errstate(all="ignore"):
                same = (got == want) | (xp.isnan(got) & xp.isnan(want))
                largest = float(xp.where(xp.isfinite(want), abs(want), 0.0).max())
                errors.append(float(xp.where(same, 0.0, abs(got - want)).max()) / (largest or 1.0))
            right &= errors[-1] <= tolerance
        return Verdict(right, float(np.max(errors)))
