"""The public `ferrum_triton.layout`: pointers, alignment and workspaces."""

import mmap
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrum_triton.layout import (
    Pointer,
    Swizzle,
    Workspace,
    get_swizzle,
    is_byte_aligned,
    make_swizzle_ptr,
    max_alignment,
    raw_pointer_cast,
    recast_ptr,
)

from .. import blocks, host


def page(dtype="uint8"):
    """4,096 zero bytes whose addresses have the same low bits as their offsets."""
    return np.frombuffer(mmap.mmap(-1, 4096), dtype)


@pytest.mark.parametrize("dtype", [name for name in host.DTYPES if name != "bfloat16"])
def test_a_pointer_reads_and_writes_its_buffer(dtype):
    values, buffer = host.random(8, dtype), np.zeros(8, dtype)
    pointer = Pointer(buffer) + 3
    for index, value in enumerate(values):
        pointer[index - 3] = value
    np.testing.assert_array_equal(buffer, values)
    assert list(pointer - 3) == values.tolist()
    assert (pointer.dtype, pointer.address) == (dtype, buffer[3:].ctypes.data)


def test_bfloat16_rounds_to_the_nearest_even():
    values = [1 + 2**-8, 1 + 3 * 2**-8, -0.3, np.inf, np.nan]
    pointer = Pointer(bytearray(10), "bfloat16")
    for index, value in enumerate(values):
        pointer[index] = value
    np.testing.assert_array_equal(list(pointer), host.array(values, "bfloat16"))


