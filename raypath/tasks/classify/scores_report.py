"""Reports of a classifier's `run train` and `run evaluate`, with the tables and figures of Nguyen et al. 2021."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raypath.reports import plots
from raypath.reports.comparison import interval, optimism, paired_section
from raypath.reports.datasets import thumbnail
from raypath.reports.failures import failure_words
from raypath.reports.page import Picture, Report, Section
from raypath.reports.trials import TUNED, Trial, trials_section
from raypath.words import count

Metrics = Mapping[str, Any]
# By true and predicted class: ids with an image, or with an image and its mpp.
Examples = Mapping[tuple[str, str], Sequence[tuple[str, np.ndarray | tuple[np.ndarray, float]]]]

_COUNTS, _SCORES = ("tp", "fp", "tn", "fn"), ("recall", "precision", "f1", "accuracy")


def training_report(
    metrics: Metrics, flows: Mapping[str, Metrics], trials: Sequence[Trial], whose: str, tuned: bool
) -> Report:
    sentences = [
        f"{_headline(metrics)} of {whose}.",
        TUNED if tuned else "",
        f"Trained {count(len(trials), 'network')}.",
    ]
    sections = [_scores(metrics), Section("Flows", rows=_summaries(flows, "flow")), trials_section(trials)]
    return Report("Training", " ".join(filter(None, sentences)), [*sections, _groups(metrics)])


def evaluation_report(metrics: Metrics, examples: Examples, tuned: bool) -> Report:
    results = metrics.get("results", {})
    finding = f"{next(iter(results))}: " if results else ""
    sections = [_scores(metrics), *(_comparison(results, metrics["paired_tests"]) if results else [])]
    sections += [Section("Cohorts", rows=_summaries(metrics["cohorts"], "cohort")), _groups(metrics)]
    for (true, predicted), images in examples.items():
        title = f"Right: {true}" if true == predicted else f"Wrong: {true} predicted as {predicted}"
        pictures = [
            thumbnail(one[0], name, one[1]) if isinstance(one, tuple) else thumbnail(one, name) for name, one in images
        ]
        sections.append(Section(title, pictures=pictures, small=True))
    sentences = [f"{finding}{_headline(metrics)}.", *optimism(metrics, "core", tuned), failure_words(metrics)]
    return Report("Evaluation", " ".join(filter(None, sentences)), sections)


def table_1(results: Mapping[str, Metrics]) -> list[dict[str, Any]]:
    """Each class against the rest, and then all: counts summed and scores averaged. Cohorts follow the whole."""
    rows = []
    cohorts = sorted({cohort for metrics in results.values() for cohort in metrics["cohorts"]})
    for cohort in ["", *cohorts]:
        scored = {
            name: found for name, one in results.items() if (found := one["cohorts"].get(cohort) if cohort else one)
        }
        for label in dict.fromkeys(label for one in scored.values() for label in one["classes"]):
            for name in (name for name, one in scored.items() if label in one["classes"]):
                values = {key: scored[name]["classes"][label][key] for key in (*_COUNTS, *_SCORES)}
                rows.append({"cohort": cohort, "class": label, "result": name, **values})
        for name, one in scored.items():
            counts = {key: sum(values[key] for values in one["classes"].values()) for key in _COUNTS}
            rows.append({"cohort": cohort, "class": "overall", "result": name, **counts, **one["macro"]})
    return rows if cohorts else [{key: value for key, value in row.items() if key != "cohort"} for row in rows]


def _headline(metrics: Metrics) -> str:
    within = f" (95% interval {between})" if (between := interval(metrics, "balanced_accuracy")) else ""
    return (
        f"Balanced accuracy {metrics['balanced_accuracy']:.3f}{within} and accuracy {metrics['accuracy']:.3f} "
        f"on {count(metrics['cores'], 'core')}"
    )


def _summaries(results: Mapping[str, Metrics], what: str) -> list[dict[str, Any]]:
    rows = []
    for name, one in results.items():
        each = [group["accuracy"] for group in one[_unit(one)].values()] or [one["accuracy"]]
        row = {what: name, "cores": one["cores"], "balanced accuracy": one["balanced_accuracy"]}
        row |= {"95% interval": interval(one, "balanced_accuracy")} if "intervals" in one else {}
        row |= {
            "accuracy": one["accuracy"],
            f"mean ± SD over {_unit(one)}": f"{np.mean(each):.3f} ± {np.std(each):.3f}",
        }
        rows.append(row | ({"decided": one["decided"]["coverage"]} if "decided" in one else {}))
    return rows


def _unit(metrics: Metrics) -> str:
    """Where each image is a slide, accuracy by patient says more."""
    return "patients" if len(metrics["slides"]) in (0, metrics["cores"]) and metrics["patients"] else "slides"


def _scores(metrics: Metrics) -> Section:
    matrix = plots.confusion(metrics["confusion"]["counts"], metrics["confusion"]["classes"])
    pictures = [
        Picture(
            matrix, "Cores by true and predicted class, shaded by the share of each row.", "confusion", anonymous=True
        )
    ]
    by = _unit(metrics)
    if accuracies := {name: group["accuracy"] for name, group in metrics[by].items()}:
        chart = plots.bars(accuracies, "Accuracy", by.capitalize(), shares=True)
        pictures.append(Picture(chart, f"Accuracy by {by[:-1]}.", f"accuracy_by_{by}"))
    curves = {name: one.get("coverage_curve") for name, one in metrics.get("results", {"all": metrics}).items()}
    lines = [
        plots.Line(name, [point["coverage"] for point in curve], [point["accuracy"] for point in curve])
        for name, curve in curves.items()
        if curve
    ]
    if lines:
        caption = "The accuracy of the most confident cores, by their share of all."
        pictures.append(Picture(plots.coverage(lines), caption, "coverage", anonymous=True))
    rows = [{"class": name, **scores} for name, scores in [*metrics["classes"].items(), ("mean", metrics["macro"])]]
    for row in rows:
        if bounds := metrics.get("intervals", {}).get("classes", {}).get(row["class"]):
            row |= {f"{key}, 95% interval": interval({"intervals": bounds}, key) for key in ("recall", "precision")}
    text = "A class's accuracy is that of the class against the rest."
    if (decided := metrics.get("decided")) and decided["cores"]:
        text += (
            f" {decided['coverage']:.1%} of cores have a decision, and {decided['accuracy']:.1%} of those are right."
        )
    if flagged := metrics.get("flagged"):
        text += f" {flagged['share']:.1%} are flagged, and {flagged['right_or_flagged']:.1%} are right or flagged."
    return Section("Scores", text, pictures, rows, table_first=True)


def _groups(metrics: Metrics) -> Section:
    by = _unit(metrics)
    rows = [{by[:-1]: name, **group} for name, group in metrics[by].items()]
    return Section(by.capitalize(), rows=sorted(rows, key=lambda row: row["accuracy"]))


def _comparison(results: Mapping[str, Metrics], tests: Metrics) -> list[Section]:
    by = _unit(next(iter(results.values())))
    pictures = []
    for what, label in (("accuracy", "Accuracy"), ("uncertain", "Uncertain cores")):
        series = {name: {key: group[what] for key, group in one[by].items()} for name, one in results.items()}
        chart = plots.dots(series, by[:-1].capitalize(), label, shares=what == "accuracy")
        pictures.append(Picture(chart, f"{label} of each result, by {by[:-1]}.", f"{what}_by_result"))
    return [
        Section("Results compared", pictures=pictures, rows=_summaries(results, "result"), table_first=True),
        Section("Each class against the rest", rows=table_1(results)),
        paired_section(tests, "the cores right in each class and of the uncertain cores"),
    ]
