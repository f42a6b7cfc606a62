"""Which core or slide a result is of, and whose it is."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeVar

from raypath.store.patients import Patient, may_be_one, patient_of


@dataclass(frozen=True)
class Truth:
    """What the truth says of one sample. A slide has no label: its truth is an annotation file."""

    label: str = ""
    patient_id: str | None = None
    cohort: str | None = None

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Truth":
        return cls(row.get("label", ""), row.get("patient_id"), row.get("cohort"))


@dataclass(frozen=True)
class Identity:
    """`sample_id` is a core's id, or a slide's. A table made by another program may name no slide."""

    sample_id: str
    slide_id: str = ""
    patient_id: str | None = None
    cohort: str | None = None

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Identity":
        slide_id = row.get("slide_id") or ""
        return cls(row.get("core_id") or slide_id, slide_id, row.get("patient_id"), row.get("cohort"))

    @cached_property
    def patient(self) -> Patient | None:
        return patient_of(self.patient_columns())

    def patient_columns(self) -> dict[str, str | None]:
        """The patient as a table's row holds it."""
        return {"patient_id": self.patient_id, "cohort": self.cohort}

    def knows_patient(self, truth: Truth) -> bool:
        """Whether this names a patient, and the truth names the same one or none."""
        if not self.patient_id or not self.patient:
            return False
        return not truth.patient_id or may_be_one(self.patient_id, truth.patient_id)

    def completed_by(self, truth: Truth) -> "Identity":
        """With the truth's patient and cohort. Where both name the same patient, this one's spelling stays."""
        patient_id = self.patient_id
        if truth.patient_id and not self.knows_patient(truth):
            patient_id = truth.patient_id
        return Identity(self.sample_id, self.slide_id, patient_id, truth.cohort or self.cohort)


class _HasIdentity(Protocol):
    @property
    def identity(self) -> Identity: ...


Scored = TypeVar("Scored", bound=_HasIdentity)


def by_cohort(samples: Iterable[Scored]) -> dict[str, list[Scored]]:
    """In the order of the cohorts' names. Samples without one are left out."""
    found = defaultdict(list)
    for sample in samples:
        if sample.identity.cohort:
            found[sample.identity.cohort].append(sample)
    return dict(sorted(found.items()))
