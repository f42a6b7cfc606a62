"""What the report of `evaluate` says of markers."""

from collections.abc import Iterator, Mapping, Sequence

from raypath.evaluation.agreement import ICC_FORM
from raypath.recipes.schema import Recipe
from raypath.reports import plots
from raypath.reports.agreement import bland_altman
from raypath.reports.comparison import interval_text, with_interval
from raypath.reports.methods import INTERVALS, Run
from raypath.reports.page import Picture, Section
from raypath.tasks.ihc.evaluation_scales import Scale
from raypath.tasks.ihc.evaluation_scores import BANDS, GRADE_SHARE, Agreement, category_names
from raypath.words import listed

PLOTS = r"(bland_altman|confusion)(-\d+)?"
_IN_HEADLINE = 3  # comparisons
_FIGURES = {
    "icc": "ICC(2,1)",
    "weighted_kappa": "Quadratic κ",
    "linear_kappa": "Linear κ",
    "spearman": "Spearman's ρ",
    "bias": "Mean difference",
    "lower_limit": "Lower limit of agreement",
    "upper_limit": "Upper limit of agreement",
}
_AGAINST = {
    Scale.H_SCORE: "raypath's H-score",
    Scale.PERCENT: "raypath's positive share",
    Scale.GRADE: "raypath's grade from 0 to 3+",
    Scale.COMPOSITE: "raypath's H-score, by rank only",
}
_HOW = {
    Scale.H_SCORE: f"For κ, H-scores were cut above {listed(BANDS[Scale.H_SCORE])}.",
    Scale.PERCENT: f"For κ, positive shares were cut above {listed(BANDS[Scale.PERCENT])}%.",
    Scale.GRADE: f"raypath's grade was the highest that at least {GRADE_SHARE:.0%} of cells reached, and Spearman's ρ "
    "was of its H-score.",
    Scale.COMPOSITE: "Composite scores are on another scale than the H-score, so only ranks were compared.",
}


def headline(agreements: Sequence[Agreement]) -> str:
    sentences = [_finding(agreement) for agreement in agreements[:_IN_HEADLINE]]
    if len(agreements) > _IN_HEADLINE:
        sentences.append(f"The report has all {len(agreements)} comparisons.")
    return " ".join(sentences)


def _finding(agreement: Agreement) -> str:
    comparison, estimates = agreement.comparison, agreement.estimates
    names = {"icc": "ICC", "weighted_kappa": "quadratic κ", "bias": "mean difference"}
    if not agreement.is_on_one_scale:
        names = {"spearman": "Spearman's ρ"}
    parts = []
    for key, words in names.items():
        value = estimates.values[key]
        parts.append(f"no {words}" if value is None else f"{words} {with_interval(value, estimates.intervals, key)}")
    samples = comparison.level.counted(len(comparison.pairs))
    return f"{comparison.name} against {_AGAINST[comparison.scale]}, on {samples}: {listed(parts)}."


def agreement_section(agreement: Agreement, number: int) -> Section:
    """`number` counts from 1, and names the plots' files."""
    comparison, estimates = agreement.comparison, agreement.estimates
    rows = [
        {"measure": words, "value": estimates.values[key], "95% interval": interval_text(estimates.intervals, key)}
        for key, words in _FIGURES.items()
        if key in estimates.values
    ]
    text = f"Against {_AGAINST[comparison.scale]}, by {comparison.level}. {_HOW[comparison.scale]}"
    pictures = _pictures(agreement, f"-{number}" if number > 1 else "") if agreement.is_on_one_scale else []
    return Section(f"Agreement: {comparison.name}", text, pictures, rows, table_first=True)


def _pictures(agreement: Agreement, suffix: str) -> list[Picture]:
    scale = agreement.comparison.scale
    differences = bland_altman(
        agreement.ours, agreement.theirs, agreement.estimates, scale.words, "raypath less pathologist"
    )
    caption = "Bland–Altman plot. Bands are 95% intervals, and a larger dot stands for several equal pairs."
    table = plots.confusion(agreement.confusion(), category_names(scale), ("Pathologist", "raypath"))
    return [
        Picture(differences, caption, f"bland_altman{suffix}", anonymous=True),
        Picture(table, "The categories that κ compares.", f"confusion{suffix}", anonymous=True),
    ]


def results_section(results: Mapping[str, Sequence[Agreement]]) -> Section:
    rows = [
        {"result": name, "comparison": agreement.comparison.name, "pairs": len(agreement.ours)}
        | {words: agreement.estimates.values.get(key) for key, words in _FIGURES.items()}
        for name, agreements in results.items()
        for agreement in agreements
    ]
    return Section("Results compared", rows=rows)


def methods(run: Run, recipe: Recipe) -> Iterator[str]:
    yield (
        f"Marker scores were compared with a pathologist's by {ICC_FORM}; by Cohen's κ with quadratic weights; and by "
        "limits of agreement at 1.96 standard deviations from the mean difference."
    )
    yield from (_HOW[Scale(scale)] for scale in run["scales"])
    yield INTERVALS
