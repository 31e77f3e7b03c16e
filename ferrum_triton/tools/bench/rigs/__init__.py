"""A rig is a framework on a device: what makes inputs, and times calls on them."""

import importlib
from importlib.util import find_spec

from .base import Inputs, Rig, Subject

__all__ = ["Inputs", "Rig", "Subject", "available_rigs", "best_rig", "rig_named"]

# Best first: the module that each needs, and where its class is.
_RIGS = {
    "cuda": ("torch", "cuda", "CudaRig"),
    "metal": ("mlx", "mlx_rig", "MetalRig"),
    "torch": ("torch", "torch_rig", "TorchRig"),
    "mlx": ("mlx", "mlx_rig", "MLXRig"),
    "numpy": ("numpy", "base", "Rig"),
}


def rig_named(name: str) -> Rig:
    _, module, class_name = _RIGS[name]
    rig: Rig = getattr(importlib.import_module(f".{module}", __name__), class_name)()
    return rig


def available_rigs() -> list[Rig]:
    rigs = []
    for name, (needs, _, _) in _RIGS.items():
        try:
            if find_spec(needs) and (rig := rig_named(name)).available():
                rigs.append(rig)
        except ImportError:  # installed but broken, as MLX is with no backend package
            continue
    return rigs


def best_rig() -> Rig:
    return available_rigs()[0]
