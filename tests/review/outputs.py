"""Output folders as the jobs write them, made without Ray, MLflow or a model."""

from datetime import UTC, datetime

import numpy as np

from raypath import __version__
from raypath.extract.core_files import write_cores
from raypath.extract.cores import CoreOptions, cut_cores
from raypath.io.tables import to_csv
from raypath.recipes.load import load_recipe
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.output import PARTS, SHARDS, Output
from raypath.store.pixels import encode
from raypath.store.punches import SectionOrder, with_punches
from raypath.store.schemas import CORES, results_schema
from raypath.store.shards import write_shard
from raypath.tasks.classify.decision import CoreResult, MemberScores, decide, flags
from raypath.tasks.tma_maps import MapOptions, with_maps
from tests.support.slide_files import texture

RECIPE = load_recipe("colorectal-tma")
BLIND_CLASSES = load_recipe("cribriform").classes


def cut(source, map_path=None, orientation=None):
    """A slide's rows and result, by the job's own work."""
    (source,), _ = with_maps([source], MapOptions(map_path, None, orientation), precut=False)
    steps, rows = cut_cores(RECIPE, CoreOptions(), source, 1), []
    try:
        while True:
            rows += next(steps)
    except StopIteration as stop:
        return source, [dict.fromkeys(CORES.names) | row for row in rows], stop.value


def renamed(slide, slide_id, **columns):
    """The same scan under another id."""
    source, rows, result = slide
    names = [row["core_id"].removeprefix(source.slide_id) for row in rows]
    rows = [
        row | {"slide_id": slide_id, "core_id": slide_id + name} | columns
        for row, name in zip(rows, names, strict=True)
    ]
    return type(source)(slide_id, source.path), rows, result


def judged(row, name, confidence):
    """The row with a prediction of this class from four tiles. Under 0.6 it is flagged."""
    blank = dict.fromkeys(results_schema(RECIPE).names) | row | {"needs_review": False}
    if row["status"] != "present":
        return blank
    scores = np.where(np.array(RECIPE.classes) == name, confidence, (1 - confidence) / 2)
    result = decide(MemberScores(np.tile(scores, (2, 4, 1))), RECIPE, sampled=True)
    limits = load_recipe(RECIPE, {"review.min_confidence": 0.6}) if confidence < 0.9 else RECIPE
    return blank | CoreResult(result, flags(limits, result.confidence, 0, None, 1)).columns(RECIPE)


def write_output(folder, slides, predict=None, **run):
    """A `cores` dataset, or with `predict(row)` the results of `predict`. Earlier results there are replaced."""
    output = Output(folder)
    output.private.mkdir(parents=True, exist_ok=True)
    output.clear()
    ledger, everything = Ledger(folder), []
    for source, rows, result in slides:
        rows = [predict(row) for row in rows] if predict else rows
        write_shard(ledger.staging / "rows", results_schema(RECIPE) if predict else CORES, rows)
        for name, content in result.files.items():
            output.write(name, content)
        details = (result.status, result.message, result.facts, source.columns, (), result.candidates)
        record = SlideRecord(source.slide_id, str(source.path), "", *details)
        ledger.commit(output, [record], ledger.staging, PARTS if predict else SHARDS)
        everything += rows
    everything, _ = with_punches(
        everything, ledger.slides(), SectionOrder([source.slide_id for source, _, _ in slides])
    )
    write_cores(output, everything, RECIPE if predict else None)
    output.write("report.html", "<!doctype html><title>The report</title>")
    facts = {"fingerprint": ledger.fingerprint(), "classes": [], "labels": []}
    _save_run(output, "predict" if predict else "cores", RECIPE, facts | run)
    return folder


def write_evaluation(folder, errors):
    """An evaluation with a crop for each (kind, initial label). Returns their ids."""
    output = Output(folder)
    output.private.mkdir(parents=True)
    key = [
        {"crop_id": f"c{number:012x}", "slide_id": "secret-slide", "kind": kind, "initial_label": label}
        for number, (kind, label) in enumerate(errors)
    ]
    for seed, row in enumerate(key):
        output.write(f"rereading/crops/{row['crop_id']}.jpg", encode(texture(128, 128, seed)))
    output.write("rereading/key.csv", to_csv(key, ["crop_id", "slide_id", "kind", "initial_label"]))
    output.write("report.html", "<!doctype html><title>The report</title>")
    scores = {"metrics": {"dice": 0.5, "slides": 1}}
    _save_run(output, "evaluate", load_recipe("cribriform"), {"summary": "Scored secret-slide.", **scores})
    return [row["crop_id"] for row in key]


def _save_run(output, job, recipe, more):
    started = datetime.now(UTC).isoformat(timespec="seconds")
    run = {"job": job, "state": "finished", "started": started, "settings": {}, "summary": "Made for a test."}
    output.save_run(run | {"recipe": recipe.model_dump(mode="json"), "versions": {"raypath": __version__}} | more)
