"""A rig is a framework on a device: what makes inputs, and times calls on them."""

from importlib.util import find_spec

from .base import Inputs, Rig, Subject

__all__ = ["Inputs", "Rig", "Subject", "available_rigs", "best_rig", "rig_named"]

# Best first, each with the package that it needs.
_RIGS = {"cuda": "torch", "metal": "mlx", "torch": "torch", "mlx": "mlx", "numpy": "numpy"}


def rig_named(name: str) -> Rig:
    if _RIGS[name] == "torch":
        from .cuda import CudaRig
        from .torch_rig import TorchRig

        return CudaRig() if name == "cuda" else TorchRig()
    if _RIGS[name] == "mlx":
        from .mlx_rig import MetalRig, MLXRig

        return MetalRig() if name == "metal" else MLXRig()
    return Rig()


def available_rigs() -> list[Rig]:
    rigs = []
    for name, needs in _RIGS.items():
        try:
            if find_spec(needs) and (rig := rig_named(name)).available():
                rigs.append(rig)
        except ImportError:  # installed but broken, as MLX is with no backend package
            continue
    return rigs


def best_rig() -> Rig:
    return available_rigs()[0]
