"""Slides that are labelled only within their `Region*` shapes, as a review exports them: beside others, or alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raypath.errors import UsageError
from raypath.models.bundle import Bundle
from raypath.recipes.schema import Recipe
from raypath.store.dataset import LABELLED_SHARE, Dataset, is_same_resolution
from raypath.store.ledger import SlideRecord
from raypath.store.patients import patient_of
from raypath.store.shards import Record
from raypath.training.splits import Split, group_patients
from raypath.words import NEGATIVE

_MOSTLY_LABELLED = 0.5  # of a slide's tissue. Less may be only what the first model was in doubt of
_FEWEST_PATIENTS = 5  # whose slides can stand for the first model's, and choose cut-offs in their place


@dataclass(frozen=True)
class Layer:
    """What one dataset holds of a slide."""

    dataset: Dataset
    slide: SlideRecord

    @property
    def is_framed(self) -> bool:
        return LABELLED_SHARE in self.slide.details

    @property
    def has_labels(self) -> bool:
        return self.slide.details.get("regions") is not None or self.slide.columns.get("label") == NEGATIVE


def slide_layers(datasets: Sequence[Dataset]) -> dict[str, list[Layer]]:
    """By slide id. Each layer after the first replaces the labels within its frames. Raises UsageError.

    Outlines of the whole slide come first, and then its corrections, in the order in which they were given.
    """
    found = defaultdict(list)
    for dataset in datasets:
        for _, slides in dataset.ledger.shards():
            for slide in slides:
                found[slide.slide_id].append(Layer(dataset, slide))
    ordered = {}
    for slide_id, layers in found.items():
        _require_one_patient(layers)
        labelled = [layer for layer in layers if layer.has_labels] or layers
        ordered[slide_id] = sorted(labelled, key=lambda layer: layer.is_framed)
    return ordered


def _require_one_patient(layers: Sequence[Layer]) -> None:
    named = {patient: layer for layer in layers if (patient := patient_of(layer.slide.columns))}
    if len({patient.id for patient in named}) > 1:
        places = " and ".join(
            f"{layer.slide.columns['patient_id']} in {layer.dataset.folder}" for layer in named.values()
        )
        raise UsageError(
            f"Slide '{layers[0].slide.slide_id}' has the patients {places}. Correct the wrong manifest, and run "
            "`run tile` on it again."
        )


def is_mostly_labelled(slide: Record) -> bool:
    """Of a row of `annotated_slides`."""
    return slide[LABELLED_SHARE] >= _MOSTLY_LABELLED


def leans_on_parent(parent: Bundle | None, recipe: Recipe, slides: Sequence[Record], split: Split) -> bool:
    """Whether the slides are corrections that show too little to replace what the first model learned from.

    The new model is then held to that model's answers where nothing is labelled, and keeps its cut-offs and flags.
    """
    if not parent or not any(slide["is_framed"] for slide in slides):
        return False
    first = parent.recipe
    if (first.classes, first.target) != (recipe.classes, recipe.target) or not is_same_resolution(
        first.mpp, recipe.mpp
    ):
        return False
    if not split.holds_out:
        return True
    validates = np.any([split.roles(fold)[1] for fold in range(split.folds)], 0)
    is_whole = np.array([is_mostly_labelled(slide) for slide in slides])
    holds_target = np.array([slide["regions"][recipe.target_index] > 0 for slide in slides])
    patients = group_patients(slides)[validates & is_whole & holds_target]
    return len(np.unique(patients)) < _FEWEST_PATIENTS
