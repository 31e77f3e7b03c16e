"""Sees this library's calls, as an observer of its pipeline. The program has imported it by then."""

from collections.abc import Sequence
from typing import Any

from .log import Log, describe, quietly

_CUSTOM = "no file can hold a function made by ft.reduction; FERRUM_AUTOTUNE=1 tunes those"
_FUSED = "no file can hold a fused function, such as rms_norm; FERRUM_AUTOTUNE=1 tunes those"
_SHARD = "a pass over a shard of logits that no workload describes"


class OurCalls:
    def __init__(self, log: Log) -> None:
        self._log = log

    def watch(self, package: Any) -> None:
        try:
            from ferrum_triton.ops.common import fused_entry
            from ferrum_triton.runtime.pipeline import OBSERVERS
            from ferrum_triton.tools.functions import function_behind, fused_call_behind
        except ImportError:
            quietly(
                self._log.remark,
                "The program has another release of ferrum_triton, whose calls are left out.",
            )
            return
        self._function_behind, self._fused_call_behind = function_behind, fused_call_behind
        OBSERVERS.append(self._observe)
        fused_entry.OBSERVERS.append(self._call_fused)

    def _call_fused(self, fused: Any, args: Sequence[Any]) -> Any:
        with self._log.muted():
            results = fused(*args)
        if not self._log.is_muted:
            quietly(self._note_fused, fused, args)
        return results

    def _note_fused(self, fused: Any, args: Sequence[Any]) -> None:
        from ferrum_triton.arrays.adapters import framework_of
        from ferrum_triton.integrations.route import is_dtensor
        from ferrum_triton.trace.fused.values import Value

        given, facts = self._fused_call_behind(fused, args)
        if is_dtensor(given):
            self._log.leave_out(_SHARD)
        elif type(given) is not Value:  # which is a part of someone's own fused function
            x = framework_of(given).describe(given, "x")
            strides, gpu = list(map(abs, x.strides)), x.device != "cpu"
            self._log.add(describe(facts.pop("op"), x, strides, facts.pop("axis"), **facts, gpu=gpu))

    def _observe(self, prepared: Any, stage: str, launches: Sequence[Any], routine: Any) -> Any:
        log = self._log

        def recorded(values: Sequence[Any]) -> Any:
            with log.muted():  # the portable path calls torch
                results = routine(values)
            if not log.is_muted:
                quietly(self._note, prepared, stage, launches, values)
            return results

        return recorded

    def _note(self, prepared: Any, stage: str, launches: Sequence[Any], values: Sequence[Any]) -> None:
        log, op, args = self._log, prepared.op, prepared.described
        if op.primitive.definition is not None:
            log.leave_out(_CUSTOM)
            return
        if op.primitive.name == "fuse":
            if stage != "backward":
                log.leave_out(_FUSED)
            return
        x, result = args.x, args.result_dtype.name
        # MLX gives no sign of a gradient to come, so an op saves its state always, or on the way back.
        if stage == "backward" or (stage == "forward" and x.framework == "mlx" and not op.saves_state):
            log.add(describe(op.name, x, None, args.axes, result=result, gradient=True))
        elif function := self._function_behind(op, launches[0].call):
            facts = {**function, **_options(prepared, dict(zip(op.names, values, strict=True)))}
            facts |= {"result": result, "backward": stage == "forward" and x.framework == "torch"}
            facts |= {"gpu": x.device != "cpu", "offset": x.misalignment // x.dtype.size}
            log.add(describe(facts.pop("op"), x, list(map(abs, x.strides)), args.axes, **facts))
        elif op.primitive.elementwise:  # a gradient's kernel on its own, which may serve several functions
            log.add({"gradient_kernel": [x.shape, args.axes]})
        elif op.primitive.family == "stats":
            log.leave_out(_SHARD)


def _options(prepared: Any, given: dict[str, Any]) -> dict[str, Any]:
    mask, scale, tokens = map(given.get, ("mask", "scale", "tokens"))
    several = tokens is not None and tokens.ndim == given["x"].ndim
    return {
        "mask": None if mask is None else list(mask.shape) or [1],
        "scale": "rows" if hasattr(scale, "shape") else scale,
        "softcap": given.get("softcap"),
        "in_place": prepared.in_place,
        "tokens": (several and given["tokens"].shape[-1]) or 1,
    }
