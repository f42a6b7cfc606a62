"""Run trials on Ray Tune, each as a child run in MLflow. A finished trial is kept, and not run again."""

import json
import logging
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

from raypath.errors import RaypathError
from raypath.runtime.cluster import share_cluster
from raypath.runtime.job import Job
from raypath.runtime.progress import progress
from raypath.store.files import write_json

Report = Callable[[dict[str, float]], None]
# Takes a trial's parameters, the shared data, a function to report each step to, and a number of threads. It saves
# what it made, and returns its final scores.
Trainer = Callable[[dict[str, Any], Any, Report, int], dict[str, float]]


def run_trials(
    job: Job,
    trainer: Trainer,
    trials: Mapping[str, dict[str, Any]],
    prepare: Callable[[], Any],
    steps: int,
    use_gpus: bool,
) -> list[dict[str, Any]]:
    """The name, history and scores of each trial. `prepare` gives the shared data, if any trial is left to run."""
    folder = (job.output.private / "trials").absolute()
    todo = [name for name in trials if not (folder / f"{name}.json").exists()]
    runs = {name: job.mlflow.child(name) for name in trials}
    for name, run in runs.items():
        run.log_params({**job.run["recipe"], **trials[name]})
    if todo:
        data = prepare()
        job.start_ray()
        with progress("Training", len(trials) * steps, "steps", done=(len(trials) - len(todo)) * steps) as advance:

            def on_step(name: str, step: int, scores: dict[str, float]) -> None:
                runs[name].log_metrics(scores, step)
                advance(1)

            _tune(trainer, {name: trials[name] for name in todo}, data, folder, use_gpus, on_step)
    results = [json.loads((folder / f"{name}.json").read_bytes()) for name in trials]
    for result in results:
        runs[result["name"]].log_metrics(result["scores"], len(result["history"]))
        runs[result["name"]].end("FINISHED")
    return results


def _trial(config: dict[str, Any], trainer: Trainer, data: Any, folder: Path, threads: int) -> None:
    from ray import tune

    name, params = config["trial"]
    history: list[dict[str, float]] = []

    def report(scores: dict[str, float]) -> None:
        history.append(scores)
        tune.report({"scores": scores})

    try:
        scores = trainer({"name": name, **params}, data, report, threads)
    except (RaypathError, OSError) as error:
        tune.report({"problem": f"Trial {name}: {error}"})
    else:
        write_json(folder / f"{name}.json", {"name": name, "history": history, "scores": scores})


def _tune(
    trainer: Trainer,
    trials: Mapping[str, dict[str, Any]],
    data: Any,
    folder: Path,
    use_gpus: bool,
    on_step: Callable[[str, int, dict[str, float]], None],
) -> None:
    from ray import tune

    problems: list[str] = []

    class Follow(tune.Callback):
        def __reduce__(self) -> tuple[type, tuple]:
            return tune.Callback, ()  # Tune saves its callbacks, but this one's work is bound to this process

        def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **info: Any) -> None:
            if "problem" in result:
                problems.append(result["problem"])
            elif "scores" in result:
                on_step(trial.config["trial"][0], result["training_iteration"], result["scores"])

    class StopOnProblem(tune.Stopper):
        def __call__(self, trial_id: str, result: dict) -> bool:
            return False

        def stop_all(self) -> bool:
            return bool(problems)

    workers = share_cluster(len(trials), use_gpus)
    function = tune.with_parameters(_trial, trainer=trainer, data=data, folder=folder, threads=workers.cpus)
    tuner = tune.Tuner(
        tune.with_resources(function, {"cpu": workers.cpus, "gpu": workers.gpus}),
        param_space={"trial": tune.grid_search(list(trials.items()))},
        tune_config=tune.TuneConfig(
            reuse_actors=True, max_concurrent_trials=workers.count, trial_dirname_creator=lambda trial: trial.trial_id
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(folder),
            verbose=0,
            callbacks=[Follow()],
            stop=StopOnProblem(),
            failure_config=tune.FailureConfig(max_failures=1),
        ),
    )
    # Tune would take Ctrl-C for itself and return as if all were done.
    switches = {
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "RAY_AIR_NEW_OUTPUT": "0",
    }
    try:
        with mock.patch.dict(os.environ, switches):
            errors = tuner.fit().errors
    finally:
        shutil.rmtree(folder / "tune", ignore_errors=True)
    if problems:
        raise RaypathError(problems[0])
    for error in errors:
        logging.getLogger("raypath").error("A trial failed: %s", error)
    if errors:
        raise errors[0]
