"""Which backend takes which call. Each is imported on first use."""

from typing import cast

from ..core.call import ArrayInfo, Call
from ..core.dtypes import FLOAT64
from ..core.environment import forced_backend, interpreting
from ..core.errors import BackendError
from .interface import BackendName, KernelBackend


def kernel_backend(name: str) -> KernelBackend:
    try:
        if name == "triton":
            from .triton.backend import TRITON

            return TRITON
        from .metal.backend import METAL

        return METAL
    except ModuleNotFoundError as error:
        extra = {"triton": "cuda", "metal": "mlx"}[name]
        raise BackendError(
            f"the {name} backend needs {error.name}, which is not installed; install ferrum-triton with "
            f"its '{extra}' extra, or set FERRUM_BACKEND=cpu for the portable path"
        ) from error


def runs_on_triton(x: ArrayInfo) -> bool:
    return _fits_triton(x) and forced_backend() in ("", "triton")


def _fits_triton(x: ArrayInfo) -> bool:
    return x.framework == "torch" and (x.device.startswith("cuda") or (x.device == "cpu" and interpreting()))


def select_backend(call: Call) -> BackendName:
    x, name = call.x, forced_backend()
    on_triton = _fits_triton(x)
    has_float64 = FLOAT64 in (call.result_dtype, *(array.dtype for array in call.arrays.values()))
    fits_metal = x.framework == "mlx" and not has_float64

    if (
        x.framework == "mlx" and call.primitive.family == "formula"
    ):  # MLX's graph is lazy, and mx.compile fuses it
        return "cpu"
    if not name:
        return "triton" if on_triton else "metal" if fits_metal and _metal_is_default(x.device) else "cpu"
    if name not in ("triton", "metal", "cpu"):
        raise BackendError(f"FERRUM_BACKEND must be triton, metal or cpu; got {name!r}")
    given = f"got a {x.framework} array of {x.dtype} on {x.device}"
    if name == "triton" and not on_triton:
        raise BackendError(
            "FERRUM_BACKEND=triton takes torch tensors on CUDA, or on the CPU with TRITON_INTERPRET=1; "
            + given
        )
    if name == "metal" and not fits_metal:
        raise BackendError(f"FERRUM_BACKEND=metal takes MLX arrays, and Metal has no float64; {given}")
    return cast(BackendName, name)


def _metal_is_default(device: str) -> bool:
    import mlx.core as mx

    return device == "gpu" and mx.metal.is_available()
