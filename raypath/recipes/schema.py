"""Every recipe key, with its type and its default. uses.py says what reads each."""

import math
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from raypath.recipes.foundation import FoundationModel, foundation_models
from raypath.recipes.tasks import TaskSettings, settings_of
from raypath.words import EXCLUDE, canonical

MAX_SIZE_PX = 8192
UNCERTAIN = "uncertain"
QUICK = "-quick"  # ends the recipe name of a model that is only a trial
CAPSNET = "capsnet"
SCANNER = "scanner"  # the augmentation that stands for another laboratory's stain and scanner
SE_RESNET = "se_resnet"
WITHOUT_RTS = "-without-RTS"  # ends the name of a flow that is scored on the unchanged tiles too
MAIN = "main"  # the one network and the one flow of a recipe that names none
MAX_THRESHOLD = 2.55  # the darkest level of DAB that a core's counts tell apart
_MARKER_WORDS = {
    **dict.fromkeys(("nuclear", "nuclei"), "nucleus"),
    **dict.fromkeys(("cytoplasmic", "cytosol", "cytosolic"), "cytoplasm"),
    **dict.fromkeys(("membranous", "membranes", "membraneous", "cell_membrane"), "membrane"),
    **dict.fromkeys(("tumor_cells", "tumor_only", "tumors"), "tumor"),
    "all_cells": "all",
}

_Compartment = Literal["nucleus", "cytoplasm", "membrane"]
COMPARTMENTS = get_args(_Compartment)
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Spread = Annotated[float, Field(gt=0, le=1)]
Count = Annotated[int, Field(ge=1)]
NotNegative = Annotated[float, Field(ge=0)]
Name = Annotated[str, Field(pattern=r"^\w[\w-]{0,60}$")]  # it names files


def marker_word(typed: str) -> str:
    """A value of `compartment` or `cells` in raypath's spelling: `Nuclear` gives `nucleus`."""
    return _MARKER_WORDS.get(canonical(typed), canonical(typed))


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Tissue(Section):
    method: Literal["auto", "optical_density", "none"] = "auto"
    min_fraction: Share = 0.01


class Capsules(Section):
    input_size: Annotated[int, Field(ge=16, le=128)] = 32
    filters: Count = 256
    primary_types: Count = 16
    primary_length: Count = 16
    class_length: Count = 32
    routings: Annotated[int, Field(ge=1, le=10)] = 3
    reconstruction_weight: NotNegative = 0.0005


class Network(Section):
    encoder: str = "tf_efficientnet_b0.ns_jft_in1k"
    pretrained: bool = True
    weights: str | None = None
    frozen: bool = True
    pooling: Literal["auto", "stages", "native", "class_token"] = "auto"
    stages: tuple[int, ...] | None = None
    input_size: Annotated[int, Field(ge=32, le=MAX_SIZE_PX)] | None = None
    arguments: dict[str, Any] = {}
    mean: tuple[Share, Share, Share] | None = None  # of red, green and blue, from 0 to 1. None: the encoder's own
    std: tuple[Spread, Spread, Spread] | None = None
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    capsules: Capsules = Capsules()
    # For a segmenter
    widths: Annotated[tuple[Count, ...], Field(min_length=2, max_length=6)] = (8, 16, 32, 64, 128, 256)
    frozen_stages: Annotated[int, Field(ge=0)] = 0
    decoder_width: Count = 48
    output_stride: Literal[2, 4, 8, 16] = 4

    @property
    def foundation_model(self) -> FoundationModel | None:
        return foundation_models().get(self.encoder)


class Training(Section):
    augmentation: Literal["scanner", "stain", "strong", "nguyen", "ambrosini", "none"] = "stain"
    balance: bool = True
    calibrate: bool = True
    seed: Annotated[int, Field(ge=0)] = 0
    # For a frozen encoder
    views: Annotated[int, Field(ge=0, le=64)] = 4
    max_varied_tiles: Annotated[int, Field(ge=0)] = 40_000
    landmarks: Annotated[int, Field(ge=1, le=8192)] = 1024
    kernel_gamma: Positive = 0.1
    ridge: Positive = 0.1
    # For one that is trained
    epochs: Count = 10
    steps: Count | None = None
    max_steps: Count | None = None
    batch_size: Annotated[int, Field(ge=2)] = 32
    optimiser: Literal["adamw", "sgd"] = "adamw"
    learning_rate: Positive = 3e-4
    momentum: Share = 0.9
    weight_decay: NotNegative = 0.01
    snapshots: Count = 1
    keep_snapshots: Count = 2
    schedule: Literal["cosine", "inverse_time"] = "cosine"
    rate_decay: NotNegative = 5e-4
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    patience: Count | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    workers: Annotated[int, Field(ge=1, le=256)] = 1
    # For a segmenter
    encoder_rate: Positive = 1
    crop: Annotated[int, Field(ge=32, le=MAX_SIZE_PX)] | None = None
    loss: Literal["dice", "dice_and_entropy"] = "dice_and_entropy"
    target_weight: Positive = 4
    alphas: Annotated[tuple[Share, ...], Field(max_length=16)] = ()
    hard_share: Annotated[float, Field(ge=0, le=0.5)] = 0
    mixed_share: Share = 0
    validation_tiles: Count | None = None


