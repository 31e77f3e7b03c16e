"""Makes Metal source short. MLX copies a kernel's source on every call, and hashes it on every dispatch."""

import re
from collections import Counter
from functools import cache
from itertools import chain, count
from string import ascii_letters

# The words that mean something to Metal, with all that `metal::` leads. Any other is ours to rename.
_RESERVED = re.compile(
    r"metal::.*|u?(char|short|int|long)(\d+_t|\d)?|b?(float|half)(\d+_t|\d)?|\w+_cast|[xyzw]|as_type|_Pragma"
    r"|INFINITY|NAN|METAL_FUNC|device|constant|thread|threadgroup|namespace|using|template|typename|struct|union"
    r"|enum|static|const|constexpr|auto|void|bool|true|false|if|else|for|while|break|continue|return|operator"
    r"|this|sizeof|decltype|static_assert"
)
_TOKEN = re.compile(r'"[^"]*"|#\w+|\d[\w.]*|(metal(?:::\w+)+|\w+)')


def compact(source: str) -> str:
    """Without the spaces that mean nothing. Each statement keeps a line, by which errors are reported."""

    def squeeze(code: str) -> str:
        code = re.sub(r"(?<=[-+&|<>/*]) (?=[-+&|*])", "\0", " ".join(code.split()))  # these would join up
        code = re.sub(r" ?([^\w ]) ?", r"\1", code)
        return re.sub(r";(?![^()]*\))(}*;?)", ";\\1\n", code).replace("\0", " ").strip()

    pieces = re.split(r"^(#.*)$", source.replace("\\\n", ""), flags=re.MULTILINE)
    lines = (" ".join(piece.split()) if piece.startswith("#") else squeeze(piece) for piece in pieces)
    return "".join(f"{line}\n" for line in lines if line)


@cache
def shorten(header: str, body: str, parameters: frozenset[str]) -> tuple[str, str]:
    """The same code with short names: our own are replaced, and frequent words of Metal's become macros."""
    counts = Counter(filter(None, _TOKEN.findall(header + body)))
    short = chain(ascii_letters, (f"{letter}{number}" for number in count() for letter in ascii_letters))
    free = (name for name in short if name not in parameters and not _RESERVED.fullmatch(name))
    names, macros = {}, ""
    for word, uses in counts.most_common():
        reserved = _RESERVED.fullmatch(word)
        if word in parameters or (reserved and uses * (len(word) - 2) < len(f"#define a0 {word}\n")):
            continue
        names[word] = next(free)
        macros += f"#define {names[word]} {word}\n" if reserved else ""

    def renamed(code: str) -> str:
        return _TOKEN.sub(lambda token: names.get(token[0], token[0]), code)

    return macros + renamed(header), renamed(body)
