"""Groups a program's reductions into passes. Only values that a reduction has made small go between them."""

import functools
from collections.abc import Mapping

from .draft import Carried, Draft, Frame, frame_of
from .program import Program, squeezed
from .sweep import Sweep, written


@functools.lru_cache(maxsize=1024)
def schedule(program: Program, carried: Carried, partial: frozenset[int] = frozenset()) -> list[Sweep]:
    """Reductions over the `partial` labels get passes that end with their states."""
    known = dict(enumerate(program.arguments))
    wanted, sweeps = dict(enumerate(step for step, _ in program.results)), []
    while wanted:
        pending = program.leading_to(wanted.values(), known)
        frames = dict.fromkeys(frame_of(program, n) for n in pending if program.steps[n].op == "reduce")
        drafts = [Draft(program, frame, known, wanted, carried, partial) for frame in frames]
        drafts = [draft for draft in drafts if draft.folds]
        drafts = [each for each in drafts if not any(each.reductions < other.reductions for other in drafts)]
        # Small passes go first, since a large one may be waiting for them.
        draft = min(drafts, key=Draft.rank) if drafts else _without_folds(program, known, wanted)
        sweeps.append(written(draft))
        for step, result in sweeps[-1].outputs:
            if result is not None:
                del wanted[result]
            elif step is not None:
                known[step] = program.stored_type(step)
    return sweeps


def _without_folds(program: Program, known: Mapping[int, str], wanted: Mapping[int, int]) -> Draft:
    """Its slices lie along the axes that its last broadcast input lacks, so they share the work on it."""
    frame = Frame(squeezed(program.shapes[next(iter(wanted.values()))]), ())
    spans = [span for step, span in Draft(program, frame, known, wanted).used() if step in known]
    kept = next((span for span in reversed(spans) if span and span != frame.whole), ())
    frame = frame._replace(axes=tuple(axis for axis in frame.whole if axis not in kept))
    return Draft(program, frame, known, wanted)
