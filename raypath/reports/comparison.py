"""What the reports of every task say of intervals, of optimism, and of paired tests between results."""

from collections.abc import Mapping
from typing import Any

from raypath.reports.page import Section
from raypath.reports.trials import TUNED
from raypath.words import count

Metrics = Mapping[str, Any]


def interval(metrics: Metrics, key: str) -> str:
    """Empty where every draw gave the same score, which shows that errors are too few, not that there are none."""
    low, high = metrics.get("intervals", {}).get(key) or (0, 0)
    return f"{low:.3f}–{high:.3f}" if low < high else ""


def optimism(metrics: Metrics, noun: str, tuned: bool) -> list[str]:
    """The sentences of a headline that say where the labels which judge a model have also helped to make it."""
    sentences = [TUNED] if tuned else []
    if selected := metrics["used_for_selection"]:
        sentences.insert(0, f"{count(selected, noun)} also chose the model.")
    return sentences


def paired_table(tests: Metrics) -> list[dict[str, Any]]:
    """table2.csv, after Table 2 of Nguyen et al. 2021."""
    return [
        {"first": pair["first"], "second": pair["second"]}
        | {f"p_{name}": value for name, value in pair["p"].items()}
        | {"significant": ", ".join(name for name, value in pair["p"].items() if value < tests["alpha"])}
        for pair in tests["pairs"]
    ]


def paired_section(tests: Metrics, measures: str) -> Section:
    """`measures` says in words what was compared."""
    text = (
        f"Two-sided Wilcoxon signed-rank tests over {tests['over'].removesuffix('_id')}s, of {measures}. "
        f"With Bonferroni's correction, a p-value under {tests['alpha']:.3g} is significant."
    )
    rows = [{key.replace("p_", "p, ", 1): value for key, value in row.items()} for row in paired_table(tests)]
    return Section("Paired tests", text, rows=rows)
