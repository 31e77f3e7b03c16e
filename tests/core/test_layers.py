"""Imports run one way, and no framework is needed that the caller does not use."""

import ast
import graphlib
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ..targets import installed

ROOT = Path(__file__).parents[2]

# From the bottom up. A module may import its own layer and those below.
LAYERS = [
    {"layout", "core", "trace", "math"},
    {"arrays", "kernels", "language"},
    {"backends"},
    {"runtime"},
    {"integrations"},
    {"ops"},
    {"explanation", "dropin", "patching", "torch_ops", "_moved"},
    {"__init__", "tools", "__main__"},
]
HEIGHT = {name: height for height, layer in enumerate(LAYERS) for name in layer}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


SOURCES = {module_name(path): path for path in ROOT.glob("ferrum_triton/**/*.py")}


def imports(path):
    """The full name of everything that a file imports, anywhere in it."""
    package = ".".join(path.relative_to(ROOT).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def our_imports(module):
    """The modules of the package that one imports, or imports a name from."""
    names = (name if name in SOURCES else name.rpartition(".")[0] for name in imports(SOURCES[module]))
    return {name for name in names if name in SOURCES}


def height_of(module):
    return HEIGHT[[*module.split("."), "__init__"][1]]


def test_imports_run_downwards():
    pairs = ((module, other) for module in SOURCES for other in our_imports(module))
    assert [pair for pair in pairs if height_of(pair[1]) > height_of(pair[0])] == []


def test_no_import_runs_in_a_circle():
    order = graphlib.TopologicalSorter({module: our_imports(module) for module in SOURCES}).static_order()
    assert set(order) == set(SOURCES)


def test_no_import_of_ours_hides_in_a_string():
    hidden = re.compile(r"""import_module\(f?["'](\.|ferrum_triton)|__import__""")
    assert [module for module, path in SOURCES.items() if hidden.search(path.read_text())] == []


@pytest.mark.parametrize(
    ("home", "private"),
    [
        (
            "arrays.torch_private",
            r"\b(torch|forward_ad)(\.\w+)*\._[A-Za-z]|\._(is_view|is_zerotensor|local_tensor)",
        ),
        (
            "kernels.triton_private",
            r"\b(triton|tl|core|interpreter)(\.\w+)*\._[a-z]|_semantic|_generator|make_ir",
        ),
    ],
)
def test_private_names_of_other_libraries_have_one_home(home, private):
    """The recorder runs in a program that may lack our package, so it cannot share one."""
    users = {module for module, path in SOURCES.items() if re.search(private, path.read_text())}
    assert {module for module in users if ".recorder." not in module} == {f"ferrum_triton.{home}"}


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
