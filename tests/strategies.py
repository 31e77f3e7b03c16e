"""Hypothesis strategies for strided views."""

import math

import numpy as np
from hypothesis import strategies as st

_LENGTHS = st.sampled_from([1, 2, 3, 4, 5, 8, 16, 17, 33, 64, 130])


@st.composite
def shapes(draw, max_elements=2000):
    shape = []
    for _ in range(draw(st.integers(1, 5))):
        shape.append(min(draw(_LENGTHS), max_elements // math.prod(shape)))
    return tuple(draw(st.permutations(shape)))


@st.composite
def views(draw, shape, make_parent):
    """A view of `shape` into `make_parent(its_shape)`: permuted, offset, stepped, reversed or broadcast."""
    steps = [draw(st.sampled_from([1, 1, 1, 1, 2, -1, 0])) for _ in shape]
    margins = [draw(st.sampled_from([0, 0, 0, 1, 4])) for _ in shape]
    lengths = [m + (size * abs(step) or 1) for size, step, m in zip(shape, steps, margins, strict=True)]
    order = draw(st.permutations(range(len(shape))))
    parent = make_parent([lengths[axis] for axis in order]).transpose(np.argsort(order))
    view = parent[tuple(slice(m, None) for m in margins)][tuple(slice(None, None, s or 1) for s in steps)]
    return np.broadcast_to(view, shape) if 0 in steps else view


def axes(rank):
    return (
        st.lists(st.integers(0, rank - 1), unique=True).map(tuple) | st.integers(-rank, rank - 1) | st.none()
    )


def broadcastable(shape):
    """Shapes that broadcast to `shape`."""
    return st.tuples(*(st.sampled_from([size, 1]) for size in shape))
