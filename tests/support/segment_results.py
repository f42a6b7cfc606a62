"""A segmenter's results with heatmaps chosen by the test, so that every score is known without training."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from raypath.annotations.write import to_geojson
from raypath.io.files import content_digest, file_name
from raypath.recipes.load import load_recipe
from raypath.store.columns import pack_columns
from raypath.store.heatmaps import FULL, Heatmap
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.output import PARTS, Output
from raypath.store.pixels import encode_labels
from raypath.store.schemas import SEGMENTS
from raypath.store.shards import write_shard
from raypath.tasks.segment.class_maps import class_map_file
from tests.support.annotation_files import asap, box
from tests.support.slide_files import texture

CELL_PX, SIDE_PX = 8, 160  # at 1 µm/px
MIN_AREA_MM2 = 2.5 * (CELL_PX / 1000) ** 2  # regions of three cells pass
CUTOFFS = {"dice": 0.5, "sensitivity_highest": 0.1, "sensitivity_95": 0.3, "sensitivity_85": None}


def heat(*boxes):
    """Probabilities from (left, top, right, bottom, value) in cells."""
    values = np.zeros((SIDE_PX // CELL_PX,) * 2)
    for left, top, right, bottom, value in boxes:
        values[top:bottom, left:right] = value
    return values


def write_case(folder, slide_id, *outlines):
    """slides/<id>.png, and truth/<id>.xml from (class, left, top, right, bottom) in pixels. Returns the slide."""
    for name in ("slides", "truth"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    Image.fromarray(texture(SIDE_PX, SIDE_PX, seed=sum(slide_id.encode()))).save(folder / f"slides/{slide_id}.png")
    shapes = [(name, "Polygon", box(*corners)) for name, *corners in outlines]
    (folder / f"truth/{slide_id}.xml").write_text(asap(*shapes))
    return folder / f"slides/{slide_id}.png"


def write_results(folder, slides, failed=(), settings=None, **run):
    """`slides` are (path, probabilities, columns of the row to set). Returns `folder`.

    A column `classes` has the number of each cell's class. A slide without it is as release 0.1.0 stored it.
    """
    recipe = load_recipe("cribriform", {"mpp": 1, "regions.min_area_mm2": MIN_AREA_MM2, **(settings or {})})
    output, rows = Output(folder), []
    output.private.mkdir(parents=True)
    for path, probabilities, given in slides:
        row = {"slide_id": path.stem, "path": str(path), "slide_digest": content_digest(path), "slide_mpp": 1.0}
        row |= {"x": 0, "y": 0, "scale_x": CELL_PX, "scale_y": CELL_PX, "cell_um": CELL_PX, "cutoff": 0.5}
        row |= {"bounds_x": 0, "bounds_y": 0}
        row |= {"exposure": "unseen", "needs_review": False, "singles": [], "found": [], **pack_columns({}), **given}
        values = (probabilities * FULL).round().astype(np.uint16)
        heatmap = Heatmap(values, (row["x"], row["y"]), (row["scale_x"], row["scale_y"]), row["cell_um"])
        output.write(f"heatmaps/{file_name(row['slide_id'])}.png", heatmap.png())
        output.write(f"geojson/{file_name(row['slide_id'])}.geojson", to_geojson([]))
        if "classes" in row:
            classes = row.pop("classes").astype(np.uint8)
            output.write(class_map_file(row["slide_id"]), encode_labels(classes))
            cells = np.bincount(classes.ravel(), minlength=len(recipe.classes))
            row["class_areas"] = (cells[1:] * heatmap.cell_mm2).tolist()
        score = heatmap.score(recipe.regions.min_area_mm2)
        rows.append({"score": score, "score_unfiltered": heatmap.score(), "positive": score >= row["cutoff"]} | row)
    records = [SlideRecord(row["slide_id"], row["path"], "", "ok") for row in rows]
    records += [SlideRecord(name, str(Path(f"{name}.svs")), "", "failed", "It is empty.") for name in failed]
    ledger = Ledger(folder)
    write_shard(ledger.staging / "rows", SEGMENTS, rows)
    ledger.commit(output, records, ledger.staging, PARTS)
    details = {"job": "predict", "state": "finished", "settings": {}, "recipe": recipe.model_dump(mode="json")}
    output.save_run(details | {"cutoffs": CUTOFFS} | run)
    return folder


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())
