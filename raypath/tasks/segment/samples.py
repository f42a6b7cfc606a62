"""Choose the slides to learn from: those that are annotated, and those that are labelled `negative`."""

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
from raypath.words import EXCLUDE, NEGATIVE, canonical, count, some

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
    if not any(slide["is_outlined"] for slide in slides):
        raise UsageError(
            f"{some(dataset.folder for dataset in datasets)} holds no annotated tissue. "
            "Run `run tile` with --annotations, or with an annotation column in the manifest."
        )
    notes = [f"Left out: {count(len(ids), 'slide')} {why}: {some(ids)}." for why, ids in left_out.items()]
    notes += _negative_notes(slides, recipe)
    totals = np.sum([slide["regions"] for slide in slides], axis=0)
    absent = [name for name, total in zip(recipe.classes, totals, strict=True) if not total]
    if absent:
        outcome = "may forget" if adapting else "will never predict"
        notes.append(f"No region is annotated as {some(absent, _MOST_CLASSES_NAMED)}, so the model {outcome} that.")
    return sorted(slides, key=lambda slide: slide["slide_id"]), notes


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


def _why_left_out(slide: SlideRecord) -> str:
    """Empty for a slide to learn from."""
    if slide.details.get("regions") is None and slide.columns.get("label") != NEGATIVE:
        return f"with neither an annotation file nor the label `{NEGATIVE}`"
    if not slide.facts["tiles"]:
        return "without tissue"
    if slide.columns.get("label") == EXCLUDE:
        return "labelled `exclude`"
    return ""


def _sample_row(slide: SlideRecord, numbers: Mapping[str, int], class_count: int) -> Record:
    regions = np.zeros(IGNORE + 1, int)
    for name, number in slide.details.get("regions", {}).items():
        regions[numbers[name]] += number
    # Folds are balanced by these counts. One background region for each slide balances the number of slides too.
    regions[0] = 1
    return {
        "core_id": slide.slide_id,
        "slide_id": slide.slide_id,
        "slide_digest": slide.details["digest"],
        **pack_columns(slide.columns),
        "regions": regions[:class_count].tolist(),
        "is_outlined": "regions" in slide.details,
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
