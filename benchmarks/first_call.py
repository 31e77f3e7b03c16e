"""How long a process's first call takes, with an empty compile cache and with a warm one.

    python benchmarks/first_call.py -o first_call.json

Each runs in a fresh process, in which torch and the package are imported and CUDA is in use before the clock
starts. The package's bytecode is written first, as pip writes it on installing.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ferrum_triton
from ferrum_triton.core.jsonfile import write_json
from ferrum_triton.tools.bench import report
from ferrum_triton.tools.bench.workers import usable_cores

# A call on bfloat16, and the shape of x.
CASES = [
    ("softmax(x)", (4096, 4096)),
    ("log_softmax(x)", (2048, 50257)),
    ("sum(x, 0)", (25216, 768)),
    ("cross_entropy(x, targets)", (2048, 50257)),
]

PROGRAM = """
import time, torch, ferrum_triton as ft
x = torch.randn({shape}, device="cuda", dtype=torch.bfloat16)
targets = torch.zeros(len(x), device="cuda", dtype=torch.int64)
torch.cuda.synchronize()
start = time.perf_counter()
ft.{call}
torch.cuda.synchronize()
print(time.perf_counter() - start)
"""


def cold_and_warm(call: str, shape: tuple[int, ...]) -> dict:
    command = [sys.executable, "-c", PROGRAM.format(call=call, shape=shape)]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"TRITON_CACHE_DIR": cache}
        cold, warm = (float(subprocess.check_output(command, env=environment)) for _ in range(2))
    return {"workload": f"{call} of {shape[0]} x {shape[1]}", "total_s": cold, "warm_s": warm}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    at_once = max(usable_cores() // 4, 1)
    parser.add_argument("--at-once", type=int, default=at_once, help="processes (default: one per 4 cores)")
    parser.add_argument("-o", "--output", type=Path, help="a JSON file")
    options = parser.parse_args()
    import torch

    if not torch.cuda.is_available():
        sys.exit("No GPU found.")
    compileall.compile_dir(Path(ferrum_triton.__file__).parent, quiet=2)
    with ThreadPoolExecutor(options.at_once) as threads:
        lines = list(threads.map(cold_and_warm, *zip(*CASES, strict=True)))
    if options.output:
        write_json(options.output, {"workloads": lines})
    rows = [[line["workload"], f"{line['total_s']:.2f}", f"{line['warm_s']:.2f}"] for line in lines]
    table = report.as_markdown([["first call", "empty cache", "warm cache"], *rows])
    print(f"{torch.cuda.get_device_name()}, seconds\n\n{table}")


if __name__ == "__main__":
    main()
