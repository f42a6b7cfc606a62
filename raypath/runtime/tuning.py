"""Trials on Ray Tune: stopped early if they lag, and started again from their checkpoints if they are lost."""

import logging
import math
import re
import secrets
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from raypath.errors import RaypathError, UsageError
from raypath.io.buckets import RESUMES, StorageError
from raypath.io.files import remove_tree
from raypath.models.devices import allow_gpu, device_notes
from raypath.runtime.checks import Needs
from raypath.runtime.cluster import is_joined
from raypath.runtime.distributed import train_together
from raypath.runtime.overrides import environment
from raypath.runtime.ray_storage import forget_records, ray_storage
from raypath.runtime.sizing import Demand, Workers, share_cluster, share_this_machine
from raypath.runtime.waiting import await_node, watch_workers
from raypath.threads import in_order

Scores = dict[str, float]
# Takes a trial's parameters, the shared data, a function to report each step to, and a number of threads.
Trainer = Callable[[dict[str, Any], Any, Callable[[Scores], None], int], None]

FINISHED, STOPPED = "finished", "stopped early"
_ATTEMPTS = 4  # in a row that bring a trial no step further
_GRACE_SHARE = 1 / 3  # of its steps, before which no trial is stopped: early losses say little about the last
_FEWEST_TO_COMPARE = 3  # other trials, whose median a trial must beat
_MOST_AT_ONCE_HERE = 4  # each holds its own kernels in memory
_TUNE_SWITCHES = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune would take Ctrl-C for itself and return as if all were done
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a trial's last report has its state, and no loss
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}


@dataclass(frozen=True)
class Trials:
    """`steps` is how often each trial reports. When `searching`, a trial that lags or diverges just ends early."""

    trainer: Trainer
    parameters: Mapping[str, dict[str, Any]]
    steps: Mapping[str, int]
    per_gpu: int  # the trials that may share a GPU; 0 if they need none
    searching: bool = False
    workers: int = 1  # the devices that each trial spans
    brief: bool = False  # each is not worth a new process or node
    small: bool = False  # all of them together are not worth starting Ray


@dataclass(frozen=True)
class TrialResult:
    """`state` is FINISHED, STOPPED or, in a search, why the trial failed. `history` has the scores of each step."""

    name: str
    state: str
    history: list[Scores]


class Record(Protocol):
    results: dict[str, TrialResult]
    histories: dict[str, list[Scores]]

    def step(self, name: str, step: int, scores: Scores) -> None: ...

    def end(self, name: str, state: str, steps: int) -> None: ...

    def count(self, status: str) -> None: ...

    def note(self, note: str) -> None: ...


