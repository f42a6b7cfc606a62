"""Put a pathologist's scores beside raypath's, by core, punch or patient. Markers and scales are never pooled."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from raypath.errors import UsageError
from raypath.evaluation.identity import Identity, Truth
from raypath.io.tables import Row, read_table
from raypath.slides.files import slide_name
from raypath.store.columns import tidy_columns
from raypath.store.labels import require_same_cores
from raypath.store.patients import may_be_one, patient_of, plain
from raypath.store.qupath_tables import is_qupath_table, read_qupath_table
from raypath.store.shards import Record
from raypath.tasks.ihc.evaluation_results import GRADE_SHARES
from raypath.tasks.ihc.evaluation_scales import (
    Column,
    Scale,
    column_named,
    has_percent_sign,
    read_scores,
    scale_of,
    usual_key,
)
from raypath.tasks.ihc.replicates import UNCLASSIFIED, Marker, by_marker, class_of, is_scored, mean_over_punches
from raypath.tma.qupath_grid import OUR_PREFIX
from raypath.words import canonical, count, nearest, some

MOST_COMPARISONS = 100  # each has a bootstrap and two charts
_NAMING = ("core_id", "punch_id", "slide_id", "path", "patient_id")
_RESCALED = 10  # raypath's highest score, in times the table's, at which the table's must be fractions or grades
_CHOOSE = "Choose one with --set label_column=NAME."


class Level(StrEnum):
    """What a row of the pathologist's table is of."""

    CORE = "core"
    PUNCH = "punch"
    PATIENT = "patient"

    def counted(self, number: int) -> str:
        return f"{number:,} punches" if self is Level.PUNCH and number != 1 else count(number, self)


@dataclass(frozen=True)
class Pair:
    """`cores` are the scored ones that the pathologist's `score` is of."""

    identity: Identity
    score: float
    cores: Sequence[Record]


@dataclass(frozen=True)
class Comparison:
    """One column of the table against one marker. `left_out` has, by cause, each id with a remark or none."""

    column: str
    scale: Scale
    marker: Marker
    tissue: str
    level: Level
    pairs: Sequence[Pair]
    left_out: Mapping[str, Mapping[str, str]]

    @property
    def name(self) -> str:
        details = ", ".join(filter(None, [self.marker.name, self.tissue]))
        return f"{self.column} ({details})" if details else self.column


@dataclass(frozen=True)
class Matched:
    comparisons: Sequence[Comparison]
    unknown: Sequence[str]  # the table's ids that the results lack
    notes: Sequence[str]


@dataclass(frozen=True)
class _Entry:
    """A row of the table, with all cores that it names."""

    row: Row
    name: str
    cores: Sequence[Record]


def match_scores(path: Path, cores: Sequence[Record], chosen: str | None) -> Matched:
    """`chosen` is the column to compare, and otherwise each that is plainly a score is. Raises UsageError."""
    rows = _read_rows(path, cores)
    level = _level(rows, cores)
    entries = _entries(rows, cores, level)
    unknown = list(dict.fromkeys(entry.name for entry in entries if not entry.cores))
    entries = [entry for entry in entries if entry.cores]
    if not entries:
        ours = dict.fromkeys(filter(None, (core.get(f"{level}_id") for core in cores)))
        raise UsageError(
            f"{path}: no row matches a {level}. The results have {some(ours, 3) or f'no {level}_id'}, and the table "
            f"has {some(unknown, 3)}. Use the ids of cores.csv."
        )
    markers = by_marker(cores)
    columns, notes = _columns(rows, list(markers), chosen, path)
    comparisons = []
    for column in columns:
        scale = scale_of(column, rows)
        scores = read_scores([entry.row for entry in entries], column.name, scale)
        for (marker, tissue), scored in _sorted_out(entries, scores, column, markers, level).items():
            comparison = _compare(scored, column.name, scale, marker, tissue, level, markers[marker])
            if not any(has_percent_sign(row, column.name) for row in rows):
                _refuse_other_scale(comparison, path)
            comparisons.append(comparison)
    if len(comparisons) > MOST_COMPARISONS:
        raise UsageError(f"{path} asks for over {MOST_COMPARISONS} comparisons of a column and a marker. {_CHOOSE}")
    if not any(comparison.pairs for comparison in comparisons):
        causes = dict.fromkeys(cause for comparison in comparisons for cause in comparison.left_out)
        raise UsageError(
            f"{path}: no {level} has a score both there and in the results ({some(causes) or 'the markers differ'}). "
            "Check the table, and the column unscored of cores.csv."
        )
    return Matched(comparisons, unknown, [*notes, *_other_markers(rows, markers)])


