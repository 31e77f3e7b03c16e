"""A pass as one `@triton.jit` function, for the kernels of kernels/fused."""

from ...core.dtypes import DTYPES
from ..graph import Graph
from ..triton_source import IMPORTS, language_of
from .joining import JoinedPass
from .passes import Pass
from .picks import with_cheap_picks

_HEAD = """\
@triton.jit
def compute(PART: tl.constexpr, loaded, known):
    one = tl.full((1, 1, 1, 1, 1), 1, tl.int1)
"""

_SPELLINGS = {
    "exp": "exp_of_product({0}, 1.0)",  # as a logsumexp's fold spells it, so that the two are computed once
    "divide": "quotient({0}, {1})",
    "is_at": "is_at(loaded[{literal}], {0})",
    "cast": "widen(narrow({0}, tl.{literal}), {type})",
}


def triton_source(work: Pass) -> str:
    """PART numbers the stages, and then the elements, totals, tallies, slices and any joined sums."""
    language = language_of(DTYPES[work.floats])
    language = language._replace(spellings={**language.spellings, **_SPELLINGS})

    def argument(place: int, type: str) -> str:
        known = place - work.varying
        if work.arrays <= place < work.varying:
            return f"(loaded[{place}][0] + loaded[{place}][1]).to({type})"
        if known < 0:
            return f"widen_vectors(loaded[{place}], {type})"
        if work.constants[known : known + 1] in (("float",), ("int",)):
            return f"number(known[{known}], {type})"
        return f"widen(known[{known}], {type})"

    def branch(part: int, title: str, graph: Graph) -> list[str]:
        graph = with_cheap_picks(graph, work)
        read = {step.value: language.types[step.kind] for step in graph.steps if step.op == "argument"}
        lines = [f"a{place} = {argument(place, type)}" for place, type in read.items()]
        computed, results = language.lines(
            graph, [f"a{place}" for place in range(max(read, default=0) + 1)], "one"
        )
        lines += [*computed, f"return ({''.join(f'{each}, ' for each in results).rstrip()})"]
        return [
            f"    {'elif' if part else 'if'} PART == {part}:  # {title}",
            *(f"        {line}" for line in lines),
        ]

    parts = [(f"stage {place + 1}", stage.graph) for place, stage in enumerate(work.stages)]
    parts += [
        ("each element", work.elements),
        ("totals over slices", work.totals),
        ("tallies of slices", work.tallies),
        ("each slice", work.slices),
    ]
    if isinstance(work, JoinedPass):
        parts += [
            ("sums that follow stage 1", work.terms),
            ("those sums, once its tops have risen", work.moved),
        ]
    body = (line for part, (title, graph) in enumerate(parts) for line in branch(part, title, graph))
    return IMPORTS + _HEAD + "".join(f"{line}\n" for line in body)