def tune_all(trials: Trials, names: list[str], data: Any, folder: Path, record: Record, needs: Needs | None) -> None:
    """Run the trials of these names until each has ended. Raises RaypathError."""
    from ray import tune

    each, at_once = _share(trials, len(names))
    follower = _Follower(trials, record)

    class Follow(tune.Callback):
        def __reduce__(self) -> tuple[type, tuple]:
            return tune.Callback, ()  # Tune saves its callbacks, but this one's work is bound to this process

        def on_trial_result(self, iteration: int, trials: list, trial: Any, result: dict, **info: Any) -> None:
            if "__duplicate__" not in result:  # Tune repeats a trial's last result when it ends
                follower.hear(trial.config["trial"][0], result)

        def on_trial_recover(self, iteration: int, trials: list, trial: Any, **info: Any) -> None:
            follower.lose(trial.config["trial"][0], Path(trial.error_file).read_text().rpartition("Failure # ")[2])

    class Stop(tune.Stopper):
        def __reduce__(self) -> tuple[type, tuple]:
            return tune.Stopper, ()

        def __call__(self, trial_id: str, result: dict) -> bool:
            return False

        def stop_all(self) -> bool:
            return bool(follower.problems)

    function = tune.with_parameters(
        _trial, trainer=trials.trainer, steps=trials.steps, data=data, workers=each, folder=folder, needs=needs
    )
    # A trial that only waits for Ray Train's workers must leave them every CPU.
    resources = {"cpu": 0, "memory": 1e6} if trials.workers > 1 else {"cpu": each.cpus, "gpu": each.gpus}
    tuner = tune.Tuner(
        tune.with_resources(function, resources),
        param_space={"trial": tune.grid_search([(name, trials.parameters[name]) for name in names])},
        tune_config=tune.TuneConfig(
            scheduler=_median_stopping(trials, record) if trials.searching else None,
            reuse_actors=True,
            max_concurrent_trials=at_once,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            **ray_storage(folder),
            verbose=0,
            callbacks=[Follow()],
            stop=Stop(),
            failure_config=tune.FailureConfig(max_failures=-1),  # `_Follower.lose` sets the limit
        ),
    )
    kind, size = ("RayTrainWorker", f"{each.count} × {each}") if each.count > 1 else ("ImplicitFunc", str(each))
    try:
        with environment(**_TUNE_SWITCHES), watch_workers(kind, size, follower.problems.append):
            errors = tuner.fit().errors
    finally:
        forget_records(folder)
        # In an outage this raises the StorageError that tells more than what Tune has made of it.
        remove_tree(folder / "tune")
    if left := [name for name in names if name not in record.results]:
        if causes := [*follower.problems, *errors]:
            raise causes[0]
        raise RaypathError(f"Ray ended trial {left[0]} too soon. {RESUMES}")


def run_here(trials: Trials, names: list[str], data: Any, record: Record) -> None:
    """The same for trials that are `small`, in this process. Each gains little from a second thread."""
    import scipy.linalg  # noqa: F401  # it brings a BLAS of its own, which must be loaded to be limited
    from threadpoolctl import threadpool_limits

    workers = share_this_machine(Demand(min(len(names), _MOST_AT_ONCE_HERE)))

    def train(name: str) -> list[Scores]:
        history: list[Scores] = []
        try:
            trials.trainer({"name": name, **trials.parameters[name]}, data, history.append, workers.threads)
        except StorageError:
            raise
        except RaypathError as error:
            record.count("failed")
            raise RaypathError(f"Trial {name}: {error}") from error
        return history

    with threadpool_limits(workers.threads, "blas"):
        for name, history in zip(names, in_order(train, names, workers.count), strict=True):
            for step, scores in enumerate(history, 1):
                record.step(name, step, scores)
            record.end(name, FINISHED, len(history))


def _median_stopping(trials: Trials, record: Record) -> Any:
    """Tune's scheduler that stops a trial whose least loss so far is above the median of the others' mean losses."""
    from ray.tune.schedulers import MedianStoppingRule

    metric = "scores/validation_loss"  # as Tune flattens a report
    scheduler: Any = MedianStoppingRule(
        time_attr="progress",  # and not the step, since trials may differ in their number of epochs
        metric=metric,
        mode="min",
        grace_period=_GRACE_SHARE,
        min_samples_required=_FEWEST_TO_COMPARE,
        # Never pause a trial to let others catch up.
        min_time_slice=math.inf,  # type: ignore[arg-type]
    )
    # The trials of an earlier call count too. Tune does not know them, as it starts afresh at each call.
    for name, result in record.results.items():
        for step, scores in enumerate(result.history, 1):
            report = {"progress": step / trials.steps[name], metric: scores["validation_loss"]}
            scheduler.on_trial_complete(None, name, report)
    return scheduler


