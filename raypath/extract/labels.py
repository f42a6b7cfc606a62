"""A slide's annotations, as the tiler stores, draws and reports them."""

from collections import Counter
from typing import Any

import numpy as np

from raypath.annotations.base import IGNORE, Pair, refused
from raypath.annotations.names import FRAME_NAME
from raypath.annotations.read import Annotations, read_annotations
from raypath.drawing.colours import annotation_colour
from raypath.drawing.overlays import Canvas, draw_labels
from raypath.extract.survey import Survey
from raypath.extract.work import SlideResult
from raypath.io.files import file_name
from raypath.recipes.schema import Recipe
from raypath.slides.reader import Slide
from raypath.store.dataset import AREA_FACT, LABELLED_SHARE, REJECTED
from raypath.store.manifest import Source

_MOST_REJECTED = 1000  # of a slide, since they are kept in its record


def open_labels(source: Source, slide: Slide, recipe: Recipe) -> Annotations | None:
    if source.annotation is None:
        return None
    values = dict(enumerate(recipe.classes)) if recipe.mask_values is None else recipe.mask_values
    return read_annotations(
        source.annotation, slide, classes=recipe.classes, class_map=recipe.class_map, mask_values=values
    )


def require_reviewed(labels: Annotations, recipe: Recipe) -> None:
    """Raises SlideError for a model's own outlines, from which a model would learn its mistakes as truth."""
    if labels.is_unreviewed and not recipe.predictions_as_labels:
        raise refused(
            labels.path,
            "it holds a model's predictions, and nothing says that someone has checked them",
            f"Correct them with `raypath review` and give its export, or draw {FRAME_NAME} around what you have "
            "checked. If you have checked the whole slide, add --set predictions_as_labels=true.",
        )


def describe_labels(
    labels: Annotations, slide: Slide, slide_id: str, recipe: Recipe, found: Survey, canvas: Canvas
) -> SlideResult:
    """Draw the labels on `canvas`, and give their areas, remarks and exported files."""
    from raypath.annotations.write import to_asap, to_geojson

    colours = {name: annotation_colour(name, recipe.classes) for name in labels.classes[1:]}
    height, width = canvas.image.shape[:2]
    drawn = labels.rasterize(canvas.origin[0], canvas.origin[1], width, height, tuple(canvas.scale))
    draw_labels(canvas, drawn, colours)
    scale = (found.mpp / slide.mpp_xy[0], found.mpp / slide.mpp_xy[1])
    notes = list(labels.notes)
    glass_note = labels.glass_note(found.mask, slide.bounds[:2], scale)
    if glass_note:
        notes.append(glass_note)
    areas = {AREA_FACT + name: round(area, 6) for name, area in labels.areas_mm2().items()}
    facts = {"shapes_skipped": labels.skipped, "shapes_repaired": labels.repaired, **areas}
    regions = labels.regions()
    name = file_name(slide_id)
    files = {
        f"geojson/{name}.geojson": to_geojson([*regions, *labels.frames], slide.bounds[:2], colours).encode(),
        f"asap/{name}.xml": to_asap([*regions, *labels.frames], colours).encode(),
    }
    details = {"regions": dict(Counter(region.name for region in regions))}
    return SlideResult("ok", " ".join(notes), facts, files, details=details | _review_details(labels, found, scale))


def _review_details(labels: Annotations, found: Survey, mask_scale: Pair) -> dict[str, Any]:
    """What training needs to know of a file that has frames, or outlines of the background."""
    details: dict[str, Any] = {}
    if labels.frames:
        height, width = found.mask.shape
        is_labelled = labels.rasterize(*found.frame.bounds[:2], width, height, mask_scale) != IGNORE
        details[LABELLED_SHARE] = round(float(is_labelled[found.mask].mean()), 4) if found.mask.any() else 0
    if outlines := labels.background_outlines()[:_MOST_REJECTED]:
        points = np.array([outline.point_on_surface().coords[0] for outline in outlines])
        details[REJECTED] = ((points - found.frame.origin) // found.frame.scale).astype(int).tolist()
    return details
