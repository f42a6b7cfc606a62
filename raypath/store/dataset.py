"""A finished dataset on disk."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

from raypath.errors import RaypathError, UsageError
from raypath.io.files import PathLike, as_path, file_name, is_remote
from raypath.recipes.schema import Recipe
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.manifest import Inputs, Source, as_paths
from raypath.store.output import RUN_FILE, finished_run, read_run
from raypath.store.shards import Record, read_shard
from raypath.words import EXCLUDE, count, some

AREA_FACT = "area_mm2_"
# Among a tiled slide's details.
LABELLED_SHARE = "labelled_share"  # of its tissue. Only a slide with `Region*` shapes has one
REJECTED = "rejected"  # the left and top of a pixel in each outline of the background class
NOT_CUT = "slides_not_cut"  # the metric that counts the slides which failed when a job's datasets were made
_MPP_TOLERANCE = 1e-3  # relative: resolutions this close differ only by rounding
_CACHED_BELOW_BYTES = 200_000_000


@dataclass(frozen=True)
class Dataset:
    folder: Path
    job: str
    recipe: Recipe
    fingerprint: str
    ledger: Ledger
    classes: tuple[str, ...]  # of its annotations, the background first
    labels: tuple[str, ...]  # of its slides or cores
    encoder: dict[str, Any] | None = None  # of an `embed` dataset: what tells its features from others
    cores_folder: Path | None = None  # of the dataset whose cores an `embed` dataset has encoded

    def sources(self) -> list[Source]:
        """Its slides as inputs of a later job, which `stored_rows` reads."""
        sources = []
        for shard, slides in self.ledger.shards():
            for slide in slides:
                options = {"status": slide.status, "message": slide.message, **slide.details}
                path = as_path(slide.path)
                source = Source(slide.slide_id, path, columns=slide.columns, options=options, shard=shard.absolute())
                sources.append(source)
        return sources


def stored_details(source: Source) -> dict[str, Any]:
    """Of one of `Dataset.sources`, for a dataset that is made from it."""
    return {key: value for key, value in source.options.items() if key not in ("status", "message")}


def is_output(path: Path) -> bool:
    return (path / RUN_FILE).is_file()


def stored_annotation(dataset: Path, slide_id: str) -> Path:
    """Where a `tile` dataset keeps a slide's annotations."""
    return dataset / "geojson" / f"{file_name(slide_id)}.geojson"


def open_dataset(given: PathLike, *jobs: str) -> Dataset:
    """Raises UsageError unless one of `jobs` finished there and stored images, all of which are still there."""
    folder = as_path(given)
    run = read_run(folder, *jobs)
    if run["settings"].get("detect_only"):
        raise UsageError(f"{folder} was made with --detect-only, so it holds no images. Run `run cores` without it.")
    ledger = Ledger(folder)
    lost = ledger.damaged()
    if not lost and run["fingerprint"] != ledger.fingerprint():
        lost = {"its .raypath folder"}
    if lost:
        raise UsageError(
            f"{folder} is incomplete: {some(sorted(lost))}. Copy it again, or run the job that made it again."
        )
    recipe = Recipe.model_validate(run["recipe"])
    names = tuple(run["classes"]), tuple(run["labels"])
    cores_folder = as_path(run["datasets"][0]) if run["job"] == "embed" and "datasets" in run else None
    return Dataset(folder, run["job"], recipe, run["fingerprint"], ledger, *names, run.get("encoder"), cores_folder)


def training_datasets(model: Path, job: str, local_only: bool = False) -> list[Path]:
    """The datasets that the model in this folder learned from, where a finished `job` is still in their place."""
    recorded = map(as_path, finished_run(model, "train").get("datasets", ()))
    return [folder for folder in recorded if not (local_only and is_remote(folder)) and finished_run(folder, job)]