def _share(trials: Trials, jobs: int) -> tuple[Workers, int]:
    """The workers of one trial, and how many trials to start at once."""
    await_node(trials.per_gpu > 0)
    if trials.workers == 1:
        workers = share_cluster(Demand(jobs, trials.per_gpu, crowd=not trials.brief))
        return replace(workers, count=1), workers.count if trials.brief else workers.most
    workers = share_cluster(Demand(jobs * trials.workers, min(1, trials.per_gpu)))
    if workers.count < trials.workers and not is_joined():
        raise UsageError(f"training.workers is {trials.workers}, but there are {workers.count} devices. Lower it.")
    # Each of these that waits is a process, so a cluster is asked only to double.
    asked = min(workers.most, 2 * workers.count)
    return replace(workers, count=trials.workers), max(1, asked // trials.workers)


def _trial(
    config: dict[str, Any],
    trainer: Trainer,
    steps: Mapping[str, int],
    data: Any,
    workers: Workers,
    folder: Path,
    needs: Needs | None,
) -> None:
    from ray import tune

    name, parameters = config["trial"]

    def work(report: Callable[[dict[str, Any]], None]) -> None:
        step = 0

        def on_scores(scores: Scores) -> None:
            nonlocal step
            step += 1
            report({"scores": scores, "step": step, "progress": step / steps[name], "notes": device_notes()})

        allow_gpu(workers.gpus > 0)
        try:
            if needs:
                needs.check()
            if not (folder / f"{name}.json").exists():  # else it was lost just after its end
                trainer({"name": name, **parameters}, data, on_scores, workers.threads)
        except StorageError as error:  # not the trial's own end, even in a search
            ending = {"outage": str(error)}
        except RaypathError as error:
            ending = {"state": str(error)}
        else:
            ending = {"state": FINISHED}
        # The scheduler looks for a loss in each report up to the progress that it compares at, and this one has none.
        report({**ending, "step": step, "progress": math.inf})

    if workers.count > 1:
        train_together(work, workers, folder / "tune" / secrets.token_hex(8))
    else:
        work(tune.report)


class _Follower:
    """Decides what each report and each loss means. Any of `problems` ends all trials."""

    def __init__(self, trials: Trials, record: Record) -> None:
        self._trials, self._record = trials, record
        self._losses: Counter[str] = Counter()
        self.problems: list[RaypathError] = []

    def hear(self, name: str, result: dict[str, Any]) -> None:
        if name in self._record.results:
            return
        for note in result.get("notes", ()):
            self._record.note(note)
        if "outage" in result:
            self.problems.append(StorageError(result["outage"]))
        elif "scores" in result:
            self._hear_step(name, result["step"], result["scores"], is_stopped=result["done"])
        elif "state" in result and (result["state"] == FINISHED or self._trials.searching):
            self._record.end(name, result["state"], result["step"])
        elif "state" in result:
            self._fail(f"Trial {name}: {result['state']}")

    def _hear_step(self, name: str, step: int, scores: Scores, is_stopped: bool) -> None:
        if step > len(self._record.histories[name]):
            self._losses[name] = 0
        self._record.step(name, step, scores)
        if is_stopped:
            # The scheduler also judges the last step, when there is nothing left to stop.
            state = STOPPED if step < self._trials.steps[name] else FINISHED
            self._record.end(name, state, step)

    def lose(self, name: str, error: str) -> None:
        """Tune starts the trial again. A long one on spot nodes may be lost often, so only losses in a row count."""
        logging.getLogger("raypath").warning("Trial %s was lost. Failure %s", name, error)
        if name in self._record.results:
            return
        self._losses[name] += 1
        if self._losses[name] < _ATTEMPTS:
            self._record.count("restarted")
            return
        smaller = "training.batch_size, or for a segmenter training.crop"
        if re.search(r"OutOfMemoryError|running low on memory", error):
            cause = f"its node ran out of memory. Lower {smaller}"
        elif re.search(r"(?i)actor.*(died|dead|unavailable)", error):
            cause = f"its process or node died. If the system killed it for lack of memory, lower {smaller}"
        else:
            cause = error.strip().split("\n")[-1].rstrip(".")
        self._fail(f"Trial {name} broke off {_ATTEMPTS} times in a row: {cause}. raypath.log has details. {RESUMES}")

    def _fail(self, message: str) -> None:
        self._record.count("failed")
        self.problems.append(RaypathError(message))
