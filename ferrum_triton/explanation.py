"""`explain`: what a call would do."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .arrays.adapters import is_instance
from .backends.interface import BackendName
from .core.call import ArrayInfo
from .core.config import Config
from .integrations.route import intercepted, is_dtensor
from .ops.common.hints import ArrayLike
from .ops.custom import Reduction
from .ops.fuse import BUILT_ON_FUSE, Fused
from .runtime.fused import FusedOp
from .runtime.launches import Launch
from .runtime.op import FUNCTIONS
from .runtime.pipeline import Prepared, prepare
from .runtime.sweeps import may_carry_totals, sizes_by_label, sweeps_of


@dataclass(frozen=True, repr=False)
class Explanation:
    """How a call runs. Print it to see the plan too.

    Attributes:
        backend: `"triton"`, `"metal"` or `"cpu"`, which is the portable path.
        kernels: the kernels that it launches, in order. An empty input needs none.
        config: the launch choices of the pass over x, or None where no GPU kernel runs.
        config_source: where the config came from: `"override"`, a table's path, `"heuristic"`,
            `"batch-invariant"` or `"none"`.
        reads: for a fused function, how often its kernels read each of its arrays, in their order.
    """

    backend: BackendName
    kernels: tuple[str, ...]
    config: Config | None
    config_source: str
    _text: str = field(compare=False)
    reads: tuple[int, ...] = ()

    def __repr__(self) -> str:
        return self._text

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_prepared" in state:  # as release 0.1.0 pickled it; see `_moved.py`
            state = vars(state["_prepared"].explanation(state["kernels"], state["_name"]))
        vars(self).update(state)


def _rows(first: Launch, *later: Launch) -> list[tuple[str, object]]:
    kernels = [kernel for launch in (first, *later) for kernel in launch.program.kernels]
    return [
        ("backend", first.backend),
        ("plan", first.plan or "the input is empty"),
        ("kernels", ", ".join(kernels) or "none"),
        ("config", f"{first.config} (from {first.config_source})" if first.config else "none"),
    ]


def explanation_of(first: Launch, *later: Launch, name: str = "") -> Explanation:
    call, x, config = first.call, first.call.x, first.config
    kernels = tuple(kernel for launch in (first, *later) for kernel in launch.program.kernels)
    name = name or call.primitive.name
    title = f"{name} of {x.dtype}{list(x.shape)} on {x.device} over axes {list(call.axes)}"
    title += f" -> {call.result_dtypes[0]}{list(call.result_shape) if name == call.primitive.name else ''}"
    text = "\n".join([title, *(f"  {row:8} {value}" for row, value in _rows(first, *later))])
    return Explanation(first.backend, kernels, config, first.config_source, text)


def _of_fused(call: Prepared, op: FusedOp, name: str) -> Explanation:
    """The config is that of the largest pass."""
    launches, values = call.record("evaluate")[0].launches, list(call.described.operands.values())
    arrays = [each for each in values if isinstance(each, ArrayInfo)]
    sweeps = sweeps_of(
        op.program, sizes_by_label(op.program, values), may_carry_totals(arrays[0], call.invariant)
    )
    reads, lines = Counter[int](), [f"{name} on {arrays[0].device}, by the {launches[0].backend} backend"]
    for number, (sweep, launch) in enumerate(zip(sweeps, launches, strict=True), 1):
        work = getattr(launch.program, "work", sweep.work)  # whose stages a backend may have joined
        for placed, count in zip(sweep.inputs, work.reads(_holds_slices(launch)), strict=True):
            reads[placed.step] += count
        stages = len(sweep.work.stages)
        title = f"{list(launch.call.x.shape)} over axes {list(launch.call.axes)}, "
        title += f"in {stages} stage{'s' * (stages != 1)}"
        lines += [f"  pass {number}   {title}", *(f"    {row:8} {text}" for row, text in _rows(launch)[1:])]
    for place, array in enumerate(arrays):
        times = {1: "once", 2: "twice"}.get(reads[place], f"{reads[place]} times")
        lines.append(f"  array {place + 1}  {array.dtype}{list(array.shape)} is read {times}")
    largest = max(launches, key=lambda launch: math.prod(launch.call.x.shape))
    kernels = tuple(kernel for launch in launches for kernel in launch.program.kernels)
    counts = tuple(reads[place] for place in range(len(arrays)))
    return Explanation(
        largest.backend, kernels, largest.config, largest.config_source, "\n".join(lines), counts
    )


def _holds_slices(launch: Launch) -> bool:
    return bool(
        getattr(launch.program, "holds_slices", launch.config and launch.config.variant == "resident")
    )


def prepared_call(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Prepared:
    """Takes a call of one of our functions through every check."""
    ours = *(function for function, _ in FUNCTIONS.values()), *BUILT_ON_FUSE.values()
    if not (isinstance(fn, (Reduction, Fused)) or any(fn is function for function in ours)):
        raise TypeError(
            f"fn must be one of ferrum_triton's reductions or softmaxes, as in ft.sum; got {fn!r}"
        )
    op, values, axis, keepdims, dtype, group = intercepted(fn, *args, **kwargs)
    if group is not None or any(map(is_dtensor, values)):
        raise TypeError("explain describes a call on one device; pass it this rank's shard, with no group")
    if is_instance(values[0], "torch", "Tensor"):
        from .integrations.torch.route import under_autocast

        dtype = under_autocast(op, values, dtype)
    return prepare(op, values, axis, keepdims, dtype)


def dry_run_all(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Launch]:
    """The launches of a call. The first is the pass over x."""
    return prepared_call(fn, *args, **kwargs).record("evaluate")[0].launches


def dry_run(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Launch:
    return dry_run_all(fn, *args, **kwargs)[0]


def explain(fn: Callable[..., Any], x: ArrayLike[Any], *args: Any, **kwargs: Any) -> Explanation:
    """Describes `fn(x, *args, **kwargs)`. It checks the arguments, and compiles and runs nothing.

    Args:
        fn: one of our functions, such as `ft.sum`, an `ft.Reduction` or a fused function.
        x: its input.
        args: its other arguments, as are `kwargs`.

    Returns:
        The backend, the kernels and the config. Printed, it shows the plan too.

    Example:
        >>> ft.explain(ft.sum, np.ones((2, 3)), axis=0).backend
        'cpu'
    """
    call = prepared_call(fn, x, *args, **kwargs)
    if isinstance(call.op, FusedOp):
        return _of_fused(call, call.op, fn.__name__)
    return explanation_of(*call.record("evaluate")[0].launches, name=fn.__name__)
