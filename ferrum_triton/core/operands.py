"""What an op or a primitive takes. The checks, the planner and the transforms go by each operand's role."""

from typing import Literal, NamedTuple

# element: a value for each element of x. slice: one for each slice, so length 1 on the reduced axes.
# token: k values for each slice along the last axis, in the shape `x.shape[:-1] + (k,)`. number: a scalar.
# free: an argument of a fused function, which checks its shapes itself.
Role = Literal["element", "slice", "token", "number", "free"]

# A caller's arrays may broadcast, and are of any type, or of one of these kinds.
# Our own have the full shape of their role, and the type of x, of the result or of the accumulator.
# Those of the accumulator's type are row-major too.
Accepts = Literal["any", "bool", "integer", "real", "x", "result", "accumulator"]


class Operand(NamedTuple):
    """An optional one is None where a call leaves it out. A number's value never changes a plan."""

    name: str
    role: Role
    accepts: Accepts = "any"
    optional: bool = False
    or_number: bool = False  # a Python float may stand for the array
    spelled: str = ""  # its name in the public function, if that is another

    @property
    def label(self) -> str:
        return self.spelled or self.name


X = Operand("x", "element")  # always the first: it gives the call its shape
MASK = Operand("mask", "element", "bool", optional=True)
OUT = Operand("out", "element", "result", optional=True)  # always the last


def per_slice(name: str, optional: bool = False) -> Operand:
    """A value that an earlier step left for each slice."""
    return Operand(name, "slice", "accumulator", optional)
