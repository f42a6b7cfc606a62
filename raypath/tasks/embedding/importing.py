"""Make an `embed` dataset of other programs' HDF5 files. They are checked, and their features stay where they are."""

import glob
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from platformdirs import user_cache_path

from raypath.errors import SlideError, UsageError
from raypath.extract.work import SlideResult, Steps
from raypath.io.files import content_digest, digest, real_name
from raypath.io.tables import TABLE_SUFFIXES
from raypath.recipes.foundation import known_name
from raypath.recipes.load import draft_recipe
from raypath.recipes.schema import Recipe
from raypath.reports.datasets import slide_table, slides_in_words
from raypath.reports.page import Report
from raypath.runtime.job import Destination, Outcome, open_job
from raypath.runtime.per_slide import for_each_slide
from raypath.runtime.plan import Plan
from raypath.slides.files import SCAN_SUFFIXES
from raypath.store.bags import HDF5_DIGEST, HDF5_SUFFIXES
from raypath.store.dataset import is_output
from raypath.store.manifest import Inputs, Source, as_paths, find_sources, read_manifest
from raypath.store.output import SHARDS
from raypath.tasks import footprints
from raypath.tasks.embedding.slides import Slides, finish_bags, record_bags
from raypath.tasks.inputs import ids_of
from raypath.words import count, some

if TYPE_CHECKING:
    from raypath.store.hdf5 import Header

UNKNOWN_ENCODER = "unknown"
_FEATURE_FOLDERS = ("h5_files", "features_*", "*/features_*")  # below the outputs of CLAM and of TRIDENT
_NO_ROWS = pa.schema([("slide_id", pa.string())])
_MUST_AGREE = {
    "width": "features a tile",
    "encoder": "as the encoder",
    "weights_digest": "as the SHA-256 of the weights",
    "mpp": "µm/px",
    "size": "px tiles",
}


def find_hdf5(inputs: Inputs) -> Slides | None:
    """The slides of these files, folders, globs or manifests; or None if they are no HDF5. Raises UsageError."""
    paths = as_paths(inputs)
    found = [_hdf5_inputs(path) for path in paths]
    if not any(found):
        return None
    sources, notes = find_sources([file for path, files in zip(paths, found, strict=True) for file in files or [path]])
    if others := [source.path for source in sources if not is_hdf5(source.path)]:
        raise UsageError(f"HDF5 files of features cannot go together with slides, such as {others[0]}. Give one kind.")
    return Slides(paths, sources, notes)


def is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in HDF5_SUFFIXES


def as_datasets(inputs: Inputs, tracking_uri: str | None) -> Inputs:
    """The same inputs; or, for HDF5 files, a dataset of them in the user's cache. Raises UsageError."""
    slides = find_hdf5(inputs)
    if not slides:
        return inputs
    names = [(source.slide_id, real_name(source.path)) for source in slides.sources]
    stated = _shared_header(slides.sources)
    folder = user_cache_path("raypath") / "features" / f"hdf5-{digest([names, stated])}"
    _import(slides, stated, Destination(folder, False, "local", tracking_uri))
    return [folder]


def import_hdf5(slides: Slides, where: Destination) -> Outcome:
    """The job `run embed` on such files. Raises UsageError."""
    return _import(slides, _shared_header(slides.sources), where)


def _import(slides: Slides, stated: dict[str, Any], where: Destination) -> Outcome:
    recipe = _recipe(stated)
    files = footprints.footprint(footprints.of_embed(), slides.sources, None, *slides.paths)
    with open_job("embed", recipe, {"hdf5_files": stated}, where, files) as job:
        job.ids = ids_of(slides.sources)
        job.notes += [*slides.notes, "The features stay in their HDF5 files. Leave those where they are."]
        job.run["encoder"] = stated
        plan = Plan(_check_file, _NO_ROWS, SHARDS, recipe.slide_timeout_s, is_light=True)
        ledger = for_each_slide(job, slides.sources, plan, "Checking")
        record_bags(job, ledger, recipe)
        finding = (
            f"Found {count(job.metrics['tiles'], 'tile')} in the HDF5 files of {slides_in_words(job.metrics)}, "
            f"with {stated['width']:,} features each."
        )
        return finish_bags(job, Report("Features", finding, [slide_table(ledger.slides())]))


def _hdf5_inputs(path: Path) -> list[Path]:
    """The files or the manifest that `path` stands for; none if it is a dataset, or slides."""
    if is_output(path):
        return []
    if path.is_dir():
        return _in_folder(path)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return [path] if any(is_hdf5(source.path) for source in read_manifest(path)) else []
    if not is_hdf5(path):
        return []
    return [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True))) or [path]  # noqa: PTH207


def _in_folder(folder: Path) -> list[Path]:
    files = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    if any(path.suffix.lower() in SCAN_SUFFIXES for path in files):
        return []
    if own := list(filter(is_hdf5, files)):
        return own
    below = [path for pattern in _FEATURE_FOLDERS for path in sorted(folder.glob(pattern)) if path.is_dir()]
    if with_files := [path for path in below if any(map(is_hdf5, path.iterdir()))]:
        raise UsageError(
            f"{folder} holds the output of CLAM or TRIDENT. Give the folder of its features, such as "
            f"{some(with_files)}, or that of the slides."
        )
    return []


def _shared_header(sources: Sequence[Source]) -> dict[str, Any]:
    """What the files say of their features. Raises UsageError if they differ, or if none can be read."""
    from raypath.store.hdf5 import read_header

    headers: dict[Path, Header] = {}
    errors = []
    for source in sources:
        try:
            header = read_header(source.path)
        except SlideError as error:  # the job reports it as that slide's failure
            errors.append(error)
        else:
            headers[source.path] = replace(header, encoder=header.encoder and known_name(header.encoder))
    if not headers:
        raise UsageError(str(errors[0]))
    return {key: _only_value(headers, key, words) for key, words in _MUST_AGREE.items()}


def _only_value(headers: Mapping[Path, "Header"], key: str, words: str) -> Any:
    files = defaultdict(list)
    for path, header in headers.items():
        if (value := getattr(header, key)) is not None:
            files[value].append(path.name)
    if len(files) > 1:
        kinds = some(f"{value} {words} in {some(names, 2)}" for value, names in files.items())
        raise UsageError(f"The HDF5 files were not made alike: {kinds}. Give only those of one encoder and tiling.")
    return next(iter(files), None)


def _recipe(stated: Mapping[str, Any]) -> Recipe:
    """What the files do not state, or what cannot be true, stays unknown."""
    tiling = dict.fromkeys(("mpp", "size", "stride"))
    unknown = {**tiling, "unstated": list(tiling), "network.encoder": UNKNOWN_ENCODER}
    recipe = draft_recipe("tiles", {"name": "hdf5", "description": "", **unknown})
    for key, value in {"mpp": stated["mpp"], "size": stated["size"], "network.encoder": stated["encoder"]}.items():
        with suppress(UsageError):
            recipe = draft_recipe(recipe, {key: value})
    return recipe


def _check_file(source: Source, threads: int) -> Steps:
    from raypath.store.hdf5 import features_digest, read_header, require_finite

    yield []
    header = read_header(source.path)
    require_finite(source.path)
    of_slide = header.slide_digest or features_digest(source.path)
    details = {HDF5_DIGEST: content_digest(source.path), "digest": of_slide, "side": header.side}
    return SlideResult(facts={"tiles": header.tiles}, details=details)
