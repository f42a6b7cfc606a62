"""The model beside raters, as in Figure 5 of Ambrosini et al. 2020."""

from collections.abc import Mapping
from typing import Any

from raypath.reports import plots
from raypath.reports.calls import cutoff_text
from raypath.reports.page import Picture, Section
from raypath.words import count

CUTOFF_NAMES = {
    "sensitivity_highest": "highest sensitivity",
    "sensitivity_95": "95% sensitivity",
    "sensitivity_85": "85% sensitivity",
    "dice": "best Dice",
    "stored": "stored cut-off",
}
_SHARES = ["0", *(f"≤{10 * tenth}" for tenth in range(1, 11))]


def raters_finding(scores: Mapping[str, Any]) -> str:
    kappas = [one["kappa"] for one in scores["model"].values() if one["kappa"] is not None]
    span = " to ".join(dict.fromkeys(f"{kappa:.2f}" for kappa in (min(kappas), max(kappas)))) if kappas else "undefined"
    between = "" if scores["kappa"] is None else f", and {scores['kappa']:.2f} between raters"
    whom = f"the model and {count(len(scores['raters']), 'rater')}"
    return f"On {count(scores['regions'], 'region')}, mean κ is {span} between {whom}{between}."


def raters_section(scores: Mapping[str, Any], target: str) -> Section:
    model = {
        CUTOFF_NAMES[name] + ("" if one["cutoff"] is None else f" ({cutoff_text(one['cutoff'])})"): one
        for name, one in scores["model"].items()
    }
    pictures = []
    for key, verb in (("called", "calls"), ("not_called", "does not call")):
        series = {name: one[key] for name, one in model.items()}
        chart = plots.grouped_bars(
            series, _SHARES, f"Raters who call it {target} (%)", f"Regions that the model {verb}"
        )
        pictures.append(
            Picture(chart, f"Regions that the model {verb} {target}, at each cut-off.", f"raters_{key}", anonymous=True)
        )
    rows = [{"between": "pairs of raters", "mean κ": scores["kappa"]}]
    rows += [{"between": f"model and raters, {name}", "mean κ": one["kappa"]} for name, one in model.items()]
    text = (
        "The model calls a region if any cell in its outline reaches the cut-off. "
        "Cut-offs come from the FROC of the validation slides, which is in the report of the training."
    )
    return Section("Raters", text, pictures, rows, table_first=True)
