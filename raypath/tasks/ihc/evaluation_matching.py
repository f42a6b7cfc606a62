"""Put a pathologist's scores beside raypath's, by core, punch or patient. Markers and scales are never pooled."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from raypath.errors import UsageError
from raypath.io.tables import Row
from raypath.store.shards import Record
from raypath.tasks.ihc.evaluation_columns import CHOOSE_COLUMN, choose_columns
from raypath.tasks.ihc.evaluation_pairs import Comparison, compare, refuse_other_scale
from raypath.tasks.ihc.evaluation_rows import Entry, Level, entries_of, level_of, read_score_rows
from raypath.tasks.ihc.evaluation_scales import (
    Column,
    has_percent_sign,
    read_scores,
    scale_of,
    usual_key,
)
from raypath.tasks.ihc.replicates import UNCLASSIFIED, Marker, by_marker, class_of, is_scored
from raypath.words import canonical, some

MOST_COMPARISONS = 100  # each has a bootstrap and two charts


@dataclass(frozen=True)
class Matched:
    comparisons: Sequence[Comparison]
    unknown: Sequence[str]  # the table's ids that the results lack
    notes: Sequence[str]


def match_scores(path: Path, cores: Sequence[Record], chosen: str | None) -> Matched:
    """`chosen` is the column to compare, and otherwise each that is plainly a score is. Raises UsageError."""
    rows = read_score_rows(path, cores)
    level = level_of(rows, cores)
    entries = entries_of(rows, cores, level)
    unknown = list(dict.fromkeys(entry.name for entry in entries if not entry.cores))
    entries = [entry for entry in entries if entry.cores]
    if not entries:
        ours = dict.fromkeys(filter(None, (core.get(f"{level}_id") for core in cores)))
        raise UsageError(
            f"{path}: no row matches a {level}. The results have {some(ours, 3) or f'no {level}_id'}, and the table "
            f"has {some(unknown, 3)}. Use the ids of cores.csv."
        )
    markers = by_marker(cores)
    columns, notes = choose_columns(rows, list(markers), chosen, path)
    comparisons = []
    for column in columns:
        scale = scale_of(column, rows)
        scores = read_scores([entry.row for entry in entries], column.name, scale)
        for (marker, tissue), scored in _sorted_out(entries, scores, column, markers, level).items():
            comparison = compare(scored, column.name, scale, marker, tissue, level, markers[marker])
            if not any(has_percent_sign(row, column.name) for row in rows):
                refuse_other_scale(comparison, path)
            comparisons.append(comparison)
    if len(comparisons) > MOST_COMPARISONS:
        raise UsageError(
            f"{path} asks for over {MOST_COMPARISONS} comparisons of a column and a marker. {CHOOSE_COLUMN}"
        )
    if not any(comparison.pairs for comparison in comparisons):
        causes = dict.fromkeys(cause for comparison in comparisons for cause in comparison.left_out)
        raise UsageError(
            f"{path}: no {level} has a score both there and in the results ({some(causes) or 'the markers differ'}). "
            "Check the table, and the column unscored of cores.csv."
        )
    return Matched(comparisons, unknown, [*notes, *_other_markers(rows, markers)])


def _row_marker(row: Row) -> str:
    return usual_key(row["marker"] or row["stain"])


def _other_markers(rows: Sequence[Row], markers: Mapping[Marker, Sequence[Record]]) -> list[str]:
    keys = {usual_key(marker.key) for marker in markers}
    others = dict.fromkeys(row["marker"] or row["stain"] for row in rows if _row_marker(row) not in {"", *keys})
    if not others or keys == {""}:
        return []
    return [f"Not compared: the rows of {some(others)}, since the results have no such marker."]


def _sorted_out(
    entries: Sequence[Entry],
    scores: Sequence[float | None],
    column: Column,
    markers: Mapping[Marker, Sequence[Record]],
    level: Level,
) -> dict[tuple[Marker, str], list[tuple[Entry, float | None]]]:
    """By marker and tissue: each entry with only its cores of both, and its score. Only patients have a tissue."""
    marker_of = {core["core_id"]: marker for marker, cores in markers.items() for core in cores}
    keys = {marker: usual_key(marker.key) for marker in markers}
    tissues = {marker: {class_of(core) for core in cores if is_scored(core)} for marker, cores in markers.items()}
    if len({_row_marker(entry.row) for entry in entries} - {""}) > 1 and not any(keys.values()):
        raise UsageError(
            f"{entries[0].row.where}: the table has several markers, but the results name no stain. Keep one."
        )
    found = defaultdict(list)
    for entry, score in zip(entries, scores, strict=True):
        named = {column.marker, _row_marker(entry.row)} - {""}
        possible = [marker_of[entry.cores[0]["core_id"]]] if level is Level.CORE else list(markers)
        possible = [marker for marker in possible if not keys[marker] or named <= {keys[marker]}]
        if len(possible) > 1:
            raise UsageError(
                f"{entry.row.where}: {column.name} may be of {some(marker.name for marker in possible)}. Add a column "
                f"marker, or name the column like {possible[0].key}_{column.name}."
            )
        for marker in possible:
            tissue = _tissue(entry.row, column, tissues[marker]) if level is Level.PATIENT else ""
            cores = [core for core in entry.cores if marker_of[core["core_id"]] == marker]
            cores = [core for core in cores if tissue in ("", class_of(core))]
            found[marker, tissue].append((Entry(entry.row, entry.name, cores), score))
    return dict(sorted(found.items()))


def _tissue(row: Row, column: Column, scored: set[str]) -> str:
    """The class of the cores that a patient's score is of. Empty where cores have no classes."""
    stated = column.tissue or canonical(row["class"])
    if scored <= {UNCLASSIFIED}:
        return "" if stated in ("", "tumor", UNCLASSIFIED) else stated
    if stated:
        return stated
    if "tumor" in scored:
        return "tumor"
    if len(scored) > 1:
        raise UsageError(
            f"{row.where}: {column.name} may be of the classes {some(sorted(scored))}. Add a column class."
        )
    return next(iter(scored))
