"""Teach a classifier of cores one answer at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from raypath.errors import UsageError
from raypath.io.files import PathLike
from raypath.models.heads import Head
from raypath.runtime.job import Outcome
from raypath.store.dataset import open_dataset
from raypath.store.shards import Record
from raypath.tasks.classify.few_labels import FewLabels
from raypath.tasks.classify.finishing import Answers, finish
from raypath.tasks.classify.spot_check import Check, Estimate, estimate_accuracy
from raypath.tasks.classify.taught_model import Taught
from raypath.tasks.embedding.making import make_features
from raypath.tracking.registry import open_model
from raypath.words import EXCLUDE, canonical, some

_SURE = 0.8  # a core whose class is less likely than this is in doubt


class Labeller:
    """Asks for the cores of a dataset that teach the most, and classifies the rest. It writes no labels.

    The same labels and seed give the same answers, in whatever order the labels came. It is for one thread at a time.
    """

    _taught: Callable[..., Taught] | None = None  # with the dataset, its features and the starting model filled in

    def __init__(self, dataset: PathLike, model: PathLike | None = None, *, seed: int = 0) -> None:
        """`dataset` is a folder of `run cores`. Someone else's `model` is a starting point. Raises UsageError."""
        opened = open_dataset(dataset, "cores")
        start = open_model(model, None) if model else None
        stored = make_features(opened, start)
        self._taught = partial(Taught, opened, stored, start)
        self._start(stored.cores, stored.by_core(), None, opened.recipe.classes, seed)

    @classmethod
    def from_features(
        cls,
        cores: Sequence[Record],
        features: Sequence[np.ndarray],
        prior: Mapping[str, np.ndarray] | None = None,
        *,
        order: Sequence[str] = (),
        seed: int = 0,
    ) -> "Labeller":
        """Of present `cores`, each with `core_id`, `slide_id` and `patient_id`, and its (tiles, width) `features`.

        `prior` is another model's opinion: for each of its classes, every core's probability. Classes named in
        `order` come first in `classes`.
        """
        labeller = cls.__new__(cls)
        labeller._start(cores, features, prior, order, seed)
        return labeller

    def _start(
        self,
        cores: Sequence[Record],
        features: Sequence[np.ndarray],
        prior: Mapping[str, np.ndarray] | None,
        order: Sequence[str],
        seed: int,
    ) -> None:
        if not cores:
            raise UsageError("There are no present cores to label. Check the dataset's report.")
        self.core_ids: tuple[str, ...] = tuple(core["core_id"] for core in cores)
        self._numbers = {core_id: number for number, core_id in enumerate(self.core_ids)}
        self._order = tuple(order)
        self._learner = FewLabels(features, seed)
        self._random_order = np.random.default_rng([seed, 1]).permutation(len(cores))
        self._labels: dict[str, str] = {}
        self._checks: dict[str, Check] = {}
        self._drawn: set[str] = set()  # by `check`, and not yet answered
        self._learn()

    @property
    def labels(self) -> dict[str, str]:
        """Those that were added, `exclude` among them."""
        return dict(self._labels)

    @property
    def classes(self) -> tuple[str, ...]:
        """Those that can be predicted, in the order of `probabilities` and `head`."""
        return self._classes

    def suggest(self, n: int = 1) -> list[str]:
        """The ids of up to `n` unlabelled cores that are best labelled next. Asking again gives the same ones."""
        allowed = self._unlabelled()
        chosen = self._learner.choose(max(n, 0), allowed, len(self._labels), self._confidence())
        return [self.core_ids[number] for number in chosen]

    def add(self, labels: Mapping[str, str | None]) -> None:
        """Learn these. `exclude` is neither learned nor asked again, and None takes a label back.

        Raises UsageError, and changes nothing, if an id is not that of a present core or a label is no name.
        """
        unknown = [core_id for core_id in labels if core_id not in self._numbers]
        if unknown:
            raise UsageError(f"No present core has the id {some(unknown)}. Take ids from suggest() or predicted().")
        names = {core_id: _class_name(core_id, label) for core_id, label in labels.items()}
        self._score(names)
        for core_id, name in names.items():
            if name is None:
                self._labels.pop(core_id, None)
            else:
                self._labels[core_id] = name
        self._learn()

    def predicted(self) -> dict[str, str | None]:
        """The class of every present core. A person's label wins. None while no class is known."""
        if not self._classes:
            return dict.fromkeys(self.core_ids) | self._labels
        names = [self._classes[index] for index in self._probabilities.argmax(1).tolist()]
        return {**dict(zip(self.core_ids, names, strict=True)), **self._labels}

    def probabilities(self) -> np.ndarray:
        """The classifier's own, also for labelled cores, as (`core_ids`, `classes`)."""
        return self._probabilities.copy()

    def confidence(self) -> dict[str, float]:
        """How likely each core's class is: 1 for a person's, and 0 until there are two classes to choose from."""
        return dict(zip(self.core_ids, self._confidence().tolist(), strict=True))

    def in_doubt(self) -> list[str]:
        """The unlabelled cores whose class is unsure, the least sure first."""
        confidence = self._confidence()
        doubtful = np.flatnonzero(confidence < _SURE)
        return [self.core_ids[number] for number in doubtful[np.argsort(confidence[doubtful], kind="stable")].tolist()]

    def check(self, n: int = 1) -> list[str]:
        """Up to `n` unlabelled cores, drawn at random. `add` scores each before it learns it.

        They are given again until they are answered, since passing over hard ones would flatter the estimate.
        Raises UsageError while there is no class to score.
        """
        if not self._classes:
            raise UsageError("There is nothing to check yet. Label some cores from suggest() first.")
        waiting = self._random_order[self._unlabelled()[self._random_order]]
        drawn = [self.core_ids[number] for number in waiting[: max(n, 0)].tolist()]
        self._drawn.update(drawn)
        return drawn

    def estimate(self) -> Estimate | None:
        """The accuracy on the unlabelled cores. None before a check, and once much more has been taught since."""
        return estimate_accuracy(list(self._checks.values()), self._chosen())

    @property
    def checks(self) -> list[dict[str, Any]]:
        """The answered checks as plain values, oldest first. Taking a core's label back takes its check back too."""
        return [asdict(check) for check in self._checks.values()]

    def restore_checks(self, checks: Iterable[Mapping[str, Any]]) -> None:
        """Replace `checks`, after `add` has been given the labels. Those of cores without a label are dropped."""
        stored = (Check(**check) for check in checks)
        self._checks = {
            check.core_id: replace(check, label=self._labels[check.core_id])
            for check in stored
            if check.core_id in self._labels
        }

    def head(self) -> Head:
        """The classifier behind `predicted`, without novelty. Raises UsageError until there are two classes."""
        if len(self._classes) < 2:
            raise UsageError(f"A model needs two classes or more, but there is {some(self._classes) or 'none'}.")
        return self._head

    def finish(
        self, out: PathLike | None = None, *, answers: Answers | None = None, tracking_uri: str | None = None
    ) -> Outcome:
        """Write the model to `out`/model and register it, and every core's class to `out`/results.

        `out` is `finished` in the dataset unless given. `answers` are a review's, from which the labels came.
        Raises UsageError until there are two classes.
        """
        if not self._taught:
            raise UsageError("This labeller has no dataset. Make it with raypath.Labeller(DATASET).")
        taught = self._taught(self.head(), self.classes, self.labels, self.estimate())
        return finish(taught, out, answers or {}, tracking_uri)

    def _score(self, names: Mapping[str, str | None]) -> None:
        chosen = self._chosen()
        for core_id, name in names.items():
            if name is None:
                self._checks.pop(core_id, None)
            elif core_id in self._checks:
                self._checks[core_id] = replace(self._checks[core_id], label=name)
            elif core_id in self._drawn and self._classes:
                predicted = self._classes[self._probabilities[self._numbers[core_id]].argmax()]
                self._checks[core_id] = Check(core_id, predicted, name, chosen)
            self._drawn.discard(core_id)

    def _learn(self) -> None:
        taught = sorted((self._numbers[core_id], name) for core_id, name in self._labels.items() if name != EXCLUDE)
        found = {name for _, name in taught}
        self._classes = (*(name for name in self._order if name in found), *sorted(found - set(self._order)))
        self._probabilities = np.zeros((len(self.core_ids), 0))
        if taught:
            cores = np.array([number for number, _ in taught])
            labels = np.array([self._classes.index(name) for _, name in taught])
            self._head, self._probabilities = self._learner.fit(cores, labels, len(self._classes))

    def _chosen(self) -> int:
        return sum(name != EXCLUDE and core_id not in self._checks for core_id, name in self._labels.items())

    def _unlabelled(self) -> np.ndarray:
        unlabelled = np.ones(len(self.core_ids), bool)
        unlabelled[[self._numbers[core_id] for core_id in self._labels]] = False
        return unlabelled

    def _confidence(self) -> np.ndarray:
        of_classifier = self._probabilities.max(1) if len(self._classes) > 1 else 0.0
        return np.where(self._unlabelled(), of_classifier, 1.0)


def _class_name(core_id: str, label: object) -> str | None:
    if label is None:
        return None
    if not isinstance(label, str) or not canonical(label):
        raise UsageError(f"Core {core_id} was given the label {label!r}. Give a class's name, or None to take it back.")
    return canonical(label)
