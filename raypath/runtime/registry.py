"""Model bundles in MLflow's registry."""

import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from raypath.errors import UsageError
from raypath.runtime.tracking import Run, connect, resolve_uri, without_password
from raypath.store.files import PathLike, digest, local_path

ALIAS = "newest"  # MLflow reserves "latest"
_FOLDER = "model"


def register(run: Run, name: str, folder: Path, files: list[str]) -> str:
    """Log a bundle's files and make them the newest version of the model `name`. Returns that version's URI."""
    from mlflow.exceptions import MlflowException

    name = re.sub(r"[^\w.-]+", "-", name)
    versions = run.client.search_model_versions(f"run_id = '{run.id}'")
    if not versions:
        for file in files:
            run.log_file(folder / file, str(Path(_FOLDER, file).parent))
        with suppress(MlflowException):  # it exists
            run.client.create_registered_model(name)
        source = f"{run.client.get_run(run.id).info.artifact_uri}/{_FOLDER}"
        versions.append(run.client.create_model_version(name, source, run.id))
        run.client.set_registered_model_alias(name, ALIAS, versions[0].version)
    return f"models:/{versions[0].name}/{versions[0].version}"


def model_folder(model: PathLike, tracking_uri: str | None) -> Path:
    """The folder of a model that is given by path, or by `models:/name@alias` or `models:/name/version`."""
    if not str(model).startswith("models:"):
        return local_path(model)
    match = re.fullmatch(r"models:/([^/@]+)(?:@(.+)|/(\d+|latest))", str(model))
    if not match:
        raise UsageError(f"{model}: write models:/NAME@ALIAS or models:/NAME/VERSION, such as models:/demo@{ALIAS}.")
    from mlflow.exceptions import MlflowException

    name, alias, number = match.groups()
    uri = resolve_uri(tracking_uri)
    client = connect(uri)
    try:
        if number and number.isdigit():
            version = client.get_model_version(name, number)
        else:
            version = client.get_model_version_by_alias(name, alias or "latest")
        folder = user_cache_path("raypath") / "models" / digest(version.run_id)
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.mkdtemp(dir=folder.parent)
            try:
                with suppress(FileExistsError):
                    Path(client.download_artifacts(str(version.run_id), _FOLDER, scratch)).rename(folder)
            finally:
                shutil.rmtree(scratch)
    except MlflowException as error:
        raise UsageError(
            f"{model} is not in MLflow at {without_password(uri)}: {error.message}. "
            "`raypath ui` lists the models; --tracking-uri chooses another store."
        ) from None
    return folder
