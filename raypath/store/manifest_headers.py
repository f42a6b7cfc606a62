"""A manifest's headers as people write them.

A header that can mean only one of raypath's columns is read as that. One that may mean one is refused, since as a free
column it would change the results without a word: tiles at another scale, or a patient on both sides of a split.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from raypath.errors import UsageError
from raypath.io.tables import HEADER_WITHIN, Row, header_names, read_table, readings

FREE_PREFIX = "note_"

# These are matched against a header's letters and digits alone.
_NUMBER = "(id|ids|identifier|no|nr|num|number|nummer|numero|code|key|ref|uid|pseudonym)"
_PATIENT = "(patient|patients|patienten|paciente|paziente|pat|subject|participant|donor|individual)"
_FILE = "(file|files|path|paths|filename|filepath|name)"
_MICRON = "(um|micron|microns|micrometer|micrometers|micrometre|micrometres)"
_PER_PIXEL = "(per)?(px|pix|pixel)"
_PIXEL_SIZE = "(pixelsize|pixelspacing|pixelwidth|spacing|resolution|scale)"

# For each column, its other spellings. Of two headers, the one that fits an earlier pattern is taken.
_SPELLINGS = {
    "path": [
        "(slide|image|scan|wsi|svs|full|file)?paths?",
        "(slide|image|scan|wsi|svs)?(files?|filenames?|filepath)",
        "images?|wsi",
    ],
    "slide_id": ["slide(ids|identifier)"],
    "patient_id": [f"{_PATIENT}{_NUMBER}?|{_NUMBER}{_PATIENT}", f"pid|mrn|pt{_NUMBER}", f"case{_NUMBER}?"],
    "cohort": ["cohort(s|id|name)|cohorte|kohorte"],
    "mpp": [
        f"(slide|scan)?mpp(in)?({_MICRON}({_PER_PIXEL})?)?|{_MICRON}{_PER_PIXEL}",
        f"{_PIXEL_SIZE}(in)?({_MICRON}({_PER_PIXEL})?|mpp)",
    ],
    "label": ["labels|(slide|class)label"],
    "expected_label": ["expected(labels?|class)|labelexpected"],
    "annotation": [f"annotations?{_FILE}?"],
    "map": [f"(tma)?maps?{_FILE}?"],
}
# These keep their own header too: for most jobs they are free columns, which a recipe's `label_column` may name.
_COPIED_SPELLINGS = {
    "block": [
        f"(tma|array|recipient|empfanger)(block|bloc|bloque|blocco)({_NUMBER}|name)?|(tma|array)({_NUMBER}|name)?",
        f"(block|blocks|bloc|bloque|blocco|blok)({_NUMBER}|name)?",
    ],
    "stain": [
        "(stains?|staining|farbung|faerbung|coloration|tincion|colorazione|kleuring)(name|type)?",
        "(ihc)?(marker|biomarker|antibody|antikorper|anticorps|antigen|stain)(name)?",
    ],
}
_DOUBTFUL = {
    "slide_id": f"slide({_NUMBER}|name|s)?",
    "patient_id": f".+(patient|subject|case){_NUMBER}|patient(id.+|name|barcode)|casesubmitterid",
    "mpp": f"mmp|mppp|mpps|mpp[xy]|{_MICRON}{_PER_PIXEL}[xy]|nm{_PER_PIXEL}",
    "expected_label": "expected",
    "annotation": f"(annot|annots|anno|geojson|xml|mask|masks){_FILE}?",
    "map": "mapp|mpa",
}
_TYPO_TARGETS = {
    "slide_id": ["slideid"],
    "patient_id": ["patient", "patientid", "patientno", "patientnumber"],
    "cohort": ["cohort"],
    "label": ["label"],
    "expected_label": ["expectedlabel"],
    "annotation": ["annotation", "annotations"],
}
_PLAIN_NUMBER = re.compile(r"\d*[.,]?\d+ *([µμun]m.*)?")  # a pixel's size, unlike `40x` or `high`
_OUTLINE_SUFFIXES = (".geojson", ".xml", ".ndpa", ".annotations")
_MAX_HEADER_LETTERS = 60


@dataclass(frozen=True)
class Header:
    """`name` is the canonical form of what was `typed`, and `letters` are its letters and digits."""

    typed: str
    name: str
    letters: str


def read_rows(path: Path) -> tuple[list[Row], list[str]]:
    """A manifest's rows, with raypath's columns under their own names, and notes. Raises UsageError."""
    headers = _find_header(path)
    exact = {header.name for header in headers} & _SPELLINGS.keys()
    others = [header for header in headers if header.name not in exact and not header.name.startswith(FREE_PREFIX)]
    renamed: dict[str, str] = {}
    for column in _SPELLINGS:
        if column in exact:
            continue
        spelling = _spelling_of(path, column, others)
        if spelling:
            renamed[spelling.name] = column
    rows = read_table(path, "path", renamed=renamed)
    present = exact | set(renamed.values())
    taken = []
    carried = []
    for header in others:
        if header.name in renamed:
            taken.append(f"'{header.typed}' as {renamed[header.name]}")
            continue
        near = _near_column(header, rows)
        if near in present:
            carried.append(f"'{header.typed}' beside {near}")
        elif near:
            unit = " in µm per pixel" if near == "mpp" else ""
            raise UsageError(
                f"{path}: the header '{header.typed}' looks like {near}, but is not. Rename it to {near} if it holds "
                f"that{unit}, or to {FREE_PREFIX}{header.name} to have it only "
                "carried into the results."
            )
    for column in _COPIED_SPELLINGS:
        spellings = _copied_spellings(column, headers)
        if any(header.name == column for header in headers):
            carried += [f"'{header.typed}' beside {column}" for header in spellings]
        elif spellings:
            rows = [replace(row, cells=row.cells | {column: row[spellings[0].name]}) for row in rows]
            taken.append(f"'{spellings[0].typed}' as {column}")
            carried += [f"'{header.typed}' beside {column}" for header in spellings[1:]]
    notes = [f"{path.name}: read the header {', '.join(taken)}."] if taken else []
    if carried:
        notes.append(f"{path.name}: only carried into the results, and not used: {', '.join(carried)}.")
    return rows, notes


def is_copied_spelling(name: str) -> bool:
    """Whether a column's name can mean `block` or `stain`."""
    return any(re.fullmatch(pattern, _letters(name)) for patterns in _COPIED_SPELLINGS.values() for pattern in patterns)


