"""The other modules here skip when MLX is missing, and the contract suite drops its Metal targets."""

import ferrum_triton as ft

from .. import host
from ..targets import all_targets


def test_the_contract_suite_runs_every_variant_at_every_thread_count(metal):
    names = {target.name for target in all_targets()}
    for variant in ("stream", "split", "resident"):
        assert {f"metal-{variant}-{threads}" for threads in (32, 64, 96, 256)} <= names


def test_the_contract_suite_runs_every_variant_on_the_general_path(metal):
    x = host.random((3, 40))
    forced = [target for target in all_targets() if target.backend == "metal" and target.config]
    configs = [target.config_for(ft.softmax, target.array(x)) for target in forced]
    assert {config.variant for config in configs if config.vector == 1} == {"stream", "split", "resident"}
