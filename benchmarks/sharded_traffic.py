"""Prints the bytes that a rank sends for 4,096 x 151,936 bfloat16 logits split by class over 4 ranks.

One process plays rank 0 of torch's fake process group: the collectives are issued with their real sizes,
and nothing travels. It needs a few GB. Run it from the repository's root, as
`python -m benchmarks.sharded_traffic`.
"""

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

import ferrum_triton as ft
from tests.sharded.checks import Traffic

ROWS, CLASSES, RANKS = 4096, 151_936, 4


def sent(function, *arguments):
    with Traffic() as counter:
        result = function(*arguments)
        if any(placement.is_partial() for placement in result.placements):
            result.full_tensor()
    return f"{sum(counter.sent):,} in {len(counter.sent)}"


def main():
    dist.init_process_group("fake", rank=0, world_size=RANKS, store=FakeStore())
    mesh = init_device_mesh("cpu", (RANKS,))
    x = DTensor.from_local(torch.zeros(ROWS, CLASSES // RANKS, dtype=torch.bfloat16), mesh, [Shard(1)])
    targets = DTensor.from_local(torch.zeros(ROWS, dtype=torch.int64), mesh)
    for name in ("log_softmax", "logsumexp", "var", "argmax", "sum"):
        print(f"| `{name}` | {sent(getattr(ft, name), x, 1)} | {sent(getattr(torch, name), x, 1)} |")
    ours, theirs = sent(ft.cross_entropy, x, targets), sent(torch.nn.functional.cross_entropy, x, targets)
    print(f"| `cross_entropy` | {ours} | {theirs} |")


if __name__ == "__main__":
    main()
