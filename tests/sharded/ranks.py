"""One rank: `python -m tests.sharded.ranks RANK SIZE FOLDER`. It writes the outcome of each check."""

import json
import sys
import traceback
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from . import checks, fused_checks, logits_checks
from .checks import meshes

CHECKS = [*checks.CHECKS, *fused_checks.CHECKS, *logits_checks.CHECKS]


def main(rank, size, folder):
    torch.set_num_threads(1)
    store = f"file://{folder}/rendezvous"
    dist.init_process_group("gloo", store, timedelta(seconds=60), size, rank)
    line, grid = meshes()
    outcomes = {}
    for check in CHECKS:
        try:
            check(line, grid)
            outcomes[check.__name__] = "passed"
        except BaseException:
            outcomes[check.__name__] = traceback.format_exc()
            break  # the ranks are out of step now
    Path(folder, f"{rank}.json").write_text(json.dumps(outcomes))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
