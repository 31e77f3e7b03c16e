"""The Metal source under kernels/, as the strings that MLX takes.

A kernel gets only the declarations that it uses, with no comments. Blank lines set a header's declarations
apart, and only there does a line after a blank one start in the first column.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

_FOLDER = Path(__file__).parent / "kernels"
_INCLUDE = re.compile(r'^#include "([\w.]+)"$', re.MULTILINE)
_WORD = re.compile(r"[A-Za-z_]\w*")
_NAME = re.compile(r"^(?:struct|union|using|#define) (\w+)|^METAL_FUNC\s[^(]*?(\w+)\((\w*)", re.M)
_EXPORTED = (
    "warp_reduce",
    "warp_reduce_sum",
    "warp_reduce_max",
    "block_reduce",
    "block_reduce_sum",
    "block_reduce_max",
    "block_reduce_softmax",
    "softmax_state",
    "softmax_combine",
    "softmax_logsumexp",
    "softmax_probability",
    "unravel",
    "strided_offset",
    "swizzle",
)


class _Declaration(NamedTuple):
    name: str
    tag: str | None  # the type of its first parameter. An overload is needed only if that is too
    text: str
    uses: frozenset[str]


def without_comments(source: str) -> str:
    return re.sub(r" *//.*", "", source)


@cache
def _read(file: str) -> str:
    return without_comments((_FOLDER / file).read_text(encoding="utf-8"))


@cache
def _declarations() -> tuple[_Declaration, ...]:
    """Those of every header, each after the headers that its own includes."""
    files: dict[str, None] = {}

    def visit(file: str) -> None:
        for included in _INCLUDE.findall(_read(file)):
            visit(included)
        files[file] = None

    for path in sorted(_FOLDER.glob("*.h")):
        visit(path.name)
    found = []
    for file in files:
        inside = _read(file).partition("namespace ferrum {")[2].rpartition("}")[0]
        for text in re.split(r"\n\n+(?=\S)", inside.strip()):
            named = _NAME.search(text)
            if named is None:
                raise ValueError(f"{file} has a declaration with no name that sources.py can find: {text}")
            found.append(_Declaration(named[1] or named[2], named[3], text, frozenset(_WORD.findall(text))))
    names = {declaration.name for declaration in found}
    return tuple(each if each.tag in names else each._replace(tag=None) for each in found)


def declarations_for(source: str, index_type: str) -> str:
    """The namespace `ferrum`, with all that `source` needs of it."""
    words = set(_WORD.findall(source))
    while True:
        needed = [each for each in _declarations() if each.name in words and (each.tag or each.name) in words]
        if all(each.uses <= words for each in needed):
            texts = "\n".join(each.text for each in needed)
            return f"namespace ferrum {{\nusing Index = {index_type};\n{texts}\n}}\n"
        words.update(*(each.uses for each in needed))


def body(file: str, words: Mapping[str, object]) -> str:
    """A .metal file, preprocessed. An `#if` tests one word, which is false unless `words` has it."""

    def lines(name: str) -> Iterator[str]:
        branches: list[list[bool]] = []  # the conditions so far of each open #if
        for line in _read(name).splitlines():
            directive, _, argument = line.partition(" ")
            if directive == "#if":
                branches.append([bool(words.get(argument))])
            elif directive in ("#elif", "#else"):
                branches[-1].append(not any(branches[-1]) and bool(not argument or words.get(argument)))
            elif directive == "#endif":
                branches.pop()
            elif all(conditions[-1] for conditions in branches):
                included = str(words.get(argument, argument.strip('"')))
                yield from lines(included) if directive == "#include" else [line]

    return _WORD.sub(lambda word: str(words.get(word[0], word[0])), "\n".join(lines(file)))


@cache
def header() -> str:
    """Our device functions, as the `header` argument of `mx.fast.metal_kernel`.

    It declares the names of `ferrum_triton.language`, which docs/kernels.md describes. All else is in the
    namespace `ferrum`.
    """
    exports = "".join(f"using ferrum::{name};\n" for name in _EXPORTED)
    return declarations_for(exports, "uint64_t") + exports
