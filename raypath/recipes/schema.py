"""Every recipe key, with its type and its default."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from raypath.words import EXCLUDE, canonical

MAX_SIZE_PX = 8192
UNCERTAIN = "uncertain"

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Tissue(Section):
    method: Literal["auto", "optical_density", "none"] = "auto"
    min_fraction: Share = 0.01


class Network(Section):
    encoder: str = "resnet18.a1_in1k"
    pretrained: bool = True
    weights: str | None = None
    frozen: bool = True
    stages: tuple[int, ...] | None = None


class Training(Section):
    # For a frozen encoder
    views: Annotated[int, Field(ge=0, le=64)] = 4
    max_varied_tiles: Annotated[int, Field(ge=0)] = 40_000
    landmarks: Annotated[int, Field(ge=1, le=8192)] = 1024
    kernel_gamma: Positive = 0.1
    ridge: Positive = 0.1
    # For one that is trained
    epochs: Count = 10
    batch_size: Annotated[int, Field(ge=2)] = 32
    learning_rate: Positive = 3e-4
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    seed: Annotated[int, Field(ge=0)] = 0


class Decision(Section):
    vote_margin: Annotated[int, Field(ge=0)] = 0
    score_margin: Share = 0.01


class Recipe(Section):
    name: str
    description: str = ""
    task: Literal["tile", "classify"] = "classify"
    mpp: Annotated[float, Field(ge=0.01, le=100)] = 0.5
    size: Annotated[int, Field(ge=16, le=MAX_SIZE_PX)] = 256
    stride: Count = 256
    lossless: bool = False
    slide_timeout_s: Positive = 600
    tissue: Tissue = Tissue()
    classes: tuple[str, ...] = ()
    target: str | None = None
    class_map: dict[str, str] = {}
    mask_values: dict[int, str] | None = None  # None: value i is the i-th class
    label_column: str = "label"
    folds: Annotated[int, Field(ge=1, le=100)] = 5
    seeds: Annotated[int, Field(ge=1, le=100)] = 1
    network: Network = Network()
    training: Training = Training()
    decision: Decision = Decision()

    @field_validator("classes")
    @classmethod
    def _distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        classes = tuple(map(canonical, names))
        if len(set(classes)) < len(classes) or {"", EXCLUDE, UNCERTAIN} & set(classes):
            raise ValueError(f"names must differ, and none may be empty, '{EXCLUDE}' or '{UNCERTAIN}'")
        return classes

    @field_validator("target", "label_column")
    @classmethod
    def _spelt_as_a_class(cls, name: str | None) -> str | None:
        return name and canonical(name)

    @model_validator(mode="after")
    def _bounded_overlap(self) -> Self:
        if self.stride * 32 < self.size:
            raise ValueError(f"stride {self.stride} is under 1/32 of size {self.size}; give it in pixels")
        return self

    def pick(self, *keys: str) -> dict[str, Any]:
        """The named top-level keys, as JSON."""
        return self.model_dump(mode="json", include=set(keys))
