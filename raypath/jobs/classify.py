"""The part of `run predict` and `run train` that is a classifier's own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from raypath.cutting.stored import read_labelled, read_stored
from raypath.cutting.work import Work
from raypath.evaluation.classification import headline, score_cores
from raypath.evaluation.expectation import SET_ASIDE, truth_was_expected, without_expectation
from raypath.inference.decision import UNLIKE
from raypath.inference.ensemble import Model, by_flow
from raypath.inference.warnings import unlike_groups, warnings
from raypath.jobs.results import write_results
from raypath.jobs.study import TUNED, Study
from raypath.models.bundle import Bundle
from raypath.models.inputs import sharpness
from raypath.reports.datasets import overlays, slide_table, unsettled
from raypath.reports.evaluation import training_report
from raypath.reports.maps import map_sections
from raypath.reports.page import Report
from raypath.reports.predictions import class_counts, prediction_report
from raypath.reports.trials import Trial, held_out_words
from raypath.runtime.job import Job
from raypath.runtime.per_slide import for_each_slide, record_slides, require_all
from raypath.runtime.sizing import per_gpu
from raypath.runtime.worker import Plan
from raypath.store.manifest import Source
from raypath.store.output import PARTS
from raypath.store.pixels import decode
from raypath.store.results import in_slide_order
from raypath.store.schemas import FEATURES, results_schema
from raypath.store.shards import Record
from raypath.training.features import Featuriser, unpack
from raypath.training.members import FROZEN_ENCODER
from raypath.training.novelty import sharpness_floor

_CORES_AT_ONCE = 512


def predict_cores(job: Job, bundle: Bundle, sources: Sequence[Source], work: Work) -> tuple[list[Record], Report]:
    recipe, asked = bundle.recipe, job.run["settings"]
    stage = partial(Model, job.share(bundle), exact=asked["exact"], flows=asked["flows"])
    ledger = for_each_slide(job, sources, _plan(work, bundle, stage), "Predicting")
    cores = in_slide_order(ledger.rows())
    remarks = {key: f"It is {UNLIKE} ({share})." for key, share in unlike_groups(cores, "slide_id").items()}
    record_slides(job, ledger, remarks)
    write_results(job, cores, recipe)
    job.notes += warnings(cores)
    job.metrics |= class_counts(cores, recipe.classes)
    pictures = [overlays(ledger), slide_table(ledger.slides()), *map_sections(sources)]
    return cores, prediction_report(cores, recipe.classes, [*unsettled(ledger, job.review_command), *pictures])


def encode(job: Job, study: Study, spec: dict[str, Any]) -> list[Record]:
    """A frozen encoder's features, computed once for all folds and seeds."""
    weights, ids = job.output.folder.absolute() / FROZEN_ENCODER, frozenset(core["core_id"] for core in study.cores)
    stage = partial(Featuriser, spec, weights, study.recipe, ids)
    plan = Plan(read_stored, FEATURES, PARTS, study.recipe.slide_timeout_s, stage, per_gpu([spec]))
    return _rows(job, study, study.cores, plan, "Encoding")


def usual_sharpness(study: Study, features: list[Record]) -> float | None:
    values = [row["sharpness"] for row in features] or [sharpness(decode(one)) for one in study.images(study.cores)]
    return sharpness_floor(values, [core["tissue_fraction"] for core in study.cores])


def cross_validate(job: Job, study: Study, bundle: Bundle, trials: Sequence[Trial], features: list[Record]) -> Report:
    """Write cv/: from a frozen encoder's `features`, if there are any."""
    recipe, selected = study.recipe, not study.split.has_test
    results = _from_features(study, bundle, features) if features else _predict(job, study, bundle)
    write_results(job, results, recipe, "cv/", used_for_selection=selected)
    flow_results = by_flow(results)
    if truth_was_expected(results, recipe.label_column):
        results = list(map(without_expectation, results))
        flow_results = {name: list(map(without_expectation, rows)) for name, rows in flow_results.items()}
        job.notes.append(SET_ASIDE)
    scores = score_cores(results, recipe.classes)
    flows = {name: score_cores(rows, recipe.classes) for name, rows in flow_results.items()}
    job.metrics |= {"cv": headline(scores), "cores": len(study.cores)}
    job.metrics["flows"] = {name: {"balanced_accuracy": one["balanced_accuracy"]} for name, one in flows.items()}
    job.notes += _chance_notes(flows or {"the model": scores}) + _tuning_notes(study, results)
    whose = held_out_words("patients" if scores["patients"] else "slides", selected)
    return training_report(scores, flows, trials, whose, bool(recipe.tuned_on))


def _plan(work: Work, bundle: Bundle, stage: Callable[[int], Model]) -> Plan:
    recipe, sharing = bundle.recipe, per_gpu(member.spec for member in bundle.members)
    return Plan(work, results_schema(recipe), PARTS, recipe.slide_timeout_s, stage, sharing)


def _rows(job: Job, study: Study, cores: list[Record], plan: Plan, doing: str) -> list[Record]:
    """Work on the slides of these cores, and give the row that it made of each."""
    rows = {row["core_id"]: row for row in require_all(for_each_slide(job, study.sources(cores), plan, doing)).rows()}
    return [rows[core["core_id"]] for core in cores]


def _from_features(study: Study, bundle: Bundle, features: list[Record]) -> list[Record]:
    model, indices = Model(bundle), np.flatnonzero(study.scored).tolist()
    results = [dict(study.cores[index]) for index in indices]
    for start in range(0, len(results), _CORES_AT_ONCE):
        cores, rows = (
            results[start : start + _CORES_AT_ONCE],
            [features[i] for i in indices[start : start + _CORES_AT_ONCE]],
        )
        looks = [
            replace(model.look(core, row["sharpness"]), features={FROZEN_ENCODER: unpack(row)[:1]})
            for core, row in zip(cores, rows, strict=True)
        ]
        model.judge(cores, looks)
    return results


def _predict(job: Job, study: Study, bundle: Bundle) -> list[Record]:
    """Every flow on the held-out cores, just as `predict` would run it."""
    recipe, cores = study.recipe, study.among(study.scored)
    stage = partial(Model, bundle, flows=list(dict.fromkeys([recipe.default_flow, *recipe.all_flows])))
    work = partial(read_labelled, {core["core_id"]: core for core in cores})
    return _rows(job, study, cores, _plan(work, bundle, stage), "Scoring")


def _chance_notes(flows: dict[str, dict[str, Any]]) -> list[str]:
    """A network can fail to learn without its loss ever blowing up."""
    lost = [name for name, one in flows.items() if one["balanced_accuracy"] < 1 / len(one["classes"]) + 0.05]
    advice = "Train for longer, lower training.learning_rate, or check the labels."
    return [f"WARNING: no better than chance on held-out cores: {', '.join(lost)}. {advice}"] if lost else []


def _tuning_notes(study: Study, results: list[Record]) -> list[str]:
    if not study.recipe.tuned_on:
        return []
    note = TUNED
    if study.recipe.tuned_on == study.fingerprint and study.split.has_test:
        untouched = score_cores([results[index] for index in np.flatnonzero(study.split.parts == 0)])
        note += f" It never saw fold 1, whose balanced accuracy is {untouched['balanced_accuracy']:.3f}."
    return [note]
