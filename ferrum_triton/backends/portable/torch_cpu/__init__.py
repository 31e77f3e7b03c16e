"""Shortcuts for the usual calls on torch CPU tensors: fewer passes, fewer small ops and fewer temporaries.

On many threads a pass over a million elements takes as long as five ops on tiny tensors, so both are counted.
Unlike the general programs, these may look at a small result to learn whether a tile needs more care.
"""

from ....core.call import Call
from ...interface import Program
from .backward import Affine, LogitsBackward, LogSoftmaxBackward, SoftmaxBackward
from .indexes import FirstExtreme
from .reduction import Folded, LongNorm, MaskedMean, Moments, OneOp
from .shortcut import Shortcut
from .softmax import LogSoftmax, Softmax
from .stats import LogSumExp, Pick, Stats
from .topk import Largest

# By `Primitive.kernel_kind`. The first that takes a call runs it.
_SHORTCUTS: dict[str, tuple[type[Shortcut], ...]] = {
    "reduce": (FirstExtreme, OneOp, LongNorm, Folded, MaskedMean, Moments, LogSumExp),
    "stats": (Stats,),
    "pick": (Pick,),
    "topk": (Largest,),
    "softmax": (Softmax,),
    "log_softmax": (LogSoftmax,),
    "softmax_backward": (SoftmaxBackward,),
    "log_softmax_backward": (LogSoftmaxBackward,),
    "logits_backward": (LogitsBackward,),
    "affine": (Affine,),
}


def quickest(call: Call, general: Program) -> Program:
    """A shortcut that takes this call, or else `general`."""
    if call.reduced_count > 1:
        for shortcut in _SHORTCUTS.get(call.primitive.kernel_kind, ()):
            if shortcut.takes(call):
                return shortcut(call, general)
    return general
