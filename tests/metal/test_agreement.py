"""Triton, Metal and the portable path give the same shapes, dtypes, special values and numbers."""

import numpy as np
import pytest

from .. import host
from ..contract.functions import REDUCTIONS, SOFTMAXES, each
from ..targets import all_targets


def default_target(backend):
    found = [target for target in all_targets() if target.backend == backend and target.config is None]
    return found[0] if found else pytest.skip(f"the {backend} backend cannot run here")


@each(*REDUCTIONS, *SOFTMAXES)
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("other", ["triton", "cpu"])
def test_backends_agree(fn, axis, other):
    x = host.array(np.random.default_rng(0).uniform(0.5, 1.5, (13, 74)))[:, ::2]
    x[1, 2], x[3, 5], x[5, 7], x[7, 9], x[7, 11], x[9, 9] = np.nan, np.inf, -np.inf, 3, 3, 3
    options = {"mask": np.arange(37) % 5 != 0}
    if fn in SOFTMAXES:
        options["scale"] = 0.7

    ours, theirs = (default_target(backend).run(fn, x, axis, **options) for backend in ("metal", other))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, strict=True)
