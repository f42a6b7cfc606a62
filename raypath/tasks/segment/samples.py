"""Choose the annotated slides to learn from."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from raypath.annotations.base import IGNORE
from raypath.errors import UsageError
from raypath.recipes.schema import Recipe
from raypath.store.columns import pack_columns
from raypath.store.dataset import Dataset
from raypath.store.shards import Record
from raypath.words import EXCLUDE, canonical, count, some


def annotated_slides(datasets: Sequence[Dataset], recipe: Recipe) -> tuple[list[Record], list[str]]:
    """The slides that have labels and tissue, each with its `regions` of each class; and notes. Raises UsageError."""
    slides: list[Record] = []
    left_out = defaultdict(list)
    for dataset in datasets:
        numbers = class_numbers(dataset, recipe)
        for slide in (slide for _, held in dataset.ledger.shards() for slide in held):
            reasons = {
                "without an annotation file, which is never taken for a negative": "regions" not in slide.details,
                "without tissue": not slide.facts["tiles"],
                "labelled `exclude`": slide.columns.get("label") == EXCLUDE,
            }
            if why := next((reason for reason, holds in reasons.items() if holds), None):
                left_out[why].append(slide.slide_id)
                continue
            regions = np.zeros(IGNORE + 1, int)
            for name, number in slide.details["regions"].items():
                regions[numbers[name]] += number
            regions[0] = 1  # so that slides are spread too
            identity = {"core_id": slide.slide_id, "slide_id": slide.slide_id, "slide_digest": slide.details["digest"]}
            held = {"regions": regions[: len(recipe.classes)].tolist(), "tiles": slide.facts["tiles"]}
            slides.append(identity | pack_columns(slide.columns) | held | {"fingerprint": slide.fingerprint})
    if not slides:
        raise UsageError(
            f"{some(dataset.folder for dataset in datasets)} holds no annotated tissue. "
            "Run `run tile` with --annotations, or with an annotation column in the manifest."
        )
    notes = [f"Left out: {count(len(ids), 'slide')} {why}: {some(ids)}." for why, ids in left_out.items()]
    totals = np.sum([slide["regions"] for slide in slides], 0)
    if absent := [name for name, total in zip(recipe.classes, totals, strict=True) if not total]:
        notes.append(f"No region is annotated as {some(absent, 9)}, so the model will never predict that.")
    return sorted(slides, key=lambda slide: slide["slide_id"]), notes


def class_numbers(dataset: Dataset, recipe: Recipe) -> dict[str, int]:
    """The number in `recipe` of each class that the dataset's annotations use. Raises UsageError if one has none."""
    known = {name: number for number, name in enumerate(recipe.classes)}
    renamed = {canonical(old): canonical(new) for old, new in recipe.class_map_after(dataset.recipe.class_map).items()}
    names = {
        name: renamed.get(name, name) for slide in dataset.ledger.slides() for name in slide.details.get("regions", ())
    }
    known |= {"ignore": IGNORE}
    if unknown := [name for name, new in names.items() if new not in known]:
        raise UsageError(
            f"{dataset.folder} is annotated with {some(unknown)}, but the classes are {', '.join(recipe.classes)}. Add "
            "--set 'classes=[background, …]' --set target=NAME, or rename them with --set 'class_map={old: new}'."
        )
    return known | {name: known[new] for name, new in names.items()}
