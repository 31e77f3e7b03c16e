"""Who runs a workload: ours, the framework's own op, its compiler, and the peers that are installed."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec

from ..rigs import Subject
from ..workload import SOFTMAXES, Workload

OURS, INVARIANT, EAGER = "ours", "invariant", "eager"


def _anything(workload: Workload, backward: bool) -> bool:
    return True


def _plain_rows(workload: Workload) -> bool:
    return workload.axes == (len(workload.shape) - 1,) and not workload.fused and not workload.strides


def _last_axis(workload: Workload, backward: bool) -> bool:
    return workload.axes == (len(workload.shape) - 1,)


def _inductor_invariant_takes(workload: Workload, backward: bool) -> bool:
    has_mode = hasattr(importlib.import_module("torch._inductor.config"), "batch_invariant")
    return has_mode and _last_axis(workload, backward)


def _liger_takes(workload: Workload, backward: bool) -> bool:
    # Liger's cross-entropy waits on the host and overwrites the logits, so no graph can replay it.
    return workload.op == "softmax" and _plain_rows(workload) and not workload.out_dtype


def _quack_takes(workload: Workload, backward: bool) -> bool:
    plain_loss = workload.op == "cross_entropy" and not workload.label_smoothing
    return _liger_takes(workload, backward) or (plain_loss and _plain_rows(workload))


def _flaggems_takes(workload: Workload, backward: bool) -> bool:
    op = workload.op
    if workload.fused or workload.label_smoothing or (backward and op not in (*SOFTMAXES, "cross_entropy")):
        return False
    if op in SOFTMAXES:
        return len(workload.axes) == 1
    return op in ("sum", "mean", "max", "argmax", "argmin", "var", "var_mean", "norm", "cross_entropy")


@dataclass(frozen=True)
class Contender:
    name: str
    builders: dict[str, str]  # by rig: a function in this package, as "module:function"
    takes: Callable[[Workload, bool], bool] = _anything
    package: str | None = None
    compile_seconds: float = 0.0  # a rough cost per workload, by which workers are shared out
    on_request: bool = False  # it runs only when named

    @property
    def installed(self) -> bool:
        return self.package is None or find_spec(self.package) is not None

    def build(self, rig_name: str, workload: Workload) -> Subject:
        module, function = self.builders[rig_name].split(":")
        subject: Subject = getattr(importlib.import_module(f".{module}", __name__), function)(workload)
        return subject


_TORCH, _MLX = ("cuda", "torch"), ("metal", "mlx")


def _builders(function: str) -> dict[str, str]:
    return dict.fromkeys(_TORCH, f"torch_ops:{function}") | dict.fromkeys(_MLX, f"mlx_ops:{function}")


CONTENDERS = {
    contender.name: contender
    for contender in (
        Contender(OURS, dict.fromkeys((*_TORCH, *_MLX, "numpy"), "ours:build"), compile_seconds=0.8),
        Contender(EAGER, _builders("eager") | {"numpy": "numpy_ops:eager"}),
        Contender("compile", _builders("compiled"), compile_seconds=2.5),
        Contender("quack", {"cuda": "peers:quack"}, _quack_takes, "quack", 2.0),
        Contender("liger", {"cuda": "peers:liger"}, _liger_takes, "liger_kernel", 1.0),
        Contender("flaggems", {"cuda": "peers:flaggems"}, _flaggems_takes, "flag_gems", 3.0),
        Contender(
            INVARIANT, dict.fromkeys((*_TORCH, *_MLX, "numpy"), "ours:invariant"), _last_axis, None, 0.8, True
        ),
        Contender(
            "compile-invariant",
            dict.fromkeys(_TORCH, "torch_ops:compiled_invariant"),
            _inductor_invariant_takes,
            None,
            2.5,
            True,
        ),
    )
}
USUAL = [name for name, contender in CONTENDERS.items() if not contender.on_request]
