"""The calls that an eager program makes most, as we spell them and as torch does."""

import time

import torch

import ferrum_triton as ft

# Each takes x and the targets.
CALLS = {
    "softmax": (lambda x, _: ft.softmax(x), lambda x, _: x.softmax(-1)),
    "sum, axis 0": (lambda x, _: ft.sum(x, 0), lambda x, _: x.sum(0)),
    "mean": (lambda x, _: ft.mean(x, -1), lambda x, _: x.mean(-1)),
    "var": (lambda x, _: ft.var(x, -1), lambda x, _: x.var(-1, correction=0)),
    "cross_entropy": (
        lambda x, targets: ft.cross_entropy(x, targets),
        lambda x, targets: torch.nn.functional.cross_entropy(x, targets),
    ),
}


def synchronize(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def start(device: str) -> None:
    """What a program has done by its first reduction."""
    torch.ones(8, device=device).neg()
    synchronize(device)


def first_calls(name: str, shapes: list[tuple[int, ...]], device: str) -> dict:
    """Microseconds until each call returns, and how many kernels Triton compiled. For a fresh process."""
    import triton

    cache_hits = []
    triton.knobs.compilation.listener = lambda *, cache_hit, **_: cache_hits.append(cache_hit)
    sizes = [torch.Size(shape).numel() for shape in shapes]
    pool, times, results = torch.randn(max(sizes), device=device, dtype=torch.bfloat16), ([], []), []
    for call, taken in zip(CALLS[name], times, strict=True):
        for shape, size in zip(shapes, sizes, strict=True):
            x, targets = pool[:size].view(shape), torch.zeros(shape[:-1], dtype=torch.long, device=device)
            synchronize(device)
            began = time.perf_counter()
            result = call(x, targets)
            taken.append((time.perf_counter() - began) * 1e6)
        results.append(result.float().cpu().tolist())
    return {"times": times, "compilations": cache_hits.count(False), "last_results": results}
