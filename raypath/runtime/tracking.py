"""MLflow: where runs are kept, and logging one. Only the driver logs."""

import os
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock
from platformdirs import user_data_path

from raypath.errors import UsageError
from raypath.recipes.load import flatten

if TYPE_CHECKING:
    from mlflow import MlflowClient

_SQLITE = "sqlite:///"
_PARENT = "mlflow.parentRunId"


def resolve_uri(given: str | None) -> str:
    """The store to use, as a URI that means the same in every folder. Raises UsageError for one that cannot work."""
    uri = str(given or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}{user_data_path('raypath') / 'mlflow.db'}")
    if uri.startswith(_SQLITE):
        return f"{_SQLITE}{Path(uri.removeprefix(_SQLITE)).expanduser().absolute()}"
    if not re.match(r"(https?|postgresql|mysql|mssql)(\+\w+)?://|databricks", uri):
        raise UsageError(f"Tracking URI '{uri}': give sqlite:///PATH/mlflow.db, a database URI or a server's address.")
    return uri


def without_password(uri: str) -> str:
    return re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", uri)


def connect(uri: str) -> "MlflowClient":
    """A client of the store, which is created if it is a new SQLite file. Raises UsageError if it is out of reach."""
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow import MlflowClient

    try:
        if uri.startswith(_SQLITE):
            _create(Path(uri.removeprefix(_SQLITE)))
        client = MlflowClient(uri, uri)
        client.search_experiments(max_results=1)
    except Exception as error:  # each kind of store has errors of its own
        cause = str(error).replace(uri, without_password(uri)).split("\n")[0][:300]
        raise UsageError(f"Cannot use MLflow at {without_password(uri)}: {cause} Check --tracking-uri.") from error
    return client


def _create(database: Path) -> None:
    # A database that two processes create at once, or whose creation is cut short, is broken for good.
    from mlflow.store.db.utils import _initialize_tables, create_sqlalchemy_engine

    database.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(f"{database}.lock"):
        if not database.exists():
            new = database.with_name(f"{database.name}.new")
            new.unlink(missing_ok=True)
            engine = create_sqlalchemy_engine(f"{_SQLITE}{new}")
            _initialize_tables(engine)
            engine.dispose()
            new.replace(database)


def _key(name: str) -> str:
    return re.sub(r"[^\w\-. /]", lambda match: f"_{ord(match[0]):x}", name)[:250]


class Run:
    """One MLflow run."""

    def __init__(self, client: "MlflowClient", run_id: str, experiment_id: str) -> None:
        self.client, self.id, self.experiment_id = client, run_id, experiment_id

    @classmethod
    def open(cls, uri: str, job: str, name: str, resume_id: str | None) -> "Run":
        """Go on with the run `resume_id` if the store has it. Else start one in the job's experiment."""
        from mlflow.exceptions import MlflowException

        client = connect(uri)
        if resume_id:
            try:
                info = client.get_run(resume_id).info
                if info.lifecycle_stage == "active":
                    client.update_run(resume_id, status="RUNNING")
                    return cls(client, resume_id, info.experiment_id)
            except MlflowException:
                pass
        experiment_id = _experiment(client, uri, f"raypath-{job}")
        return cls(client, client.create_run(experiment_id, run_name=name).info.run_id, experiment_id)

    def children(self, names: Iterable[str]) -> dict[str, "Run"]:
        """The child run of each name, which a resumed job finds again."""
        ids = {run.data.tags.get("trial"): run.info.run_id for run in self._children()}
        own, runs = self.client.get_run(self.id).info.run_name, {}
        for name in names:
            if name not in ids:
                tags = {_PARENT: self.id, "trial": name}
                ids[name] = self.client.create_run(self.experiment_id, run_name=f"{own} {name}", tags=tags).info.run_id
            runs[name] = Run(self.client, ids[name], self.experiment_id)
        return runs

    def _children(self, condition: str = "") -> list[Any]:
        mine = f"tags.`{_PARENT}` = '{self.id}'{condition}"
        return list(self.client.search_runs([self.experiment_id], mine, max_results=50_000))

    def log_params(self, params: Mapping[str, Any]) -> None:
        """MLflow cannot change a parameter, so a resumed run keeps the first value."""
        from mlflow.entities import Param

        logged = self.client.get_run(self.id).data.params
        flat = {_key(key): str(value)[:6000] for key, value in flatten(params).items()}
        self.client.log_batch(self.id, params=[Param(key, value) for key, value in flat.items() if key not in logged])

    def log_tags(self, tags: Mapping[str, Any]) -> None:
        from mlflow.entities import RunTag

        self.client.log_batch(self.id, tags=[RunTag(_key(key), str(value)) for key, value in flatten(tags).items()])

    def log_metrics(self, metrics: Mapping[str, Any], step: int = 0) -> None:
        """Logs the numbers among `metrics`, nested ones under dotted names."""
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        numbers = {key: value for key, value in flatten(metrics).items() if isinstance(value, int | float)}
        self.client.log_batch(self.id, [Metric(_key(key), float(value), now, step) for key, value in numbers.items()])

    def log_data(self, name: str, fingerprint: str) -> None:
        """Fills the Dataset column, so that runs on the same data can be told from others at a glance."""
        from mlflow.entities import Dataset, DatasetInput

        self.client.log_inputs(self.id, [DatasetInput(Dataset(name, fingerprint, "code", "{}"))])

    def log_file(self, path: Path, folder: str | None = None) -> None:
        self.client.log_artifact(self.id, str(path), folder)

    def end(self, status: str) -> None:
        self.client.set_terminated(self.id, status)
        for run in self._children(" and attributes.status = 'RUNNING'"):
            self.client.set_terminated(run.info.run_id, status)


def _experiment(client: "MlflowClient", uri: str, name: str) -> str:
    from mlflow.exceptions import MlflowException

    # Without a location, a database's artifacts would land in whichever folder the command ran in.
    home = Path(uri.removeprefix(_SQLITE)).parent if uri.startswith(_SQLITE) else user_data_path("raypath")
    location = None if uri.startswith(("http", "databricks")) else (home / "artifacts").as_uri()
    if (experiment := client.get_experiment_by_name(name)) is None:
        try:
            # This tag makes MLflow's UI open on the table of runs.
            return client.create_experiment(name, location, {"mlflow.experimentKind": "custom_model_development"})
        except MlflowException:  # another job was quicker
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise
    if experiment.lifecycle_stage != "active":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id
