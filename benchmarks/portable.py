"""Times the portable path beside each framework's own op, and prints the tables of docs/portable.md.

python benchmarks/portable.py [numpy] [torch] [mlx] [--repeats N] [--threads N] [--invariant]
"""

import argparse
import importlib
import importlib.util
import math
import os
import time
import tracemalloc
from functools import partial

import numpy as np

import ferrum_triton as ft

SQUARE, NARROW, VOCABULARY = (4096, 4096), (2**22, 4), (256, 50257)

# (op, shape, axis, dtype)
CASES = [
    *(
        (op, SQUARE, axis, "float32")
        for op in ("sum", "max", "argmax", "var", "norm", "logsumexp", "softmax", "log_softmax")
        for axis in (1, 0)
    ),
    ("sum", SQUARE, None, "float32"),
    ("sum", NARROW, 1, "float32"),
    ("sum", NARROW, 0, "float32"),
    ("mean", (64, 64, 56, 56), (0, 2, 3), "float32"),
    ("sum", SQUARE, 1, "float16"),
    ("sum", SQUARE, 1, "int32"),
    ("prod", SQUARE, 1, "float32"),
    ("any", SQUARE, 1, "bool"),
    ("softmax", NARROW, 1, "float32"),
    ("softmax", VOCABULARY, 1, "float32"),
    ("softmax", SQUARE, 1, "float16"),
]

INVARIANT_CASES = [
    *((op, SQUARE, axis, "float32") for op in ("sum", "var", "logsumexp", "softmax") for axis in (1, 0)),
    ("sum", SQUARE, None, "float32"),
    ("sum", NARROW, 1, "float32"),
    ("sum", NARROW, 0, "float32"),
    ("log_softmax", VOCABULARY, 1, "float32"),
]


class NumPy:
    def array(self, values):
        return values

    def own(self, op):
        return {"norm": lambda x, axis: np.linalg.norm(x, axis=axis)}.get(op) or getattr(np, op, None)

    def finish(self, result):
        return result

    def peak_bytes(self, run):
        tracemalloc.start()
        run()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak


class Torch:
    def __init__(self):
        self.torch = importlib.import_module("torch")

    def array(self, values):
        return self.torch.from_numpy(values).clone()

    def own(self, op):
        torch = self.torch
        special = {
            "max": torch.amax,
            "var": partial(torch.var, correction=0),
            "norm": lambda x, axis: torch.linalg.vector_norm(x, dim=axis),
        }
        return special.get(op) or getattr(torch, op)

    def finish(self, result):
        return result

    def peak_bytes(self, run):
        with self.torch.profiler.profile(profile_memory=True) as profile:
            run()
        events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
        return np.cumsum([event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())]).max()


class MLX:
    def __init__(self):
        self.mx = importlib.import_module("mlx.core")
        self.mx.set_default_device(self.mx.cpu)

    def array(self, values):
        return self.mx.array(values)

    def own(self, op):
        mx = self.mx
        special = {
            "norm": lambda x, axis: mx.linalg.norm(x, axis=axis),
            "log_softmax": lambda x, axis: x - mx.logsumexp(x, axis, keepdims=True),
        }
        return special.get(op) or getattr(mx, op)

    def finish(self, result):
        self.mx.eval(result)
        return result

    def peak_bytes(self, run):
        self.mx.synchronize()
        self.mx.reset_peak_memory()
        before = self.mx.get_active_memory()
        run()
        return self.mx.get_peak_memory() - before


FRAMEWORKS = {"numpy": NumPy, "torch": Torch, "mlx": MLX}


def best_times(runs, repeats):
    """The contenders take turns, so that a busy spell of the machine costs each alike."""
    best = [math.inf] * len(runs)
    for _ in range(repeats):
        for i, run in enumerate(runs):
            start = time.perf_counter()
            run()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def drift(framework, fn, shape, axis):
    """The relative error of a float32 sum of 0.1s, which shows a long chain of additions."""
    count = math.prod(np.take(shape, range(len(shape)) if axis is None else np.atleast_1d(axis)))
    result = np.array(fn(framework.array(np.full(shape, 0.1, np.float32)), axis).tolist())
    return np.abs(result / (float(np.float32(0.1)) * count) - 1).max()


def row(framework, op, shape, axis, dtype, repeats):
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    values = values > 4 if dtype == "bool" else 1 + values / 64 if op == "prod" else values.astype(dtype)
    x = framework.array(values)
    functions = [fn for fn in (getattr(ft, op), framework.own(op)) if fn]
    runs = [lambda fn=fn: framework.finish(fn(x, axis)) for fn in functions]
    times = best_times(runs, repeats)
    peaks = [f"{framework.peak_bytes(run) / 2**20:.1f}" for run in runs]
    case = f"`{op}` {dtype} {list(shape)}, axis {axis}"
    if len(runs) == 1:
        return [case, f"{times[0] * 1e3:.1f}", "none", "", peaks[0], "", ""]
    error = drift(framework, functions[1], shape, axis) if (op, dtype) == ("sum", "float32") else 0
    note = f"own op is off by {error:.0e}" if error > 1e-5 else ""
    if dtype == "int32" and "int64" not in str(runs[1]().dtype):
        note = "own op wraps at 32 bits"
    return [case, *(f"{seconds * 1e3:.1f}" for seconds in times), f"{times[0] / times[1]:.2f}", *peaks, note]


def invariance_cost(framework, op, shape, axis, dtype, repeats):
    x = framework.array(np.random.default_rng(0).standard_normal(shape).astype(dtype))

    def run(mode):
        with ft.batch_invariant(mode):
            framework.finish(getattr(ft, op)(x, axis))

    default, invariant = best_times([partial(run, False), partial(run, True)], repeats)
    return f"{invariant / default:.1f}"


def print_invariance_costs(frameworks, repeats):
    print("| call |", " | ".join(frameworks), "|\n|---|" + "--:|" * len(frameworks))
    for op, shape, axis, dtype in INVARIANT_CASES:
        costs = (invariance_cost(each, op, shape, axis, dtype, repeats) for each in frameworks.values())
        print(f"| `{op}` {dtype} {list(shape)}, axis {axis} |", " | ".join(costs), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("frameworks", nargs="*", help="default: all that are installed")
    parser.add_argument("--repeats", type=int, default=7, help="the best of this many runs is reported")
    parser.add_argument("--threads", type=int, default=1, help="for torch")
    parser.add_argument("--invariant", action="store_true", help="time batch invariance against our default")
    arguments = parser.parse_args()
    if unknown := set(arguments.frameworks) - set(FRAMEWORKS):
        parser.error(f"frameworks must be among {', '.join(FRAMEWORKS)}; got {', '.join(unknown)}")
    os.environ["FERRUM_BACKEND"] = "cpu"
    names = arguments.frameworks or filter(importlib.util.find_spec, FRAMEWORKS)
    frameworks = {name: FRAMEWORKS[name]() for name in names}
    if "torch" in frameworks:
        frameworks["torch"].torch.set_num_threads(arguments.threads)
    if arguments.invariant:
        print_invariance_costs(frameworks, arguments.repeats)
        return
    for name, framework in frameworks.items():
        print(f"\n### {name}\n\n| call | ours, ms | own, ms | ratio | ours, MiB | own, MiB | note |")
        print("|---|--:|--:|--:|--:|--:|---|")
        for case in CASES:
            print("|", " | ".join(row(framework, *case, arguments.repeats)), "|", flush=True)


if __name__ == "__main__":
    main()
