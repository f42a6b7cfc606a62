"""A trained model on disk: bundle.json, and safetensors files of its encoders and heads."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.models.exposure import HELD_OUT, TRAINED, UNSEEN, VALIDATION, Core, hashed, marks, probes
from raypath.recipes.schema import Recipe
from raypath.store.files import content_digest, digest, read_versioned
from raypath.store.output import RUN_FILE, read_run

FORMAT_VERSION = 1
BUNDLE_FILE = "bundle.json"


@dataclass(frozen=True)
class Member:
    """One network of the ensemble. Members with a frozen encoder, or that several α chose, name the same file."""

    name: str
    network: str
    fold: int
    seed: int
    spec: dict[str, Any]
    encoder: str
    head: str
    alpha: float | None = None
    epoch: int | None = None


@dataclass(frozen=True)
class Seen:
    """For each fold, hashes of those whom its members learned from, and of those who only chose among them."""

    salt: str
    trained: Sequence[frozenset[str]]
    validated: Sequence[frozenset[str]]

    @classmethod
    def of(cls, trained: Sequence[Sequence[Core]], validated: Sequence[Sequence[Core]]) -> "Seen":
        salt = secrets.token_hex(16)

        def hashes(folds: Sequence[Sequence[Core]]) -> list[frozenset[str]]:
            return [frozenset(hashed({key for core in cores for key in marks(core)}, salt)) for cores in folds]

        return cls(salt, hashes(trained), hashes(validated))

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Seen":
        return cls(value["salt"], list(map(frozenset, value["trained"])), list(map(frozenset, value["validated"])))

    def with_all(self, cores: Sequence[Core]) -> "Seen":
        """Of one network that learned from all of these members, and from `cores`."""
        own = hashed({key for core in cores for key in marks(core)}, self.salt)
        return Seen(self.salt, [frozenset(own).union(*self.trained, *self.validated)], [frozenset()])

    def to_json(self) -> dict[str, Any]:
        return {"salt": self.salt, "trained": [*map(sorted, self.trained)], "validated": [*map(sorted, self.validated)]}

    def folds_for(self, core: Core) -> tuple[list[int], str]:
        """The folds that know least of this core's patient, and how much that is."""
        keys = hashed(probes(core), self.salt)
        every = list(range(len(self.trained)))
        untrained = [fold for fold in every if keys.isdisjoint(self.trained[fold])]
        if clean := [fold for fold in untrained if keys.isdisjoint(self.validated[fold])]:
            return clean, UNSEEN if clean == every else HELD_OUT
        return (untrained, VALIDATION) if untrained else (every, TRAINED)


@dataclass(frozen=True)
class Bundle:
    folder: Path
    recipe: Recipe
    members: Sequence[Member]
    seen: Seen
    sharpness: float | None  # what nearly all training cores reach
    cutoffs: dict[str, Any] = field(default_factory=dict)  # a segmenter's, from validation slides

    @property
    def identity(self) -> str:
        """Tells models apart under any name. A distilled one has its teacher's salt, but weights of its own."""
        return digest([self.seen.salt, content_digest(self.folder / self.members[0].head)])

    def files(self) -> list[str]:
        return [BUNDLE_FILE, *sorted({file for member in self.members for file in (member.encoder, member.head)})]

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "recipe": self.recipe.model_dump(mode="json"),
            "members": [asdict(member) for member in self.members],
            "sharpness": self.sharpness,
            "cutoffs": self.cutoffs,
            "seen": self.seen.to_json(),
        }


def read_bundle(folder: Path, finished: bool = True) -> Bundle:
    """Raises UsageError unless `folder` holds a whole model."""
    if (folder / RUN_FILE).exists() or not (folder / BUNDLE_FILE).exists():
        read_run(folder, "train", finished=finished)
    stored = read_versioned(folder / BUNDLE_FILE, FORMAT_VERSION)
    members = [Member(**member) for member in stored["members"]]
    bundle = Bundle(
        folder.absolute(),
        Recipe.model_validate(stored["recipe"]),
        members,
        Seen.from_json(stored["seen"]),
        stored["sharpness"],
        stored.get("cutoffs", {}),
    )
    for file in bundle.files():
        if not (folder / file).is_file():
            raise UsageError(f"The model in {folder} lacks {file}. Copy the whole folder again.")
    return bundle
