"""A trained model on disk: bundle.json, and safetensors files of its encoders and heads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from raypath.errors import UsageError
from raypath.io.files import content_digest, digest, read_versioned
from raypath.models.exposure import Seen
from raypath.models.spec import NetworkSpec
from raypath.recipes.schema import Recipe
from raypath.store.output import RUN_FILE, read_run

FORMAT_VERSION = 2
BUNDLE_FILE = "bundle.json"


@dataclass(frozen=True)
class Member:
    """One network of the ensemble. Members with a frozen encoder, or that several α chose, name the same file."""

    name: str
    network: str
    fold: int
    seed: int
    spec: NetworkSpec
    encoder: str
    head: str
    alpha: float | None = None
    epoch: int | None = None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"spec": self.spec.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Member":
        plain = {name: value for name, value in stored.items() if name != "spec"}
        return cls(spec=NetworkSpec(**stored["spec"]), **plain)


@dataclass(frozen=True)
class Bundle:
    folder: Path
    recipe: Recipe
    members: Sequence[Member]
    seen: Seen
    sharpness: float | None  # what nearly all training cores reach
    cutoffs: dict[str, Any] = field(default_factory=dict)  # a segmenter's, from validation slides
    checksums: dict[str, str] = field(default_factory=dict)  # of the files of weights, by name. Format 1 has none

    @property
    def identity(self) -> str:
        """Tells models apart under any name. A distilled one has its teacher's key, but weights of its own."""
        return digest([self.seen.key, content_digest(self.folder / self.members[0].head)])

    def files(self) -> list[str]:
        return [BUNDLE_FILE, *sorted({file for member in self.members for file in (member.encoder, member.head)})]

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "recipe": self.recipe.model_dump(mode="json"),
            "members": [member.to_json() for member in self.members],
            "sharpness": self.sharpness,
            "cutoffs": self.cutoffs,
            "seen": self.seen.to_json(),
            "checksums": self.checksums,
        }


def read_bundle(folder: Path, finished: bool = True, trainings: Iterable[Path] = ()) -> Bundle:
    """Raises UsageError unless `folder` holds a whole model. `trainings` are other folders that may hold its key."""
    if (folder / RUN_FILE).exists() or not (folder / BUNDLE_FILE).exists():
        read_run(folder, "train", finished=finished)
    stored = read_versioned(folder / BUNDLE_FILE, FORMAT_VERSION)
    members = [Member.from_json(member) for member in stored["members"]]
    bundle = Bundle(
        folder.absolute(),
        Recipe.model_validate(stored["recipe"]),
        members,
        Seen.from_json(stored["seen"], [folder, *trainings]),
        stored["sharpness"],
        stored.get("cutoffs", {}),
        stored.get("checksums", {}),
    )
    for file in bundle.files():
        # The model may have come from someone else, so a name is not trusted to stay inside it.
        if file.startswith("/") or ".." in PurePosixPath(file).parts or not (folder / file).is_file():
            raise UsageError(f"The model in {folder} lacks {file}. Copy the whole folder again.")
    return bundle
