"""A model as one file to share: its weights, its settings and a model card. It says nothing of who it learned from."""

import json
import re
import zipfile
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from raypath.errors import UsageError
from raypath.io.files import on_disk
from raypath.models.bundle import BUNDLE_FILE, Bundle
from raypath.models.exposure import Seen

SUFFIX = ".zip"
CARD_FILE = "MODEL_CARD.md"
MAX_UNPACKED_BYTES = 50_000_000_000
_HUB_NAME = re.compile(r"(hf[-_]hub:)?\w[\w.-]*/\w[\w.-]*")
WAS_A_PATH = "local"
_NO_TIME = (1980, 1, 1, 0, 0, 0)  # the earliest that a zip file can state


def for_sharing(bundle: Bundle) -> dict[str, Any]:
    """bundle.json without hashes of patients or of the data, and without paths."""
    recipe = bundle.recipe.model_copy(update={"tuned_on": None, "search": {}})
    stored = replace(bundle, recipe=recipe, seen=Seen.nobody(len(bundle.seen.trained))).to_json()
    for member in stored["members"]:
        member["spec"] = _without_paths(member["spec"])
    for key in ("network", "networks"):
        stored["recipe"][key] = _without_paths(stored["recipe"][key])
    return stored


def _without_paths(value: Any, key: str = "") -> Any:
    """The settings with `local` in place of each path, which may name a person. `key` is the setting's name."""
    if isinstance(value, dict):
        return {name: _without_paths(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_paths(item, key) for item in value]
    if not isinstance(value, str):
        return value
    if key == "weights":  # the model holds them
        return None
    if key == "encoder" and _HUB_NAME.fullmatch(value) and not Path(value).exists():
        return value
    return WAS_A_PATH if re.search(r"[/\\]", value) else value


def write_archive(path: Path, bundle: Bundle, stored: dict[str, Any], card: str) -> None:
    """Write the zip file. Nothing in it is compressed, since weights hardly shrink."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo(CARD_FILE, _NO_TIME), card)
        archive.writestr(zipfile.ZipInfo(BUNDLE_FILE, _NO_TIME), json.dumps(stored, indent=1))
        for name in bundle.files()[1:]:
            with on_disk(bundle.folder / name) as local:
                archive.write(local, name)


def unpack_archive(path: Path, folder: Path) -> None:
    """Raises UsageError unless `path` is a whole exported model."""
    if path.suffix.lower() != SUFFIX:
        raise UsageError(f"{path} is no model. Give the folder of `run train`, or an exported {SUFFIX} file.")
    try:
        with on_disk(path) as local, zipfile.ZipFile(local) as archive:
            if BUNDLE_FILE not in archive.namelist():
                raise UsageError(f"{path} is no exported model. Make one with `raypath export MODEL --out FILE.zip`.")
            parts = [part for part in archive.infolist() if _is_of_a_model(part.filename)]
            if sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
                raise UsageError(f"{path} unpacks to over {MAX_UNPACKED_BYTES // 10**9} GB, so it is no model.")
            archive.extractall(folder, parts)
    except (zipfile.BadZipFile, EOFError) as error:
        raise UsageError(f"{path} is damaged or no zip file ({error}). Copy it again.") from None


def _is_of_a_model(name: str) -> bool:
    return name in (BUNDLE_FILE, CARD_FILE) or PurePosixPath(name).suffix == ".safetensors"
