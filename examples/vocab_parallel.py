"""Trains an output layer whose vocabulary is split over the ranks. No rank ever holds all the logits.

    torchrun --nproc-per-node 2 examples/vocab_parallel.py

It uses NCCL when each rank has a GPU of its own, and otherwise gloo, on a shared GPU or on the CPU.
"""

import argparse
import os
from datetime import timedelta

import torch
import torch.distributed as dist

import ferrum_triton as ft


def join_group() -> torch.device:
    gpus = torch.cuda.device_count()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus) if gpus else torch.device("cpu")
    if gpus:
        torch.cuda.set_device(device)
    backend = "nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo"
    dist.init_process_group(backend, timeout=timedelta(minutes=3))
    return device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=128)
    parser.add_argument("--classes", type=int, default=50257)
    parser.add_argument("--steps", type=int, default=5)
    options = parser.parse_args()
    device = join_group()
    rank, size = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)  # every rank has the same batch
    hidden = torch.randn(options.rows, 64).to(device)
    targets = torch.randint(options.classes, (options.rows,)).to(device)
    whole = (torch.randn(options.classes, 64) / 8).to(device)
    weight = whole.tensor_split(size)[rank].clone().requires_grad_()

    def sharded_loss() -> torch.Tensor:
        return ft.cross_entropy(hidden @ weight.T, targets, group=dist.group.WORLD)

    # Only this check needs the whole layer.
    expected = torch.nn.functional.cross_entropy(hidden @ whole.requires_grad_().T, targets)
    expected.backward()
    loss = sharded_loss()
    loss.backward()
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(weight.grad, whole.grad.tensor_split(size)[rank], rtol=1e-4, atol=1e-7)
    if rank == 0:
        backend = ft.explain(ft.cross_entropy, hidden @ weight.T, targets).backend
        print(f"{size} ranks over {dist.get_backend()} on {device.type}, {backend} backend: matches torch")

    optimizer = torch.optim.SGD([weight], lr=2.0)
    for step in range(options.steps):
        optimizer.zero_grad()
        loss = sharded_loss()
        loss.backward()
        optimizer.step()
        if rank == 0:
            print(f"step {step}: loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
