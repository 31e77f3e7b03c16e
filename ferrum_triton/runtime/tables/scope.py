"""Which problems a table's entry covers: those of one kind, within narrow ranges of sizes."""

from dataclasses import dataclass

from ...backends.interface import Problem
from ...layout.alignment import align_up
from ...layout.strides import next_power_of_2

Kind = dict[str, str | int | bool]
SIZES = ("kept", "reduced", "fast")

# Up to here, a size decides how well the blocks fill the device. Past it, any size in an octave does as well.
_FINE_UP_TO = 4096


def kind_of(problem: Problem) -> Kind:
    """The facts that decide which kernel is compiled, and how it moves memory.

    A fact that is false is left out, so a new one leaves the entries of older tables valid.
    """
    call, plan = problem.call, problem.plan
    facts: Kind = {
        "family": "reduce" if call.primitive.family == "reduce" else call.primitive.finish,
        "monoid": call.primitive.monoid,
        "definition": call.primitive.definition is not None and call.primitive.definition.digest,
        "fused": call.primitive.fused is not None and call.primitive.fused.digest,
        "integers": call.primitive.definition is not None and not call.x.dtype.is_float,
        "element_bytes": call.x.dtype.size,
        "result_bytes": call.result_dtype.size,
        "accumulator": call.accumulator.name,
        "fast_axis": plan.fast_axis,
        "vector": plan.vector,
        "stepped": plan.fast.x != 1,
        "transposes": plan.transposes,
        "wide_offsets": plan.index_bits == 64,
        "mask": call.has("mask"),
        "scale_array": "scale" in call.arrays,
        "softcap": call.has("softcap"),
        "in_place": call.in_place,
        "stepped_grad": call.has("grad") and plan.fast.stride("grad") != 1,
        "tokens": call.has("tokens"),
        "log_weight": call.has("log_weight"),
    }
    return {name: value for name, value in facts.items() if value}


def sizes_of(problem: Problem) -> dict[str, int]:
    plan = problem.plan
    return {"kept": plan.kept_count, "reduced": plan.reduced_count, "fast": plan.fast.size}


@dataclass(frozen=True)
class Scope:
    kind: Kind
    ranges: dict[str, tuple[int, int]]  # inclusive, for each of SIZES

    def covers(self, kind: Kind, sizes: dict[str, int]) -> bool:
        return self.kind == kind and all(
            low <= sizes[name] <= high for name, (low, high) in self.ranges.items()
        )


def scope_of(problem: Problem) -> Scope:
    """The cell of a fixed grid that holds the problem, so two scopes are either equal or apart."""
    ranges = {
        name: _quarter_octave(size) if name == "fast" or size <= _FINE_UP_TO else _octave(size)
        for name, size in sizes_of(problem).items()
    }
    return Scope(kind_of(problem), ranges)


def _octave(size: int) -> tuple[int, int]:
    high = next_power_of_2(size)
    return high // 2 + 1, high


def _quarter_octave(size: int) -> tuple[int, int]:
    step = max(next_power_of_2(size) // 8, 1)
    high = align_up(size, step)
    return high - step + 1, high
