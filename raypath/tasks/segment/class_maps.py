"""The class that a segmenter gave to each cell of a slide's heatmap."""

from dataclasses import dataclass

import numpy as np

from raypath.annotations.names import BACKGROUND
from raypath.io.files import file_name
from raypath.recipes.tumor import tumor_classes
from raypath.store.heatmaps import Heatmap
from raypath.store.shards import Record
from raypath.tasks.slide_results import SlideResults


@dataclass(frozen=True)
class ClassMap:
    """`values` is uint8, and numbers `classes`. `tumor` names those among which the share of the `target` is taken."""

    values: np.ndarray
    classes: tuple[str, ...]
    target: str
    tumor: tuple[str, ...] = ()

    @classmethod
    def of_target(cls, heatmap: Heatmap, cutoff: float, target: str) -> "ClassMap":
        """Where nothing is known of the other classes."""
        return cls(heatmap.mask(cutoff).view(np.uint8), (BACKGROUND, target), target)


def class_map_file(slide_id: str) -> str:
    """Not named after the slide alone, or `--annotations` would take a folder of these for label masks."""
    return f"classes/{file_name(slide_id)}.classes.png"


def read_class_map(results: SlideResults, slide: Record) -> ClassMap | None:
    """None for a result of release 0.1.0, which kept only the target. Raises UsageError."""
    if slide.get("class_areas") is None:
        return None
    recipe = results.recipe
    values = results.picture(class_map_file(slide["slide_id"]))
    return ClassMap(values, recipe.classes, str(recipe.target), tumor_classes(recipe))
