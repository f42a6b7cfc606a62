"""Rows of values as a table to read: headers in words, and the same digits down each column."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from raypath.store.dataset import AREA_FACT

_WORDS = re.compile(
    r"accuracy|annotations|between|class|cohort|columns|confidence|control|cores|correction|crops|decision|dice"
    r"|ensemble|first|flow|fold|label|message|missed|missing|networks|orientation|patient|picture|placement|positive"
    r"|precision|predicted|present|reader|reason|recall|regions|result|right|rows|score|second|sensitivity|significant"
    r"|slides?|specificity|state|status|tiles|trial|truth|uncertain|false_regions|positive_slides"
    r"|(validation|train|shapes|share)_\w+"
)
_HEADERS = {
    "area_mm2": "Area (mm²)",
    "assumed_mpp": "Assumed (µm/px)",
    "auc": "AUC",
    "auc interval": "AUC, 95% interval",
    "auc_unfiltered": "AUC, all regions",
    "cells_found": "Cells found",
    "core_id": "Core",
    "cores_off_the_map": "Cores off the map",
    "cores_scored": "Cores scored",
    "cutoff": "Cut-off",
    "decided": "Share decided",
    "diameter_mm": "Core diameter (mm)",
    "dice interval": "Dice, 95% interval",
    "f1": "F1",
    "fn": "False negatives",
    "fp": "False positives",
    "model_fold": "Fold",
    "needs_review": "Needs review",
    "overlap_mm2": "Overlap (mm²)",
    "patient_id": "Patient",
    "positions_without_core": "Positions without a core",
    "predicted_mm2": "Predicted (mm²)",
    "score_unfiltered": "Score, all regions",
    "single_mean": "Single networks, mean",
    "single_sd": "Single networks, SD",
    "slide_id": "Slide",
    "slide_mpp": "Scan (µm/px)",
    "stains_found": "Stains found",
    "tissue_mm2": "Tissue (mm²)",
    "tn": "True negatives",
    "tp": "True positives",
    "train_loss": "Training loss",
    "true_mm2": "Annotated (mm²)",
    "validation_dice": "Dice on validation crops",
}
_MOST_DECIMALS = 3
_LONGEST_NAME = 45  # characters. A column with longer texts is prose, which wraps
_FIGURES = re.compile(r"[\d.,]+(( ± |–|/| of )[\d.,]+( \(\d+%\))?)?")


@dataclass(frozen=True)
class Column:
    header: str
    style: str
    cells: Sequence[str]


def table(rows: Sequence[Mapping[str, Any]]) -> list[Column]:
    """A column that is empty throughout is left out, and `message` comes last."""
    keys = dict.fromkeys(chain.from_iterable(rows))
    columns: list[Column] = []
    for key in sorted(keys, key=lambda key: key == "message"):
        values = [row.get(key) for row in rows]
        is_setting = "." in key
        decimals = None if is_setting else _decimals(values)
        cells = [_cell(value, decimals) for value in values]
        if any(cells):
            columns.append(Column(header(key), _style(key, values, cells, first=not columns), cells))
    return columns


def _decimals(values: Sequence[Any]) -> int:
    """So many that the largest value shows four digits."""
    sizes = [abs(value) for value in values if isinstance(value, float) and math.isfinite(value)]
    largest = max(sizes, default=0)
    further_digits = sum(largest >= limit for limit in (10, 100, 1000))
    return _MOST_DECIMALS - further_digits


def header(key: str) -> str:
    """Our own keys in words. Any other is the name of a class or a setting, and stays as it is."""
    if key in _HEADERS:
        return _HEADERS[key]
    if key.startswith(AREA_FACT):
        return f"{key.removeprefix(AREA_FACT)} (mm²)"
    if key.startswith("v_alpha"):
        return f"V at α = {key.removeprefix('v_alpha')}"
    if _WORDS.fullmatch(key):
        return key.replace("_", " ").capitalize().replace(" dice", " Dice")
    return key[0].upper() + key[1:] if re.match(r"[a-z]{2,},? ", key) else key


def _style(key: str, values: Sequence[Any], cells: Sequence[str], first: bool) -> str:
    if key == "correction":
        return "code"
    pairs = zip(values, cells, strict=True)
    numbers = all(not cell or isinstance(value, float) or _FIGURES.fullmatch(cell) for value, cell in pairs)
    if numbers and not first and not key.endswith("_id"):
        return "number"
    return "prose" if max(map(len, cells)) > _LONGEST_NAME else "name"


def _cell(value: Any, decimals: int | None) -> str:
    """Without `decimals`, as for a recipe's setting, a number is not rounded."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        if decimals is None:
            return f"{value:g}"
        if 0 < abs(value) < 0.001 and decimals == _MOST_DECIMALS:  # it would read as 0
            return f"{value:.1e}"
        return f"{value:,.{decimals}f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else str(value)
