"""Types a graph. Afterwards the operands of a step have one kind, so no backend's own promotion applies."""

from collections.abc import Sequence

from .graph import KINDS, Graph, Kind, Number, Step, pruned

_OF_FLOATS = (
    "divide",
    "exp",
    "log",
    "log1p",
    "sqrt",
    "tanh",
    "floor",
    "power",
    "rsqrt",
    "expm1",
    "sigmoid",
    "logaddexp",
    "round",
    "rough_log",
    "x_log_x",
)
_OF_BITS = ("and", "or", "xor")
_COMPARISONS = ("less", "less_equal", "equal", "not_equal")
_PYTHON_TYPES = {"bool": bool, "int": int, "float": float}


def widest(*kinds: Kind) -> Kind:
    return max(kinds, key=KINDS.index)


def stored(kind: Kind) -> Kind:
    """A state holds a bool as an integer, since lanes and parts exchange whole words."""
    return widest(kind, "int")


def typed(graph: Graph, given: Sequence[Kind], state: Sequence[Kind] | None = None) -> Graph:
    """`graph` for arguments of the `given` kinds. With `state`, its results are stored as those fields."""
    builder = Builder()
    values: list[int] = []
    for step in graph.steps:
        if step.op == "argument":
            kind = given[int(step.value)]
            values.append(builder.convert(builder.add(step._replace(kind=stored(kind))), kind))
        elif step.op == "constant":
            values.append(builder.add(step))
        else:
            values.append(builder.apply(step.op, *(values[operand] for operand in step.operands)))
    results = [values[result] for result in graph.results]
    if state is not None:
        results = [builder.convert(value, stored(kind)) for value, kind in zip(results, state, strict=True)]
    return pruned(builder.steps, results)


class Builder:
    """Values are the numbers of their steps."""

    def __init__(self) -> None:
        self.steps: list[Step] = []

    def add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def constant(self, value: Number, kind: Kind) -> int:
        return self.add(Step("constant", value=_PYTHON_TYPES[kind](value), kind=kind))

    def convert(self, value: int, kind: Kind) -> int:
        step = self.steps[value]
        if step.kind == kind:
            return value
        if step.op == "constant":
            return self.constant(step.value, kind)
        if kind == "bool":
            return self.apply("not_equal", value, self.constant(0, step.kind))
        return self.add(Step("convert", (value,), kind=kind))

    def apply(self, op: str, *operands: int) -> int:
        condition: tuple[int, ...] = ()
        if op == "where":
            condition, operands = (self.convert(operands[0], "bool"),), operands[1:]
        kind = widest(*(self.steps[operand].kind for operand in operands))
        if op in (*_OF_BITS, "invert"):
            if kind == "float":
                raise TypeError(
                    "&, |, ^, ~, << and >> take bools and integers, and got a float; "
                    "put comparisons in parentheses, as in (x > 0) & (x < 1)"
                )
        elif op != "where":
            kind = "float" if op in _OF_FLOATS else widest(kind, "int")
        operands = tuple(self.convert(operand, kind) for operand in operands)

        if op in _COMPARISONS and kind != "float" and operands[0] == operands[1]:  # as isnan of an integer is
            return self.constant(op in ("equal", "less_equal"), "bool")
        if op == "invert":
            return self.apply("xor", *operands, self.constant(-1, kind))
        if op == "floor_divide" and kind == "float":
            return self.apply("floor", self.apply("divide", *operands))
        if op == "floor_divide":
            return self._floor_divide(*operands)
        return self.add(Step(op, condition + operands, kind="bool" if op in _COMPARISONS else kind))

    def _floor_divide(self, a: int, b: int) -> int:
        """Backends disagree on negative operands, and some trap on 0. By 0 it gives 0, as NumPy does."""
        apply, zero, one = self.apply, self.constant(0, "int"), self.constant(1, "int")
        negative, size = apply("less", a, zero), apply("abs", b)
        # Unlike -a, ~a never overflows. The size of the least integer wraps, and exceeds every dividend.
        dividend = apply("where", negative, apply("invert", a), a)
        whole = apply("quotient", dividend, apply("maximum", size, one))
        whole = apply("where", apply("less", zero, size), whole, zero)
        floor = apply("where", negative, apply("invert", whole), whole)
        ceiling = apply("add", floor, apply("not_equal", apply("multiply", floor, size), a))
        signed = apply("where", apply("less", b, zero), apply("subtract", zero, ceiling), floor)
        return apply("where", b, signed, zero)
