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


@dataclass(frozen=True)
class Split:
    """`parts` gives each core's part, from 0. With three parts or more, each in turn tests and the next validates;
    or, without `test_fold`, each in turn validates. With two, part 0 trains and part 1 validates."""

    parts: np.ndarray
    notes: Sequence[str] = ()
    test_fold: bool = True

    @property
    def has_test(self) -> bool:
        return self.test_fold and self.folds > 1

    @property
    def folds(self) -> int:
        return int(self.parts.max()) + 1 if self.parts.max() >= 2 else 1

    @property
    def names(self) -> list[int | str]:
        """Each core's part, as splits.csv gives it."""
        return [part + 1 if self.folds > 1 else ("train", "validation")[part] for part in self.parts.tolist()]

    def roles(self, fold: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which cores train, validate and are scored in a fold."""
        if not self.has_test:
            validation = self.parts == (fold if self.folds > 1 else 1)
            return ~validation, validation, validation
        test, validation = self.parts == fold, self.parts == (fold + 1) % self.folds
        return ~test & ~validation, validation, test


def group_patients(cores: Sequence[Core]) -> np.ndarray:
    """A number for each core, shared by all cores that a model could not treat as strangers to each other."""
    parent = list(range(len(cores)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    marked: dict[Mark, list[int]] = defaultdict(list)
    for index, core in enumerate(cores):
        for key in marks(core):
            marked[key].append(index)
    for index, core in enumerate(cores):
        for key in probes(core):
            for other in marked.get(key, ()):
                low, high = sorted((root(index), root(other)))
                parent[high] = low
            marked[key] = marked[key][:1]  # they are one group now
    return np.unique([root(index) for index in range(len(cores))], return_inverse=True)[1]


def draw_split(cores: Sequence[Core], folds: int, seed: int, test_fold: bool = True) -> Split:
    """Split labelled cores by patient, else by slide; or follow their `fold` column. Raises UsageError."""
    classes, labels = np.unique([core["label"] for core in cores], return_inverse=True)
    return _split(cores, np.eye(len(classes), dtype=int)[labels], classes, (folds, seed, test_fold))


def split_slides(slides: Sequence[Core], regions: np.ndarray, recipe: Recipe) -> Split:
    """The same for slides with so many `regions` of each class. Those of the target are spread first."""
    how = (recipe.folds, recipe.training.seed, recipe.test_fold)
    return _split(slides, regions, np.array(recipe.classes), how, recipe.target_index)


def _split(
    cores: Sequence[Core], held: np.ndarray, classes: np.ndarray, how: tuple[int, int, bool], target: int | None = None
) -> Split:
    (folds, seed, test_fold), groups = how, group_patients(cores)
    thing = "core" if target is None else "slide"
    noun = "patient" if any(core["patient_id"] for core in cores) else "slide"
    patients = int(groups.max()) + 1
    if patients < 2:
        raise UsageError(
            f"All labelled {thing}s are from one {noun}, counting those with like ids or an identical image as one; "
            f"expected at least 2, so that one can be held out. Add slides, or name the patients in patient_id."
        )
    counts = np.zeros((patients, len(classes)), int)
    np.add.at(counts, groups, held)
    for index in (index for index in range(len(classes)) if target in (None, index)):
        if (found := int(np.count_nonzero(counts[:, index]))) < 2:
            other = "relabel its cores as another class or as `exclude`" if target is None else "set another target"
            raise UsageError(
                f"The class {classes[index]} is found in {count(found, noun)}; expected at least 2, one to learn it "
                f"and one to test it. Add {noun}s, or {other}."
            )
    notes = lookalike_notes(cores)
    if unnamed := sum(not patient_of(core) for core in cores):
        notes.append(
            f"{count(unnamed, thing)} without a patient_id are split by slide. A patient on two slides would then "
            "be on both sides, and the scores too good."
        )
    given = [unpack_columns(core).get("fold", "") for core in cores]
    if any(given):
        parts = _given_parts(cores, given, groups)
        notes.append("The folds are those of the fold column.")
    else:
        if folds > patients:
            notes.append(f"There are only {count(patients, noun)}, so the {folds} folds are lowered to {patients}.")
        shares = np.ones(min(folds, patients)) if min(folds, patients) >= 3 else np.array([3.0, 1.0])
        parts = pack(counts, shares, np.random.default_rng(seed), target)[groups]
    split = Split(parts, notes, test_fold)
    for fold in range(split.folds):
        if absent := classes[counts.any(0) & ~held[split.roles(fold)[0]].any(0)].tolist():
            notes.append(f"The training patients of fold {fold + 1} have no {some(absent)}, so its scores may be poor.")
    return split


def pack(counts: np.ndarray, shares: np.ndarray, rng: np.random.Generator, first: int | None = None) -> np.ndarray:
    """Give each row of class `counts` a part, so that every part is used and gets its share of every class.

    The class `first` is spread before the others, which then only break its ties.
    """
    sizes = counts / np.maximum(counts.sum(0), 1)
    if first is not None:
        sizes[:, first] *= 1e5
    shuffled = rng.permutation(len(sizes))
    order = shuffled[np.argsort(-sizes[shuffled].max(1), kind="stable")]
    held, parts = np.zeros((len(shares), sizes.shape[1])), np.zeros(len(sizes), int)
    for placed, group in enumerate(order):
        cost = (2 * held + sizes[group]) @ sizes[group] / shares + 1e-9 * np.log1p(held.sum(1))
        empty = ~held.any(1)
        if empty.sum() >= len(order) - placed:
            cost[~empty] = np.inf
        parts[group] = cost.argmin()
        held[parts[group]] += sizes[group]
    return parts


def _given_parts(cores: Sequence[Core], given: list[str], groups: np.ndarray) -> np.ndarray:
    if not all(given) or len(set(given)) < 3:
        raise UsageError(
            f"The fold column has {dict(Counter(given))}; expected a fold for every row, and 3 folds or "
            "more. Fill it in, or rename the column to have folds drawn."
        )
    first: dict[int, int] = {}
    for index, group in enumerate(groups.tolist()):
        if given[other := first.setdefault(group, index)] != given[index]:
            whose = " or ".join(
                dict.fromkeys(cores[at]["patient_id"] or cores[at]["slide_id"] for at in (other, index))
            )
            raise UsageError(
                f"The fold column puts {whose} in folds {given[other]} ({cores[other]['core_id']}) and "
                f"{given[index]} ({cores[index]['core_id']}). Keep each patient in one fold, or remove the column."
            )
    names = sorted(set(given), key=lambda name: (len(name), name))
    return np.array([names.index(name) for name in given])


def sample_evenly(labels: np.ndarray, parts: np.ndarray, most: int, seed: int) -> np.ndarray:
    """The indices of at most about `most` samples, taken in turns from each class of each part."""
    order = np.random.default_rng(seed).permutation(len(labels))
    taken: dict[tuple[int, int], int] = {}
    turn = np.zeros(len(labels), int)
    for index in order:
        key = (parts[index], labels[index])
        taken[key] = turn[index] = taken.get(key, 0) + 1
    return np.sort(order[np.argsort(turn[order], kind="stable")][: max(most, len(taken))])
