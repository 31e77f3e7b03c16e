"""How long the first call of an op takes, with an empty compile cache.

    python benchmarks/first_call.py -o first_call.json

Each case runs in a fresh process, in which torch is imported and CUDA is in use before the clock starts.
The package's bytecode is written first, as pip writes it on installing.
"""

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from ferrum_triton.backends.selection import kernel_backend

from ferrum_triton.core.jsonfile import write_json
from ferrum_triton.runtime import pipeline
from ferrum_triton.tools.bench import report
from ferrum_triton.tools.bench.contenders import ours
from ferrum_triton.tools.bench.rigs import rig_named
from ferrum_triton.tools.bench.workers import usable_cores
from ferrum_triton.tools.bench.workload import parse_workload

CASES = [
    {"op": "softmax", "shape": "4096x4096", "dtype": "bf16"},
    {"op": "softmax", "shape": "1x128256"},
    {"op": "log_softmax", "shape": "2048x50257", "dtype": "bf16"},
    {"op": "sum", "shape": "8192x4096", "axis": -1},
    {"op": "sum", "shape": "25216x768", "axis": 0, "dtype": "bf16"},
    {"op": "var", "shape": "8192x4096", "axis": -1, "dtype": "bf16"},
    {"op": "argmax", "shape": "8x128256", "axis": -1},
    {"op": "cross_entropy", "shape": "2048x50257", "dtype": "bf16"},
]


def first_call(case: dict, rig_name: str = "cuda") -> dict:
    rig, workload = rig_named(rig_name), parse_workload(case)
    inputs, subject = rig.inputs(workload), ours.build(workload)
    imports = []

    def timed_backend(name: str) -> object:
        start = time.perf_counter()
        backend = kernel_backend(name)
        imports.append(time.perf_counter() - start)
        return backend

    rig.finish(inputs)
    with mock.patch.object(pipeline, "kernel_backend", timed_backend):
        start = time.perf_counter()
        rig.finish(subject(inputs))
        total = time.perf_counter() - start
    return {
        "workload": workload.label,
        "device": rig.device_name(),
        "total_s": total,
        "import_s": sum(imports),
    }


def in_fresh_process(case: dict) -> dict:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "--only", json.dumps(case)]
        done = subprocess.run(command, env=os.environ | {"TRITON_CACHE_DIR": cache}, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"{case} failed with status {done.returncode}")
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    at_once = max(usable_cores() // 4, 1)
    parser.add_argument("--at-once", type=int, default=at_once, help="processes (default: one per 4 cores)")
    parser.add_argument("--only", type=json.loads, help=argparse.SUPPRESS)
    parser.add_argument("-o", "--output", type=Path, help="a JSON file")
    options = parser.parse_args()
    if options.only:
        if not rig_named("cuda").available():
            sys.exit("No GPU found.")
        print(json.dumps(first_call(options.only)))
        return
    compileall.compile_dir(Path(pipeline.__file__).parent, quiet=2)
    with ThreadPoolExecutor(options.at_once) as threads:
        lines = list(threads.map(in_fresh_process, CASES))
    if options.output:
        write_json(options.output, {"workloads": lines})
    table = [["workload", "first call", "of which importing Triton and the backend"]]
    for line in lines:
        table.append([line["workload"], f"{line['total_s']:.2f}", f"{line['import_s']:.2f}"])
    print(f"{lines[0]['device']}, seconds\n\n{report.as_markdown(table)}")


if __name__ == "__main__":
    main()
