"""`ferrum_triton.language`, from a user's kernels: on the GPU if there is one, else in the interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from ferrum_triton.core.environment import interpreting
from triton.errors import TritonError

from ferrum_triton.layout import Swizzle

from .. import blocks
from . import user_kernels

DEVICE = "cpu" if interpreting() else "cuda"

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's NumPy meets inf and NaN


def tensor(values, dtype=torch.float32):
    return torch.as_tensor(values).to(DEVICE, dtype)


def blank(*shape, dtype=torch.float32):
    return torch.full(shape, 77, dtype=dtype, device=DEVICE)


def assert_reduces(values, count, dtype=torch.float32, result=torch.float64, lowest=-np.inf):
    y = blank(6, *values.shape, dtype=result)
    user_kernels.sums_and_maxima[(1,)](tensor(values, dtype), y, count, *values.shape)

    keep = np.arange(values.size).reshape(values.shape) < count
    terms, candidates = np.where(keep, values, 0), np.where(keep, values, lowest)
    lanes = min(values.shape[1], 32)
    wanted = [
        terms.reshape(-1, lanes).sum(1).repeat(lanes).reshape(values.shape),
        candidates.reshape(-1, lanes).max(1).repeat(lanes).reshape(values.shape),
        terms.sum(),
        candidates.max(),
        values.sum(0),
        values.max(1, keepdims=True),
    ]
    np.testing.assert_array_equal(y.cpu().numpy(), np.broadcast_arrays(*wanted))


@pytest.mark.parametrize(("shape", "count"), [((2, 64), 70), ((4, 8), 32), ((1, 1), 1), ((1, 1024), 1000)])
def test_every_lane_gets_the_result(shape, count):
    assert_reduces(np.random.default_rng(0).integers(-1000, 0, shape).astype(float), count)


def test_the_identity_of_max_is_below_every_number():
    assert_reduces(np.full((2, 64), -(2.0**100)), 70)


@pytest.mark.parametrize("place", [41, 100], ids=["kept", "masked"])
def test_nan_propagates_unless_masked(place):
    assert_reduces(np.where(np.arange(128) == place, np.nan, 1).reshape(2, 64), 70)


@pytest.mark.parametrize(("dtype", "value"), [(torch.float16, 60_000), (torch.bfloat16, 255)], ids=str)
def test_halves_are_widened(dtype, value):
    assert_reduces(np.full((2, 64), float(value)), 71, dtype)


@pytest.mark.parametrize(
    ("dtype", "value", "lowest"),
    [(torch.int8, -100, -(2**31)), (torch.uint8, 200, 0), (torch.int64, 2**53 + 1, -(2**63))],
    ids=str,
)
def test_integers_are_exact(dtype, value, lowest):
    assert_reduces(np.full((2, 64), value), 70, dtype, torch.int64, lowest)


def test_a_monoid_of_ones_own():
    values = np.random.default_rng(0).choice([1, 2, 8, 64], 128, p=[0.6, 0.3, 0.07, 0.03])
    y = blank(258, dtype=torch.int32)
    user_kernels.own_monoids[(1,)](tensor(values, torch.int32), y, 128)
    warps, union = values.reshape(4, 32), np.bitwise_or.reduce
    firsts = warps.argmax(1) + 32 * np.arange(4)
    assert y.tolist() == [*firsts.repeat(32), *union(warps, 1).repeat(32), values.argmax(), union(values)]


@pytest.mark.parametrize("gain", blocks.GAINS)
def test_the_online_softmax_state(gain):
    x = tensor(blocks.LOGITS)
    y, logs = blank(*x.shape), blank(len(x))
    user_kernels.online_softmax[(len(x),)](x, y, logs, x.shape[1], gain, BLOCK=32, STEPS=3)
    blocks.assert_softmax(y.cpu().numpy(), logs.cpu().numpy(), gain)


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.bfloat16, 1e-5), (torch.float64, 1e-12)], ids=str)
def test_softmax_states_along_an_axis(dtype, rtol):
    x = tensor(np.random.default_rng(0).standard_normal((2, 4, 32)), dtype)
    y, logs = blank(4, 32, dtype=torch.float64), blank(4, dtype=torch.float64)
    user_kernels.softmax_of_two_halves[(1,)](x, y, logs, 4, 32)
    rows = torch.cat(list(x.double()), 1)
    torch.testing.assert_close(y, rows.softmax(1)[:, :32], rtol=rtol, atol=0)
    torch.testing.assert_close(logs, rows.logsumexp(1), rtol=rtol, atol=0)


@pytest.mark.parametrize(
    ("shape", "strides", "step", "dtype"),
    [
        ((32,), (3,), 1, torch.int32),
        ((4, 1, 3, 5), (1, 9, -40, 0), 1, torch.int32),
        ((70_000, 70_001), (1, 210_000), 150_000_007, torch.int64),
    ],
)
def test_strided_offsets(shape, strides, step, dtype):
    y = blank(32, dtype=dtype)
    user_kernels.offsets[(1,)](y, shape, strides, step, 32)
    assert y.tolist() == np.dot(strides, np.unravel_index(np.arange(32) * step, shape)).tolist()


@pytest.mark.parametrize("fields", blocks.SWIZZLES, ids=str)
def test_a_swizzle_gives_the_same_offsets_as_on_the_host(fields):
    y = blank(256, dtype=torch.int32)
    user_kernels.swizzled[(1,)](y, *fields, 256)
    assert y.tolist() == Swizzle(*fields)(5 * np.arange(256)).tolist()


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1e-5), (torch.float16, 1e-3)], ids=str)
def test_the_rms_norm_in_the_docs(dtype, rtol, tmp_path):
    rms_norm = blocks.run_example("RMSNorm in Triton", tmp_path)["rms_norm"]
    generator = np.random.default_rng(0)
    x = tensor(300 * generator.standard_normal((3, 70, 2)), dtype).permute(2, 0, 1)
    weight = tensor(generator.uniform(1, 2, 70), dtype)
    for view in (x, x[0].contiguous()):
        wanted = blocks.rms_norm(view.cpu().numpy(), weight.cpu().numpy())
        np.testing.assert_allclose(rms_norm(view, weight).cpu().numpy(), wanted, rtol=rtol)


def causes(error):
    return f"{error}\n{causes(error.__cause__)}" if error else ""


def test_mistakes_are_named():
    with pytest.raises(TritonError) as overlap:
        user_kernels.swizzled[(1,)](blank(256, dtype=torch.int32), 3, 0, -2, 256)
    assert "the bit fields overlap" in causes(overlap.value)
    with pytest.raises(TritonError) as axis:
        user_kernels.sum_along[(1,)](blank(4), 2)
    assert "axis 2 is out of range for a tile of 2 axes" in causes(axis.value)


@pytest.mark.skipif(not interpreting(), reason="the other tests compile these kernels")
def test_the_compiler_accepts_what_the_interpreter_ran():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.triton.offline_language"]
    done = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert {"sums_and_maxima", "online_softmax", "rms_norm_kernel"} < set(done.stdout.split())