@pytest.mark.parametrize("swizzle", [Swizzle(3, 4, 3), Swizzle(5, 2, 5), Swizzle(2, 3, -4)], ids=str)
def test_a_swizzle_applies_to_the_address_after_any_offset(swizzle):
    buffer = page("int32")
    pointer = make_swizzle_ptr(buffer, swizzle)
    for index in range(1024):
        (pointer + 37)[index - 37] = index
    np.testing.assert_array_equal(buffer, swizzle(4 * np.arange(1024)) // 4)
    assert list(pointer) == list(range(1024))
    assert make_swizzle_ptr(buffer[256:], swizzle)[44] == 300


def test_casts():
    buffer, swizzle = page("uint32"), Swizzle(3, 4, 3)
    buffer[:] = np.arange(1024)
    plain = Pointer(buffer)
    swizzled = make_swizzle_ptr(plain, swizzle) + 32
    assert make_swizzle_ptr(plain, Swizzle(0, 2, 5)) is plain
    assert (get_swizzle(plain), get_swizzle(swizzled)) == (Swizzle(0, 4, 3), swizzle)
    assert raw_pointer_cast(swizzled) == plain + 32 != swizzled
    assert (raw_pointer_cast(swizzled)[0], swizzled[0]) == (32, 36)

    wide = recast_ptr(swizzled, np.uint64)
    assert (get_swizzle(wide), wide.address, wide[0]) == (swizzle, swizzled.address, 36 + (37 << 32))
    assert len({recast_ptr(wide, "uint32"), swizzled}) == 1
    assert str(wide) == f"Swizzle(3, 4, 3) o ptr[uint64]({plain.address + 128:#x})"


def test_elements_narrower_than_a_byte():
    buffer = page()
    nibbles = make_swizzle_ptr(Pointer(buffer, "int4"), Swizzle(1, 0, 1))
    nibbles[4], nibbles[5] = -2, 7
    assert buffer[:4].tolist() == [0, 0, 0, 0x7E]
    assert [(nibbles + 5)[index] for index in (-1, 0)] == [-2, 7]
    assert [recast_ptr(nibbles + 4, "uint1")[bit] for bit in range(8)] == [0, 1, 1, 1, 1, 1, 1, 0]
    assert str(nibbles + 5).endswith("2.4)")
    with pytest.raises(OverflowError, match="8 does not fit in int4"):
        nibbles[4] = 8
    assert buffer[3] == 0x7E


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: Pointer(page())[-1], IndexError, "outside its buffer of 4096 bytes"),
        (lambda: Pointer(bytearray(6), "int32")[1], IndexError, "outside its buffer"),
        (lambda: make_swizzle_ptr(page()[:3], Swizzle(1, 0, 1))[2], IndexError, "at byte 3"),
        (lambda: make_swizzle_ptr(page("float32"), Swizzle(5, 0, 5))[0], ValueError, "base of at least 2"),
        (lambda: make_swizzle_ptr(page(), (3, 4, 3)), TypeError, "must be a Swizzle"),
        (
            lambda: make_swizzle_ptr(make_swizzle_ptr(page(), Swizzle(1, 0, 1)), Swizzle(1, 0, 1)),
            ValueError,
            "swizzled already",
        ),
        (lambda: recast_ptr(Pointer(page(), "int4") + 1, "int8"), ValueError, "inside a byte"),
        (lambda: Pointer(page()[::2]), ValueError, "no gaps"),
        (lambda: Pointer([1, 2]), TypeError, "got list"),
        (lambda: Pointer(page(), "complex64"), TypeError, "dtype must be one of"),
        (lambda: Pointer(page("complex64")), TypeError, "needs a dtype"),
        (lambda: Pointer(b"abc").__setitem__(0, 1), TypeError, "read-only"),
        (lambda: is_byte_aligned("text", 4), TypeError, "got str"),
        (lambda: is_byte_aligned(0, 4.0), TypeError, "must be an integer"),
        (lambda: Workspace([4], 512), ValueError, "at most 256"),
        (lambda: Workspace([-4]), ValueError, "must not be negative"),
        (lambda: Workspace([16]).carve(page()[1:20]), ValueError, "16 bytes after the 15"),
        (lambda: Workspace([16]).carve(page("int32")), ValueError, "array of bytes"),
        (lambda: Workspace([16]).carve(page()[::2]), ValueError, "array of bytes"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


@pytest.mark.parametrize("n", [0, -4, 3, 48])
def test_an_alignment_is_a_power_of_two(n):
    for use in (lambda: is_byte_aligned(0, n), lambda: max_alignment(0, limit=n), lambda: Workspace([1], n)):
        with pytest.raises(ValueError, match="power of two"):
            use()


@pytest.mark.parametrize(
    "kind",
    [lambda x: x, Pointer, memoryview, lambda x: memoryview(x).toreadonly()[::2], lambda x: x.ctypes.data],
    ids=["array", "pointer", "buffer", "strided read-only buffer", "address"],
)
def test_is_byte_aligned(kind):
    place = kind(page()[24:])
    assert [is_byte_aligned(place, n) for n in (1, 8, 16, 256)] == [True, True, False, False]


def test_the_widest_vector_of_an_array():
    x = page("float32").reshape(32, 32)
    views = x, x.T, x[::-1], x[:, 2:], x[:, :6], x[:, ::2], x.ravel()[:99].reshape(3, 33)[:, :32], x[:1, :4]
    assert [max_alignment(view) for view in views] == [16, 16, 16, 8, 8, 4, 4, 16]
    assert max_alignment(x, limit=1024) == 128


def test_a_swizzle_limits_the_vector_to_its_untouched_bits():
    pointer = make_swizzle_ptr(page(), Swizzle(2, 3, 3))
    assert [max_alignment(pointer + offset) for offset in (0, 4, 64)] == [8, 4, 8]
    assert max_alignment(raw_pointer_cast(pointer)) == max_alignment(Swizzle(0, 0, 0)) == 16
    assert max_alignment(Swizzle(2, 5, -3), limit=256) == 32


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.zeros(4, 16, dtype=torch.bfloat16, device=device)
    assert (is_byte_aligned(x, 16), is_byte_aligned(x[:, 1:], 4)) == (True, False)
    assert (max_alignment(x), max_alignment(x[:, 2:])) == (16, 4)
    parts = Workspace([3, 40], 256).allocate(
        lambda n: torch.empty(n + 1, dtype=torch.uint8, device=device)[1:]
    )
    assert [(len(part), part.data_ptr() % 256) for part in parts] == [(3, 0), (40, 0)]


def test_mlx_arrays():
    mx = pytest.importorskip("mlx.core")
    x = mx.arange(64).astype(mx.bfloat16).reshape(4, 16)
    assert (is_byte_aligned(x, 4), is_byte_aligned(x[:, 1:], 4)) == (True, False)
    assert max_alignment(x[:, 2:]) == 4


@given(st.lists(st.integers(1, 600), max_size=5), st.integers(0, 8), st.integers(0, 255))
def test_the_parts_of_a_workspace_are_aligned_and_apart(sizes, power, skew):
    workspace = Workspace(sizes, 2**power)
    assert sum(sizes) <= workspace.nbytes <= sum(sizes) + len(sizes) * (2**power - 1)
    for parts in (workspace.allocate(), workspace.allocate(lambda n: np.zeros(n + skew, np.uint8)[skew:])):
        for number, part in enumerate(parts):
            np.asarray(part)[:] = number
        assert all(np.asarray(part).ctypes.data % 2**power == 0 for part in parts)
        assert [bytes(part) for part in parts] == [bytes([n]) * size for n, size in enumerate(sizes)]


def test_no_framework_is_needed():
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['numpy', 'torch', 'triton', 'mlx']))\n"
        "from ferrum_triton.layout import *\n"
        "(part,) = Workspace([256], 256).allocate()\n"
        "make_swizzle_ptr(part, Swizzle(1, 4, 3))[128] = 9\n"
        "assert part[144] == 9 and is_byte_aligned(part, 256)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("heading", ["Swizzles and banks", "Pointers", "Alignment and workspaces"])
def test_the_examples_in_the_docs(heading, tmp_path):
    """Each holds its own assertions."""
    assert "layout" in blocks.run_example(heading, tmp_path)
