"""Where features come from, and the refusal of those that a model could only misread."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from raypath.errors import UsageError
from raypath.models.bundle import Bundle
from raypath.models.spec import NetworkSpec
from raypath.recipes.schema import Recipe
from raypath.store.dataset import Dataset
from raypath.store.output import read_run
from raypath.tasks.embedding.encoder import dataset_encoder


@dataclass(frozen=True)
class Features:
    """Those of `whose`. Where they came from someone else's files, `spec` has only their width."""

    whose: str
    recipe: Recipe
    spec: NetworkSpec
    weights_digest: str | None

    @classmethod
    def of_dataset(cls, dataset: Dataset) -> "Features":
        encoder = dataset_encoder(dataset)
        if encoder:
            return cls(str(dataset.folder), dataset.recipe, encoder.spec, encoder.weights_digest)
        width = read_run(dataset.folder)["encoder"]["width"]
        return cls(str(dataset.folder), dataset.recipe, NetworkSpec(width=width), None)

    @classmethod
    def of_model(cls, bundle: Bundle) -> "Features":
        member = bundle.members[0]
        return cls(
            "the model", bundle.recipe, member.spec, bundle.checksums[member.encoder] if member.spec.kind else None
        )

    def __str__(self) -> str:
        encoder = self.recipe.network.encoder if self.spec.kind else "an unknown encoder"
        return f"{self.spec.width:,} features of {encoder}, from tiles of {self.recipe.size} px"


def require_alike(wanted: Features, datasets: Sequence[Dataset]) -> list[str]:
    """Raises UsageError if a dataset is known to hold other features. Gives notes on those that cannot be checked."""
    notes = []
    for found in map(Features.of_dataset, datasets):
        are_known = wanted.weights_digest and found.weights_digest
        if found.spec.width != wanted.spec.width or (are_known and _identity(found) != _identity(wanted)):
            detail = ", with other weights or settings" if str(found) == str(wanted) else ""
            raise UsageError(
                f"{found.whose} has {found}, but {wanted.whose} has {wanted}{detail}. Encode all slides in one way: "
                "`raypath run embed --model MODEL` takes a model's encoder and tiles."
            )
        if not are_known and found.whose != wanted.whose:
            notes.append(
                f"{found.whose} and {wanted.whose} have equally many features, but raypath cannot tell whether one "
                "encoder made them. The results mean something only if it did."
            )
    return notes


def _identity(features: Features) -> object:
    """Each version of PyTorch counts a network's work in its own way."""
    return features.weights_digest, replace(features.spec, flops=0), features.recipe.size
