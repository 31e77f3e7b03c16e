"""Compiles users' kernels for an H100 with no GPU, specialised as a launch would, and prints their names."""

import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from .. import blocks
from . import user_kernels

DRIVER = SimpleNamespace(
    get_current_device=lambda: 0,
    get_current_stream=lambda device: 0,
    get_current_target=lambda: GPUTarget("cuda", 90, 32),
)


def compile_launch(kernel, *arguments):
    arguments = [torch.empty(1, dtype=each) if isinstance(each, torch.dtype) else each for each in arguments]
    print(kernel.warmup(*arguments, grid=(1,)).name)


if __name__ == "__main__":
    triton.runtime.driver.set_active(DRIVER)
    half, single, integer = torch.bfloat16, torch.float32, torch.int32
    compile_launch(user_kernels.sums_and_maxima, half, single, 70, 2, 64)
    compile_launch(user_kernels.own_monoids, integer, integer, 128)
    compile_launch(user_kernels.online_softmax, half, single, single, 70, 0.37, 32, 3)
    compile_launch(user_kernels.softmax_of_two_halves, half, single, single, 4, 32)
    compile_launch(user_kernels.offsets, integer, (4, 1, 3, 5), (1, 9, -40, 0), 1, 32)
    compile_launch(user_kernels.swizzled, integer, 2, 1, -4, 256)
    with tempfile.TemporaryDirectory() as folder:
        example = blocks.run_example("RMSNorm in Triton", folder)
        compile_launch(example["rms_norm_kernel"], half, half, half, (2, 3), (9, 3), 1, 70, 1e-6, 128)
