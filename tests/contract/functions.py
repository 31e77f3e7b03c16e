"""The public functions, in the groups that the contract speaks of."""

import pytest

import ferrum_triton as ft


def each(*functions):
    """Runs a test for each of `functions`, as its argument `fn`."""
    return pytest.mark.parametrize("fn", functions, ids=lambda fn: fn.__name__)


SOFTMAXES = (ft.softmax, ft.log_softmax)
INDEXES = (ft.argmax, ft.argmin)
MOMENTS = (ft.var, ft.std, ft.var_mean)
MASKED = (ft.sum, ft.prod, ft.mean, ft.max, ft.min, ft.logsumexp)
TYPED = (ft.sum, ft.prod, ft.mean, *MOMENTS, ft.norm, ft.logsumexp)
REDUCTIONS = (*TYPED, ft.max, ft.min, *INDEXES, ft.any, ft.all)

# One reduction per kind of state: kernels differ by little else.
ONE_PER_STATE = (ft.sum, ft.argmax, ft.var_mean, ft.logsumexp)
