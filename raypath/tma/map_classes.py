"""Tell a patient's id from the class that a map writes with it: `B19-1001 T` is a tumour core of B19-1001."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from raypath.tma.map_names import has_digit
from raypath.words import canonical

MOST_CLASSES = 12
_TUMOR = r"t|tu|tum|tumou?r|tumeur|tumore"
_NORMAL = r"n|norm|normal|normale"
_OTHERS = r"ca|cancer|carcinoma|adenoma|stroma|met|metastasis|ln|benign|other"
_CLASS = rf"(?:{_TUMOR}|{_NORMAL}|{_OTHERS})"
_CLASS_WORD = re.compile(rf"({_CLASS})[ _-]?\d?\.?", re.IGNORECASE)  # a digit numbers the replicate
_POSITION = re.compile(r"[A-Za-z]{1,2}-?\d{1,2} *[:\n]\s*(.+)", re.DOTALL)
_RUNNING_NUMBER = re.compile(r"#?\d{1,3}(?:[.):]? *\n|[.):] )\s*(?!(?:19|20)\d\d\b\D*$)(\S*\d{3}.*)", re.DOTALL)
_NAMED_BLOCK = r"(?:block|blk|bl\.) ?\w{1,3}"
_BLOCK = re.compile(rf"(?:block )?[A-F]\d{{1,2}}|{_NAMED_BLOCK}", re.IGNORECASE)  # the donor's paraffin block
_WITH_BLOCK = re.compile(rf"(?!(?:19|20)\d\d\s)(.*\d{{3}}.*?)\s+({_BLOCK.pattern})(\s.*|)", re.IGNORECASE | re.DOTALL)
_IN_BRACKETS = re.compile(r"(.*\d\S*?)\s*[(\[](.+)[)\]]")
_AFTER_SPACE = re.compile(r"(.*?\d[^\s,;]*)[\s,;:/|–-]*\s([^\W\d_]\D*(?:\d[a-z+]?)?(?:\+\d)?)")
_GRADE_OR_REPLICATE = re.compile(r"(.*\d\S*)\s+([1-5] ?\+ ?[1-5](?: ?= ?\d+)?|# ?\d)")  # `3+4`, `#2`
_ATTACHED = re.compile(r"(.*\d)([-_/.:,;]?)([^\W\d_]+(?:[-_]?\d)?)")
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u2060\ufeff\xad]")  # these come along with text pasted from other programs
_IN_FRONT = re.compile(rf"({_CLASS})[\s:_-]+(\S*\d\S*)", re.IGNORECASE)
_PART = re.compile(r"([A-Za-z]|[IVX]+)?\d{0,2}")  # such as the A or II of a specimen's part


@dataclass(frozen=True)
class Entry:
    """What one cell says. `note` is text after the id that is no class."""

    id: str
    label: str = ""
    note: str = ""

    def noting(self, text: str) -> "Entry":
        return replace(self, note=" ".join(filter(None, [self.note, text])))


def is_class_word(text: str) -> bool:
    return bool(_CLASS_WORD.fullmatch(text)) and not has_digit(text)


def are_blocks(texts: Collection[str]) -> bool:
    """`A1`, `A2` and `B4`, or `Block 2`. Without an `A`, such codes may be categories, as `B1` to `B5` are."""
    has_first = any(text[0] in "Aa" or re.fullmatch(_NAMED_BLOCK, text, re.IGNORECASE) for text in texts)
    return has_first and all(map(_BLOCK.fullmatch, texts))


def class_name(text: str) -> str:
    """`T` and `Tu 2` are `tumor`, and `N` is `normal`."""
    word = found[1] if (found := _CLASS_WORD.fullmatch(text)) else text
    for name, spellings in (("tumor", _TUMOR), ("normal", _NORMAL)):
        if re.fullmatch(spellings, word, re.IGNORECASE):
            return name
    return canonical(word)


def read_entries(cells: Iterable[str]) -> dict[str, Entry]:
    """By the text of each cell of one block. What looks like a class in one map may be part of an id in another."""
    texts = _without_positions(set(cells))
    texts, blocks = _without_blocks(texts)
    parts = {text: _split(text) for text in texts.values()}
    for find_classes in (_attached_classes, _leading_classes):
        found = find_classes([name for name, tail in parts.values() if not tail])
        parts |= {text: found[name] for text, (name, tail) in parts.items() if not tail and name in found}
    tails = {tail for _, tail in parts.values() if tail}
    classes = {tail for tail in tails if _is_class(tail, tails)}
    if len(set(map(class_name, classes))) > MOST_CLASSES:
        classes = {tail for tail in classes if _CLASS_WORD.fullmatch(tail)}
    entries = {
        text: Entry(name, class_name(tail)) if tail in classes else Entry(name, note=tail)
        for text, (name, tail) in parts.items()
    }
    return {cell: entries[text].noting(blocks.get(cell, "")) for cell, text in texts.items()}


def _without_positions(cells: set[str]) -> dict[str, str]:
    """Some maps repeat each cell's position in it, as in `A1: P17`, or count their cores, as in `7. B19-1001`."""
    found = {cell: _POSITION.fullmatch(cell) or _RUNNING_NUMBER.fullmatch(cell) for cell in cells}
    with_ids = [match for match in found.values() if match and re.search(r"\d\d", match[1])]
    is_the_style = 2 * len(with_ids) > len(cells)
    return {cell: match[1] if match and is_the_style else cell for cell, match in found.items()}


