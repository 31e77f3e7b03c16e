"""Sees this library's calls. It is the only part of the recorder that knows our private modules."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from .log import Log, describe, quietly, setting
from .torch_calls import tensor_facts

# Our primitives, by the function that each stands for. A gradient's kernel may serve several.
_PRIMITIVES = {
    "stats_logsumexp": "logsumexp",
    "stats_entropy": "entropy",
    "pick": "token_logprobs",
    "pick_loss": "cross_entropy",
}
_GRADIENTS = {
    "softmax_backward": ("softmax",),
    "log_softmax_backward": ("log_softmax",),
    "logits_backward": tuple(_PRIMITIVES.values()),
    "affine": ("norm", "var", "std", "var_mean"),
}
_BEFORE_A_PICK = ("stats", "stats_mean_log")  # the pick describes the whole function

_SMOOTHING = 0.1  # stands for any amount, since all run the same kernel


class OurCalls:
    def __init__(self, log: Log) -> None:
        self._log = log
        # `tracked`: the function whose forward is running for a gradient.
        # `previous`: the name of the last op, and how it was logged.
        self._thread = threading.local()

    def watchers(self) -> dict[str, Callable[[Any], None]]:
        return {
            "ferrum_triton.runtime.pipeline": self._watch_launches,
            "ferrum_triton.gradients.rules": self._watch_forwards,
            "ferrum_triton.arrays.torch_tensors": _hide_the_recorder,
        }

    def _watch_launches(self, dispatch: Any) -> None:
        run, log = dispatch.run, self._log

        def recorded(op: Any, operands: Any, axis: Any, *args: Any, **kwargs: Any) -> Any:
            if _is_compiling():
                return run(op, operands, axis, *args, **kwargs)
            with log.muted():  # the portable path calls torch
                result = run(op, operands, axis, *args, **kwargs)
            if result is not None and not log.is_muted and dispatch.DRY_RUN.get() is None:
                quietly(self._note, op, operands, axis, result)
            return result

        dispatch.run = recorded

    def _watch_forwards(self, rules: Any) -> None:
        forward = rules.forward

        def tracked(xp: Any, function: Any, inputs: Any) -> Any:
            # On MLX a logits function always comes this way, so only its gradient's kernel shows a backward.
            always = xp.lib.__name__ == "mlx.core" and function.name.startswith(("entropy", "token_"))
            with setting(self._thread, "tracked", None if always else function):
                return forward(xp, function, inputs)

        rules.forward = tracked

    def _note(self, op: Any, operands: Any, axis: Any, result: Any) -> None:
        log, x = self._log, operands.x
        if op.definition is not None:
            log.leave_out("no file can hold a function made by ft.reduction; FERRUM_AUTOTUNE=1 tunes those")
            return
        strides, facts = _layout(x)
        if op.name in _GRADIENTS:
            for name in _GRADIENTS[op.name]:
                log.add(describe(name, x, strides, axis, gradient=True, **facts))
            return
        facts |= self._options(op, operands, result)
        previous, logged = getattr(self._thread, "previous", (None, None))
        if op.family == "pick":
            facts["tokens"] = operands.extras.tokens.shape[-1] or 1
            facts["label_smoothing"] = _SMOOTHING if previous == "stats_mean_log" else None
            facts["with_entropy"] = previous == "stats_entropy"
            if facts["with_entropy"]:
                log.add(logged, b"-")  # that pass was no call of `entropy` after all
        call = describe(_PRIMITIVES.get(op.name, op.name), x, strides, axis, **facts)
        self._thread.previous = op.name, call
        if op.name not in _BEFORE_A_PICK:
            log.add(call)

    def _options(self, op: Any, operands: Any, result: Any) -> dict[str, Any]:
        scale, tracked = operands.scale, getattr(self._thread, "tracked", None)
        dtype = str((result[0] if isinstance(result, tuple) else result).dtype)
        return {
            # A primitive's own result is always wide.
            "result": (tracked and tracked.dtype) if op.name in _PRIMITIVES else dtype,
            "ord": None if op.map != "absolute" else "1" if op.monoid == "add" else "inf",
            "mask": None if operands.mask is None else list(operands.mask.shape) or [1],
            "scale": "rows" if type(scale) is not float else None if scale == 1 else scale,
            "softcap": operands.softcap,
            "in_place": _is_in_place(operands.x, operands.out),
            "backward": tracked is not None,
        }


def _hide_the_recorder(torch_tensors: Any) -> None:
    """Under any other dispatch mode we take the route of a trace, where nothing is written in place."""
    stack = sys.modules["torch.utils._python_dispatch"]._get_current_dispatch_mode_stack
    torch_tensors._modes = lambda: sum(not hasattr(mode, "only_records") for mode in stack())


def _is_compiling() -> bool:
    compiler = getattr(sys.modules.get("torch"), "compiler", None)  # another thread may be importing torch
    return compiler is not None and bool(compiler.is_compiling())


def _is_in_place(x: Any, out: Any) -> bool:
    framework_of = sys.modules["ferrum_triton.arrays"].framework_of
    return out is not None and bool(framework_of(x, "x").same_view(x, out))


def _layout(x: Any) -> tuple[Any, dict[str, Any]]:
    """The strides, which MLX hides, and where x lies."""
    if hasattr(x, "data_ptr"):
        return x.stride(), tensor_facts(x)
    if hasattr(x, "strides"):
        return [abs(stride) // x.itemsize for stride in x.strides], {"gpu": False}
    return None, {"gpu": sys.modules["mlx.core"].default_device().type.name == "gpu"}
