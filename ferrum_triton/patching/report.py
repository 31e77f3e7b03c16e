"""What `ft.patch` did to a model."""

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .replacement import Replacement  # which imports torch


class PatchReport:
    """Print it to see what was replaced, and why the rest was left. It follows what later calls find.

    Attributes:
        replaced: our function, by "loss" or the name of a module.
        left: the reason, likewise.
    """

    def __init__(self, model: str, parts: Mapping[str, "Replacement | str"]) -> None:
        self._model, self._parts = model, parts

    @property
    def replaced(self) -> dict[str, str]:
        parts = self._parts.items()
        return {name: part.function for name, part in parts if not (isinstance(part, str) or part.obstacle)}

    @property
    def left(self) -> dict[str, str]:
        reasons = {
            name: part if isinstance(part, str) else part.obstacle for name, part in self._parts.items()
        }
        return {name: reason for name, reason in reasons.items() if reason}

    def undo(self) -> None:
        """Restores the model."""
        for part in self._parts.values():
            if not isinstance(part, str):
                part.undo()

    def __repr__(self) -> str:
        lines = [f"ferrum_triton's patch of {self._model}"]
        for line, parts in (("  replaced {} with {}", self.replaced), ("  left {}: {}", self.left)):
            groups = defaultdict(list)
            for name, text in parts.items():
                groups[text].append(name)
            for text, (first, *more) in groups.items():
                lines.append(line.format(f"{first} and {len(more)} more" if more else first, text))
        return "\n".join(lines)