def _read_rows(path: Path, cores: Sequence[Record]) -> list[Row]:
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Give --truth a table with core_id or patient_id, and the scores.")
    known = {core["patient_id"] or "" for core in cores}
    if is_qupath_table(path):
        rows = read_qupath_table(path, cores, known)
    else:
        rows = read_table(path, _NAMING, known_ids=known)
        require_same_cores(rows, cores, path)
    if not rows:
        raise UsageError(f"{path} has no rows under its header. Fill in the scores.")
    return rows


def _core_id(row: Row) -> str:
    """In a manifest of precut cores, the slide's id is the core's."""
    return row["core_id"] or row["slide_id"] or (row["path"] and slide_name(Path(row["path"].replace("\\", "/"))))


def _level(rows: Sequence[Row], cores: Sequence[Record]) -> Level:
    core_ids = {core["core_id"] for core in cores}
    if any(row["core_id"] or _core_id(row) in core_ids for row in rows):
        return Level.CORE
    if any(row["punch_id"] for row in rows):
        return Level.PUNCH
    return Level.PATIENT if any(row["patient_id"] for row in rows) else Level.CORE


def _key(level: Level, cells: Mapping[str, str | None]) -> str:
    name = cells.get(f"{level}_id") or ""
    return plain(name) if level is Level.PATIENT else name


def _entries(rows: Sequence[Row], cores: Sequence[Record], level: Level) -> list[_Entry]:
    """Raises UsageError if a row may be of another patient than its cores."""
    by_key = defaultdict(list)
    for core in cores:
        if level is not Level.PATIENT or core["status"] != "control":
            by_key[_key(level, core)].append(core)
    by_key.pop("", None)
    entries = []
    for row in rows:
        cells = tidy_columns(row.cells) | {"core_id": _core_id(row)}
        found = by_key.get(_key(level, cells), [])
        name = cells.get(f"{level}_id") or f"row {row.index + 1}"
        if level is Level.PATIENT:
            found = _of_cohort(found, row)
        for core in found:
            if core["patient_id"] and cells.get("patient_id") and not may_be_one(core["patient_id"], row["patient_id"]):
                raise UsageError(
                    f"{row.where}: {name} is of {row['patient_id']} there, but of {core['patient_id']} in the results. "
                    "Correct the table or the map."
                )
        entries.append(_Entry(row, name, found))
    return entries


def _of_cohort(cores: Sequence[Record], row: Row) -> list[Record]:
    cohort = plain(row["cohort"])
    found = [core for core in cores if not cohort or plain(core["cohort"] or "") in ("", cohort)]
    if len({patient_of(core) for core in found}) > 1:
        raise UsageError(f"{row.where}: several cohorts have a patient {row['patient_id']}. Add a column cohort.")
    return found


def _columns(
    rows: Sequence[Row], markers: Sequence[Marker], chosen: str | None, path: Path
) -> tuple[list[Column], list[str]]:
    """Those to compare, and a note on scores that are not."""
    keys = {usual_key(marker.key) for marker in markers} - {""}
    names = dict.fromkeys(name for row in rows for name, text in row.cells.items() if text)
    found = {name: column_named(name, keys) for name in names if not name.startswith(OUR_PREFIX)}
    if chosen:
        if chosen not in found:
            raise UsageError(f"{path} has no scores in a column {chosen}. {nearest(chosen, found)}")
        column = found[chosen]
        if column.marker not in keys:  # the user has said that it is of these results
            column = Column(chosen, column.scale, "", column.tissue, column.is_plain)
        return [column], []

    scores = [column for column in found.values() if column.is_plain or column.scale]
    ours = [column for column in scores if not keys or not column.marker or column.marker in keys]
    if not keys and len({column.marker for column in ours} - {""}) > 1:
        raise UsageError(f"{path} has {some(column.name for column in ours)}, but the results name no stain. {_CHOOSE}")
    # `ER` beside `ER H-score` is more likely a status than a score.
    stated = [column for column in ours if column.is_plain and (column.scale or "score" in column.name)]
    taken = stated or [column for column in ours if column.is_plain or column.scale is Scale.H_SCORE]
    if not taken:
        of_what = f" of {some(marker.name for marker in markers)}" if keys else ""
        raise UsageError(
            f"{path}: none of its columns ({some(found, 12)}) is plainly a score{of_what}. Name it h_score, "
            "positive_percent, or score for 0 to 3+; or give --set label_column=NAME."
        )
    passed_over = [column.name for column in scores if column not in taken]
    return taken, [f"Not compared: the columns {some(passed_over, 12)}. {_CHOOSE}"] if passed_over else []


