"""The job `run embed` on slide files, or on datasets of their tiles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from raypath.errors import UsageError
from raypath.models.bundle import Bundle
from raypath.recipes.load import Settings, draft_recipe
from raypath.recipes.schema import Recipe
from raypath.reports.datasets import overlays, slide_table, tiles_in_words, totals
from raypath.reports.methods import Run
from raypath.reports.page import Report
from raypath.runtime.job import Destination, Job, Outcome, open_job
from raypath.runtime.per_slide import for_each_slide, record_slides
from raypath.runtime.plan import Plan
from raypath.store.dataset import NOT_CUT, Dataset, failure_notes, ordered_labels
from raypath.store.features import ENCODER_FILE
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.store.output import SHARDS
from raypath.store.patients import lookalike_notes
from raypath.store.schemas import tile_features
from raypath.tasks import footprints
from raypath.tasks.embedding.encoder import FrozenEncoder, encoder_of, named_encoder, weights_of
from raypath.tasks.embedding.exporting import export_hdf5, has_hdf5, plan_hdf5
from raypath.tasks.embedding.slide_recipe import OF_TILES, require_same_tiles, slide_recipe
from raypath.tasks.embedding.slide_work import feature_steps, verdicts_of
from raypath.tasks.inputs import ids_of
from raypath.tasks.problems import failed_to_cut, with_problems
from raypath.words import command


@dataclass(frozen=True)
class Slides:
    """What the `paths` of a call hold. `datasets` are those of `run tile`, if the slides come from such."""

    paths: Sequence[Path]
    sources: Sequence[Source]
    notes: Sequence[str] = ()
    datasets: Sequence[Dataset] = ()


def embed_slides(
    slides: Slides, model: Bundle | None, settings: Settings, where: Destination, hdf5: bool, exact: bool
) -> Outcome:
    """Raises UsageError."""
    datasets, sources = slides.datasets, slides.sources
    notes = [*slides.notes, *failure_notes(datasets)]
    if model:
        encoder, weights = _for_whole_tiles(encoder_of(model), datasets), weights_of(model)
    else:
        encoder, weights, encoder_notes = named_encoder(slide_recipe(settings, datasets[0] if datasets else None))
        notes += encoder_notes
    recipe = encoder.recipe
    for dataset in datasets:
        require_same_tiles(dataset, recipe, "the model" if model else str(datasets[0].folder), OF_TILES)

    fixed = encoder.identity | recipe.pick("tissue") | {"exact": exact}
    hdf5 = hdf5 or has_hdf5(where)
    writes = footprints.of_embed(overlays=not datasets, hdf5=hdf5)
    files = footprints.footprint(writes, sources, None, *slides.paths, recipe.network.weights)
    with open_job("embed", recipe, fixed, where, files) as job:
        job.ids = ids_of(sources)
        job.notes += notes
        job.run["encoder"] = encoder.to_json()
        job.metrics[NOT_CUT] = failed_to_cut(datasets)
        plan_hdf5(job, hdf5)
        job.check_cluster(sources)
        if job.where.overwrite:  # this empties the folder
            job.begin()
        job.output.write(ENCODER_FILE, weights)
        del weights  # those of a foundation model take gigabytes

        work, networks = feature_steps(recipe, encoder.spec, job.output.folder / ENCODER_FILE, exact, verdicts_of(job))
        plan = Plan(work, tile_features(encoder.spec.width), SHARDS, recipe.slide_timeout_s, networks)
        ledger = for_each_slide(job, sources, plan, "Encoding")
        record_bags(job, ledger, recipe)
        export_hdf5(job, ledger, encoder)
        finding = f"Encoded {tiles_in_words(job.metrics, recipe)}, with {encoder.spec.width:,} features each."
        pictures = overlays(datasets[0].ledger if datasets else ledger)
        report = Report("Features", finding, [slide_table(ledger.slides()), pictures])
        return finish_bags(job, replace(report, describe=_methods))


def _for_whole_tiles(of_model: FrozenEncoder, datasets: Sequence[Dataset]) -> FrozenEncoder:
    """Each tile is seen by itself, and lies where a dataset has it. Raises UsageError."""
    recipe = of_model.recipe
    if recipe.downsample != 1 or recipe.gamma_correction:
        raise UsageError(
            "The model changes each core before its encoder sees it, by downsample or gamma_correction. Give a dataset "
            f"of cores, or --set network.encoder={recipe.network.encoder} in place of --model."
        )
    places = datasets[0].recipe.pick("stride", "tissue") if datasets else {}
    recipe = draft_recipe(recipe, {"stride": recipe.core_stride, "overlap": None} | places)
    return replace(of_model, recipe=recipe, spec=replace(of_model.spec, pools_tiles=False))


def record_bags(job: Job, ledger: Ledger, recipe: Recipe) -> None:
    """Make the folder a dataset."""
    slides = ledger.slides()
    record_slides(job, ledger)
    job.notes += lookalike_notes(slide.columns for slide in slides)
    job.run |= {"classes": [], "labels": ordered_labels((slide.columns.get("label") for slide in slides), recipe)}
    job.metrics |= totals(slides, "tiles")


def finish_bags(job: Job, report: Report) -> Outcome:
    out = job.where.out
    next_step = f"in Python, raypath.iter_features({str(out)!r})"
    if job.run["labels"]:
        next_step = command("run", "train", out, "--recipe", "slide-labels", "--out", job.beside("model"))
    return job.finish(with_problems(report, job), next_step, per_second=["slides", "tiles"])


def _methods(run: Run, recipe: Recipe) -> Iterator[str]:
    yield (
        f"Tissue was cut into tiles of {recipe.size} px at {recipe.mpp:g} µm/px, with a stride of {recipe.stride} px. "
        f"The frozen encoder {recipe.network.encoder} gave {run['encoder']['width']:,} features of each whole tile."
    )
