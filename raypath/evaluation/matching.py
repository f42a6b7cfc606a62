"""Put classified cores beside their labels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from math import isfinite
from pathlib import Path
from typing import Any

from raypath.errors import UsageError
from raypath.evaluation.identity import Identity, Truth
from raypath.evaluation.leaks import UNKNOWN_EXPOSURE, USED_FOR_SELECTION, Doubts, Match, refuse_leaks
from raypath.evaluation.results import Results
from raypath.store.dataset import NOT_CUT
from raypath.store.labels import Labels, on_same_cores, require_classes, require_overlap
from raypath.store.shards import Record
from raypath.words import EXCLUDE, count, some

MAX_CLASSES = 200
_WITHOUT_PATIENT = "without a patient_id, so only their slides were checked against the training data."


@dataclass(frozen=True)
class LabelledCore:
    """A core's true `label` beside what the model said. Another program's table may give only `predicted`."""

    identity: Identity
    label: str
    predicted: str
    decision: str = ""  # the predicted class, or `uncertain`
    confidence: float | None = None
    needs_review: bool | None = None
    expected_label: str = ""
    row: Record = field(default_factory=dict)  # all that its table holds, with the label

    @classmethod
    def of(cls, row: Record) -> "LabelledCore":
        return cls(
            identity=Identity.of(row),
            label=row["label"],
            predicted=row["predicted"],
            decision=row.get("decision") or "",
            confidence=_finite_number(row.get("confidence")),
            needs_review=row.get("needs_review"),
            expected_label=row.get("expected_label") or "",
            row=row,
        )

    @property
    def is_right(self) -> bool:
        return self.predicted == self.label


@dataclass(frozen=True)
class CoreCounts:
    """The cores that were not scored, the slides that have no result, and the scored cores that are in doubt."""

    excluded: int
    unlabelled: int
    not_predicted: int
    failed_in_predict: int
    not_cut: int
    doubts: Doubts

    def notes(self, noun: str) -> list[str]:
        doubts = self.doubts
        counted = [
            (self.excluded, "labelled `exclude`, and not scored."),
            (self.unlabelled, "without a label, and not scored."),
            (self.not_predicted, "with a label but no prediction, and not scored."),
            (doubts.used_for_selection, USED_FOR_SELECTION),
            (doubts.without_patient, _WITHOUT_PATIENT),
            (doubts.exposure_unknown, UNKNOWN_EXPOSURE),
        ]
        return [f"{count(number, noun)} {text}" for number, text in counted if number]

    def to_json(self) -> dict[str, int]:
        return {
            "excluded": self.excluded,
            "unlabelled": self.unlabelled,
            "not_predicted": self.not_predicted,
            "failed_in_predict": self.failed_in_predict,
            NOT_CUT: self.not_cut,
            **asdict(self.doubts),
        }


def with_truth(
    parts: Sequence[Results], labels: Labels, truth_path: Path, classes: Sequence[str], noun: str = "core"
) -> tuple[list[LabelledCore], CoreCounts]:
    """The cores to score, and counts of the others. Raises UsageError if they cannot be scored, or not fairly."""
    where = some(part.path for part in parts)
    rows = [result.row for part in parts for result in part.samples]
    not_predicted = require_overlap(labels, [row["core_id"] for row in rows], truth_path, noun)
    truths = {core_id: Truth.of(given) for core_id, given in on_same_cores(labels, rows, truth_path).items()}

    labelled = []
    for part in parts:
        for result in part.samples:
            truth = truths.get(result.identity.sample_id)
            if truth:
                labelled.append(Match.of(result, truth, part.seen))
    matches = [match for match in labelled if match.truth.label != EXCLUDE]
    if not matches:
        raise UsageError(f"{truth_path}: every {noun} that it shares with {where} is labelled `exclude`.")

    cores = [LabelledCore.of(match.row | {"label": match.truth.label}) for match in matches]
    if classes:
        require_classes((core.label for core in cores), classes, str(truth_path))
    else:
        _require_shared_classes(cores, where, truth_path)
    counts = CoreCounts(
        excluded=len(labelled) - len(matches),
        unlabelled=len(rows) - len(labelled),
        not_predicted=sum(truths[core_id].label != EXCLUDE for core_id in not_predicted),
        failed_in_predict=sum(part.failed_in_predict for part in parts),
        not_cut=sum(part.not_cut for part in parts),
        doubts=refuse_leaks(parts, matches, truths, truth_path, noun),
    )
    return cores, counts


def _require_shared_classes(cores: Sequence[LabelledCore], where: str, truth_path: Path) -> None:
    """With no recipe to name the classes, this catches a table that says 0 and 1 where the truth says tumor."""
    true = {core.label for core in cores}
    predicted = {core.predicted for core in cores}
    nothing_in_common = true.isdisjoint(predicted) and len(true) > 1
    if nothing_in_common or len(true | predicted) > MAX_CLASSES:
        raise UsageError(
            f"{where} predicts {some(sorted(predicted))}, but {truth_path} has {some(sorted(true))}. "
            f"Use the same class names in both, at most {MAX_CLASSES}."
        )


def _finite_number(cell: Any) -> float | None:
    try:
        number = float(cell)
    except (TypeError, ValueError):
        return None
    return number if isfinite(number) else None
