"""The report of `run predict`."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, islice

from raypath.reports import plots
from raypath.reports.colours import class_colours
from raypath.reports.datasets import MAX_OVERLAYS
from raypath.reports.page import Picture, Report, Section
from raypath.store.shards import Record
from raypath.words import count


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
    columns = ("core_id", "patient_id", "predicted", "decision", "confidence", "reason")
    sections = [
        Section("Predicted class of each core", "A cross marks a core to review.", maps, legend=colours),
        Section("Classes", pictures=[Picture(bars, "Cores by predicted class.", "classes")]),
        Section("Cores to review", rows=[{name: core[name] for name in columns} for core in flagged]),
    ]
    return Report("Predictions", finding, [*sections, *more])
