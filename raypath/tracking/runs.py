"""Logging a job to MLflow. Only the driver logs, and a store that is down holds no job up."""

import os
import re
import secrets
import time
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from raypath.errors import RaypathError
from raypath.io.files import digest, write_atomic
from raypath.recipes.load import flatten
from raypath.store.output import PRIVATE, Output, is_running, read_run
from raypath.tracking.delivery import Courier, Entry
from raypath.tracking.outbox import Outbox, keep, undelivered
from raypath.tracking.stores import SQLITE, connect, resolve_uri, without_password

__all__ = ["Run", "connect", "deliver", "resolve_uri", "without_password"]


def _key(name: str) -> str:
    return re.sub(r"[^\w\-. /]", lambda match: f"_{ord(match[0]):x}", name)[:250]


def _entry(child: str, kind: str, value: Any) -> Entry:
    return {"run": child, "kind": kind, "at": int(time.time() * 1000), "value": value}


def _courier(uri: str, job: str, name: str, folder: Path, earlier: Mapping[str, str]) -> Courier:
    ids = {"tracking_uri": without_password(uri), "experiment_id": "", "run_id": "", "key": secrets.token_hex(16)}
    ids |= {part: earlier[part] for part in ("experiment_id", "run_id", "key") if part in earlier}
    return Courier(uri, job, name, folder, ids | {"run_name": name})


class Run:
    """One MLflow run. Logging returns at once, and a thread delivers it in batches."""

    def __init__(self, outbox: Outbox, child: str = "") -> None:
        self._outbox, self._child = outbox, child

    @classmethod
    def open(cls, uri: str, job: str, name: str, folder: Path, earlier: Mapping[str, str]) -> "Run":
        """The run of the job that writes to `folder`. It goes on with the run whose `ids` were `earlier`, if any.

        Raises UsageError if the store refuses the login, or is none. One that is down is tried again later.
        """
        import_module("mlflow")  # or the seconds that this takes would count against the server
        entries = [*undelivered(folder, earlier.get("key")), _entry("", "status", "RUNNING")]
        return cls(Outbox(_courier(uri, job, name, folder, earlier), entries, patient=uri.startswith(SQLITE)))

    @property
    def ids(self) -> dict[str, str]:
        """What run.json keeps of the job's run. Its empty values are filled in once the store has answered."""
        return self._outbox.courier.ids

    @property
    def id(self) -> str:
        """Empty while the store has not been told of the run."""
        if not self._child:
            return self.ids["run_id"]
        self._outbox.wait()
        known = self._outbox.courier.runs.get(self._child)
        return known.id if known else ""

    def children(self, names: Iterable[str]) -> dict[str, "Run"]:
        """The child run of each name, which a resumed job finds again."""
        runs = {name: Run(self._outbox, name) for name in names}
        for run in runs.values():
            run.log_tags({})
        return runs

    def log_params(self, params: Mapping[str, Any]) -> None:
        """MLflow cannot change a parameter, so a resumed run keeps the first value."""
        self._add("params", {_key(key): str(value)[:6000] for key, value in flatten(params).items()})

    def log_tags(self, tags: Mapping[str, Any]) -> None:
        self._add("tags", {_key(key): str(value)[:8000] for key, value in flatten(tags).items()})

    def log_metrics(self, metrics: Mapping[str, Any], step: int = 0) -> None:
        """Logs the numbers among `metrics`, nested ones under dotted names. What a step has already is left out."""
        flat = flatten(metrics).items()
        self._add("metrics", [step, {_key(key): float(value) for key, value in flat if isinstance(value, int | float)}])

    def log_data(self, name: str, fingerprint: str) -> None:
        """Fills the Dataset column, so that runs on the same data can be told from others at a glance."""
        self._add("data", [name, fingerprint])

    def log_dict(self, values: Mapping[str, Any], name: str) -> None:
        """An artifact in YAML or JSON, as its name says."""
        self._add("dict", [dict(values), name])

    def log_file(self, path: Path, folder: str | None = None) -> None:
        """A file in the job's folder, local or remote, is read only when it is delivered."""
        self._add("file", [self._inside(path), folder])

    def log_model(self, name: str, files: Mapping[Path, str]) -> str | None:
        """Log each file to its artifact folder, and register them. The version's URI, or None if it has to wait."""
        self._add("model", [name, {self._inside(path): folder for path, folder in files.items()}])
        self._outbox.wait()
        return self._outbox.courier.model_uri

    def end(self, status: str) -> None:
        """The job's own run also ends its children that still run, and waits for the store while that answers."""
        self._add("status", status)
        if not self._child:
            self._outbox.wait()

    def close(self) -> None:
        """Stop delivering. What is left stays in the folder."""
        self._outbox.close()

    def _add(self, kind: str, value: Any) -> None:
        self._outbox.add(_entry(self._child, kind, value))

    def _inside(self, path: Path) -> str:
        """The file's name in the job's folder. One from elsewhere is copied there, since only that folder lasts."""
        folder = self._outbox.courier.folder.absolute()
        name = str(path.absolute()).removeprefix(f"{folder}/")
        if name == str(path.absolute()):
            name = f"{PRIVATE}/artifacts/{digest(name)}/{path.name}"
            write_atomic(folder / name, path.read_bytes())
        return name


def deliver(folder: Path, tracking_uri: str | None = None) -> bool:
    """Send MLflow what the job in `folder` could not, and complete its run.json. Returns whether there was any.

    A job that is running delivers its own log. Raises RaypathError if MLflow is still down, and the log is kept.
    """
    run = read_run(folder, finished=False)
    ids = run.get("mlflow", {})
    entries = undelivered(folder, ids.get("key"))
    if not (entries or ids.get("run_id") == "") or "part_of" in run.get("settings", {}) or is_running(folder):
        return False
    usual = os.environ.get("MLFLOW_TRACKING_URI", "")  # run.json holds no password
    uri = resolve_uri(
        tracking_uri or (usual if without_password(usual) == ids["tracking_uri"] else ids["tracking_uri"])
    )
    courier = _courier(uri, run["job"], ids["run_name"], folder, ids)
    try:
        courier.send(entries)
    except RaypathError:
        raise
    except Exception as error:  # each kind of store has errors of its own
        raise RaypathError(
            f"MLflow at {without_password(uri)} did not take the log of {folder}: {courier.cause(error)} Try again."
        ) from error
    model = {"model_uri": courier.model_uri} if courier.model_uri else {}
    Output(folder).save_run(run | model | {"mlflow": courier.ids})
    keep(folder, ids["key"], [])
    if courier.refused:
        raise RaypathError(f"MLflow has the log of {folder}, except for this: {courier.refused[0]}")
    return True
