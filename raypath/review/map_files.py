"""The facility's own map files, found again from what the jobs recorded."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from raypath.errors import RaypathError
from raypath.review.cores import Cores
from raypath.review.results import Results
from raypath.store.columns import tidy_columns
from raypath.store.files import as_path
from raypath.store.manifest import read_manifest
from raypath.store.output import read_run
from raypath.store.shards import Record
from raypath.store.tables import TABLE_SUFFIXES, readings
from raypath.tma.maps import TmaMap, read_map
from raypath.words import some


@dataclass(frozen=True)
class MapFile:
    """`lines` is the text of the map's sheet, cell by cell from A1."""

    path: Path
    map: TmaMap
    lines: Sequence[Sequence[str]]

    @cached_property
    def width(self) -> int:
        return 1 + max(column for line in self.lines for column, text in enumerate(line) if text)


def find_maps(results: Results, cores: Cores) -> tuple[dict[str, MapFile], list[str]]:
    """By slide id, the files that still name the run's patient at every position; and a note on the other slides."""
    mapped = {key: own for key, own in cores.slides.items() if any(core["map_row"] is not None for core in own)}
    named: dict[str, list[Path]] = defaultdict(list)
    for ledger in (results.ledger, *results.datasets) if mapped else ():
        with suppress(RaypathError, OSError):  # whatever has gone, the note says so
            for slide_id, path in _named(ledger.folder, list(mapped)):
                named[slide_id].append(path)
    read, found = cache(_read), {}
    for slide_id, own in mapped.items():
        if file := next((one for one in map(read, named[slide_id]) if one and _agrees(one.map, own)), None):
            found[slide_id] = file
    if not (lost := [slide_id for slide_id in mapped if slide_id not in found]):
        return found, []
    paths = dict.fromkeys(path for slide_id in lost for path in named[slide_id][:1])
    what = f"the map ({some(paths)}) has gone or changed" if paths else "the map's file cannot be found"
    return found, [f"map.xlsx is rebuilt from the run for {some(lost)}, since {what}."]


def _named(folder: Path, slide_ids: Sequence[str]) -> Iterator[tuple[str, Path]]:
    """Each slide's map as a job was given it. That of a manifest comes first, as it does in the job."""
    given = read_run(folder).get("given", {})
    for path in map(as_path, given.get("inputs", [])):
        if path.suffix.lower() in TABLE_SUFFIXES and path.is_file():
            yield from ((source.slide_id, source.map) for source in read_manifest(path) if source.map)
    if given.get("map") and (path := as_path(given["map"])).is_dir():
        files = {file.stem.casefold(): file for file in path.iterdir() if file.suffix.lower() in TABLE_SUFFIXES}
        yield from ((key, files[key.casefold()]) for key in slide_ids if key.casefold() in files)
    elif given.get("map"):
        yield from ((key, path) for key in slide_ids)


def _read(path: Path) -> MapFile | None:
    try:
        tma_map = read_map(path)
        return MapFile(path, tma_map, list(next(islice(readings(path), tma_map.reading, None))))
    except RaypathError:
        return None


def _agrees(tma_map: TmaMap, cores: Sequence[Record]) -> bool:
    block = tma_map.slides.get(cores[0]["slide_id"], tma_map)
    patients = {(one.row, one.column): tidy_columns(dict(one.columns)).get("patient_id") for one in block.spots}
    return all(
        at in patients and (core["status"] == "control" or (patients[at] or None) == core["patient_id"])
        for core in cores
        if (at := (core["map_row"], core["map_column"]))[0] is not None
    )
