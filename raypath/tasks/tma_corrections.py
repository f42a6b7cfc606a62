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
from raypath.store.corrections_file import Changes, CorrectionsFile, waiting_changes
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.store.patients import may_be_one
from raypath.store.review_log import Log
from raypath.tasks.qupath_corrections import is_from_qupath, read_qupath_corrections
from raypath.tma.basis import Basis, split_basis
from raypath.tma.corrections import EVERY_SLIDE, FIRST_USED_ON, MADE_ON, corrections_for
from raypath.words import count, some

_ORIENTED_ON = "oriented_on"  # in run.json: by slide, the scan that the orientation for all slides was first used on
_FORMER_MAP = "former"  # stands for the mark of a map that only a run of format 1 has seen


def with_corrections(job: Job, sources: Sequence[Source], path: Path | None) -> list[Source]:
    """The slides, each with its corrections in its options. `path` is the call's --corrections.

    The corrections are recorded in the run too. Raises UsageError.
    """
    ledger = Ledger(job.output.folder)
    given_before = job.earlier.get("given", {})
    last = rows_of_run(job.earlier, ledger)
    _lapse_with_former_maps(last, sources, ledger)
    last_file = as_path(given_before["corrections_file"]) if given_before.get("corrections_file") else None

    file = _choose_file(job, path, last, last_file)
    if file and is_from_qupath(file):
        rows = _from_qupath(job, file, last, sources)
    elif file:
        rows = _from_file(job, file, last, last_file, [source.slide_id for source in sources])
    else:
        rows = _kept_from_last_run(job, last)
    has_same_orientation = rows.get(EVERY_SLIDE) == last.get(EVERY_SLIDE)
    oriented_on = _oriented_on(job, ledger) if has_same_orientation else {}

    source_file = file or last_file
    job.run["given"] |= {
        "corrections": rows,
        "corrections_file": real_name(source_file) if source_file else None,
        _ORIENTED_ON: oriented_on,
    }
    by_slide = {slide_id: parsed(slide_id, own) for slide_id, own in rows.items()}

    def corrected(source: Source) -> Source:
        corrections = []
        for correction in corrections_for(by_slide, source.slide_id):
            if correction.slide_id == EVERY_SLIDE:  # it lapses for a slide that has been scanned again since
                correction = replace(correction, first_used_on=Basis(oriented_on.get(source.slide_id, "")))
            corrections.append(correction)
        if not corrections:
            return source
        options: dict[str, object] = {"corrections": tuple(corrections)}
        if any(correction.case_id for correction in corrections):  # so that a changed one has the slide done again
            options["case_ids"] = [correction.case_id for correction in corrections]
        return replace(source, options=source.options | options)

    return [corrected(source) for source in sources]


def _kept_from_last_run(job: Job, last: BySlide) -> BySlide:
    rows = dict(last)
    orientation_before = job.earlier.get("given", {}).get("orientation")
    if job.run["given"]["orientation"] not in (None, orientation_before):
        rows.pop(EVERY_SLIDE, None)  # a new --orientation replaces the correction for all slides
    kept = len(keyed(rows))
    if kept:
        job.notes.append(f"Kept the {count(kept, 'correction')} of the last run, which run.json lists.")
    return rows


def _choose_file(job: Job, given: Path | None, last: BySlide, last_file: Path | None) -> Path | None:
    """The given file; else the last run's or the review's, whichever has changed since. None if neither has."""
    log = Log(job.output.folder)
    review_file = CorrectionsFile(log.folder).path
    waiting = waiting_changes(log, job.earlier["started"], keyed(last)) if job.earlier else {}

    chosen = given
    if not chosen and last_file and last_file.is_file() and not is_from_qupath(last_file):
        was_edited = keyed(read_rows(last_file)) != keyed(without_first_use(last))
        if was_edited:
            chosen = last_file
    if chosen and real_name(chosen) != real_name(review_file):
        _require_changes_in(chosen, waiting, job.output.folder, review_file)
    if not chosen and waiting and review_file.is_file():
        chosen = review_file
    if chosen and not given:
        job.notes.append(f"The corrections are those of {chosen}, which has changed since the last run.")
    return chosen


def _require_changes_in(file: Path, changes: Changes, folder: Path, review_file: Path) -> None:
    """Raises UsageError if a run with `file` would lose changes that were made in the review of `folder`."""
    if not changes:
        return
    if is_from_qupath(file):
        raise UsageError(
            f"The review of {folder} has {count(len(changes), 'change')} that no run has applied. "
            f"Run once without --corrections, and then give {file}."
        )
    rows = keyed(read_rows(file))
    lacking = [
        " ".join(key) for key, row in changes.items() if decision_in(rows.get(key, {})) != decision_in(row or {})
    ]
    if lacking:
        raise UsageError(
            f"The review of {folder} has {count(len(lacking), 'change')} that {file} lacks: "
            f"{some(lacking)}. Give --corrections {review_file}, and put any new rows of your own into that file."
        )


