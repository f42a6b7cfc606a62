"""Rows of values as a table to read: headers in words, and the same digits down each column."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raypath.store.dataset import AREA_FACT

_WORDS = re.compile(
    r"accuracy|annotations|between|class|cohort|columns|confidence|control|cores|correction|crops|decision|dice"
    r"|ensemble|first|flow|fold|message|missed|missing|networks|orientation|patient|picture|placement|positive"
    r"|precision|predicted|present|reader|reason|recall|regions|result|right|rows|score|second|sensitivity|significant"
    r"|slides?|specificity|state|status|tiles|trial|truth|uncertain|false_regions|positive_slides"
    r"|(validation|train|shapes)_\w+"
)
_HEADERS = {
    **{"slide_id": "Slide", "patient_id": "Patient", "core_id": "Core", "needs_review": "Needs review"},
    **{"tp": "True positives", "fp": "False positives", "tn": "True negatives", "fn": "False negatives", "f1": "F1"},
    **{"slide_mpp": "Scan (µm/px)", "assumed_mpp": "Assumed (µm/px)", "diameter_mm": "Core diameter (mm)"},
    **{"tissue_mm2": "Tissue (mm²)", "area_mm2": "Area (mm²)", "overlap_mm2": "Overlap (mm²)"},
    **{"true_mm2": "Annotated (mm²)", "predicted_mm2": "Predicted (mm²)", "decided": "Share decided"},
    **{"auc": "AUC", "auc_unfiltered": "AUC, all regions", "score_unfiltered": "Score, all regions"},
    **{"auc interval": "AUC, 95% interval", "dice interval": "Dice, 95% interval", "cutoff": "Cut-off"},
    **{"single_mean": "Single networks, mean", "single_sd": "Single networks, SD", "train_loss": "Training loss"},
    **{"validation_dice": "Dice on validation crops", "model_fold": "Fold"},
    **{"cores_off_the_map": "Cores off the map", "positions_without_core": "Positions without a core"},
}
_FIGURES = re.compile(r"[\d.,]+(( ± |–|/| of )[\d.,]+( \(\d+%\))?)?")


@dataclass(frozen=True)
class Column:
    header: str
    style: str
    cells: Sequence[str]


def table(rows: Sequence[Mapping[str, Any]]) -> list[Column]:
    """A column that is empty throughout is left out."""
    columns: list[Column] = []
    for key in sorted(dict.fromkeys(key for row in rows for key in row), key=lambda key: key == "message"):
        values = [row.get(key) for row in rows]
        largest = max((abs(value) for value in values if isinstance(value, float) and math.isfinite(value)), default=0)
        decimals = 3 - sum(largest >= limit for limit in (10, 100, 1000))
        if any(cells := [_cell(value, None if "." in key else decimals) for value in values]):
            columns.append(Column(header(key), _style(key, values, cells, first=not columns), cells))
    return columns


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
    return "prose" if max(map(len, cells)) > 45 else "name"


def _cell(value: Any, decimals: int | None) -> str:
    """Without `decimals`, as for a recipe's setting, a number is not rounded."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        if decimals is None:
            return f"{value:g}"
        return f"{value:.1e}" if 0 < abs(value) < 0.001 and decimals == 3 else f"{value:,.{decimals}f}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
