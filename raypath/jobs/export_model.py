"""`raypath export MODEL`: a model as one file to share."""

import secrets
from pathlib import Path

from raypath.errors import RaypathError, UsageError
from raypath.io.cache import scratch
from raypath.io.files import PathLike, as_path
from raypath.io.remote import RemotePath
from raypath.models.archive import CARD_FILE, SUFFIX, for_sharing, write_archive
from raypath.models.bundle import BUNDLE_FILE
from raypath.recipes.schema import Recipe
from raypath.reports.model_card import model_card
from raypath.store.dataset import is_output
from raypath.store.output import read_run
from raypath.tasks.lookup import task_of
from raypath.tracking.registry import open_model


def is_model(given: PathLike) -> bool:
    """Whether `given` names a model, and not a dataset."""
    if str(given).startswith("models:"):
        return True
    path = as_path(given)
    if is_output(path):
        return read_run(path, finished=False)["job"] == "train"
    return path.suffix.lower() == SUFFIX or (path / BUNDLE_FILE).is_file()


def export_model(model: PathLike, out: PathLike, *, tracking_uri: str | None = None) -> Path:
    """Write the model with its card, and without anything that tells of its patients. Raises UsageError."""
    target = as_path(out)
    if target.suffix.lower() != SUFFIX:
        raise UsageError(f"A model is exported as one file. Give --out a name that ends in {SUFFIX}, not {target}.")
    if target.exists():
        raise UsageError(f"{target} exists already. Choose another --out.")
    bundle = open_model(model, tracking_uri)
    stored = for_sharing(bundle)
    recipe = Recipe.model_validate(stored["recipe"])
    run = read_run(bundle.folder) if is_output(bundle.folder) else {}
    selected = run.get("folds") == 1 or not recipe.test_fold
    spec = bundle.members[0].spec
    features = None if spec.kind else spec.width
    purpose = task_of(recipe).purpose(recipe)
    card = model_card(recipe, purpose, len(bundle.members), run.get("metrics", {}), selected, features)
    if not run and (bundle.folder / CARD_FILE).is_file():  # it was exported before, with its scores
        card = (bundle.folder / CARD_FILE).read_text(encoding="utf-8")
    try:
        if isinstance(target, RemotePath):
            with scratch() as folder:
                write_archive(folder / target.name, bundle, stored, card)
                target.upload(folder / target.name)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            unfinished = target.with_name(f".{secrets.token_hex(6)}{SUFFIX}")
            try:
                write_archive(unfinished, bundle, stored, card)
                unfinished.replace(target)
            finally:
                unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise RaypathError(f"{target} cannot be written: {error.strerror}. Choose another --out.") from error
    return target
