"""The one way to run work per slide: on Ray Data, isolated, written atomically, recorded and resumed."""

import logging
import math
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raypath.errors import RaypathError
from raypath.runtime.checks import sizes_of
from raypath.runtime.cluster import has_cluster
from raypath.runtime.job import Job
from raypath.runtime.metrics import count_slides
from raypath.runtime.progress import progress
from raypath.runtime.remarks import remark_notes
from raypath.runtime.resume import still_good
from raypath.runtime.sizing import Demand, share_cluster
from raypath.runtime.waiting import await_node, watch_workers
from raypath.runtime.worker import Delivery, Plan, Worker
from raypath.store.buckets import RESUMES
from raypath.store.columns import with_columns
from raypath.store.files import Stamp, is_remote, stamps
from raypath.store.ledger import Ledger, SlideRecord, shard_stem
from raypath.store.manifest import Fingerprint, Source
from raypath.store.output import Output
from raypath.store.remote import THREADS
from raypath.store.tables import to_csv
from raypath.store.written import ANY_ENDING
from raypath.threads import in_order, usable_cpus
from raypath.words import some

if TYPE_CHECKING:
    import ray.data

    from raypath.cutting.work import SlideResult

_SMALL_BYTES = 1_000_000
_UNIT_SLIDES = 256
_LONG_BYTES = {True: 5e6, False: 2e8}  # a unit that outlasts a worker's start, with and without a network
_RETRIES = 20  # of a unit whose worker dies. Ray also counts each call that finds it unreachable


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
    backends: set[str] = set()
    with progress(doing, backlog.given, "slides", done=backlog.given - len(backlog.todo)) as advance:
        for delivery in _deliveries(job, backlog.todo, backlog.stamps, plan, output.folder.absolute()):
            records = [_record(by_id[key], backlog.fingerprints[key], one) for key, one in delivery.results.items()]
            if is_remote(output.folder):
                files = {name: data for one in delivery.results.values() for name, data in one.files.items()}
                ledger.commit_sent(output, records, files, delivery.sent)
            else:
                ledger.commit(output, records, delivery.staged, plan.shard_folder)
            if delivery.network_seconds:
                backends |= set(str(delivery.backend).split(", "))
                job.run["backend"] = ", ".join(sorted(backends))
                job.metrics["network_seconds"] = job.metrics.get("network_seconds", 0) + delivery.network_seconds
            advance(len(records))
            count_slides(doing, records)
    ledger.forget(output, set())  # what is left of units that Ray ran twice


def _record(source: Source, fingerprint: Fingerprint, result: "SlideResult") -> SlideRecord:
    if result.traceback:
        logging.getLogger("raypath").error("Slide %s: %s", source.slide_id, result.traceback)
    details = (result.message, result.facts, source.columns, list(result.files), result.candidates, result.details)
    return SlideRecord(source.slide_id, str(source.path), str(fingerprint), result.status, *details)


def require_all(ledger: Ledger) -> Ledger:
    """For work that is of no use with a slide missing. Raises RaypathError."""
    for slide in (slide for slide in ledger.slides() if slide.status == "failed"):
        raise RaypathError(slide.message)
    return ledger


def write_slides(output: Output, slides: Sequence[SlideRecord]) -> None:
    rows = []
    for slide in slides:
        ours = {"slide_id": slide.slide_id, "path": slide.path, "status": slide.status, "message": slide.message}
        rows.append(with_columns(ours | slide.facts, slide.columns))
    output.write("slides.csv", to_csv(rows))


def record_slides(job: Job, ledger: Ledger, more: Mapping[str, str] | None = None) -> None:
    """Write slides.csv, with `more` to say about some slides, and put the slides' outcome on the job."""
    slides = []
    for slide in ledger.slides():
        settling = f"To settle it: {job.review_command}" if slide.status == "needs_review" else ""
        message = " ".join(filter(None, [(more or {}).get(slide.slide_id), slide.message, settling]))
        slides.append(replace(slide, message=message))
    write_slides(job.output, slides)
    job.run["fingerprint"] = ledger.fingerprint()
    job.problems = [slide for slide in slides if slide.status != "ok"]
    job.metrics |= {"slides": len(slides), "slides_failed": sum(slide.status == "failed" for slide in slides)}
    job.notes += remark_notes({slide.slide_id: slide.message for slide in ledger.slides() if slide.status == "ok"})


