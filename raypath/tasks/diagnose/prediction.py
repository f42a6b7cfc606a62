"""Diagnose slides, and report on them."""

from collections import Counter
from collections.abc import Sequence

from raypath.drawing.calls import review_sentence
from raypath.models.bundle import Bundle
from raypath.recipes.schema import Recipe
from raypath.reports import plots
from raypath.reports.datasets import overlays, slide_table
from raypath.reports.page import Picture, Report, Section
from raypath.runtime.job import Job
from raypath.runtime.per_slide import for_each_slide, record_slides
from raypath.store.flags import Reason, flag_counts
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.store.output import Output
from raypath.store.shards import Record
from raypath.tasks.diagnose.features import Features, require_alike, require_encoder
from raypath.tasks.diagnose.results import patient_table, write_diagnoses
from raypath.tasks.diagnose.slide_work import plan_from_features, plan_from_pixels
from raypath.tasks.embedding.encoder import dataset_encoder
from raypath.tasks.embedding.slide_recipe import require_same_tiles
from raypath.tasks.problems import unlike_warning
from raypath.tasks.slide_patients import without_patient_notes
from raypath.tasks.task import Predictions, PredictOptions
from raypath.words import count


def predict_diagnoses(job: Job, bundle: Bundle, sources: Sequence[Source], options: PredictOptions) -> Predictions:
    """Raises UsageError for features that are not the model's."""
    has_encoder = bool(bundle.members[0].spec.kind)
    if options.datasets and options.datasets[0].job == "embed":
        job.notes += require_alike(Features.of_model(bundle), options.datasets)
        plan = plan_from_features(job.share(bundle))
    else:
        require_encoder(bundle)
        plan = plan_from_pixels(job.share(bundle), options.exact)
    for dataset in options.datasets:
        is_cut_from_slides = dataset.job == "tile" or (dataset_encoder(dataset) and not dataset.cores_folder)
        if is_cut_from_slides and has_encoder:
            require_same_tiles(dataset, bundle.recipe, "the model", ("size", "stride"))
    ledger = for_each_slide(job, sources, plan, "Diagnosing")
    predictions = gather_diagnoses(job.output, ledger, bundle.recipe)
    record_slides(job, ledger)
    job.notes += unlike_warning(predictions.rows) + without_patient_notes(predictions.rows)
    job.metrics |= _counts(predictions.rows, bundle.recipe)
    return predictions


def gather_diagnoses(output: Output, ledger: Ledger, recipe: Recipe) -> Predictions:
    """Write the tables of all the ledger's slides, and give their rows and report."""
    slides = sorted(ledger.rows(), key=lambda slide: slide["slide_id"])
    patients = patient_table(slides, ledger.slides(), recipe)
    write_diagnoses(output, slides, patients, recipe)
    return Predictions(slides, _report(slides, patients, ledger, recipe))


def _counts(slides: Sequence[Record], recipe: Recipe) -> Record:
    predicted = Counter(slide["predicted"] for slide in slides)
    return {"predicted": {name: predicted[name] for name in recipe.classes}} | flag_counts(slides)


def _report(slides: Sequence[Record], patients: Sequence[Record], ledger: Ledger, recipe: Recipe) -> Report:
    """Slides that need review come first, and then the least confident."""
    remarks = slide_table([slide for slide in ledger.slides() if slide.message], "Remarks")
    if not slides:
        return Report("Predictions", "No slide was diagnosed.", [remarks])
    counts = _counts(slides, recipe)
    ranked = sorted(slides, key=lambda slide: (not slide["needs_review"], slide["confidence"] or 0))
    columns = ["slide_id", "patient_id", "predicted", *(f"ps_{name}" for name in recipe.classes), "tiles", "reason"]
    chart = Picture(plots.bars(counts["predicted"], "Slides", "Classes"), "Slides by class.", "classes", anonymous=True)
    sections = [
        Section("Slides", pictures=[chart], rows=[{name: slide[name] for name in columns} for slide in ranked]),
        Section("Patients", rows=patients),
        remarks,
        overlays(ledger, {slide["slide_id"]: _caption(slide) for slide in ranked}),
    ]
    found = ", ".join(f"{number:,} {name}" for name, number in counts["predicted"].items())
    return Report(
        "Predictions", f"{count(len(slides), 'slide')} by class: {found}. {review_sentence(counts)}", sections
    )


def _caption(slide: Record) -> str:
    if not slide["predicted"]:
        return f"{Reason.NO_TISSUE}."
    flagged = f" ({slide['reason']})" if slide["reason"] else ""
    return f"{slide['predicted']}, {slide['confidence']:.3f}{flagged}."
