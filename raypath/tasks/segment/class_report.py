"""What a report says of a segmenter's classes, and of the share and the diameter that a pathologist reports."""

from dataclasses import asdict

from raypath.reports.agreement import bland_altman
from raypath.reports.comparison import interval_text
from raypath.reports.page import Picture, Section
from raypath.tasks.segment.class_summary import ClassSummary

MEASURE_TITLES = {"share_of_tumor": "Share of tumour", "largest_mm": "Largest diameter (mm)"}


def class_sections(summary: ClassSummary) -> list[Section]:
    """With only the target, its Dice stands among the scores already."""
    rows = [{"class": name, **asdict(totals)} for name, totals in summary.classes.items()]
    text = "Pooled over the slides with an annotation file. A class that nobody has outlined has no Dice."
    classes = Section("Classes", text, rows=rows) if len(rows) > 1 else Section("Classes")
    return [classes, _agreement_section(summary)]


def _agreement_section(summary: ClassSummary) -> Section:
    rows, pictures = [], []
    for measure, agreement in summary.agreements.items():
        title, figures, estimates = MEASURE_TITLES[measure], agreement.figures, agreement.estimates
        row = {
            "measure": title,
            "slides": figures["slides"],
            "mean error": figures["mean_absolute_error"],
            "largest error": figures["largest_error"],
            "ICC(2,1)": figures["icc"],
            "ICC, 95% interval": interval_text(estimates.intervals, "icc"),
        }
        rows.append(row)
        chart = bland_altman(agreement.predicted, agreement.true, estimates, title, "Model less outlines")
        pictures.append(Picture(chart, f"{title}: Bland–Altman plot of the slides.", measure, anonymous=True))
    text = (
        "The model against the outlines. Shares are compared where tumour is outlined, and diameters where either has "
        "a region of the target."
    )
    return Section("Share and diameter", text if rows else "", pictures, rows, table_first=True)
