"""The report of `run predict`."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, islice

from raypath.reports import plots
from raypath.reports.colours import class_colours
from raypath.reports.core_map import core_map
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
    maps = [Picture(core_map(group, colours), key) for key, group in arrays]
    bars = plots.bars({name: counts[name] for name in classes}, "Cores", colours)
    columns = ("core_id", "patient_id", "predicted", "decision", "confidence", "reason")
    to_review = Counter(core["predicted"] for core in flagged)
    totals = [
        {"class": name, "cores": counts[name], "share of all": counts[name] / max(1, len(classified))}
        | {"flagged for review": to_review[name]}
        for name in classes
    ]
    text = "A cross marks a core to review. An empty ring is a missing core or a control."
    sections = [
        Section(
            "Classes",
            "",
            [Picture(bars, "Cores by predicted class.", "classes", anonymous=True)],
            totals,
            table_first=True,
        ),
        Section("Cores to review", rows=[{name: core[name] for name in columns} for core in flagged]),
        Section("Predicted class of each core", text, maps, legend=colours),
    ]
    tables, pictures = ([one for one in more if bool(one.rows) is tabular] for tabular in (True, False))
    return Report("Predictions", finding, [*sections[:2], *tables, *sections[2:], *pictures])
