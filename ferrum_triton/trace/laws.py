"""Kernels combine states in any order, and pad with the identity. This tries on samples whether they may."""

import itertools
from typing import Any

from ..core.dtypes import FLOAT64, INT64
from .definition import Definition, Functions
from .evaluate import Arrays, in_float64

# Both signs, zero, a tie and a range of sizes. No inf or NaN: what they give is for the author to decide.
_FLOATS = (1.5, -2.25, 0.375, 1.5, 0.0, 7.0, -0.625, 0.125, -19.0, 23.0)
_INTEGERS = (3, -2, 1, 3, 0, 7, -5, 12, -19, 23)
_TOLERANCE = 1e-7

_ADVICE = {
    "neutral": (
        "identity is not neutral: {}. Give the state of no elements, such as 0 for a sum or -math.inf for a "
        "maximum, and guard combine against 0 / 0 and inf - inf with ft.math.where"
    ),
    "commutative": (
        "combine is not commutative: {}. States meet in any order; to prefer the earlier element, as in a "
        "tie, keep its index in the state with map=lambda x, index: ..."
    ),
    "associative": (
        "combine is not associative: {}. It merges two states, each of any number of elements; move work on "
        "one element to map, and work on the total, such as a division by the count, to finish"
    ),
}


def check(definition: Definition) -> None:
    """On float elements, or on integers for a reduction that takes no floats."""
    try:
        functions, samples = definition.typed(FLOAT64), list(_FLOATS)
    except TypeError:
        functions, samples = definition.typed(INT64), list(_INTEGERS)
    with in_float64().xp.errstate(all="ignore"):
        _check(functions, samples)


def _check(functions: Functions, samples: list[float]) -> None:
    evaluate = in_float64()
    np = evaluate.xp

    def combine(a: Arrays, b: Arrays) -> Arrays:
        return evaluate(functions.combine, a + b)

    def differ(left: Arrays, right: Arrays) -> Any:
        close = [
            np.isclose(x, y, _TOLERANCE, _TOLERANCE, equal_nan=True) if x.dtype.kind == "f" else x == y
            for x, y in zip(left, right, strict=True)
        ]
        return ~np.all(close, axis=0)

    mapped = evaluate(functions.map, (np.array(samples), np.arange(len(samples))))
    in_domain = np.flatnonzero(np.all(np.isfinite(mapped), axis=0))
    triples = np.array(list(itertools.permutations(in_domain, 3)), np.int64).reshape(-1, 3)
    a, b, c = (tuple(field[picks] for field in mapped) for picks in triples.T)
    identity = evaluate(functions.identity, a)

    def require(law: str, elements: int, sides: dict[str, Arrays]) -> None:
        (left_name, left), (right_name, right) = sides.items()
        count = np.full(len(triples), float(elements))
        # Two states may be spellings of one result, as sums around different pivots are.
        finished = (evaluate(functions.finish, (*state, count)) for state in (left, right))
        wrong = differ(left, right)
        if not (wrong.any() and differ(*finished).any()):
            return

        def show(state: Arrays) -> str:
            fields = tuple(field[wrong.argmax()].item() for field in state)
            return repr(fields if len(fields) > 1 else fields[0])

        named = zip("abc"[:elements], (a, b, c), strict=False)
        given = ", ".join(f"{name} = {show(state)}" for name, state in named)
        example = f"with {given}, {left_name} is {show(left)} but {right_name} is {show(right)}"
        raise ValueError(_ADVICE[law].format(example))

    padding = combine(identity, identity)
    require("commutative", 2, {"combine(a, b)": combine(a, b), "combine(b, a)": combine(b, a)})
    from_left, from_right = combine(combine(a, b), c), combine(a, combine(b, c))
    require(
        "associative", 3, {"combine(combine(a, b), c)": from_left, "combine(a, combine(b, c))": from_right}
    )
    require("neutral", 1, {"combine(a, identity)": combine(a, identity), "a": a})
    require("neutral", 1, {"combine(identity, a)": combine(identity, a), "a": a})
    require("neutral", 1, {"combine(combine(identity, identity), a)": combine(padding, a), "a": a})