def _units(sources: Sequence[Source], known: Mapping[Path, Stamp], cpus: int) -> list[list[Source]]:
    """A scan is a unit of its own, largest first. Small images, and slides that share a shard, go together."""
    sizes = {path: sum(size for size, _ in known[path]) for path in {source.file for source in sources}}
    units: list[list[Source]] = []
    small: list[Source] = []
    for path, same in groupby(sources, lambda source: source.file):
        group = list(same)
        if sizes[path] < _SMALL_BYTES and len(sources) > 8 * cpus:
            small += group
        else:
            units.append(group)
    units.sort(key=lambda unit: -sizes[unit[0].file])
    step = min(_UNIT_SLIDES, math.ceil(len(small) / (4 * cpus))) or 1
    return units + [small[start : start + step] for start in range(0, len(small), step)]


def _deliveries(
    job: Job, sources: Sequence[Source], known: Mapping[Path, Stamp], plan: Plan, out: Path
) -> Iterator[Delivery]:
    if len(sources) == 1 and not has_cluster(job.where.address):
        # One slide is one worker's job, and starting Ray, or even a worker, would take longer than most slides do.
        with closing(Worker(plan, out, usable_cpus())) as worker:
            yield worker.do(sources)
        return
    job.start_ray()
    import ray.data

    await_node(plan.per_gpu > 0)
    present = share_cluster(Demand(len(sources), plan.per_gpu)).count
    units = _units(sources, known, present)
    sizes = [sizes_of({file: known[file] for source in unit for file in source.files}) for unit in units]
    are_long = min(sum(map(sum, one.values())) for one in sizes) > _LONG_BYTES[plan.per_gpu > 0]
    workers = share_cluster(Demand(len(units), plan.per_gpu, crowd=are_long))
    items = [{"unit": pickle.dumps(unit)} for unit in zip(units, sizes, strict=True)]
    blocks = ray.data.from_items(items, override_num_blocks=len(units))
    # A slide has its own time limit, and Ray's would end a job that is merely long.
    blocks.context.execution_no_progress_timeout_s = -1
    answers = blocks.map_batches(
        Worker,
        fn_constructor_args=(plan, out, workers.threads, job.needs),
        batch_size=1,  # Ray refuses None on GPUs
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(
            size=workers.most, max_tasks_in_flight_per_actor=2 if len(units) > 4 * workers.most else 1
        ),
        num_cpus=workers.cpus,
        num_gpus=workers.gpus,
        max_task_retries=_RETRIES,
    )
    left = {unit[0].slide_id for unit in units}
    for delivery in _collect(answers, str(workers)):
        if (first := next(iter(delivery.results))) in left:  # Ray may run a unit twice
            left.remove(first)
            yield delivery
    if left:
        raise RaypathError(f"Ray ended the work before {some(sorted(left))} was done. {RESUMES}")


def _collect(answers: "ray.data.Dataset", size: str) -> Iterator[Delivery]:
    """Raises what a worker has answered instead, or RaypathError if there is no worker for too long."""
    import ray

    problems: list[RaypathError] = []
    block: Any
    executor = answers._create_executor()  # the public iterators give no way to stop one that is waiting

    def give_up(problem: RaypathError) -> None:
        problems.append(problem)
        executor.shutdown(force=True)

    try:
        with watch_workers("MapWorker", size, give_up):
            for bundle in answers._build_bundle_iterator(executor):
                for block in bundle.block_refs:
                    while not problems and not ray.wait([block], timeout=1)[0]:  # its node may have gone
                        pass
                    for answer in () if problems else map(pickle.loads, ray.get(block)["answer"].to_pylist()):
                        if isinstance(answer, Exception):
                            raise answer
                        yield answer
    except Exception:
        if not problems:
            raise
    finally:
        executor.shutdown(force=True)
    if problems:
        raise problems[0]
