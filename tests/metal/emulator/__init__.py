"""Runs Metal kernels on the CPU, thread by thread, and fails on whatever is undefined on a GPU.

Inside `with emulated():`, `mx.fast.metal_kernel` gives kernels that run at once. MLX generates their
source as it does on a Mac, and clang compiles that source. docs/metal.md says what this can catch.
"""

import math
import threading
from contextlib import contextmanager
from unittest import mock

import mlx.core as mx

import ferrum_triton.integrations.mlx.export  # noqa: F401  (its probe must be a real kernel)
from metal_mlx import kernel as metal_kernels

from .kernel_source import dispatches, trace
from .machine import KernelFault, run
from .toolchain import CompileError

__all__ = ["CompileError", "KernelFault", "dispatches", "emulated", "full_names", "trace"]

_metal_kernel = mx.fast.metal_kernel
_uncached = metal_kernels.compiled.__wrapped__
_running = threading.Lock()  # the runtime is one machine


def _evaluate(arrays):
    """Inside a vjp rule, the one place where MLX keeps the graph, which an outer transform may still need."""
    identity, one = mx.custom_function(lambda x: x), [mx.array(1.0)]
    identity.vjp(lambda x, cotangent, output: mx.eval(arrays) or cotangent)
    mx.vjp(identity, one, one)


def _have_values(arrays):
    """mx.vmap first traces a function on placeholders. It discards what a custom function makes of them."""
    try:
        _evaluate(arrays)
    except (ValueError, RuntimeError) as error:
        if "Attempting to eval an array" not in str(error):
            raise
        return False
    return True


@contextmanager
def full_names():
    """Within this our kernels keep their names, so that their source and its errors can be read."""
    with (
        mock.patch.object(metal_kernels, "shorten", lambda header, body, parameters: (header, body)),
        mock.patch.object(metal_kernels, "compiled", _uncached),
    ):
        yield


@contextmanager
def emulated(record=False, ieee=False):
    """Gives a list, which gains the `Accesses` of each dispatch if `record` is set.

    As with Apple's compiler, multiplies fuse with adds and subnormals are flushed, unless `ieee` is set.
    """
    recorded = []

    def metal_kernel(name, input_names, output_names, source, header="", ensure_row_contiguous=True):
        real = _metal_kernel(name, input_names, output_names, source, header, ensure_row_contiguous)

        def launch(*, inputs, output_shapes, output_dtypes, **options):
            def call(*arrays):
                return real(
                    inputs=arrays, output_shapes=output_shapes, output_dtypes=output_dtypes, **options
                )

            if not _have_values(inputs):
                shapes = zip(output_shapes, output_dtypes, strict=True)
                return [mx.full(shape, math.nan).astype(dtype) for shape, dtype in shapes]
            with _running:
                (dispatch,) = dispatches(trace(call, *inputs))
                arrays = list(map(mx.contiguous, inputs)) if ensure_row_contiguous else inputs
                outputs = dict(zip(output_names, zip(output_shapes, output_dtypes, strict=True), strict=True))
                results, accesses = run(
                    dispatch, dict(zip(input_names, arrays, strict=True)), outputs, record, ieee
                )
            if record:
                recorded.append(accesses)
            return results

        return launch

    # Emulated kernels must neither come from the cache of real ones nor enter it.
    with (
        mock.patch.object(mx.fast, "metal_kernel", metal_kernel),
        mock.patch.object(metal_kernels, "compiled", _uncached),
    ):
        yield recorded
