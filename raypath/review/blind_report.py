"""What the blind readings say: the confusion table, each reader's figures, and κ between readers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import median

from raypath.evaluation.kappa import cohens_kappa
from raypath.evaluation.statistics import mean_of_defined
from raypath.io.tables import to_csv
from raypath.reports.page import Report, Section, render
from raypath.review.blind import Blind
from raypath.review.results import Results
from raypath.store.shards import Record
from raypath.tasks.segment import methods
from raypath.tasks.segment.region_errors import FALSE_NEGATIVE, FALSE_POSITIVE
from raypath.words import count

_METHODS = (
    "As in Ambrosini et al. 2020, the centres of crops around false and missed regions were then read again, in "
    "random order and without the model's call or the initial annotation, for a first label, an optional second "
    "label and a confidence from 0 to 4."
)
_COLUMNS_NOTE = "Columns are the first label of the blind reading."
_LEADING_COLUMNS = ("crop_id", "reviewer", "time", "first", "second", "confidence")  # of readings.csv


@dataclass(frozen=True)
class KeyedReading:
    """One reader's labels for one crop, beside what the reader was not shown: its kind and its initial annotation."""

    reader: str
    crop_id: str
    first: str
    second: str | None
    confidence: int
    kind: str  # FALSE_POSITIVE or FALSE_NEGATIVE
    initial_label: str

    @classmethod
    def of(cls, row: Record) -> "KeyedReading":
        return cls(
            reader=row["reviewer"],
            crop_id=row["crop_id"],
            first=row["first"],
            second=row["second"],
            confidence=row["confidence"],
            kind=row["kind"],
            initial_label=row["initial_label"],
        )

    def names(self, label: str) -> bool:
        """Whether it is the first label or the second."""
        return label in (self.first, self.second)


@dataclass(frozen=True)
class ReaderPair:
    """Cohen's κ of two readers' first labels, on the crops that both read."""

    reader: str
    other_reader: str
    crops: int
    kappa: float | None
    target_kappa: float | None  # of only whether the label is the target

    def to_row(self, target: str) -> Record:
        return {
            "reader": self.reader,
            "other reader": self.other_reader,
            "crops": self.crops,
            "κ": self.kappa,
            f"κ, {target} or not": self.target_kappa,
        }


def export_readings(blind: Blind, results: Results) -> tuple[dict[str, bytes | str | None], str]:
    """The content of each file, or None for one that is not wanted; and a summary that gives nothing away."""
    rows = blind.unblinded()
    readings = [KeyedReading.of(row) for row in rows]
    classes = results.recipe.classes
    target = classes[results.recipe.target_index]
    crops = len({reading.crop_id for reading in readings})
    summary = f"{crops:,} of {count(len(blind), 'crop')} read, by {count(len(_by_reader(readings)), 'reader')}."

    pairs = reader_pairs(readings, target)
    finding = f"{_finding(readings, pairs, target)} {summary}" if readings else "No crop has been read yet."
    sections = _sections(readings, pairs, classes, target)
    report = Report(
        "Blind re-evaluation", finding, sections, methods=f"{_METHODS} {summary}", describe=methods.sentences
    )
    files: dict[str, bytes | str | None] = {
        "report.html": render(report, results.run, blind.notes()),
        "readings.csv": to_csv(rows, _LEADING_COLUMNS),
        "confusion.csv": to_csv(confusion(readings, classes)),
        "kappa.csv": to_csv([pair.to_row(target) for pair in pairs]) if pairs else None,
    }
    return files, summary


def confusion(readings: Sequence[KeyedReading], classes: Sequence[str]) -> list[Record]:
    """A row for each initial annotation, and a column for each first label."""
    counts = Counter((reading.initial_label, reading.first) for reading in readings)
    given = [name for pair in sorted(counts) for name in pair]
    names = list(dict.fromkeys([*classes, *given]))
    rows = []
    for initial in names:
        by_first_label = {first: counts[initial, first] for first in names}
        rows.append({"initial annotation": initial, **by_first_label})
    return rows


def reader_pairs(readings: Sequence[KeyedReading], target: str) -> list[ReaderPair]:
    labels = {}
    for reader, own in _by_reader(readings).items():
        labels[reader] = {reading.crop_id: reading.first for reading in own}
    pairs = []
    for reader, other in combinations(labels, 2):
        shared = labels[reader].keys() & labels[other].keys()
        both = [(labels[reader][crop_id], labels[other][crop_id]) for crop_id in shared]
        target_or_not = [(label == target, other_label == target) for label, other_label in both]
        pairs.append(ReaderPair(reader, other, len(shared), cohens_kappa(both), cohens_kappa(target_or_not)))
    return pairs


