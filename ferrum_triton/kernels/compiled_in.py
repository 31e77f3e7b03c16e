"""Bundles of `@triton.jit` functions that a kernel takes as one constexpr."""

import hashlib
from dataclasses import dataclass, fields
from functools import cached_property

from ..core.sizes import pin_fields


@dataclass(frozen=True, repr=False)
class CompiledIn:
    """Triton keys its disk cache on `cache_key` and names functions by `repr`.

    Both must change with the source of every function in the bundle, or a stale kernel is served.
    """

    def __post_init__(self) -> None:
        pin_fields(self)

    @cached_property
    def cache_key(self) -> str:
        members = (getattr(self, field.name) for field in fields(self))
        parts = [getattr(member, "cache_key", None) or str(member) for member in members]
        return hashlib.sha256("/".join(parts).encode()).hexdigest()

    def __repr__(self) -> str:
        return f"{type(self).__name__}_{self.cache_key[:16]}"
