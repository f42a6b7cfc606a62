"""What a job tells the user about the encoder that it has just loaded."""

from collections.abc import Iterator
from pathlib import Path

import torch

from raypath.models.sources import GIVE_SCALING
from raypath.models.spec import NetworkSpec
from raypath.recipes.foundation import FoundationModel
from raypath.recipes.schema import CAPSNET, SE_RESNET, Recipe

_FAR = 1.4  # times a model's resolution, or that fraction of it: about half way to the next objective


def encoder_notes(recipe: Recipe, spec: NetworkSpec, encoder: torch.nn.Module) -> list[str]:
    model = recipe.network.foundation_model
    notes = _of_foundation_model(recipe, spec, model) if model else _assumed_scaling(recipe, encoder)
    return [*notes, *_unseen_edge(spec, encoder)]


def _of_foundation_model(recipe: Recipe, spec: NetworkSpec, model: FoundationModel) -> Iterator[str]:
    network = recipe.network
    if not network.pretrained and not network.weights:
        return
    yield model.terms
    tile_mpp = recipe.mpp * recipe.downsample
    seen_mpp = tile_mpp * recipe.size / spec.size
    usual_mpp = model.mpp * model.size / model.input_size
    if not 1 / _FAR < seen_mpp / usual_mpp < _FAR:
        yield (
            f"{model.name} is meant for tiles of {model.size} px at {model.mpp:g} µm/px. These have "
            f"{recipe.size} px at {tile_mpp:g} µm/px and reach it as {spec.size} px, so tissue looks "
            f"{usual_mpp / seen_mpp:.2g} times its usual size, and the features may be worse."
        )
    if spec.pooling == model.pooling and spec.width != model.width:
        yield f"{model.name} has {model.width:,} features, but this network has {spec.width:,}. Check its weights."


def _assumed_scaling(recipe: Recipe, encoder: torch.nn.Module) -> Iterator[str]:
    """A weights file does not say how its input was scaled, so the user is told what was taken."""
    network = recipe.network
    if not network.weights or network.encoder in (CAPSNET, SE_RESNET) or (network.mean and network.std):
        return
    mean, std = (_listed(encoder.get_buffer(key) / 255) for key in ("mean", "std"))
    yield (
        f"Tiles were scaled with the mean [{mean}] and the spread [{std}], as is usual for {network.encoder}. "
        f"If the card of {Path(network.weights).name} names others, train again and {GIVE_SCALING}"
    )


def _listed(channels: torch.Tensor) -> str:
    return ", ".join(f"{value:.3g}" for value in channels.flatten())


def _unseen_edge(spec: NetworkSpec, encoder: torch.nn.Module) -> Iterator[str]:
    """A transformer that does not pad leaves out what lies beyond its last whole patch."""
    if spec.segments or any(getattr(layer, "dynamic_img_pad", False) for layer in encoder.modules()):
        return
    first = next((layer for layer in encoder.modules() if isinstance(layer, torch.nn.Conv2d)), None)
    if first is None or first.kernel_size != first.stride or first.padding != (0, 0):
        return
    patch_px = first.stride[0]
    unseen_px = spec.size % patch_px
    if unseen_px:
        yield (
            f"The encoder's patches of {patch_px} px leave out the last {unseen_px} px of a tile's {spec.size}. "
            f"To show it whole tiles, add --set network.input_size={spec.size - unseen_px}."
        )