def _from_file(job: Job, path: Path, last: BySlide, last_file: Path | None, slide_ids: list[str]) -> BySlide:
    """The file's rows, and the last run's rows for slides that are not in this call. Raises UsageError."""
    given = read_rows(path)
    in_this_call = {EVERY_SLIDE, *slide_ids}
    unknown_slides = sorted(given.keys() - in_this_call)
    if unknown_slides:
        names_no_slide = len(unknown_slides) == len(given)
        were_in_last_run = last.keys() >= set(unknown_slides)
        if names_no_slide and not were_in_last_run:
            raise UsageError(
                f"{path} corrects {some(unknown_slides)}, but the slides are {some(slide_ids)}. Use their ids."
            )
        job.notes.append(f"{path} also corrects {some(unknown_slides)}, which is not among the slides.")

    before = keyed(last)
    now = keyed(given)
    dropped = [" ".join(key) for key in before if key not in now and key[0] in in_this_call]
    if dropped:
        # A row that was taken out of its file is meant to go. A file of only new rows is more likely an addition.
        is_that_file = path.name in (last_file and last_file.name, CorrectionsFile(path.parent).path.name)
        has_only_new_rows = bool(now) and now.keys().isdisjoint(before)
        if has_only_new_rows and not is_that_file and not job.where.overwrite:
            raise UsageError(
                f"{job.output.folder} was made with {count(len(dropped), 'correction')} that {path} lacks: "
                f"{some(dropped)}. Put all the corrections that you want into one file. To drop the earlier ones, "
                "first run once with a file of only the header."
            )
        job.notes.append(f"{path} no longer has {count(len(dropped), 'correction')} of the last run: {some(dropped)}.")

    by_slide = {slide_id: rows for slide_id, rows in last.items() if slide_id not in in_this_call}
    for slide_id, rows in given.items():
        by_slide[slide_id] = [_with_first_use(row, last.get(slide_id, [])) for row in rows]
    return by_slide


def _from_qupath(job: Job, path: Path, last: BySlide, sources: Sequence[Source]) -> BySlide:
    """A grid is all that there is to say of its slide's cores. Other slides keep their rows. Raises UsageError."""
    by_slide = dict(last)
    for slide_id, given in read_qupath_corrections(path, sources).items():
        before = last.get(slide_id, [])
        if [decision_in(row) for row in before if "orientation" not in row] == given:
            continue  # given again, so it stays tied to its scan, and a placement that was chosen for it stays too
        if before:
            job.notes.append(f"The grid from QuPath replaces the earlier corrections of {slide_id}.")
        by_slide[slide_id] = given
    return by_slide


def _with_first_use(row: TextRow, last: list[TextRow]) -> TextRow:
    """A row stays tied to the scan and map that it was first used on, unless it now states others."""
    for earlier in last:
        is_the_same = decision_in(earlier) == decision_in(row) and row.get(MADE_ON) in (None, earlier.get(MADE_ON))
        if is_the_same and FIRST_USED_ON in earlier:
            return row | {FIRST_USED_ON: earlier[FIRST_USED_ON]}
    return row


def _oriented_on(job: Job, ledger: Ledger) -> dict[str, str]:
    """By slide id, the scan that the orientation for all slides was first used on."""
    before = job.earlier.get("given", {})
    if EVERY_SLIDE not in before.get("corrections", {}):
        return {}
    damaged = ledger.damaged()
    bases = {slide.slide_id: basis_of(slide, ledger) for slide in ledger.slides() if slide.slide_id not in damaged}
    return {slide_id: basis.scan for slide_id, basis in bases.items() if basis} | before.get(_ORIENTED_ON, {})


def _lapse_with_former_maps(last: BySlide, sources: Sequence[Source], ledger: Ledger) -> None:
    """Make the rows in `last` lapse for each slide of format 1 whose map has changed.

    That format recorded no mark of the map. So a map counts as changed if it no longer has the cores' patients.
    """
    maps = {source.slide_id: source.options["map"] for source in sources if "map" in source.options}
    of_format_1 = {slide.slide_id for slide in ledger.slides() if "basis" not in slide.details}
    to_check = of_format_1 & maps.keys() & last.keys()
    if not to_check or ledger.damaged():
        return
    patients = {}
    for slide_id in to_check:
        patients[slide_id] = {(spot.row, spot.column): spot.patient_id or "" for spot in maps[slide_id].spots}

    changed = set()
    for core in ledger.rows(without=["image"]):
        if core["slide_id"] in to_check and core["patient_id"]:
            on_map = patients[core["slide_id"]].get((core["map_row"], core["map_column"]), "")
            if not may_be_one(core["patient_id"], on_map):
                changed.add(core["slide_id"])
    for slide_id in changed:
        for row in last[slide_id]:
            basis = split_basis(row.get(FIRST_USED_ON, ""))[0] or Basis()
            row[FIRST_USED_ON] = str(replace(basis, map=_FORMER_MAP))
