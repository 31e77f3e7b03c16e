"""The portable path: the contract, in the vectorised operations of the array's own framework.

The input is cut into tiles, so that widening and other temporaries stay small and in cache. A monoid folds
each tile into a state and merges the states. All of it is written once, over a `Library`.
"""

import importlib

from ...call import Call
from .. import Program
from .library import Library
from .reduction import Reduction
from .softmax import Softmax


def prepare(call: Call) -> Program:
    module = importlib.import_module(f".{call.x.framework}_library", __name__)
    library: Library = module.library_for(call.x.device)
    return (Softmax if call.op.elementwise else Reduction)(call, library)
