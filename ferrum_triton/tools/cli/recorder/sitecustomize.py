"""Python runs this as it starts, in the program that `ferrum-triton record` launched and in its children."""

import importlib.machinery
import importlib.util
import os
import sys


def _run_the_hidden_sitecustomize() -> None:
    here = os.path.dirname(__file__)
    spec = importlib.machinery.PathFinder.find_spec(__name__, [entry for entry in sys.path if entry != here])
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize" and "_FERRUM_RECORD" in os.environ:
    importlib.import_module("_ferrum_recorder").install(os.environ["_FERRUM_RECORD"])
    _run_the_hidden_sitecustomize()
