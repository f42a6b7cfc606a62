"""A trained ensemble: from a slide's features to its diagnosis."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from raypath.errors import UsageError
from raypath.inference.features import FeatureEncoder
from raypath.inference.members import checked_images, read_arrays
from raypath.inference.views import View
from raypath.models.bundle import Bundle
from raypath.models.heads import softmax
from raypath.models.inputs import CorePixels
from raypath.slides.grid import tile_count
from raypath.tasks.diagnose.features import require_encoder
from raypath.tasks.diagnose.head import BagHead, statistics_of
from raypath.tasks.diagnose.labels import ABSENCES
from raypath.threads import usable_cpus

_NOVELTY_TILES = 256  # of a slide, evenly spread. Their median is as good as that of all
_PLAINLY_ABSENCE = 0.8  # of the weight of the experts that take some class for absence
_TILES_AT_ONCE = 64


@dataclass(frozen=True)
class Diagnosis:
    """`probabilities` has the slide's for each class, and `tile_probabilities` those of each tile, were it alone."""

    probabilities: np.ndarray
    tile_probabilities: np.ndarray
    novelty: float
    members: int


class Diagnoser:
    """`classes`, `mpp` and `size_px` say what it tells apart, and what its encoder must be given.

    The last two are None if it learned from HDF5 files that did not state them.
    """

    def __init__(self, bundle: Bundle, exact: bool = False) -> None:
        self.bundle, self.recipe, self._exact = bundle, bundle.recipe, exact
        self.classes, self.mpp, self.size_px = (
            self.recipe.classes,
            self.recipe.stated("mpp"),
            self.recipe.stated("size"),
        )

    def predict(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """The probability of each class for each RGB uint8 image at `mpp`, all of which is taken for tissue."""
        return self.predict_features(self._encode(image) for image in checked_images(images))

    def predict_features(self, bags: Iterable[np.ndarray]) -> np.ndarray:
        """The same for each slide's features, as (tiles, width)."""
        return np.array([self.diagnose(bag).probabilities for bag in bags]).reshape(-1, len(self.classes))

    def diagnose(self, features: np.ndarray, folds: Sequence[int] | None = None) -> Diagnosis:
        """Of one slide, by the members of these folds or by all. Raises UsageError."""
        features, width = np.asarray(features, np.float32), self.bundle.members[0].spec.width
        if features.ndim != 2 or features.shape[1] != width or not len(features):
            raise UsageError(f"Expected a slide's features as (tiles, {width}), found the shape {features.shape}.")
        statistics = statistics_of(features)
        if not np.isfinite(statistics).all():
            raise UsageError("Some of the slide's features are not numbers. Encode it again.")
        members = zip(self.bundle.members, self._heads, strict=True)
        heads = [head for member, head in members if folds is None or member.fold in folds]
        of_slide, of_tiles = zip(*(head.logits(features, statistics) for head in heads), strict=True)
        sampled = features[:: -(-len(features) // _NOVELTY_TILES)]
        novelty = np.mean([np.median(head.novelty.distances(sampled)) for head in heads])
        return Diagnosis(softmax(np.array(of_slide)).mean(0), softmax(np.mean(of_tiles, 0)), float(novelty), len(heads))

    def shown_class(self, probabilities: np.ndarray) -> int:
        """The class of a slide's heatmap: the target, or else the likeliest that is not the absence of the others."""
        if self.recipe.target:
            return self.recipe.target_index
        return int(np.argmax(np.where(self._is_absence, -1, probabilities)))

    @cached_property
    def _is_absence(self) -> np.ndarray:
        """By its name, or because the members have learned to take it so."""
        if self.classes[0] in ABSENCES:
            return np.arange(len(self.classes)) == 0
        shares = np.sum([head.attention.absence for head in self._heads], axis=0)
        return shares > _PLAINLY_ABSENCE * shares.sum()

    @cached_property
    def _heads(self) -> list[BagHead]:
        return [BagHead.from_arrays(read_arrays(self.bundle.folder / member.head)) for member in self.bundle.members]

    @cached_property
    def _encoder(self) -> FeatureEncoder:
        require_encoder(self.bundle)
        member = self.bundle.members[0]
        return FeatureEncoder(member.spec, self.bundle.folder / member.encoder, usable_cpus(), exact=self._exact)

    def _encode(self, image: np.ndarray) -> np.ndarray:
        """Tiles lie as on a slide: from the corner, and with white past the edges."""
        size, stride = self.recipe.size, self.recipe.stride
        tops, lefts = (np.arange(tile_count(side, size, stride)) * stride for side in image.shape[:2])
        margins = (max(0, tops[-1] + size - image.shape[0]), max(0, lefts[-1] + size - image.shape[1]))
        padded = np.pad(image, [(0, margins[0]), (0, margins[1]), (0, 0)], constant_values=255)
        tiles = [padded[top : top + size, left : left + size] for top in tops for left in lefts]
        batches = (np.stack(tiles[first : first + _TILES_AT_ONCE]) for first in range(0, len(tiles), _TILES_AT_ONCE))
        return np.concatenate([self._encoder.features([View(CorePixels(batch))]) for batch in batches])
