"""Each patient's slides together, for the patients.csv of the tasks that judge whole slides."""

from collections.abc import Sequence
from dataclasses import dataclass

from raypath.store.flags import Reason, reasons_of
from raypath.store.ledger import SlideRecord
from raypath.store.patients import by_patient
from raypath.store.shards import Record
from raypath.words import count, some


@dataclass(frozen=True)
class PatientSlides:
    """`slides` are the results of those that did not fail. The patient is spelt as on the first."""

    patient_id: str
    cohort: str | None
    slides: Sequence[Record]
    failed: int

    @property
    def first_columns(self) -> Record:
        ids = {"patient_id": self.patient_id, "cohort": self.cohort}
        return ids | {"slides": len(self.slides), "slides_failed": self.failed}

    @property
    def reasons(self) -> list[str]:
        """Those of the slides. One that failed flags its patient too, since it may hold what the others do not."""
        reasons = list(dict.fromkeys(reason for slide in self.slides for reason in reasons_of(slide)))
        return [*reasons, Reason.SLIDE_FAILED] if self.failed else reasons


def slides_by_patient(slides: Sequence[Record], records: Sequence[SlideRecord]) -> list[PatientSlides]:
    """`records` are the ledger's, which alone know of the slides that failed."""
    failed = [record.columns for record in records if record.status == "failed"]
    results = by_patient(slides)
    patients = []
    for patient, rows in by_patient([*slides, *failed]).items():
        own = results.get(patient, [])
        patients.append(PatientSlides(rows[0]["patient_id"], rows[0].get("cohort"), own, len(rows) - len(own)))
    return patients


def without_patient_notes(slides: Sequence[Record]) -> list[str]:
    """Where other slides have a patient, an empty cell is likely a slip, and some patient's result lacks a slide."""
    unnamed = [slide["slide_id"] for slide in slides if not slide["patient_id"]]
    if len(unnamed) in (0, len(slides)):
        return []
    return [f"WARNING: patients.csv leaves out {count(len(unnamed), 'slide')} without a patient_id: {some(unnamed)}."]
