"""Every released name, parameter, op schema and flag is still there. New optional ones may join them."""

import json

import pytest

from . import SAMPLES, surface

RELEASED = json.loads((SAMPLES / "surface.json").read_text())
_NEEDS = {"ferrum_triton.language": "triton", "ferrum_triton.torch_ops": "torch", "metal_mlx": "mlx"}


def positional(parameters):
    return [each for each in parameters if each.startswith("POSITIONAL")]


@pytest.mark.parametrize("module", RELEASED["modules"])
def test_names_and_signatures(module):
    pytest.importorskip(_NEEDS.get(module, "numpy"))
    today, released = surface.names_of(module), RELEASED["modules"][module]
    assert released.keys() - today.keys() == set()
    for name, then in released.items():
        now = today[name]
        assert [each for each in then if each not in now] == [], name
        assert positional(now)[: len(positional(then))] == positional(then), name
        required = [each for each in now if "=" not in each and not each.startswith("VAR_")]
        assert [each for each in required if each not in then] == [], name


@pytest.mark.parametrize("name", RELEASED["schemas"])
def test_the_schema_of_a_torch_op(name):
    torch = pytest.importorskip("torch")
    import ferrum_triton.torch_ops  # noqa: F401

    today = getattr(torch.ops.ferrum_triton, name).default._schema
    assert today.is_backward_compatible_with(torch._C.parse_schema(RELEASED["schemas"][name]))


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_the_flags_of_a_command(command):
    pytest.importorskip("typer")
    assert set(surface.flags_of(*command.split())) >= set(RELEASED["flags"][command])
