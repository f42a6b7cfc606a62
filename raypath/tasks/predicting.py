"""Open the job that applies a model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict

from raypath.models.bundle import Bundle
from raypath.runtime.job import Destination, Job, open_job
from raypath.store.dataset import NOT_CUT, failure_notes
from raypath.store.footprint import Footprint
from raypath.store.manifest import Source
from raypath.tasks.inputs import ids_of
from raypath.tasks.problems import failed_to_cut
from raypath.tasks.task import PredictOptions

TILING_KEYS = ("stride", "overlap")  # a recipe file has these for its own `size`, so only --set changes them
RESULT_KEYS = ("decision", "review", "regions", "rts", *TILING_KEYS)


@contextmanager
def open_prediction(
    bundle: Bundle, sources: Sequence[Source], options: PredictOptions, where: Destination, files: Footprint
) -> Iterator[Job]:
    """Its run.json says which model ran on what, and whom that model has seen. Raises UsageError."""
    fixed = {"model": bundle.identity, "exact": options.exact, "flows": options.flows}
    fixed |= bundle.recipe.pick(*RESULT_KEYS) | asdict(options.cores)
    with open_job("predict", bundle.recipe, fixed, where, files) as job:
        job.ids = ids_of(sources)
        job.notes += failure_notes(options.datasets)
        job.run |= {"model": options.model, "seen": bundle.seen.to_json()}
        job.run["datasets"] = [str(dataset.folder.resolve()) for dataset in options.datasets]
        job.metrics[NOT_CUT] = failed_to_cut(options.datasets)
        yield job
