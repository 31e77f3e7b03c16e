"""Prints digests of batch-invariant results and gradients, to compare between GPUs.

python benchmarks/fingerprint.py
"""

import hashlib

import numpy as np
import torch

import ferrum_triton as ft

CALLS = {
    "sum": lambda x: ft.sum(x, -1),
    "var": lambda x: ft.var(x, -1),
    "log_softmax": ft.log_softmax,
    "entropy": ft.entropy,
}
ROWS = ((torch.bfloat16, 50257), (torch.float32, 1000))


def main() -> None:
    print(torch.cuda.get_device_name())
    for name, call in CALLS.items():
        digest = hashlib.sha256()
        for dtype, width in ROWS:
            values = np.random.default_rng(0).standard_normal((64, width), np.float32)
            x = torch.from_numpy(3 * values).to("cuda", dtype).requires_grad_()
            with ft.batch_invariant():
                result = call(x)
            for array in (result.detach(), *torch.autograd.grad(result, x, result.detach())):
                digest.update(array.float().cpu().numpy().tobytes())
        print(f"{name:12}{digest.hexdigest()[:16]}")


if __name__ == "__main__":
    main()
