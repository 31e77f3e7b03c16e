"""NumPy has no transforms, so a function is only ever evaluated."""

from types import ModuleType
from typing import cast

import numpy as np

from ..core.call import Operands
from . import rules
from .array_namespace import ArrayNamespace
from .function import Arrays, Function, Inputs, Namespace


class NumPyNamespace(ArrayNamespace):
    lib: ModuleType = np


_XP = cast(Namespace, NumPyNamespace())  # it lacks what only derivatives use


def is_plain(operands: Operands) -> bool:
    return True


def call(function: Function, inputs: Inputs) -> Arrays:
    with np.errstate(all="ignore"):
        return rules.evaluate(_XP, function, inputs)
