"""One column of a pathologist's scores beside raypath's scores of one marker, and what had to be left out."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from raypath.errors import UsageError
from raypath.evaluation.identity import Identity, Truth
from raypath.io.tables import Row
from raypath.store.columns import tidy_columns
from raypath.store.shards import Record
from raypath.tasks.ihc.evaluation_results import GRADE_SHARES
from raypath.tasks.ihc.evaluation_rows import Entry, Level
from raypath.tasks.ihc.evaluation_scales import (
    Scale,
)
from raypath.tasks.ihc.replicates import Marker, class_of, is_scored, mean_over_punches
from raypath.words import some

_RESCALED = 10  # raypath's highest score, in times the table's, at which the table's must be fractions or grades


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


def compare(
    scored: Sequence[tuple[Entry, float | None]],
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


def refuse_other_scale(comparison: Comparison, path: Path) -> None:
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
