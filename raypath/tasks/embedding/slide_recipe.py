"""Choose the encoder and the tiles for slides."""

from typing import Any

from raypath.errors import UsageError
from raypath.recipes.load import Settings, draft_recipe, flatten, parse_settings, with_encoder_geometry
from raypath.recipes.schema import CAPSNET, SE_RESNET, Recipe
from raypath.recipes.unused import require_used
from raypath.store.dataset import Dataset, require_resolution
from raypath.tasks.networks import require_weights_files

# docs/features.md compares the encoders that need no login.
_DEFAULT_NETWORK = {"network.encoder": "tf_efficientnet_b0.ns_jft_in1k", "network.pooling": "auto"}
# An encoder that is named gives its own features, as those who know it from other tools expect.
_USUAL = {"name": "embed", "description": "", "mpp": 0.5, "size": 224, "network.pooling": "native"}
OF_TILES = ("mpp", "size", "stride", "tissue")
_OF_CORES = ("overlap", "downsample", "gamma_correction")


def slide_recipe(settings: Settings, tiled: Dataset | None = None) -> Recipe:
    """For slide files, or for a dataset that is `tiled` already. Raises UsageError."""
    given = flatten(parse_settings(settings))
    for key in given.keys() & _OF_CORES:
        raise UsageError(f"{key} is a setting for datasets of cores. For slides, give --mpp, --size and --stride.")
    network: dict[str, Any] = {} if "network.encoder" in given else dict(_DEFAULT_NETWORK)
    if "network.stages" in given:
        network["network.pooling"] = "stages"
    tiles = tiled.recipe.pick(*OF_TILES) if tiled else {}
    usual = draft_recipe("tiles", _USUAL)
    recipe = draft_recipe(usual, with_encoder_geometry(usual, network | flatten(tiles) | given))
    if tiled:
        require_same_tiles(tiled, recipe, "the call", OF_TILES)
    if recipe.network.encoder in (CAPSNET, SE_RESNET):
        raise UsageError(f"{recipe.network.encoder} has no pretrained features. Set another network.encoder.")
    require_used("embed", recipe, None, settings)
    require_weights_files(recipe)
    return recipe


def require_same_tiles(tiled: Dataset, recipe: Recipe, whose: str, keys: tuple[str, ...] = ("size",)) -> None:
    """Raises UsageError unless a `tile` dataset has the recipe's resolution, and its value of each of `keys`."""
    require_resolution(tiled, recipe.mpp, whose)
    stored, wanted = flatten(tiled.recipe.pick(*keys)), flatten(recipe.pick(*keys))
    for key, value in stored.items():
        if key != "mpp" and wanted[key] != value:
            raise UsageError(
                f"{tiled.folder} was cut with {key} {value}, but {whose} has {wanted[key]}. Give the slides themselves."
            )
