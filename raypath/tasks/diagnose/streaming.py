"""What is kept in memory of slides whose features stay on disk. Each is read whole, one at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from raypath.models.heads import softmax
from raypath.tasks.diagnose.attention import KeptTiles
from raypath.tasks.diagnose.head import ATTENTION_GAIN, Basis, statistics_of

ReadFeatures = Callable[[], np.ndarray]  # gives those of one slide, as float32 (tiles, width)

_SAMPLED_TILES = 8000  # of all slides together. They show how features vary
_KEPT_TILES = 400_000  # of all slides together, for attention to learn from: 200 MB
_FEWEST_KEPT, _MOST_KEPT = 32, 512  # of one slide that has more


@dataclass(frozen=True)
class Summary:
    """What every fold needs of a slide. `sample` has the features of a few random tiles."""

    read: ReadFeatures
    tiles: int
    statistics: np.ndarray
    sample: np.ndarray

    @classmethod
    def of(cls, read: ReadFeatures, slides: int) -> "Summary":
        """`slides` is the size of the study."""
        features = read()
        chosen = np.random.default_rng(len(features)).permutation(len(features))[: max(1, _SAMPLED_TILES // slides)]
        return cls(read, len(features), statistics_of(features), features[chosen])


class TileKeeper:
    """Keeps each slide's tiles as their places along `axes`; of a large slide, only some.

    Half of those are the ones that matter most. The others are drawn at random and stand for all the rest, so that
    attention over the kept tiles estimates that over the whole slide.
    """

    def __init__(self, slides: Sequence[Summary], basis: Basis, axes: np.ndarray, rng: np.random.Generator) -> None:
        self._slides, self._basis, self._axes, self._rng = slides, basis, axes, rng
        affordable = int(np.clip(_KEPT_TILES // len(slides), _FEWEST_KEPT, _MOST_KEPT))
        self._room = min(affordable, max(slide.tiles for slide in slides))
        shape = (len(slides), self._room)
        self.kept = KeptTiles(np.zeros((*shape, axes.shape[1]), np.float16), np.full(shape, -np.inf, np.float32))

    @property
    def is_whole(self) -> bool:
        return all(slide.tiles <= self._room for slide in self._slides)

    def keep_unusual(self) -> np.ndarray:
        """Before attention has learned anything: the tiles least like any landmark. Gives each slide's `pooled`."""
        pooled = []
        for number, slide in enumerate(self._slides):
            standard = self._basis.standard(slide.read())
            similarities = self._basis.similarities(standard)
            pooled.append(self._basis.pooled(slide.statistics, similarities))
            self._keep(number, standard, -similarities.max(1))
        return np.array(pooled)

    def keep_attended(self, weight: np.ndarray) -> None:
        """The tiles to which any column of `weight`, which is along the axes, pays most attention."""
        columns = self._axes @ weight.reshape(len(weight), -1)
        for number, slide in enumerate(self._slides):
            if slide.tiles > self._room:
                standard = self._basis.standard(slide.read())
                self._keep(number, standard, softmax(ATTENTION_GAIN * (standard @ columns).T).max(0))

    def _keep(self, number: int, standard: np.ndarray, priority: np.ndarray) -> None:
        chosen = np.argsort(-priority, kind="stable")
        log_counts = np.zeros(min(len(chosen), self._room))
        if len(chosen) > self._room:
            first, rest = np.split(chosen, [self._room // 2])
            drawn = self._rng.choice(rest, self._room - len(first), replace=False)
            chosen = np.concatenate([first, drawn])
            log_counts[len(first) :] = np.log(len(rest) / len(drawn))
        self.kept.places[number, : len(chosen)] = standard[chosen] @ self._axes
        self.kept.log_counts[number, : len(chosen)] = log_counts
