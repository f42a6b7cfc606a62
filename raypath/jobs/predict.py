"""`raypath run predict`: a model's classes of cores or regions of slides, from a dataset or straight from slides."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from raypath.errors import UsageError
from raypath.extract.cores import CoreOptions
from raypath.io.files import PathLike
from raypath.models.bundle import Bundle
from raypath.models.exposure import HELD_OUT, TRAINED, UNKNOWN, VALIDATION, Seen
from raypath.recipes.load import RecipeSource, Settings, draft_recipe, flatten, load_recipe
from raypath.recipes.schema import QUICK, Recipe
from raypath.recipes.unused import require_used
from raypath.runtime.job import Destination, Outcome
from raypath.store.dataset import (
    open_datasets,
)
from raypath.store.manifest import Inputs, as_paths
from raypath.store.patients import lookalike_notes, patient_of
from raypath.store.shards import Record
from raypath.tasks import footprints
from raypath.tasks.adapting import require_model_resolution
from raypath.tasks.embedding.importing import as_datasets
from raypath.tasks.inputs import as_given, find_slides, names_datasets
from raypath.tasks.lookup import task_of
from raypath.tasks.predicting import RESULT_KEYS, TILING_KEYS, open_prediction
from raypath.tasks.problems import with_problems
from raypath.tasks.task import PredictOptions
from raypath.tasks.tma_maps import MapOptions, with_maps
from raypath.tracking.registry import open_model
from raypath.words import command, count, some

_FREE_KEYS = (*RESULT_KEYS, "tumor_classes", "slide_timeout_s")  # training has fixed the others
_EXPOSURE_NOTES = {
    HELD_OUT: "from patients in the training data got only the members that held them out.",
    VALIDATION: "from patients that chose the model during training, so their scores may be a little too good.",
    TRAINED: "from patients that every member was trained on. `run evaluate` refuses them.",
    UNKNOWN: "with the exposure `unknown`: the model cannot tell whether it has learned from their patients. It, or "
    "a model that it was adapted from, was exported or has learned from tissue without a patient_id, or its key is in "
    "neither its `train` folder nor your key folder.",
}


def run_predict(
    inputs: Inputs,
    out: PathLike,
    *,
    model: PathLike,
    flow: str | None = None,
    exact: bool = False,
    map: PathLike | None = None,
    map_sheet: str | None = None,
    orientation: str | None = None,
    corrections: PathLike | None = None,
    core_diameter_mm: float | None = None,
    precut: bool = False,
    recipe: RecipeSource | None = None,
    settings: Settings = (),
    slide_mpp: float | None = None,
    overwrite: bool = False,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> Outcome:
    """Apply a model to slides or datasets. A wrong call raises UsageError; a slide that fails is in the outcome."""
    cores, maps = CoreOptions(precut, False, core_diameter_mm), MapOptions(map, corrections, orientation, map_sheet)
    paths = as_paths(as_datasets(inputs, tracking_uri))
    from_datasets = names_datasets(paths, cores, maps, slide_mpp)
    sources, notes = ([], []) if from_datasets else find_slides(paths, slide_mpp)
    sources, map_notes = with_maps(sources, maps, precut)

    trained = open_model(model, tracking_uri)
    flows = _flows(trained.recipe, flow)
    chosen = _with_settings(trained.recipe, recipe, settings).model_copy(update={"flow": flows[0]})
    bundle, task = replace(trained, recipe=chosen), task_of(chosen)
    notes += require_used("predict", chosen, recipe, settings, trained.recipe)

    datasets = open_datasets(paths) if from_datasets else []
    if datasets:
        task.check_datasets(datasets, chosen)
        if datasets[0].job != "embed":  # features cannot be cut again, so the task checks them as they are
            require_model_resolution(datasets, chosen.mpp, model)
        sources = [source for dataset in datasets for source in dataset.sources()]
    options = PredictOptions(str(model), datasets, cores, maps, exact, flows)
    sources = list(task.checked_sources(sources, chosen, options))

    files = footprints.footprint(task.predict_files(chosen, flows), sources, recipe, *paths, model, corrections)
    where = Destination(out, overwrite, address, tracking_uri)
    with open_prediction(bundle, sources, options, where, files) as job:
        job.notes += notes + map_notes
        job.run["given"] = as_given(inputs, maps, slide_mpp)

        predicted = task.predict(job, bundle, sources, options)

        job.notes += _model_notes(bundle, predicted.rows, task.noun)
        job.mlflow.log_tags({"model": job.without_ids(model)})
        report = replace(with_problems(predicted.report, job), describe=task.methods)
        next_step = command("run", "evaluate", out, "--truth", task.truth_example, "--out", job.beside("evaluation"))
        if job.metrics.get("needs_review"):
            next_step = command("review", out)
        return job.finish(report, next_step, per_second=["slides", f"{task.noun}s"])


def _model_notes(bundle: Bundle, rows: Sequence[Record], noun: str) -> list[str]:
    """On whatever makes these predictions less than a fair test of the model."""
    notes = ["The model was trained with --quick, as a trial only."] if bundle.recipe.name.endswith(QUICK) else []
    exposures = Counter(row["exposure"] for row in rows)
    notes += [f"{count(exposures[key], noun)} {text}" for key, text in _EXPOSURE_NOTES.items() if exposures[key]]
    return notes + lookalike_notes(rows) + _resemblance_notes(bundle.seen, rows)


def _resemblance_notes(seen: Seen, rows: Sequence[Record]) -> list[str]:
    by_patient = {patient_of(row): row for row in rows if row["exposure"] in (HELD_OUT, VALIDATION, TRAINED)}
    if not (ids := [row["patient_id"] for row in by_patient.values() if seen.only_resembles(row)]):
        return []
    return [
        f"{count(len(ids), 'patient id')} may be a training patient's, in another spelling or cohort, and counted as "
        f"such: {some(ids)}. If they are other patients, give them clearly different ids, such as with a prefix."
    ]


def _with_settings(trained: Recipe, recipe: RecipeSource | None, settings: Settings) -> Recipe:
    """Training fixed most keys, so only a few are taken from another recipe or may be set."""
    chosen = trained
    if recipe:
        from_file = draft_recipe(recipe).pick(*(key for key in _FREE_KEYS if key not in TILING_KEYS))
        if from_file["tumor_classes"] is None:  # a recipe that lists none must not undo the model's list
            del from_file["tumor_classes"]
        chosen = load_recipe(chosen, from_file)
    chosen = load_recipe(chosen, settings)
    was = flatten(trained.model_dump(exclude=set(_FREE_KEYS)))
    now = flatten(chosen.model_dump(exclude=set(_FREE_KEYS)))
    changed = [f"{key} {was.get(key)}, not {value}" for key, value in now.items() if was.get(key) != value]
    if changed:
        raise UsageError(f"The model was trained with {some(changed)}. At prediction, set only {some(_FREE_KEYS, 9)}.")
    return chosen


def _flows(recipe: Recipe, given: str | None) -> list[str]:
    """Those to run. The first one gives the results."""
    if not given:
        return [recipe.default_flow]
    known = {name.casefold(): name for name in recipe.all_flows}
    if given.casefold() == "all":
        return recipe.flows_from(known.get("all", recipe.default_flow))
    if given.casefold() not in known:
        raise UsageError(f"The model has no flow '{given}'. Choose from: {', '.join(known.values())}, all.")
    return [known[given.casefold()]]
