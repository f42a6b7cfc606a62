"""`raypath run predict`: a model's classes of cores or regions of slides, from a dataset or straight from slides."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial

from raypath.cutting.cores import CoreOptions, cut_cores
from raypath.cutting.stored import read_stored
from raypath.cutting.work import Work
from raypath.errors import UsageError
from raypath.inference.members import require_whole
from raypath.jobs import footprints
from raypath.jobs.arrays import ready_to_cut
from raypath.jobs.classify import predict_cores
from raypath.jobs.inputs import as_given, find_slides, ids_of
from raypath.jobs.maps import MapOptions, with_maps
from raypath.jobs.problems import failed_to_cut, with_problems
from raypath.jobs.segment import predict_regions
from raypath.models.bundle import Bundle
from raypath.models.exposure import HELD_OUT, TRAINED, UNKNOWN, VALIDATION, Seen
from raypath.recipes.load import RecipeSource, Settings, flatten, load_recipe
from raypath.recipes.schema import QUICK, Recipe
from raypath.recipes.unused import require_used
from raypath.reports.failures import NOT_CUT
from raypath.runtime.job import Destination, Outcome, open_job
from raypath.runtime.registry import open_model
from raypath.store.dataset import Dataset, failure_notes, is_output, open_datasets, require_resolution, require_task
from raypath.store.files import PathLike
from raypath.store.labels import require_classes
from raypath.store.manifest import Inputs, Source, as_paths
from raypath.store.patients import lookalike_notes, patient_of
from raypath.store.shards import Record
from raypath.words import command, count, some

_FREE_KEYS = ("decision", "review", "regions", "rts", "stride", "overlap", "slide_timeout_s")
_EXPOSURE_NOTES = {
    HELD_OUT: "from patients in the training data got only the members that held them out.",
    VALIDATION: "from patients that chose the model during training, so their scores may be a little too good.",
    TRAINED: "from patients that every member was trained on. `run evaluate` refuses them.",
    UNKNOWN: "with the exposure `unknown`: the model cannot tell whether it has learned from their patients. It was "
    "exported, or its key is in neither its `train` folder nor your key folder.",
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
    """Classify cores, or segment slides. A wrong call raises UsageError; a slide that fails is in the outcome."""
    options, maps = CoreOptions(precut, False, core_diameter_mm), MapOptions(map, corrections, orientation, map_sheet)
    paths = as_paths(inputs)
    from_datasets = any(is_output(path) for path in paths)
    if from_datasets and (options != CoreOptions() or maps != MapOptions() or slide_mpp):
        raise UsageError("The input is a dataset, which is cut already. Leave out the options for slides.")
    sources, notes = ([], []) if from_datasets else find_slides(paths, slide_mpp)
    sources, map_notes = with_maps(sources, maps, precut)
    trained = open_model(model, tracking_uri)
    bundle = _with_settings(trained, recipe, settings)
    flows = _flows(bundle.recipe, flow)
    bundle = replace(bundle, recipe=load_recipe(bundle.recipe, {"flow": flows[0]}))
    chosen = bundle.recipe
    segments = chosen.task == "segment"
    if segments and (options != CoreOptions() or maps != MapOptions()):
        raise UsageError(f"{model} segments whole slides. Leave out the options for cores and maps.")
    notes += require_used("predict", chosen, recipe, settings, trained.recipe)
    require_whole(bundle)
    datasets = open_datasets(paths) if from_datasets else []
    work: Work = partial(cut_cores, chosen, options)
    if from_datasets:
        sources = _stored_sources(datasets, bundle)
        notes, work = [*notes, *failure_notes(datasets)], read_stored
    if segments:  # a new annotation changes no prediction
        sources = [replace(source, annotation=None) for source in sources]
    else:
        require_classes((source.columns.get("expected_label") for source in sources), chosen.classes, "expected_label")
    fixed = {
        "model": bundle.identity,
        "exact": exact,
        "flows": flows,
        **chosen.pick(*_FREE_KEYS[:-1]),
        **asdict(options),
    }
    files = footprints.footprint(footprints.of_predict(chosen, flows), sources, recipe, *paths, model, corrections)
    with open_job("predict", chosen, fixed, Destination(out, overwrite, address, tracking_uri), files) as job:
        job.ids = ids_of(sources)
        job.notes += notes + map_notes
        job.run["given"] = as_given(inputs, maps, slide_mpp)
        job.run |= {"model": str(model), "seen": bundle.seen.to_json()}
        job.run["datasets"] = [str(path.resolve()) for path in paths if from_datasets]
        job.metrics[NOT_CUT] = failed_to_cut(datasets)
        if segments:
            rows, report = predict_regions(job, bundle, sources, exact)
        else:
            if not from_datasets:
                sources = ready_to_cut(job, sources, maps, options, chosen.slide_timeout_s)
            rows, report = predict_cores(job, bundle, sources, work)
            job.notes += _foreign_class_notes(rows, chosen.classes)
        if chosen.name.endswith(QUICK):
            job.notes.append("The model was trained with --quick, as a trial only.")
        noun, truth = ("slide", "ANNOTATIONS") if segments else ("core", "LABELS.csv")
        exposures = Counter(row["exposure"] for row in rows)
        job.notes += [
            f"{count(exposures[key], noun)} {text}" for key, text in _EXPOSURE_NOTES.items() if exposures[key]
        ]
        job.notes += lookalike_notes(rows) + _resemblance_notes(bundle.seen, rows)
        if job.metrics["needs_review"]:
            job.notes.append(f"To look at what is flagged: {command('review', out)}")
        job.mlflow.log_tags({"model": job.without_ids(model)})
        next_step = command("run", "evaluate", out, "--truth", truth, "--out", job.beside("evaluation"))
        rates = ["slides"] if segments else ["slides", "cores"]
        return job.finish(with_problems(report, job), next_step, per_second=rates)


def _foreign_class_notes(rows: Sequence[Record], classes: Sequence[str]) -> list[str]:
    """A map may expect a class, such as `stroma`, that the model can never confirm."""
    foreign = [label for row in rows if (label := row.get("expected_label")) and label not in classes]
    if not foreign:
        return []
    return [
        f"Flagged {count(len(foreign), 'core')} whose expected_label is none of the model's classes "
        f"({', '.join(classes)}): {some(sorted(set(foreign)))}."
    ]


def _resemblance_notes(seen: Seen, rows: Sequence[Record]) -> list[str]:
    by_patient = {patient_of(row): row for row in rows if row["exposure"] in (HELD_OUT, VALIDATION, TRAINED)}
    if not (ids := [row["patient_id"] for row in by_patient.values() if seen.only_resembles(row)]):
        return []
    return [
        f"{count(len(ids), 'patient id')} may be a training patient's, in another spelling or cohort, and counted as "
        f"such: {some(ids)}. If they are other patients, give them clearly different ids, such as with a prefix."
    ]


def _with_settings(bundle: Bundle, recipe: RecipeSource | None, settings: Settings) -> Bundle:
    """Training fixed most keys, so only a few are taken from another recipe or may be set."""
    chosen = load_recipe(
        bundle.recipe,
        load_recipe(recipe).pick("decision", "review", "regions", "rts", "slide_timeout_s") if recipe else (),
    )
    chosen = load_recipe(chosen, settings)
    was, now = (flatten(one.model_dump(exclude=set(_FREE_KEYS))) for one in (bundle.recipe, chosen))
    if changed := [f"{key} {was.get(key)}, not {value}" for key, value in now.items() if was.get(key) != value]:
        raise UsageError(f"The model was trained with {some(changed)}. At prediction, set only {some(_FREE_KEYS, 9)}.")
    return replace(bundle, recipe=chosen)


def _flows(recipe: Recipe, given: str | None) -> list[str]:
    known = {name.casefold(): name for name in recipe.all_flows}
    if given and given.casefold() not in (*known, "all"):
        raise UsageError(f"The model has no flow '{given}'. Choose from: {', '.join(known.values())}, all.")
    others = list(known.values()) if given and given.casefold() == "all" else []
    return list(dict.fromkeys([known.get((given or "").casefold(), recipe.default_flow), *others]))


def _stored_sources(datasets: Sequence[Dataset], bundle: Bundle) -> list[Source]:
    require_task(datasets, bundle.recipe)
    require_resolution(datasets[0], bundle.recipe.mpp, "the model")
    return [source for dataset in datasets for source in dataset.sources()]
