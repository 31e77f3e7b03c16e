"""GPT-2's perplexity and per-token log-probabilities on real text, beside transformers' own loss.

python examples/gpt2_perplexity.py                       runs openai-community/gpt2
python examples/gpt2_perplexity.py --logits logits.npy   uses what `gpt2_logits.py --save` wrote
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from gpt2_logits import ids_path, run_gpt2
from transformers.loss.loss_utils import ForCausalLMLoss

import ferrum_triton as ft
from ferrum_triton.tools.bench.rigs import rig_named

TOLERANCE = 1e-5


def score(logits: torch.Tensor, ids: torch.Tensor) -> bool:
    """Prints the text's perplexity and its most surprising tokens. Returns whether all of it is right."""
    # Position t predicts token t + 1. Neither view is copied.
    loss = ft.cross_entropy(logits[:, :-1], ids[:, 1:])
    log_probs, entropy = ft.token_logprobs(logits[:, :-1], ids[:, 1:], with_entropy=True)

    theirs = ForCausalLMLoss(logits, ids, logits.shape[-1])  # what `model(ids, labels=ids).loss` runs
    exact = logits[:, :-1].double().log_softmax(-1)
    pairs = {
        "loss against transformers": (loss, theirs),
        "log-probabilities against float64": (log_probs, exact.gather(-1, ids[:, 1:, None])[..., 0]),
        "entropy against float64": (entropy, -(exact.exp() * exact).sum(-1)),
    }
    errors = {name: ((ours - wanted) / wanted).abs().max().item() for name, (ours, wanted) in pairs.items()}

    print(f"  loss {loss:.6f} (transformers {theirs:.6f}), perplexity {loss.exp():.3f} ({theirs.exp():.3f})")
    for name, error in errors.items():
        print(f"  relative error of the {name}: {error:.1e}")
    for place in log_probs[0].argsort()[:3].tolist():
        figures = f"log-probability {log_probs[0, place]:.3f}, entropy {entropy[0, place]:.3f}"
        print(f"  token {ids[0, place + 1]} at position {place + 1}: {figures}")
    return all(error <= TOLERANCE for error in errors.values())


def time_losses(logits: torch.Tensor, ids: torch.Tensor) -> None:
    rig = rig_named("cuda" if logits.is_cuda else "torch")
    # Each call reads a different copy, so that none finds its input in the cache.
    copies = [logits.clone() for _ in range(max(rig.rotation_bytes // logits.nbytes, 2))]

    def microseconds(loss: Callable[[torch.Tensor], torch.Tensor]) -> float:
        return statistics.median(rig.time(loss, copies))

    ours = microseconds(lambda x: ft.cross_entropy(x[:, :-1], ids[:, 1:]))
    theirs = microseconds(lambda x: ForCausalLMLoss(x, ids, x.shape[-1]))
    print(f"  the loss takes {ours:.1f} us, and transformers' {theirs:.1f} us, on {rig.device_name()}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--logits", type=Path, help="a saved .npy of tokens x 50257 logits")
    options = parser.parse_args()
    arrays = (np.load(options.logits), np.load(ids_path(options.logits))) if options.logits else run_gpt2()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    logits, ids = (torch.from_numpy(array)[None].to(device) for array in arrays)

    all_right = True
    for dtype in (torch.float32, torch.bfloat16):
        print(f"{list(logits.shape)} logits in {dtype}")
        all_right &= score(logits.to(dtype), ids)
        time_losses(logits.to(dtype), ids)
    print(f"Every result is within {TOLERANCE:g}." if all_right else "A result is WRONG.")
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
