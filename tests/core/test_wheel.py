"""A built wheel works away from the checkout."""

import email
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the wheel unpacked in it, which is all that installing a pure wheel does."""
    builders = pytest.importorskip("hatchling.builders.wheel")
    folder = tmp_path_factory.mktemp("site")
    (wheel,) = builders.WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    os.remove(wheel)
    return folder


def files(folder):
    return {p.relative_to(folder) for p in folder.rglob("*") if p.is_file() and "__pycache__" not in p.parts}


def test_the_wheel_holds_the_packages_with_their_data_and_nothing_else(site):
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {
        "ferrum_triton",
        "metal_mlx",
    }
    for package in ("ferrum_triton", "metal_mlx"):
        assert files(ROOT / package) - files(site / package) == set()
        assert (site / package / "py.typed").exists()
    assert files(ROOT / "autotune_configs") == files(site / "ferrum_triton" / "_configs")
    assert list(site.glob("*.dist-info/licenses/LICENSE"))


def test_the_wheel_runs_outside_the_checkout(site, tmp_path):
    code = (
        "import numpy as np, ferrum_triton as ft, ferrum_triton.tools.cli\n"
        "print(ft.__file__, ft.sum(np.arange(5)), ft.softmax(np.zeros(2))[0], sep='\\n')"
    )
    environment = {**os.environ, "PYTHONPATH": str(site)}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert output.splitlines() == [str(site / "ferrum_triton" / "__init__.py"), "10", "0.5"]


@pytest.mark.parametrize(
    ("platform", "machine", "extras", "packages"),
    [
        ("linux", "x86_64", [""], {"numpy"}),
        ("linux", "x86_64", ["cuda"], {"numpy", "torch", "triton"}),
        ("darwin", "arm64", ["cuda", "mlx"], {"numpy", "mlx"}),
    ],
)
def test_what_each_platform_installs(site, platform, machine, extras, packages):
    (metadata,) = site.glob("*.dist-info/METADATA")
    requirements = map(Requirement, email.message_from_bytes(metadata.read_bytes()).get_all("Requires-Dist"))
    systems = [{"sys_platform": platform, "platform_machine": machine, "extra": extra} for extra in extras]
    assert {r.name for r in requirements if not r.marker or any(map(r.marker.evaluate, systems))} == packages
