"""Run trials, each as a child run in MLflow. A trial that has ended is kept, and not run again."""

import json
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from raypath.io.files import for_each, write_json
from raypath.recipes.load import flatten
from raypath.runtime.cluster import has_cluster
from raypath.runtime.job import Job
from raypath.runtime.metrics import Meter
from raypath.runtime.progress import progress
from raypath.runtime.tuning import FINISHED, STOPPED, Scores, TrialResult, Trials, run_here, tune_all
from raypath.store.output import TRIALS
from raypath.tracking.runs import Run
from raypath.training.members import START_FOLDER

__all__ = ["TrialResult", "Trials", "run_trials"]

_STAGE = "Training"


def run_trials(job: Job, trials: Trials, prepare: Callable[[], Any]) -> list[TrialResult]:
    """`prepare` gives the shared data, if one must run."""
    folder = (job.output.folder / TRIALS).absolute()
    ended = {path.stem for path in folder.glob("*.json")} & set(trials.parameters)
    results = for_each(folder, lambda name: TrialResult(**json.loads((folder / f"{name}.json").read_bytes())), ended)
    runs = job.mlflow.children(trials.parameters)
    for name, parameters in trials.parameters.items():
        own = {key: value for key, value in parameters.items() if key != "settings"}
        runs[name].log_params(flatten(job.run["recipe"]) | own | parameters.get("settings", {}))
    for result in results:  # a kill may have come before these were in MLflow's record
        for step, scores in enumerate(result.history, 1):
            runs[result.name].log_metrics(scores, step)
    record = _Record(job, trials, folder, runs, {result.name: result for result in results})
    if names := [name for name in trials.parameters if name not in ended]:
        data = prepare()
        on_ray = has_cluster(job.where.address) or not trials.small
        if on_ray:
            job.start_ray()
        done = sum(trials.steps[name] for name in ended)
        with progress(_STAGE, sum(trials.steps.values()), "steps", done) as record.advance:
            if on_ray:
                tune_all(trials, names, data, folder, record, job.needs)
            else:
                run_here(trials, names, data, record)
    for name, result in record.results.items():
        runs[name].log_tags({"state": result.state})
        runs[name].end("FINISHED" if result.state in (FINISHED, STOPPED) else "FAILED")
    return [record.results[name] for name in trials.parameters]


class _Record:
    """Keeps what trials report: in the folder, in MLflow and in Ray's metrics."""

    def __init__(
        self, job: Job, trials: Trials, folder: Path, runs: dict[str, Run], results: dict[str, TrialResult]
    ) -> None:
        self._job, self._steps, self._folder, self._runs, self.results = job, trials.steps, folder, runs, results
        self.histories: dict[str, list[Scores]] = {name: [] for name in trials.parameters}
        self.histories |= {name: result.history for name, result in results.items()}
        self.advance: Callable[[int], None]
        self._meter = Meter(_STAGE)

    def step(self, name: str, step: int, scores: Scores) -> None:
        self._job.output.require_lease()
        history = self.histories[name]
        if step > len(history):  # else Ray has started the trial again
            self.advance(1)
        history[step - 1 : step] = [scores]
        self._runs[name].log_metrics(scores, step)

    def end(self, name: str, state: str, steps: int) -> None:
        self.advance(self._steps[name] - len(self.histories[name]))
        history = self.histories[name][:steps]
        result = TrialResult(name, state, history)
        self._job.output.require_lease()
        write_json(self._folder / f"{name}.json", asdict(result))
        self.results[name] = result
        self.count({FINISHED: "finished", STOPPED: "stopped_early"}.get(state, "failed"))
        for checkpoint in (self._job.output.folder / START_FOLDER).glob(f"{name}.*checkpoint"):
            checkpoint.unlink(missing_ok=True)

    def count(self, status: str) -> None:
        self._meter.add("trials", status, 1)

    def note(self, note: str) -> None:
        """It is also printed at once: whoever meant to train on a GPU should not learn hours later that it was idle."""
        if note not in self._job.notes:
            self._job.notes.append(note)
            print(f"Note: {note}", file=sys.stderr)
