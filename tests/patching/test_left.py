"""What cannot be shown to compute the same thing is left, and the report says why."""

import pytest
import torch
import transformers
from torch.testing import assert_close
from transformers.models.llama.modeling_llama import LlamaMLP, LlamaRMSNorm

import ferrum_triton as ft

from .models import gives_logits, step, tiny
from .test_patch import compared


def with_tail(before=lambda z: z, after=lambda z: 0):
    """A Llama that does something to its logits before its loss, or adds something of them after."""

    class Changed(transformers.LlamaForCausalLM):
        def forward(self, input_ids, labels=None):
            logits = before(self.lm_head(self.model(input_ids)[0].to(self.lm_head.weight.dtype)))
            return self.loss_function(logits, labels, logits.shape[-1]) + after(logits), logits

    model = tiny("Llama")
    model.__class__ = Changed
    return model


@pytest.mark.parametrize(
    "before",
    [lambda z: (0.5 * z).float().contiguous(), lambda z: -3 * (z * 0.7 / 2).tanh() / 1.5, torch.tanh],
    ids="abc",
)
def test_scales_and_caps_in_any_spelling_are_followed(before):
    report, outputs = compared(with_tail(before))
    assert (report.left, gives_logits(outputs)) == ({}, False)


def edited_in_place(z):
    z[..., 0] = -5
    return z * 2


def first_read_untracked(z):
    with torch.no_grad():
        confidence = (z / 2).softmax(-1).max()
    return z * confidence


def first_read_under_autocast(z):
    with torch.autocast("cpu", torch.bfloat16):
        return z + 1


@pytest.mark.parametrize(
    ("tail", "use"),
    [
        ({"before": lambda z: z / 2 + torch.arange(z.shape[-1])}, "add"),
        ({"before": lambda z: z * torch.linspace(0, 1, z.shape[-1])}, "mul"),
        ({"before": lambda z: z.tanh().tanh()}, "tanh"),
        ({"before": lambda z: torch.cat([z, z], -1)}, "cat"),
        ({"before": edited_in_place}, "setitem"),
        ({"before": first_read_untracked}, "div"),
        ({"before": first_read_under_autocast}, "add"),
        ({"after": lambda z: z.logsumexp(-1).square().mean()}, "logsumexp"),
    ],
)
def test_any_other_use_of_the_logits_gets_them(tail, use):
    report, outputs = compared(model := with_tail(**tail))
    assert report.left == {"loss": f"the model needs its logits, for {use}"}
    assert_close(outputs, step(model)[0])  # the second call no longer tries


def hooked(model):
    model.lm_head.register_forward_hook(lambda layer, inputs, logits: logits.square())


def with_own_loss(model):
    model.loss_function = lambda logits, **_: logits.square().mean()


def with_own_forward(model):
    model.lm_head.forward = lambda x: x @ model.lm_head.weight.T.square()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (hooked, "has a hook"),
        (with_own_loss, "loss_function is <lambda>"),
        (with_own_forward, "a forward of its own"),
    ],
)
def test_another_output_layer_or_loss_even_after_the_patch(change, reason):
    report = ft.patch(model := tiny("Llama"))
    for each in (model, unpatched := tiny("Llama")):
        change(each)
    assert_close(step(model)[1], step(unpatched)[1])
    assert reason in report.left["loss"]


class Centred(LlamaRMSNorm):
    def forward(self, x):
        return super().forward(x - x.mean(-1, keepdim=True))


class EpsOutside(LlamaRMSNorm):
    def forward(self, x):
        return self.weight * x / (x.square().mean(-1, keepdim=True).sqrt() + self.variance_epsilon)


class Detached(LlamaRMSNorm):
    def forward(self, x):
        return self.weight * x * (x.square().mean(-1, keepdim=True) + self.variance_epsilon).rsqrt().detach()


@pytest.mark.parametrize("kind", [Centred, EpsOutside, Detached])
def test_a_norm_is_judged_by_what_it_computes(kind):
    model = tiny("Llama")
    model.model.norm.__class__ = type("LlamaRMSNorm", (kind,), {})
    assert compared(model)[0].left == {"model.norm": "LlamaRMSNorm computes something other than rms_norm"}


@pytest.mark.parametrize(
    "product",
    [
        lambda mlp, gate, up: mlp.act_fn(up) * gate,
        lambda mlp, gate, up: mlp.act_fn(gate.clamp(max=7)) * up,
        lambda mlp, gate, up: mlp.act_fn(gate).detach() * up,
        lambda mlp, gate, up: torch.nn.functional.dropout(mlp.act_fn(gate) * up, 0.1, mlp.training),
    ],
    ids=["swapped", "clamped", "detached", "dropout"],
)
def test_an_mlp_is_judged_by_what_it_computes(product):
    class Changed(LlamaMLP):
        def forward(self, x):
            return self.down_proj(product(self, self.gate_proj(x), self.up_proj(x)))

    model = tiny("Llama").eval()
    model.model.layers[0].mlp.__class__ = Changed
    assert ft.patch(model).left == {
        "model.layers.0.mlp": "Changed computes something other than swiglu or geglu"
    }


def test_the_report_and_models_that_are_not_causal():
    model, state = tiny("Llama"), torch.get_rng_state()
    assert repr(ft.patch(model, norms=False)).splitlines() == [
        "ferrum_triton's patch of LlamaForCausalLM",
        "  replaced loss with linear_cross_entropy",
        "  left model.layers.0.input_layernorm and 3 more: norms=False",
    ]
    assert "no output layer" in ft.patch(model.model).left["loss"]
    assert torch.equal(torch.get_rng_state(), state)
    with torch.device("meta"):
        assert ft.patch(transformers.LlamaForCausalLM(model.config)).left == {}
        masked = transformers.BertForMaskedLM(transformers.BertConfig(num_hidden_layers=1))
    assert ft.patch(masked).replaced == {}
    with pytest.raises(TypeError, match="must be a transformers model"):
        ft.patch(torch.nn.Linear(2, 2))