def _copied_spellings(column: str, headers: Sequence[Header]) -> list[Header]:
    """The other headers that mean this column, the likeliest first."""
    others = [header for header in headers if header.name != column]
    fitting = (header for pattern in _COPIED_SPELLINGS[column] for header in others if _fits(header, column, pattern))
    return list(dict.fromkeys(fitting))


def _find_header(path: Path) -> list[Header]:
    """The first row with `path`; else, of those with another spelling of it, the one most like a header."""
    best: list[Header] = []
    best_rank = (0, 0)
    for sheet in readings(path):
        for cells in islice(sheet.rows, HEADER_WITHIN):
            names = header_names(cells)
            headers = [Header(cell, name, _letters(cell)) for cell, name in zip(cells, names, strict=True) if name]
            if "path" in names:
                return headers
            columns = [_spelt_column(header) for header in headers]
            if "path" in columns:
                recognised = sum(column is not None for column in columns)
                rank = (recognised, len(headers))
                if rank > best_rank:
                    best = headers
                    best_rank = rank
    return best


def _letters(header: str) -> str:
    """Its letters and digits in lower case. `Patient #` and `Patient n°` both give `patientno`."""
    folded = unicodedata.normalize("NFKD", header).casefold()
    plain = folded.replace("μ", "u").replace("#", "no").replace("°", "o")
    return "".join(filter(str.isalnum, plain))[:_MAX_HEADER_LETTERS]


def _spelt_column(header: Header) -> str | None:
    for column, patterns in _SPELLINGS.items():
        if _fits(header, column, "|".join(patterns)):
            return column
    return None


def _fits(header: Header, column: str, pattern: str) -> bool:
    return header.letters == column.replace("_", "") or bool(re.fullmatch(pattern, header.letters))


def _spelling_of(path: Path, column: str, headers: Sequence[Header]) -> Header | None:
    for pattern in _SPELLINGS[column]:
        fitting = [header for header in headers if _fits(header, column, pattern)]
        if len(fitting) > 1:
            both = " and ".join(f"'{header.typed}'" for header in fitting[:2])
            raise UsageError(f"{path}: the headers {both} may each mean {column}. Rename the right one to {column}.")
        if fitting:
            return fitting[0]
    return None


def _near_column(header: Header, rows: Sequence[Row]) -> str | None:
    """The column that a header may have been meant as."""
    column = _spelt_column(header)
    if column:
        return column
    words = re.split(r"[\W_]+", header.name)
    if "mpp" in words:
        return "mpp"
    if re.match(_PIXEL_SIZE, header.letters) and any(_PLAIN_NUMBER.fullmatch(row[header.name]) for row in rows):
        return "mpp"
    if any(row[header.name].casefold().endswith(_OUTLINE_SUFFIXES) for row in rows):
        return "annotation"
    unbracketed = _letters(re.sub(r"[(\[].*", "", header.typed))  # as `label (final)` or `patient (anonymised)`
    for column, patterns in _SPELLINGS.items():
        pattern = "|".join([column.replace("_", ""), *patterns, _DOUBTFUL.get(column, column)])
        if any(re.fullmatch(pattern, letters) for letters in (header.letters, unbracketed)):
            return column
        if any(_one_slip_apart(unbracketed, target) for target in _TYPO_TARGETS.get(column, ())):
            return column
    return None


def _one_slip_apart(typed: str, meant: str) -> bool:
    """A letter added, dropped or changed, or two that are swapped."""
    while typed and meant and typed[0] == meant[0]:  # go to the first difference
        typed = typed[1:]
        meant = meant[1:]
    is_swapped = typed[:2] == meant[:2][::-1] and typed[2:] == meant[2:]
    is_changed = typed[1:] == meant[1:]
    is_added = typed[1:] == meant
    is_dropped = typed == meant[1:]
    return is_swapped or is_changed or is_added or is_dropped
