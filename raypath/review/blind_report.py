"""What the blind readings say: the confusion table, each reader's figures, and κ between readers."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from statistics import fmean, median

from raypath.evaluation.kappa import cohens_kappa
from raypath.io.tables import to_csv
from raypath.reports.page import Report, Section, render
from raypath.review.blind import Blind
from raypath.review.results import Results
from raypath.store.shards import Record
from raypath.tasks.segment import methods
from raypath.tasks.segment.slide_scores import FALSE_NEGATIVE, FALSE_POSITIVE
from raypath.words import count

_METHODS = (
    "As in Ambrosini et al. 2020, the centres of crops around false and missed regions were then read again, in "
    "random order and without the model's call or the initial annotation, for a first label, an optional second "
    "label and a confidence from 0 to 4."
)


def confusion(readings: Sequence[Record], classes: Sequence[str]) -> list[Record]:
    """A row for each initial annotation, and a column for each first label."""
    counts = Counter((one["initial_label"], one["first"]) for one in readings)
    names = list(dict.fromkeys([*classes, *(name for pair in sorted(counts) for name in pair)]))
    return [{"initial annotation": was, **{now: counts[was, now] for now in names}} for was in names]


def kappas(readings: Sequence[Record], target: str) -> list[Record]:
    """Cohen's κ of the first labels for each pair of readers, on the crops that both read."""
    labels: dict[str, dict[str, str]] = defaultdict(dict)
    for one in readings:
        labels[one["reviewer"]][one["crop_id"]] = one["first"]
    rows = []
    for one_reader, other in combinations(sorted(labels), 2):
        pairs = [(label, labels[other][key]) for key, label in labels[one_reader].items() if key in labels[other]]
        row = {"reader": one_reader, "other reader": other, "crops": len(pairs), "κ": cohens_kappa(pairs)}
        rows.append(row | {f"κ, {target} or not": cohens_kappa((a == target, b == target) for a, b in pairs)})
    return rows


def reader_figures(readings: Sequence[Record], target: str) -> Record:
    false, missed = ([one for one in readings if one["kind"] == kind] for kind in (FALSE_POSITIVE, FALSE_NEGATIVE))
    kept, changed = ([o for o in readings if (o["first"] == o["initial_label"]) is same] for same in (True, False))
    return {
        "as first annotated": _share(len(kept), readings),
        f"false regions: {target} first": _share(sum(one["first"] == target for one in false), false),
        "… first or second": _share(sum(target in (one["first"], one["second"]) for one in false), false),
        f"missed regions: not {target} first": _share(sum(one["first"] != target for one in missed), missed),
        "… nor second": _share(sum(target not in (one["first"], one["second"]) for one in missed), missed),
        "median confidence, same label": _median_confidence(kept),
        "… other label": _median_confidence(changed),
    }


def export_readings(blind: Blind, results: Results) -> tuple[dict[str, bytes | str | None], str]:
    """The content of each file, and a summary that gives nothing away."""
    readings, recipe = blind.unblinded(), results.recipe
    target, readers = recipe.classes[recipe.target_index], sorted({one["reviewer"] for one in readings})
    crops = len({one["crop_id"] for one in readings})
    summary = f"{crops:,} of {count(len(blind), 'crop')} read, by {count(len(readers), 'reader')}."
    by_reader = {name: [one for one in readings if one["reviewer"] == name] for name in readers}
    table, pairs = confusion(readings, recipe.classes), kappas(readings, target)
    finding = _finding(readings, target)
    if defined := [pair["κ"] for pair in pairs if pair["κ"] is not None]:
        finding += f" Mean κ between readers is {fmean(defined):.2f}."
    figures = [{"reader": name} | reader_figures(own, target) for name, own in by_reader.items()]
    columns = "Columns are the first label of the blind reading."
    sections = [
        Section(
            "Readers", "Each counts regions. Confidence runs from 0, undecided, to 4, highly confident.", rows=figures
        ),
        *(
            Section(f"Confusion table of {name}", f"It counts regions. {columns}", rows=confusion(own, recipe.classes))
            for name, own in by_reader.items()
        ),
    ]
    if len(readers) > 1:
        pooled = f"It counts readings, so a region counts once for each reader who read it. {columns}"
        agreement = "Cohen's κ of first labels. It is empty where both gave one label throughout."
        sections += [
            Section("Confusion table, pooled", pooled, rows=table),
            Section("Agreement", agreement, rows=pairs),
        ]
    finding = f"{finding} {summary}" if readings else "No crop has been read yet."
    report = Report(
        "Blind re-evaluation", finding, sections, methods=f"{_METHODS} {summary}", describe=methods.sentences
    )
    files: dict[str, bytes | str | None] = {
        "report.html": render(report, results.run, blind.notes()),
        "readings.csv": to_csv(readings, ["crop_id", "reviewer", "time", "first", "second", "confidence"]),
        "confusion.csv": to_csv(table),
        "kappa.csv": to_csv(pairs) if pairs else None,
    }
    return files, summary


def _finding(readings: Sequence[Record], target: str) -> str:
    """One reader's readings are regions. Those of several are pooled, and then both are counted."""
    figures, readers = reader_figures(readings, target), len({one["reviewer"] for one in readings})
    false, missed = figures[f"false regions: {target} first"], figures[f"missed regions: not {target} first"]
    if readers == 1:
        return f"Read blind, {false} false regions were {target}, and {missed} missed regions were not."
    regions = Counter(kind for kind, _ in {(one["kind"], one["crop_id"]) for one in readings})
    return (
        f"Pooled over {readers} blind readers, {false} readings of {count(regions[FALSE_POSITIVE], 'false region')} "
        f"were {target}, and {missed} readings of {count(regions[FALSE_NEGATIVE], 'missed region')} were not."
    )


def _share(part: int, readings: Sequence[Record]) -> str:
    return f"{part:,} of {len(readings):,}" + (f" ({part / len(readings):.0%})" if readings else "")


def _median_confidence(readings: Sequence[Record]) -> str:
    return f"{median(one['confidence'] for one in readings):g}" if readings else ""
