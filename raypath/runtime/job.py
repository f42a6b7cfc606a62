"""What every job shares: its output folder, run.json, log file, MLflow run, Ray, and the closing summary."""

import errno
import logging
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from raypath.errors import RaypathError, UsageError
from raypath.io.buckets import RESUMES, AccessError, StorageError
from raypath.io.files import PathLike, as_path, for_each, remove_tree, stamps, write_atomic
from raypath.models.bundle import Bundle
from raypath.recipes.schema import Recipe
from raypath.reports.notebook import outcome_html
from raypath.reports.page import Report, render
from raypath.runtime.checks import Needs, check_nodes, refuse_temporary, sizes_of, software, versions, witness_in
from raypath.runtime.cluster import is_joined, ray_session
from raypath.runtime.log_capture import capture_logs, redirect_loggers
from raypath.store.footprint import Footprint
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.manifest import Source
from raypath.store.output import LOG_FILE, Output, claim, finished_run, read_run
from raypath.store.review_log import REVIEW
from raypath.store.written import InTheWayError
from raypath.tracking.registry import is_download
from raypath.tracking.runs import Run, resolve_uri
from raypath.tracking.stores import SQLITE
from raypath.words import command

_SAMPLED_SLIDES = 16
_PROBLEMS_SHOWN = 10  # in a notebook
_MODEL_COPY = "model"
_PATH_SETTINGS = ("results", "truth")  # a file is often named after its patient
_SHORTEST_ID = 3  # a shorter one is in many a folder's name by chance


@dataclass(frozen=True)
class Outcome:
    """What a finished job made. `problems` are the slides that failed or need review."""

    out: Path
    summary: str
    metrics: dict[str, Any]
    problems: Sequence[SlideRecord]
    notes: Sequence[str]
    next_command: str
    mlflow_run_id: str

    @property
    def exit_status(self) -> int:
        return 3 if self.problems else 0

    def _repr_html_(self) -> str:
        problems = [f"{slide.slide_id}: {slide.message}" for slide in self.problems[:_PROBLEMS_SHOWN]]
        if len(self.problems) > _PROBLEMS_SHOWN:
            problems.append(f"The report names all {len(self.problems):,} slides that failed or need review.")
        return outcome_html(self.out, self.summary, [*problems, *self.notes])


@dataclass(frozen=True)
class Destination:
    """The options that every job takes."""

    out: PathLike
    overwrite: bool
    address: str | None
    tracking_uri: str | None


