"""What a person's decision on a slide was made on. It holds for that scan, grid and map, and for no other."""

import re
from dataclasses import dataclass

from raypath.io.files import digest

_PART = re.compile(r"\s*\b(scan|map)=(\w+)", re.IGNORECASE)


@dataclass(frozen=True)
class Basis:
    """Short hashes. `map` is empty where the slide had none."""

    scan: str = ""
    map: str = ""

    @classmethod
    def of(cls, slide_digest: str, rows: int, columns: int, map_mark: str = "") -> "Basis":
        """The grid counts as a part of the scan, since cores are named by it."""
        return cls(digest([slide_digest, rows, columns])[:6], map_mark)

    def __str__(self) -> str:
        return " ".join(f"{name}={mark}" for name, mark in (("scan", self.scan), ("map", self.map)) if mark)

    def change_to(self, now: "Basis") -> str | None:
        """What is no longer as it was, in words; None if the decision holds."""
        if self.scan and self.scan != now.scan:
            return "another scan or grid"
        if self.map and now.map and self.map != now.map:
            return "another map"
        return None


def split_basis(text: str) -> tuple[Basis | None, str]:
    """The basis that `text` states, if any, and the rest of it."""
    marks = {name.lower(): mark.lower() for name, mark in _PART.findall(text)}
    return Basis(**marks) if marks else None, _PART.sub("", text).strip()
