"""Sees torch's own reductions and softmaxes, through a dispatch mode on each thread."""

import atexit
import contextlib
import importlib
import threading
from typing import Any

from .log import Log, describe, quietly

# aten's names that are not ours, after any underscores in front are dropped.
_OPS = {
    "safe_softmax": "softmax",
    "special_softmax": "softmax",
    "special_log_softmax": "log_softmax",
    "softmax_backward_data": "softmax",
    "log_softmax_backward_data": "log_softmax",
    "cross_entropy_loss": "log_softmax",  # seen whole only in inference mode
    "amax": "max",
    "amin": "min",
    "std_mean": "var_mean",
    "linalg_vector_norm": "norm",
    "foreach_norm": "norm",
}
_SAME = ("softmax", "log_softmax", "sum", "prod", "mean", "max", "min", "argmax", "argmin", "any", "all")
_OPS |= {name: name for name in (*_SAME, "var", "std", "var_mean", "norm", "logsumexp", "topk")}

# Autograd differentiates these with ordinary ops, so their backward shows only as a need for a gradient.
_NO_BACKWARD_OP = ("prod", "max", "min", "var", "std", "var_mean", "norm", "logsumexp", "topk")


class TorchCalls:
    """A mode belongs to one thread, and to autograd's threads while they work for it."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._mode: Any = None  # its class, once torch is there
        self._thread = threading.local()  # `exits`, which closes as the thread ends
        self._thread.exits = contextlib.ExitStack()
        atexit.register(quietly, self._thread.exits.close)
        thread: Any = threading.Thread
        run_thread = thread._bootstrap_inner

        def run_recorded(started: Any) -> None:
            with contextlib.ExitStack() as self._thread.exits:
                self._enter()
                run_thread(started)

        thread._bootstrap_inner = run_recorded

    def watch(self, torch: Any) -> None:
        self._mode = _mode_class(self._log, torch)
        self._enter()
        if others := sorted(t.name for t in threading.enumerate() if t is not threading.current_thread()):
            quietly(
                self._log.remark,
                f"torch's own calls are left out on the threads that were running when it was imported "
                f"({', '.join(others)}); import torch before starting any.",
            )

    def _enter(self) -> None:
        if self._mode is not None and hasattr(self._thread, "exits"):
            self._thread.exits.enter_context(self._mode())


def _mode_class(log: Log, torch: Any) -> type:
    base: Any = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode

    class Recorder(base):  # type: ignore[misc]
        supports_higher_order_operators = True
        only_records = True  # so that our calls take it for no trace: see `torch_private.modes_may_trace`

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True  # so torch.compile still compiles

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func.__name__.partition(".")[0].lstrip("_") not in _OPS or log.is_muted:
                return func(*args, **(kwargs or {}))
            with log.muted():  # under `enable()`, the op calls ours
                result = func(*args, **(kwargs or {}))
            quietly(_note, log, torch, func, args, kwargs or {}, result)
            return result

    return Recorder


def _note(log: Log, torch: Any, func: Any, args: Any, kwargs: Any, result: Any) -> None:
    name = func._schema.name.removeprefix("aten::").lstrip("_")
    given = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
    if "other" in given:  # the elementwise max and min
        return
    op, axis, is_gradient = _OPS[name], given.get("dim"), name.endswith("backward_data")
    if name in ("max", "min") and axis is not None:  # these find the index too
        op = f"arg{name}"
    if name == "topk":
        axis, result = given.get("dim", -1), result[0]
    results = result if isinstance(result, (tuple, list)) else [result]
    for x, result in zip(args[0] if name == "foreach_norm" else args[:1], results, strict=False):
        if type(x) not in (torch.Tensor, torch.nn.Parameter) or x.is_meta or x.layout is not torch.strided:
            continue
        order = given.get("ord", given.get("p")) if op == "norm" else None
        call = describe(
            op,
            x,
            x.stride(),
            min(x.dim() - 1, 1) if name == "cross_entropy_loss" else None if axis == [] else axis,
            result=None if is_gradient else str(result.dtype),
            ord=None if order is None else str(order),
            k=given.get("k"),
            largest=given.get("largest"),
            gradient=is_gradient,
            backward=op in _NO_BACKWARD_OP and x.requires_grad and torch.is_grad_enabled(),
            gpu=x.device.type != "cpu",
            offset=x.data_ptr() % 16 // x.element_size(),
        )
        log.add(call)
