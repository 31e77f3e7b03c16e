"""Imports run one way, and no framework is needed that the caller does not use."""

import ast
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ..targets import installed

ROOT = Path(__file__).parents[2]

# From the bottom up. A module may import its own layer and those below.
LAYERS = [
    {"dtypes", "errors", "layout", "jsonfile", "collector"},
    {"custom"},
    {"ops", "config", "math"},
    {"call"},
    {"plan", "frameworks", "halving"},
    {"normalize", "kernels"},
    {"language"},
    {"backends"},
    {"tables", "invariance"},
    {"lookup"},
    {"dispatch"},
    {"torch_launch"},
    {"primitives"},
    {"gradients", "sharded", "torch_ops"},
    {"api", "dropin"},
    {"__init__"},
    {"bench"},
    {"tuning", "fuzz"},
    {"cli", "__main__"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}


def imports(path):
    """The full name of everything that a file imports, anywhere in it."""
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def layer_of(name):
    """Whatever is no module of the package comes from its `__init__`."""
    part = [*name.split("."), "__init__"][1]
    return part if part in HEIGHT else "__init__"


def test_every_module_has_a_layer():
    modules = {
        path.relative_to(ROOT).parts[1].removesuffix(".py") for path in ROOT.glob("ferrum_triton/**/*.py")
    }
    assert modules - set(HEIGHT) == set()


def test_imports_run_downwards():
    upwards = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in ROOT.glob("ferrum_triton/**/*.py")
        for name in imports(path)
        if name.split(".")[0] == "ferrum_triton"
        and HEIGHT[layer_of(name)] > HEIGHT[layer_of(".".join(path.relative_to(ROOT).with_suffix("").parts))]
    ]
    assert upwards == []


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [("ferrum_triton/kernels", {"torch", "mlx"}), ("metal_mlx", {"ferrum_triton", "torch", "triton"})],
)
def test_kernels_are_leaves(folder, forbidden):
    used = {name.split(".")[0] for path in (ROOT / folder).rglob("*.py") for name in imports(path)}
    assert used
    assert used & forbidden == set()


def run_without(blocked, code):
    prelude = f"import sys; sys.modules.update(dict.fromkeys({blocked!r}))\nimport ferrum_triton as ft\n"
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    done = subprocess.run(
        [sys.executable, "-c", prelude + code], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_package_imports_no_framework():
    code = "print([name for name in ('numpy', 'torch', 'triton', 'mlx') if name in sys.modules])"
    assert run_without([], code) == "[]"


@pytest.mark.parametrize("module", ["numpy", "torch", "mlx.core"])
def test_each_framework_works_with_the_others_blocked(module):
    package = module.split(".")[0]
    if not installed(package):
        pytest.skip(f"{package} is not installed")
    blocked = sorted({"torch", "triton", "mlx"} - {package})
    code = f"import {module} as xp; print(ft.sum(ft.softmax(xp.ones((3, 4)))).item())"
    assert run_without(blocked, code) == "3.0"


@pytest.mark.skipif(not installed("torch"), reason="torch is not installed")
def test_a_backend_that_is_not_installed_names_its_extra():
    code = (
        "import os, torch; os.environ['TRITON_INTERPRET'] = '1'\n"
        "try: ft.sum(torch.ones(3))\n"
        "except ft.BackendError as error: print(error)"
    )
    assert "'cuda' extra" in run_without(["triton"], code)
