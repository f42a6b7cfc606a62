"""Run trials on Ray Tune, each as a child run in MLflow. A trial that has ended is kept, and not run again."""

import itertools
import json
import logging
import os
import re
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

from raypath.errors import RaypathError, UsageError
from raypath.recipes.load import flatten
from raypath.runtime.cluster import Workers, share_cluster
from raypath.runtime.job import Job
from raypath.runtime.progress import progress
from raypath.runtime.spanning import ray_storage, train_together
from raypath.store.buckets import StorageError
from raypath.store.files import for_each, remove_tree, write_json
from raypath.store.output import TRIALS

Scores = dict[str, float]
# Takes a trial's parameters, the shared data, a function to report each step to, and a number of threads.
Trainer = Callable[[dict[str, Any], Any, Callable[[Scores], None], int], None]


@dataclass(frozen=True)
class Trials:
    """`steps` is how often each trial reports. When `searching`, a trial that lags or diverges just ends early."""

    trainer: Trainer
    parameters: Mapping[str, dict[str, Any]]
    steps: Mapping[str, int]
    use_gpus: bool
    searching: bool = False
    workers: int = 1  # the devices that each trial spans


def run_trials(job: Job, trials: Trials, prepare: Callable[[], Any]) -> list[dict[str, Any]]:
    """The name, state, history and last scores of each trial. `prepare` gives the shared data, if one must run."""
    folder = (job.output.folder / TRIALS).absolute()
    ended = {path.stem for path in folder.glob("*.json")}
    histories: dict[str, list[Scores]] = {name: [] for name in trials.parameters if name not in ended}
    runs = job.mlflow.children(trials.parameters)
    for name, parameters in trials.parameters.items():
        own = {key: value for key, value in parameters.items() if key != "settings"}
        runs[name].log_params(flatten(job.run["recipe"]) | own | parameters.get("settings", {}))
    if histories:
        data = prepare()
        job.start_ray()
        total = sum(trials.steps.values())
        with progress(
            "Training", total, "steps", done=total - sum(trials.steps[name] for name in histories)
        ) as advance:

            def on_step(name: str, step: int, scores: Scores) -> None:
                job.output.require_lease()
                if step > len(histories[name]):  # else Ray has started the trial again
                    advance(1)
                histories[name][step - 1 :] = [scores]
                runs[name].log_metrics(scores, step)

            def on_end(name: str, state: str) -> None:
                history = histories[name]
                advance(trials.steps[name] - len(history))
                result = {"name": name, "state": state, "history": history, "scores": history[-1] if history else {}}
                job.output.require_lease()
                write_json(folder / f"{name}.json", result)

            _tune(trials, list(histories), data, folder, on_step, on_end)
    results = for_each(folder, lambda name: json.loads((folder / f"{name}.json").read_bytes()), trials.parameters)
    for result in results:
        runs[result["name"]].log_tags({"state": result["state"]})
        runs[result["name"]].end("FINISHED" if result["state"] in ("finished", "stopped early") else "FAILED")
    return results


def _trial(config: dict[str, Any], trainer: Trainer, data: Any, workers: Workers, folder: Path) -> None:
    from ray import tune

    name, parameters = config["trial"]

    def work(report: Callable[[dict[str, Any]], None]) -> None:
        steps = itertools.count(1)
        try:
            trainer(
                {"name": name, **parameters},
                data,
                lambda one: report({"scores": one, "step": next(steps)}),
                workers.cpus,
            )
        except StorageError as error:  # not the trial's own end, even in a search
            report({"outage": str(error)})
        except RaypathError as error:
            report({"state": str(error)})
        else:
            report({"state": "finished"})

    if workers.count > 1:
        train_together(work, workers, folder / secrets.token_hex(8))
    else:
        work(tune.report)


def _tune(
    trials: Trials,
    names: list[str],
    data: Any,
    folder: Path,
    on_step: Callable[[str, int, Scores], None],
    on_end: Callable[[str, str], None],
) -> None:
    from ray import tune

    problems: list[str] = []
    seen: dict[int, list[float]] = {}
    lagging: set[str] = set()

    def follow(trial: Any, result: dict[str, Any]) -> None:
        name = trial.config["trial"][0]
        if "__duplicate__" in result:  # Tune repeats a trial's last result when it ends
            return
        if "outage" in result:
            problems.append(result["outage"])
        elif "state" in result:
            if result["state"] == "finished" or trials.searching:
                on_end(name, result["state"])
            else:
                problems.append(f"Trial {name}: {result['state']}")
        elif "scores" in result:
            on_step(name, result["step"], result["scores"])

    class Follow(tune.Callback):
        def __reduce__(self) -> tuple[type, tuple]:
            return tune.Callback, ()  # Tune saves its callbacks, but this one's work is bound to this process

        def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **info: Any) -> None:
            follow(trial, result)

        def on_trial_complete(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
            if trial.trial_id in lagging:
                on_end(trial.config["trial"][0], "stopped early")

    class Stop(tune.Stopper):
        """Past a third of its steps, a searching trial ends if two thirds of those before it did better there."""

        def __call__(self, trial_id: str, result: dict) -> bool:
            if not trials.searching or "scores" not in result:
                return False
            name, step, loss = result["config"]["trial"][0], result["step"], result["scores"]["validation_loss"]
            others = seen.setdefault(step, [])
            behind = len(others) >= 3 and 3 * sum(other < loss for other in others) >= 2 * len(others)
            others.append(loss)
            if behind and trials.steps[name] <= 3 * step < 3 * trials.steps[name]:
                lagging.add(trial_id)
            return trial_id in lagging

        def stop_all(self) -> bool:
            return bool(problems)

    workers = share_cluster(len(names) * trials.workers, trials.use_gpus)
    if workers.count < trials.workers:
        raise UsageError(
            f"training.workers is {trials.workers}, but the cluster has {workers.count} devices. Lower it."
        )
    own = replace(workers, count=trials.workers)
    function = tune.with_parameters(_trial, trainer=trials.trainer, data=data, workers=own, folder=folder / "tune")
    # A trial that only waits for Ray Train's workers must leave them every CPU.
    resources = {"cpu": 0, "memory": 1e6} if trials.workers > 1 else {"cpu": workers.cpus, "gpu": workers.gpus}
    tuner = tune.Tuner(
        tune.with_resources(function, resources),
        param_space={"trial": tune.grid_search([(name, trials.parameters[name]) for name in names])},
        tune_config=tune.TuneConfig(
            reuse_actors=True,
            max_concurrent_trials=workers.count // trials.workers,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            **ray_storage(folder),
            verbose=0,
            callbacks=[Follow()],
            stop=Stop(),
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
        # In an outage this raises the StorageError that tells more than what Tune has made of it.
        remove_tree(folder / "tune")
    if problems:
        raise RaypathError(problems[0])
    for error in errors:
        logging.getLogger("raypath").error("A trial failed: %s", error)
    if errors and re.search("OutOfMemory|memory|SIGKILL", str(errors[0])):
        raise RaypathError(
            "A trial was killed, probably because its batch does not fit in memory. Lower training.batch_size, or "
            "for a segmenter training.crop. If that was not the cause, the same command resumes."
        )
    if errors:
        raise errors[0]
