"""`explain`: what a call would do."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..core.call import Array
from ..core.config import Config
from ..runtime.pipeline import DRY_RUN, Prepared


@dataclass(frozen=True, repr=False)
class Explanation:
    """How a call runs. Print it to see the plan too.

    Attributes:
        backend: `"triton"`, `"metal"` or `"cpu"`, which is the portable path.
        kernels: the kernels that it launches, in order. An empty input needs none.
        config: the launch choices of the pass over x, or None where no GPU kernel runs.
        config_source: where the config came from: `"override"`, a table's path, `"heuristic"`,
            `"batch-invariant"` or `"none"`.
    """

    backend: str
    kernels: tuple[str, ...]
    config: Config | None
    config_source: str
    _prepared: Prepared = field(compare=False)
    _name: str = field(default="", compare=False)

    def __repr__(self) -> str:
        call = self._prepared.call
        x = call.x
        rows = {
            "backend": self.backend,
            "plan": self._prepared.plan or "the input is empty",
            "kernels": ", ".join(self.kernels) or "none",
            "config": f"{self.config} (from {self.config_source})" if self.config else "none",
        }
        name = self._name or call.op.name
        title = f"{name} of {x.dtype}{list(x.shape)} on {x.device} over axes {list(call.axes)}"
        title += f" -> {call.result_dtypes[0]}{list(call.result_shape) if name == call.op.name else ''}"
        return "\n".join([title, *(f"  {name:8} {value}" for name, value in rows.items())])


def explanation_of(prepared: Prepared, *later: Prepared, name: str = "") -> Explanation:
    kernels = tuple(kernel for step in (prepared, *later) for kernel in step.program.kernels)
    return Explanation(prepared.backend, kernels, prepared.config, prepared.config_source, prepared, name)


def dry_run(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> Prepared:
    """The first of `dry_run_all`, which is the pass over x."""
    return dry_run_all(fn, *args, **kwargs)[0]


def dry_run_all(fn: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Prepared]:
    """Takes each op of a call of one of our functions through every step but the last."""
    if not getattr(fn, "__module__", "").startswith(f"{__package__}.") or fn is explain:
        raise TypeError(
            f"fn must be one of ferrum_triton's reductions or softmaxes, as in ft.sum; got {fn!r}"
        )
    calls: list[Prepared] = []
    token = DRY_RUN.set(calls)
    try:
        fn(*args, **kwargs)
    finally:
        DRY_RUN.reset(token)
    return calls


def explain(fn: Callable[..., Any], x: Array, *args: Any, **kwargs: Any) -> Explanation:
    """Describes `fn(x, *args, **kwargs)`. It checks the arguments, and compiles and runs nothing."""
    return explanation_of(*dry_run_all(fn, x, *args, **kwargs), name=fn.__name__)