def annotated_areas(slides: Iterable[SlideRecord]) -> dict[str, float]:
    """The mm² of each class over all slides."""
    areas: dict[str, float] = defaultdict(float)
    for slide in slides:
        for fact, value in slide.facts.items():
            if fact.startswith(AREA_FACT):
                areas[fact.removeprefix(AREA_FACT)] += value
    return dict(sorted(areas.items()))


def ordered_labels(labels: Iterable[str | None], recipe: Recipe) -> list[str]:
    """The labels found, those of the recipe first and in its order."""
    found = {label for label in labels if label and label != EXCLUDE}
    return [name for name in recipe.classes if name in found] + sorted(found - set(recipe.classes))


def open_datasets(inputs: Inputs, with_corrections: bool = False) -> list[Dataset]:
    """Datasets that can be used together. Raises UsageError if resolutions differ or a slide id repeats.

    `with_corrections`, a scan may come again with labels for parts of it.
    """
    datasets = [open_dataset(path, "cores", "tile", "embed") for path in as_paths(inputs)]
    earlier: dict[str, list[tuple[Dataset, Source]]] = defaultdict(list)
    for dataset in datasets:
        if dataset.recipe.stated("mpp") and datasets[0].recipe.stated("mpp"):
            require_resolution(dataset, datasets[0].recipe.mpp, str(datasets[0].folder))
        for source in dataset.sources():
            for home, other in earlier[source.slide_id]:
                if not (with_corrections and _is_corrected_by_either(source, other)):
                    raise UsageError(
                        f"Slide '{source.slide_id}' is in both {home.folder} and {dataset.folder}. Give it once or, "
                        "if they are two slides, give them different ids in a manifest's slide_id column."
                    )
            earlier[source.slide_id].append((dataset, source))
    return datasets


def _is_corrected_by_either(one: Source, other: Source) -> bool:
    is_same_scan = all(one.options.get(key) == other.options.get(key) for key in ("digest", "frame"))
    return is_same_scan and (LABELLED_SHARE in one.options or LABELLED_SHARE in other.options)


def failure_notes(datasets: Iterable[Dataset]) -> list[str]:
    failed = []
    for dataset in datasets:
        failed += [slide.slide_id for slide in dataset.ledger.slides() if slide.status == "failed"]
    if not failed:
        return []
    return [f"The dataset lacks {count(len(failed), 'slide')} that failed to be cut: {some(failed)}."]


def is_same_resolution(mpp: float, other: float) -> bool:
    return abs(mpp / other - 1) <= _MPP_TOLERANCE


def require_resolution(dataset: Dataset, mpp: float, whose: str) -> None:
    if not is_same_resolution(dataset.recipe.mpp, mpp):
        raise UsageError(
            f"{dataset.folder} is at {dataset.recipe.mpp} µm/px, but {whose} is at {mpp} µm/px. "
            f"Cut it again with --mpp {mpp}."
        )


def stored_rows(source: Source) -> Iterator[Record]:
    """The rows of one of `Dataset.sources`."""
    try:
        size = source.file.stat().st_size
    except FileNotFoundError:
        raise RaypathError(
            f"{source.file} is gone. If another job or a review's Apply has just changed its dataset, run this "
            "command again, with --overwrite if it is a training. Otherwise run the job that made the dataset again."
        ) from None
    if size < _CACHED_BELOW_BYTES:
        return iter(_last_shard.by_slide(source.file).get(source.slide_id, []))
    return read_shard(source.file, {source.slide_id})


def _by_slide(shard: Path) -> dict[str, list[Record]]:
    return {slide_id: list(rows) for slide_id, rows in groupby(read_shard(shard), lambda row: row["slide_id"])}


class _LastShard(threading.local):
    """Small images share a shard, and are asked for one after another. Each thread works through a shard of its own."""

    def __init__(self) -> None:
        self.by_slide = lru_cache(maxsize=1)(_by_slide)


_last_shard = _LastShard()
