"""The work on one slide, from its file or from a dataset, to its row of results and its pictures."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from raypath.annotations.write import to_geojson
from raypath.drawing.colours import annotation_colour
from raypath.drawing.overlays import Canvas, draw_heatmap
from raypath.errors import SlideError, UsageError
from raypath.extract.work import Rows, SlideResult, Steps, Work
from raypath.io.files import file_name
from raypath.models.bundle import Bundle
from raypath.runtime.plan import Plan
from raypath.slides.frame import Frame
from raypath.store.bags import Bag, median_sharpness, read_bag
from raypath.store.flags import Reason, flag_columns
from raypath.store.heatmaps import HEATMAPS
from raypath.store.manifest import Source
from raypath.store.output import PARTS
from raypath.store.shards import Record
from raypath.tasks.diagnose.heatmaps import slide_canvas, slide_tiling, tile_heatmap, tiles_canvas, top_tiles
from raypath.tasks.diagnose.model import Diagnoser, Diagnosis
from raypath.tasks.diagnose.results import HEAT_CUTOFF, USUAL_TILES, results_schema
from raypath.tasks.diagnose.samples import slide_row
from raypath.tasks.embedding.slide_work import feature_steps

_CANVAS = "canvas"  # the key under which a slide's details carry its overview from the reader to the last step


def plan_from_features(bundle: Bundle) -> Plan:
    """For the slides of an `embed` dataset."""
    recipe = bundle.recipe
    return Plan(partial(_diagnose_stored, Diagnoser(bundle)), results_schema(recipe), PARTS, recipe.slide_timeout_s)


def plan_from_pixels(bundle: Bundle, exact: bool) -> Plan:
    """For slide files, or the slides of a `tile` dataset."""
    recipe, member = bundle.recipe, bundle.members[0]
    work, networks = feature_steps(recipe, member.spec, bundle.folder / member.encoder, exact)
    finish = partial(_diagnose_encoded, Diagnoser(bundle))
    return Plan(partial(_with_canvas, work), results_schema(recipe), PARTS, recipe.slide_timeout_s, networks, finish)


def _diagnose_stored(model: Diagnoser, source: Source, threads: int) -> Steps:
    details = source.options
    row, files = _diagnose(model, source, read_bag(source), details, slide_canvas(source, details))
    yield [row]
    return SlideResult(message=details["message"], facts={"tiles": row["tiles"]}, files=files)


def _with_canvas(work: Work, source: Source, threads: int) -> Steps:
    result = yield from work(source, threads)
    return replace(result, details=result.details | {_CANVAS: slide_canvas(source, result.details)})


def _diagnose_encoded(model: Diagnoser, source: Source, tiles: Rows, result: SlideResult) -> tuple[Rows, SlideResult]:
    features = np.array([tile["features"] for tile in tiles], np.float32)
    corners = np.array([(tile["x"], tile["y"]) for tile in tiles]).reshape(-1, 2)
    side = tiles[0]["width"] if tiles else None
    bag = Bag(features, corners, side, median_sharpness([tile["sharpness"] for tile in tiles]))
    canvas = deepcopy(result.details[_CANVAS])  # an array that has come through Ray cannot be written to
    row, files = _diagnose(model, source, bag, result.details, canvas)
    return [row], replace(result, files=files, details={})


def _diagnose(
    model: Diagnoser, source: Source, bag: Bag, details: Mapping[str, Any], canvas: Canvas | None
) -> tuple[Record, dict[str, bytes]]:
    """By the folds that know least of the slide's patient. Gives its row and its files. Raises SlideError."""
    recipe, seen = slide_tiling(model.recipe, details), model.bundle.seen
    row = slide_row(source, details["digest"]) | {"path": str(source.path), "tiles": len(bag.features)}
    folds, row["exposure"] = seen.folds_for(row)
    row["model_fold"] = folds[0] + 1 if len(folds) == 1 < len(seen.trained) else None
    if len(bag.features):
        try:
            found = model.diagnose(bag.features, folds)
        except UsageError as error:
            raise SlideError(f"{source.path}: {error}") from None
        row |= _verdict(model.bundle, found, bag)
        shown = model.shown_class(found.probabilities)
        values = found.tile_probabilities[:, shown]
    else:
        row |= flag_columns([Reason.NO_TISSUE])
        shown, values = model.shown_class(np.zeros(len(recipe.classes))), np.zeros(0)

    name = recipe.classes[shown]
    frame = Frame.from_json(details["frame"]) if "frame" in details else None
    heatmap = tile_heatmap(bag, values, frame, recipe)
    if not heatmap:
        return row, {}
    row |= {"heatmap_class": name, **heatmap.place_columns(), "slide_mpp": details.get("slide_mpp")}

    canvas = canvas or tiles_canvas(heatmap)
    draw_heatmap(canvas, heatmap, name, row | {"cutoff": HEAT_CUTOFF})
    colours = {name: annotation_colour(name, recipe.classes)}
    origin = frame.bounds[:2] if frame else (0, 0)
    geojson = to_geojson(top_tiles(bag, values, frame, recipe, name), origin, colours, is_predicted=True)
    stem = file_name(source.slide_id)
    return row, {
        f"geojson/{stem}.geojson": geojson.encode(),
        f"{HEATMAPS}/{stem}.png": heatmap.png(),
        f"overlays/{stem}.jpg": canvas.jpeg(),
    }


def _verdict(bundle: Bundle, found: Diagnosis, bag: Bag) -> Record:
    classes, limits = bundle.recipe.classes, bundle.recipe.review
    confidence = float(found.probabilities.max())
    least_sharpness = limits.min_sharpness * (bundle.sharpness or 0)
    checks = {
        Reason.UNLIKE: found.novelty > limits.max_novelty,
        Reason.BLURRED: bag.sharpness is not None and bag.sharpness < least_sharpness,
        Reason.FEW_TILES: len(bag.features) < limits.min_tissue * bundle.cutoffs[USUAL_TILES],
        Reason.LOW_CONFIDENCE: confidence < limits.min_confidence,
    }
    return {
        "predicted": classes[found.probabilities.argmax()],
        "confidence": confidence,
        **{f"ps_{name}": value for name, value in zip(classes, found.probabilities.tolist(), strict=True)},
        **flag_columns(reason for reason, holds in checks.items() if holds),
        "novelty": round(found.novelty, 4),
        "members": found.members,
    }
