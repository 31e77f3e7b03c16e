"""The flat path, the general one and its turned walk, with and without fused multiply-adds."""

from dataclasses import replace

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host, oracle
from ..contract.functions import each
from ..targets import MLXArrays
from .forced import check

mx = pytest.importorskip("mlx.core")

ROWS = ft.Config(block_reduced=64, warps=4)
CASES = [
    *((fn, ROWS) for fn in (ft.sum, ft.var_mean, ft.logsumexp, ft.softmax)),
    (ft.softmax, replace(ROWS, variant="split", split=3)),
    (ft.softmax, replace(ROWS, variant="resident")),
    (ft.log_softmax, replace(ROWS, variant="resident")),
]


@pytest.mark.parametrize(("fn", "config"), CASES, ids=lambda value: getattr(value, "variant", None))
@pytest.mark.parametrize("length", [7, 255, 1001, 2046])
def test_both_paths_give_the_same_bits(metal, fn, config, length):
    """Batch invariance rests on this."""
    x = host.random((3, length))
    flat, general = (np.array(check(each, fn, x, 1)) for each in (config, replace(config, vector=1)))
    assert flat.tobytes() == general.tobytes()


@each(ft.sum, ft.argmax, ft.var_mean, ft.log_softmax)
@pytest.mark.parametrize(
    "config", [None, ft.Config(variant="split", split=3, block_kept=4, block_reduced=2, warps=3)]
)
def test_a_transposed_view(metal, fn, config):
    """The values repeat, so that an index in memory order would be the wrong one."""
    for shape in [(3, 700), (700, 3), (70, 132), (5, 9, 40)]:
        x = np.round(host.random(shape)).T
        for axis in (*range(x.ndim), None):
            check(config, fn, x, axis)
    check(config, fn, x[::-1, 1:, ::-2], 0)


@each(ft.var_mean, ft.logsumexp, ft.log_softmax)
def test_the_results_hold_with_nothing_fused_or_flushed(emulator, fn):
    arrays, x = MLXArrays(), host.random((5, 301)) + 1000
    with emulator.emulated(ieee=True):
        results = fn(arrays.from_host(x), 1)
    results = results if isinstance(results, tuple) else (results,)
    for result, wanted in zip(results, oracle.expected(fn.__name__, x, 1), strict=True):
        oracle.assert_matches(arrays.to_host(result), wanted)