class Regions(Section):
    min_area_mm2: NotNegative = 0.015
    cutoff: Annotated[float, Field(gt=0, le=1)] | None = None  # None: the model's own
    window: Annotated[int, Field(ge=32, le=MAX_SIZE_PX)] | None = None  # None: the centres of patches of `size`
    margin: Annotated[int, Field(ge=0, le=2048)] = 128


class Decision(Section):
    rule: Literal["learned", "votes"] = "learned"
    vote_margin: Annotated[int, Field(ge=0)] = 0
    score_margin: Share = 0.01
    spread_margin: NotNegative = 0.1
    target_fraction: Annotated[float, Field(gt=0, le=1)] | None = None


class Review(Section):
    max_novelty: Positive = 1.0
    min_sharpness: NotNegative = 0.8
    min_tissue: Share = 0.1
    min_confidence: Share = 0.6
    max_disagreement: Positive = 0.25


class Range(Section):
    """Drawn evenly on a logarithmic scale."""

    low: Positive
    high: Positive


class Recipe(Section):
    name: str
    description: str = ""
    task: Annotated[str, Field(pattern=r"^[a-z_]+$")] = "classify"  # `tile`, or a folder of raypath.tasks
    mpp: Annotated[float, Field(ge=0.01, le=100)] = 0.5
    size: Annotated[int, Field(ge=16, le=MAX_SIZE_PX)] = 256
    stride: Count = 256
    lossless: bool = False
    slide_timeout_s: Positive = 600
    tissue: Tissue = Tissue()
    classes: tuple[str, ...] = ()
    ordered: bool | None = None  # the classes are grades, the lowest first. None: as their names say
    target: str | None = None
    background: str | None = None
    tumor_classes: tuple[str, ...] | None = None  # None: as their names say
    class_map: dict[str, str] = {}
    mask_values: dict[int, str] | None = None  # None: value i is the i-th class
    predictions_as_labels: bool = False
    label_column: str = "label"
    folds: Annotated[int, Field(ge=1, le=100)] = 10
    test_fold: bool = True
    seeds: Annotated[int, Field(ge=1, le=100)] = 1
    downsample: Annotated[float, Field(ge=1, le=16)] = 1
    overlap: Annotated[float, Field(ge=0, le=0.9)] | None = None
    gamma_correction: bool = False
    network: Network = Network()
    training: Training = Training()
    networks: dict[Name, dict[Literal["network", "training"], dict[str, Any]]] = {}
    flows: dict[Name, tuple[str, ...]] = {}
    flow: str | None = None
    rts: Annotated[int, Field(ge=0, le=100)] = 0
    decision: Decision = Decision()
    regions: Regions = Regions()
    review: Review = Review()
    # For `run ihc`
    compartment: _Compartment = "nucleus"
    cells: Literal["all", "tumor"] = "all"
    thresholds: tuple[float, ...] | None = None  # None: 0.2, 0.4 and 0.6
    search: dict[str, Range | Annotated[list[Any], Field(min_length=1)] | None] = {}
    tuned_on: str | None = None
    # What HDF5 files did not say of their tiles. Those keys are stored as null; `stated` tells them from defaults.
    unstated: tuple[Literal["mpp", "size", "stride"], ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _without_unstated(cls, values: Any) -> Any:
        """A key that has since been given a value is stated."""
        if not isinstance(values, dict) or not isinstance(values.get("unstated"), list | tuple):
            return values
        unstated = [key for key in values["unstated"] if values.get(str(key)) is None]
        return {key: value for key, value in values.items() if key not in unstated} | {"unstated": unstated}

    @model_serializer(mode="wrap")
    def _with_unstated_as_null(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        values = dump(self)
        if not self.unstated:
            values.pop("unstated", None)
        return values | {key: None for key in self.unstated if key in values}

    @field_validator("classes")
    @classmethod
    def _distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        classes = tuple(map(canonical, names))
        if len(set(classes)) < len(classes) or {"", EXCLUDE, UNCERTAIN} & set(classes):
            raise ValueError(f"names must differ, and none may be empty, '{EXCLUDE}' or '{UNCERTAIN}'")
        return classes

    @field_validator("tumor_classes")
    @classmethod
    def _spelt_as_classes(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return names and tuple(dict.fromkeys(map(canonical, names)))

    @field_validator("target", "background", "label_column")
    @classmethod
    def _spelt_as_a_class(cls, name: str | None) -> str | None:
        return name and canonical(name)

    @field_validator("compartment", "cells", mode="before")
    @classmethod
    def _as_pathologists_say(cls, word: Any) -> Any:
        return marker_word(word) if isinstance(word, str) else word

    @field_validator("thresholds", mode="before")
    @classmethod
    def _as_a_list(cls, given: Any) -> Any:
        """`--set thresholds=0.2,0.4,0.6` is text to YAML. In `0,2;0,4;0,6` the commas are decimal ones."""
        if not isinstance(given, str):
            return given
        return given.replace(",", ".").split(";") if ";" in given else given.replace(",", " ").split()

    @field_validator("thresholds")
    @classmethod
    def _three_rising_steps(cls, densities: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if densities is None:
            return None
        steps = tuple(round(density, 2) for density in densities)
        is_rising = len(steps) == 3 and 0 < steps[0] < steps[1] < steps[2] <= MAX_THRESHOLD
        if not is_rising or not all(map(math.isclose, steps, densities)):
            raise ValueError(
                f"give three rising optical densities of DAB, in steps of 0.01 up to {MAX_THRESHOLD}, at which the "
                "grades 1, 2 and 3 begin, such as [0.2, 0.4, 0.6]"
            )
        return steps

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.stride * 32 < self.size:
            raise ValueError(f"stride {self.stride} is under 1/32 of size {self.size}; give it in pixels")
        for key, name in (("target", self.target), ("background", self.background)):
            if name and not self.classes:
                raise ValueError(f"{key} is '{name}', but no classes are named. Set classes too")
            if name and name not in self.classes:
                raise ValueError(f"{key} is '{name}', but the classes are {', '.join(self.classes)}")
        if strays := [name for name in self.tumor_classes or () if name not in self.classes[1:]]:
            known = ", ".join(self.classes[1:]) or "none"
            raise ValueError(f"tumor_classes names '{strays[0]}', but the classes after the background are {known}")
        if unknown := {name for flow in self.flows.values() for name in flow or [""]} - set(self.networks or [MAIN]):
            raise ValueError(f"flows names '{min(unknown)}', but the networks are {', '.join(self.networks or [MAIN])}")
        if self.target == "tissue":
            raise ValueError("the target cannot be called 'tissue', as tissue_fraction is a column already")
        if self.flow and self.flow not in self.all_flows:
            raise ValueError(f"flow is '{self.flow}', but the flows are {', '.join(self.all_flows)}")
        return self

    @property
    def has_views(self) -> bool:
        """Whether training sees changed images. A frozen encoder's head does only if views are stored for it."""
        return not self.shares_encoder or (self.training.views > 0 and self.training.max_varied_tiles > 0)

    @property
    def all_flows(self) -> dict[str, tuple[str, ...]]:
        """The networks whose mean each flow takes."""
        return self.flows or {MAIN: tuple(self.networks or [MAIN])}

    @property
    def default_flow(self) -> str:
        return self.flow or next(iter(self.all_flows))

    def flows_from(self, first: str) -> list[str]:
        """The names of all flows, with this one first."""
        return list(dict.fromkeys([first, *self.all_flows]))

    @property
    def steps_reported(self) -> int:
        """How often a trial reports its scores: after each epoch, or once for a head on a frozen encoder."""
        return 1 if self.shares_encoder else self.training.epochs * self.training.snapshots

    @property
    def target_index(self) -> int:
        assert self.target
        return self.classes.index(self.target)

    @property
    def task_settings(self) -> TaskSettings:
        return settings_of(self.task)

    @property
    def shares_encoder(self) -> bool:
        """Whether all members are heads on one frozen encoder."""
        return self.network.frozen and self.task_settings.fits_heads

    @property
    def learns_from_outlines(self) -> bool:
        return self.task_settings.has_decoder

    @property
    def augmentation(self) -> str:
        """What the training did, which a stored recipe may name otherwise."""
        named = self.training.augmentation
        return self.task_settings.stored_augmentations.get(named, named)

    @property
    def core_stride(self) -> int:
        return self.stride if self.overlap is None else max(1, round(self.size * (1 - self.overlap)))

    @property
    def input_size(self) -> int:
        """The side of a tile as the network gets it."""
        network = self.network
        if network.encoder == CAPSNET:
            return network.capsules.input_size
        usual = network.foundation_model.input_size if network.foundation_model else self.size
        return network.input_size or usual

    def stated(self, key: Literal["mpp", "size"]) -> float | None:
        """None for features whose files did not say."""
        return None if key in self.unstated else getattr(self, key)

    def class_map_after(self, done: dict[str, str]) -> dict[str, str]:
        """What is left to rename in a dataset whose names went through `done`. Twice could swap them back."""
        return {old: new for old, new in self.class_map.items() if done.get(old) != new}

    def pick(self, *keys: str) -> dict[str, Any]:
        """The named top-level keys, as JSON."""
        return self.model_dump(mode="json", include=set(keys))
