"""`record`: runs a program, and writes the reductions and softmaxes that it calls as a workload file."""

import json
import os
import signal
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...core.jsonfile import InputError, check_writable, to_text
from ..bench import spelling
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


def _read(logs: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Each distinct entry and its count, as `recorder/_ferrum_recorder/log.py` writes them."""
    for tally in logs.glob("*.tally"):
        marks = tally.read_bytes()
        if count := marks.count(b"+") - marks.count(b"-"):
            yield json.loads(tally.with_suffix(".json").read_bytes()), count


def _workload(call: dict[str, Any]) -> Workload:
    """The result's type is written down only where it was asked for."""
    result = call.pop("result", None)
    workload = parse_workload(call)
    if result and workload.takes("out_dtype") and spelling.dtype(result) != workload.result_dtype.name:
        return parse_workload({**call, "out_dtype": result})
    return workload


def collect(logs: Path) -> tuple[list[Workload], list[str]]:
    """The workloads, heaviest first, and a line for each kind of call that is not among them."""
    counts: Counter[tuple[Workload, bool]] = Counter()
    left_out: Counter[str] = Counter()
    differentiated, remarks = set(), []
    for call, count in _read(logs):
        if "remark" in call:
            remarks.append(call["remark"])
            continue
        if "left_out" in call:
            left_out[call["left_out"]] += count
            continue
        on_gpu, is_gradient, has_gradient = (call.pop(key, False) for key in ("gpu", "gradient", "backward"))
        try:
            workload = _workload(call)
        except InputError as error:  # a call that we have no op for, such as a complex sum
            if not is_gradient:
                left_out[f"{call['op']}: {str(error).partition(';')[0]}"] += count
            continue
        if is_gradient or has_gradient:
            differentiated.add(_gradient_key(workload))
        if not is_gradient:
            counts[workload, on_gpu] += count
    used_gpu, workloads = any(on_gpu for _, on_gpu in counts), []
    for (workload, on_gpu), count in counts.items():
        if on_gpu != used_gpu:
            left_out["on the CPU, in a program that used a GPU"] += count
            continue
        backward = _gradient_key(workload) in differentiated and not workload.in_place
        workloads.append(replace(workload, count=count, backward=backward))
    workloads.sort(key=lambda workload: (-workload.count * moved_bytes(workload), repr(workload)))
    remarks += [f"Left out {count} call{'s' * (count > 1)} ({why})." for why, count in left_out.items()]
    return workloads, sorted(remarks)


def record(command: list[str], output: Path, as_json: bool) -> int:
    check_writable(output)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs:  # a child may outlive the program
        status = _run(command, logs)
        workloads, remarks = collect(Path(logs))
    for remark in remarks:
        say(remark)
    if workloads:
        save_workloads(output, workloads)
        calls = sum(workload.count for workload in workloads)
        say(f"Recorded {calls} calls of {len(workloads)} workloads in {output}.")
    elif remarks:
        say(f"Nothing else was called, so {output} was not written.")
    else:
        say(f"The program called no reduction or softmax from Python, so {output} was not written.")
    if as_json:
        print(to_text([workload.to_json() for workload in workloads]))
    return status
