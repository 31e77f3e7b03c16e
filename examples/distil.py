"""Distils GPT-2 into DistilGPT-2 for a few steps, with our losses and with plain torch's in float64.

python examples/distil.py                        on the whole distribution, and then on the teacher's top 64
python examples/distil.py --steps 4 --length 32  a short run, for a CPU
"""

import argparse
import copy
import sys
from collections.abc import Callable

import torch
from gpt2_logits import TEXT
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import ferrum_triton as ft

TEMPERATURE, K = 2.0, 64
TOLERANCE = 1e-3  # between two curves, since each step builds on the rounding of the last

Loss = Callable[[Tensor, Tensor], Tensor]  # of the teacher's logits and the student's, for each position


def whole(teacher: Tensor, student: Tensor) -> Tensor:
    return ft.kl_divergence(teacher, student, temperature=TEMPERATURE)


def whole_in_torch(teacher: Tensor, student: Tensor) -> Tensor:
    log_p, log_q = ((each.double() / TEMPERATURE).log_softmax(-1) for each in (teacher, student))
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def top(teacher: Tensor, student: Tensor) -> Tensor:
    """A real run would store the teacher's two small arrays, and not keep the teacher."""
    log_p, tokens = ft.topk_logprobs(teacher, K, temperature=TEMPERATURE)
    return partial_kl(log_p, ft.token_logprobs(student, tokens, temperature=TEMPERATURE))


def top_in_torch(teacher: Tensor, student: Tensor) -> Tensor:
    log_p, tokens = (teacher.double() / TEMPERATURE).log_softmax(-1).topk(K)
    return partial_kl(log_p, (student.double() / TEMPERATURE).log_softmax(-1).gather(-1, tokens))


def partial_kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    """The KL over these classes, and one more that stands for all the others."""
    p, others_p, others_q = log_p.exp(), 1 - log_p.exp().sum(-1), 1 - log_q.exp().sum(-1)
    return (p * (log_p - log_q)).sum(-1) + others_p * (others_p / others_q).log()


def curve(student: torch.nn.Module, loss_of: Loss, ids: Tensor, teacher: Tensor, steps: int) -> list[float]:
    """The loss at each step of training a copy of the student. Dropout is off, so that runs compare."""
    student, losses = copy.deepcopy(student).eval(), []
    optimiser = torch.optim.AdamW(student.parameters(), lr=2e-5)
    for _ in range(steps):
        loss = loss_of(teacher, student(ids).logits).mean() * TEMPERATURE**2
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.item())
    return losses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--length", type=int, default=256, help="the tokens of text to train on")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ids = AutoTokenizer.from_pretrained("openai-community/gpt2")(TEXT, return_tensors="pt").input_ids
    ids = ids[:, : options.length].to(device)
    with torch.no_grad():
        teacher = AutoModelForCausalLM.from_pretrained("openai-community/gpt2").to(device)(ids).logits
    student = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").to(device)

    errors = []
    for title, losses in ("all classes", (whole, whole_in_torch)), (f"the top {K}", (top, top_in_torch)):
        print(f"On {title}:\n  step      ours     torch")
        curves = (curve(student, loss, ids, teacher, options.steps) for loss in losses)
        for step, (ours, theirs) in enumerate(zip(*curves, strict=True)):
            print(f"  {step:4}  {ours:8.6f}  {theirs:8.6f}")
            errors.append(abs(ours / theirs - 1))
    agree = all(error <= TOLERANCE for error in errors)
    print(f"The curves agree to within {max(errors, default=0):.1e}." if agree else "The curves DIFFER.")
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
