"""`raypath run tune`: random search for a recipe's settings."""

from dataclasses import replace

import numpy as np

from raypath.errors import RaypathError, UsageError
from raypath.io.files import PathLike
from raypath.io.tables import to_csv
from raypath.recipes.load import RecipeSource, Settings, load_recipe, to_yaml
from raypath.reports.trials import tuning_report
from raypath.runtime.job import Destination, Outcome, open_job
from raypath.runtime.trials import Trials, run_trials
from raypath.store.dataset import NOT_CUT
from raypath.store.labels import label_files
from raypath.store.manifest import Inputs, as_paths
from raypath.tasks import footprints
from raypath.tasks.embedding.importing import as_datasets
from raypath.tasks.members import begin_study
from raypath.tasks.problems import failed_to_cut, with_problems
from raypath.tasks.study import median_core_px, open_study
from raypath.training.epochs import Scores
from raypath.training.search import SearchData, draw, inner_folds, search_space, trial_steps, try_settings
from raypath.words import command

MAX_TRIALS = 1000


def run_tune(
    datasets: Inputs,
    out: PathLike,
    *,
    labels: Inputs | None = None,
    trials: int = 20,
    recipe: RecipeSource | None = None,
    settings: Settings = (),
    overwrite: bool = False,
    address: str | None = None,
    tracking_uri: str | None = None,
) -> Outcome:
    """Write the recipe with the least validation loss. The samples of fold 1 are left for `train` to test it on."""
    if not 1 <= trials <= MAX_TRIALS:
        raise UsageError(f"--trials is {trials}. Give a number from 1 to {MAX_TRIALS}.")
    study = open_study("tune", as_datasets(datasets, tracking_uri), labels, recipe, settings)
    chosen, split = study.recipe, study.split
    used = np.flatnonzero(split.parts > 0) if split.has_test else np.arange(len(study.samples))
    samples = [study.samples[index] for index in used.tolist()]
    validations = inner_folds(split.parts[used], split.folds > 1, study.is_frozen)
    space = search_space(chosen, median_core_px([sample.row for sample in samples], chosen))
    drawn = {f"trial{number:03}": draw(space, number, chosen.training.seed) for number in range(1, trials + 1)}
    steps = {name: trial_steps(load_recipe(chosen, changes), len(validations)) for name, changes in drawn.items()}
    files = study.footprint(footprints.of_tune(), recipe, *label_files(labels))
    with open_job("tune", chosen, study.settings(), Destination(out, overwrite, address, tracking_uri), files) as job:
        folder = job.output.folder.absolute()
        training = study.task.training(job, study)
        specs = begin_study(job, study, training)

        def data() -> SearchData:
            return SearchData(folder, chosen, specs, training.prepare_search(samples), study.labels[used], validations)

        sharing = 0 if study.is_frozen else training.trials_per_gpu(specs)
        parameters = {name: {"settings": changes} for name, changes in drawn.items()}
        results = run_trials(job, Trials(try_settings, parameters, steps, sharing, searching=True), data)

        rows = [
            {"trial": result.name, "state": result.state, **_outcome(result.history), **drawn[result.name]}
            for result in results
        ]
        job.output.write("trials.csv", to_csv(rows))
        if not (finished := [row for row in rows if row["state"] == "finished"]):
            raise RaypathError(f"No trial finished. {results[0].state}")
        best = min(finished, key=lambda row: row["validation_loss"])
        named = {"name": f"{chosen.name}-tuned", "tuned_on": study.fingerprint}
        job.output.write("recipe.yaml", to_yaml(load_recipe(chosen, drawn[best["trial"]] | named)))
        job.metrics = {
            "trials": trials,
            "best": {key: value for key, value in best.items() if isinstance(value, float)},
            "unchanged": _outcome(results[0].history) if rows[0] in finished else {},
            NOT_CUT: failed_to_cut(study.datasets),
        }
        if not split.has_test:
            job.notes.append("There is no test fold, so test the recipe on other patients.")
        given = [word for file in label_files(labels) for word in ("--labels", file)]
        tuned = ["--recipe", job.output.folder / "recipe.yaml", "--out", job.beside("model")]
        report = with_problems(tuning_report(job.metrics, rows, best["trial"]), job)
        report = replace(report, describe=study.task.methods)
        return job.finish(report, command("run", "train", *as_paths(datasets), *given, *tuned))


def _outcome(history: list[Scores]) -> Scores:
    """Each step of a search scores the epochs kept so far, so the last has those that a training would keep."""
    return history[-1] if history else {}
