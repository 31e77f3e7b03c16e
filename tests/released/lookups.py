"""Makes the call behind each entry of a sample table, and prints whether the entry served it.

Tables are read once in a process, so the test runs this as `python -m tests.released.lookups BACKEND FOLDER`.
"""

import json
import os
import sys
import warnings
from pathlib import Path

import numpy as np

import ferrum_triton as ft

from .. import host
from ..targets import all_targets
from . import SAMPLES
from .calls import REDUCTIONS

ROWS = host.random((4, 64))
TOKENS = np.arange(4)

# By the name of the workload that was tuned: the function, x and the other arguments.
CALLS = {
    "sum": (ft.sum, ROWS, {"axis": -1}),
    "sum_columns": (ft.sum, host.array(ROWS, "bfloat16"), {"axis": 0, "dtype": "float32"}),
    "sum_stepped": (ft.sum, host.random((4, 128))[:, ::2], {"axis": -1}),
    "sum_integers": (ft.sum, host.random((4, 64), "int32"), {"axis": -1}),
    "mean_masked": (ft.mean, ROWS, {"axis": -1, "mask": ROWS[0] > 0}),
    "prod": (ft.prod, ROWS, {"axis": -1}),
    "max": (ft.max, ROWS, {"axis": -1}),
    "argmin": (ft.argmin, ROWS, {"axis": -1}),
    "all": (ft.all, ROWS, {"axis": -1}),
    "var": (ft.var, ROWS, {"axis": -1}),
    "logsumexp": (ft.logsumexp, ROWS, {"axis": -1}),
    "softmax": (ft.softmax, ROWS, {}),
    "softmax_fused": (ft.softmax, ROWS, {"mask": ROWS[0] > 0, "scale": ROWS[:, :1].copy(), "softcap": 30.0}),
    "softmax_in_place": (ft.softmax, ROWS, {"out": ROWS}),
    "log_softmax": (ft.log_softmax, ROWS, {}),
    "entropy": (ft.entropy, ROWS, {}),
    "cross_entropy": (ft.cross_entropy, ROWS, {"targets": TOKENS, "reduction": "none"}),
    **{name: (reduction, ROWS, {"axis": -1}) for name, reduction in REDUCTIONS.items()},
}


def device_name(target, recorded):
    if target.simulated:
        return recorded
    if target.backend == "triton":
        return sys.modules["torch"].cuda.get_device_name()
    return sys.modules["mlx.core"].device_info()["device_name"]


def differentiate(target, function, x):
    if target.backend == "triton":
        result = function(x.requires_grad_())
        result.backward(result.detach())
    else:
        import mlx.core as mx

        mx.eval(mx.vjp(function, [x], [function(x)])[1])


def serves(target, path, workload):
    name, _, backward = workload.partition(" ")
    function, values, options = CALLS[name]
    x = target.array(values)
    arrays = {
        key: x if key == "out" else target.array(a) for key, a in options.items() if hasattr(a, "shape")
    }
    if not backward:
        return ft.explain(function, x, **options | arrays).config_source == str(path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        differentiate(target, lambda x: function(x, **options | arrays), x)
    return any(f"{path}: entry 1 is impossible" in str(warning.message) for warning in caught)


def main(backend, folder):
    target = next(target for target in all_targets() if target.name == backend)
    table = json.loads((SAMPLES / f"table-{backend}.json").read_text())
    paths = {entry["workload"]: folder / f"{number}.json" for number, entry in enumerate(table["entries"])}
    os.environ["FERRUM_TABLES"] = str(folder)
    with target.active():
        table["device"]["name"] = device_name(target, table["device"]["name"])
        for entry in table["entries"]:
            if entry["workload"].endswith("+backward"):
                entry["config"]["warps"] = 4096  # nothing explains a backward, but an impossible match warns
            paths[entry["workload"]].write_text(json.dumps(table | {"entries": [entry]}))
        print(json.dumps({name: serves(target, path, name) for name, path in paths.items()}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
