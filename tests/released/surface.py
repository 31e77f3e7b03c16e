"""Describes the public surface as plain data."""

import importlib
import inspect
import re
import runpy
import sys
from contextlib import redirect_stdout
from io import StringIO
from unittest import mock

import pytest

_NOT_CONSTRUCTED = ("Explanation", "Reduction", "TakeoverReport")  # users get these from our functions


def _default(value):
    """1 and 1.0 are one default."""
    return repr(float(value)) if type(value) in (int, float) else repr(value)


def parameters(function):
    """Each as "kind name" or "kind name=default"."""
    found = inspect.signature(getattr(function, "fn", function)).parameters.values()  # `fn` of a Triton one
    return [
        f"{each.kind.name} {each.name}" + ("" if each.default is each.empty else f"={_default(each.default)}")
        for each in found
    ]


def _members(name, cls):
    found = {name: []}
    if issubclass(cls, Exception):
        return found | {f"{name} is {base.__name__}": [] for base in cls.__mro__[1:]}
    if name not in _NOT_CONSTRUCTED:
        found[name] = parameters(cls)
    fields = [field for base in cls.__mro__ for field in inspect.get_annotations(base)]
    for member in {*dir(cls), *fields}:
        value = inspect.getattr_static(cls, member, None)
        if inspect.isfunction(value) and (member[0] != "_" or member == "__call__"):
            found[f"{name}.{member}"] = parameters(value)[1:]
        elif member[0] != "_":
            found[f"{name}.{member}"] = []
    return found


def names_of(module_name):
    """The parameters of each public function, class and method."""
    module, found = importlib.import_module(module_name), {}
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isclass(value):
            found |= _members(name, value)
        else:
            found[name] = parameters(value) if callable(value) else []
    return found


def command_line(*arguments):
    """What `python -m ferrum_triton` prints. It must succeed."""
    with (
        mock.patch.object(sys, "argv", ["ferrum-triton", *arguments]),
        redirect_stdout(StringIO()) as printed,
        pytest.raises(SystemExit) as ending,
    ):
        runpy.run_module("ferrum_triton", run_name="__main__")
    assert not ending.value.code, printed.getvalue()
    return printed.getvalue()


def flags_of(*command):
    options = command_line(*command, "--help").partition("Options:")[2]
    spellings = re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", options, re.MULTILINE)
    return sorted(flag for line in spellings for flag in line.split(", "))
