"""The emulator passes a right kernel, and catches each kind of fault planted in it."""

import numpy as np
import pytest

mx = pytest.importorskip("mlx.core")

BARRIER = "threadgroup_barrier(mem_flags::mem_threadgroup);"
ROW_SUM = f"""
threadgroup float sums[2];
const uint index = thread_index_in_threadgroup, row = threadgroup_position_in_grid.x;
const device float* values = x + row * x_strides[0];
const float part = simd_sum(values[index]);
if (index % 32 == 0) sums[index / 32] = part;
{BARRIER}
if (index == 0) y[row] = sums[0] + sums[1];
"""


def launch(source, x, shape=(3,), dtype=mx.float32, threads=64, groups=3):
    kernel = mx.fast.metal_kernel("probe", ["x"], ["y"], source, ensure_row_contiguous=False)
    grid, threadgroup = (threads * groups, 1, 1), (threads, 1, 1)
    return kernel(
        inputs=[x], grid=grid, threadgroup=threadgroup, output_shapes=[shape], output_dtypes=[dtype]
    )[0]


def rows():
    return mx.arange(300, dtype=mx.float32).reshape(3, 100)[::-1, :64]


def planted(right, wrong):
    assert ROW_SUM.count(right) == 1
    return ROW_SUM.replace(right, wrong)


def test_the_right_kernel_passes(emulator):
    with emulator.emulated():
        assert launch(ROW_SUM, rows()).tolist() == [14816, 8416, 2016]


FAULTS = {
    "missing barrier": (BARRIER, "", "data race|uninitialised read"),
    "barrier on the wrong memory": ("mem_threadgroup", "mem_device", "data race on threadgroup"),
    "barrier for one simdgroup": ("threadgroup_barrier", "simdgroup_barrier", "data race|uninitialised"),
    "divergent barrier": (BARRIER, f"if (index < 32) {BARRIER}", "divergent barrier"),
    "different barriers": (BARRIER, f"if (index < 32) {BARRIER}\nelse {BARRIER}", "divergent barrier"),
    "divergent simd call": ("simd_sum(values[index])", "index % 2 ? simd_sum(1.0f) : 0", "divergent simd"),
    "inactive lane": ("simd_sum(values[index])", "simd_shuffle(1.0f, 40)", "inactive lane"),
    "race between lanes": ("index % 32 == 0", "index % 16 == 0", "data race on threadgroup"),
    "race between threadgroups": ("y[row]", "y[0]", r"data race on y\[0\]"),
    "scratch reused too soon": ("sums[1];", "sums[1];\nif (index == 32) sums[0] = 0;", "data race"),
    "uninitialised scratch": ("index % 32 == 0", "index == 0", "uninitialised read of threadgroup"),
    "scratch of another threadgroup": ("index % 32 == 0", "index % 32 + row == 0", "uninitialised read"),
    "uninitialised output": ("y[row] =", "y[row] +=", r"uninitialised read of y\[0\]"),
    "read past the end": ("values[index]", "values[index + 1]", "out-of-bounds read"),
    "read between rows": ("values[index]", "values[index + row % 2]", "out-of-bounds read in a gap of x"),
    "write past the end": ("y[row]", "y[row + 1]", "out-of-bounds write"),
    "index past an array": ("sums[index / 32]", "sums[index / 16]", "out-of-bounds"),
    "write to an input": ("y[row]", "*(device float*)values", "write to the input x"),
    "unwritten output": ("if (index == 0)", "if (index == 0 && row != 1)", r"unwritten output y\[1\]"),
    "too much threadgroup memory": ("sums[2]", "sums[8193]", "too much threadgroup memory"),
    "fast exponential of infinity": ("values[index]", "fast::exp2(-INFINITY)", "fast::exp2"),
    "division by zero": ("sums[index / 32]", "sums[index / (32 * row)]", "division by zero"),
}


