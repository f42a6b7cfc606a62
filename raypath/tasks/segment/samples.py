"""Choose the annotated slides to learn from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from raypath.annotations.base import IGNORE
from raypath.errors import UsageError
from raypath.recipes.schema import Recipe
from raypath.store.columns import pack_columns
from raypath.store.dataset import Dataset
from raypath.store.ledger import SlideRecord
from raypath.store.shards import Record
from raypath.words import EXCLUDE, canonical, count, some

_MOST_CLASSES_NAMED = 9


def annotated_slides(
    datasets: Sequence[Dataset], recipe: Recipe, adapting: bool = False
) -> tuple[list[Record], list[str]]:
    """The slides that have labels and tissue, each with its `regions` of each class; and notes. Raises UsageError."""
    slides: list[Record] = []
    left_out = defaultdict(list)
    for dataset in datasets:
        numbers = class_numbers(dataset, recipe)
        stored = (slide for _, in_shard in dataset.ledger.shards() for slide in in_shard)
        for slide in stored:
            why = _why_left_out(slide)
            if why:
                left_out[why].append(slide.slide_id)
            else:
                slides.append(_sample_row(slide, numbers, len(recipe.classes)))
    if not slides:
        raise UsageError(
            f"{some(dataset.folder for dataset in datasets)} holds no annotated tissue. "
            "Run `run tile` with --annotations, or with an annotation column in the manifest."
        )
    notes = [f"Left out: {count(len(ids), 'slide')} {why}: {some(ids)}." for why, ids in left_out.items()]
    totals = np.sum([slide["regions"] for slide in slides], axis=0)
    absent = [name for name, total in zip(recipe.classes, totals, strict=True) if not total]
    if absent:
        outcome = "may forget" if adapting else "will never predict"
        notes.append(f"No region is annotated as {some(absent, _MOST_CLASSES_NAMED)}, so the model {outcome} that.")
    return sorted(slides, key=lambda slide: slide["slide_id"]), notes


def _why_left_out(slide: SlideRecord) -> str:
    """Empty for a slide to learn from."""
    if slide.details.get("regions") is None:
        return "without an annotation file, which is never taken for a negative"
    if not slide.facts["tiles"]:
        return "without tissue"
    if slide.columns.get("label") == EXCLUDE:
        return "labelled `exclude`"
    return ""


def _sample_row(slide: SlideRecord, numbers: Mapping[str, int], class_count: int) -> Record:
    regions = np.zeros(IGNORE + 1, int)
    for name, number in slide.details["regions"].items():
        regions[numbers[name]] += number
    # Folds are balanced by these counts. One background region for each slide balances the number of slides too.
    regions[0] = 1
    return {
        "core_id": slide.slide_id,
        "slide_id": slide.slide_id,
        "slide_digest": slide.details["digest"],
        **pack_columns(slide.columns),
        "regions": regions[:class_count].tolist(),
        "tiles": slide.facts["tiles"],
        "fingerprint": slide.fingerprint,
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
