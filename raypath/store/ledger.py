"""The record of which slides are done, and of the shard that holds the rows of each.

A shard counts only once its record is written, and a record is replaced in one step. Whenever a job is killed, the
next one finds each slide either whole or not at all.
"""

import json
import secrets
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from raypath.io.files import digest, for_each, remove_tree, stamps, write_atomic
from raypath.store.output import PARTS, PRIVATE, UNITS, Output
from raypath.store.shards import Record, copy_slides, read_shard

# `unscored` is never recorded: a job says it of a slide whose cores were found well, but could not be scored.
Status = Literal["ok", "needs_review", "unscored", "failed"]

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
        self._records = folder / UNITS
        units = for_each(folder, _read_unit, self._records.glob("*.json"))
        self.units = {unit.name: unit for unit in units if unit}

    def slides(self) -> list[SlideRecord]:
        slides = chain.from_iterable(unit.slides for unit in self.units.values())
        return sorted(slides, key=lambda slide: slide.slide_id)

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
        slide_ids: set[str] = set()
        for path, stamp in stamps(units).items():
            sizes = [size for size, _ in stamp]  # empty if the shard has gone
            if sizes != [units[path].shard_bytes]:
                slide_ids.update(slide.slide_id for slide in units[path].slides)
        return slide_ids

    def files(self, without: Container[str] = ()) -> list[str]:
        """The names of the slides' files and shards, less those that would go with the slides `without`."""
        names: list[str] = []
        for unit in self.units.values():
            kept = [slide for slide in unit.slides if slide.slide_id not in without]
            names += [name for slide in kept for name in slide.files]
            if unit.shard and len(kept) == len(unit.slides):
                names.append(unit.shard)
        return names

    def commit(self, output: Output, slides: Sequence[SlideRecord], staged: Path, shard_folder: str) -> None:
        """Move what a worker left in `staged` into place, and then record it."""
        shard = new_shard(shard_stem(shard_folder)) if (staged / "rows").exists() else None
        moves = {file: staged / file for slide in slides for file in slide.files}
        if shard:
            moves[shard] = staged / "rows"
        output.move_in(moves)
        self._add(shard, slides)
        remove_tree(staged)

    def commit_sent(
        self, output: Output, slides: Sequence[SlideRecord], files: Mapping[str, bytes], sent: Mapping[str, str]
    ) -> None:
        """Write the slides' files, and then record them with the shard that a worker has `sent`, by its checksum."""
        output.receive(sent, sent)
        output.write_all(files)
        output.require_lease()
        self._add(next(iter(sent), None), slides)

    def forget(self, output: Output, slide_ids: set[str]) -> None:
        """Remove these slides with their rows and files, and whatever an interrupted job left in `.raypath`."""
        output.require_lease()
        for unit in list(self.units.values()):
            kept = [slide for slide in unit.slides if slide.slide_id not in slide_ids]
            gone = [slide for slide in unit.slides if slide.slide_id in slide_ids]
            if not gone:
                continue
            if not kept:
                (self._records / f"{unit.name}.json").unlink()
                del self.units[unit.name]
            elif unit.shard and any(slide.status != "failed" for slide in gone):
                shard = new_shard(shard_stem(str(Path(unit.shard).parent)))
                output.promise([shard])
                copy_slides(self.folder / unit.shard, self.folder / shard, {slide.slide_id for slide in kept})
                output.receive([shard])
                self._save(Unit(unit.name, shard, _size(self.folder / shard), kept))
            else:
                self._save(replace(unit, slides=kept))
            unused = [file for slide in gone for file in slide.files]
            if unit.shard and (not kept or self.units[unit.name].shard != unit.shard):
                unused.append(unit.shard)
            output.remove(unused)
        recorded = {path for path, _ in self.shards()}
        output.require_lease()
        for path in set((self.folder / PARTS).glob("part-*.parquet")) - recorded:
            path.unlink(missing_ok=True)
        remove_tree(self.staging)

    def _add(self, shard: str | None, slides: Sequence[SlideRecord]) -> None:
        self._save(Unit(secrets.token_hex(8), shard, _size(self.folder / shard) if shard else 0, slides))

    def _save(self, unit: Unit) -> None:
        write_atomic(self._records / f"{unit.name}.json", json.dumps(asdict(unit)))
        self.units[unit.name] = unit


def shard_stem(folder: str) -> str:
    """How the names of one job's shards begin."""
    return f"{folder}/part-{secrets.token_hex(4)}"


def new_shard(stem: str) -> str:
    return f"{stem}{secrets.token_hex(4)}.parquet"


def _read_unit(path: Path) -> Unit | None:
    try:
        unit = json.loads(path.read_bytes())
    except (ValueError, FileNotFoundError):  # a power cut can leave it empty, and its slides are then done again
        return None
    return Unit(**unit | {"slides": [SlideRecord(**slide) for slide in unit["slides"]]})


def _size(path: Path) -> int:
    return path.stat().st_size
