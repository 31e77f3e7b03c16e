"""The part of `ferrum-triton record` that runs inside the program.

That Python may lack ferrum_triton, and must import no framework early, so this package uses the standard
library alone and waits for the program's own imports.
"""

import sys
from collections.abc import Callable
from typing import Any

from .log import Log
from .our_calls import OurCalls
from .torch_calls import TorchCalls

Watchers = dict[str, Callable[[Any], None]]


class _AfterImport:
    """An import hook that calls a watcher on its module, once that has been executed."""

    def __init__(self, watchers: Watchers) -> None:
        self._watchers = watchers

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._watchers:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                if module.__name__ in self._watchers:
                    self._watchers.pop(module.__name__)(module)

            spec.loader.exec_module = execute_and_watch
        return spec


def install(folder: str) -> None:
    log = Log(folder)
    sys.meta_path.insert(0, _AfterImport({"torch": TorchCalls(log).watch, **OurCalls(log).watchers()}))
