from pathlib import Path

import pytest

from ferrum_triton.tools.bench.floor import LARGE_BYTES, Floor, moved_bytes, reread_bytes
from ferrum_triton.tools.bench.workload import Workload, load_workloads

WORKLOADS = {
    item.name: item for item in load_workloads(Path(__file__).parents[2] / "benchmarks/workloads.json")
}


@pytest.mark.parametrize(
    ("name", "backward", "microseconds"),
    [
        ("gpt2_loss", False, 545.1),
        ("gpt2_loss", True, 1361.1),
        ("grpo_shifted_logits", True, 1234.5),
        ("decode_logprobs_b64", False, 20.3),
        ("gptoss_sink_grad", False, 2.4),  # a sector for each element
        ("sum_every_other_column_bf16", False, 89.7),  # the skipped elements share their sectors
        ("sum_permuted_5d_f32", False, 71.3),
        ("convnextv2_grn", True, 306.6),
        ("llama3_cross_entropy", True, 1042.3),
    ],
)
def test_floors_on_an_h100(name, backward, microseconds):
    floor = Floor(launch_us=1.05, copy_gbps=3027).microseconds(moved_bytes(WORKLOADS[name], backward))
    assert floor == pytest.approx(microseconds, rel=1e-3, abs=0.05)


def test_56_forward_workloads_are_large():
    forward = [item for item in WORKLOADS.values() if item.group != "logits"]
    assert (len(forward), sum(moved_bytes(item) >= LARGE_BYTES for item in forward)) == (71, 56)


@pytest.mark.parametrize(
    ("op", "shape", "axis", "forward", "backward"),
    [
        ("softmax", (4, 2**18), 1, 0, 4),  # a row just fits, but not beside its gradient
        ("softmax", (4, 2**20), 1, 12, 12 + 28),
        ("softmax", (2**16, 64), 0, 8, 8 + 24),  # a column brings the rest of its sectors
        ("sum", (4, 2**20), 1, 0, 0),
    ],
)
def test_what_a_cache_of_1_mib_cannot_hold_of_a_slice_is_read_again(op, shape, axis, forward, backward):
    workload = Workload(op=op, shape=shape, axis=(axis,))
    assert [reread_bytes(workload, 2**20, each) / 2**20 for each in (False, True)] == [forward, backward]
