"""Python runs this as it starts, in the program that `ferrum-triton record` launched and in its children.

That Python may lack ferrum_triton, and must import nothing early, so this uses the standard library alone
and waits for the program's own imports.
"""

import atexit
import contextlib
import importlib.machinery
import importlib.util
import json
import os
import sys
import threading
from typing import Any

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
_OPS |= {name: name for name in (*_SAME, "var", "std", "var_mean", "norm", "logsumexp")}

# Autograd differentiates these with ordinary ops, so their backward shows only as a need for a gradient.
_NO_BACKWARD_OP = ("prod", "max", "min", "var", "std", "var_mean", "norm", "logsumexp")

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


class Log:
    """A line per distinct call, whose count is rewritten in place: exact even if the process is killed."""

    def __init__(self) -> None:
        self.muted = threading.local()
        self.tracked = threading.local()  # the function of ours whose forward is running for a gradient
        self.reset()
        os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._file: int | None = None
        self._lines: dict[str, list[int]] = {}  # the offset and the count
        self._size = 0

    def add(self, op: str, x: Any, strides: Any, axis: Any, **more: Any) -> None:
        shape = list(x.shape)
        if not shape or 0 in shape:
            return
        rank, dense, step = len(shape), True, 1
        for size, stride in zip(shape[::-1], (strides or ())[::-1], strict=False):
            dense, step = dense and (size == 1 or stride == step), step * size
        if axis is not None:
            axis = sorted(int(item) % rank for item in (axis if isinstance(axis, (list, tuple)) else [axis]))
            axis = -1 if axis == [rank - 1] else axis
        call = {"op": op, "shape": shape, "strides": None if dense else list(strides), "axis": axis}
        self._count(json.dumps({**call, "dtype": str(x.dtype), "gradient": False, **more}))

    def _count(self, text: str) -> None:
        with self._lock:
            if self._file is None:
                name = f"{os.getpid()}-{os.urandom(4).hex()}"
                self._file = os.open(
                    os.path.join(os.environ["_FERRUM_RECORD"], name), os.O_WRONLY | os.O_CREAT
                )
            if text not in self._lines:
                self._lines[text] = [self._size, 0]
                self._size += os.pwrite(self._file, f"[{0:16},{text}]\n".encode(), self._size)
            line = self._lines[text]
            line[1] += 1
            os.pwrite(self._file, f"[{line[1]:16}".encode(), line[0])


def _quietly(note: Any, *args: Any) -> None:
    """The program matters more than the record of it."""
    try:
        note(*args)
    except Exception:
        return


@contextlib.contextmanager
def _setting(local: threading.local, name: str, value: Any) -> Any:
    before = getattr(local, name, None)
    setattr(local, name, value)
    try:
        yield
    finally:
        setattr(local, name, before)


