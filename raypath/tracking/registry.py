"""Find the model that a user names, and put models into MLflow's registry."""

import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from raypath.errors import UsageError
from raypath.inference.members import require_whole
from raypath.io.files import PathLike, as_path, content_digest, digest, stamp
from raypath.models.archive import unpack_archive
from raypath.models.bundle import BUNDLE_FILE, Bundle, read_bundle
from raypath.tracking.delivery import ALIAS, MODEL_FOLDER
from raypath.tracking.runs import Run
from raypath.tracking.stores import connect, resolve_uri, without_password


def register(run: Run, name: str, files: list[str]) -> str | None:
    """Make the bundle's `files`, in the job's folder, the newest version of the model `name`.

    Returns that version's URI, or None if MLflow is down. The model is then delivered with the rest of the log.
    """
    return run.log_model(re.sub(r"[^\w.-]+", "-", name), files)


def is_download(folder: Path) -> bool:
    """Whether `open_model` has fetched or unpacked it, into a cache that only this machine has."""
    return folder.parent == _downloads()


def open_model(model: PathLike, tracking_uri: str | None) -> Bundle:
    """From a `train` folder, an exported file, `models:/name@alias` or `models:/name/version`.

    Raises UsageError, or RaypathError if a file of it is damaged.
    """
    bundle = _find_model(model, tracking_uri)
    require_whole(bundle)
    return bundle


def _find_model(model: PathLike, tracking_uri: str | None) -> Bundle:
    if str(model).startswith("models:"):
        return _registered(str(model), tracking_uri)
    path = as_path(model)
    if not (path / BUNDLE_FILE).is_file() and (path / MODEL_FOLDER / BUNDLE_FILE).is_file():
        raise UsageError(f"{path} is no model, but it holds one. Give {path / MODEL_FOLDER}.")
    if not path.is_file():
        return read_bundle(path)
    return read_bundle(_cached(digest([content_digest(path), stamp(path)]), partial(unpack_archive, path)))


def _downloads() -> Path:
    return user_cache_path("raypath").absolute() / "models"


def _cached(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder of the cache, which `fill` makes if it is not there yet."""
    folder = _downloads() / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            fill(filled := Path(scratch, MODEL_FOLDER))
            try:
                filled.rename(folder)
            except OSError:
                if not folder.exists():  # else another job was quicker
                    raise
    return folder


def _registered(model: str, tracking_uri: str | None) -> Bundle:
    match = re.fullmatch(r"models:/([^/@]+)(?:@(.+)|/(\d+|latest))", model)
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
        run_id = str(version.run_id)

        def download(folder: Path) -> None:
            client.download_artifacts(run_id, folder.name, str(folder.parent))

        folder, training = _cached(digest(run_id), download), client.get_run(run_id).data.tags.get("out")
    except MlflowException as error:
        raise UsageError(
            f"{model} is not in MLflow at {without_password(uri)}: {error.message}. "
            "`raypath ui` lists the models; --tracking-uri chooses another store."
        ) from None
    return read_bundle(folder, trainings=[as_path(training)] if training else [])
