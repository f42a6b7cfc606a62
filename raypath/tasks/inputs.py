"""Checks of the options that several jobs share."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.extract.cores import CoreOptions
from raypath.io.files import as_path
from raypath.store.dataset import is_output
from raypath.store.manifest import Inputs, Source, as_paths, check_slide_mpp, find_sources
from raypath.store.shards import read_shard
from raypath.tasks.tma_maps import MapOptions


def find_slides(inputs: Inputs, slide_mpp: float | None) -> tuple[list[Source], list[str]]:
    """The slides to read, and notes for the user."""
    check_slide_mpp(slide_mpp)
    sources, notes = find_sources(inputs)
    return [replace(source, slide_mpp=slide_mpp) for source in sources], notes


def names_datasets(paths: Sequence[Path], cores: CoreOptions, maps: MapOptions, slide_mpp: float | None) -> bool:
    """Whether the inputs are datasets and not slides. Raises UsageError if they are, beside options for slides."""
    are_datasets = any(is_output(path) for path in paths)
    if are_datasets and (cores != CoreOptions() or maps != MapOptions() or slide_mpp):
        raise UsageError("The input is a dataset, which is cut already. Leave out the options for slides.")
    return are_datasets


def ids_of(sources: Sequence[Source]) -> set[str]:
    """All ids that may name a patient, so that they can be kept out of MLflow."""
    ids = set()
    mapped_shards = set()
    for source in sources:
        ids.add(source.columns.get("patient_id", ""))
        if source.map:  # the slide's own id then names a block
            ids.update(spot.patient_id for spot in source.options["map"].spots if spot.patient_id)
        elif re.search(r"\d", source.slide_id):
            ids.add(source.slide_id)
        if source.shard and "basis" in source.options:  # a TMA slide of a dataset, whose cores have the patients
            mapped_shards.add(source.shard)
    for shard in mapped_shards:
        ids.update(core["patient_id"] or "" for core in read_shard(shard, without=["image"]))
    return ids


def as_given(inputs: Inputs, maps: MapOptions, slide_mpp: float | None) -> dict[str, Any]:
    """What the review page needs, to find the maps and to show a command that resumes the job."""
    paths = [str(path.absolute()) for path in as_paths(inputs)]
    file = str(as_path(maps.map).absolute()) if maps.map else None
    options = {"map": file, "map_sheet": maps.sheet, "orientation": maps.orientation, "slide_mpp": slide_mpp}
    return {"inputs": paths, "working_folder": str(Path.cwd()), **options}
