"""Write the slides of a store of features as HDF5 files too, for programs that read those of CLAM or TRIDENT."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raypath.errors import UsageError
from raypath.io.cache import scratch
from raypath.io.files import as_path, file_name, remove_tree
from raypath.io.remote import RemotePath
from raypath.runtime.job import Destination, Job
from raypath.runtime.progress import progress
from raypath.store.bags import corners_of, features_of
from raypath.store.hdf5 import exact_magnification, scan_magnification, write_hdf5
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.output import PRIVATE, Output, read_run
from raypath.store.shards import stream_slide_columns
from raypath.store.written import checksum
from raypath.tasks.embedding.encoder import FrozenEncoder

_FOLDER = "h5"


def has_hdf5(where: Destination) -> bool:
    """A folder that has had these files keeps them up to date, whether or not a later call asks for them."""
    try:
        return not where.overwrite and read_run(as_path(where.out), "embed", finished=False).get("hdf5", False)
    except UsageError:  # no such job has written there
        return False


def plan_hdf5(job: Job, is_wanted: bool) -> None:
    """Call before the job begins."""
    job.run["hdf5"] = is_wanted
    job.output.keep(_written(job.output))


def export_hdf5(job: Job, ledger: Ledger, encoder: FrozenEncoder) -> None:
    """Write those that are missing or outdated, if `plan_hdf5` wants any."""
    if not job.run["hdf5"]:
        return
    output = job.output
    slides = {
        _name(slide): (shard, slide) for shard, held in ledger.shards() for slide in held if "digest" in slide.details
    }
    output.remove(_written(output) - slides.keys())
    todo = [name for name, (shard, _) in slides.items() if not _is_made_from(output, name, shard)]
    if not todo:
        return
    with progress("Writing HDF5", len(slides), "slides", done=len(slides) - len(todo)) as advance:
        for name in todo:
            shard, slide = slides[name]
            _write(output, ledger, name, shard, slide, encoder)
            output.write(_origin(name), shard.name)
            advance(1)
    output.keep(todo)


def _name(slide: SlideRecord) -> str:
    return f"{_FOLDER}/{file_name(slide.slide_id)}.h5"


def _origin(name: str) -> str:
    """The file that names the shard from which this one was made. A slide that is done again gets another shard."""
    return f"{PRIVATE}/{name}.txt"


def _written(output: Output) -> set[str]:
    return {name for name in output.written.names() if name.startswith(f"{_FOLDER}/")}


def _is_made_from(output: Output, name: str, shard: Path) -> bool:
    file, origin = output.folder / name, output.folder / _origin(name)
    return file.exists() and file.stat().st_size > 0 and origin.exists() and origin.read_text() == shard.name


def _write(output: Output, ledger: Ledger, name: str, shard: Path, slide: SlideRecord, encoder: FrozenEncoder) -> None:
    parts, attributes = _parts(shard, slide), _attributes(slide, encoder)
    target = output.folder / name
    if isinstance(target, RemotePath):
        with scratch() as folder:
            write_hdf5(folder / "file", parts, attributes)
            output.remove([name])
            output.promise([name])
            target.upload(folder / "file")
            output.receive([name], {name: checksum(name, folder / "file")})
        return
    ledger.staging.mkdir(parents=True, exist_ok=True)
    write_hdf5(ledger.staging / "file", parts, attributes)
    output.move_in({name: ledger.staging / "file"})
    remove_tree(ledger.staging)


def _parts(shard: Path, slide: SlideRecord) -> Iterator[dict[str, np.ndarray]]:
    for tiles in stream_slide_columns(shard, slide.slide_id, ["core_id", "x", "y", "features"]):
        part = {"features": features_of(tiles), "coords": np.rint(corners_of(tiles)).astype(np.int64)}
        if "cores" in slide.facts:
            part["core_ids"] = tiles["core_id"].to_numpy().astype(object)
        yield part


def _attributes(slide: SlideRecord, encoder: FrozenEncoder) -> dict[str, dict[str, Any]]:
    """TRIDENT's; and the resolutions themselves, which its magnifications only round."""
    recipe, details = encoder.recipe, slide.details
    mpp, scan_mpp = recipe.mpp * recipe.downsample, details["slide_mpp"]
    width, height = _dimensions(details)
    of_coords = {
        "name": slide.slide_id,
        "patch_size": recipe.size,
        "patch_size_level0": round(recipe.size * mpp / scan_mpp),
        "overlap": max(0, recipe.size - recipe.core_stride),
        "level0_magnification": scan_magnification(scan_mpp),
        "target_magnification": exact_magnification(mpp),
        "level0_width": width,
        "level0_height": height,
        "mpp": mpp,
        "level0_mpp": scan_mpp,
        "slide_digest": details["digest"],
    }
    of_features = {"name": slide.slide_id, "encoder": Path(recipe.network.encoder).name}
    return {"coords": of_coords, "features": of_features | {"weights_sha256": encoder.weights_digest}}


def _dimensions(details: dict[str, Any]) -> Sequence[int | None]:
    """A dataset of release 0.1.0 knows only where the scanned area ends; and one of cores, not even that."""
    if "dimensions" in details:
        return details["dimensions"]
    if "frame" not in details:
        return None, None
    x, y, width, height = details["frame"]["bounds"]
    return x + width, y + height
