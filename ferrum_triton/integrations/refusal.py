"""A user's reduction has no gradient. This says so, where a framework would take the result as a constant."""

from typing import NoReturn


def refuse_gradient(instead: str) -> NoReturn:
    raise ValueError(
        f"a reduction from ft.reduction has no gradient, and x requires one; {instead}, or compose it from "
        "the built-in reductions, which have gradients"
    )
