"""A model's training call, with its output layer and its loss as one `linear_cross_entropy`.

The model's own `forward` runs. Its output layer hands it `DeferredLogits`, and if those reach transformers'
causal loss with only a scale or a softcap applied, that shows that the two compute the same thing.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..arrays.torch_private import hooks_on_result
from ..integrations.route import is_dtensor
from ..ops.linear import linear_cross_entropy
from ..ops.linear.torch_route import autocast_dtype
from .logits import AbsentLogits, DeferredLogits, Product, Squash
from .replacement import Replacement, forward_slot, has_own_forward, shadowed

_CAUSAL_LOSS = "transformers.loss.loss_utils", "ForCausalLMLoss"
_ITS_ARGUMENTS = {
    "logits",
    "labels",
    "vocab_size",
    "num_items_in_batch",
    "ignore_index",
    "shift_labels",
    "kwargs",
}


def replace_loss(model: Any) -> Replacement | str:
    """Or the reason not to."""
    if found := Loss.on(model):
        return found
    if model.get_output_embeddings() is None:
        return "the model has no output layer over a vocabulary"
    forwards = (
        inspect.unwrap(vars(kind)["forward"]) for kind in type(model).__mro__ if "forward" in vars(kind)
    )
    if not any("loss_function" in forward.__code__.co_names for forward in forwards):
        return "the model computes a loss of its own, and does not call its loss_function"
    return Loss(model)


class Loss(Replacement):
    """The output layer is looked at in each call, since PEFT, FSDP or a new vocabulary may change it."""

    function = "linear_cross_entropy"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        names = list(inspect.signature(self.original).parameters)
        self.labels_at = names.index("labels") if "labels" in names else len(names)
        self.use_of_logits: str | None = None  # what made a call need them after all

    def misfit(self) -> str | None:
        if self.use_of_logits is not None:
            return f"the model needs its logits, for {self.use_of_logits}"
        return _unlike_linear(self.module.get_output_embeddings()) or _unlike_causal(
            self.module.loss_function
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        labels = args[self.labels_at] if len(args) > self.labels_at else kwargs.get("labels")
        model = self.module
        is_training = labels is not None and model.training and torch.is_grad_enabled()
        if not is_training or self.is_undone or self.misfit():
            return self.original(*args, **kwargs)
        head = _Head(self, model.get_output_embeddings(), model.loss_function)
        with shadowed(*_place_of(head.layer, model), head), shadowed(model, "_loss_function", head.loss):
            return head.without_deferred(self.original(*args, **kwargs))


def _unlike_linear(layer: Any) -> str | None:
    if type(layer).forward is not torch.nn.Linear.forward or not has_own_forward(layer):
        return (
            f"the output layer, a {type(layer).__module__}.{type(layer).__name__}, has a forward of its own"
        )
    hooks = hooks_on_result(layer)
    if not all(getattr(hook, "__module__", "").startswith("torch.distributed.fsdp") for hook in hooks):
        return "the output layer has a hook, which expects the logits"
    for weight in layer.parameters():
        if type(weight) not in (Tensor, torch.nn.Parameter) and not is_dtensor(weight):
            return f"the output layer's weight is a {type(weight).__name__}"
    return None


def _unlike_causal(function: Any) -> str | None:
    name = getattr(function, "__name__", type(function).__name__)
    if (getattr(function, "__module__", None), name) != _CAUSAL_LOSS or hasattr(function, "__wrapped__"):
        return f"its loss_function is {name}, and not transformers' {_CAUSAL_LOSS[1]}"
    if unknown := inspect.signature(function).parameters.keys() - _ITS_ARGUMENTS:
        return f"this version of {name} takes {', '.join(sorted(unknown))}, which we do not know"
    return None


def _place_of(layer: Any, parent: Any) -> tuple[Any, str]:
    """Its parent, and its name there. It is seldom deep, so the search goes by levels."""
    parents = [parent]
    for parent in parents:
        for name, child in parent.named_children():
            if child is layer:
                return parent, name
            parents.append(child)
    raise ValueError("get_output_embeddings() must give one of the model's own modules")


class _Head:
    """Stands in for the output layer and the loss function during one call."""

    def __init__(self, replacement: Loss, layer: Any, loss_function: Callable[..., Tensor]) -> None:
        self.layer, self._replacement, self._loss_function = layer, replacement, loss_function
        self._fused = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.layer, name)

    def __call__(self, hidden: Any) -> Any:
        def make(use: str) -> Tensor:
            self._replacement.use_of_logits = use
            logits: Tensor = self.layer(hidden)
            return logits

        if is_dtensor(hidden):
            return make("hidden states that are a DTensor")
        if not torch.is_grad_enabled():
            return make("a product under no_grad")
        product = Product(hidden, self.layer.out_features, autocast_dtype(hidden))
        return DeferredLogits(product, make, Squash(), product.autocast or hidden.dtype)

    def loss(self, logits: Any, labels: Tensor, vocab_size: int, *args: Any, **kwargs: Any) -> Tensor:
        if isinstance(logits, DeferredLogits):
            if logits.made is None and vocab_size == logits.shape[-1]:
                return self._fused_loss(logits, labels, *args, **kwargs)
            logits = logits.real("a loss over another number of classes")
        return self._loss_function(logits, labels, vocab_size, *args, **kwargs)

    def _fused_loss(
        self,
        logits: DeferredLogits,
        labels: Tensor,
        num_items_in_batch: Tensor | int | None = None,
        ignore_index: int = -100,
        shift_labels: Tensor | None = None,
        **_: Any,
    ) -> Tensor:
        if shift_labels is None:
            shift_labels = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
        if shift_labels.numel() != logits.shape[:-1].numel():
            raise ValueError(
                f"the labels must have one value for each of the logits' rows, {tuple(logits.shape[:-1])}; "
                f"got shape {tuple(shift_labels.shape)}"
            )
        head, unrounded = self.layer, []
        options: dict[str, Any] = {"ignore_index": ignore_index, **logits.squash.options()}
        options["reduction"] = "mean" if num_items_in_batch is None else "sum"

        def forward(hidden: Tensor) -> Tensor:
            x, targets = hidden.flatten(0, -2), shift_labels.to(hidden.device).flatten()
            unrounded.append(linear_cross_entropy(x, head.weight, targets, linear_bias=head.bias, **options))
            return unrounded[0]

        # Inside the layer's own call, since FSDP and offloading give it its weight only there.
        with shadowed(head, forward_slot(head), forward), logits.product.as_called():
            loss: Tensor = head(logits.product.hidden)
        self._fused = True
        if loss.dtype is not unrounded[0].dtype:  # FSDP has cast it, taking it for the logits
            loss = unrounded[0].detach() + (loss - loss.detach())
        if isinstance(num_items_in_batch, Tensor):
            num_items_in_batch = num_items_in_batch.to(loss.device)
        return loss.float() if num_items_in_batch is None else loss.float() / num_items_in_batch

    def without_deferred(self, outputs: Any) -> Any:
        def settled(value: Any) -> Any:
            if not isinstance(value, DeferredLogits):
                return value
            return AbsentLogits() if self._fused and value.made is None else value.real("its results")

        if isinstance(outputs, dict):
            for name, value in list(outputs.items()):
                outputs[name] = settled(value)
        return tuple(map(settled, outputs)) if type(outputs) is tuple else outputs
