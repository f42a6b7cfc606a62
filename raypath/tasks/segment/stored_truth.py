"""Score heatmaps against the annotations of `tile` datasets just as `run evaluate` does, but without the slides."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from raypath.annotations.base import Pair
from raypath.annotations.read import read_annotations
from raypath.recipes.schema import Recipe
from raypath.slides.frame import Frame
from raypath.slides.reader import Slide
from raypath.store.dataset import Dataset
from raypath.store.heatmaps import Heatmap
from raypath.store.shards import Record
from raypath.tasks.segment.class_maps import ClassMap
from raypath.tasks.segment.diagnoses import NoOutlines
from raypath.tasks.segment.ignored import Ignored, WithIgnored, ignored_areas
from raypath.tasks.segment.measures import SlideScores
from raypath.tasks.segment.overlap import CUTOFFS
from raypath.tasks.segment.slide_scores import compare_slide
from raypath.tasks.segment.truth import stored_annotation, truth_recipe


@dataclass(frozen=True)
class _Geometry:
    """All that reading and comparing outlines asks of a slide."""

    path: Path
    bounds: tuple[int, int, int, int]
    mpp_xy: Pair


class StoredTruth:
    """The slides of `datasets`, with their classes named as `recipe` names them."""

    def __init__(self, datasets: Sequence[Dataset], recipe: Recipe) -> None:
        self._recipes = {dataset.folder: truth_recipe(recipe, dataset.folder) for dataset in datasets}
        self._slides = {source.slide_id: (dataset, source) for dataset in datasets for source in dataset.sources()}
        self._ignored: dict[str, Ignored] = {}
        for dataset in datasets:
            self._ignored |= ignored_areas(dataset)

    def score(
        self, row: Record, heatmap: Heatmap, predicted: ClassMap | None = None, cutoffs: Sequence[float] = CUTOFFS
    ) -> SlideScores:
        """`row` is the slide's result. Raises SlideError if the dataset's GeoJSON is gone or cannot be read."""
        dataset, source = self._slides[row["slide_id"]]
        recipe = self._recipes[dataset.folder]
        ignored = self._ignored.get(source.slide_id)

        frame = Frame.from_json(source.options["frame"])
        mpp_xy = (dataset.recipe.mpp / frame.scale[0], dataset.recipe.mpp / frame.scale[1])
        slide = cast(Slide, _Geometry(source.path, frame.bounds, mpp_xy))
        file = stored_annotation(dataset.folder, source.slide_id)
        if "regions" in source.options:
            shapes = read_annotations(file, slide, classes=recipe.classes, class_map=recipe.class_map)
        else:  # training takes such a slide only if it is negative
            shapes = NoOutlines(slide, recipe)
        with shapes:
            labels = WithIgnored(shapes, slide, ignored) if ignored else shapes
            return compare_slide(row, heatmap, predicted, labels, slide, recipe, cutoffs).scores
