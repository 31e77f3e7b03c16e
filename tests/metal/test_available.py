"""The other modules here skip when MLX is missing, and the contract suite drops its Metal targets."""

from ..targets import all_targets


def test_the_contract_suite_runs_every_variant_at_every_thread_count_and_on_both_paths(metal):
    names = {target.name for target in all_targets()}
    for variant in ("stream", "split", "resident"):
        assert {f"metal-{variant}-{threads}" for threads in (32, 64, 96, 256)} <= names
        assert f"metal-general-{variant}" in names
