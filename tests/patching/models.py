"""Tiny transformers models with random weights."""

import torch
import transformers

VOCABULARY = 71

_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.3,  # so that a cap bends the logits
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}

FAMILIES = {
    "Llama": {},
    "Qwen2": {"tie_word_embeddings": True},
    "Qwen3": {},
    "Mistral": {},
    "Mixtral": {"num_local_experts": 3, "output_router_logits": True, "router_aux_loss_coef": 0.5},
    "Gemma2": {"final_logit_softcapping": 2.0},
    "Gemma3": {"final_logit_softcapping": 3.0},
    "Phi3": {},
    "Granite": {"logits_scaling": 4.0},
    "Cohere": {"logit_scale": 0.3},
    "GPT2": {},
}


def tiny(family, **changes):
    kind = getattr(transformers, "GPT2LMHeadModel" if family == "GPT2" else f"{family}ForCausalLM")
    torch.manual_seed(0)
    model = kind(kind.config_class(**{**_SIZES, **FAMILIES.get(family, {}), **changes}))
    for name, weight in model.named_parameters():
        if "norm" in name:  # they start as all ones or all zeros
            weight.data += 0.3 * torch.randn_like(weight)
    return model.train()


def batch():
    tokens = torch.randint(3, VOCABULARY, (2, 7), generator=torch.Generator().manual_seed(0))
    labels = tokens.clone()
    labels[0, :3] = -100
    return {"input_ids": tokens, "labels": labels}


def step(model, **inputs):
    """The outputs, and the loss with every gradient."""
    torch.manual_seed(0)  # for dropout
    model.zero_grad()
    outputs = model(**{**batch(), **inputs})
    outputs[0].backward()
    gradients = {name: each.grad for name, each in model.named_parameters() if each.requires_grad}
    return outputs, {"loss": outputs[0].detach(), **gradients}


def gives_logits(outputs):
    return isinstance(outputs["logits"] if isinstance(outputs, dict) else outputs[1], torch.Tensor)
