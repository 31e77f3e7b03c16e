"""log_softmax, argmax and logsumexp over real GPT-2 logits: against float64, and timed beside torch.

python examples/gpt2_logits.py                       runs openai-community/gpt2 (needs transformers)
python examples/gpt2_logits.py --save logits.npy     and keeps its logits, with the ids beside them
python examples/gpt2_logits.py --logits logits.npy   uses saved logits
"""

import argparse
import statistics
import sys
from pathlib import Path

import numpy as np
import torch

import ferrum_triton as ft
from ferrum_triton.tools.bench.rigs import rig_named

# Abraham Lincoln at Gettysburg, 1863.
TEXT = (
    "Four score and seven years ago our fathers brought forth on this continent, a new nation, conceived in "
    "Liberty, and dedicated to the proposition that all men are created equal. Now we are engaged in a great "
    "civil war, testing whether that nation, or any nation so conceived and so dedicated, can long endure. "
    "We are met on a great battle-field of that war. We have come to dedicate a portion of that field, as a "
    "final resting place for those who here gave their lives that that nation might live. It is altogether "
    "fitting and proper that we should do this. But, in a larger sense, we can not dedicate, we can not "
    "consecrate, we can not hallow this ground. The brave men, living and dead, who struggled here, have "
    "consecrated it, far above our poor power to add or detract. The world will little note, nor long "
    "remember what we say here, but it can never forget what they did here. It is for us the living, rather, "
    "to be dedicated here to the unfinished work which they who fought here have thus far so nobly advanced. "
    "It is rather for us to be here dedicated to the great task remaining before us, that from these honored "
    "dead we take increased devotion to that cause for which they gave the last full measure of devotion."
)


def run_gpt2() -> tuple[np.ndarray, np.ndarray]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    ids = AutoTokenizer.from_pretrained("openai-community/gpt2")(TEXT, return_tensors="pt").input_ids[:, :256]
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained("openai-community/gpt2")(ids).logits
    return logits[0].numpy(), ids[0].numpy()


def ids_path(logits_path: Path) -> Path:
    return logits_path.with_suffix(".ids.npy")


def compare(logits: torch.Tensor) -> bool:
    """Prints a line per op, and returns whether all were within 1e-5 of float64."""
    rig = rig_named("cuda" if logits.is_cuda else "torch")
    # Each call reads a different copy, so that none finds its input in the cache.
    copies = [logits.clone() for _ in range(max(rig.rotation_bytes // logits.nbytes, 2))]
    print(f"{list(logits.shape)} {logits.dtype} logits on {rig.device_name()}")
    print(f"{'op':12} {'backend':8}  our error  torch error   ours us  torch us speed-up")
    all_right = True
    for name in ("log_softmax", "argmax", "logsumexp"):
        ours, theirs = getattr(ft, name), getattr(torch, name)
        exact = theirs(logits.double(), -1)
        errors, times = [], []
        for function in (ours, theirs):
            difference = (function(logits, -1) - exact).abs()
            errors.append((difference if name == "argmax" else difference / exact.abs()).max().item())
            times.append(statistics.median(rig.time(lambda x, function=function: function(x, -1), copies)))
        all_right &= errors[0] <= 1e-5
        print(
            f"{name:12} {ft.explain(ours, logits, -1).backend:8} {errors[0]:10.1e} {errors[1]:12.1e} "
            f"{times[0]:9.1f} {times[1]:9.1f} {times[1] / times[0]:7.2f}x"
        )
    return all_right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--logits", type=Path, help="a saved .npy of tokens x 50257 logits")
    parser.add_argument("--save", type=Path, help="where to save the model's logits")
    options = parser.parse_args()
    if options.logits:
        values = np.load(options.logits)
        ids = np.load(ids_path(options.logits)) if ids_path(options.logits).exists() else None
    else:
        values, ids = run_gpt2()
        if options.save:
            np.save(options.save, values)
            np.save(ids_path(options.save), ids)

    logits = torch.from_numpy(values).float().to("cuda" if torch.cuda.is_available() else "cpu")
    all_right = compare(logits)
    if ids is not None:
        following = torch.from_numpy(ids[1:]).to(logits.device)
        log_probs = ft.log_softmax(logits[:-1]).gather(-1, following[:, None])
        guessed = ft.mean(ft.argmax(logits[:-1], -1) == following)
        print(f"perplexity {(-ft.mean(log_probs)).exp():.2f}; {guessed:.0%} of tokens were the top guess")
    print("Every result matches float64." if all_right else "A result is WRONG.")
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
