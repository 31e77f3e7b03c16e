"""Random shapes, strides, axes and dtypes. Each target has its own fixed seed, to cover more together."""

import zlib

import numpy as np
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from .. import host, strategies
from .functions import INDEXES, REDUCTIONS, SOFTMAXES


def explore(target, check_one):
    examples = 200 if target.backend == "cpu" else 40 if target.config is None else 12
    examples //= 2 if target.backend == "metal" else 1  # each takes a run of the C++ compiler

    @seed(zlib.crc32(target.name.encode()))
    @settings(max_examples=examples)
    @given(st.data())
    def run(data):
        check_one(data.draw)

    run()


def draw_input(draw, fn, dtypes):
    dtype, shape = draw(st.sampled_from(dtypes)), draw(strategies.shapes())
    return draw(strategies.views(shape, lambda parent: host.random_for(fn, parent, dtype)))


def draw_mask(draw, shape):
    if not draw(st.booleans()):
        return None
    own = draw(strategies.broadcastable(shape))
    return draw(strategies.views(own, lambda parent: host.random(parent, "bool", seed=3)))


def test_reductions(target):
    def check_one(draw):
        fn = draw(st.sampled_from(REDUCTIONS))
        x = draw_input(draw, fn, target.dtypes)
        one_axis = st.integers(-x.ndim, x.ndim - 1) | st.none()
        axis = draw(one_axis if fn in INDEXES else strategies.axes(x.ndim))
        options = {"mask": draw_mask(draw, x.shape)}
        target.check(fn, x, axis, keepdims=draw(st.booleans()), **options)

    explore(target, check_one)


def test_softmaxes(softmax_target):
    floats = [dtype for dtype in host.FLOATS if dtype in softmax_target.dtypes]

    def check_one(draw):
        fn = draw(st.sampled_from(SOFTMAXES))
        x = draw_input(draw, fn, floats)
        axis = draw(strategies.axes(x.ndim))
        per_slice = np.ones(x.shape).sum(axis, keepdims=True).shape
        scales = strategies.broadcastable(per_slice).map(lambda shape: host.random(shape, seed=4))
        softmax_target.check(
            fn,
            x,
            axis,
            scale=draw(st.sampled_from([1.0, 0.3, -1.5]) | scales),
            softcap=draw(st.sampled_from([None, None, 2.5])),
            mask=draw_mask(draw, x.shape),
            dtype=draw(st.sampled_from([None, *floats])),
        )

    explore(softmax_target, check_one)