@pytest.mark.parametrize(("right", "wrong", "message"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught(emulator, right, wrong, message):
    with emulator.emulated(), pytest.raises(emulator.KernelFault, match=message):
        launch(planted(right, wrong), rows())


REJECTED = {
    "wrong address space": ("const device float*", "const threadgroup float*", "__local.*__global"),
    "device memory as thread memory": ("const device float*", "const thread float*", "__private.*__global"),
    "no address space": ("const device float*", "const float*", "must name its address space"),
    "float64": ("const float part", "const double part", "double"),
    "64-bit simd_sum": ("simd_sum(values[index])", "float(simd_sum(long(index)))", "simd_sum"),
    "bfloat with no cast": (BARRIER, "bfloat narrow = part;", "implicit conversion"),
    "a name that Apple reserves": (BARRIER, "int quad = 0;", "poisoned"),
    "C++17": (BARRIER, "if constexpr (true) {}", r"C\+\+17"),
}


@pytest.mark.parametrize(("right", "wrong", "message"), REJECTED.values(), ids=REJECTED)
def test_what_metal_rejects_does_not_compile(emulator, right, wrong, message):
    with emulator.emulated(), pytest.raises(emulator.CompileError, match=message):
        launch(planted(right, wrong), rows())


@pytest.mark.parametrize(("ieee", "wanted"), [(False, [2.0**-24, 0, 0]), (True, [0, 2.0**-130, 2.0**-100])])
def test_it_fuses_and_flushes_unless_told_not_to(emulator, ieee, wanted):
    """A product that only a fused add keeps whole, a subnormal result, and a subnormal operand."""
    x = mx.array([1 + 2.0**-12, -(1 + 2.0**-11), 2.0**-65, 2.0**-130, 2.0**30, 0, 0, 0])
    source = "y[0] = x[0] * x[0] + x[1]; y[1] = x[2] * x[2]; y[2] = x[3] * x[4];"
    with emulator.emulated(ieee=ieee):
        assert launch(source, x, threads=1, groups=1).tolist() == wanted


def test_too_many_buffers_are_caught(emulator):
    sizes = {"grid": (1, 1, 1), "threadgroup": (1, 1, 1), "output_shapes": [(1,)]}
    with emulator.emulated():
        kernel = mx.fast.metal_kernel("probe", [f"x{i}" for i in range(31)], ["y"], "y[0] = x0[0];")
        with pytest.raises(emulator.KernelFault, match="too many buffers"):
            kernel(inputs=[mx.ones(8)] * 31, output_dtypes=[mx.float32], **sizes)


def test_small_inputs_are_in_constant_memory(emulator):
    source = "const device float* first = x; y[thread_position_in_grid.x] = *first;"
    with emulator.emulated():
        assert launch(source, mx.ones(8), threads=1).tolist() == [1, 1, 1]
        with pytest.raises(emulator.CompileError, match=r"__global.*__constant"):
            launch(source, mx.ones(7), threads=1)
        assert launch("y[thread_position_in_grid.x] = x;", mx.array(2.0), threads=1).tolist() == [2, 2, 2]


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16], ids=str)
def test_half_conversions_are_exact(emulator, dtype):
    """Every value widens as MLX widens it, and those halfway between two values round to the even one."""
    every = mx.arange(2**16).astype(mx.uint16).view(dtype)
    wide = every.astype(mx.float32)
    halfway = mx.concatenate([wide[:-1] / 2 + wide[1:] / 2, mx.array([65520.0])])
    source = "y[thread_position_in_grid.x] = static_cast<{}>(x[thread_position_in_grid.x]);"
    narrow = "half" if dtype == mx.float16 else "bfloat"
    with emulator.emulated():
        widened = launch(source.format("float"), every, (2**16,), mx.float32, 256, 256)
        rounded = launch(source.format(narrow), halfway, (2**16,), dtype, 256, 256)
    np.testing.assert_array_equal(widened, wide)
    np.testing.assert_array_equal(rounded.astype(mx.float32), halfway.astype(dtype).astype(mx.float32))
