"""Fine-tunes a pretrained GPT-2 in MLX with `ft.linear_cross_entropy`, whose weight is the tied embedding.

python examples/train_mlx.py

It needs huggingface_hub and tokenizers, and checks its first loss and gradients against a float64 loss.
"""

import argparse
import json
from pathlib import Path
from pydoc_data.topics import topics

import mlx.core as mx
import mlx.nn as nn
from huggingface_hub import hf_hub_download
from mlx.optimizers import Adam
from tokenizers import Tokenizer

import ferrum_triton as ft

Weights = dict[str, mx.array]


def hidden_states(weights: Weights, config: dict[str, int], tokens: mx.array) -> mx.array:
    def norm(x: mx.array, name: str) -> mx.array:
        return mx.fast.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"], 1e-5)

    def dense(x: mx.array, name: str) -> mx.array:
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][: tokens.shape[1]]
    for layer in (f"h.{number}" for number in range(config["n_layer"])):
        mixed = dense(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        q, k, v = mixed.reshape(*tokens.shape, 3, config["n_head"], -1).transpose(2, 0, 3, 1, 4)
        heard = mx.fast.scaled_dot_product_attention(q, k, v, scale=q.shape[-1] ** -0.5, mask="causal")
        x = x + dense(heard.swapaxes(1, 2).reshape(x.shape), f"{layer}.attn.c_proj")
        x = x + dense(
            nn.gelu_approx(dense(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")), f"{layer}.mlp.c_proj"
        )
    return norm(x, "ln_f")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=32)
    options = parser.parse_args()

    config = json.loads(Path(hf_hub_download(options.model, "config.json")).read_text())
    stored = mx.load(hf_hub_download(options.model, "model.safetensors"), format="safetensors")
    weights = {name.removeprefix("transformer."): each for name, each in stored.items() if each.ndim <= 2}
    text = Tokenizer.from_file(hf_hub_download(options.model, "tokenizer.json")).encode(topics["types"]).ids
    tokens = mx.array(text[: options.batch * (options.length + 1)]).reshape(options.batch, -1)

    def ours(weights: Weights) -> mx.array:
        hidden = hidden_states(weights, config, tokens[:, :-1])
        return ft.linear_cross_entropy(hidden, weights["wte.weight"], tokens[:, 1:])

    def theirs(weights: Weights) -> mx.array:
        hidden = hidden_states(weights, config, tokens[:, :-1])
        with mx.stream(
            mx.cpu
        ):  # for float64: GPT-2's logits are near -100, where MLX's float32 loss is rough
            logits = (hidden @ weights["wte.weight"].T).astype(mx.float64)
            logits -= mx.stop_gradient(logits.max(-1, keepdims=True))
            chosen = mx.take_along_axis(logits, tokens[:, 1:, None], -1)
            return (logits.exp().sum(-1, keepdims=True).log() - chosen).mean().astype(mx.float32)

    optimizer = Adam(5e-5)
    for step in range(options.steps):
        loss, gradients = mx.value_and_grad(ours)(weights)
        if step == 0:
            wanted_loss, wanted = mx.value_and_grad(theirs)(weights)
            gaps = (
                mx.linalg.norm(gradients[name] - each) / mx.linalg.norm(each) for name, each in wanted.items()
            )
            gap = max(abs(loss / wanted_loss - 1).item(), *(each.item() for each in gaps))
            print(f"largest relative gap from a float64 loss and its gradients: {gap:.1e}")
            if not gap < 1e-3:
                raise SystemExit("they differ")
        weights = optimizer.apply_gradients(gradients, weights)
        mx.eval(weights, optimizer.state)
        print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
