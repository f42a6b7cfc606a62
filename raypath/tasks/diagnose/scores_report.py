"""What the reports of `train` and `evaluate` say of the scores of diagnosed slides."""

from collections.abc import Mapping, Sequence

from raypath.drawing.colours import class_colours
from raypath.evaluation.matching import LabelledCore
from raypath.evaluation.roc import roc_axes
from raypath.reports import plots
from raypath.reports.comparison import interval_text, with_interval
from raypath.reports.page import Picture, Section
from raypath.tasks.diagnose.scores import KAPPA, DiagnosisScores
from raypath.words import count, listed

PLOTS = ("roc", "confusion")
_NAMES = {"auc": "AUC", KAPPA: "quadratic κ", "balanced_accuracy": "balanced accuracy"}


def headline(scores: DiagnosisScores) -> str:
    values = {key: scores.overall.get(key) for key in _NAMES}
    parts = [
        f"{_NAMES[key]} {with_interval(value, scores.intervals, key)}"
        for key, value in values.items()
        if value is not None
    ]
    text = f"{listed(parts)} on {count(scores.slides, 'slide')}"
    return text[0].upper() + text[1:]


def scores_section(scores: DiagnosisScores) -> Section:
    classes = list(scores.classes)
    colours = class_colours(classes)
    drawn = classes[1:] if len(classes) == 2 else classes  # of two, the curves mirror each other
    lines = [
        plots.Line(name, *roc_axes(curve), colours[name])
        for name, curve in scores.curves.items()
        if curve and name in drawn
    ]
    pictures = [Picture(plots.roc(lines, []), "Each class against the rest.", "roc", anonymous=True)] if lines else []
    caption = "Slides by true and predicted class, shaded by the share of each row."
    pictures.append(Picture(plots.confusion(scores.confusion, classes), caption, "confusion", anonymous=True))
    rows = []
    for name, own in scores.classes.items():
        intervals = {
            f"{words}, 95% interval": interval_text(scores.intervals, (name, key))
            for key, words in (("auc", "AUC"), ("recall", "recall"))
        }
        rows.append({"class": name, **own, **intervals})
    return Section("Scores", pictures=pictures, rows=rows, table_first=True)


def errors_section(slides: Sequence[LabelledCore]) -> Section:
    wrong = sorted((slide for slide in slides if not slide.is_right), key=lambda slide: -(slide.confidence or 0))
    columns = ("slide_id", "patient_id", "label", "predicted", "confidence", "reason")
    text = "The most confident errors come first. Check their labels too."
    return Section("Errors", text, rows=[{name: slide.row[name] for name in columns} for slide in wrong])


def summaries_section(title: str, heading: str, results: Mapping[str, DiagnosisScores]) -> Section:
    """A row for each result or cohort, whose name stands under `heading`."""
    rows = [
        {
            heading: name,
            "slides": scores.slides,
            **scores.overall,
            "auc interval": interval_text(scores.intervals, "auc"),
        }
        for name, scores in results.items()
    ]
    return Section(title, rows=rows)
