"""From a call of a primitive to its launch: a backend, a plan, a config and a program."""

from dataclasses import dataclass

from ..arrays.adapters import framework_of
from ..backends.interface import BackendName, Problem, Program
from ..backends.selection import kernel_backend, select_backend
from ..core.call import Arrays, Call, Operands
from ..core.config import OVERRIDE, Config
from ..core.gc_pause import paused_gc
from ..core.plan import Plan, make_plan
from ..trace.evaluate import results_of_nothing
from .lookup import choose


@dataclass(frozen=True)
class Launch:
    """Everything that was decided about a call."""

    call: Call
    backend: BackendName
    program: Program
    plan: Plan | None = None
    config: Config | None = None
    config_source: str = "none"
    untuned: Problem | None = None  # the problem, when no table covers it


def decide(call: Call, refused: bool = False) -> Launch:
    """`refused` says that the context had no room for what was decided before."""
    name = select_backend(call)
    if 0 in call.x.shape or 0 in call.result_shape:
        return Launch(call, name, _EmptyInput(call))
    plan = make_plan(call)
    if name == "cpu":
        from ..backends.portable.backend import prepare

        return Launch(call, name, prepare(call), plan)
    with paused_gc():  # a first call imports the backend here, and then its primitive's kernels
        backend = kernel_backend(name)
        problem = Problem(call, plan, backend.device(call))
        if refused:
            from ..backends.triton.tiling import without_clusters

            config = backend.heuristic(problem := without_clusters(problem))
            return Launch(call, name, backend.prepare(problem, config), plan, config, "heuristic")
        program, config, source, tuned = choose(backend, problem, OVERRIDE.get())
    return Launch(call, name, program, plan, config, source, None if tuned else problem)


@dataclass(frozen=True)
class _EmptyInput:
    """With no elements to read, the result is a constant on every backend."""

    call: Call
    kernels: tuple[str, ...] = ()

    def __call__(self, operands: Operands) -> Arrays:
        if "out" in operands:
            return (operands["out"],)
        call, x = self.call, operands["x"]
        values: tuple[float, ...] = (call.primitive.empty or 0,) * len(call.primitive.results)
        if call.primitive.definition is not None:
            values = results_of_nothing(call.primitive.definition.typed(call.x.dtype))
        elif call.primitive.fused and 0 not in call.result_shape:  # such a pass gives its states
            values = tuple(field for fold in call.primitive.fused.folds for field in fold.identity)
        return tuple(
            framework_of(x).full(x, shape, value, dtype)
            for shape, value, dtype in zip(call.result_shapes, values, call.result_dtypes, strict=True)
        )
