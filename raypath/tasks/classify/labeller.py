"""Teach a classifier of cores one answer at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from raypath.errors import UsageError
from raypath.io.files import PathLike
from raypath.models.heads import Head
from raypath.recipes.schema import UNCERTAIN
from raypath.runtime.job import Outcome
from raypath.store.dataset import open_dataset
from raypath.store.patients import patient_of
from raypath.store.shards import Record
from raypath.tasks.classify.finishing import Answers, finish, has_enough_labels, require_enough_labels
from raypath.tasks.classify.pool import Pool
from raypath.tasks.classify.spot_check import Check, Estimate, estimate_accuracy
from raypath.tasks.classify.starting_model import encoding_model, opinions_of
from raypath.tasks.classify.taught_model import Taught
from raypath.tasks.embedding.cores import make_features
from raypath.tracking.registry import open_model
from raypath.words import EXCLUDE, canonical, count, some

_SURE = 0.8  # a core whose class is less likely than this is in doubt
_FEWEST_TO_BE_SURE = 10  # labels. With fewer, a whole class may be unseen, and its cores surely called another
_MOST_CLASSES = 100  # time and memory grow with them, and more are likely to be ids


class Labeller:
    """Asks for the cores of a dataset that teach the most, and classifies the rest. It writes no labels.

    The same labels and seed give the same answers, in whatever order the labels came. It is for one thread at a time.
    """

    _taught: Callable[..., Taught] | None = None  # with the dataset, its features and the starting model filled in

    def __init__(self, dataset: PathLike, model: PathLike | None = None, *, seed: int = 0) -> None:
        """`dataset` is a folder of `run cores`. Someone else's `model` is a starting point. Raises UsageError."""
        opened = open_dataset(dataset, "cores")
        start = open_model(model, None) if model else None
        stored = make_features(opened, encoding_model(opened, start))
        self._taught = partial(Taught, opened, stored, start)
        opinions = opinions_of(start, opened, stored, np.random.default_rng([seed, 2])) if start else {}
        recipe = start.recipe if start else opened.recipe
        self._start(stored.cores, stored.values, stored.owners, opinions, recipe.classes, recipe.background, seed)

    @classmethod
    def from_features(
        cls,
        cores: Sequence[Record],
        features: Sequence[np.ndarray],
        opinions: Mapping[str, Mapping[str, float]] | None = None,
        *,
        order: Sequence[str] = (),
        background: str | None = None,
        seed: int = 0,
    ) -> "Labeller":
        """Of present `cores`, each with `core_id`, `slide_id` and `patient_id`, and its (tiles, width) `features`.

        `opinions` are another model's: by the ids of some cores, each class's probability. Classes named in `order`
        come first. A core is of the class `background` only if it holds no other. Raises UsageError.
        """
        sizes = [len(own) for own in features]
        if not cores or len(sizes) != len(cores) or 0 in sizes:
            raise UsageError(f"Expected the features of one tile or more for each of {count(len(cores), 'core')}.")
        if len({core["core_id"] for core in cores}) < len(cores):
            raise UsageError("Several cores have the same core_id. Give each its own.")
        shapes = {np.shape(own)[1:] for own in features}
        if len(shapes) > 1 or len(shapes.pop()) != 1:
            raise UsageError("Expected each core's features in the shape (tiles, width), all of one width.")
        values = np.concatenate(features, dtype=np.float32)
        if not np.isfinite(values).all():
            raise UsageError("Expected the features as finite numbers.")
        labeller = cls.__new__(cls)
        labeller._start(cores, values, np.repeat(np.arange(len(cores)), sizes), opinions or {}, order, background, seed)
        return labeller

    def _start(
        self,
        cores: Sequence[Record],
        features: np.ndarray,
        owners: np.ndarray,
        opinions: Mapping[str, Mapping[str, float]],
        order: Sequence[str],
        background: str | None,
        seed: int,
    ) -> None:
        self.core_ids: tuple[str, ...] = tuple(core["core_id"] for core in cores)
        self._numbers = {core_id: number for number, core_id in enumerate(self.core_ids)}
        self._require_known(opinions)
        by_number = {
            self._numbers[core_id]: {canonical(name): probability for name, probability in opinion.items()}
            for core_id, opinion in opinions.items()
        }
        order, background = [canonical(name) for name in order], background and canonical(background)
        rng = np.random.default_rng(seed)
        self._pool = Pool(features, owners, _groups(cores), by_number, order, background, rng)
        self._random_order = np.random.default_rng([seed, 1]).permutation(len(cores))
        self._random_places = np.argsort(self._random_order)
        self._labels: dict[str, str] = {}
        self._checks: dict[str, Check] = {}
        # The cores of `check` that do not count yet, in the random order. One that is unanswered has None.
        self._drawn: dict[str, Check | None] = {}
        self._learn()

    @property
    def labels(self) -> dict[str, str]:
        """Those that were added, `exclude` among them."""
        return dict(self._labels)

    @property
    def classes(self) -> tuple[str, ...]:
        """Those that can be predicted, in the order of `probabilities` and `head`."""
        return self._classifier.classes

    @property
    def trust(self) -> float:
        """The weight of the starting model: 1 at first, and 0 once the labels have overruled it, or without one."""
        return self._classifier.trust

    @property
    def can_finish(self) -> bool:
        return has_enough_labels(self._labels)

    def suggest(self, n: int = 1) -> list[str]:
        """The ids of up to `n` unlabelled cores that are best labelled next. Asking again gives the same ones."""
        numbers = self._pool.suggest(self._classifier, ~self._unlabelled(), max(n, 0))
        chosen = [self.core_ids[number] for number in numbers]
        if self._drawn.keys() & chosen:  # a check was left unfinished, and the answers to come are not random ones
            self._drawn.clear()
        return chosen

    def add(self, labels: Mapping[str, str | None]) -> None:
        """Learn these. `exclude` is neither learned nor asked again, and None takes a label back.

        Raises UsageError, and changes nothing, if an id is not that of a present core, or a label is no class.
        """
        if not hasattr(labels, "items"):
            raise UsageError(f"Expected the labels as {{core_id: label}}, but got a {type(labels).__name__}.")
        self._require_known(labels.keys())
        names = {str(core_id): _class_name(core_id, label) for core_id, label in labels.items()}
        after = {core_id: name for core_id, name in (self._labels | names).items() if name is not None}
        classes = set(after.values()) - {EXCLUDE}
        if len(classes) > _MOST_CLASSES:
            raise UsageError(f"These labels make {len(classes):,} classes. Teach at most {_MOST_CLASSES}.")
        self._score(names)
        self._labels = after
        self._learn()

    def predicted(self) -> dict[str, str | None]:
        """The class of every present core. A person's label wins. None while no class is known."""
        if not self.classes:
            return dict.fromkeys(self.core_ids) | self._labels
        names = np.array(self.classes, object)[self._classifier.probabilities.argmax(1)].tolist()
        return {**dict(zip(self.core_ids, names, strict=True)), **self._labels}

    def probabilities(self) -> np.ndarray:
        """The classifier's own, also for labelled cores, as (`core_ids`, `classes`)."""
        return self._classifier.probabilities.copy()

    def in_doubt(self) -> list[str]:
        """The unlabelled cores whose class is unsure, the least sure first. All are, until ten have two classes."""
        confidence = self._classifier.probabilities.max(1) if len(self.classes) > 1 else np.zeros(len(self.core_ids))
        is_unsure = confidence < _SURE if self._can_be_sure() else True
        doubtful = np.flatnonzero(self._unlabelled() & is_unsure)
        return [self.core_ids[number] for number in doubtful[np.argsort(confidence[doubtful], kind="stable")].tolist()]

    def check(self, n: int = 1) -> list[str]:
        """Up to `n` unlabelled cores, drawn at random. `add` scores each before it learns it.

        Passing over hard ones would flatter the estimate. So each is given again until it is answered, and those
        after it count only then.
        Raises UsageError while there is no class to score.
        """
        if not self.classes:
            raise UsageError("There is nothing to check yet. Label some cores from suggest() first.")
        waiting = self._random_order[self._unlabelled()[self._random_order]]
        drawn = [self.core_ids[number] for number in waiting[: max(n, 0)].tolist()]
        in_order = sorted({*self._drawn, *drawn}, key=lambda core_id: self._random_places[self._numbers[core_id]])
        self._drawn = {core_id: self._drawn.get(core_id) for core_id in in_order}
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
        if not self._classifier.head:
            raise UsageError(f"A model needs two classes or more, but there is {some(self.classes) or 'none'}.")
        return self._classifier.head

    def finish(
        self, out: PathLike | None = None, *, answers: Answers | None = None, tracking_uri: str | None = None
    ) -> Outcome:
        """Write the model to `out`/model and register it, and every core's class to `out`/results.

        `out` is `finished` in the dataset unless given. `answers` are a review's, from which the labels came.
        Raises UsageError until the labels have two classes.
        """
        if not self._taught:
            raise UsageError("This labeller has no dataset. Make it with raypath.Labeller(DATASET).")
        require_enough_labels(self._labels)
        min_confidence = _SURE if self._can_be_sure() else 1.0
        taught = self._taught(self.head(), self.classes, self.labels, self.estimate(), min_confidence)
        return finish(taught, out, answers or {}, tracking_uri)

    def _require_known(self, core_ids: Iterable[str]) -> None:
        unknown = [core_id for core_id in core_ids if core_id not in self._numbers]
        if unknown:
            raise UsageError(f"No present core has the id {some(unknown)}. Take ids from suggest() or predicted().")

    def _score(self, names: Mapping[str, str | None]) -> None:
        chosen = self._chosen()
        for core_id, name in names.items():
            if core_id in self._drawn:
                self._drawn[core_id] = self._scored(core_id, name, chosen)
            elif name is None:
                self._checks.pop(core_id, None)
            elif core_id in self._checks:
                self._checks[core_id] = replace(self._checks[core_id], label=name)
        for core_id, check in list(self._drawn.items()):
            if check is None:
                break
            self._checks[core_id] = check
            del self._drawn[core_id]

    def _scored(self, core_id: str, name: str | None, chosen: int) -> Check | None:
        """A drawn core's check. A corrected answer keeps the class from before the first one was learned."""
        if name is None or not self.classes:
            return None
        earlier = self._drawn[core_id]
        if earlier:
            return replace(earlier, label=name)
        predicted = self.classes[self._classifier.probabilities[self._numbers[core_id]].argmax()]
        return Check(core_id, predicted, name, chosen)

    def _learn(self) -> None:
        taught = {self._numbers[core_id]: name for core_id, name in self._labels.items() if name != EXCLUDE}
        self._classifier = self._pool.learn(taught)

    def _can_be_sure(self) -> bool:
        return sum(name != EXCLUDE for name in self._labels.values()) >= _FEWEST_TO_BE_SURE

    def _chosen(self) -> int:
        random = self._checks.keys() | self._drawn.keys()
        return sum(name != EXCLUDE and core_id not in random for core_id, name in self._labels.items())

    def _unlabelled(self) -> np.ndarray:
        unlabelled = np.ones(len(self.core_ids), bool)
        unlabelled[[self._numbers[core_id] for core_id in self._labels]] = False
        return unlabelled


def _class_name(core_id: str, label: object) -> str | None:
    if label is None:
        return None
    if not isinstance(label, str) or not canonical(label):
        raise UsageError(f"Core {core_id} was given the label {label!r}. Give a class's name, or None to take it back.")
    if canonical(label) == UNCERTAIN:
        raise UsageError(f"Core {core_id}: '{UNCERTAIN}' cannot be a class. Leave it unlabelled, or give '{EXCLUDE}'.")
    return canonical(label)


def _groups(cores: Sequence[Record]) -> np.ndarray:
    """The numbers of each core's slide and patient, as (2, cores). A core without a patient is its own."""
    slides = [core["slide_id"] for core in cores]
    patients = [str(patient_of(core) or ("core", number)) for number, core in enumerate(cores)]
    return np.array([np.unique(names, return_inverse=True)[1] for names in (slides, patients)])
