"""Raters' labels for outlined regions, and how far the raters and the model agree."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

from raypath.annotations.base import IGNORE
from raypath.annotations.names import SKIP, Naming
from raypath.annotations.read import read_annotations
from raypath.annotations.shapes import Shapes
from raypath.errors import SlideError, UsageError
from raypath.evaluation.kappa import cohens_kappa
from raypath.io.tables import Row, read_table
from raypath.recipes.schema import Recipe
from raypath.slides.reader import Slide
from raypath.store.heatmaps import FULL, Heatmap, level
from raypath.store.manifest import Source
from raypath.store.shards import Record
from raypath.tasks.segment.overlap import touched_cells
from raypath.words import canonical, count, some

# By slide, region and rater: whether the rater saw the target. The region "" is all that the slide's file outlines.
Ratings = dict[str, dict[str, dict[str, bool]]]

MAX_RATERS = 200
_REGION, _RATER = ("region", "region_id"), ("rater", "rater_id", "pathologist", "observer", "reader")
_NO_RATERS = {"slide_id", *_REGION, "patient_id", "cohort", "path", "annotation", "mpp", "comment", "notes"}
_WORDS = dict.fromkeys(("1", "yes", "y", "true", "positive"), True) | dict.fromkeys(
    ("0", "no", "n", "false", "negative"), False
)
_UNRATED = ("", "na", "n/a", "#n/a", "-", "?")


def read_ratings(path: Path, recipe: Recipe) -> Ratings:
    """A row for each rating, or a column for each rater. Raises UsageError, also for a label that is no class."""
    entries = [(row, *entry) for row in read_table(path, "slide_id") for entry in _entries(row)]
    meanings = _meanings({label for _, _, label in entries}, path, recipe)
    ratings: Ratings = {}
    for row, rater, label in entries:
        if (call := meanings[label]) is None:
            continue
        if not row["slide_id"] or not rater:
            raise UsageError(f"{row.where}: slide_id or rater is empty. Fill it in on every row.")
        region = _spelt(next((row[name] for name in _REGION if row[name]), ""))
        if ratings.setdefault(row["slide_id"], {}).setdefault(region, {}).setdefault(rater, call) != call:
            raise UsageError(
                f"{row.where}: {rater} has rated this region of {row['slide_id']} differently before. "
                "Keep one rating, or tell the regions apart in a region column."
            )
    if mixed := [slide_id for slide_id, regions in ratings.items() if "" in regions and len(regions) > 1]:
        raise UsageError(f"{path}: region is empty on only some rows of {some(mixed)}. Fill it in on all of them.")
    raters = {rater for regions in ratings.values() for calls in regions.values() for rater in calls}
    if not 0 < len(raters) <= MAX_RATERS:
        raise UsageError(
            f"{path}: it has labels of {count(len(raters), 'rater')}. Give 1 to {MAX_RATERS}, as the columns rater "
            "and label, or as a column for each rater."
        )
    return ratings


def _spelt(text: str) -> str:
    """One spelling, or a rater would become two. A column of numbers with gaps is often saved with 1.0 for 1."""
    return canonical(re.sub(r"(?<=\d)[.,]0+$|\.$", "", unicodedata.normalize("NFKC", text)))


def _entries(row: Row) -> Iterator[tuple[str, str]]:
    if column := next((name for name in _RATER if name in row.cells), None):
        yield _spelt(row[column]), row["label"]
    else:
        yield from ((name, cell) for name, cell in row.cells.items() if name not in _NO_RATERS)


def _meanings(labels: set[str], path: Path, recipe: Recipe) -> dict[str, bool | None]:
    target, taken = str(recipe.target), {*recipe.classes, *map(canonical, recipe.class_map)}
    denials = [f"{word}_{name}" for word in ("not", "non", "no") for name in (target, target.split("_", 1)[-1])]
    words = {**dict.fromkeys(_UNRATED), **_WORDS, **dict.fromkeys(denials, False)}
    meanings = {label: words[key] for label in labels if (key := _spelt(label)) in words and key not in taken}
    try:
        naming = Naming(path, recipe.classes, recipe.class_map)
        classes, numbers, _ = naming.assign((label,) for label in labels - set(meanings))
    except SlideError as error:
        hint = "In a table without a rater column, remove the columns that are not a rater's."
        raise UsageError(f"{error}\n{hint}") from None
    return meanings | {
        label: None if number in (IGNORE, SKIP) else classes[number] == target for (label,), number in numbers.items()
    }


def outline_peaks(source: Source, slide: Slide, heatmap: Heatmap, regions: Collection[str]) -> dict[str, float]:
    """The highest probability in each region: a name in the file, a shape's place in it from 1, or a mask's value.

    Raises SlideError if the file has no such region.
    """
    assert source.annotation
    with read_annotations(source.annotation, slide) as labels:
        outlines = labels.regions()
        numbered = isinstance(labels, Shapes) and not any(outline.name.isdigit() for outline in outlines)
    peaks = touched_cells([outline.geometry for outline in outlines], heatmap).peaks(heatmap.values).tolist()
    named = defaultdict(list)
    for number, (outline, peak) in enumerate(zip(outlines, peaks, strict=True), 1):
        for name in ("", _spelt(outline.name), str(number) if numbered else outline.name.removeprefix("value_")):
            named[name].append(peak / FULL)
    if unknown := sorted(set(regions) - set(named)):
        raise SlideError(
            f"{source.annotation}: the raters' table has the region {some(map(repr, unknown))}, but the file outlines "
            f"{some(filter(None, named), 12) or 'nothing'}. Give a region's name or number."
        )
    return {region: max(named[region]) for region in regions}


def agreement(regions: Sequence[Record]) -> dict[str, Any]:
    """Each region has `calls` by rater, the model's `peak`, and `cutoffs` by name. A κ uses the regions both rated."""
    raters = sorted({rater for region in regions for rater in region["calls"]})
    calls = [region["calls"] for region in regions]
    pairs = [
        {"first": a, "second": b, "kappa": cohens_kappa((one[a], one[b]) for one in calls if a in one and b in one)}
        for a, b in combinations(raters, 2)
    ]
    model = {}
    for name in (name for name in regions[0]["cutoffs"] if all(name in region["cutoffs"] for region in regions)):
        called = [is_called(region, name) for region in regions]
        each = {
            rater: cohens_kappa((call, one[rater]) for call, one in zip(called, calls, strict=True) if rater in one)
            for rater in raters
        }
        cutoffs = {region["cutoffs"][name] for region in regions}
        counts = {True: [0] * 11, False: [0] * 11}  # by the share of raters: none, up to 10%, up to 20% and so on
        for call, one in zip(called, calls, strict=True):
            counts[call][-(-10 * sum(one.values()) // len(one))] += 1
        model[name] = {
            "cutoff": cutoffs.pop() if len(cutoffs) == 1 else None,
            "kappa": _mean(each.values()),
            "by_rater": each,
            "called": counts[True],
            "not_called": counts[False],
        }
    kappas: list[Any] = [pair["kappa"] for pair in pairs]
    return {"regions": len(regions), "raters": raters, "kappa": _mean(kappas), "pairs": pairs, "model": model}


def is_called(region: Mapping[str, Any], cutoff_name: str) -> bool:
    return round(region["peak"] * FULL) >= level(region["cutoffs"][cutoff_name])


def _mean(kappas: Collection[float | None]) -> float | None:
    defined = [kappa for kappa in kappas if kappa is not None]
    return fmean(defined) if defined else None
