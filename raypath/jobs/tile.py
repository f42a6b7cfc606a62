"""`raypath run tile`: slides to a dataset of tiles."""

from functools import partial

from raypath.cutting.tiles import cut_tiles
from raypath.jobs.inputs import find_slides
from raypath.recipes.load import RecipeSource, Settings, load_recipe, with_geometry
from raypath.reports.datasets import tile_report, totals
from raypath.runtime.job import Destination, Outcome, open_job
from raypath.runtime.per_slide import for_each_slide, record_slides
from raypath.runtime.worker import Plan
from raypath.store.files import PathLike
from raypath.store.manifest import Inputs
from raypath.store.schemas import BLOCKS


def run_tile(
    inputs: Inputs,
    out: PathLike,
    *,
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
    chosen = load_recipe(recipe or "tiles", with_geometry(settings, mpp, size, stride))
    sources, notes = find_slides(inputs, slide_mpp)
    fixed = chosen.pick("mpp", "size", "stride", "tissue", "lossless", "classes")
    with open_job("tile", chosen, fixed, Destination(out, overwrite, address, tracking_uri)) as job:
        job.notes += notes
        plan = Plan(partial(cut_tiles, chosen), BLOCKS, "shards", chosen.slide_timeout_s)
        ledger = for_each_slide(job, sources, plan, "Tiling")
        record_slides(job, ledger)
        job.metrics |= totals(ledger.slides(), "tiles", "tissue_mm2")
        next_step = f"in Python, raypath.iter_tiles({str(out)!r})"
        return job.finish(tile_report(ledger, chosen), next_step, per_second=["slides", "tiles"])
