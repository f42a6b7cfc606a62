"""Make or complete a store of features."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from raypath.errors import RaypathError, UsageError
from raypath.inference.features import FewerBits
from raypath.io.files import as_path, real_name
from raypath.models.bundle import Bundle
from raypath.recipes.load import Settings
from raypath.recipes.schema import Recipe
from raypath.reports.datasets import slide_table, totals
from raypath.reports.methods import Run
from raypath.reports.page import Report
from raypath.runtime.job import Destination, Job, Outcome, open_job
from raypath.runtime.per_slide import for_each_slide, record_slides
from raypath.runtime.plan import Plan
from raypath.store.dataset import NOT_CUT, Dataset, failure_notes, require_resolution
from raypath.store.features import ENCODER_FILE, CutSlide, current_slides, cut_slides
from raypath.store.ledger import Ledger
from raypath.store.output import SHARDS
from raypath.store.schemas import tile_features
from raypath.tasks import footprints
from raypath.tasks.embedding.core_work import TileEncoder, copy_features, read_for_encoding
from raypath.tasks.embedding.encoder import (
    FrozenEncoder,
    embedding_recipe,
    encoder_of,
    name_digest,
    named_encoder,
    weights_of,
)
from raypath.tasks.embedding.exporting import export_hdf5, has_hdf5, plan_hdf5
from raypath.tasks.embedding.slide_work import verdicts_of
from raypath.tasks.embedding.stores import (
    CoreFeatures,
    Store,
    cores_of,
    find_features,
    remember_store,
    store_of,
    usual_place,
)
from raypath.tasks.inputs import ids_of
from raypath.tasks.problems import failed_to_cut, with_problems
from raypath.words import command, count

USUAL_PLACE = ""  # as the `out` of a destination: among the dataset's own stores


def make_features(
    dataset: Dataset,
    model: Bundle | None = None,
    settings: Settings = (),
    address: str | None = None,
    tracking_uri: str | None = None,
) -> CoreFeatures:
    """As `find_features`, but it first encodes the slides that the store lacks. Raises RaypathError.

    That may start Ray, which needs the main thread.
    """
    found = find_features(dataset, model, settings)
    if found:
        return found
    outcome = embed(dataset, model, settings, Destination(USUAL_PLACE, False, address, tracking_uri))
    if outcome.problems:
        raise RaypathError(outcome.problems[0].message)
    made = find_features(dataset, model, settings)
    if not made:
        raise RaypathError(f"Another job changed {outcome.out} while it was read. Try again when that has ended.")
    return made


def embed(
    dataset: Dataset,
    model: Bundle | None,
    settings: Settings,
    where: Destination,
    hdf5: bool = False,
    exact: bool = False,
) -> Outcome:
    """The job `run embed`. Raises UsageError."""
    present = [core for core in cores_of(dataset) if core["status"] == "present"]
    if not present:
        raise UsageError(f"{dataset.folder} has no core with tissue. Its report.html says why.")
    notes: list[str] = []
    names = []  # a model's recipe does not say for certain which weights it has
    if model:
        require_resolution(dataset, model.recipe.mpp, "the model")
        encoder, weights = encoder_of(model), weights_of(model)
    else:
        recipe = embedding_recipe(dataset, settings)
        require_resolution(dataset, recipe.mpp, "the recipe")
        encoder, weights, notes = named_encoder(recipe, present)
        names = [name_digest(recipe)]
    usual = usual_place(dataset, encoder)
    where = replace(where, out=where.out or usual)
    is_usual = real_name(as_path(where.out)) == real_name(usual)

    hdf5 = hdf5 or has_hdf5(where)
    slides = cut_slides(dataset)
    files = footprints.footprint(
        footprints.of_embed(hdf5=hdf5), slides, None, dataset.folder, encoder.recipe.network.weights
    )
    with open_job("embed", encoder.recipe, encoder.identity, where, files) as job:
        job.ids = ids_of(slides)
        job.notes += notes + failure_notes([dataset])
        job.run["datasets"] = [str(dataset.folder.resolve())]
        job.run["encoder"] = encoder.to_json()
        job.run |= {"classes": [], "labels": list(dataset.labels)}
        job.run["encoder_names"] = sorted({*job.run.get("encoder_names", ()), *names})
        job.metrics[NOT_CUT] = failed_to_cut([dataset])
        if exact and not job.run.get("exact", True):
            raise UsageError(f"{job.output.folder} was made without --exact. Add --overwrite, or choose another --out.")
        job.run.setdefault("exact", exact)
        plan_hdf5(job, hdf5)
        job.begin()
        job.output.write(ENCODER_FILE, weights)
        _forget_outdated(job, slides, is_usual)
        if not is_usual:
            remember_store(dataset, job.output.folder)

        ledger = for_each_slide(job, slides, _plan(job, encoder, store_of(dataset, encoder)), "Encoding")
        record_slides(job, ledger)
        export_hdf5(job, ledger, encoder)
        job.metrics |= totals(ledger.slides(), "cores", "tiles")
        finding = (
            f"Encoded {count(job.metrics['tiles'], 'tile')} of {count(job.metrics['cores'], 'core')}, "
            f"with {encoder.spec.width:,} features each."
        )
        report = Report("Features", finding, [slide_table(ledger.slides())], describe=_methods)
        return job.finish(with_problems(report, job), command("review", dataset.folder), per_second=["cores", "tiles"])


def _forget_outdated(job: Job, slides: list[CutSlide], is_usual: bool) -> None:
    """Drop the slides that were cut again. A dataset's own store also drops those that the dataset no longer has."""
    ledger = Ledger(job.output.folder)
    known = ledger.slides() if is_usual else slides
    ledger.forget(job.output, {slide.slide_id for slide in known} - current_slides(ledger, slides))


def _plan(job: Job, encoder: FrozenEncoder, other: Store | None) -> Plan:
    """`other` is a store that has these features already. They are copied, but not with --overwrite or --exact."""
    recipe, spec = encoder.recipe, encoder.spec
    schema = tile_features(spec.width)
    exact = job.run["exact"]
    if other and not job.where.overwrite and not exact:
        stored = {slide.slide_id: (shard, slide) for shard, slides in other.ledger.shards() for slide in slides}
        return Plan(partial(copy_features, stored), schema, SHARDS, recipe.slide_timeout_s, is_light=True)
    fewer_bits = FewerBits(verdicts=verdicts_of(job))
    networks = partial(TileEncoder, recipe, spec, job.output.folder.absolute() / ENCODER_FILE, exact, fewer_bits)
    work = partial(read_for_encoding, recipe, spec)
    return Plan(work, schema, SHARDS, recipe.slide_timeout_s, networks)


def _methods(run: Run, recipe: Recipe) -> Iterator[str]:
    spec = run["encoder"]["spec"]
    yield (
        f"Each core was cut into tiles of {recipe.size} px at {recipe.mpp * recipe.downsample:g} µm/px, with a stride "
        f"of {recipe.core_stride} px. The frozen encoder {recipe.network.encoder} gave {spec['width']:,} features of "
        "each tile."
    )
    if spec.get("pools_tiles"):
        yield "The encoder saw each core whole, and a tile's features were pooled over its part of the feature maps."
