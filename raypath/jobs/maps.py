"""Give each TMA slide its map and its orientation, before any work starts."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from raypath.errors import SlideError, UsageError
from raypath.store.files import PathLike, as_path
from raypath.store.manifest import Source
from raypath.store.tables import TABLE_SUFFIXES
from raypath.tma.maps import read_map
from raypath.tma.orientation import parse_orientation
from raypath.words import count, some


@dataclass(frozen=True)
class MapOptions:
    map: PathLike | None = None
    corrections: PathLike | None = None
    orientation: str | None = None


def with_maps(sources: list[Source], given: MapOptions, precut: bool) -> tuple[list[Source], list[str]]:
    """Each slide's options hold only its own part, so that a change for one slide has only that one done again."""
    if precut:
        if given != MapOptions() or any(source.map for source in sources):
            raise UsageError("--precut takes each image as one core, so it goes with no map or corrections.")
        return sources, []
    orientation = parse_orientation(given.orientation) if given.orientation else None
    files = _map_files(sources, as_path(given.map)) if given.map else {}
    files |= {source.slide_id: source.map for source in sources if source.map}
    if orientation and not files:
        raise UsageError("--orientation says how the map lies, but there is no map. Add --map.")
    notes = []
    if files and (bare := [source.slide_id for source in sources if source.slide_id not in files]):
        notes.append(f"There is no map for {count(len(bare), 'slide')}, whose cores get no patients: {some(bare)}.")
    read = cache(read_map)

    def with_map(source: Source) -> Source:
        if source.slide_id not in files:
            return replace(source, not_found=("map",) if given.map else ())
        tma_map = read(files[source.slide_id])
        with suppress(SlideError):  # the list lacks this slide, which then fails alone
            tma_map = tma_map.for_slide(source.slide_id)
        options = {"map": tma_map} | ({"orientation": orientation} if orientation else {})
        return replace(source, map=files[source.slide_id], options=source.options | options)

    return [with_map(source) for source in sources], notes


def _map_files(sources: list[Source], path: Path) -> dict[str, Path]:
    if not path.is_dir():
        return {source.slide_id: path for source in sources}
    ids = {source.slide_id.casefold(): source.slide_id for source in sources}
    found: dict[str, Path] = {}
    for file in sorted(path.iterdir()):
        slide_id = ids.get(file.stem.casefold()) if file.suffix.lower() in TABLE_SUFFIXES else None
        if slide_id and found.setdefault(slide_id, file) != file:
            raise UsageError(
                f"{path}: both {found[slide_id].name} and {file.name} are maps of '{slide_id}'. Remove one."
            )
    if not found:
        raise UsageError(f"{path}: no table there is named after a slide ({some(ids.values())}). Rename the maps.")
    return found
