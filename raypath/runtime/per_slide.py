"""The one way to run work per slide: isolated, written atomically, recorded and resumed."""

import logging
import math
from collections.abc import Container, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from raypath.errors import RaypathError
from raypath.extract.work import SlideResult
from raypath.io.buckets import RESUMES
from raypath.io.files import Stamp, is_remote, stamps
from raypath.io.remote import THREADS
from raypath.io.tables import to_csv
from raypath.runtime.checks import sizes_of
from raypath.runtime.cluster import has_cluster
from raypath.runtime.job import Job
from raypath.runtime.local import deliveries_here
from raypath.runtime.metrics import count_slides
from raypath.runtime.pipeline import deliveries_on_cpus, deliveries_on_gpus
from raypath.runtime.plan import Delivery, NetworkUse, Plan, Unit
from raypath.runtime.progress import progress
from raypath.runtime.remarks import remark_notes
from raypath.runtime.resume import still_good
from raypath.runtime.sizing import Demand, gpu_owners, share_cluster, share_this_machine
from raypath.runtime.waiting import await_node
from raypath.store.columns import with_columns
from raypath.store.ledger import Ledger, SlideRecord, shard_stem
from raypath.store.manifest import Fingerprint, Source
from raypath.store.output import Output
from raypath.store.written import ANY_ENDING
from raypath.threads import in_order, usable_cpus
from raypath.words import some

# A job with no more slides than this, or no more bytes, starts no Ray: that would take a large part of its time.
_FEW_SLIDES = 16
_FEW_BYTES = 200_000_000
_SMALL_BYTES = 1_000_000  # images below this go together in units
_UNIT_SLIDES = 256
_UNIT_SLIDES_TO_FINISH = 32  # whose rows, with megabytes of maps and pictures each, wait until the unit is whole
# A unit of this size outlasts the start of a process, so a few more of them than CPUs may all run at once.
_LONG_BYTES = 200_000_000
_LONG_BYTES_WITH_NETWORKS = 5_000_000


def for_each_slide(job: Job, sources: Sequence[Source], plan: Plan, doing: str, output: Output | None = None) -> Ledger:
    """Do the slides that are new, changed or failed before, and return the record of all in the folder."""
    output = output or job.output
    backlog = _find_backlog(job, sources, output)
    job.notes += backlog.notes
    output.keep(backlog.ledger.files(without=backlog.outdated))
    job.begin(slides=len(backlog.ledger.slides()) - len(backlog.outdated) + len(backlog.todo))
    job.metrics |= {"slides_done": len(backlog.todo), "slides_resumed": len(sources) - len(backlog.todo)}
    _work_off(job, backlog, plan, doing, output)
    output.keep(backlog.ledger.files())
    return backlog.ledger


def preview_slides(job: Job, sources: Sequence[Source], plan: Plan, doing: str, name: str) -> Ledger:
    """The same for a first look at slides, which is kept in the private folder `name` and changes no result."""
    job.output.require_replaceable(spared=Ledger(job.output.folder).files())
    output = Output(job.output.private / name, job.output)
    backlog = _find_backlog(job, sources, output)
    _work_off(job, backlog, plan, doing, output)
    return backlog.ledger


@dataclass(frozen=True)
class _Backlog:
    """`todo` are the slides to do, of `given`. `outdated` are the ids of those in the ledger that have to go."""

    ledger: Ledger
    given: int
    todo: Sequence[Source]
    outdated: set[str]
    stamps: Mapping[Path, Stamp]
    fingerprints: Mapping[str, Fingerprint]
    notes: Sequence[str]


def _find_backlog(job: Job, sources: Sequence[Source], output: Output) -> _Backlog:
    job.check_cluster(sources)
    if job.where.overwrite:
        job.begin()
    ledger = Ledger(output.folder)
    known = stamps(file for source in sources for file in source.files)
    # An annotation in a bucket is fetched for its fingerprint.
    threads = THREADS if any(source.annotation and is_remote(source.annotation) for source in sources) else 1
    fingerprints = dict(in_order(lambda source: (source.slide_id, source.fingerprint(known)), sources, threads))
    good, notes = still_good(ledger, sources, fingerprints)
    todo = [source for source in sources if source.slide_id not in good]
    outdated = {slide.slide_id for slide in ledger.slides()} - good
    return _Backlog(ledger, len(sources), todo, outdated, known, fingerprints, notes)


def _work_off(job: Job, backlog: _Backlog, plan: Plan, doing: str, output: Output) -> None:
    ledger, by_id = backlog.ledger, {source.slide_id: source for source in backlog.todo}
    ledger.forget(output, backlog.outdated)
    if not backlog.todo:
        return
    if is_remote(output.folder):
        plan = replace(plan, shard_stem=shard_stem(plan.shard_folder))
        output.promise([plan.shard_stem + ANY_ENDING])
    use = NetworkUse()
    with (
        progress(doing, backlog.given, "slides", done=backlog.given - len(backlog.todo)) as advance,
        closing(_deliveries(job, backlog.todo, backlog.stamps, plan, output.folder.absolute())) as deliveries,
    ):
        for delivery in deliveries:
            results = delivery.results
            records = [_record(by_id[key], backlog.fingerprints[key], result) for key, result in results.items()]
            if is_remote(output.folder):
                files = {name: data for result in results.values() for name, data in result.files.items()}
                ledger.commit_sent(output, records, files, delivery.sent)
            else:
                ledger.commit(output, records, delivery.staged, plan.shard_folder)
            use += delivery.use
            advance(len(records))
            count_slides(doing, records)
    job.notes += sorted(use.notes - set(job.notes))
    if use.seconds:
        job.run["backend"] = ", ".join(sorted(use.backends))
        job.metrics["network_seconds"] = job.metrics.get("network_seconds", 0) + use.seconds
    ledger.forget(output, set())  # what is left of units that Ray ran twice


