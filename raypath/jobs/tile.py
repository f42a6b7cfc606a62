"""`raypath run tile`: slides to a dataset of tiles."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from raypath.annotations.read import find_annotation_files
from raypath.extract.tiles import cut_tiles
from raypath.io.files import PathLike, as_path
from raypath.recipes.load import RecipeSource, Settings, load_recipe, with_geometry
from raypath.recipes.schema import Recipe
from raypath.recipes.unused import require_used
from raypath.reports.datasets import tile_report, totals
from raypath.review.retraining import training_command
from raypath.runtime.job import Destination, Outcome, open_job
from raypath.runtime.per_slide import for_each_slide, record_slides
from raypath.runtime.plan import Plan
from raypath.store.dataset import annotated_areas, ordered_labels
from raypath.store.ledger import SlideRecord
from raypath.store.manifest import Inputs, Source, as_paths
from raypath.store.output import SHARDS
from raypath.store.patients import lookalike_notes
from raypath.store.schemas import BLOCKS
from raypath.tasks import footprints
from raypath.tasks.inputs import find_slides, ids_of
from raypath.tasks.problems import with_problems
from raypath.words import NEGATIVE, command, count, some


def run_tile(
    inputs: Inputs,
    out: PathLike,
    *,
    annotations: PathLike | None = None,
    recipe: RecipeSource | None = None,
    settings: Settings = (),
    mpp: float | None = None,
    size: int | None = None,
    stride: int | None = None,
    slide_mpp: float | None = None,
    overwrite: bool = False,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> Outcome:
    """Cut the tissue of slides into tiles. A wrong call raises UsageError; a slide that fails is in the outcome."""
    settings = with_geometry(settings, mpp, size, stride)
    chosen = load_recipe(recipe or "tiles", settings)
    require_used("tile", chosen, recipe, settings)
    sources, notes = find_slides(inputs, slide_mpp)
    if annotations:
        sources, annotation_notes = _with_annotations(sources, as_path(annotations))
        notes += annotation_notes
    annotated = any(source.annotation for source in sources)
    without = [
        source.slide_id for source in sources if not source.annotation and source.columns.get("label") != NEGATIVE
    ]
    if annotated and without:
        notes.append(f"{count(len(without), 'slide')} without an annotation file will have no labels: {some(without)}.")
    # Only annotated slides get these options, so that a change to them redoes no other slide.
    naming = chosen.pick("class_map", "mask_values")
    if chosen.predictions_as_labels:
        naming["predictions_as_labels"] = True
    sources = [replace(source, options=naming) if source.annotation else source for source in sources]
    fixed = chosen.pick("mpp", "size", "stride", "tissue", "lossless", "classes")
    files = footprints.footprint(footprints.of_tile(annotated), sources, recipe, *as_paths(inputs))
    with open_job("tile", chosen, fixed, Destination(out, overwrite, address, tracking_uri), files) as job:
        job.require_again("annotations", annotated)
        job.ids = ids_of(sources)
        job.notes += notes
        plan = Plan(partial(cut_tiles, chosen), BLOCKS, SHARDS, chosen.slide_timeout_s)
        ledger = for_each_slide(job, sources, plan, "Tiling")
        record_slides(job, ledger)
        job.notes += lookalike_notes(slide.columns for slide in ledger.slides())
        job.run |= _classes_and_labels(ledger.slides(), chosen)
        job.metrics |= totals(ledger.slides(), "tiles", "tissue_mm2")
        next_step = f"in Python, raypath.iter_tiles({str(out)!r})"
        if chosen.learns_from_outlines and job.run["classes"]:
            annotation_files = [source.annotation for source in sources if source.annotation]
            from_scratch = command("run", "train", out, "--out", job.beside("model"))
            next_step = training_command(annotation_files, job.output.folder.resolve()) or from_scratch
        report = with_problems(tile_report(job.metrics, ledger, chosen), job)
        return job.finish(report, next_step, per_second=["slides", "tiles"])


def _with_annotations(sources: list[Source], path: Path) -> tuple[list[Source], list[str]]:
    """The slides with their annotation files, and notes. A manifest's annotation column overrules `path`."""
    found, notes = find_annotation_files(path.absolute(), {source.slide_id: source.path for source in sources})
    paired = []
    overruled = []
    for source in sources:
        file = source.annotation or found.get(source.slide_id)
        paired.append(replace(source, annotation=file, not_found=() if file else ("annotation",)))
        if file and source.slide_id in found and file.resolve() != found[source.slide_id].resolve():
            overruled.append(source.slide_id)
    if overruled:
        notes.append(
            f"WARNING: {path} is not used for {some(overruled)}, since the manifest names other annotation files. "
            "To use it, empty the manifest's annotation column."
        )
    return paired, notes


def _classes_and_labels(slides: list[SlideRecord], recipe: Recipe) -> dict[str, list[str]]:
    """For run.json: the classes of the annotations, and the labels of whole slides."""
    has_annotations = any("shapes_skipped" in slide.facts for slide in slides)  # only an annotated slide has this fact
    classes = []
    if has_annotations:
        classes = list(recipe.classes or ["background", *annotated_areas(slides)])
    labels = ordered_labels((slide.columns.get("label") for slide in slides), recipe)
    return {"classes": classes, "labels": labels}
