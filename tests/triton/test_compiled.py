"""The interpreter accepts code that the compiler rejects, and says nothing of the code that comes out."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .problems import GPUS

KERNELS = {
    *("reduce_slices", "reduce_parts", "merge_parts"),
    *("rowwise_resident", "rowwise_stream", "rowwise_fold_parts", "rowwise_write_parts", "rowwise_relay"),
    *("reduce_packed", "rowwise_packed", "rowwise_merge_parts", "pointwise"),
}
OF_TOKENS = {"pick_tokens", "rewrite_tokens", "choose_best"}


def has_16_byte(access, kernel):
    return any(re.fullmatch(rf"{access}\..*\.(v4\.b32|v2\.b64)", found) for found in kernel["accesses"])


@pytest.mark.parametrize("capability", GPUS)
def test_every_variant_compiles_to_vector_accesses_and_the_parameters_we_pass_with_no_spills(capability):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.triton.offline", str(capability)]
    done = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    report = json.loads(done.stdout)

    assert {kernel["name"] for kernels in report.values() for kernel in kernels} - OF_TOKENS == KERNELS
    assert report["clustered ragged rows"][0]["registers"] <= 96  # so that five programs fit
    for case, kernels in report.items():
        if case.startswith("narrow"):
            assert all(access.endswith("b32") for access in kernels[0]["accesses"] if "ld" in access), case
        elif kernels[0]["name"] != "pick_tokens":
            assert has_16_byte("ld", kernels[0]), case
            if kernels[-1]["name"].startswith(("rowwise", "pointwise")):
                assert has_16_byte("st", kernels[-1]), case
        if kernels[0]["name"] != "pick_tokens":  # any other order would scatter the loads
            assert kernels[0]["thread_order"] == [4, 3, 2, 1, 0], case
        if case.startswith("mixed"):
            assert len([access for access in kernels[0]["accesses"] if "ld" in access]) == 2, case
        for kernel in kernels:
            assert kernel["spilled_bytes"] == 0, case
            assert set(kernel["hints"]) <= {"divisibility"}, case  # the one claim that holds for any strides
            assert kernel["polls"] == (kernel["name"] == "rowwise_relay"), case  # two might see two values
            assert kernel["passed_bytes"] == kernel["parameter_bytes"], case
            assert kernel["passed_pointers"] == kernel["pointers"], case
            atomics = [access for access in kernel["accesses"] if access.startswith(("atom", "red"))]
            assert all(access.endswith(("cas.b64", "or.b64")) for access in atomics), case
