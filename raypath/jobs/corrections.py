"""Give each TMA slide its corrections: those of this call, or else those that the last run had."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raypath.errors import UsageError
from raypath.review.log import CORRECTIONS_FILE, REVIEW
from raypath.runtime.job import Job
from raypath.store.files import real_name
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.tma.correction_rows import BySlide, decision_in, parsed, read_rows, rows_of_run, subject_of
from raypath.tma.corrections import EVERY_SLIDE, FIRST_USED_ON, MADE_ON, corrections_for
from raypath.words import count, some


def read_given(path: Path, sources: Sequence[Source]) -> tuple[BySlide, list[str]]:
    """The file's rows, and notes. Raises UsageError."""
    rows, ids = read_rows(path), [source.slide_id for source in sources]
    if not (strays := sorted(rows.keys() - {EVERY_SLIDE, *ids})):
        return rows, []
    if len(strays) == len(rows):
        raise UsageError(f"{path} corrects {some(strays)}, but the slides are {some(ids)}. Use their ids.")
    return rows, [f"{path} also corrects {some(strays)}, which is not among the slides."]


def with_corrections(job: Job, sources: Sequence[Source], path: Path | None, given: BySlide) -> list[Source]:
    """Record the corrections in the run, too. Raises UsageError if those of the last run would be lost unasked."""
    ids = {source.slide_id for source in sources}
    last = rows_of_run(job.earlier, Ledger(job.output.folder)) if job.earlier else {}
    last_file = job.earlier.get("given", {}).get("corrections_file")
    concerned = {slide_id: rows for slide_id, rows in last.items() if slide_id in ids or slide_id == EVERY_SLIDE}
    if path is None:
        rows = last
        if kept := sum(map(len, concerned.values())):
            job.notes.append(f"Kept the {count(kept, 'correction')} of the last run, which run.json lists.")
    else:
        _check_dropped(job, concerned, given, path, last_file)
        rows = {slide_id: own for slide_id, own in last.items() if slide_id not in concerned}
        rows |= {slide_id: _with_first_use(own, last.get(slide_id, [])) for slide_id, own in given.items()}
    job.run["given"] |= {"corrections": rows, "corrections_file": real_name(path) if path else last_file}
    table = {slide_id: parsed(slide_id, own) for slide_id, own in rows.items()}
    return [
        replace(source, options=source.options | {"corrections": own})
        if (own := corrections_for(table, source.slide_id))
        else source
        for source in sources
    ]


def _check_dropped(job: Job, last: BySlide, given: BySlide, path: Path, last_file: str | None) -> None:
    """A row that was taken out of its file is meant to go. Another file is more likely meant as an addition."""
    subjects = {(slide_id, subject_of(row)) for slide_id, rows in given.items() for row in rows}
    dropped = [
        f"{slide_id} {subject_of(row)}"
        for slide_id, rows in last.items()
        for row in rows
        if (slide_id, subject_of(row)) not in subjects
    ]
    if not dropped:
        return
    reviewed = real_name(job.output.folder / REVIEW / CORRECTIONS_FILE)
    if real_name(path) not in (last_file, reviewed) and not job.where.overwrite:
        raise UsageError(
            f"{job.output.folder} was made with {count(len(dropped), 'correction')} that {path} lacks: "
            f"{some(dropped)}. Keep all corrections in one file: add the new rows to {last_file or 'the earlier one'}, "
            "and take out of that file any that are to go."
        )
    job.notes.append(f"{path} no longer has {count(len(dropped), 'correction')} of the last run: {some(dropped)}.")


def _with_first_use(rows: list[dict[str, str]], last: list[dict[str, str]]) -> list[dict[str, str]]:
    """A row that states no basis is tied to the scan and map that it was first used on."""
    known = {tuple(sorted(decision_in(row).items())): row.get(MADE_ON) or row.get(FIRST_USED_ON) for row in last}
    tied = []
    for row in rows:
        basis = None if MADE_ON in row else known.get(tuple(sorted(row.items())))
        tied.append(row | {FIRST_USED_ON: basis} if basis else row)
    return tied
