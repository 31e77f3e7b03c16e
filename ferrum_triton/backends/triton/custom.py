"""Loads the Triton source of a user's reduction."""

import functools
import hashlib
import linecache
from dataclasses import dataclass
from typing import Any

import triton.language as tl

from ...core.dtypes import DType
from ...kernels.monoids import Monoid, Reduction, unchanged
from ...trace.definition import Definition
from ...trace.triton_source import triton_source
from .launch import triton_dtype


@dataclass(frozen=True, repr=False)
class CustomReduction(Reduction):
    module: str = ""  # its name holds a digest of the whole source, which so enters the cache key


@functools.lru_cache(maxsize=1024)
def custom_reduction(definition: Definition, element: DType, floats: DType) -> Reduction:
    functions = definition.typed(element)
    module = _load(triton_source(functions, floats))
    monoid = Monoid(module["identity"], module["fold"], module["combine"], len(functions.fields))
    widened = triton_dtype(floats) if element.is_float else tl.int64
    return CustomReduction(widened, unchanged, monoid, module["finish"], module=module["__name__"])


@functools.cache
def _load(source: str) -> dict[str, Any]:
    """Triton names a function after its module, and reads its source as a traceback would."""
    name = f"ferrum_custom_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    filename = f"{name}.py"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    module: dict[str, Any] = {"__name__": name}
    exec(compile(source, filename, "exec"), module)
    return module
