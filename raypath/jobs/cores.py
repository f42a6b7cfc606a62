"""`raypath run cores`: TMA slides to a dataset of cores."""

from dataclasses import asdict
from functools import partial

from raypath.extract.core_files import write_cores
from raypath.extract.cores import CoreOptions, cut_cores
from raypath.io.files import PathLike
from raypath.recipes.load import RecipeSource, Settings, load_recipe, with_geometry
from raypath.recipes.unused import require_used
from raypath.reports.datasets import cores_report, totals
from raypath.reports.depth import depth_sections
from raypath.reports.maps import map_sections
from raypath.reports.quality import quality_section
from raypath.runtime.job import Destination, Outcome, open_job
from raypath.runtime.per_slide import for_each_slide, record_slides
from raypath.runtime.plan import Plan
from raypath.store.dataset import ordered_labels
from raypath.store.manifest import Inputs, as_paths
from raypath.store.output import PARTS, SHARDS
from raypath.store.patients import lookalike_notes
from raypath.store.results import in_slide_order
from raypath.store.schemas import CORES
from raypath.tasks import footprints
from raypath.tasks.inputs import as_given, ids_of
from raypath.tasks.problems import with_problems
from raypath.tasks.tma_maps import MapOptions
from raypath.tasks.tma_sections import join_sections
from raypath.tasks.tma_slides import find_arrays, ready_to_cut
from raypath.words import command


def run_cores(
    inputs: Inputs,
    out: PathLike,
    *,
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
    """Find and cut the cores of TMA slides. A wrong call raises UsageError; a slide that fails is in the outcome."""
    settings = with_geometry(settings, mpp, size, stride)
    chosen = load_recipe(recipe or "colorectal-tma", settings)
    require_used("cores", chosen, recipe, settings)
    options = CoreOptions(precut, detect_only, core_diameter_mm)
    maps = MapOptions(map, corrections, orientation, map_sheet)
    sources, notes = find_arrays(inputs, slide_mpp, maps, options, images)

    # A later call may resume the folder only with these same settings.
    fixed = chosen.pick("mpp", "size", "stride", "lossless") | asdict(options)
    files = footprints.footprint(footprints.of_cores(precut, images), sources, recipe, *as_paths(inputs), corrections)
    with open_job("cores", chosen, fixed, Destination(out, overwrite, address, tracking_uri), files) as job:
        job.ids = ids_of(sources)
        job.notes += notes
        job.run["given"] = as_given(inputs, maps, slide_mpp)
        sources = ready_to_cut(job, sources, maps, options, chosen.slide_timeout_s)

        shard_folder = PARTS if detect_only else SHARDS  # cores without images are no dataset
        plan = Plan(partial(cut_cores, chosen, options, quality=True), CORES, shard_folder, chosen.slide_timeout_s)
        ledger = for_each_slide(job, sources, plan, "Finding cores" if detect_only else "Cutting cores")
        record_slides(job, ledger)
        cores = join_sections(job, ledger, in_slide_order(ledger.rows(without=["image"])))
        write_cores(job.output, cores)
        job.notes += lookalike_notes(cores)
        job.run |= {"classes": [], "labels": ordered_labels((core["label"] for core in cores), chosen)}
        found = totals(ledger.slides(), "present", "missing", "control")
        job.metrics |= {"cores": found["present"], "missing": found["missing"], "control": found["control"]}

        if detect_only:
            next_step = "check the overlays, then run the command without --detect-only and with another --out"
        elif any(core["label"] for core in cores):
            next_step = command("run", "train", out, "--out", job.beside("model"))
        else:
            next_step = job.review_command  # to teach a model there
        sections = [*map_sections(sources), *depth_sections(cores), quality_section(cores, ledger, chosen.mpp)]
        report = cores_report(job.metrics, ledger, chosen, detect_only, job.review_command, sections)
        return job.finish(with_problems(report, job), next_step, per_second=["slides", "cores"])