def reader_figures(readings: Sequence[KeyedReading], target: str) -> Record:
    """A reader's row of the report."""
    false = _of_kind(readings, FALSE_POSITIVE)
    missed = _of_kind(readings, FALSE_NEGATIVE)
    kept = [reading for reading in readings if reading.first == reading.initial_label]
    changed = [reading for reading in readings if reading.first != reading.initial_label]
    return {
        "as first annotated": _share(readings, lambda reading: reading.first == reading.initial_label),
        f"false regions: {target} first": _share(false, lambda reading: reading.first == target),
        "… first or second": _share(false, lambda reading: reading.names(target)),
        f"missed regions: not {target} first": _share(missed, lambda reading: reading.first != target),
        "… nor second": _share(missed, lambda reading: not reading.names(target)),
        "median confidence, same label": _median_confidence(kept),
        "… other label": _median_confidence(changed),
    }


def _sections(
    readings: Sequence[KeyedReading], pairs: Sequence[ReaderPair], classes: Sequence[str], target: str
) -> list[Section]:
    by_reader = _by_reader(readings)
    figures = [{"reader": reader, **reader_figures(own, target)} for reader, own in by_reader.items()]
    scale = "Each counts regions. Confidence runs from 0, undecided, to 4, highly confident."
    sections = [Section("Readers", scale, rows=figures)]
    for reader, own in by_reader.items():
        table = confusion(own, classes)
        sections.append(Section(f"Confusion table of {reader}", f"It counts regions. {_COLUMNS_NOTE}", rows=table))
    if pairs:
        pooled = f"It counts readings, so a region counts once for each reader who read it. {_COLUMNS_NOTE}"
        sections.append(Section("Confusion table, pooled", pooled, rows=confusion(readings, classes)))
        agreement = "Cohen's κ of first labels. It is empty where both gave one label throughout."
        sections.append(Section("Agreement", agreement, rows=[pair.to_row(target) for pair in pairs]))
    return sections


def _finding(readings: Sequence[KeyedReading], pairs: Sequence[ReaderPair], target: str) -> str:
    """How often the readers sided with the model against the annotations."""
    false = _of_kind(readings, FALSE_POSITIVE)
    missed = _of_kind(readings, FALSE_NEGATIVE)
    were_target = _share(false, lambda reading: reading.first == target)
    were_not = _share(missed, lambda reading: reading.first != target)
    readers = len(_by_reader(readings))
    if readers == 1:
        return f"Read blind, {were_target} false regions were {target}, and {were_not} missed regions were not."

    # Several readers give more readings than there are regions, so both are stated.
    false_regions = count(len({reading.crop_id for reading in false}), "false region")
    missed_regions = count(len({reading.crop_id for reading in missed}), "missed region")
    finding = (
        f"Pooled over {readers} blind readers, {were_target} readings of {false_regions} were {target}, "
        f"and {were_not} readings of {missed_regions} were not."
    )
    kappa = mean_of_defined(pair.kappa for pair in pairs)
    if kappa is not None:
        finding += f" Mean κ between readers is {kappa:.2f}."
    return finding


def _by_reader(readings: Sequence[KeyedReading]) -> dict[str, list[KeyedReading]]:
    """In the order of the readers' names."""
    by_reader = defaultdict(list)
    for reading in readings:
        by_reader[reading.reader].append(reading)
    return {reader: by_reader[reader] for reader in sorted(by_reader)}


def _of_kind(readings: Sequence[KeyedReading], kind: str) -> list[KeyedReading]:
    return [reading for reading in readings if reading.kind == kind]


def _share(readings: Sequence[KeyedReading], holds: Callable[[KeyedReading], bool]) -> str:
    """Such as `3 of 4 (75%)`."""
    if not readings:
        return "0 of 0"
    number = sum(map(holds, readings))
    return f"{number:,} of {len(readings):,} ({number / len(readings):.0%})"


def _median_confidence(readings: Sequence[KeyedReading]) -> str:
    return f"{median(reading.confidence for reading in readings):g}" if readings else ""
