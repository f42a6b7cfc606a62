"""Give each TMA slide its corrections. A rerun loses none that a person made, and keeps none that was dropped."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raypath.errors import UsageError
from raypath.io.files import as_path, real_name
from raypath.runtime.job import Job
from raypath.store.correction_rows import (
    BySlide,
    TextRow,
    basis_of,
    decision_in,
    keyed,
    parsed,
    read_rows,
    rows_of_run,
    without_first_use,
)
from raypath.store.corrections_file import CorrectionsFile, waiting_changes
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.store.patients import may_be_one
from raypath.store.review_log import Log
from raypath.tma.basis import Basis, split_basis
from raypath.tma.corrections import EVERY_SLIDE, FIRST_USED_ON, MADE_ON, corrections_for
from raypath.words import count, some

_ORIENTED_ON = "oriented_on"  # in run.json: by slide, the scan that the orientation for all slides was first used on
_FORMER_MAP = "former"  # stands for the mark of a map that only a run of format 1 has seen


def with_corrections(job: Job, sources: Sequence[Source], path: Path | None) -> list[Source]:
    """`path` is the call's --corrections. They are recorded in the run too. Raises UsageError."""
    ledger, before = Ledger(job.output.folder), job.earlier.get("given", {})
    last = rows_of_run(job.earlier, ledger)
    _lapse_with_former_maps(last, sources, ledger)
    last_file = as_path(before["corrections_file"]) if before.get("corrections_file") else None
    file = _choose_file(job, path, last, last_file)
    if file:
        rows = _from_file(job, file, last, last_file, [source.slide_id for source in sources])
    else:
        rows = dict(last)
        if job.run["given"]["orientation"] not in (None, before.get("orientation")):
            rows.pop(EVERY_SLIDE, None)  # what this call says of all slides is the newer word
        if kept := len(keyed(rows)):
            job.notes.append(f"Kept the {count(kept, 'correction')} of the last run, which run.json lists.")
    scans = _oriented_on(job, ledger) if rows.get(EVERY_SLIDE) == last.get(EVERY_SLIDE) else {}
    source_file = file or last_file
    job.run["given"] |= {"corrections": rows, "corrections_file": source_file and real_name(source_file)}
    job.run["given"][_ORIENTED_ON] = scans
    table = {slide_id: parsed(slide_id, own) for slide_id, own in rows.items()}

    def corrected(source: Source) -> Source:
        own = [
            replace(one, first_used_on=Basis(scans.get(source.slide_id, ""))) if one.slide_id == EVERY_SLIDE else one
            for one in corrections_for(table, source.slide_id)
        ]
        return replace(source, options=source.options | {"corrections": tuple(own)}) if own else source

    return [corrected(source) for source in sources]


def _choose_file(job: Job, given: Path | None, last: BySlide, last_file: Path | None) -> Path | None:
    """The given file; else the last run's or the review's, whichever has changed since. None if neither has."""
    log = Log(job.output.folder)
    page_file = CorrectionsFile(log.folder).path
    waiting = waiting_changes(log, job.earlier["started"], keyed(last)) if job.earlier else {}
    own = given
    if not own and last_file and last_file.is_file() and keyed(read_rows(last_file)) != keyed(without_first_use(last)):
        own = last_file
    if own and real_name(own) != real_name(page_file):
        rows = keyed(read_rows(own))
        lacking = [
            " ".join(key) for key in waiting if decision_in(rows.get(key, {})) != decision_in(waiting[key] or {})
        ]
        if lacking:
            raise UsageError(
                f"The review of {job.output.folder} has {count(len(lacking), 'change')} that {own} lacks: "
                f"{some(lacking)}. Give --corrections {page_file}, and put any new rows of your own into that file."
            )
    chosen = own or (page_file if waiting and page_file.is_file() else None)
    if chosen and not given:
        job.notes.append(f"The corrections are those of {chosen}, which has changed since the last run.")
    return chosen


def _from_file(job: Job, path: Path, last: BySlide, last_file: Path | None, slide_ids: list[str]) -> BySlide:
    given = read_rows(path)
    if strays := sorted(given.keys() - {EVERY_SLIDE, *slide_ids}):
        if len(strays) == len(given) and not last.keys() >= set(strays):
            raise UsageError(f"{path} corrects {some(strays)}, but the slides are {some(slide_ids)}. Use their ids.")
        job.notes.append(f"{path} also corrects {some(strays)}, which is not among the slides.")
    was, now = keyed(last), keyed(given)
    if dropped := [" ".join(key) for key in was if key not in now and key[0] in (EVERY_SLIDE, *slide_ids)]:
        # A row that was taken out of its file is meant to go. A file of only new rows is more likely an addition.
        is_that_file = path.name in (last_file and last_file.name, CorrectionsFile(path.parent).path.name)
        if now and now.keys().isdisjoint(was) and not is_that_file and not job.where.overwrite:
            raise UsageError(
                f"{job.output.folder} was made with {count(len(dropped), 'correction')} that {path} lacks: "
                f"{some(dropped)}. Put all that are to hold into one file. To drop all of those, first run once with a "
                "file of only the header."
            )
        job.notes.append(f"{path} no longer has {count(len(dropped), 'correction')} of the last run: {some(dropped)}.")
    others = {key: rows for key, rows in last.items() if key not in (EVERY_SLIDE, *slide_ids)}
    return others | {key: [_with_first_use(row, last.get(key, [])) for row in rows] for key, rows in given.items()}


def _with_first_use(row: TextRow, last: list[TextRow]) -> TextRow:
    """A row stays tied to the scan and map that it was first used on, unless it now states others."""
    for earlier in last:
        is_the_same = decision_in(earlier) == decision_in(row) and row.get(MADE_ON) in (None, earlier.get(MADE_ON))
        if is_the_same and FIRST_USED_ON in earlier:
            return row | {FIRST_USED_ON: earlier[FIRST_USED_ON]}
    return row


def _oriented_on(job: Job, ledger: Ledger) -> dict[str, str]:
    before = job.earlier.get("given", {})
    if EVERY_SLIDE not in before.get("corrections", {}):
        return {}
    damaged = ledger.damaged()
    bases = {slide.slide_id: basis_of(slide, ledger) for slide in ledger.slides() if slide.slide_id not in damaged}
    return {slide_id: basis.scan for slide_id, basis in bases.items() if basis} | before.get(_ORIENTED_ON, {})


def _lapse_with_former_maps(last: BySlide, sources: Sequence[Source], ledger: Ledger) -> None:
    """Format 1 recorded no mark of the map. There, a map has changed if it no longer has the cores' patients."""
    maps = {source.slide_id: source.options["map"] for source in sources if "map" in source.options}
    old = {one.slide_id for one in ledger.slides() if "basis" not in one.details} & maps.keys() & last.keys()
    patients = {key: {(spot.row, spot.column): spot.patient_id or "" for spot in maps[key].spots} for key in old}
    changed = {
        core["slide_id"]
        for core in (ledger.rows(without=["image"]) if old and not ledger.damaged() else ())
        if core["slide_id"] in old and core["patient_id"]
        if not may_be_one(core["patient_id"], patients[core["slide_id"]].get((core["map_row"], core["map_column"]), ""))
    }
    for row in (row for slide_id in changed for row in last[slide_id]):
        row[FIRST_USED_ON] = str(replace(split_basis(row.get(FIRST_USED_ON, ""))[0] or Basis(), map=_FORMER_MAP))
