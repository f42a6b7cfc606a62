"""Matching the names that people type, and wording messages."""

import difflib
import re
import shlex
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

EXCLUDE = "exclude"
POSITIVE = "positive"  # the label or the call of a slide that holds a segmenter's target
_DASHES = re.compile(r"[‐-―−]")
_INVISIBLE = "Cf"  # Unicode's category of zero-width spaces, soft hyphens and direction marks
NEGATIVE = "negative"  # and of one that is free of it


def canonical(name: str) -> str:
    """One spelling for a header or a class, whatever its case and spacing: `G4 Cribriform` is `g4_cribriform`."""
    composed = unicodedata.normalize("NFC", name)  # macOS may write an accent as a character of its own
    spaced = re.sub(r"(?<=\w)-(?=\w)", " ", composed.casefold().replace("tumour", "tumor"))
    return "_".join(spaced.replace("_", " ").split())


@lru_cache(maxsize=1 << 17)
def plain(text: str) -> str:
    """One spelling for all that read the same: `P 01` and `p01` give `p01`."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    visible = (char for char in folded if not char.isspace() and unicodedata.category(char) != _INVISIBLE)
    return _DASHES.sub("-", "".join(visible))


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest of `known`, or lists them."""
    known = list(known)
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.5)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(known)}."


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[object], most: int = 5) -> str:
    """The first few of `names`, for a message."""
    first = [str(name) for name in islice(names, most + 1)]
    return ", ".join(first[:most]) + (", …" if len(first) > most else "")


def listed(items: Iterable[object], last: str = "and") -> str:
    """`a, b and c`."""
    *most, final = map(str, items)
    return f"{', '.join(most)} {last} {final}" if most else final


def command(*words: object) -> str:
    """A raypath command that can be pasted into a shell."""
    return shlex.join(["raypath", *map(str, words)])