def _record(source: Source, fingerprint: Fingerprint, result: SlideResult) -> SlideRecord:
    if result.traceback:
        logging.getLogger("raypath").error("Slide %s: %s", source.slide_id, result.traceback)
    details = (result.message, result.facts, source.columns, list(result.files), result.candidates, result.details)
    return SlideRecord(source.slide_id, str(source.path), str(fingerprint), result.status, *details)


def require_all(ledger: Ledger) -> Ledger:
    """For work that is of no use with a slide missing. Raises RaypathError."""
    for slide in ledger.slides():
        if slide.status == "failed":
            raise RaypathError(slide.message)
    return ledger


def write_slides(output: Output, slides: Sequence[SlideRecord]) -> None:
    rows = []
    for slide in slides:
        ours = {"slide_id": slide.slide_id, "path": slide.path, "status": slide.status, "message": slide.message}
        rows.append(with_columns(ours | slide.facts, slide.columns))
    output.write("slides.csv", to_csv(rows))


def record_slides(
    job: Job, ledger: Ledger, more: Mapping[str, str] | None = None, unscored: Container[str] = ()
) -> None:
    """Write slides.csv, with `more` to say about some slides, and put the slides' outcome on the job.

    The slides in `unscored` count among its problems.
    """
    slides = []
    for slide in ledger.slides():
        settling = f"To settle it: {job.review_command}" if slide.status == "needs_review" else ""
        message = " ".join(filter(None, [(more or {}).get(slide.slide_id), slide.message, settling]))
        status = "unscored" if slide.status == "ok" and slide.slide_id in unscored else slide.status
        slides.append(replace(slide, status=status, message=message))
    write_slides(job.output, slides)
    job.run["fingerprint"] = ledger.fingerprint()
    job.problems = [slide for slide in slides if slide.status != "ok"]
    job.metrics |= {"slides": len(slides), "slides_failed": sum(slide.status == "failed" for slide in slides)}
    job.notes += remark_notes({slide.slide_id: slide.message for slide in ledger.slides() if slide.status == "ok"})


def _units(
    sources: Sequence[Source], known: Mapping[Path, Stamp], sizes: Mapping[Path, int], cpus: int, most_slides: int
) -> list[Unit]:
    """A scan is a unit of its own, largest first. Small images, and slides that share a shard, go together."""
    are_many = len(sources) > 8 * cpus
    groups: list[list[Source]] = []
    small: list[Source] = []
    for path, same in groupby(sources, lambda source: source.file):
        if are_many and sizes[path] < _SMALL_BYTES:
            small += same
        else:
            groups += _in_groups(list(same), most_slides)
    groups.sort(key=lambda group: -sizes[group[0].file])
    groups += _in_groups(small, min(most_slides, math.ceil(len(small) / (4 * cpus))) or 1)
    return [
        Unit(number, group, sizes_of({file: known[file] for source in group for file in source.files}))
        for number, group in enumerate(groups)
    ]


def _in_groups(sources: list[Source], size: int) -> list[list[Source]]:
    return [sources[start : start + size] for start in range(0, len(sources), size)]


def _deliveries(
    job: Job, sources: Sequence[Source], known: Mapping[Path, Stamp], plan: Plan, out: Path
) -> Generator[Delivery, None, None]:
    """Each unit's, once. Raises RaypathError if one is missing at the end."""
    sizes = {path: sum(size for size, _ in known[path]) for path in {source.file for source in sources}}
    is_small = len(sources) <= _FEW_SLIDES or sum(sizes.values()) <= _FEW_BYTES
    on_ray = not plan.is_light and (has_cluster(job.where.address) or not is_small)
    if on_ray:
        job.start_ray()
        await_node(can_use_gpu=plan.networks is not None)
    share = share_cluster if on_ray else share_this_machine
    most_slides = _UNIT_SLIDES_TO_FINISH if plan.finish else _UNIT_SLIDES
    units = _units(sources, known, sizes, share(Demand(len(sources))).count, most_slides)
    are_long = min(unit.size_bytes for unit in units) > (_LONG_BYTES_WITH_NETWORKS if plan.networks else _LONG_BYTES)
    workers = share(Demand(len(units), crowd=are_long))
    if not on_ray:
        deliveries = deliveries_here(plan, out, units, workers, usable_cpus())
    elif plan.networks and (owners := gpu_owners(len(units))):
        deliveries = deliveries_on_gpus(plan, out, units, workers, owners, job.needs)
    else:
        deliveries = deliveries_on_cpus(plan, out, units, workers, job.needs)
    left = {unit.number for unit in units}
    with closing(deliveries):
        for delivery in deliveries:
            if delivery.unit in left:  # Ray may run a unit twice
                left.remove(delivery.unit)
                yield delivery
    if left:
        slide_ids = sorted(units[number].sources[0].slide_id for number in left)
        raise RaypathError(f"Ray ended the work before {some(slide_ids)} was done. {RESUMES}")
