"""A segmenter's patients.csv: each patient's biopsies together."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from raypath.recipes.schema import Recipe
from raypath.store.flags import Reason, flag_columns, reasons_of
from raypath.store.ledger import SlideRecord
from raypath.store.patients import Row, patient_of
from raypath.store.shards import Record
from raypath.tasks.segment.sizes import Sizes, size_columns


def patient_table(slides: Sequence[Record], records: Sequence[SlideRecord], recipe: Recipe) -> list[Record]:
    """`records` are the ledger's. A failed slide flags its patient, since it may hold what the others do not."""
    failed = [record for record in records if record.status == "failed"]
    by_patient = defaultdict(list)
    for slide in slides:
        by_patient[patient_of(slide)].append(slide)
    failures = Counter(patient_of(slide.columns) for slide in failed)
    named: list[Row] = [*slides, *(slide.columns for slide in failed)]
    first_rows = {patient_of(row): row for row in reversed(named)}

    rows = []
    for patient in sorted(filter(None, first_rows)):
        ids = {name: first_rows[patient].get(name) for name in ("patient_id", "cohort")}
        rows.append(ids | _findings(by_patient[patient], failures[patient], recipe))
    return rows


def _findings(slides: Sequence[Record], failed: int, recipe: Recipe) -> Record:
    reasons = [reason for slide in slides for reason in reasons_of(slide)]
    if failed:
        reasons.append(Reason.SLIDE_FAILED)
    measured = [sizes for slide in slides if (sizes := Sizes.of(slide, recipe))]
    is_whole = bool(slides) and len(measured) == len(slides)
    positive_slides = sum(slide["positive"] for slide in slides)
    return {
        "slides": len(slides),
        "slides_failed": failed,
        "slides_positive": positive_slides,
        "positive": positive_slides > 0 if slides else None,
        **flag_columns(dict.fromkeys(reasons)),
        **size_columns(Sizes.pooled(measured) if is_whole else None, recipe),
    }
