"""Model bundles in MLflow's registry."""

import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

from platformdirs import user_cache_path

from raypath.errors import UsageError
from raypath.runtime.delivery import ALIAS, MODEL_FOLDER
from raypath.runtime.stores import connect, resolve_uri, without_password
from raypath.runtime.tracking import Run
from raypath.store.files import PathLike, as_path, digest


def register(run: Run, name: str, folder: Path, files: list[str]) -> str | None:
    """Log a bundle's files and make them the newest version of the model `name`.

    Returns that version's URI, or None if MLflow is down. The model is then delivered with the rest of the log.
    """
    places = {folder / file: str(PurePosixPath(MODEL_FOLDER, file).parent) for file in files}
    return run.log_model(re.sub(r"[^\w.-]+", "-", name), places)


def is_download(folder: Path) -> bool:
    """Whether `model_folder` has fetched it, into a cache that only this machine has."""
    return folder.parent == _downloads()


def _downloads() -> Path:
    return user_cache_path("raypath").absolute() / "models"


def model_folder(model: PathLike, tracking_uri: str | None) -> Path:
    """The folder of a model that is given by path, or by `models:/name@alias` or `models:/name/version`."""
    if not str(model).startswith("models:"):
        return as_path(model)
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
        folder = _downloads() / digest(version.run_id)
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.mkdtemp(dir=folder.parent)
            try:
                with suppress(FileExistsError):
                    Path(client.download_artifacts(str(version.run_id), MODEL_FOLDER, scratch)).rename(folder)
            finally:
                shutil.rmtree(scratch)
    except MlflowException as error:
        raise UsageError(
            f"{model} is not in MLflow at {without_password(uri)}: {error.message}. "
            "`raypath ui` lists the models; --tracking-uri chooses another store."
        ) from None
    return folder
