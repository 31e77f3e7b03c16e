"""PyTorch's own samples for these ops, against the oracle and against torch in float64.

Where the contract differs from torch, `_translate` spells torch's call in our terms:

- `dim=()` reduces everything in torch and nothing here.
- torch lets a 0-d tensor have axes 0 and -1. Here those are out of range.
- `var` and `std` default to `correction=1` in torch and to 0 here, and there is no `unbiased`.
- `norm` has orders 1, 2 and inf only, so samples with any other are left out.
- `torch.masked` leaves the result of a fully masked slice open, so there only the oracle is asked.
"""

import functools
import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings

import ferrum_triton as ft

from .. import oracle
from .functions import MOMENTS, REDUCTIONS, SOFTMAXES

torch = pytest.importorskip("torch")

TORCH_NAMES = {ft.max: "amax", ft.min: "amin"}
OPINFOS = {
    **{TORCH_NAMES.get(fn, fn.__name__): fn for fn in (*REDUCTIONS, *SOFTMAXES) if fn is not ft.norm},
    **{
        f"masked.{TORCH_NAMES.get(fn, fn.__name__)}": fn
        for fn in (ft.sum, ft.prod, ft.mean, ft.max, ft.min, ft.logsumexp, *SOFTMAXES)
    },
    "linalg.vector_norm": ft.norm,
}


@pytest.fixture(scope="module")
def samples():
    """A function from a name to its OpInfos' samples, which are slow to make and serve every target."""
    pytest.importorskip("expecttest")
    # That import would freeze torch's global flags and replace our Hypothesis profile.
    with mock.patch("torch.backends.disable_global_flags"):
        from torch.testing._internal.common_methods_invocations import op_db
    settings.load_profile("seeded")

    @functools.cache
    def of(name):
        infos = (info for info in op_db if info.name == name)
        return [(info, list(info.sample_inputs("cpu", torch.float32))) for info in infos]

    return of


def _translate(fn, sample):
    positional = ("unbiased",) if fn in MOMENTS else ("dim", "keepdim")
    options = {**dict(zip(positional, sample.args, strict=False)), **sample.kwargs}
    axis = options.pop("dim", None)
    options["axis"] = None if axis == () or sample.input.ndim == 0 else axis
    if "keepdim" in options:
        options["keepdims"] = options.pop("keepdim")
    if fn in MOMENTS:
        unbiased, correction = options.pop("unbiased", True), options.get("correction")
        options["correction"] = int(unbiased) if correction is None else correction
    if options.get("dtype") is not None:
        options["dtype"] = str(options["dtype"]).removeprefix("torch.")
    if options.get("mask") is not None:
        options["mask"] = _on_host(options["mask"])
    return options


def _on_host(tensor):
    """With the same strides, over a buffer that NumPy owns."""
    buffer = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage()).numpy().copy()
    strides = [stride * buffer.itemsize for stride in tensor.stride()]
    return np.lib.stride_tricks.as_strided(buffer[tensor.storage_offset() :], tensor.shape, strides)


def _assert_torch_agrees(info, fn, sample, x, options, results):
    theirs = info(sample.input.double(), *sample.args, **sample.kwargs)
    expected = oracle.expected(fn.__name__, x, **options)
    for ours, their, want in zip(results, theirs if fn is ft.var_mean else [theirs], expected, strict=True):
        values = their.numpy()
        if options.get("mask") is not None:
            kept = np.broadcast_to(options["mask"], x.shape)
            has_element = kept.any(
                options["axis"], keepdims=fn in SOFTMAXES or options.get("keepdims", False)
            )
            values = np.where(has_element, values, want.values)
        # torch's log_softmax rounds 1 + the rest before the log, so its own values near 0 are this far off.
        own_error = x.size * 2.0**-53 if fn is ft.log_softmax else 0
        torchs = want._replace(values=values, error=want.error + own_error)
        oracle.assert_matches(ours, torchs, f"against torch: {sample.summary()}")


@pytest.mark.filterwarnings("ignore:.*degrees of freedom is <= 0")
@pytest.mark.parametrize("layout", ["contiguous", "noncontiguous"])
@pytest.mark.parametrize("name", OPINFOS)
def test_opinfo_samples(default_target, samples, name, layout):
    fn, checked = OPINFOS[name], 0
    # The masked samples repeat each shape with many masks, more than a simulator has time for.
    step = 7 if name.startswith("masked") and default_target.backend != "cpu" else 1
    for info, its_samples in samples(name):
        for sample in its_samples[::step]:
            options = _translate(fn, sample)
            if (
                options.get("ord", 2) not in (1, 2, math.inf)
                or options.get("dtype") in default_target.missing_dtypes
            ):
                continue
            x = _on_host((sample.noncontiguous() if layout == "noncontiguous" else sample).input)
            result = default_target.check(fn, x, **options)
            _assert_torch_agrees(info, fn, sample, x, options, result if fn is ft.var_mean else [result])
            checked += 1
    assert checked
