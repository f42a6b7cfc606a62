"""What the text in a cell of a TMA map means: nothing, a control, or the number of a line."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

MAX_LINES = 200

# A word for a blank that is missing here is taken for a control, which gets no patient either.
_BLANKS = frozenset(
    {"", "x", "xx", "xxx", "×", "?", "na", "n/a", "n.a", "#n/a", "empty", "blank", "none", "gap", "space", "spacer"}
    | {"missing", "lost", "spare", "unused", "free", "vacant", "void", "not used", "empty core"}
    | {"no core", "no tissue", "no sample", "leer", "frei", "vide", "vuoto", "vacío", "vacio", "vazio", "leeg"}
)
_DITTOS = frozenset({"ditto", "dito", "dto", "do", "idem", "same", "as above"})
_ROLES = frozenset({"control", "controls", "ctrl", "ctl", "marker", "orientation", "landmark", "fiducial"})
# Only for maps whose ids are words too, so that nothing else tells a control.
_TISSUES = frozenset(
    {"liver", "tonsil", "placenta", "kidney", "spleen", "appendix", "testis", "muscle", "brain", "pancreas", "ink"}
)
_FILLERS = frozenset({"pos", "neg", "positive", "negative", "normal", "tissue", "core", "spot"})
_NUMBERED_WORD = re.compile(r"(\D*[^\W\d_]{3}\D*?)[ _-]*(\d{1,2})")
_MOST_NUMBERED_CONTROLS = 3  # `Control 1` to `Control 5` beside `Case 1` are the people of a case-control study


def is_blank(text: str) -> bool:
    return " ".join(text.casefold().split()).strip("-–—_./()[] ") in _BLANKS


def is_ditto(text: str) -> bool:
    """Whether this may stand for the id beside it."""
    return text.casefold().rstrip(".") in _DITTOS or not any(character.isalnum() for character in text)


def shape(text: str) -> str:
    """What ids of one style have in common: `B19-1001` gives `a9-9`."""
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", text))


def has_digit(text: str) -> bool:
    return any(character.isdigit() for character in text)


def names_control(text: str) -> bool:
    """Whether this is a name like `Liver`, `ctrl 2` or `colon control`. `Oliver` and `Liver-0412` are ids."""
    words, numbers = _words(text), re.findall(r"\d+", text)
    if len(numbers) > 1 or any(len(number) > 2 for number in numbers):
        return False
    if words & _ROLES:
        return not numbers or words <= _ROLES | _TISSUES | _FILLERS
    return bool(words & _TISSUES) and words <= _TISSUES | _FILLERS


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", text.casefold()))


def control_names(cells: Sequence[str]) -> set[str]:
    """The controls among the cells of one block: those that differ from its ids as a tissue's name does.

    Among `B19-1001` and the like, `Leber` and `Leber 2` are controls and `EXT 17` is a patient. Among `Colon 1` and
    `Lung 1`, `Liver 1` is a patient.
    """
    names = set(cells)
    numbered = {text for text in names if has_digit(text)}
    if 2 * len(numbered) < len(names) and 2 * sum(text in numbered for text in cells) < len(cells):
        return {text for text in names if names_control(text)}
    series = defaultdict(list)
    for text in numbered:
        if found := _NUMBERED_WORD.fullmatch(text):
            series[found[1].casefold().strip(" _-")].append((int(found[2]), text))
    usual = Counter(map(shape, numbered)).most_common(1)[0][0] if numbered else ""
    controls = {text for text in names - numbered if not is_ditto(text)}
    for members in series.values():
        numbers, texts = zip(*sorted(members), strict=True)
        if len(texts) == len(numbered):
            continue
        if shape(texts[0]) == usual:
            has_role = bool(_words(texts[0]) & _ROLES)
            is_control = (
                len(texts) <= _MOST_NUMBERED_CONTROLS and (has_role or len(series) < 3) and names_control(texts[0])
            )
        else:
            is_control = names_control(texts[0]) or (numbers[0] == 1 and len(texts) <= _MOST_NUMBERED_CONTROLS)
        controls |= set(texts) if is_control else set()
    return controls


def line_number(text: str) -> int | None:
    """The number of a line written as `3`, `03`, `3.0` or `C`; `AA` is 27."""
    if found := re.fullmatch(r"([0-9]{1,6})([.,]0*)?", text):
        return int(found[1])
    if re.fullmatch(r"[A-Za-z]{1,2}", text):
        return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(text.upper())))
    return None
