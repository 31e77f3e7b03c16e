"""Builds the runtime and the kernels with the clang inside the `ziglang` wheel, into a shared cache."""

import ctypes
import functools
import hashlib
import importlib.util
import os
import re
import subprocess
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "build" / "metal-emulator"

LANGUAGE = (
    *("-cl-std=clc++2021", "-cl-no-stdinc", "-nostdinc"),
    *(
        "-Xclang",
        "-cl-ext=-all,+cl_khr_fp16,+cles_khr_int64,+__opencl_c_int64,+__opencl_c_generic_address_space",
    ),
    *("-Wall", "-Wimplicit-float-conversion", "-Werror", "-Wno-unknown-attributes", "-Wno-unused"),
    "-Wno-pass-failed",
    "-Wpre-c++17-compat",  # Metal 3 is C++14
)
_CHECKS = (
    "-fsanitize=thread",
    *("-mllvm", "-tsan-instrument-read-before-write", "-mllvm", "-tsan-instrument-func-entry-exit=0"),
    "-ftrivial-auto-var-init=pattern",  # a local that was never set reads as NaN
    # The driver refuses the minimal runtime beside the thread sanitizer, though the compiler takes it.
    *("-Xclang", "-fsanitize=array-bounds,integer-divide-by-zero"),
    *("-Xclang", "-fsanitize-recover=array-bounds,integer-divide-by-zero"),
    *("-Xclang", "-fsanitize-minimal-runtime"),
)
_TARGET = ("--target=x86_64-linux-gnu", "-fPIC", "-fno-exceptions", "-fno-asynchronous-unwind-tables")


class CompileError(Exception):
    """Clang rejected a kernel."""


def _package_folder(name):
    return Path(next(iter(importlib.util.find_spec(name).submodule_search_locations)))


def mlx_include():
    return _package_folder("mlx") / "include"


def _zig(*arguments, source=None):
    command = [_package_folder("ziglang") / "zig", *arguments]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    if done.returncode:
        raise CompileError(done.stderr)
    return done.stdout


def clang(*arguments, source=None):
    return _zig("clang", f"-I{HERE / 'include'}", f"-I{mlx_include()}", *arguments, source=source)


@functools.cache
def _emulator_digest():
    """Changes with the emulator, the compiler and MLX."""
    own = [path for path in sorted(HERE.rglob("*")) if path.is_file() and path.parent.name != "__pycache__"]
    installed = [_package_folder("ziglang") / "zig", mlx_include() / "mlx/backend/metal/kernels/bf16.h"]
    parts = [*(path.read_text() for path in own), *(f"{path} {path.stat().st_mtime}" for path in installed)]
    return hashlib.sha256("".join(parts).encode()).hexdigest()


def _cached(suffix, key, build):
    """The file that `build(path)` makes. One process builds it while the others wait."""
    path = CACHE / (hashlib.sha256(repr((_emulator_digest(), key)).encode()).hexdigest()[:24] + suffix)
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                unfinished = path.with_suffix(f".{os.getpid()}.tmp")
                build(unfinished)
                unfinished.replace(path)
    return path


def _shared_library(path, *arguments, source=None):
    code = path.with_suffix(".o")
    clang(*_TARGET, *arguments, "-c", "-o", code, source=source)
    _zig("ld.lld", "-shared", "-Bsymbolic", "--threads=1", "-s", code, "-o", path)
    code.unlink()


@functools.cache
def runtime():
    def build(path):
        _shared_library(path, "-std=c++20", "-O2", "-fwrapv", "-nostdinc", "-fno-plt", HERE / "runtime.cpp")

    ctypes.CDLL("libm.so.6", ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(_cached(".so", "runtime", build)), ctypes.RTLD_GLOBAL)


def _check_pointers_name_a_space(source):
    """Metal rejects a pointer with no address space, which OpenCL takes as a generic one."""
    code = re.sub(r"//.*", "", source)
    own_types = re.findall(r"\b(?:struct|union|using|typename) (\w+)", code)
    types = "|".join({*own_types, r"u?int\d*(?:_t)?", r"b?float\d*(?:_t)?", "half", "bool"})
    while (shorter := re.sub(r"<[^<>;()]*>", "", code)) != code:
        code = shorter
    for declaration in re.findall(rf"\b(?:\w+ +)*(?:\w+::)*(?:{types})[*&] *\w*", code):
        if not {"device", "constant", "threadgroup", "thread"} & set(re.findall(r"\w+", declaration)):
            raise CompileError(f"'{declaration}' must name its address space")


@functools.cache
def compile_kernel(source, optimise, ieee):
    """A kernel's entry point. Unless `ieee`, it fuses within an expression, as Metal's safe mode does."""
    arithmetic = ("-mfma", "-mf16c", f"-ffp-contract={'off' if ieee else 'on'}")
    flags = (*LANGUAGE, *_CHECKS, *arithmetic, "-fno-plt", "-O1" if optimise else "-O0")

    def build(path):
        _check_pointers_name_a_space(source)
        _shared_library(path, "-x", "clcpp", *flags, "-include", "prelude.h", "-", source=source)

    runtime()
    return ctypes.CDLL(str(_cached(".so", (source, flags), build))).emulator_entry
