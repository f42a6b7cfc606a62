"""Who counts as one patient: the one definition for splits, the leak guard, intervals and tables.

Ids that differ only in case, spaces or Unicode form *are* one patient. Ids that differ in leading zeros, a trailing
`.0`, punctuation or accents, or that stand in two cohorts, *may be* one: tables keep them apart, but no split does.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from raypath.words import count, plain, some

Row = Mapping[str, Any]
AnyRow = TypeVar("AnyRow", bound=Row)


class Patient(NamedTuple):
    """Both in their `plain` spelling. `cohort` is empty where none is stated."""

    id: str
    cohort: str


def patient_of(row: Row) -> Patient | None:
    """From the row's `patient_id` and `cohort`."""
    patient_id = plain(row.get("patient_id") or "")
    return Patient(patient_id, plain(row.get("cohort") or "")) if patient_id else None


def by_patient(rows: Iterable[AnyRow]) -> dict[Patient, list[AnyRow]]:
    """In the order of every table of patients: by cohort, and then by id. Rows without a patient are left out."""
    found = defaultdict(list)
    for row in rows:
        patient = patient_of(row)
        if patient:
            found[patient].append(row)
    return {patient: found[patient] for patient in sorted(found, key=lambda patient: (patient.cohort, patient.id))}


@lru_cache(maxsize=1 << 17)
def skeletons(patient_id: str) -> frozenset[str]:
    """What is left of a `plain` id after the changes that typing and spreadsheets make. Ids that share one may be one.

    There are two, since `19-001` may have lost its dash (`19001`) or its zeros (`19-1`).
    """
    decomposed = unicodedata.normalize("NFD", patient_id)
    unaccented = "".join(char for char in decomposed if not unicodedata.combining(char))
    whole = re.sub(r"(?<=\d)[.,]0+$", "", unaccented)  # a spreadsheet turns 17 into 17.0
    joined = re.sub(r"[\W_]+", "", whole)
    return frozenset("/".join(words_and_numbers(text)) or patient_id for text in (whole, joined))


def words_and_numbers(text: str) -> list[str]:
    """The words and numbers of an id, each number without its leading zeros."""
    return [part.lstrip("0") or "0" for part in re.findall(r"\d+|[^\W\d_]+", text)]


def may_be_one(first: str, second: str) -> bool:
    """Of two ids as they were typed."""
    return not skeletons(plain(first)).isdisjoint(skeletons(plain(second)))


def patient_names(rows: Iterable[Row]) -> dict[Patient, str]:
    """What tables call each patient: the id as it is first spelt, after its cohort where it stands in several."""
    first: dict[Patient, Row] = {}
    for row in rows:
        patient = patient_of(row)
        if patient:
            first.setdefault(patient, row)
    cohorts = defaultdict(set)
    for patient in first:
        cohorts[patient.id].add(patient.cohort)
    names = {}
    for patient, row in first.items():
        if len(cohorts[patient.id]) > 1:
            names[patient] = f"{row.get('cohort') or ''}/{row['patient_id']}"
        else:
            names[patient] = row["patient_id"]
    return names


def lookalikes(patients: Iterable[Patient]) -> list[list[Patient]]:
    """The groups of two or more patients who may be one."""
    sharing = defaultdict(set)
    for patient in patients:
        for skeleton in skeletons(patient.id):
            sharing[skeleton].add(patient)
    groups = {frozenset(group) for group in sharing.values() if len(group) > 1}
    return sorted(sorted(group) for group in groups)


def lookalike_notes(rows: Iterable[Row]) -> list[str]:
    names = patient_names(rows)
    groups = [" = ".join(names[patient] for patient in group) for group in lookalikes(names)]
    if not groups:
        return []
    return [
        f"{count(len(groups), 'group')} of patient ids may each be one patient: {some(groups)}. Tables keep them "
        "apart, but no split does. Spell them alike if they are one, and give them clearly different ids if not."
    ]
