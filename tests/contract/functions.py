"""The public functions, in the groups that the contract speaks of."""

import pytest

import ferrum_triton as ft

from ..targets import all_targets


def each(*functions):
    """Runs a test for each of `functions`, as its argument `fn`."""
    return pytest.mark.parametrize("fn", functions, ids=lambda fn: fn.__name__)


SOFTMAXES = (ft.softmax, ft.log_softmax)
INDEXES = (ft.argmax, ft.argmin)
MOMENTS = (ft.var, ft.std, ft.var_mean)
TYPED = (ft.sum, ft.prod, ft.mean, *MOMENTS, ft.norm, ft.logsumexp)
REDUCTIONS = (*TYPED, ft.max, ft.min, *INDEXES, ft.any, ft.all)

# One reduction per kind of state: kernels differ by little else.
ONE_PER_STATE = (ft.sum, ft.argmax, ft.var_mean, ft.logsumexp)


def spread(names, cases, admits=lambda target, *case: True):
    """Runs each case on every default target and on one forced target of each backend, taking turns.

    A case is a tuple of the arguments in `names`, the function first. The target is the argument `chosen`.
    """
    parameters = []
    for turn, case in enumerate(cases):
        targets = [target for target in all_targets() if admits(target, *case)]
        chosen = [target for target in targets if target.config is None]
        for backend in sorted({target.backend for target in targets}):
            forced = [
                target
                for target in targets
                if target.backend == backend
                and target.config
                and (case[0] in SOFTMAXES or not target.softmax_only)
            ]
            chosen += [forced[turn % len(forced)]] if forced else []
        label = "-".join(getattr(value, "__name__", str(value)) for value in case)
        parameters += [pytest.param(target, *case, id=f"{target.name}-{label}") for target in chosen]
    return pytest.mark.parametrize(f"chosen, {names}", parameters)


def has_dtypes(target, fn, *dtypes):
    return set(dtypes) <= set(target.dtypes)
