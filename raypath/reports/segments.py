"""Reports of a segmenter's `run predict` and `run train`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raypath.recipes.schema import Recipe
from raypath.reports import plots
from raypath.reports.colours import HEAT, OUTLINE
from raypath.reports.datasets import overlays, slide_table
from raypath.reports.evaluation import trials_section
from raypath.reports.page import Picture, Report, Section
from raypath.store.ledger import Ledger
from raypath.store.shards import Record
from raypath.words import count

_COLUMNS = ("slide_id", "patient_id", "score", "positive", "area_mm2", "regions", "reason")


def segments_report(slides: Sequence[Record], ledger: Ledger, recipe: Recipe) -> Report:
    positive, flagged = (sum(slide[key] for slide in slides) for key in ("positive", "needs_review"))
    finding = (
        f"{recipe.target} found in {positive:,} of {count(len(slides), 'slide')}. Flagged for review: {flagged:,}."
    )
    ranked = sorted(slides, key=lambda slide: (-slide["score"], -slide["area_mm2"]))
    captions = {
        slide["slide_id"]: f"score {slide['score']:.3f}, {slide['area_mm2']:.3g} mm². {slide['reason']}"
        for slide in ranked
    }
    text = (
        f"A slide's score is the highest cut-off at which a region over {recipe.regions.min_area_mm2:g} mm² is left. "
        "It is positive if that reaches the model's cut-off. Areas count every region."
    )
    picture = plots.bars({slide["slide_id"]: slide["score"] for slide in ranked}, "Score")
    rows = [{name: slide[name] for name in _COLUMNS} for slide in ranked]
    sections = [
        Section("Scores", text, [Picture(picture, "The score of each slide.", "scores")], rows, table_first=True),
        slide_table([slide for slide in ledger.slides() if slide.status != "ok" or slide.message]),
        overlays(ledger, {f"probability of {recipe.target}": HEAT, "regions": OUTLINE}, captions),
    ]
    return Report("Predictions", finding, sections)


def fold_table(folds: Sequence[int | str], regions: np.ndarray, classes: Sequence[str]) -> list[dict[str, Any]]:
    """Table 2 of Ambrosini et al. 2020: for each fold its slides, and of each class its regions and their slides."""
    rows = []
    for name in [*sorted(set(folds)), "all"]:
        held = regions[[fold == name or name == "all" for fold in folds]]
        row = {"fold": name, "slides": len(held)}
        for label, column in zip(classes[1:], held.T[1:], strict=True):
            row |= {f"{label}_regions": int(column.sum()), f"{label}_slides": np.count_nonzero(column).item()}
        rows.append(row)
    return rows


def segmenter_report(
    metrics: Mapping[str, Any], trials: Sequence[Mapping[str, Any]], table: Sequence[Record], recipe: Recipe
) -> Report:
    finding = (
        f"Dice {metrics['validation_dice']:.3f} for {recipe.target} on the validation slides, which also chose the "
        f"cut-off of {metrics['cutoff']:.3g}. Trained {count(len(trials), 'network')} on "
        f"{count(metrics['slides'], 'slide')}, for {count(metrics['members'], 'member')}."
    )
    folds = [
        {"fold": row["fold"], "slides": row["slides"]}
        | {name: f"{row[f'{name}_regions']}/{row[f'{name}_slides']}" for name in recipe.classes[1:]}
        for row in table
    ]
    text = "For each class, its annotated regions and the slides that hold them."
    return Report("Training", finding, [Section("Folds", text, rows=folds), trials_section(trials)])
