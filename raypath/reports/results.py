"""Reports of `run train`, `run predict` and `run evaluate` on cores."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby, islice
from typing import Any

from raypath.reports import plots
from raypath.reports.colours import class_colours
from raypath.reports.datasets import MAX_OVERLAYS
from raypath.reports.page import Picture, Report, Section
from raypath.store.shards import Record
from raypath.words import count

Metrics = Mapping[str, Any]


def prediction_report(cores: Sequence[Record], classes: Sequence[str], more: Sequence[Section] = ()) -> Report:
    classified = [core for core in cores if core["predicted"]]
    counts = Counter(core["predicted"] for core in classified)
    flagged = [core for core in classified if core["needs_review"]]
    shares = ", ".join(f"{counts[name]:,} {name}" for name in classes)
    finding = f"{count(len(classified), 'core')} classified: {shares}. Flagged for review: {len(flagged):,}."
    colours = class_colours(classes)
    slides = ((key, list(group)) for key, group in groupby(cores, lambda core: core["slide_id"]))
    arrays = islice(((key, group) for key, group in slides if len(group) > 1), MAX_OVERLAYS)
    maps = [Picture(plots.core_map(group, colours), key) for key, group in arrays]
    bars = plots.bars({name: counts[name] for name in classes}, "Cores", colours)
    columns = ("core_id", "patient_id", "predicted", "decision", "reason")
    sections = [
        Section("Predicted class of each core", "A cross marks a core to review.", maps, legend=colours),
        Section("Classes", pictures=[Picture(bars, "Cores by predicted class.", "classes")]),
        Section("Cores to review", rows=[{name: core[name] for name in columns} for core in flagged]),
    ]
    return Report("Predictions", finding, [*sections, *more])


def training_report(metrics: Metrics, trials: Sequence[Metrics], selected: bool) -> Report:
    whose = "validation patients, who also chose the model" if selected else "held-out patients"
    finding = f"Trained {count(len(trials), 'network')}. {_headline(metrics)} of {whose}."
    histories = {trial["name"]: trial["history"] for trial in trials if len(trial["history"]) > 1}
    pictures = [
        Picture(
            plots.curves(
                {name: (range(1, len(steps) + 1), [step[key] for step in steps]) for name, steps in histories.items()},
                "Step",
                label,
            ),
            f"{label} of each trial.",
            key,
        )
        for key, label in (("train_loss", "Training loss"), ("validation_loss", "Validation loss"))
        if histories
    ]
    rows = [{"trial": trial["name"], **trial["scores"]} for trial in trials]
    return Report("Training", finding, [*_scores(metrics), Section("Trials", pictures=pictures, rows=rows)])


def evaluation_report(metrics: Metrics) -> Report:
    return Report("Evaluation", f"{_headline(metrics)}.", _scores(metrics))


def _headline(metrics: Metrics) -> str:
    return (
        f"Balanced accuracy {metrics['balanced_accuracy']:.3f} and accuracy {metrics['accuracy']:.3f} "
        f"on {count(metrics['cores'], 'core')}"
    )


def _scores(metrics: Metrics) -> list[Section]:
    matrix = plots.confusion(metrics["confusion"]["counts"], metrics["confusion"]["classes"])
    pictures = [Picture(matrix, "Cores by true and predicted class, shaded by the share of each row.", "confusion")]
    # Where each image is a slide, accuracy by patient says more.
    by = "patients" if len(metrics["slides"]) == metrics["cores"] and metrics["patients"] else "slides"
    accuracies = {name: group["accuracy"] for name, group in metrics[by].items()}
    if accuracies:
        pictures.append(
            Picture(plots.bars(accuracies, "Accuracy"), f"Accuracy of each of the {by}.", f"accuracy_by_{by}")
        )
    rows = [{"class": name, **scores} for name, scores in [*metrics["classes"].items(), ("mean", metrics["macro"])]]
    text = "A class's accuracy is that of the class against the rest."
    if (decided := metrics.get("decided")) and decided["cores"]:
        text += (
            f" {decided['coverage']:.1%} of cores have a decision, and {decided['accuracy']:.1%} of those are right."
        )
    groups = [{by[:-1]: name, **group} for name, group in metrics[by].items()]
    return [
        Section("Scores", text, pictures, rows),
        Section(by.capitalize(), rows=sorted(groups, key=lambda group: group["accuracy"])),
    ]
