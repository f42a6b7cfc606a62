"""The classes that a core can be given: those of the run, and those named in the page."""

from collections.abc import Collection, Sequence

from raypath.drawing.colours import as_hex, class_colours
from raypath.errors import UsageError
from raypath.recipes.schema import UNCERTAIN
from raypath.words import EXCLUDE, canonical, nearest


def coloured(classes: Sequence[str]) -> list[tuple[str, str]]:
    """Each class with its colour, for the page."""
    return [(name, as_hex(colour)) for name, colour in class_colours(classes).items()]


def require_class(label: str | None, classes: Sequence[str]) -> None:
    """Raises UsageError for an answer's label that is none of these. An answer may have no label."""
    if label is not None and label not in classes:
        raise UsageError(f"'{label}' is not a class of this run. {nearest(label, classes)}")


class Classes:
    """A change renames the class `old` to `new`. Without `old` it adds a class, and without `new` it removes one."""

    def __init__(self, of_run: Sequence[str]) -> None:
        self._of_run = list(of_run)
        self._named: list[str] = []

    @property
    def names(self) -> list[str]:
        """In the order of their keys."""
        return [*self._of_run, *self.named]

    @property
    def named(self) -> list[str]:
        return [name for name in self._named if name not in self._of_run]

    def needed(self, old: str | None, new: str | None, in_use: Collection[str]) -> tuple[str | None, str | None] | None:
        """The change as it is to be recorded, or None if it is made already. Raises UsageError."""
        if new is not None:
            new = canonical(new)
            if new in ("", EXCLUDE, UNCERTAIN):
                raise UsageError(f"A class cannot be called '{new}'. Choose another name.")
        if old is None:
            return None if new is None or new in self.names else (None, new)
        if old in self._of_run:
            raise UsageError(f"{old} is a class of the recipe or of the input's labels, so the page cannot change it.")
        if old not in self._named or old == new:
            return None
        if new is None and old in in_use:
            raise UsageError(f"Some answers give {old}. Rename it, or give those cores another class first.")
        return old, new

    def change(self, old: str | None, new: str | None) -> None:
        """A renamed class keeps its key, unless it joins one that has the new name."""
        place = len(self._named)
        if old in self._named:
            place = self._named.index(old)
            del self._named[place]
        if new and new not in self._named:
            self._named.insert(place, new)
