"""The report of `run predict`."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, islice
from typing import Any

from raypath.reports import plots
from raypath.reports.colours import class_colours
from raypath.reports.core_map import core_map
from raypath.reports.datasets import MAX_OVERLAYS
from raypath.reports.page import Picture, Report, Section
from raypath.store.shards import Record
from raypath.words import count


def class_counts(cores: Sequence[Record], classes: Sequence[str]) -> dict[str, Any]:
    """The metrics of a prediction, which its headline states."""
    counts = Counter(core["predicted"] for core in cores)
    predicted = {name: counts[name] for name in classes}
    flagged = sum(bool(core["predicted"] and core["needs_review"]) for core in cores)
    return {"cores": sum(predicted.values()), "needs_review": flagged, "predicted": predicted}


def prediction_report(cores: Sequence[Record], classes: Sequence[str], more: Sequence[Section] = ()) -> Report:
    metrics = class_counts(cores, classes)
    counts, flagged = metrics["predicted"], [core for core in cores if core["predicted"] and core["needs_review"]]
    shares = ", ".join(f"{number:,} {name}" for name, number in counts.items())
    finding = f"{count(metrics['cores'], 'core')} classified: {shares}. {metrics['needs_review']:,} flagged for review."
    if not metrics["cores"]:
        return Report("Predictions", "No core was classified.", more)
    colours = class_colours(classes)
    slides = ((key, list(group)) for key, group in groupby(cores, lambda core: core["slide_id"]))
    arrays = islice(((key, group) for key, group in slides if len(group) > 1), MAX_OVERLAYS)
    maps = [Picture(core_map(group, colours), key) for key, group in arrays]
    bars = plots.bars(counts, "Cores", "Classes", colours)
    columns = ("core_id", "patient_id", "predicted", "decision", "confidence", "reason")
    to_review = Counter(core["predicted"] for core in flagged)
    totals = [
        {"class": name, "cores": counts[name], "share of all": counts[name] / metrics["cores"]}
        | {"flagged for review": to_review[name]}
        for name in classes
    ]
    sections = [
        Section(
            "Classes",
            "",
            [Picture(bars, "Cores by predicted class.", "classes", anonymous=True)],
            totals,
            table_first=True,
        ),
        Section("Cores to review", rows=[{name: core[name] for name in columns} for core in flagged]),
        Section("Predicted class of each core", pictures=maps),
    ]
    tables, pictures = ([one for one in more if bool(one.rows) is tabular] for tabular in (True, False))
    return Report("Predictions", finding, [*sections[:2], *tables, *sections[2:], *pictures])
