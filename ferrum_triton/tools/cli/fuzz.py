"""`fuzz`: seeded random calls of the Triton kernels, against float64."""

import os
from importlib.util import find_spec

from ...backends.selection import kernel_backend
from ...core.environment import interpreting
from ...core.jsonfile import to_text
from .console import progress, say

_LARGEST_ON_A_GPU, _LARGEST_INTERPRETED = 10_000_000, 4000
_EVERY = 5  # one seed in so many is a fused function


def fuzz(
    seed: int, calls: int, largest: int | None, workers: int | None, variants: bool, as_json: bool
) -> int:
    """Returns the exit status: 1 when any call failed."""
    on_gpu = _choose_device()
    from ..fuzz.campaign import has_clusters, run_cases, usual_workers
    from ..fuzz.draw import draw
    from ..fuzz.programs import draw_program
    from ..fuzz.variants import variant_cases

    largest = largest or (_LARGEST_ON_A_GPU if on_gpu else _LARGEST_INTERPRETED)
    if variants:
        cases = list(variant_cases(not on_gpu, has_clusters()).values())
    else:
        cases = [
            (draw if (each + 1) % _EVERY else draw_program)(each, largest)
            for each in range(seed, seed + calls)
        ]
    outcomes = run_cases(cases, usual_workers(largest) if workers is None else workers, not variants)
    failures = []
    with progress("fuzzing") as advance:
        for case, (status, note) in zip(cases, outcomes, strict=True):
            advance(len(cases))
            if status != "ok":
                flags = "--variants" if variants else f"--seed {case.seed} --calls 1 --largest {largest}"
                failures.append({"call": str(case), "fault": note, "repeat": f"ferrum-triton fuzz {flags}"})
                (say if as_json else print)("FAILED {call}\n  {fault}\n  {repeat}".format(**failures[-1]))

    where = _describe(on_gpu)
    if as_json:
        print(to_text({"where": where, "calls": len(cases), "failures": failures}))
    else:
        print(f"{len(cases) - len(failures)} of {len(cases)} calls match float64 ({where}).")
    return int(bool(failures))


def _choose_device() -> bool:
    """Whether there is a GPU. If not, the interpreter is turned on before Triton is imported."""
    if find_spec("torch"):
        import torch

        if not torch.cuda.is_available():
            os.environ["TRITON_INTERPRET"] = "1"
    kernel_backend("triton")  # which names whatever is not installed
    return not interpreting()


def _describe(on_gpu: bool) -> str:
    import torch
    import triton

    device = torch.cuda.get_device_name() if on_gpu else "Triton's interpreter"
    return f"{device}, torch {torch.__version__}, Triton {triton.__version__}"
