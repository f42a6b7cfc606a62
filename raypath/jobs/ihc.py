"""`raypath run ihc`: immunostained TMA slides to the marker scores of each core and patient."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from raypath.errors import UsageError
from raypath.extract.core_files import write_cores
from raypath.extract.cores import CoreOptions
from raypath.io.files import PathLike
from raypath.jobs.cores import run_cores
from raypath.recipes.load import RecipeSource, Settings, load_recipe, with_geometry
from raypath.recipes.schema import Recipe
from raypath.recipes.unused import require_used
from raypath.recipes.uses import MARKER_KEYS
from raypath.reports.depth import depth_sections
from raypath.reports.maps import map_sections
from raypath.runtime.job import Destination, Job, Outcome, open_job
from raypath.runtime.per_slide import for_each_slide, record_slides
from raypath.runtime.plan import Plan
from raypath.store.dataset import NOT_CUT, Dataset, failure_notes, is_same_resolution, open_datasets, ordered_labels
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.manifest import Inputs, Source, as_paths
from raypath.store.markers import COUNT_COLUMNS, MARKER_COLUMNS
from raypath.store.output import PARTS, read_run
from raypath.store.patients import lookalike_notes
from raypath.store.results import in_slide_order
from raypath.store.shards import Record
from raypath.tasks import footprints
from raypath.tasks.ihc.measure import WORKING_MPP, coarsest_mpp
from raypath.tasks.ihc.patient_tables import marker_tables
from raypath.tasks.ihc.report import has_fault, how_measured, marker_metrics, marker_report
from raypath.tasks.ihc.results import METHOD_COLUMNS, MODEL_COLUMNS, SCORED_CORES, TISSUE_COLUMNS
from raypath.tasks.ihc.slide_settings import compartments_of, refuse_unread_settings, require_same_cells
from raypath.tasks.ihc.slide_work import score_slide
from raypath.tasks.ihc.tissue_classes import with_tissue_classes
from raypath.tasks.ihc.tumor_model import model_notes, open_tumor_model, with_tumor
from raypath.tasks.ihc.unnamed_stains import with_stains_named
from raypath.tasks.ihc.usual_compartments import compartment_warnings
from raypath.tasks.inputs import as_given, ids_of, names_datasets
from raypath.tasks.problems import failed_to_cut, with_problems
from raypath.tasks.tma_maps import MapOptions
from raypath.tasks.tma_sections import join_sections
from raypath.tasks.tma_slides import find_arrays, ready_to_cut, with_images
from raypath.words import command


def run_ihc(
    inputs: Inputs,
    out: PathLike,
    *,
    model: PathLike | None = None,
    map: PathLike | None = None,
    map_sheet: str | None = None,
    orientation: str | None = None,
    corrections: PathLike | None = None,
    core_diameter_mm: float | None = None,
    detect_only: bool = False,
    precut: bool = False,
    images: bool = False,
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
    """Score a DAB marker on TMA slides, precut cores or a dataset of cores. With `model`, only tumour counts.

    A wrong call raises UsageError. A slide that fails or cannot be scored is in the outcome.
    """
    settings = with_geometry(settings, mpp, size, stride)
    options = CoreOptions(precut, detect_only, core_diameter_mm)
    maps = MapOptions(map, corrections, orientation, map_sheet)
    paths = as_paths(inputs)
    datasets = _open_datasets(paths) if names_datasets(paths, options, maps, slide_mpp) else []
    chosen = _recipe(recipe, settings, datasets)
    if model is None and "review.max_novelty" in settings:
        raise UsageError("review.max_novelty would have no effect: it needs --model. Leave it out.")
    if model and detect_only:
        raise UsageError("--detect-only scores no cores, so it needs no --model. Leave out one of the two.")
    if detect_only:  # nothing is scored, so the folder is that of `run cores`
        return run_cores(
            inputs, out, map=map, map_sheet=map_sheet, orientation=orientation, corrections=corrections,
            core_diameter_mm=core_diameter_mm, detect_only=True, images=images, recipe=chosen, slide_mpp=slide_mpp,
            overwrite=overwrite, address=address, tracking_uri=tracking_uri,
        )  # fmt: skip
    if datasets:
        sources = with_images([source for dataset in datasets for source in dataset.sources()], images)
        notes = failure_notes(datasets)
    else:
        sources, notes = find_arrays(inputs, slide_mpp, maps, options, images)
    refuse_unread_settings(chosen, sources)
    require_same_cells(chosen, sources)
    for compartment in compartments_of(chosen, sources):
        _require_fine_enough(chosen.mpp, compartment, datasets)
    finder = open_tumor_model(model, chosen, datasets, tracking_uri) if model else None

    # A later call may resume the folder only with these same settings.
    fixed = chosen.pick("mpp", "lossless", *MARKER_KEYS) | asdict(options)
    fixed |= {"model": finder and finder.bundle.identity, "max_novelty": chosen.review.max_novelty}
    files = footprints.footprint(footprints.of_ihc(precut, images), sources, recipe, *paths, model, corrections)
    with open_job("ihc", chosen, fixed, Destination(out, overwrite, address, tracking_uri), files) as job:
        job.ids = ids_of(sources)
        job.notes += notes
        job.run["given"] = as_given(inputs, maps, slide_mpp)
        job.run["datasets"] = [str(dataset.folder.resolve()) for dataset in datasets]
        job.metrics[NOT_CUT] = failed_to_cut(datasets)
        job.notes += compartment_warnings(chosen, sources)
        if finder:
            job.run |= {"model": finder.name, "tumor_class": finder.tumor_class}
            finder = replace(finder, bundle=job.share(finder.bundle))
        if not datasets:
            sources = ready_to_cut(job, sources, maps, options, chosen.slide_timeout_s)
        if not precut:  # the images of one block are mostly of different punches
            sources, stain_notes = with_stains_named(sources)
            job.notes += stain_notes
        require_same_cells(chosen, [*_kept_slides(job, sources), *sources])
        if finder:
            sources = with_tumor(job, sources, finder, options, datasets)

        plan = Plan(partial(score_slide, chosen, options), SCORED_CORES, PARTS, chosen.slide_timeout_s)
        ledger = for_each_slide(job, sources, plan, "Scoring")
        cores = _write_results(job, ledger, chosen, datasets)
        if finder:
            job.notes += model_notes(cores, finder)
            job.mlflow.log_tags({"model": job.without_ids(model)})

        more = [*depth_sections(cores), *map_sections(sources)]
        report = marker_report(cores, ledger, job.metrics, chosen, job.review_command, more)
        return job.finish(with_problems(report, job), command("review", out), per_second=["slides", "cores"])


def _open_datasets(paths: Sequence[Path]) -> list[Dataset]:
    """Raises UsageError unless they are of cores."""
    for path in paths:
        read_run(path, "cores")
    return open_datasets(paths)


def _recipe(given: RecipeSource | None, settings: Settings, datasets: Sequence[Dataset]) -> Recipe:
    """Raises UsageError."""
    chosen = load_recipe(given or "ihc", settings)
    if datasets:
        stored_mpp = datasets[0].recipe.mpp
        if "mpp" in settings and not is_same_resolution(chosen.mpp, stored_mpp):
            raise UsageError(f"{datasets[0].folder} is cut already, at {stored_mpp:g} µm/px. Leave out --mpp.")
        chosen = load_recipe(chosen, {"mpp": stored_mpp})
    require_used("ihc", chosen, given, settings)
    return chosen


def _require_fine_enough(mpp: float, compartment: str, datasets: Sequence[Dataset]) -> None:
    """Raises UsageError. A scan that is too coarse is no wrong call, and only gets no scores."""
    coarsest = coarsest_mpp(compartment)
    if mpp <= coarsest:
        return
    too_coarse = f"too coarse for cells, which need {coarsest} or finer to be measured in the {compartment}"
    if datasets:
        raise UsageError(
            f"{datasets[0].folder} is at {mpp:g} µm/px. That is {too_coarse}. "
            f"Give `run ihc` the slides themselves, or cut them again with --mpp {WORKING_MPP}."
        )
    raise UsageError(f"{mpp:g} µm/px is {too_coarse}. Give --mpp {WORKING_MPP}.")


def _kept_slides(job: Job, sources: Sequence[Source]) -> list[SlideRecord]:
    """Those of earlier calls, which stay among the results as they are."""
    if job.where.overwrite:
        return []
    ids = {source.slide_id for source in sources}
    return [
        slide for slide in Ledger(job.output.folder).slides() if slide.slide_id not in ids and slide.status != "failed"
    ]


def _write_results(job: Job, ledger: Ledger, recipe: Recipe, datasets: Sequence[Dataset]) -> list[Record]:
    """Write the tables of slides, cores and patients, and give the cores. Their cells never come to this process."""
    faults = {slide.slide_id: slide.details["fault"] for slide in ledger.slides() if has_fault(slide)}
    record_slides(job, ledger, faults, unscored=faults)
    cores = join_sections(job, ledger, in_slide_order(ledger.rows(without=COUNT_COLUMNS.names)), datasets)
    cores = with_tissue_classes(cores)
    of_model = MODEL_COLUMNS if "model" in job.run else ()
    write_cores(job.output, cores, more=[*MARKER_COLUMNS, *TISSUE_COLUMNS, *METHOD_COLUMNS, *of_model])
    job.output.write_all(marker_tables(cores))
    job.notes += lookalike_notes(cores)
    job.run |= {"classes": [], "labels": ordered_labels((core["label"] for core in cores), recipe)}
    job.run["measured"] = how_measured(cores, recipe)
    job.metrics |= marker_metrics(cores) | {"slides_unscored": len(faults)}
    return cores
