"""A routine, made once for all the sizes at which planning would take the same branches.

The templates of a family of calls form a tree. Each either fits the sizes, or says at which branch they part
from it, and that leads to the next. So a call gets the launches that planning it afresh would give it,
whatever was called before.
"""

import hashlib
import marshal
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from ..backends.interface import Launches
from ..core.sizes import SCOPE, Notes

# Plans a call whose sizes are these. It gives the launches, and the numbers that they need.
Planner = Callable[[Sequence[Any]], tuple[Launches, Any]]


class Template:
    def __init__(self, code: bytes, launches: Launches) -> None:
        self.code, self.launches = code, launches
        self.name = hashlib.sha256(code).hexdigest()
        scope: dict[str, Any] = dict(SCOPE)
        exec(marshal.loads(code), scope)
        self.resize: Callable[..., tuple[Any, Hashable]] = scope["resize"]
        self.next: dict[Hashable, Template] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Template, (self.code, self.launches)


class Store(Protocol):
    """Keeps a family's templates for other processes, each under its place in the tree."""

    def load(self, place: str) -> Template | None: ...

    def save(self, place: str, template: Template) -> None: ...


class Tree:
    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._root: dict[Hashable, Template] = {}
        self._latest: Template | None = None

    def fit(self, sizes: Sequence[int], plan: Planner) -> tuple[Launches, Any]:
        """The launches, and the numbers that it needs at these sizes."""
        template = self._latest  # programs tend to move from a shape to its neighbour
        if template is not None and (numbers := template.resize(*sizes)[0]) is not None:
            return template.launches, numbers
        branches = self._root
        parent, parting, numbers = "", None, None
        while numbers is None:
            template = branches.get(parting)
            if template is None:
                template = branches[parting] = self._make(f"{parent} {parting}", sizes, plan)
            numbers, parting = template.resize(*sizes)
            parent, branches = template.name, template.next
        self._latest = template
        assert template is not None
        return template.launches, numbers

    def _make(self, place: str, sizes: Sequence[int], plan: Planner) -> Template:
        template = self._store.load(place) if self._store else None
        if not isinstance(template, Template):
            notes = Notes(sizes)
            launches, numbers = plan(notes.given)
            template = Template(marshal.dumps(compile(notes.source(numbers), "<sizes>", "exec")), launches)
            if self._store:
                self._store.save(place, template)
        return template
