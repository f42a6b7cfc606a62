"""A segmenter's patients.csv: each patient's biopsies together."""

from collections.abc import Sequence

from raypath.recipes.schema import Recipe
from raypath.store.flags import flag_columns
from raypath.store.ledger import SlideRecord
from raypath.store.shards import Record
from raypath.tasks.segment.sizes import Sizes, size_columns
from raypath.tasks.slide_patients import PatientSlides, slides_by_patient


def patient_table(slides: Sequence[Record], records: Sequence[SlideRecord], recipe: Recipe) -> list[Record]:
    return [patient_row(patient, recipe) for patient in slides_by_patient(slides, records)]


def patient_row(patient: PatientSlides, recipe: Recipe) -> Record:
    slides = patient.slides
    measured = [sizes for slide in slides if (sizes := Sizes.of(slide, recipe))]
    is_whole = bool(slides) and len(measured) == len(slides)
    positive_slides = sum(slide["positive"] for slide in slides)
    return {
        **patient.first_columns,
        "slides_positive": positive_slides,
        "positive": positive_slides > 0 if slides else None,
        **flag_columns(patient.reasons),
        **size_columns(Sizes.pooled(measured) if is_whole else None, recipe),
    }