def _torch_facts(x: Any) -> dict[str, Any]:
    return {"gpu": x.device.type != "cpu", "offset": x.data_ptr() % 16 // x.element_size()}


def _note_aten(log: Log, torch: Any, func: Any, args: Any, kwargs: Any, result: Any) -> None:
    name = func._schema.name.removeprefix("aten::").lstrip("_")
    given = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
    if "other" in given:  # the elementwise max and min
        return
    op, axis = _OPS[name], given.get("dim")
    if name in ("max", "min") and axis is not None:  # these find the index too
        op = f"arg{name}"
    first = result[0] if isinstance(result, (tuple, list)) else result
    for x in args[0] if name == "foreach_norm" else args[:1]:
        if type(x) not in (torch.Tensor, torch.nn.Parameter) or x.is_meta or x.layout is not torch.strided:
            continue
        converts = first.dtype != x.dtype and first.dtype.is_floating_point
        order = given.get("ord", given.get("p")) if op == "norm" else None
        log.add(
            op,
            x,
            x.stride(),
            min(x.dim() - 1, 1) if name == "cross_entropy_loss" else None if axis == [] else axis,
            out_dtype=str(first.dtype) if converts else None,
            ord=None if order is None else str(order),
            gradient=name.endswith("backward_data"),
            backward=op in _NO_BACKWARD_OP and x.requires_grad and torch.is_grad_enabled(),
            **_torch_facts(x),
        )


def _watch_torch(log: Log, torch: Any) -> None:
    base: Any = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode

    class Recorder(base):  # type: ignore[misc]
        supports_higher_order_operators = True

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True  # so torch.compile still compiles

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func.__name__.partition(".")[0].lstrip("_") not in _OPS or getattr(log.muted, "on", False):
                return func(*args, **(kwargs or {}))
            with _setting(log.muted, "on", True):  # under `enable()`, the op calls ours
                result = func(*args, **(kwargs or {}))
            _quietly(_note_aten, log, torch, func, args, kwargs or {}, result)
            return result

    # A mode belongs to one thread, and to autograd's threads while they work for it.
    thread: Any = threading.Thread
    start_thread = thread._bootstrap_inner

    def start_recorded(self: Any) -> None:
        with Recorder():
            start_thread(self)

    thread._bootstrap_inner = start_recorded
    if threading.current_thread() is threading.main_thread():
        atexit.register(_quietly, Recorder().__enter__().__exit__, None, None, None)


def _note_ours(log: Log, op: Any, operands: Any, axis: Any, result: Any) -> None:
    if op.definition is not None:  # a workload file cannot hold a user's functions
        return
    x, scale = operands.x, operands.scale
    facts, strides = {"gpu": False, "offset": 0}, None
    if hasattr(x, "data_ptr"):
        facts, strides = _torch_facts(x), x.stride()
    elif hasattr(x, "strides"):
        strides = [abs(stride) // x.itemsize for stride in x.strides]
    else:
        facts["gpu"] = sys.modules["mlx.core"].default_device().type.name == "gpu"
    dtype = str((result[0] if isinstance(result, tuple) else result).dtype)
    tracked = getattr(log.tracked, "function", None)
    if op.name in _GRADIENTS:
        for name in _GRADIENTS[op.name]:
            log.add(name, x, strides, axis, gradient=True, backward=False, **facts)
        return
    if op.name in _PRIMITIVES:  # their own result is always wide
        dtype = (tracked and tracked.dtype) or str(x.dtype)
    log.add(
        _PRIMITIVES.get(op.name, op.name),
        x,
        strides,
        axis,
        out_dtype=dtype if dtype != str(x.dtype) and "float" in dtype else None,
        ord=None if op.map != "absolute" else "1" if op.monoid == "add" else "inf",
        mask=None if operands.mask is None else list(operands.mask.shape) or [1],
        scale="rows" if type(scale) is not float else None if scale == 1 else scale,
        softcap=operands.softcap,
        in_place=operands.out is x,
        backward=tracked is not None,
        **facts,
    )


def _watch_ours(log: Log, dispatch: Any) -> None:
    run = dispatch.run

    def recorded(op: Any, operands: Any, axis: Any, *args: Any, **kwargs: Any) -> Any:
        if "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling():
            return run(op, operands, axis, *args, **kwargs)
        with _setting(log.muted, "on", True):  # the portable path calls torch
            result = run(op, operands, axis, *args, **kwargs)
        if result is not None and not getattr(log.muted, "on", False) and dispatch.DRY_RUN.get() is None:
            _quietly(_note_ours, log, op, operands, axis, result)
        return result

    dispatch.run = recorded


def _watch_rules(log: Log, rules: Any) -> None:
    forward = rules.forward

    def tracked(xp: Any, function: Any, inputs: Any) -> Any:
        # On MLX a logits function always comes this way, so only its gradient's kernel shows a backward.
        always = xp.lib.__name__ == "mlx.core" and function.name.startswith(("entropy", "token_"))
        with _setting(log.tracked, "function", None if always else function):
            return forward(xp, function, inputs)

    rules.forward = tracked


class AfterImport:
    """An import hook that calls a watcher on its module, once that has been executed."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._watchers = {
            "torch": _watch_torch,
            "ferrum_triton.runtime.pipeline": _watch_ours,
            "ferrum_triton.gradients.rules": _watch_rules,
        }

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._watchers:
            return None
        others = (finder for finder in sys.meta_path if not isinstance(finder, AfterImport))
        spec: Any = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                if module.__name__ in self._watchers:
                    self._watchers.pop(module.__name__)(self._log, module)

            spec.loader.exec_module = execute_and_watch
        return spec


def _run_the_hidden_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    spec = importlib.machinery.PathFinder.find_spec(__name__, [entry for entry in sys.path if entry != here])
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize" and "_FERRUM_RECORD" in os.environ:
    sys.meta_path.insert(0, AfterImport(Log()))
    _run_the_hidden_sitecustomize()
