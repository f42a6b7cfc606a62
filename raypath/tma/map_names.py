"""What the text in a cell of a TMA map means: nothing, a control, or the number of a line."""

import re
from collections.abc import Sequence

MAX_LINES = 200

_BLANKS = frozenset({"", "x", "xx", "xxx", "×", "empty", "blank", "none", "gap", "na", "n/a", "#n/a", "no core"}) | {
    "?",
    "missing",
    "lost",
    "no tissue",
    "empty core",
}
_ROLES = frozenset({"control", "controls", "ctrl", "ctl", "marker", "orientation", "landmark", "fiducial"})
_TISSUES = frozenset(
    {"liver", "tonsil", "placenta", "kidney", "spleen", "appendix", "testis", "muscle", "brain", "pancreas", "ink"}
)
_FILLERS = frozenset({"pos", "neg", "positive", "negative", "normal", "tissue", "core", "spot"})


def is_blank(text: str) -> bool:
    return text.casefold().strip("-–—_./()[] ") in _BLANKS


def names_control(text: str) -> bool:
    """Whether this is a name like `Liver`, `ctrl 2` or `colon control`. `Oliver` and `Liver-0412` are ids."""
    words, numbers = set(re.findall(r"[^\W\d_]+", text.casefold())), re.findall(r"\d+", text)
    if len(numbers) > 1 or any(len(number) > 2 for number in numbers):
        return False
    if words & _ROLES:
        return not numbers or words <= _ROLES | _TISSUES | _FILLERS
    return bool(words & _TISSUES) and words <= _TISSUES | _FILLERS


def control_names(ids: Sequence[str]) -> set[str]:
    """The controls among the ids of one block. Where many are numbered like `Liver 7`, those are its patients."""
    names = {text for text in set(ids) if names_control(text)}
    numbered = {text for text in names if re.search(r"\d", text)}
    many = len(numbered) > 3 and sum(text in numbered for text in ids) > len(ids) / 4
    return names - numbered if many else names


def line_number(text: str) -> int | None:
    """The number of a line written as `3`, `03`, `3.0` or `C`; `AA` is 27."""
    if found := re.fullmatch(r"([0-9]{1,6})([.,]0*)?", text):
        return int(found[1])
    if re.fullmatch(r"[A-Za-z]{1,2}", text):
        return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(text.upper())))
    return None
