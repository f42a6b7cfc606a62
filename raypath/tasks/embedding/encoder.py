"""Choose the frozen encoder of a store of features, and say what tells it from every other."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from raypath import __version__
from raypath.errors import UsageError
from raypath.io.files import as_path, digest, stamp
from raypath.models.bundle import Bundle
from raypath.models.spec import NetworkSpec
from raypath.recipes.load import Settings, draft_recipe, require_consistent, task_recipe
from raypath.recipes.schema import Recipe
from raypath.store.dataset import Dataset
from raypath.store.shards import Record
from raypath.tasks.networks import require_weights_files
from raypath.tasks.study import median_core_px

if TYPE_CHECKING:
    from torch.nn import Module

# Raise it with any change to the code that gives the same pixels and weights other features, or another sharpness.
FEATURES_VERSION = 1
TILING = ("mpp", "size", "core_stride", "downsample", "gamma_correction")  # all that `core_pixels` reads of a recipe
_SEVERAL_TILES = 1.05  # of the side of a tile. A precut image of just one is measured only to a micrometre
_OF_THE_STUDY = ("mpp", "size", "stride", "lossless", "classes", "target", "background", "label_column")


@dataclass(frozen=True)
class FrozenEncoder:
    """A network with its weights, and the recipe that cuts a core into its tiles."""

    recipe: Recipe
    spec: NetworkSpec
    weights_digest: str

    def to_json(self) -> dict[str, Any]:
        """As run.json has it."""
        return {"spec": self.spec.to_json(), "weights_digest": self.weights_digest, "width": self.spec.width}

    @property
    def identity(self) -> dict[str, Any]:
        """Two encoders with one identity give the same features of the same core."""
        spec = self.spec.comparable
        stated = {"features_version": FEATURES_VERSION, "spec": spec.to_json(), "weights": self.weights_digest}
        return stated | tiling_of(self.recipe)


def weights_digest(weights: bytes) -> str:
    return hashlib.sha256(weights).hexdigest()


def has_frozen_encoder(model: Bundle) -> bool:
    """Whether it is a classifier whose members are all heads on one encoder."""
    return model.recipe.task_settings.fits_heads and len({member.encoder for member in model.members}) == 1


def encoder_of(model: Bundle) -> FrozenEncoder:
    """Of a model from `open_model`, which has held its files to their checksums. Raises UsageError."""
    if not has_frozen_encoder(model):
        raise UsageError(
            f"The model in {model.folder} is no classifier on one frozen encoder, so it has no features to store. "
            "Leave out --model, to use the default encoder."
        )
    member = model.members[0]
    checksum = model.checksums.get(member.encoder) or weights_digest(weights_of(model))  # format 1 has no checksums
    return FrozenEncoder(model.recipe, member.spec, checksum)


def weights_of(model: Bundle) -> bytes:
    """Those of its frozen encoder."""
    return (model.folder / model.members[0].encoder).read_bytes()


def embedding_recipe(dataset: Dataset, settings: Settings = ()) -> Recipe:
    """The dataset's if that has one frozen encoder; else the default encoder on its tiles. Raises UsageError."""
    base = dataset.recipe
    if not base.shares_encoder or base.networks:
        base = draft_recipe(task_recipe("classify"), base.pick(*_OF_THE_STUDY))
    recipe = draft_recipe(base, settings)
    if not recipe.shares_encoder or recipe.networks:
        raise UsageError("Features come from one frozen encoder. Leave out network.frozen, networks and task.")
    require_consistent(recipe)
    require_weights_files(recipe)
    return recipe


def named_encoder(recipe: Recipe, cores: Sequence[Record] = ()) -> tuple[FrozenEncoder, bytes, list[str]]:
    """The encoder that `run train` would use on these cores, if any; its weights, and notes. Raises UsageError."""
    from raypath.models.encoder import to_bytes
    from raypath.models.notes import encoder_notes
    from raypath.models.sources import new_encoder

    spec, network = new_encoder(recipe)
    weights = to_bytes(network)
    spec = with_shared_pass(spec, network, recipe, cores) if cores else spec
    return FrozenEncoder(recipe, spec, weights_digest(weights)), weights, encoder_notes(recipe, spec, network)


def dataset_encoder(dataset: Dataset) -> FrozenEncoder | None:
    """That of an `embed` dataset, whose weights are its ENCODER_FILE. None if it came from someone else's files."""
    stated = dataset.encoder or {}
    if "spec" not in stated:
        return None
    return FrozenEncoder(dataset.recipe, NetworkSpec(**stated["spec"]), stated["weights_digest"])


def name_digest(recipe: Recipe) -> str:
    """Stands for the encoder that a recipe names, so that its store is found without loading a network."""
    network = recipe.network
    local_files = [stamp(as_path(name)) for name in (network.encoder, network.weights) if name]
    return digest([__version__, network.model_dump(), local_files, recipe.training.seed, tiling_of(recipe)])


def with_shared_pass(spec: NetworkSpec, network: "Module", recipe: Recipe, cores: Sequence[Record]) -> NetworkSpec:
    """Where most cores have several tiles, those share one pass of a frozen encoder, if it can be shared.

    An expensive encoder gains more from fewer bits, which are checked tile by tile.
    """
    from raypath.models.encoder import can_pool_tiles

    has_several_tiles = median_core_px(cores, recipe) / recipe.downsample > _SEVERAL_TILES * recipe.size
    is_worth_it = has_several_tiles and are_plain_parts(recipe) and not spec.is_expensive
    return replace(spec, pools_tiles=is_worth_it and can_pool_tiles(network))


def are_plain_parts(recipe: Recipe) -> bool:
    """Whether the network takes tiles just as they lie in their core, and they leave no gaps."""
    return recipe.input_size == recipe.size and recipe.core_stride <= recipe.size


def tiling_of(recipe: Recipe) -> dict[str, Any]:
    return {key: getattr(recipe, key) for key in TILING}
