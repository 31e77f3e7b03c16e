"""Trains a small GPT from one seed: twice with torch, with `ft.cross_entropy`, and under `ft.enable()`.

It prints each run's loss curve, step time and peak memory, and fails if the curves part.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

import ferrum_triton as ft

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
HEAD_WIDTH = 64

# The runs round differently, and in bfloat16 training that grows from step to step.
TOLERANCE = 0.01

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int, layers: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(vocabulary, width))
        self.positions = nn.Parameter(0.01 * torch.randn(length, width))
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)), nn.LayerNorm(width))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        hidden = self.blocks(nn.functional.embedding(ids, self.tokens) + self.positions)
        return nn.functional.linear(hidden, self.tokens)


def torch_loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """As transformers computes it."""
    return nn.functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten())


def make_batches(options: argparse.Namespace) -> torch.Tensor:
    """Tokens with Zipf's frequencies, where every other one follows from the one before."""
    torch.manual_seed(1)
    shape = options.steps, options.batch, options.length // 2 + 1
    drawn = (options.vocabulary ** torch.rand(shape, device=DEVICE)).long() - 1
    pairs = torch.stack([drawn, (7 * drawn + 3) % options.vocabulary], -1)
    return pairs.flatten(2)[..., : options.length + 1]


class Run(NamedTuple):
    losses: list[float]
    step_ms: float
    peak_mib: float | None


def train(loss_of: Loss, options: argparse.Namespace) -> Run:
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = GPT(options.vocabulary, options.length, options.width, options.layers)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    if GPU:
        torch.cuda.reset_peak_memory_stats()
    losses, seconds = [], []
    for batch in make_batches(options):
        start = time.perf_counter()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=GPU):
            loss = loss_of(model(batch[:, :-1]), batch[:, 1:])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # which waits for the device
        seconds.append(time.perf_counter() - start)
    return Run(
        losses, 1e3 * statistics.median(seconds), torch.cuda.max_memory_allocated() / 2**20 if GPU else None
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    on_gpu = {"vocabulary": 50257, "batch": 8, "length": 1024, "width": 768, "layers": 4, "steps": 40}
    on_cpu = on_gpu | {"batch": 2, "length": 32, "width": 64, "layers": 1, "steps": 10}
    for name, default in (on_gpu if GPU else on_cpu).items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    options = parser.parse_args()
    if min(vars(options).values()) < 1 or options.width % HEAD_WIDTH:
        parser.error(f"every size must be positive, and --width a multiple of {HEAD_WIDTH}")

    # torch's second run shows how far two runs part by themselves: attention's backward is not repeatable.
    losses = {"torch": torch_loss, "torch again": torch_loss, "ft.cross_entropy": ft.cross_entropy}
    runs = {name: train(loss_of, options) for name, loss_of in losses.items()}
    with ft.enabled() as report:
        runs["ft.enable()"] = train(torch_loss, options)

    sizes = ", ".join(f"{name} {value}" for name, value in vars(options).items())
    print(f"{torch.cuda.get_device_name() if GPU else 'CPU'}, torch {torch.__version__}: {sizes}")
    shown = sorted({(options.steps - 1) * quarter // 4 for quarter in range(5)})
    print(f"{'':16}  step ms  peak MiB  largest gap  loss at steps {', '.join(map(str, shown))}")
    all_match = True
    for name, run in runs.items():
        gap = (torch.tensor(run.losses) / torch.tensor(runs["torch"].losses) - 1).abs().max().item()
        all_match &= gap <= TOLERANCE
        peak = "-" if run.peak_mib is None else f"{run.peak_mib:.0f}"
        curve = " ".join(f"{run.losses[step]:.4f}" for step in shown)
        print(f"{name:16} {run.step_ms:8.2f} {peak:>9} {gap:12.1e}  {curve}")
    print(report)
    print(f"The curves agree to {TOLERANCE:.0%}." if all_match else "The curves DIFFER.")
    return 0 if all_match else 1


if __name__ == "__main__":
    sys.exit(main())
