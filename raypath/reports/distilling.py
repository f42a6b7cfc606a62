"""The report of `run distill`."""

from collections.abc import Mapping, Sequence
from typing import Any

from raypath.reports.page import Report
from raypath.reports.trials import Trial, trials_section
from raypath.words import count


def distilling_report(metrics: Mapping[str, Any], trials: Sequence[Trial], how: str) -> Report:
    """`how` says in the task's words how well the two agree."""
    finding = (
        f"Distilled {count(metrics['teacher_members'], 'member')} into one network. "
        f"On the quarter of patients held back, which also chose its epoch, {how}."
    )
    return Report("Distillation", finding, [trials_section(trials)])
