"""Choose the slides to learn from: those that are annotated, and those that are labelled `negative`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from raypath.annotations.base import IGNORE
from raypath.errors import UsageError
from raypath.recipes.schema import Recipe
from raypath.store.columns import pack_columns
from raypath.store.dataset import LABELLED_SHARE, Dataset
from raypath.store.manifest import Source
from raypath.store.shards import Record
from raypath.tasks.segment.corrections import Layer, slide_layers
from raypath.words import EXCLUDE, NEGATIVE, canonical, count, some

_MOST_CLASSES_NAMED = 9


def annotated_slides(datasets: Sequence[Dataset], recipe: Recipe) -> tuple[list[Record], list[str]]:
    """The slides that have labels and tissue, each with its `regions` of each class; and notes. Raises UsageError."""
    slides: list[Record] = []
    left_out = defaultdict(list)
    numbers = {dataset.folder: class_numbers(dataset, recipe) for dataset in datasets}
    for slide_id, layers in slide_layers(datasets).items():
        why = _why_left_out(layers)
        if why:
            left_out[why].append(slide_id)
        else:
            slides.append(_sample_row(layers, numbers, len(recipe.classes)))
    if not any(slide["is_outlined"] for slide in slides):
        raise UsageError(
            f"{some(dataset.folder for dataset in datasets)} holds no annotated tissue. "
            "Run `run tile` with --annotations, or with an annotation column in the manifest."
        )
    notes = [f"Left out: {count(len(ids), 'slide')} {why}: {some(ids)}." for why, ids in left_out.items()]
    notes += _negative_notes(slides, recipe)
    return sorted(slides, key=lambda slide: slide["slide_id"]), notes


def absent_notes(slides: Sequence[Record], recipe: Recipe, outcome: str) -> list[str]:
    """On the classes that no slide has. `outcome` says what the model does with them, such as "may forget"."""
    totals = np.sum([slide["regions"] for slide in slides], axis=0)
    absent = [name for name, total in zip(recipe.classes, totals, strict=True) if not total]
    if not absent:
        return []
    return [f"No region is annotated as {some(absent, _MOST_CLASSES_NAMED)}, so the model {outcome} that."]


def labelled_sources(datasets: Sequence[Dataset], recipe: Recipe) -> dict[str, Source]:
    """By slide id, as `labelled_mosaic` reads them: with the recipe's number for each class, and their corrections."""
    stored = {}
    for dataset in datasets:
        numbers = {"classes": class_numbers(dataset, recipe)}
        for source in dataset.sources():
            stored[dataset.folder, source.slide_id] = replace(source, options=source.options | numbers)
    sources = {}
    for slide_id, layers in slide_layers(datasets).items():
        first, *later = (stored[layer.dataset.folder, slide_id] for layer in layers)
        if later:
            corrections = [source.options | {"shard": str(source.shard)} for source in later]
            first = replace(first, columns=_columns(layers), options=first.options | {"corrections": corrections})
        sources[slide_id] = first
    return sources


def _negative_notes(slides: Sequence[Record], recipe: Recipe) -> list[str]:
    """Raises UsageError if the outlines show that `negative` means something else here, such as a marker's status."""
    unoutlined = [slide["slide_id"] for slide in slides if not slide["is_outlined"]]
    if not unoutlined:
        return []
    labelled = (slide for slide in slides if slide["label"] == NEGATIVE)
    contradicting = [slide["slide_id"] for slide in labelled if slide["regions"][recipe.target_index]]
    if contradicting:
        raise UsageError(
            f"{recipe.target} is outlined on {count(len(contradicting), 'slide')} labelled `{NEGATIVE}`: "
            f"{some(contradicting)}. That label must mean free of {recipe.target}, since slides without outlines are "
            "learned as such. Correct the manifest's labels or rename its column, and run `run tile` again."
        )
    return [f"Learned as free of {recipe.target}: {count(len(unoutlined), 'slide')} labelled `{NEGATIVE}`."]


def _why_left_out(layers: Sequence[Layer]) -> str:
    """Empty for a slide to learn from."""
    if not layers[0].has_labels:
        return f"with neither an annotation file nor the label `{NEGATIVE}`"
    if not layers[0].slide.facts["tiles"]:
        return "without tissue"
    if any(layer.slide.columns.get("label") == EXCLUDE for layer in layers):
        return "labelled `exclude`"
    return ""


def _columns(layers: Sequence[Layer]) -> dict[str, str]:
    """The first layer's, and any that only a later one fills in, such as the patient."""
    return {name: value for layer in reversed(layers) for name, value in layer.slide.columns.items() if value}


def _sample_row(layers: Sequence[Layer], numbers: Mapping[Path, Mapping[str, int]], class_count: int) -> Record:
    """`numbers` are the `class_numbers` of each dataset, by its folder."""
    slide = layers[0].slide
    regions = np.zeros(IGNORE + 1, int)
    for layer in layers:
        for name, number in layer.slide.details.get("regions", {}).items():
            regions[numbers[layer.dataset.folder][name]] += number
    # Folds are balanced by these counts. One background region for each slide balances the number of slides too.
    regions[0] = 1
    return {
        "core_id": slide.slide_id,
        "slide_id": slide.slide_id,
        "slide_digest": slide.details["digest"],
        **pack_columns(_columns(layers)),
        "regions": regions[:class_count].tolist(),
        "is_outlined": any("regions" in layer.slide.details for layer in layers),
        "is_framed": layers[-1].is_framed,
        LABELLED_SHARE: max(layer.slide.details.get(LABELLED_SHARE, 1) for layer in layers),
        "tiles": slide.facts["tiles"],
        "fingerprint": " ".join(layer.slide.fingerprint for layer in layers),
    }


def class_numbers(dataset: Dataset, recipe: Recipe) -> dict[str, int]:
    """The number in `recipe` of each class that the dataset's annotations use. Raises UsageError if one has none."""
    numbers = {name: number for number, name in enumerate(recipe.classes)} | {"ignore": IGNORE}
    class_map = recipe.class_map_after(dataset.recipe.class_map)
    renamed = {canonical(old): canonical(new) for old, new in class_map.items()}
    annotated = [name for slide in dataset.ledger.slides() for name in slide.details.get("regions", ())]
    new_names = {name: renamed.get(name, name) for name in annotated}
    unknown = [name for name, new_name in new_names.items() if new_name not in numbers]
    if unknown:
        raise UsageError(
            f"{dataset.folder} is annotated with {some(unknown)}, but the classes are {', '.join(recipe.classes)}. Add "
            "--set 'classes=[background, …]' --set target=NAME, or rename them with --set 'class_map={old: new}'."
        )
    return numbers | {name: numbers[new_name] for name, new_name in new_names.items()}
