"""The record of which slides are done, and of the shard that holds the rows of each.

A shard counts only once its record is written, and a record is replaced in one step. Whenever a job is killed, the
next one finds each slide either whole or not at all.
"""

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from raypath.store.files import digest, for_each, remove_tree, stamps, write_atomic
from raypath.store.output import PARTS, PRIVATE, SHARDS, Output
from raypath.store.shards import Record, copy_slides, read_shard

Status = Literal["ok", "needs_review", "failed"]

STAGING = f"{PRIVATE}/staging"


@dataclass(frozen=True)
class SlideRecord:
    slide_id: str
    path: str
    fingerprint: str
    status: Status
    message: str = ""
    facts: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    files: Sequence[str] = ()
    candidates: Sequence[dict[str, Any]] = ()
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Unit:
    """Slides that were done together: one scan, or many small images. `shard` is relative to the output folder."""

    name: str
    shard: str | None
    shard_bytes: int
    slides: Sequence[SlideRecord]


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.staging = folder / STAGING
        self._records = folder / PRIVATE / "units"
        self.units = {unit.name: unit for unit in for_each(folder, _read_unit, self._records.glob("*.json")) if unit}

    def slides(self) -> list[SlideRecord]:
        return sorted((slide for unit in self.units.values() for slide in unit.slides), key=lambda s: s.slide_id)

    def shards(self) -> list[tuple[Path, list[SlideRecord]]]:
        """Each shard with the slides that it holds, in the order of their ids."""
        units = sorted(self.units.values(), key=lambda unit: unit.slides[0].slide_id)
        return [
            (self.folder / unit.shard, [slide for slide in unit.slides if slide.status != "failed"])
            for unit in units
            if unit.shard
        ]

    def rows(self, without: Sequence[str] = ()) -> Iterator[Record]:
        for path, _ in self.shards():
            yield from read_shard(path, without=without)

    def fingerprint(self) -> str:
        """Identifies the data: the same slides with the same details give the same one."""
        return digest(
            [(slide.slide_id, slide.fingerprint, slide.facts) for slide in self.slides() if slide.status != "failed"]
        )

    def damaged(self) -> set[str]:
        """The slides whose shard has been deleted or cut short."""
        units = {self.folder / unit.shard: unit for unit in self.units.values() if unit.shard}
        return {
            slide.slide_id
            for path, found in stamps(units).items()
            if [size for size, _ in found] != [units[path].shard_bytes]
            for slide in units[path].slides
        }

    def commit(self, output: Output, slides: Sequence[SlideRecord], staged: Path, shard_folder: str) -> None:
        """Move what a worker left in `staged` into place, and then record it."""
        shard = new_shard(shard_folder) if (staged / "rows").exists() else None
        moves = {file: file for slide in slides for file in slide.files} | ({"rows": shard} if shard else {})
        output.own(moves.values())
        for old, new in moves.items():
            (self.folder / new).parent.mkdir(parents=True, exist_ok=True)
            (staged / old).replace(self.folder / new)
        self._add(shard, slides)
        remove_tree(staged)

    def commit_sent(
        self, output: Output, slides: Sequence[SlideRecord], files: Mapping[str, bytes], shard: str | None
    ) -> None:
        """Write the slides' files, and then record them with a shard that a worker has put in its place already."""
        output.own([*files, *filter(None, [shard])])
        for_each(self.folder, lambda name: write_atomic(self.folder / name, files[name]), files)
        output.require_lease()
        self._add(shard, slides)

    def forget(self, output: Output, slide_ids: set[str]) -> None:
        """Remove these slides with their rows and files, and all that an interrupted job left unrecorded."""
        output.require_lease()
        for unit in list(self.units.values()):
            kept = [slide for slide in unit.slides if slide.slide_id not in slide_ids]
            gone = [slide for slide in unit.slides if slide.slide_id in slide_ids]
            if not kept:
                (self._records / f"{unit.name}.json").unlink()
                del self.units[unit.name]
            elif unit.shard and any(slide.status != "failed" for slide in gone):
                shard = new_shard(str(Path(unit.shard).parent))
                output.own([shard])
                copy_slides(self.folder / unit.shard, self.folder / shard, {slide.slide_id for slide in kept})
                self._save(Unit(unit.name, shard, _size(self.folder / shard), kept))
            elif gone:
                self._save(replace(unit, slides=kept))
            for file in (file for slide in gone for file in slide.files):
                (self.folder / file).unlink(missing_ok=True)
        recorded = {path for path, _ in self.shards()}
        output.require_lease()
        for folder in (SHARDS, PARTS):
            for path in set((self.folder / folder).glob(f"part-{'[0-9a-f]' * 16}.parquet")) - recorded:
                path.unlink(missing_ok=True)
        remove_tree(self.staging)

    def _add(self, shard: str | None, slides: Sequence[SlideRecord]) -> None:
        self._save(Unit(secrets.token_hex(8), shard, _size(self.folder / shard) if shard else 0, slides))

    def _save(self, unit: Unit) -> None:
        write_atomic(self._records / f"{unit.name}.json", json.dumps(asdict(unit)))
        self.units[unit.name] = unit


def new_shard(folder: str) -> str:
    return f"{folder}/part-{secrets.token_hex(8)}.parquet"


def _read_unit(path: Path) -> Unit | None:
    try:
        unit = json.loads(path.read_bytes())
    except (ValueError, FileNotFoundError):  # a power cut can leave it empty, and its slides are then done again
        return None
    return Unit(**unit | {"slides": [SlideRecord(**slide) for slide in unit["slides"]]})


def _size(path: Path) -> int:
    return path.stat().st_size
