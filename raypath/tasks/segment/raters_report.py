"""The model beside raters, as in Figure 5 of Ambrosini et al. 2020."""

from collections.abc import Mapping

from raypath.drawing.calls import cutoff_text
from raypath.reports import plots
from raypath.reports.page import Picture, Section
from raypath.tasks.segment.agreement import SHARE_STEPS, Agreement
from raypath.words import count

CUTOFF_NAMES = {
    "sensitivity_highest": "highest sensitivity",
    "sensitivity_95": "95% sensitivity",
    "sensitivity_85": "85% sensitivity",
    "dice": "Dice",
    "stored": "stored cut-off",
}
_SHARES = ["0", *(f"≤{100 * step // SHARE_STEPS}" for step in range(1, SHARE_STEPS + 1))]


def raters_finding(agreement: Agreement) -> str:
    """The headline's sentence, with the range of the model's κ over its cut-offs."""
    kappas = [at_cutoff.kappa for at_cutoff in agreement.model.values() if at_cutoff.kappa is not None]
    span = "undefined"
    if kappas:
        lowest = f"{min(kappas):.2f}"
        highest = f"{max(kappas):.2f}"
        span = lowest if lowest == highest else f"{lowest} to {highest}"
    between_raters = "" if agreement.kappa is None else f", and {agreement.kappa:.2f} between raters"
    whom = f"the model and {count(len(agreement.raters), 'rater')}"
    return f"On {count(agreement.regions, 'region')}, mean κ is {span} between {whom}{between_raters}."


def raters_section(agreement: Agreement, target: str) -> Section:
    model = {_cutoff_label(name, at_cutoff.cutoff): at_cutoff for name, at_cutoff in agreement.model.items()}
    called = {label: at_cutoff.called for label, at_cutoff in model.items()}
    not_called = {label: at_cutoff.not_called for label, at_cutoff in model.items()}
    pictures = [
        _bars(called, "calls", target, "raters_called"),
        _bars(not_called, "does not call", target, "raters_not_called"),
    ]
    rows = [{"between": "pairs of raters", "mean κ": agreement.kappa}]
    for label, at_cutoff in model.items():
        rows.append({"between": f"model and raters, {label}", "mean κ": at_cutoff.kappa})
    text = (
        "The model calls a region if any cell in its outline reaches the cut-off. "
        "Cut-offs come from the FROC of the validation slides, which is in the report of the training."
    )
    return Section("Raters", text, pictures, rows, table_first=True)


def _cutoff_label(name: str, cutoff: float | None) -> str:
    return CUTOFF_NAMES[name] if cutoff is None else f"{CUTOFF_NAMES[name]} ({cutoff_text(cutoff)})"


def _bars(counts: Mapping[str, list[int]], verb: str, target: str, name: str) -> Picture:
    chart = plots.grouped_bars(counts, _SHARES, f"Raters who call it {target} (%)", f"Regions that the model {verb}")
    return Picture(chart, f"Regions that the model {verb} {target}, at each cut-off.", name, anonymous=True)
