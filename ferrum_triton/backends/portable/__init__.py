"""The portable path: the contract, in the vectorised operations of the array's own framework.

The input is cut into tiles, so that widening and other temporaries stay small and in cache. A monoid folds
each tile into a state and merges the states. All of it is written once, over a `Library`.
"""

import importlib
from collections.abc import Callable
from dataclasses import replace
from typing import cast

from ...core.call import Call
from ..interface import Program
from .backward import Affine, LogitsBackward, SoftmaxBackward
from .custom import CustomReduction
from .fixed_order import FixedOrder, depends_on_order
from .library import Library
from .reduction import Reduction
from .softmax import Softmax
from .stats import Pick, Stats

_PROGRAMS: dict[str, Callable[[Call, Library], Program]] = {
    **dict.fromkeys(("reduce", "stats_moments"), Reduction),
    "stats": Stats,
    "pick": Pick,
    **dict.fromkeys(("softmax", "log_softmax"), Softmax),
    **dict.fromkeys(("softmax_backward", "log_softmax_backward"), SoftmaxBackward),
    "logits_backward": LogitsBackward,
    "affine": Affine,
}


def prepare(call: Call) -> Program:
    module = importlib.import_module(f".{call.x.framework}_library", __name__)
    library: Library = module.library_for(call.x.device)
    if call.invariant and depends_on_order(call):
        library = cast(Library, FixedOrder(library))
    elif call.invariant:
        call = replace(call, invariant=False)  # the usual tiles are quicker, and give the same result
    if call.op.definition is not None:
        return CustomReduction(call, library)
    return (_PROGRAMS.get(call.op.finish) or _PROGRAMS[call.op.family])(call, library)
