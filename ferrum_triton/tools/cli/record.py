"""`record`: runs a program, and writes the reductions and softmaxes that it calls as a workload file."""

import json
import os
import signal
import subprocess
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from ...core.jsonfile import InputError, check_writable, to_text
from ..bench.floor import moved_bytes
from ..bench.workload import Workload, parse_workload, save_workloads
from .console import say

_HOOK_FOLDER = Path(__file__).with_name("recorder")


def _run(command: list[str], logs: str) -> int:
    path = os.pathsep.join(filter(None, [str(_HOOK_FOLDER), os.environ.get("PYTHONPATH")]))
    try:
        child = subprocess.Popen(command, env={**os.environ, "PYTHONPATH": path, "_FERRUM_RECORD": logs})
    except OSError as error:
        raise InputError(
            f"cannot run {command[0]!r}: {error.strerror}; try record -- python train.py"
        ) from None
    # Ctrl-C reaches the child from the terminal. We outlive it, to save what it had called by then.
    handlers = {signal.SIGINT: lambda *_: None, signal.SIGTERM: lambda *_: child.terminate()}
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        status = child.wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status


def _gradient_key(workload: Workload) -> object:
    return workload.op, workload.shape, workload.axes, workload.result_dtype


def collect(logs: Path) -> list[Workload]:
    """Heaviest first. Where anything ran on a GPU, the calls on the CPU are left out."""
    counts: Counter[tuple[Workload, bool]] = Counter()
    differentiated = set()
    for line in (line for log in sorted(logs.iterdir()) for line in log.read_text().splitlines()):
        try:
            count, call = json.loads(line)
            on_gpu, is_gradient, has_gradient = (call.pop(key) for key in ("gpu", "gradient", "backward"))
            workload = parse_workload(call)
        except ValueError:  # a call that we have no op for, such as a complex sum, or a line cut by a kill
            continue
        if is_gradient or has_gradient:
            differentiated.add(_gradient_key(workload))
        if not is_gradient:
            counts[workload, on_gpu] += count
    used_gpu = any(on_gpu for _, on_gpu in counts)
    workloads = [
        replace(
            workload,
            count=count,
            backward=_gradient_key(workload) in differentiated and not workload.in_place,
        )
        for (workload, on_gpu), count in counts.items()
        if on_gpu == used_gpu
    ]
    return sorted(workloads, key=lambda workload: -workload.count * moved_bytes(workload))


def record(command: list[str], output: Path, as_json: bool) -> int:
    check_writable(output)
    with tempfile.TemporaryDirectory() as logs:
        status = _run(command, logs)
        workloads = collect(Path(logs))
    if workloads:
        save_workloads(output, workloads)
        calls = sum(workload.count for workload in workloads)
        say(f"Recorded {calls} calls of {len(workloads)} workloads in {output}.")
    else:
        say(f"The program called no reduction or softmax from Python, so {output} was not written.")
    if as_json:
        print(to_text([workload.to_json() for workload in workloads]))
    return status
