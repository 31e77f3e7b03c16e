"""Who runs a workload: ours, the framework's own op, its compiler, and the peers that are installed."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from ..rigs import Subject
from ..workload import Workload
from . import numpy_ops, ours

OURS, INVARIANT, EAGER = "ours", "invariant", "eager"


def _anything(workload: Workload, backward: bool) -> bool:
    return True


def _plain_rows(workload: Workload) -> bool:
    return workload.axes == (len(workload.shape) - 1,) and not workload.fused and not workload.strides


def _last_axis(workload: Workload, backward: bool) -> bool:
    return workload.axes == (len(workload.shape) - 1,)


def _inductor_invariant_takes(workload: Workload, backward: bool) -> bool:
    from ....arrays.torch_private import inductor_has_batch_invariance

    return inductor_has_batch_invariance() and _last_axis(workload, backward)


def _liger_takes(workload: Workload, backward: bool) -> bool:
    # Liger's cross-entropy waits on the host and overwrites the logits, so no graph can replay it.
    return workload.op == "softmax" and _plain_rows(workload) and not workload.out_dtype


def _quack_takes(workload: Workload, backward: bool) -> bool:
    plain_loss = workload.op == "cross_entropy" and not workload.label_smoothing
    return _liger_takes(workload, backward) or (plain_loss and _plain_rows(workload))


def _flaggems_takes(workload: Workload, backward: bool) -> bool:
    op = workload.op
    if workload.fused or workload.label_smoothing:
        return False
    if op == "cross_entropy":
        return _last_axis(workload, backward)
    if op in ("softmax", "log_softmax"):
        return len(workload.axes) == 1
    return not backward and op in ("sum", "mean", "max", "argmax", "argmin", "var", "var_mean", "norm")


@dataclass(frozen=True)
class Contender:
    name: str
    rigs: tuple[str, ...]
    build: Callable[[str, Workload], Subject]  # on the rig that is named
    takes: Callable[[Workload, bool], bool] = _anything
    package: str | None = None
    compile_seconds: float = 0.0  # a rough cost per workload, by which workers are shared out
    on_request: bool = False  # it runs only when named

    @property
    def installed(self) -> bool:
        return self.package is None or find_spec(self.package) is not None


def _eager(rig: str, workload: Workload) -> Subject:
    subject: Subject = (numpy_ops if rig == "numpy" else _framework(rig)).eager(workload)
    return subject


def _framework(rig: str) -> Any:
    if rig in _MLX:
        from . import mlx_ops

        return mlx_ops
    from . import torch_ops

    return torch_ops


def _peers() -> Any:
    from . import peers

    return peers


_TORCH, _MLX = ("cuda", "torch"), ("metal", "mlx")
_ALL = (*_TORCH, *_MLX, "numpy")

CONTENDERS = {
    contender.name: contender
    for contender in (
        Contender(OURS, _ALL, lambda _, w: ours.build(w), compile_seconds=0.8),
        Contender(EAGER, _ALL, _eager),
        Contender("compile", _TORCH + _MLX, lambda rig, w: _framework(rig).compiled(w), compile_seconds=2.5),
        Contender("quack", ("cuda",), lambda _, w: _peers().quack(w), _quack_takes, "quack", 2.0),
        Contender("liger", ("cuda",), lambda _, w: _peers().liger(w), _liger_takes, "liger_kernel", 1.0),
        Contender(
            "flaggems", ("cuda",), lambda _, w: _peers().flaggems(w), _flaggems_takes, "flag_gems", 3.0
        ),
        Contender(INVARIANT, _ALL, lambda _, w: ours.invariant(w), _last_axis, None, 0.8, True),
        Contender(
            "compile-invariant",
            _TORCH,
            lambda rig, w: _framework(rig).compiled(w, batch_invariant=True),
            _inductor_invariant_takes,
            None,
            2.5,
            True,
        ),
    )
}
USUAL = [name for name, contender in CONTENDERS.items() if not contender.on_request]