class Job:
    """`earlier` is the run.json that the folder held, also where `--overwrite` replaces that run."""

    def __init__(
        self, output: Output, run: dict[str, Any], earlier: dict[str, Any], where: Destination, stack: ExitStack
    ) -> None:
        self.output, self.run, self.earlier = output, run, earlier
        self.ids: set[str] = set()  # of patients and their slides. Fill it before `begin`, to keep them out of MLflow
        self.notes: list[str] = []
        self.problems: list[SlideRecord] = []
        self.metrics: dict[str, Any] = {}
        self.begun = False
        self.needs: Needs | None = None  # of each node, on a cluster
        self._model_files: list[Path] = []
        self._copies: dict[Path, Path] = {}
        self.where, self._stack, self._started = where, stack, time.monotonic()

    @cached_property
    def mlflow(self) -> Run:
        uri = resolve_uri(self.where.tracking_uri)
        name = f"{self.without_ids(self.output.folder.resolve().name)} ({self.run['recipe']['name']})"
        run = Run.open(uri, self.run["job"], name, self.output.folder, self.run.get("mlflow", {}))
        self._stack.callback(run.close)
        self.run["mlflow"] = run.ids
        settings = {key: value for key, value in self.run["settings"].items() if key not in _PATH_SETTINGS}
        run.log_params(self.run["recipe"] | settings)
        return run

    def without_ids(self, path: object) -> str:
        """A path as MLflow may have it. People name folders after a patient or a slide."""
        text = str(path)
        for name in (name for name in self.ids if len(name) >= _SHORTEST_ID and name.casefold() in text.casefold()):
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "…", text, flags=re.IGNORECASE)
        return text

    def begin(self, **facts: Any) -> None:
        """Call once the call is known to be right, before the folder changes: it then counts as unfinished.

        Raises UsageError if a file was edited that the output has not been told to `keep`.
        """
        if not self.begun:
            self.output.require_replaceable()
        tags = {"out": self.without_ids(self.output.folder.resolve())}
        self.mlflow.log_tags(
            tags | {"mlflow.source.name": f"raypath run {self.run['job']}", "versions": self.run["versions"]}
        )
        if self.where.overwrite and not self.begun:
            self.output.clear()
        self.run |= {"state": "running", **facts}
        self.output.save_run(self.run)
        self.begun = True

    def require_again(self, what: str, given: bool) -> None:
        """Leaving out a map or annotations on a rerun would strip every slide of them, and is more likely a slip."""
        if self.run.get(f"has_{what}") and not given:
            raise UsageError(f"{self.output.folder} was made with --{what}. Give it again, or choose another --out.")
        self.run[f"has_{what}"] = given

    @property
    def review_command(self) -> str:
        """Opens the page that settles a slide's map: that of the dataset, if the slides were cut before."""
        return " or ".join(command("review", folder) for folder in self.run.get("datasets") or [self.output.folder])

    def beside(self, name: str) -> Path:
        """A folder to suggest for the next job's output."""
        return self.output.folder.parent / name

    def share(self, bundle: Bundle) -> Bundle:
        """The model as workers are to read it. What the driver has downloaded reaches other nodes through --out."""
        if not (is_download(bundle.folder) and is_joined(self.where.address)):
            self._model_files += [bundle.folder / file for file in bundle.files()]
            return bundle
        folder = self.output.private.absolute() / _MODEL_COPY
        self._copies = {folder / file: bundle.folder / file for file in bundle.files()}
        return replace(bundle, folder=folder)

    def check_cluster(self, sources: Sequence[Source]) -> None:
        """Raises UsageError if a node lacks the driver's versions, --out, the model or some of `sources`."""
        if self.needs or not is_joined(self.where.address):
            return
        self._connect_to_ray()
        witness = self._stack.enter_context(witness_in(self.output.private.absolute()))
        self.needs = Needs(software(), self.output.folder.absolute(), witness, _sizes(self._model_files))
        sample = [file for source in sources[:: len(sources) // _SAMPLED_SLIDES + 1] for file in source.files]
        check_nodes(replace(self.needs, files={**self.needs.files, **_sizes(sample)}))

    def start_ray(self) -> None:
        """Call after `begin`, when there is work for workers."""
        self._connect_to_ray()
        copies, self._copies = self._copies, {}
        for_each(self.output.folder, lambda path: write_atomic(path, copies[path].read_bytes()), copies)

    def _connect_to_ray(self) -> None:
        self._stack.enter_context(ray_session(self.where.address))
        redirect_loggers()

    def _outdated_exports(self) -> list[str]:
        """They are the review's files, and may be another job's input, so no job removes them."""
        is_exported = any((self.output.folder / REVIEW / table).exists() for table in ("final.csv", "scores.csv"))
        if not self.metrics.get("slides_done") or not is_exported:
            return []
        renewing = command("review", self.output.folder, "--export")
        return [f"WARNING: the tables in {self.output.folder / REVIEW} show earlier results. Renew them: {renewing}"]

    def finish(self, report: Report, next_command: str, per_second: Sequence[str] = ()) -> Outcome:
        """Write the report and close the run. The metrics named in `per_second` are also logged as rates."""
        seconds = time.monotonic() - self._started
        self.metrics["seconds"] = round(seconds, 2)
        if any(slide.status == "needs_review" for slide in self.problems):
            next_command = self.review_command
        if not self.metrics.get("slides_resumed"):
            self.metrics |= {f"{name}_per_second": round(self.metrics[name] / seconds, 2) for name in per_second}
        self.notes += self._outdated_exports()
        self.run |= {"summary": report.finding, "metrics": self.metrics, "next_command": next_command}
        self.output.write_all(report.plot_files())
        self.mlflow.log_metrics(self.metrics)
        self.mlflow.log_tags({"data_fingerprint": self.run["fingerprint"], "backend": self.run.get("backend", "none")})
        self.mlflow.log_results(report.plot_files(anonymous_only=True), self.run["recipe"], self.run["fingerprint"])
        self.mlflow.end("FINISHED")  # before the report, which names the run
        self.output.write("report.html", render(report, self.run, self.notes))
        self.output.remove_stale()
        remove_tree(self.output.private / _MODEL_COPY)
        self.run["state"] = "finished"
        self.output.save_run(self.run)
        return Outcome(
            self.output.folder, report.finding, self.metrics, self.problems, self.notes, next_command, self.mlflow.id
        )


@contextmanager
def open_job(
    name: str, recipe: Recipe, settings: dict[str, Any], where: Destination, footprint: Footprint | None = None
) -> Iterator[Job]:
    """Claim the output folder. `settings` is all that must stay the same for a later call to resume this one."""
    notes = _check_places(where)
    if _failed_with_other_settings(as_path(where.out), name, settings):
        where = replace(where, overwrite=True)
    if footprint and not where.overwrite:
        with suppress(UsageError):  # no job has written there, or `claim` will say what is wrong
            given = read_run(as_path(where.out), name, finished=False).get("given", {})
            footprint = replace(footprint, earlier_slides=list(given.get("slides", ())))
    with ExitStack() as stack:
        output, earlier = stack.enter_context(claim(as_path(where.out), name, settings, where.overwrite, footprint))
        stack.enter_context(capture_logs(output.folder / LOG_FILE))
        run = ({} if where.overwrite else earlier) | {
            "job": name,
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "recipe": recipe.model_dump(mode="json"),
            "settings": settings,
            "versions": versions(),
        }
        job = Job(output, run, earlier, where, stack)
        job.notes += notes
        try:
            yield job
        except BaseException as error:
            logging.getLogger("raypath").error("The job broke off", exc_info=True)
            if job.begun:
                with suppress(Exception):  # the first error is the one to tell
                    job.mlflow.end("FAILED" if isinstance(error, Exception) else "KILLED")
            if isinstance(error, AccessError) and job.begun:  # no longer a wrong call: credentials can expire
                raise StorageError(f"{error} {RESUMES}") from error
            if isinstance(error, InTheWayError) and job.begun:  # it came while the job ran
                raise RaypathError(f"{error} {RESUMES}") from error
            if _is_full_disk(error):
                place = Path(file).parent if (file := getattr(error, "filename", None)) else output.folder
                raise RaypathError(f"The disk is full, writing to {place}. Free some space. {RESUMES}") from error
            if isinstance(error, RaypathError) or not isinstance(error, Exception):
                raise
            cause = str(error).strip().split("\n")[-1]
            raise RaypathError(
                f"The job broke off: {type(error).__name__}: {cause}\nDetails are in {output.folder / LOG_FILE}. "
                + RESUMES
            ) from error


def _failed_with_other_settings(folder: Path, name: str, settings: dict[str, Any]) -> bool:
    """Whether every slide of the folder's run has failed, so that a corrected call has no results to keep."""
    earlier = finished_run(folder, name)
    if not earlier.get("metrics", {}).get("slides_failed") or earlier["settings"] == settings:
        return False
    return {slide.status for slide in Ledger(folder).slides()} == {"failed"}


def _is_full_disk(error: BaseException) -> bool:
    """By its words, since an error that comes through Ray or PyArrow may have lost its number."""
    messages = map(os.strerror, (errno.ENOSPC, errno.EDQUOT))
    return not isinstance(error, RaypathError) and any(message in str(error) for message in messages)


def _check_places(where: Destination) -> list[str]:
    """Raises UsageError if the output or the log would vanish with a submitted job. Returns notes."""
    refuse_temporary(as_path(where.out), "--out", "Give a bucket, or the absolute path of a shared folder.")
    uri, fix = resolve_uri(where.tracking_uri), "Give an MLflow server in --tracking-uri or MLFLOW_TRACKING_URI."
    if not uri.startswith(SQLITE):
        return []
    refuse_temporary(database := Path(uri.removeprefix(SQLITE)), "The MLflow store", fix)
    chosen = where.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
    if chosen or "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:
        return []
    return [f"This submitted job is logged in {database} on the driver's node, and the log ends with that node. {fix}"]


def _sizes(files: Iterable[Path]) -> dict[Path, list[int]]:
    return sizes_of(stamps(files))
