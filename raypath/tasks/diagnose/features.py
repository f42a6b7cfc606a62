"""Where features come from, and the refusal of those that a model could only misread."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from raypath.errors import UsageError
from raypath.models.archive import WAS_A_PATH
from raypath.models.bundle import Bundle
from raypath.models.spec import NetworkSpec
from raypath.recipes.schema import Recipe
from raypath.store.dataset import Dataset, is_same_resolution
from raypath.tasks.embedding.encoder import dataset_encoder
from raypath.tasks.embedding.importing import UNKNOWN_ENCODER


@dataclass(frozen=True)
class Features:
    """Those of `whose`. HDF5 files give a `spec` of only the width, and may leave the rest unsaid."""

    whose: str
    spec: NetworkSpec
    weights_digest: str | None
    encoder: str | None
    mpp: float | None
    size: float | None

    @classmethod
    def of_dataset(cls, dataset: Dataset) -> "Features":
        whose, recipe, encoder = str(dataset.folder), dataset.recipe, dataset_encoder(dataset)
        if encoder:
            return cls(whose, encoder.spec, encoder.weights_digest, _name(recipe), recipe.mpp, recipe.size)
        stated = dataset.encoder
        assert stated
        whose = str(dataset.sources()[0].path.parent) if dataset.sources() else whose
        spec = NetworkSpec(width=stated["width"])
        return cls(whose, spec, stated["weights_digest"], _name(recipe), stated["mpp"], stated["size"])

    @classmethod
    def of_model(cls, bundle: Bundle) -> "Features":
        member, recipe = bundle.members[0], bundle.recipe
        weights_digest = bundle.checksums[member.encoder] if member.spec.kind else None
        return cls("the model", member.spec, weights_digest, _name(recipe), recipe.stated("mpp"), recipe.stated("size"))

    def __str__(self) -> str:
        size = f" on tiles of {self.size:g} px" if self.size else ""
        resolution = f" at {self.mpp:g} µm/px" if self.mpp else ""
        return f"{self.spec.width:,} features of {self.encoder or 'an unknown encoder'}{size}{resolution}"

    def differs_from(self, other: "Features") -> bool:
        """As far as is known of both."""
        if self.spec.width != other.spec.width or (self.size and other.size and self.size != other.size):
            return True
        if self.mpp and other.mpp and not is_same_resolution(self.mpp, other.mpp):
            return True
        if self.spec.kind and other.spec.kind and self.spec.comparable != other.spec.comparable:
            return True
        if self.weights_digest and other.weights_digest:
            return self.weights_digest != other.weights_digest
        return bool(self.encoder and other.encoder and self.encoder.casefold() != other.encoder.casefold())


def _name(recipe: Recipe) -> str | None:
    name = PurePath(recipe.network.encoder).name
    return None if name in (UNKNOWN_ENCODER, WAS_A_PATH) else name


def require_alike(wanted: Features, datasets: Sequence[Dataset]) -> list[str]:
    """Raises UsageError if a dataset is known to hold other features. Gives notes on those that cannot be checked."""
    notes = []
    for found in map(Features.of_dataset, datasets):
        if found.differs_from(wanted):
            detail = ", with other weights or settings" if str(found) == str(wanted) else ""
            raise UsageError(
                f"{found.whose} has {found}, but {wanted.whose} has {wanted}{detail}. Encode all slides in one way. "
                "`raypath run embed --model MODEL` takes a model's encoder and tiles."
            )
        if not (found.spec.kind and wanted.spec.kind):
            notes.append(
                f"{found.whose} and {wanted.whose} have equally many features, but raypath cannot check that one "
                "encoder made them. The results mean something only if it did."
            )
    return notes


def require_encoder(bundle: Bundle) -> None:
    """Raises UsageError unless the model can encode tiles just as those were that it learned from."""
    spec = bundle.members[0].spec
    if not spec.kind:
        raise UsageError("The model learned from HDF5 files, so it has no encoder. Give it features made in that way.")
    if spec.pools_tiles:
        raise UsageError(
            "The model learned from a dataset of cores, whose encoder saw each core whole. Give it features from "
            "`raypath run cores --precut` and then `raypath run embed --model MODEL`."
        )
