"""What the pipeline asks of a backend."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from ..core.call import Arrays, Call, Operands, Shape
from ..core.config import Config
from ..core.errors import BackendError
from ..core.plan import Plan

_Value = TypeVar("_Value")

BackendName = Literal["triton", "metal", "cpu"]

# Prepared launches, from the values of a call to its results.
Routine = Callable[[Sequence[Any]], Arrays]


class Program(Protocol):
    """A call made ready to run. Making one compiles and launches nothing."""

    @property
    def kernels(self) -> tuple[str, ...]:
        """The kernels that it launches, in order."""

    def __call__(self, operands: Operands) -> Arrays:
        """The results; with an operand `out`, that is the one. The input is never empty."""


class Step(NamedTuple):
    """A program in a routine. Slots number the routine's values, and then each step's results in turn."""

    program: Program
    slots: Mapping[str, int]  # of its operands, by name
    constants: Mapping[str, float]  # its other operands


class Result(NamedTuple):
    """What a routine gives: a view of the array in a slot."""

    slot: int
    shape: Shape
    strides: tuple[int, ...]
    is_broadcast: bool = False


class Launches(Protocol):
    """The steps of a routine, linked into one, for any sizes. Only the Triton backend makes these."""

    @property
    def may_be_refused(self) -> bool: ...

    def routine(self, sizes: Any, device: str) -> Routine: ...


class RefusedError(RuntimeError):
    """The context has no room for a launch. That launch did not run, and the context is unharmed."""


@dataclass(frozen=True)
class Device:
    """What choosing a config needs to know about a GPU."""

    name: str
    cores: int  # streaming multiprocessors, or Apple GPU cores
    capability: int = 0  # CUDA's, as in 90


@dataclass(frozen=True)
class Problem:
    """A call laid out on a GPU: everything but the config."""

    call: Call
    plan: Plan
    device: Device


class KernelBackend(Protocol):
    """A backend that launches our kernels, and so has configs."""

    name: str

    def device(self, call: Call) -> Device: ...

    def heuristic(self, problem: Problem) -> Config:
        """A config that always fits."""

    def candidates(self, problem: Problem) -> Iterator[Config]:
        """The tuner's whole search space, most promising first. All of them fit."""

    def prepare(self, problem: Problem, config: Config) -> Program:
        """Raises ConfigError when the config does not fit the problem."""


def implementation(backend: str, known: Mapping[str, _Value], word: str) -> _Value:
    """What a backend has for one of the words that define a primitive."""
    if word not in known:
        raise unknown(backend, word)
    return known[word]


def unknown(backend: str, word: str) -> BackendError:
    return BackendError(f"{backend} has no implementation of {word!r}")
