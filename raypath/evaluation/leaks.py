"""Refuse to score a model on patients that it has learned from, and count those who cannot be checked."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from raypath.errors import UsageError
from raypath.evaluation.identity import Identity, Truth
from raypath.evaluation.results import Result, Results
from raypath.io.tables import read_table
from raypath.models.exposure import TRAINED, UNKNOWN, UNSEEN, VALIDATION, Seen
from raypath.store.labels import require_same_patient
from raypath.store.patients import Patient, lookalike_notes, lookalikes, patient_names
from raypath.store.shards import Record
from raypath.words import count, some

USED_FOR_SELECTION = "from patients that chose the model during training, so the scores may be a little too good."
UNKNOWN_EXPOSURE = (
    "of unknown exposure: the model, or one that it was adapted from, was exported, has learned from tissue without a "
    "patient_id, or its key was not found, so raypath cannot tell whether it learned from their patients. "
    "The scores are fair only if you know that it did not."
)
TUNED_FOLDS = "`run tune` chose the settings on all folds but the first, so the scores are a little too good."


@dataclass(frozen=True)
class Match:
    """A result beside its truth. `identity` has the patient and the cohort that either of them names."""

    result: Result
    truth: Truth
    identity: Identity
    seen: Seen | None  # whom the result's model has learned from

    @classmethod
    def of(cls, result: Result, truth: Truth, seen: Seen | None) -> "Match":
        return cls(result, truth, result.identity.completed_by(truth), seen)

    @property
    def row(self) -> Record:
        """The result's row, with the patient and the cohort of `identity`."""
        return self.result.row | self.identity.patient_columns()

    @property
    def was_trained_on(self) -> bool:
        if self.result.exposure == TRAINED:
            return True
        if not (self.seen and self.identity.patient):
            return False
        # The truth may name a patient that `predict` was not told of, and so took for a stranger.
        if self.result.exposure == UNSEEN:
            return self.seen.knows(self.row)
        if self.result.exposure == UNKNOWN and not self.seen.knows(self.result.row):
            return self.seen.knows(self.row)
        if self.result.identity.patient:
            return False
        # Or it knew only the slide, and chose members that held the slide out but not its patient.
        folds_that_voted, _ = self.seen.folds_for(self.result.row)
        return self.seen.learned_from(self.row, folds_that_voted)

    @property
    def cannot_be_checked(self) -> bool:
        """`predict` could not tell whom the model knows; or only the truth names the patient, and the key is lost."""
        if self.result.exposure != UNSEEN:
            return self.result.exposure == UNKNOWN
        key_is_lost = self.seen is not None and not self.seen.key
        return key_is_lost and bool(self.identity.patient) and not self.result.identity.knows_patient(self.truth)


@dataclass(frozen=True)
class Doubts:
    """How many of the scored samples may flatter the model, by cause."""

    used_for_selection: int
    without_patient: int
    exposure_unknown: int


@dataclass(frozen=True)
class _SplitRow:
    """A sample of a training, and the fold that held it out."""

    sample: Identity
    fold: str


def refuse_leaks(
    parts: Sequence[Results], matches: Sequence[Match], truths: Mapping[str, Truth], truth_path: Path, noun: str
) -> Doubts:
    """Raises UsageError if a model learned from a patient of `matches`. `truths` are by sample id."""
    leaked = [match.identity for match in matches if match.was_trained_on]
    if leaked:
        whose = some(dict.fromkeys(sample.patient_id or sample.slide_id for sample in leaked))
        raise UsageError(
            f"{some(part.path for part in parts)}: found {count(len(leaked), noun)} from patients or slides that the "
            f"model was trained on ({whose}), so a score would be too good. To score those, evaluate the model's cv/ "
            f"folder, if it has one. To score the rest, give each {noun} its patient_id, predict again, and leave the "
            "training patients out of the truth."
        )
    for part in parts:
        _require_same_patients(part, truths, truth_path, noun)
        _require_undivided_patients(part, truths, truth_path, noun)
    unseen = [match for match in matches if match.result.exposure == UNSEEN]
    return Doubts(
        used_for_selection=sum(match.result.exposure == VALIDATION for match in matches),
        without_patient=sum(not match.identity.patient_id for match in unseen),
        exposure_unknown=sum(match.cannot_be_checked for match in matches),
    )


def patient_notes(parts: Sequence[Results], scored: Sequence[Identity]) -> list[str]:
    """Notes on ids that may be one patient. A training of format 1 may have put such ids in different folds."""
    divided = [name for part in parts for name in _divided_patients(_read_splits(part)).values()]
    if divided:
        return [f"WARNING: ids that may be one patient lie in different folds: {some(divided)}. Train again."]
    return lookalike_notes(sample.patient_columns() for sample in scored)


def _require_same_patients(results: Results, truths: Mapping[str, Truth], truth_path: Path, noun: str) -> None:
    """Raises UsageError if the truth and raypath's own results give a sample different patients."""
    if not results.recipe:
        return
    for result in results.samples:
        sample_id = result.identity.sample_id
        in_results = result.identity.patient_id
        in_truth = truths.get(sample_id, Truth()).patient_id
        require_same_patient(truth_path, f"{noun} {sample_id}", in_truth, in_results, results.path)


def _require_undivided_patients(results: Results, truths: Mapping[str, Truth], truth_path: Path, noun: str) -> None:
    """Raises UsageError if the truth names patients that the training did not know of, and split between folds."""
    rows = []
    newly_named = set()
    for row in _read_splits(results):
        truth = truths.get(row.sample.sample_id, Truth())
        sample = row.sample.completed_by(truth)
        rows.append(_SplitRow(sample, row.fold))
        if not row.sample.knows_patient(truth):
            newly_named.add(sample.patient)
    # Ids that only look alike, and that the training knew, get the warning of `patient_notes` instead.
    divided = [name for group, name in _divided_patients(rows).items() if len(group) == 1 or newly_named & set(group)]
    if divided:
        fix = "giving that table as --labels" if noun == "core" else "on slides tiled with their patient_id"
        raise UsageError(
            f"{results.path}: the model was trained on patients that it is scored on ({some(divided)}). "
            f"{truth_path} names these patients, but the folds were drawn without knowing them. Train again, {fix}."
        )


def _divided_patients(rows: Sequence[_SplitRow]) -> dict[tuple[Patient, ...], str]:
    """The patients, and the groups who may be one patient, that lie in several folds; each with its name."""
    names = patient_names(row.sample.patient_columns() for row in rows)
    folds = defaultdict(set)
    for row in rows:
        folds[row.sample.patient].add(row.fold)
    alone = [[patient] for patient in names]
    divided = {}
    for group in [*alone, *lookalikes(names)]:
        group_folds = {fold for patient in group for fold in folds[patient]}
        if len(group_folds) > 1:
            divided[tuple(group)] = " = ".join(names[patient] for patient in group)
    return divided


def _read_splits(results: Results) -> list[_SplitRow]:
    """Empty unless these are the held-out results of a training whose splits.csv is still there."""
    if not results.splits or not results.splits.exists():
        return []
    return [_SplitRow(Identity.of(row.cells), row["fold"]) for row in read_table(results.splits, "fold", own=True)]
