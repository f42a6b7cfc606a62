"""The report of `run distill`."""

from collections.abc import Mapping, Sequence
from typing import Any

from raypath.reports.evaluation import trials_section
from raypath.reports.page import Report
from raypath.words import count


def distilling_report(agreement: float, members: int, trials: Sequence[Mapping[str, Any]], segments: bool) -> Report:
    how = f"their masks agree to a Dice of {agreement:.3f}" if segments else f"they agree on {agreement:.1%} of cores"
    finding = f"Distilled {count(members, 'member')} into one network. On the quarter of patients held back, {how}."
    return Report("Distillation", finding, [trials_section(trials)])
