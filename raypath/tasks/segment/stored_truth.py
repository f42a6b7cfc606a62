"""Score heatmaps against the annotations of `tile` datasets just as `run evaluate` does, but without the slides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import shapely
from numpy.typing import NDArray

from raypath.annotations.base import IGNORE, Annotations, Pair, Region
from raypath.annotations.read import read_annotations
from raypath.io.files import as_path
from raypath.recipes.schema import Recipe
from raypath.slides.frame import Frame
from raypath.slides.reader import Slide
from raypath.store.dataset import Dataset, stored_annotation
from raypath.store.heatmaps import Heatmap
from raypath.store.shards import Record
from raypath.tasks.segment.class_maps import ClassMap
from raypath.tasks.segment.corrections import Layer, slide_layers
from raypath.tasks.segment.diagnoses import NoOutlines
from raypath.tasks.segment.ignored import WithIgnored, ignored_areas
from raypath.tasks.segment.measures import SlideScores
from raypath.tasks.segment.overlap import CUTOFFS
from raypath.tasks.segment.slide_scores import compare_slide
from raypath.tasks.segment.truth import truth_recipe


@dataclass(frozen=True)
class _Geometry:
    """All that reading and comparing outlines asks of a slide."""

    path: Path
    bounds: tuple[int, int, int, int]
    mpp_xy: Pair


class _Corrected(Annotations):
    """Annotations whose labels are replaced by those of `later`, within its frames."""

    def __init__(self, earlier: Annotations, later: Annotations, slide: Slide) -> None:
        super().__init__(later.path, slide, later.classes, later.notes)
        self._earlier, self._later = earlier, later

    def rasterize(self, x: float, y: float, width: int, height: int, scale: Pair) -> NDArray[np.uint8]:
        earlier, later = (labels.rasterize(x, y, width, height, scale) for labels in (self._earlier, self._later))
        return np.where(later == IGNORE, earlier, later)

    def regions(self) -> list[Region]:
        replaced = shapely.union_all([frame.geometry for frame in self._later.frames])
        left = (replace(region, geometry=region.geometry.difference(replaced)) for region in self._earlier.regions())
        return [*(region for region in left if region.geometry.area), *self._later.regions()]


class StoredTruth:
    """The slides of `datasets`, with their classes named as `recipe` names them."""

    def __init__(self, datasets: Sequence[Dataset], recipe: Recipe) -> None:
        self._recipes = {dataset.folder: truth_recipe(recipe, dataset.folder) for dataset in datasets}
        self._ignored = {dataset.folder: ignored_areas(dataset) for dataset in datasets}
        self._layers = slide_layers(datasets)

    def score(
        self, row: Record, heatmap: Heatmap, predicted: ClassMap | None = None, cutoffs: Sequence[float] = CUTOFFS
    ) -> SlideScores:
        """`row` is the slide's result. Raises SlideError if the dataset's GeoJSON is gone or cannot be read."""
        first, *later = self._layers[row["slide_id"]]
        dataset = first.dataset
        frame = Frame.from_json(first.slide.details["frame"])
        mpp_xy = (dataset.recipe.mpp / frame.scale[0], dataset.recipe.mpp / frame.scale[1])
        slide = cast(Slide, _Geometry(as_path(first.slide.path), frame.bounds, mpp_xy))

        labels = self._shapes(first, slide)
        if ignored := self._ignored[dataset.folder].get(row["slide_id"]):
            labels = WithIgnored(labels, slide, ignored)
        for layer in later:
            labels = _Corrected(labels, self._shapes(layer, slide), slide)
        return compare_slide(row, heatmap, predicted, labels, slide, self._recipes[dataset.folder], cutoffs).scores

    def _shapes(self, layer: Layer, slide: Slide) -> Annotations:
        recipe = self._recipes[layer.dataset.folder]
        if "regions" not in layer.slide.details:  # training takes such a slide only if it is negative
            return NoOutlines(slide, recipe)
        file = stored_annotation(layer.dataset.folder, layer.slide.slide_id)
        return read_annotations(file, slide, classes=recipe.classes, class_map=recipe.class_map)
