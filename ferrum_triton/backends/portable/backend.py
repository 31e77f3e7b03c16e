"""Which portable program runs a primitive."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

from ...core.call import Call
from ..interface import Program, implementation
from .backward import Affine, LogitsBackward, SoftmaxBackward
from .custom import CustomReduction
from .fixed_order import FixedOrder, depends_on_order
from .formula import FormulaProgram
from .fused import FusedProgram
from .library import Library
from .reduction import Reduction
from .softmax import Softmax
from .stats import Pick, Stats
from .topk import Likeliest, TopK

# By a primitive's family, or by its finish if it writes every element.
_PROGRAMS: dict[str, Callable[[Call, Library], Program]] = {
    "reduce": Reduction,
    "stats": Stats,
    "pick": Pick,
    "topk": TopK,
    "formula": FormulaProgram,
    **dict.fromkeys(("softmax", "log_softmax"), Softmax),
    **dict.fromkeys(("softmax_backward", "log_softmax_backward"), SoftmaxBackward),
    "logits_backward": LogitsBackward,
    "affine": Affine,
    "fused": FusedProgram,
}


def prepare(call: Call) -> Program:
    if call.primitive.finish == "likeliest":
        return Likeliest(*map(prepare, Likeliest.calls(call)))
    program = _general(call)
    on_cpu = (call.x.framework, call.x.device) == ("torch", "cpu")
    if on_cpu and call.primitive.definition is None and not call.invariant:
        from . import torch_cpu

        return torch_cpu.quickest(call, program)
    return program


def _general(call: Call) -> Program:
    library = _library_for(call)
    if call.invariant and depends_on_order(call):
        library = cast(Library, FixedOrder(library))
    elif call.invariant:
        call = replace(call, invariant=False)  # the usual tiles are quicker, and give the same result
    if call.primitive.definition is not None:
        return CustomReduction(call, library)
    return implementation("the portable path", _PROGRAMS, call.primitive.kernel_kind)(call, library)


def _library_for(call: Call) -> Library:
    if call.x.framework == "torch":
        from .torch_library import TorchLibrary

        return TorchLibrary(call.x.device)
    if call.x.framework == "mlx":
        from .mlx_library import MLXLibrary

        return MLXLibrary()
    from .numpy_library import NumPyLibrary

    return NumPyLibrary()
