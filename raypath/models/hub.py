"""A model's files, from a folder or from Hugging Face's hub; and what to tell the user when the hub refuses."""

import json
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.recipes.foundation import HUB_PREFIX
from raypath.recipes.schema import Network

CONFIG = "config.json"
_SAFETENSORS, _PYTORCH = "model.safetensors", "pytorch_model.bin"


def json_file(name: str, file: str) -> dict[str, Any]:
    """`name` is a folder or a hub id. Raises OSError."""
    from huggingface_hub import hf_hub_download

    path = Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))
    return json.loads(path.read_bytes())


def weights_in(folder: Path) -> Path:
    """Raises UsageError."""
    for file in (_SAFETENSORS, _PYTORCH):
        if (folder / file).is_file():
            return folder / file
    raise UsageError(f"network.weights: {folder} has no {_SAFETENSORS} or {_PYTORCH}. Give the weights file itself.")


def downloaded_weights(hub_id: str) -> Path:
    """Raises OSError."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return Path(hf_hub_download(hub_id, _SAFETENSORS))
    except EntryNotFoundError:  # also when offline, with only the other file in the cache
        return Path(hf_hub_download(hub_id, _PYTORCH))


def download_failure(error: BaseException, network: Network) -> str | None:
    """What went wrong and what to do, if the error came from the hub. Each library wraps those in errors of its own."""
    from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, OfflineModeIsEnabled

    causes = list(_causes(error))
    statuses = {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}
    model = network.foundation_model
    name = model.hub_id if model else HUB_PREFIX.sub("", network.encoder)
    log_in = "log in on this machine with `hf auth login`, or set HF_TOKEN"
    by_hand = "download it elsewhere, and give its folder with --set network.{}=FOLDER"
    by_hand = by_hand.format("weights" if model else "encoder")
    if "/" not in name:
        by_hand = "download it elsewhere, and give its file with --set network.weights=FILE"
    if statuses & {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN}:
        if (model and model.is_gated) or any(isinstance(cause, GatedRepoError) for cause in causes):
            return (
                f"{name} is gated, and Hugging Face refused it. Ask for access at https://huggingface.co/{name}. "
                f"Once that is granted, {log_in}. The token must be allowed to read gated models."
            )
        return f"Hugging Face refused {name}. Check the name and any proxy. If it is private, {log_in}. Or {by_hand}."
    if any(isinstance(cause, LocalEntryNotFoundError | OfflineModeIsEnabled) for cause in causes):
        return (
            f"{name} is not in Hugging Face's cache, and the hub cannot be reached: this machine seems to be offline, "
            f"or HF_HUB_OFFLINE is set. Connect it, or {by_hand}."
        )
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__
