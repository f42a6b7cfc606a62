"""Slides' diagnoses as laboratories write them, and the classes that they make."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from raypath.errors import UsageError
from raypath.store.labels import Labels, read_labels
from raypath.store.shards import Record
from raypath.store.slide_ids import SlideIds
from raypath.words import EXCLUDE, NEGATIVE

# The names of a class that is only the absence of the others.
ABSENCES = (NEGATIVE, "neg", "normal", "benign", "healthy", "none", "absent", "no", "false", "0")
_NO_LABEL = ("na", "n/a", "#n/a", "nan", "null", "-", "?")
_FAILED_FORMULA = re.compile(r"#.+[!?]")  # such as #REF!
_WHOLE_NUMBER = re.compile(r"0*(\d+)([.,]0+)?")  # a spreadsheet turns 3 into 3.0
_GRADE = re.compile(r"(?P<word>\D*)(?P<number>\d+(\.\d+)?)\+?")  # such as 3, g3, isup_3 or 3+


def tidy_label(label: str) -> str:
    """One spelling for a grade. Empty where the cell only says that there is no diagnosis."""
    number = _WHOLE_NUMBER.fullmatch(label)
    if number:
        return number[1]
    return "" if label in _NO_LABEL or _FAILED_FORMULA.fullmatch(label) else label


def read_slide_labels(path: Path, column: str, slides: Sequence[Record]) -> Labels:
    """As `read_labels`, by the ids of `slides`. A table may also name a slide by its file. Raises UsageError."""
    slide_ids = SlideIds(slide["slide_id"] for slide in slides)
    labels: Labels = {}
    for name, given in read_labels(path, column, slides, "slide").items():
        label = tidy_label(given["label"])
        if not label:
            continue
        slide_id = slide_ids.meant_by(name)
        first = labels.setdefault(slide_id, given | {"label": label})["label"]
        if first != label:
            raise UsageError(f"{path}: slide {slide_id} stands twice, as '{first}' and as '{label}'. Keep one.")
    if not labels:
        raise UsageError(f"{path} holds no labels. Fill in its {column} column.")
    return labels


def classes_of(labels: Iterable[str]) -> list[str]:
    """Grades from the lowest. Other classes by name, after any that means absence."""
    names = set(labels) - {EXCLUDE}
    if are_grades(names):
        return sorted(names, key=_grade)
    return sorted(names, key=lambda name: (name not in ABSENCES, name))


def are_grades(names: Collection[str]) -> bool:
    """Whether they differ only in a number, apart from one such as `benign`, which is then the lowest."""
    graded = [_GRADE.fullmatch(name) for name in names if name not in ABSENCES or name == "0"]
    words = {found["word"] if found else None for found in graded}
    return len(graded) >= max(2, len(names) - 1) and len(words) == 1 and None not in words


def _grade(name: str) -> float:
    found = _GRADE.fullmatch(name)
    return float(found["number"]) if found else -1
