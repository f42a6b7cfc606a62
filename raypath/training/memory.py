"""Use a device's memory: keep training pixels there if they fit, and split a batch that does not."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch

from raypath.models.devices import is_device_full

Kept = TypeVar("Kept")

HOST_BYTES = 500_000_000  # of decoded pixels that a trial may keep in ordinary memory
_SPARE = 2  # times the pixels' size must stay free on a card, for the network and for other trials

_kept: dict[Hashable, Any] = {}


def once_for_process(key: Hashable, make: Callable[[], Kept]) -> Kept:
    """What `make` gives, which later folds in this process get again. Only that of the last key is kept."""
    if key not in _kept:
        _kept.clear()
        _kept[key] = make()
    kept: Kept = _kept[key]
    return kept


def room_for(shape: tuple[int, ...], device: torch.device) -> torch.Tensor | None:
    """An empty uint8 tensor on the device, or None if it would leave too little memory free."""
    size = torch.Size(shape).numel()
    if device.type != "cuda":
        return torch.empty(shape, dtype=torch.uint8, device=device) if size <= HOST_BYTES else None
    torch.cuda.empty_cache()
    if _free_bytes(device) < (1 + _SPARE) * size:
        return None
    try:
        room = torch.empty(shape, dtype=torch.uint8, device=device)
    except torch.OutOfMemoryError:
        return None
    # Trials that share the card start together, so the others may have asked for the same free memory.
    if _free_bytes(device) >= _SPARE * size:
        return room
    del room
    torch.cuda.empty_cache()
    return None


def _free_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device.index)[0]


def in_parts(network: Callable[[torch.Tensor], torch.Tensor], images: torch.Tensor) -> torch.Tensor:
    """What the network gives for the images, which are halved for as long as they do not fit the device."""
    try:
        return network(images)
    except RuntimeError as error:
        if len(images) == 1 or not is_device_full(error):
            raise
    # Only here, past the handler, is the failed pass's memory free again.
    return torch.cat([in_parts(network, half) for half in images.tensor_split(2)])
