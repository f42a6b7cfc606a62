"""Turn a job's log into MLflow calls. Sending an entry twice changes nothing, so any failure can be retried."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from raypath.io.files import on_disk
from raypath.tracking.stores import connect, experiment_id, explain, first_contact

if TYPE_CHECKING:
    from mlflow import MlflowClient

# Has `run` (a child's name, or "" for the job's own), `kind`, `at` (ms since 1970) and that kind's `value`.
Entry = dict[str, Any]
Expect = Callable[[int], None]

ALIAS = "newest"  # MLflow reserves "latest"
MODEL_FOLDER = "model"
_PARENT, _KEY = "mlflow.parentRunId", "raypath.key"


@dataclass
class _Known:
    """What the store holds of one run."""

    id: str
    status: str
    params: dict[str, str]
    tags: dict[str, str]
    latest: dict[str, float]
    points: dict[tuple[str, int], float] = field(default_factory=dict)


def _known(run: Any) -> _Known:
    return _Known(run.info.run_id, run.info.status, dict(run.data.params), dict(run.data.tags), dict(run.data.metrics))


class Courier:
    """Delivers to one run and its children, and fills `ids` with `run_id` and `experiment_id`.

    `ids["key"]` is a tag that finds the run again when its id never reached the folder.
    """

    def __init__(self, uri: str, job: str, name: str, folder: Path, ids: dict[str, str]) -> None:
        self.uri, self.job, self.name, self.folder, self.ids = uri, job, name, folder, ids
        self.runs: dict[str, _Known] = {}
        self.model_uri: str | None = None
        self.refused: list[str] = []
        self._client: MlflowClient

    def cause(self, error: BaseException) -> str:
        return explain(error, self.uri)

    def send(self, entries: Sequence[Entry], expect: Expect = lambda size_bytes: None) -> None:
        """Takes few calls for each run. `expect` is told of each step. Raises what `connect` or the store raises."""
        try:
            if not self.runs:
                self._open(entries[0]["at"] if entries else None, expect)
            waiting: dict[str, list[Entry]] = {}
            for index, entry in enumerate(entries, 1):
                waiting.setdefault(entry["run"], []).append(entry)
                # The job's status also ends its children, so it must not overtake what they logged.
                if index == len(entries) or (entry["run"], entry["kind"]) == ("", "status"):
                    for name in sorted(waiting, key=lambda name: not name):
                        self._send_run(name, waiting.pop(name), expect)
        except BaseException:
            self.runs = {}  # a call that got no answer may have been carried out
            raise

    def _open(self, started_ms: int | None, expect: Expect) -> None:
        """Go on with the run if the store has it. Else start one in the job's experiment."""
        from mlflow.exceptions import MlflowException

        with first_contact(self.uri):
            client = self._client = connect(self.uri)
            expect(0)
            found = []
            try:
                found += [client.get_run(self.ids["run_id"])] if self.ids["run_id"] else []
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
            if not found or found[0].info.lifecycle_stage != "active":
                experiment = experiment_id(client, self.uri, f"raypath-{self.job}")
                found = client.search_runs([experiment], f"tags.`{_KEY}` = '{self.ids['key']}'")
            run = found[0] if found else client.create_run(experiment, started_ms, {_KEY: self.ids["key"]}, self.name)
        self.name = run.info.run_name
        self.ids.update(experiment_id=run.info.experiment_id, run_id=run.info.run_id)
        mine = f"tags.`{_PARENT}` = '{run.info.run_id}'"
        children = client.search_runs([run.info.experiment_id], mine, max_results=50_000) if found else []
        self.runs = {child.data.tags.get("trial", ""): _known(child) for child in children} | {"": _known(run)}

    def _send_run(self, name: str, entries: list[Entry], expect: Expect) -> None:
        expect(0)
        if name not in self.runs:
            tags = {_PARENT: self.ids["run_id"], "trial": name}
            made = self._client.create_run(self.ids["experiment_id"], entries[0]["at"], tags, f"{self.name} {name}")
            self.runs[name] = _known(made)
        run = self.runs[name]
        with self._unless_hopeless():
            self._values(run, entries)
        for entry in entries:
            with self._unless_hopeless():
                self._attachment(run, entry["kind"], entry["value"], expect)
        for entry in [entry for entry in entries if entry["kind"] == "status"][-1:]:
            self._status(run, entry["value"], entry["at"], expect)
            if not name and entry["value"] != "RUNNING":
                for child in [child for child in self.runs.values() if child.status == "RUNNING"]:
                    self._status(child, entry["value"], entry["at"], expect)

    def _status(self, run: _Known, status: str, at_ms: int, expect: Expect) -> None:
        if run.status != status:
            expect(0)
            with self._unless_hopeless():
                if status == "RUNNING":
                    self._client.update_run(run.id, status=status)
                else:
                    self._client.set_terminated(run.id, status, at_ms)
            run.status = status

    def _values(self, run: _Known, entries: list[Entry]) -> None:
        from mlflow.entities import Metric, Param, RunTag

        params: dict[str, str] = {}
        tags: dict[str, str] = {}
        metrics = []
        for entry in entries:
            if entry["kind"] == "params":  # MLflow cannot change one, so a resumed run keeps the first value
                params |= (new := {key: value for key, value in entry["value"].items() if key not in run.params})
                run.params |= new
            elif entry["kind"] == "tags":
                tags |= (new := {key: value for key, value in entry["value"].items() if run.tags.get(key) != value})
                run.tags |= new
            elif entry["kind"] == "metrics":
                step, numbers = entry["value"]
                news = [(key, value) for key, value in numbers.items() if self._is_news(run, key, step, value)]
                metrics += [Metric(key, value, entry["at"], step) for key, value in news]
        if params or tags or metrics:
            self._client.log_batch(
                run.id, metrics, [Param(*pair) for pair in params.items()], [RunTag(*pair) for pair in tags.items()]
            )

    def _is_news(self, run: _Known, key: str, step: int, value: float) -> bool:
        """A resumed job or a restarted trial says many things again."""
        if key in run.latest:
            latest = run.latest.pop(key)
            if step:
                history = sorted(self._client.get_metric_history(run.id, key), key=lambda point: point.timestamp)
                run.points |= {(key, point.step): point.value for point in history}
            else:
                run.points[key, 0] = latest
        before, run.points[key, step] = run.points.get((key, step)), value
        return repr(before) != repr(value)  # NaN is not equal to itself

    def _attachment(self, run: _Known, kind: str, value: Any, expect: Expect) -> None:
        from mlflow.entities import Dataset, DatasetInput

        if kind == "data":
            self._client.log_inputs(run.id, [DatasetInput(Dataset(value[0], value[1], "code", "{}"))])
        elif kind == "dict":
            self._client.log_dict(run.id, *value)
        elif kind == "file":
            self._upload(run, value[0], value[1], expect)
        elif kind == "model":
            self._register(run, value[0], value[1], expect)

    def _upload(self, run: _Known, name: str, below: str | None, expect: Expect) -> None:
        # The folder may have come from someone else, so a name is not trusted to stay inside it.
        if name.startswith("/") or ".." in PurePosixPath(name).parts or not (self.folder / name).exists():
            raise FileNotFoundError(f"{name} is not in {self.folder}.")
        with on_disk(self.folder / name) as path:
            expect(path.stat().st_size)
            self._client.log_artifact(run.id, str(path), below)

    def _register(self, run: _Known, name: str, files: dict[str, str], expect: Expect) -> None:
        from mlflow.exceptions import MlflowException

        client = self._client
        versions = list(client.search_model_versions(f"run_id = '{run.id}'"))
        if not versions:
            for file, below in files.items():
                self._upload(run, file, below, expect)
            expect(0)
            try:
                client.create_registered_model(name)
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":
                    raise
            source = f"{client.get_run(run.id).info.artifact_uri}/{MODEL_FOLDER}"
            versions.append(client.create_model_version(name, source, run.id))
        name, version = versions[0].name, versions[0].version
        if int(client.get_registered_model(name).aliases.get(ALIAS, 0)) < int(version):
            client.set_registered_model_alias(name, ALIAS, version)
        self.model_uri = f"models:/{name}/{version}"

    @contextmanager
    def _unless_hopeless(self) -> Iterator[None]:
        """An entry that can never be delivered must not hold up the rest."""
        from mlflow.exceptions import MlflowException

        try:
            yield
        except (FileNotFoundError, MlflowException) as error:
            if isinstance(error, MlflowException) and error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            self.refused.append(self.cause(error))
            logging.getLogger("raypath").warning("Left out of MLflow: %s", self.refused[-1])
