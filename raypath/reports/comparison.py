"""What the reports of every task say of intervals, of optimism, and of paired tests between results."""

from collections.abc import Mapping, Sequence
from typing import Any

from raypath.evaluation.paired import PairedTests
from raypath.evaluation.statistics import Intervals, ScoreName
from raypath.reports.page import Section
from raypath.reports.trials import TUNED
from raypath.words import count


def interval_text(intervals: Intervals | None, score: ScoreName) -> str:
    """Such as `0.812–0.904`, and empty where the score has no interval.

    It is empty too where every draw gave the same score: that shows that errors are too few, not that there are none.
    """
    interval = intervals.of(score) if intervals else None
    if interval is None or interval.low >= interval.high:
        return ""
    between = " to " if interval.low < 0 else "–"  # a dash would run into a minus sign
    return f"{interval.low:.3f}{between}{interval.high:.3f}"


def with_interval(value: float, intervals: Intervals | None, score: ScoreName) -> str:
    """A score for a headline, such as `0.860 (95% interval 0.812–0.904)`."""
    between = interval_text(intervals, score)
    return f"{value:.3f} (95% interval {between})" if between else f"{value:.3f}"


def optimism(used_for_selection: int, noun: str, tuned: bool) -> list[str]:
    """The sentences of a headline that say where the labels which judge a model have also helped to make it."""
    sentences = []
    if used_for_selection:
        sentences.append(f"{count(used_for_selection, noun)} also chose the model.")
    if tuned:
        sentences.append(TUNED)
    return sentences


def notes_of_results(notes: Mapping[str, Sequence[str]]) -> list[str]:
    """From each result's notes, by its name. One that does not hold for all of them names its result."""
    first = next(iter(notes.values()))
    shared = [note for note in first if all(note in own for own in notes.values())]
    return shared + [f"{note} (In {name}.)" for name, own in notes.items() for note in own if note not in shared]


def paired_table(tests: PairedTests, prefix: str = "p_") -> list[dict[str, Any]]:
    """table2.csv, after Table 2 of Nguyen et al. 2021. A column of p-values is `prefix` and the measure's name."""
    rows = []
    for pair in tests.pairs:
        p_values = {f"{prefix}{measure}": p for measure, p in pair.p.items()}
        significant = ", ".join(measure for measure, p in pair.p.items() if p < tests.alpha)
        rows.append({"first": pair.first, "second": pair.second, **p_values, "significant": significant})
    return rows


def paired_section(tests: PairedTests, measures: str) -> Section:
    """`measures` says in words what was compared."""
    text = (
        f"Two-sided Wilcoxon signed-rank tests over {tests.over.noun}s, of {measures}. "
        f"With Bonferroni's correction, a p-value under {tests.alpha:.3g} is significant."
    )
    return Section("Paired tests", text, rows=paired_table(tests, prefix="p, "))