def _row_marker(row: Row) -> str:
    return usual_key(row["marker"] or row["stain"])


def _other_markers(rows: Sequence[Row], markers: Mapping[Marker, Sequence[Record]]) -> list[str]:
    keys = {usual_key(marker.key) for marker in markers}
    others = dict.fromkeys(row["marker"] or row["stain"] for row in rows if _row_marker(row) not in {"", *keys})
    if not others or keys == {""}:
        return []
    return [f"Not compared: the rows of {some(others)}, since the results have no such marker."]


def _sorted_out(
    entries: Sequence[_Entry],
    scores: Sequence[float | None],
    column: Column,
    markers: Mapping[Marker, Sequence[Record]],
    level: Level,
) -> dict[tuple[Marker, str], list[tuple[_Entry, float | None]]]:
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
            found[marker, tissue].append((_Entry(entry.row, entry.name, cores), score))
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


def _compare(
    scored: Sequence[tuple[_Entry, float | None]],
    column: str,
    scale: Scale,
    marker: Marker,
    tissue: str,
    level: Level,
    of_marker: Sequence[Record],
) -> Comparison:
    figure = GRADE_SHARES[0] if scale is Scale.GRADE else scale.nearest_score
    pairs: dict[Hashable, Pair] = {}
    left_out: dict[str, dict[str, str]] = defaultdict(dict)
    for entry, score in scored:
        cores = [core for core in entry.cores if is_scored(core) and core[figure] is not None]
        if score is None:
            left_out["without a score in the table"][entry.name] = entry.row[column]
        elif not cores:
            reasons = some(dict.fromkeys(core["unscored"] for core in entry.cores if core["unscored"]), 2)
            left_out["without a score from raypath"][entry.name] = reasons
        else:
            pair = Pair(_identity(cores[0], entry.row, level), score, cores)
            if pairs.setdefault(pair.identity.sample_id, pair).score != score:
                raise UsageError(
                    f"{entry.row.where}: {entry.name} has a second, different {column}. Give each {level} one row, "
                    "and each reader a column. For a score of each core, add a column core_id."
                )
    listed = {core["core_id"] for entry, _ in scored for core in entry.cores}
    unlisted = [core for core in of_marker if core["core_id"] not in listed and is_scored(core)]
    names = dict.fromkeys(core.get(f"{level}_id") for core in unlisted if tissue in ("", class_of(core)))
    if any(names):
        left_out["not in the table"] = dict.fromkeys(filter(None, names), "")
    return Comparison(column, scale, marker, tissue, level, list(pairs.values()), dict(left_out))


def _identity(core: Record, row: Row, level: Level) -> Identity:
    """The table's patient counts where the results have none, so that intervals are by patient."""
    name = core[f"{level}_id"]
    if level is Level.PATIENT:
        name = "/".join(filter(None, [core["cohort"], name]))
    identity = Identity(name, core["slide_id"], core["patient_id"], core["cohort"])
    return identity if identity.patient else identity.completed_by(Truth.of(tidy_columns(row.cells)))


def _refuse_other_scale(comparison: Comparison, path: Path) -> None:
    """A share may be written as 0.35, and an H-score as a mean grade."""
    if comparison.scale not in (Scale.H_SCORE, Scale.PERCENT) or not comparison.pairs:
        return
    theirs = max(pair.score for pair in comparison.pairs)
    ours = max(mean_over_punches(pair.cores, comparison.scale) for pair in comparison.pairs)
    if 0 < theirs <= Scale.GRADE.top and ours > _RESCALED * theirs:
        raise UsageError(
            f"{path}: {comparison.column} reaches only {theirs:g}, and raypath's scores {ours:g}, on a scale to "
            f"{comparison.scale.top}. Multiply fractions by 100, name a column of grades `score`, or write true "
            "percentages with a % sign."
        )