def _without_blocks(texts: dict[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """For each cell, its text less the donor block that stands after the id, and that block: `B19-1001 A2 T`."""
    matches = {cell: found for cell, text in texts.items() if (found := _WITH_BLOCK.fullmatch(text))}
    blocks = {cell: found[2] for cell, found in matches.items()}
    if not are_blocks(blocks.values()):
        return texts, {}
    return texts | {cell: found[1] + found[3] for cell, found in matches.items()}, blocks


def _split(text: str) -> tuple[str, str]:
    """The id, and what is set apart from it by a new line, brackets or a space."""
    first, *rest = (line.strip() for line in _INVISIBLE.sub("", text).splitlines() or [""])
    if has_digit(first) and any(rest):
        return first, " ".join(rest).strip(" ()[]")
    text = " ".join([first, *rest]).strip()
    found = _IN_BRACKETS.fullmatch(text) or _AFTER_SPACE.fullmatch(text) or _GRADE_OR_REPLICATE.fullmatch(text)
    return (found[1], found[2].strip()) if found else (text, "")


def _attached_classes(texts: list[str]) -> dict[str, tuple[str, str]]:
    """`1001T` and `1001N`. Beside `1001A` or `1001B`, a letter is more likely a part of the id."""
    matches = [found for found in map(_ATTACHED.fullmatch, texts) if found]
    classes = [found for found in matches if _CLASS_WORD.fullmatch(found[3])]
    if _are_one_set_of_classes(matches):
        classes = matches
    elif len(classes) < len(matches):
        classes = [found for found in classes if len(found[3]) > 2]
    return {found[0]: (found[1], found[3]) for found in classes}


def _are_one_set_of_classes(matches: list[re.Match[str]]) -> bool:
    """A lab's own words, as in `1001-TC`, `1001-IF` and `1001-N`: a few endings that recur, several to an id."""
    endings = {class_name(found[3]) for found in matches}
    ids = {found[1] for found in matches}
    if len(endings) > min(MOST_CLASSES, len(matches) / 2) or 2 * len(matches) < 3 * len(ids):
        return False
    if {ending.rstrip("0123456789_") for ending in endings} >= {"a", "b"}:
        return False
    return any(map(is_class_word, endings)) or not any(map(_PART.fullmatch, (found[3] for found in matches)))


def _leading_classes(texts: list[str]) -> dict[str, tuple[str, str]]:
    """`T-1001` and `N-1001`, if some id stands with two classes: `T-1001` alone may well be an id."""
    matches = [found for found in map(_IN_FRONT.fullmatch, texts) if found and len(found[2]) > 2]
    classes = defaultdict(set)
    for found in matches:
        classes[found[2]].add(class_name(found[1]))
    if all(len(names) == 1 for names in classes.values()):  # but in `Tumor B19-1001` the word is no part of the id
        matches = [found for found in matches if len(found[1]) > 3 and not found[2].isdigit()]
    return {found[0]: (found[2], found[1]) for found in matches}


def _is_class(tail: str, tails: set[str]) -> bool:
    """Single letters are classes in a map that has `T` or `N`, unless it counts `A`, `B` and so on."""
    if tail.startswith("#"):
        return False
    if not _PART.fullmatch(tail) or re.fullmatch(r"[Gg]\d", tail):
        return True
    letters = {one[0].upper() for one in tails if _PART.fullmatch(one)}
    return tail[0].isalpha() and bool(letters & {"T", "N"}) and not letters >= {"A", "B"}
