"""The cores of a dataset as the active learner sees them: from any labels to a classifier, and to the next question.

Nothing is kept from one set of labels to the next, so neither their order nor a label taken back leaves a trace.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController

from raypath.models.heads import Head
from raypath.tasks.classify.few_labels import Bags, Fit, core_probabilities, fit_cores, layers_of
from raypath.tasks.classify.queries import choose, trust_in
from raypath.tasks.classify.tile_basis import learn_basis

Opinions = Mapping[int, Mapping[str, float]]  # by the numbers of some cores, a model's probability of each class

_TYPICAL_FIRST = 5  # labels, before doubt is asked about
_HUMILITY = 0.05  # the share of another model's probabilities that is spread evenly, so that a label can overrule it
_LEAST_TRUST = 0.5  # a model that the labels bear out less is set aside
# Which class is the background is found by trying each, within these limits, where the recipe's is not among them.
_MOST_CLASSES_TRIED, _MOST_CORES_TRIED = 4, 200
_CLEARLY_BETTER = 0.9  # a background's loss must be under this share of the loss without one

# NumPy and SciPy each bring a BLAS whose threads spin while they wait. With products as small as these, the two starve
# each other, and an answer takes ten times as long as on one thread.
_on_one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")


@dataclass(frozen=True)
class Classifier:
    """`probabilities` are those that `head` gives, as (cores, classes). `trust` is the weight of another model."""

    classes: tuple[str, ...]
    probabilities: np.ndarray
    head: Head | None = None
    trust: float = 0.0


class Pool:
    """`features` has a row for each tile, and `owners` the number of its core, in order.

    `groups` has the numbers of each core's slide and patient, as (2, cores). Classes named in `order` come first.
    """

    @_on_one_thread
    def __init__(
        self,
        features: np.ndarray,
        owners: np.ndarray,
        groups: np.ndarray,
        opinions: Opinions,
        order: Sequence[str],
        background: str | None,
        rng: np.random.Generator,
    ) -> None:
        self._groups, self._order, self._background = groups, order, background
        self._basis = learn_basis(features, owners, groups, rng)
        self._bags = Bags(self._basis.coordinates(features), np.bincount(owners))
        self._means = self._bags.mean(self._bags.tiles)
        self._shuffled = rng.permutation(len(self._means))
        self._start_classes = self._in_order({name for opinion in opinions.values() for name in opinion})
        self._start = self._imitate(opinions) if opinions else None

    @_on_one_thread
    def learn(self, labels: Mapping[int, str]) -> Classifier:
        """From the classes of some cores, by their numbers."""
        cores = np.array(sorted(labels), int)
        names = [labels[number] for number in cores.tolist()]
        trust = self._trust(cores, names)
        classes = self._in_order({*names, *self._start_classes} if trust else set(names))
        if len(classes) < 2:
            return Classifier(classes, np.ones((len(self._means), len(classes))))
        start = None
        if self._start and trust:
            centred = self._start.weights - self._start.weights.mean(1, keepdims=True)  # a new class starts in between
            start = trust * centred @ _one_hot(self._start_classes, classes)
        if self._start and not names:
            fit = self._start
        else:
            bags, targets = self._bags.of(cores), _one_hot(names, classes)
            fit = fit_cores(bags, targets, self._background_of(bags, targets, classes), start)
        layers = layers_of(fit, self._bags.has_several)
        return Classifier(classes, core_probabilities(self._bags, *layers), self._basis.head(*layers), trust)

    @_on_one_thread
    def suggest(self, classifier: Classifier, answered: np.ndarray, count: int) -> list[int]:
        """The numbers of up to `count` cores that the mask `answered` leaves."""
        leads = None
        if len(classifier.classes) > 1 and answered.sum() >= _TYPICAL_FIRST:
            second, first = np.log(np.sort(classifier.probabilities)[:, -2:] + 1e-300).T
            leads = first - second
        return choose(self._means, leads, answered, self._groups, self._shuffled, count)

    def _in_order(self, names: set[str]) -> tuple[str, ...]:
        return (*(name for name in self._order if name in names), *sorted(names - set(self._order)))

    def _imitate(self, opinions: Opinions) -> Fit:
        """Another model in these coordinates, so that one head can hold both it and what the labels add."""
        classes, bags = self._start_classes, self._bags.of(np.array(list(opinions)))
        stated = np.array([[opinion.get(name, 0) for name in classes] for opinion in opinions.values()])
        targets = (1 - _HUMILITY) * stated + _HUMILITY / len(classes)
        return fit_cores(bags, targets, self._background_of(bags, targets, classes))

    def _trust(self, cores: np.ndarray, names: Sequence[str]) -> float:
        if not self._start:
            return 0.0
        if not names:
            return 1.0
        classes = self._in_order({*names, *self._start_classes})
        own = core_probabilities(self._bags.of(cores), *layers_of(self._start, self._bags.has_several))
        trust = trust_in(own @ _one_hot(self._start_classes, classes), _one_hot(names, classes), self._means[cores])
        return min(trust, 1.0) if trust >= _LEAST_TRUST else 0.0

    def _background_of(self, bags: Bags, targets: np.ndarray, classes: Sequence[str]) -> int | None:
        if not self._bags.has_several:
            return None
        if self._background in classes:
            return classes.index(self._background)
        if len(classes) > _MOST_CLASSES_TRIED:
            return None
        tried = self._shuffled[self._shuffled < len(targets)][:_MOST_CORES_TRIED]
        some_bags, some_targets = bags.of(tried), targets[tried]
        without = fit_cores(some_bags, some_targets, None)
        fits = (fit_cores(some_bags, some_targets, number) for number in range(len(classes)))
        best = min(fits, key=lambda fit: fit.loss)
        return best.background if best.loss < _CLEARLY_BETTER * without.loss else None


def _one_hot(names: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    return np.eye(len(classes))[[classes.index(name) for name in names]]
