"""Segment slides, from their files or from a dataset."""

from collections.abc import Sequence

from raypath.models.bundle import Bundle
from raypath.recipes.schema import Recipe
from raypath.recipes.tumor import tumor_classes
from raypath.runtime.job import Job
from raypath.runtime.per_slide import for_each_slide, record_slides
from raypath.store.flags import Reason, is_flagged
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.store.output import Output
from raypath.store.shards import Record
from raypath.tasks.problems import unlike_warning
from raypath.tasks.segment.patients import patient_table
from raypath.tasks.segment.plans import plan_segmenting
from raypath.tasks.segment.prediction_report import call_counts, segments_report
from raypath.tasks.segment.results import write_segments
from raypath.tasks.slide_patients import without_patient_notes
from raypath.tasks.task import Predictions
from raypath.words import count, some


def predict_regions(job: Job, bundle: Bundle, sources: Sequence[Source], exact: bool) -> Predictions:
    """Write each slide's files and the tables of all into the job's folder."""
    ledger, predictions = segment_slides(job, job.share(bundle), sources, "Segmenting", job.output, exact)
    record_slides(job, ledger)
    job.notes += _warnings(predictions.rows) + without_patient_notes(predictions.rows) + _share_notes(bundle.recipe)
    job.metrics |= call_counts(predictions.rows)
    return predictions


def segment_slides(
    job: Job, bundle: Bundle, sources: Sequence[Source], doing: str, output: Output, exact: bool = False
) -> tuple[Ledger, Predictions]:
    """Write each slide's files, and the tables of all, into `output`. Gives its ledger, and the rows by slide id."""
    ledger = for_each_slide(job, sources, plan_segmenting(bundle, exact), doing, output)
    slides = sorted(ledger.rows(), key=lambda slide: slide["slide_id"])
    patients = patient_table(slides, ledger.slides(), bundle.recipe)
    write_segments(output, slides, patients, bundle.recipe)
    job.run["cutoffs"] = bundle.cutoffs
    return ledger, Predictions(slides, segments_report(slides, patients, ledger, bundle.recipe))


def _share_notes(recipe: Recipe) -> list[str]:
    if len(recipe.classes) == 2 or recipe.tumor_classes is not None or tumor_classes(recipe):
        return []
    return [
        f"share_of_tumor is empty, since the names do not say which classes are tumour. If {recipe.target} is a part "
        f"of the tumour, run this again with --set 'tumor_classes=[{recipe.target}, …]'."
    ]


def _warnings(slides: Sequence[Record]) -> list[str]:
    empty = [slide["slide_id"] for slide in slides if is_flagged(slide, Reason.NO_TISSUE)]
    notes = unlike_warning(slides)
    if empty:
        which = count(len(empty), "slide")
        notes.append(f"No tissue was found in {which}, whose score of 0 means nothing: {some(empty)}.")
    return notes
