"""`ft.patch`: our loss and norms in a transformers model whose code stays as it is.

replacement.py  what stands in for a module's `forward`
loss.py         a training call, which ends in `linear_cross_entropy`
logits.py       what stands in for the logits, during that call and after it
norms.py        `rms_norm`, for the modules that are shown to compute it
gates.py        the product in a gated MLP, likewise
report.py       what was replaced, and what was left
"""

from typing import Any

from ..arrays.adapters import is_instance
from ..arrays.interface import type_name
from ..runtime import checks
from .report import PatchReport


def patch(model: Any, *, norms: bool = True) -> PatchReport:
    """Makes a transformers causal model compute its training loss without its logits, in place.

    A call in training mode, with labels and gradients, then gives no logits. Every other call still does.
    Only what is shown to compute the same thing is replaced. Patching again changes nothing.

    Args:
        model: a transformers model, or a module that holds one, as PEFT's and DDP's wrappers do.
        norms: also run its RMS norms as `rms_norm`, and fuse the product in its gated MLPs.

    Returns:
        A report that prints what was replaced, and what was left and why. Its `undo()` restores the model.

    Example:
        >>> import torch, transformers
        >>> config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1)
        >>> report = ft.patch(transformers.GPT2LMHeadModel(config))
        >>> report.replaced
        {'loss': 'linear_cross_entropy'}
    """
    norms = checks.flag("norms", norms)
    modules = list(model.modules()) if is_instance(model, "torch.nn", "Module") else []
    models = [each for each in modules if is_instance(each, "transformers.modeling_utils", "PreTrainedModel")]
    if not models:
        raise TypeError(
            f"model must be a transformers model, or a module that holds one; got {type_name(model)}"
        )
    from .gates import replace_gates
    from .loss import replace_loss
    from .norms import replace_norms

    causal = next((each for each in models if each.get_output_embeddings() is not None), models[0])
    parts = {"loss": replace_loss(causal), **replace_norms(causal, norms), **replace_gates(causal, norms)}
    return PatchReport(type(causal).__name__, parts)
