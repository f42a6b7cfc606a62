"""What a column of a pathologist's table measures, by its name and its cells; and the numbers that those stand for."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum

from raypath.errors import UsageError
from raypath.io.tables import Row
from raypath.tasks.ihc.replicates import marker_key
from raypath.words import plain


class Scale(StrEnum):
    H_SCORE = "h_score"
    PERCENT = "positive_percent"
    GRADE = "grade"  # 0, 1+, 2+, 3+
    COMPOSITE = "composite"  # Allred's and Remmele's sums and products, which only rank like an H-score

    @property
    def words(self) -> str:
        return _WORDS[self]

    @property
    def top(self) -> int:
        return _TOPS[self]

    @property
    def nearest_score(self) -> str:
        """The column of raypath's that is on this scale, or else that ranks like it."""
        return str(self if self is Scale.PERCENT else Scale.H_SCORE)


_WORDS = {
    Scale.H_SCORE: "H-score",
    Scale.PERCENT: "Positive cells (%)",
    Scale.GRADE: "Grade (0 to 3+)",
    Scale.COMPOSITE: "Allred score or IRS",
}
_TOPS = {Scale.H_SCORE: 300, Scale.PERCENT: 100, Scale.GRADE: 3, Scale.COMPOSITE: 12}
# These match a column's name, once its marker, its tissue and the words of no weight are gone, without spaces.
_NAMES = {
    Scale.H_SCORE: re.compile(r"h(isto)?score"),
    Scale.PERCENT: re.compile(r"percent(positive)?|positive(percent|share)|positivity(percent)?|(labell?ing)?index"),
    Scale.COMPOSITE: re.compile(r"(allred|irs|remmele)(score)?"),
}
_SAYS_NO_SCALE = re.compile(r"(intensity)?(score)?")
_SYNONYMS = {"pct": "percent", "percentage": "percent", "pos": "positive", "stained": "positive", "scores": "score"}
_NO_WEIGHT = re.compile(r"(pathologist|reader|rater|observer)s?\d*|manual|visual|true|ihc|mean|of|cells?|nuclei|[\ds]")
_TISSUES = ("tumor", "normal")
# So that a column of one marker is not taken for another's. Any marker that the results name is known too.
_USUAL_MARKERS = re.compile(r"er|pr|ar|her2|ki67|p\d\d|c[dk]\d+|pdl?1|egfr|pten|erg|mlh1|msh[26]|pms2")
_LONGEST_MARKER = 4  # words, as in `anti PD L1 22C3`

_NEGATIVE = ("neg", "negative")
_GRADES = {"+": 1, "++": 2, "+++": 3, "weak": 1, "moderate": 2, "strong": 3}
_NO_NUMBER = ("pos", "positive", "equivocal", "low", "high", "+/-", "±")  # a reading, which must not be dropped


@dataclass(frozen=True)
class Column:
    """`marker` and `tissue` are empty unless the name tells them. One that `is_plain` has no word that is not known."""

    name: str
    scale: Scale | None
    marker: str
    tissue: str
    is_plain: bool


def usual_key(marker: str) -> str:
    """As the words of a column's name give it, which have lost the slash of `CK5/6`."""
    return marker_key(marker).replace("/", "")


def column_named(name: str, markers: Collection[str]) -> Column:
    """`markers` are the `usual_key` of those in the results."""
    without_range = re.sub(r"\(?0[_–-](3\+?|100|300)\)?", " ", name)
    words = [_SYNONYMS.get(word, word) for word in re.findall(r"[^\W_]+", without_range.replace("%", " percent "))]
    marker, words = _without_marker(words, markers)
    tissue = next((word for word in words if word in _TISSUES), "")
    rest = "".join(word for word in words if word != tissue and not _NO_WEIGHT.fullmatch(word))
    if tissue and rest == "percent" and not marker:  # how much of the core is tumour
        return Column(name, Scale.PERCENT, marker, tissue, is_plain=False)
    for scale, pattern in _NAMES.items():
        if pattern.fullmatch(rest):
            return Column(name, scale, marker, tissue, is_plain=True)
    if (marker or rest) and _SAYS_NO_SCALE.fullmatch(rest):
        return Column(name, None, marker, tissue, is_plain=True)
    if re.search(r"(^|\s)h(isto)?\s?score", " ".join(words)):
        return Column(name, Scale.H_SCORE, marker, tissue, is_plain=False)
    return Column(name, Scale.PERCENT if "percent" in words else None, marker, tissue, is_plain=False)


def _without_marker(words: list[str], markers: Collection[str]) -> tuple[str, list[str]]:
    for length in range(_LONGEST_MARKER, 0, -1):
        for start in range(len(words) - length + 1):
            key = usual_key("".join(words[start : start + length]))
            if key in markers or _USUAL_MARKERS.fullmatch(key):
                return key, words[:start] + words[start + length :]
    return "", words


def has_percent_sign(row: Row, column: str) -> bool:
    return row[column].endswith("%") or column in row.percents


def scale_of(column: Column, rows: Sequence[Row]) -> Scale:
    """Where the name does not tell it, cells are percentages if they say so, and otherwise must be grades."""
    if column.scale:
        return column.scale
    return Scale.PERCENT if any(has_percent_sign(row, column.name) for row in rows) else Scale.GRADE


def read_scores(rows: Sequence[Row], column: str, scale: Scale) -> list[float | None]:
    """None for an empty cell, or a remark such as `no tumour`. Raises UsageError."""
    negative = set(_NEGATIVE)
    if any(set(row[column]) == {"+"} for row in rows):
        negative.add("-")  # elsewhere a dash means that there is no score
    return [0.0 if plain(row[column]) in negative else _score(row, column, scale) for row in rows]


def _score(row: Row, column: str, scale: Scale) -> float | None:
    text = plain(row[column])
    if scale is Scale.GRADE and text in _GRADES:
        return _GRADES[text]
    if not re.search(r"\d", text) and text not in (*_GRADES, *_NO_NUMBER):
        return None
    fits = scale is Scale.PERCENT or not has_percent_sign(row, column)
    number = re.fullmatch(r"(\d+[.,]?\d*|[.,]\d+)%?", text.strip("+") if scale is Scale.GRADE else text)
    if number and fits:
        value = float(number[1].replace(",", "."))
        if column in row.percents:
            value = round(100 * value, 10)
        if value <= scale.top and (scale is not Scale.GRADE or value.is_integer()):
            return value
    fix = f"Write one number from 0 to {scale.top}, or leave the cell empty."
    if scale is Scale.GRADE:
        fix = "Write 0, 1+, 2+ or 3+. If the column holds something else, name it h_score, positive_percent or allred."
    raise UsageError(f"{row.where}: {column} is '{row[column]}', which is not on the scale “{scale.words}”. {fix}")
