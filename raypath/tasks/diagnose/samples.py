"""The slides of `embed` datasets that have a diagnosis."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from raypath.errors import UsageError
from raypath.recipes.load import load_recipe
from raypath.recipes.schema import Recipe
from raypath.store.columns import pack_columns, unpack_columns
from raypath.store.dataset import Dataset
from raypath.store.labels import joined_labels, on_same_cores, require_classes, require_same_patient
from raypath.store.manifest import Source
from raypath.store.samples import Sample
from raypath.store.shards import Record
from raypath.tasks.diagnose.labels import are_grades, classes_of, read_slide_labels, tidy_label
from raypath.tasks.task import Samples
from raypath.training.splits import draw_split
from raypath.words import EXCLUDE, canonical, count, some

MAX_CLASSES = 50
_QUICK_TILES = 200_000  # of all slides together, in a quick training


def slide_row(source: Source, digest: str) -> Record:
    """As splits, labels and the leak guard take a slide: as its own one core. `digest` tells it from other scans."""
    ids = {"slide_id": source.slide_id, "core_id": source.slide_id}
    return {**ids, **pack_columns(source.columns), "slide_digest": digest}


def with_classes_found(recipe: Recipe, datasets: Sequence[Dataset], labels: Sequence[Path]) -> Recipe:
    """Unless the recipe names its own. Raises UsageError."""
    slides, _ = _labelled_slides(datasets, labels, recipe.label_column)
    classes = recipe.classes or classes_of(slide["label"] for slide in slides)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UsageError(
            f"The slides have {count(len(classes), 'different label')} ({some(classes)}); expected from 2 to "
            f"{MAX_CLASSES}. Correct the {recipe.label_column} column, or name another with --set label_column=NAME."
        )
    is_in_order = are_grades(classes) and list(classes) == classes_of(classes)
    if recipe.ordered and not recipe.classes and not is_in_order:
        raise UsageError(
            f"The names {some(classes)} do not tell the order of these grades. List them from the lowest, as in "
            "--set 'classes=[low, medium, high]'."
        )
    ordered = is_in_order if recipe.ordered is None else recipe.ordered
    return load_recipe(recipe, {"classes": classes, "ordered": ordered})


def diagnosed_slides(datasets: Sequence[Dataset], labels: Sequence[Path], recipe: Recipe) -> Samples:
    """Raises UsageError."""
    slides, notes = _labelled_slides(datasets, labels, recipe.label_column)
    where = some(labels or [dataset.folder for dataset in datasets])
    require_classes((slide["label"] for slide in slides), recipe.classes, where)
    if len({slide["label"] for slide in slides}) < 2:
        raise UsageError(f"{where}: every slide is labelled {slides[0]['label']}. Add slides of another class.")
    samples = []
    for slide in slides:
        identity = [slide[key] for key in ("slide_id", "label", "patient_id", "slide_digest", "fingerprint")]
        samples.append(Sample(slide, recipe.classes.index(slide["label"]), identity))
    split = draw_split(slides, recipe.folds, recipe.training.seed, recipe.test_fold, "slide")
    quick_slides = _QUICK_TILES * len(slides) // sum(slide["tiles"] for slide in slides)
    return Samples(samples, split, notes + _copy_notes(slides), quick_slides)


def _copy_notes(slides: Sequence[Record]) -> list[str]:
    """No split parts the copies of a scan, but one of them may have another slide's label."""
    by_scan = defaultdict(list)
    for slide in slides:
        by_scan[slide["slide_digest"]].append(slide["slide_id"])
    copies = [" = ".join(slide_ids) for slide_ids in by_scan.values() if len(slide_ids) > 1]
    if not copies:
        return []
    return [f"WARNING: these are copies of one slide, and each counts: {some(copies)}. Label all but one `exclude`."]


def _labelled_slides(datasets: Sequence[Dataset], files: Sequence[Path], column: str) -> tuple[list[Record], list[str]]:
    """Those with tiles and a label, and notes on the others. Files of labels take the place of the manifest's."""
    slides = []
    for dataset in datasets:
        records = {slide.slide_id: slide for slide in dataset.ledger.slides()}
        for source in dataset.sources():
            record = records[source.slide_id]
            facts = {"tiles": record.facts.get("tiles", 0), "fingerprint": record.fingerprint}
            slides.append(slide_row(source, source.options["digest"]) | facts)
    slides.sort(key=lambda slide: slide["slide_id"])

    if files:
        by_file = {path: on_same_cores(read_slide_labels(path, column, slides), slides, path) for path in files}
        said, notes = joined_labels(by_file, [slide["slide_id"] for slide in slides], "slide")
    else:
        own = {slide["slide_id"]: unpack_columns(slide).get(column, "") for slide in slides}
        said, notes = {slide_id: {"label": tidy_label(canonical(label))} for slide_id, label in own.items()}, []
    slides = [_with_label(slide, said.get(slide["slide_id"], {"label": ""}), files) for slide in slides]

    left_out = {
        "without a label": [slide["slide_id"] for slide in slides if not slide["label"]],
        "labelled `exclude`": [slide["slide_id"] for slide in slides if slide["label"] == EXCLUDE],
        "without tissue": [slide["slide_id"] for slide in slides if not slide["tiles"]],
    }
    notes += [f"Left out {count(len(ids), 'slide')} {why}: {some(ids)}." for why, ids in left_out.items() if ids]
    kept = [slide for slide in slides if slide["label"] not in (None, EXCLUDE) and slide["tiles"]]
    if not kept:
        raise UsageError(
            f"{some(dataset.folder for dataset in datasets)} has no slide with both tissue and a {column}. "
            f"Give --labels, a table with slide_id and {column}."
        )
    return kept, notes


def _with_label(slide: Record, given: dict[str, str], files: Sequence[Path]) -> Record:
    """`given` may name its patient, cohort and fold too."""
    known, named = slide["patient_id"], given.get("patient_id")
    require_same_patient(some(files), f"slide {slide['slide_id']}", named, known, "its dataset")
    return slide | pack_columns(unpack_columns(slide) | given | {"patient_id": known or named or ""})
