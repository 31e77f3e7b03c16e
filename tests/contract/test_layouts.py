"""Any axes over any strides."""

import numpy as np
import pytest

import ferrum_triton as ft

from .. import host
from .functions import INDEXES, ONE_PER_STATE, REDUCTIONS, SOFTMAXES, each

# name: (the parent's shape, the view of it, the axes)
LAYOUTS = {
    "rows": ((5, 192), lambda a: a, -1),
    "odd-rows": ((7, 49), lambda a: a, -1),
    "short-rows": ((150, 4), lambda a: a, -1),
    "long-odd-row": ((2, 2049), lambda a: a, -1),
    "columns": ((70, 24), lambda a: a, 0),
    "narrow-columns": ((301, 3), lambda a: a, 0),
    "middle": ((3, 37, 10), lambda a: a, 1),
    "everything": ((6, 5, 11), lambda a: a, None),
    "channels": ((4, 3, 5, 8), lambda a: a, (0, 2, 3)),
    "permuted": ((9, 4, 12), lambda a: a.transpose(2, 0, 1), 1),
    "permuted-everything": ((5, 6, 7), lambda a: a.transpose(1, 2, 0), None),
    "offset": ((4, 72), lambda a: a[:, 1:65], -1),
    "stepped": ((10, 99), lambda a: a[::2, ::3], -1),
    "reversed": ((6, 40), lambda a: a[::-1, ::-1], -1),
    "broadcast-kept": ((1, 33), lambda a: np.broadcast_to(a, (6, 33)), -1),
    "broadcast-reduced": ((6, 1), lambda a: np.broadcast_to(a, (6, 33)), -1),
    "unit-axis": ((9, 1, 5), lambda a: a, 1),
    "eight-dims": ((3,) * 8, lambda a: a[(slice(2),) * 8], (0, 2, 4, 6)),
}


def check_layout(target, fn, layout, dtype="float32"):
    shape, view, axis = LAYOUTS[layout]
    if fn in INDEXES and isinstance(axis, tuple):
        axis = axis[1]
    target.check(fn, view(host.random_for(fn, shape, dtype)), axis)


@pytest.mark.parametrize("layout", LAYOUTS)
@each(*ONE_PER_STATE)
def test_reduction_layouts(target, fn, layout):
    check_layout(target, fn, layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@each(*SOFTMAXES)
def test_softmax_layouts(softmax_target, fn, layout):
    check_layout(softmax_target, fn, layout)


@pytest.mark.parametrize("layout", ["odd-rows", "columns"])
@each(*(fn for fn in REDUCTIONS if fn not in ONE_PER_STATE))
def test_other_reductions_along_rows_and_columns(target, fn, layout):
    check_layout(target, fn, layout)


def test_negative_strides(target):
    x = host.array(np.arange(300)).reshape(3, 100)[::-1]
    assert target.run(ft.sum, x, -1).tolist() == [24950, 14950, 4950]
