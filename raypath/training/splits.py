"""Folds that never put one patient on both sides."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raypath.errors import UsageError
from raypath.models.exposure import Core, Mark, marks, probes
from raypath.recipes.schema import Recipe
from raypath.store.columns import unpack_columns
from raypath.store.patients import lookalike_notes, patient_of
from raypath.words import count, some

_FEWEST_FOLDS = 3  # one part to train on, one to validate and one to test
_SINGLE_SPLIT = (3.0, 1.0)  # the shares of training and validation, with fewer folds than that
_ALWAYS_TRAINS = -1  # the part of a sample that no fold can spare
_FIRST_CLASS_WEIGHT = 1e5  # so large that the other classes only break its ties
_GIVEN_FOLDS = "The folds are those of the fold column."
_TIE_BREAK = 1e-9  # between parts that suit equally, the emptier is taken


@dataclass(frozen=True)
class Split:
    """`parts` gives each core's part, from 0.

    With three parts or more, each in turn is tested while the next validates. Without `test_fold`, each in turn
    validates and none is tested. With two parts there is a single fold: part 0 trains and part 1 validates.

    When a model is adapted, some cores may be in no part, and always train. If all do, they also validate.
    """

    parts: np.ndarray
    notes: Sequence[str] = ()
    test_fold: bool = True

    @property
    def holds_out(self) -> bool:
        return bool((self.parts != _ALWAYS_TRAINS).any())

    @property
    def has_test(self) -> bool:
        return self.test_fold and self.folds > 1

    @property
    def folds(self) -> int:
        parts = int(self.parts.max()) + 1
        return parts if parts >= _FEWEST_FOLDS else 1

    @property
    def names(self) -> list[int | str]:
        """Each core's part, as splits.csv gives it."""
        if self.folds > 1:
            return ["train" if part == _ALWAYS_TRAINS else part + 1 for part in self.parts.tolist()]
        return ["validation" if part == 1 else "train" for part in self.parts.tolist()]

    def roles(self, fold: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which cores train, validate and are scored in a fold. Past the last fold, they begin again."""
        if not self.holds_out:
            everything = np.ones(len(self.parts), bool)
            return everything, everything, ~everything
        fold %= self.folds
        if not self.has_test:
            validation = self.parts == (fold if self.folds > 1 else 1)
            return ~validation, validation, validation
        test = self.parts == fold
        validation = self.parts == (fold + 1) % self.folds
        return ~test & ~validation, validation, test


def group_patients(cores: Sequence[Core]) -> np.ndarray:
    """A group's number for each core. Cores that may be of one patient share a group, which is found by union-find."""
    parent = list(range(len(cores)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    marked: dict[Mark, list[int]] = defaultdict(list)
    for index, core in enumerate(cores):
        for key in (*marks(core), *_punch(core)):
            marked[key].append(index)
    for index, core in enumerate(cores):
        for key in (*probes(core), *_punch(core)):
            for other in marked.get(key, ()):
                low, high = sorted((root(index), root(other)))
                parent[high] = low
            marked[key] = marked[key][:1]  # they are one group now
    roots = [root(index) for index in range(len(cores))]
    _, groups = np.unique(roots, return_inverse=True)
    return groups


def _punch(core: Core) -> list[Mark]:
    """Not one of the `marks` that a model keeps, since a punch's id may mean another in the next study."""
    return [("punch_id", core["punch_id"])] if core.get("punch_id") else []


def draw_split(cores: Sequence[Core], folds: int, seed: int, test_fold: bool = True, noun: str = "core") -> Split:
    """Split labelled cores by patient, else by slide; or follow their `fold` column. Raises UsageError."""
    classes, labels = np.unique([core["label"] for core in cores], return_inverse=True)
    one_hot = np.eye(len(classes), dtype=int)[labels]
    return _split(cores, one_hot, classes, folds, seed, test_fold, noun)


def split_slides(slides: Sequence[Core], regions: np.ndarray, recipe: Recipe) -> Split:
    """Split slides by patient. `regions` counts each slide's regions of each class; the target's are spread first."""
    classes = np.array(recipe.classes)
    return _split(
        slides, regions, classes, recipe.folds, recipe.training.seed, recipe.test_fold, "slide", recipe.target_index
    )


def split_to_adapt(
    samples: Sequence[Core], class_counts: np.ndarray, recipe: Recipe, target: int | None = None
) -> Split:
    """Split however few samples there are, for a model that knows their classes already. Raises UsageError.

    The only patient of a class always trains, as no member could do without them. If that leaves too few patients for
    folds, none is held out. With a `target`, only that class counts.
    """
    groups = group_patients(samples)
    patient_counts = np.zeros((groups.max() + 1, class_counts.shape[1]), int)
    np.add.at(patient_counts, groups, class_counts)
    has_class = patient_counts[:, slice(None) if target is None else [target]] > 0
    is_needed = has_class[:, has_class.sum(axis=0) == 1].any(axis=1)
    spare = np.flatnonzero(~is_needed)

    notes = _patient_notes(samples, "core" if target is None else "slide")
    given = [unpack_columns(sample).get("fold", "") for sample in samples]
    if any(given):
        return Split(_given_parts(samples, given, groups), [*notes, _GIVEN_FOLDS], recipe.test_fold)
    part_of_patient = np.full(len(patient_counts), _ALWAYS_TRAINS)
    if len(spare) >= _FEWEST_FOLDS:
        shares, rng = _shares(min(recipe.folds, len(spare))), np.random.default_rng(recipe.training.seed)
        part_of_patient[spare] = pack(patient_counts[spare], shares, rng, target)
    return Split(part_of_patient[groups], notes, recipe.test_fold)


def _shares(folds: int) -> np.ndarray:
    return np.ones(folds) if folds >= _FEWEST_FOLDS else np.array(_SINGLE_SPLIT)


def _patient_notes(samples: Sequence[Core], sample_noun: str) -> list[str]:
    notes = lookalike_notes(samples)
    unnamed = sum(not patient_of(sample) for sample in samples)
    if unnamed:
        notes.append(
            f"{count(unnamed, sample_noun)} without a patient_id are split by slide. A patient on two slides would "
            "then be on both sides, and the scores too good."
            + (" Sections of one `block` stay together." if sample_noun == "core" else "")
        )
    return notes


def _split(
    samples: Sequence[Core],
    class_counts: np.ndarray,
    classes: np.ndarray,
    folds: int,
    seed: int,
    test_fold: bool,
    sample_noun: str,
    target: int | None = None,
) -> Split:
    """`class_counts` has a row for each sample."""
    group_noun = "patient" if any(sample["patient_id"] for sample in samples) else "slide"
    groups = group_patients(samples)
    patients = int(groups.max()) + 1
    if patients < 2:
        raise UsageError(
            f"All labelled {sample_noun}s are from one {group_noun}, counting those with like ids, one block or an "
            "identical image as one; expected at least 2, so that one can be held out. Add slides, or name the "
            "patients in patient_id."
        )
    patient_counts = np.zeros((patients, len(classes)), int)
    np.add.at(patient_counts, groups, class_counts)
    _require_two_patients(patient_counts, classes, target, group_noun, sample_noun)

    notes = _patient_notes(samples, sample_noun)
    given = [unpack_columns(sample).get("fold", "") for sample in samples]
    if any(given):
        parts = _given_parts(samples, given, groups)
        notes.append(_GIVEN_FOLDS)
    else:
        if folds > patients:
            notes.append(
                f"There are only {count(patients, group_noun)}, so the {folds} folds are lowered to {patients}."
            )
            folds = patients
        part_of_patient = pack(patient_counts, _shares(folds), np.random.default_rng(seed), target)
        parts = part_of_patient[groups]

    split = Split(parts, notes, test_fold)
    is_in_study = patient_counts.any(axis=0)
    for fold in range(split.folds):
        training, _, _ = split.roles(fold)
        is_in_training = class_counts[training].any(axis=0)
        absent = classes[is_in_study & ~is_in_training].tolist()
        if absent:
            notes.append(f"The training patients of fold {fold + 1} have no {some(absent)}, so its scores may be poor.")
    return split


def _require_two_patients(
    patient_counts: np.ndarray, classes: np.ndarray, target: int | None, noun: str, sample_noun: str
) -> None:
    """Raises UsageError unless two patients have the target, or each class if there is no target."""
    if target is None:
        needed = list(range(len(classes)))
        alternative = f"relabel its {sample_noun}s as another class or as `exclude`"
    else:
        needed = [target]
        alternative = "set another target"
    for index in needed:
        found = int(np.count_nonzero(patient_counts[:, index]))
        if found < 2:
            raise UsageError(
                f"The class {classes[index]} is found in {count(found, noun)}; expected at least 2, one to learn it "
                f"and one to test it. Add {noun}s, or {alternative}."
            )


def pack(counts: np.ndarray, shares: np.ndarray, rng: np.random.Generator, first: int | None = None) -> np.ndarray:
    """A part for each patient, so that every part is used and gets its share of every class.

    `counts` has a row of class counts for each patient. The largest patients are placed first, each in the part that
    it overfills least. The class `first` is spread before the others, which then only break its ties.
    """
    sizes = counts / np.maximum(counts.sum(axis=0), 1)  # each patient's fraction of each class
    if first is not None:
        sizes[:, first] *= _FIRST_CLASS_WEIGHT
    shuffled = rng.permutation(len(sizes))
    largest_first = shuffled[np.argsort(-sizes[shuffled].max(axis=1), kind="stable")]

    filled = np.zeros((len(shares), sizes.shape[1]))
    parts = np.zeros(len(sizes), int)
    for placed, patient in enumerate(largest_first):
        size = sizes[patient]
        growth = (2 * filled + size) @ size  # of each part's sum of squares: (filled + size)² − filled²
        cost = growth / shares + _TIE_BREAK * np.log1p(filled.sum(axis=1))
        is_empty = ~filled.any(axis=1)
        patients_left = len(largest_first) - placed
        if is_empty.sum() >= patients_left:
            cost[~is_empty] = np.inf  # or a part would stay empty
        parts[patient] = cost.argmin()
        filled[parts[patient]] += size
    return parts


def _given_parts(cores: Sequence[Core], given: list[str], groups: np.ndarray) -> np.ndarray:
    """The parts that the user's fold column names. Raises UsageError."""
    if not all(given) or len(set(given)) < _FEWEST_FOLDS:
        raise UsageError(
            f"The fold column has {dict(Counter(given))}; expected a fold for every row, and 3 folds or "
            "more. Fill it in, or rename the column to have folds drawn."
        )
    first_of_group: dict[int, int] = {}
    for index, group in enumerate(groups.tolist()):
        other = first_of_group.setdefault(group, index)
        if given[other] != given[index]:
            ids = [core["patient_id"] or core["slide_id"] for core in (cores[other], cores[index])]
            whose = " or ".join(dict.fromkeys(ids))
            raise UsageError(
                f"The fold column puts {whose} in folds {given[other]} ({cores[other]['core_id']}) and "
                f"{given[index]} ({cores[index]['core_id']}). Keep each patient in one fold, or remove the column."
            )
    names = sorted(set(given), key=lambda name: (len(name), name))  # so that 10 follows 9
    return np.array([names.index(name) for name in given])


def sample_evenly(labels: np.ndarray, parts: np.ndarray, most: int, seed: int) -> np.ndarray:
    """The indices of at most about `most` samples, taken in turns from each class of each part."""
    order = np.random.default_rng(seed).permutation(len(labels))
    taken: dict[tuple[int, int], int] = {}
    turn = np.zeros(len(labels), int)
    for index in order:
        key = (parts[index], labels[index])
        taken[key] = taken.get(key, 0) + 1
        turn[index] = taken[key]
    by_turn = order[np.argsort(turn[order], kind="stable")]
    wanted = max(most, len(taken))  # at least one of each class of each part
    return np.sort(by_turn[:wanted])
