"""The loop that trains every whole network: epochs, checkpoints to resume from, and the choice among them."""

import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import distributed

from raypath.errors import RaypathError, enough_memory
from raypath.inference.engines import Precision
from raypath.io.files import write_json
from raypath.recipes.schema import Training
from raypath.training.checkpoints import Progress, load_checkpoint, save_checkpoint
from raypath.training.depthwise import fast_depthwise
from raypath.training.epochs import Scores
from raypath.training.feeding import feed, reading_threads
from raypath.training.graphs import capture_on
from raypath.training.objective import Batch, HostBatch, Objective
from raypath.training.precision import bf16_is_faster
from raypath.training.step import RunStep, Step
from raypath.training.step_checks import check_precisions, checked_graph, find_parts
from raypath.training.trial import FitPlan, ReportScores

_CHECKPOINT_COST = 0.03  # the most of the time that writing checkpoints may take
_CHECKING_EPOCH = 0  # its batches serve the checks, and teach nothing


def cosine_rate(step: int, cycle_steps: int, peak: float) -> float:
    """Equation 2 of Huang et al. 2017, with steps counted from 0: from the peak to near 0, and up again."""
    return peak / 2 * (math.cos(math.pi * (step % cycle_steps) / cycle_steps) + 1)


def learning_rate(step: int, epoch_steps: int, settings: Training) -> float:
    peak = settings.learning_rate * min(1, (step + 1) / max(1, settings.warmup_steps))
    if settings.schedule == "inverse_time":  # what Keras 2.2 calls decay
        return peak / (1 + settings.rate_decay * step)
    return cosine_rate(step, epoch_steps * settings.epochs, peak)


def speed_file(checkpoint: Path) -> Path:
    """Where a trial notes how fast it ran. That differs between runs, so it is none of the trial's scores."""
    return checkpoint.parent.with_name("speeds") / f"{checkpoint.stem}.json"


def train_epochs(
    plan: FitPlan, objective: Objective, settings: Training, report: ReportScores
) -> Iterator[tuple[int, list[str]]]:
    """Train; then load each kept epoch into the network in turn, and give its number and the criteria that chose it.

    In a process group, each worker takes its part of every batch, and only the first gives anything.
    Raises RaypathError if the training diverges or runs out of memory.
    """
    with enough_memory(plan.memory_settings), fast_depthwise(objective.network, objective.device):
        objective.network.to(objective.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        progress = _Training(plan, objective, settings).run(report)
    if plan.searching or _place_in_group()[0] > 0:
        return
    for epoch in sorted(progress.kept):
        objective.network.eval().load_state_dict(progress.kept[epoch])
        yield epoch, progress.criteria_of(epoch)


class _Training:
    """Each epoch and each step has a generator of its own, so that neither a resume nor threads change a draw."""

    def __init__(self, plan: FitPlan, objective: Objective, settings: Training) -> None:
        self._plan = plan
        self._objective = objective
        self._settings = settings
        self._rank, self._workers = _place_in_group()
        self._step = Step(objective, settings, plan.teacher)
        one_pass = math.ceil(objective.examples / settings.batch_size)
        self._epoch_steps = settings.steps or min(settings.max_steps or one_pass, one_pass)
        self._next_checkpoint = 0.0
        self._speeds: list[float] = []

    def run(self, report: ReportScores) -> Progress:
        network, checkpoint = self._objective.network, self._plan.checkpoint
        network.train()
        self._choose_precision()  # on the first weights, so that a resumed training chooses the same
        progress = Progress(np.zeros(self._objective.examples, np.float32))
        if checkpoint and checkpoint.exists():
            progress = load_checkpoint(checkpoint, self._step)
        for scores in progress.history:
            report(scores)
        run_step = self._fastest_step()
        while not self._is_done(progress):
            epoch = progress.epoch + 1
            network.train()
            loss = self._train_epoch(run_step, epoch, progress.difficulty)
            scores = _finite({"train_loss": loss}, epoch)
            network.eval()
            scores |= _finite(self._validate(), epoch)
            progress.history.append(scores)
            progress.keep_if_best(self._objective.criteria(epoch, scores), network)
            if checkpoint and self._rank == 0:
                self._save_if_due(checkpoint, progress)
                self._note_speed(checkpoint, is_graph=run_step is not self._step)
            report(scores)
        return progress

    def _choose_precision(self) -> None:
        device = self._objective.device
        if self._settings.precision != "auto":
            self._step.precision = Precision(self._settings.precision)
        elif device.type == "cuda":
            candidates = [Precision.BF16, Precision.TF32] if bf16_is_faster() else [Precision.TF32]
            check_precisions(self._step, self._checking_batches(1)[0], candidates)
        elif device.type == "cpu" and self._plan.spec.is_expensive and bf16_is_faster():
            self._step.precision = Precision.BF16

    def _fastest_step(self) -> RunStep:
        """A graph can hold neither an exchange between workers nor a teacher, who answers through the host."""
        step, device = self._step, self._objective.device
        if self._workers > 1:
            if device.type != "cpu":
                find_parts(step, self._checking_batches(1)[0])
            own_share = len(range(self._rank, self._settings.batch_size, self._workers)) / self._settings.batch_size
            step.exchange_gradients(own_share * self._workers)
            return step
        capture = capture_on(device)
        if capture is None or self._plan.teacher:
            return step
        return checked_graph(step, self._checking_batches(2), self._settings.learning_rate, capture)

    def _is_done(self, progress: Progress) -> bool:
        settings = self._settings
        if progress.epoch >= settings.epochs * settings.snapshots:
            return True
        if not settings.patience or settings.snapshots > 1 or not progress.kept:
            return False
        return progress.epoch - max(progress.kept) >= settings.patience

    def _train_epoch(self, run_step: RunStep, epoch: int, difficulty: np.ndarray) -> float:
        """The mean loss. It and the examples' new `difficulty` are read from the device once, at the end."""
        started = time.monotonic()
        rows = self._draw(epoch, self._epoch_steps, difficulty)
        torch.manual_seed(self._plan.seed + epoch)
        losses, hardness = [], []
        for number, batch in enumerate(self._batches(epoch, rows), (epoch - 1) * self._epoch_steps):
            self._step.set_rate(learning_rate(number, self._epoch_steps, self._settings))
            loss, hard = run_step(batch)
            losses.append(loss)
            hardness.append(hard)
        values = torch.cat([torch.stack(losses).mean(0, keepdim=True), *hardness]).cpu().numpy()
        difficulty[rows.ravel()] = values[1:]
        self._speeds.append(self._epoch_steps / (time.monotonic() - started))
        return float(values[0])

    def _draw(self, epoch: int, steps: int, difficulty: np.ndarray) -> np.ndarray:
        """This worker's examples for each step."""
        rows = self._objective.draw(steps, difficulty, np.random.default_rng([self._plan.seed, epoch]))
        return rows[:, self._rank :: self._workers]

    def _batches(self, epoch: int, rows: np.ndarray) -> Iterator[Batch]:
        objective = self._objective

        def read(step: int) -> HostBatch:
            return objective.read(rows[step], np.random.default_rng([self._plan.seed, epoch, step, self._rank]))

        threads = reading_threads(objective.device, self._plan.threads, objective.decodes)
        return feed(read, range(len(rows)), objective.device, threads)

    def _checking_batches(self, count: int) -> list[Batch]:
        rows = self._draw(_CHECKING_EPOCH, count, np.zeros(self._objective.examples))
        return list(self._batches(_CHECKING_EPOCH, rows))

    def _validate(self) -> Scores:
        """The first worker does it for all."""
        shared = [self._objective.validate() if self._rank == 0 else {}]
        if self._workers > 1:
            distributed.broadcast_object_list(shared)
        return shared[0]

    def _save_if_due(self, checkpoint: Path, progress: Progress) -> None:
        started = time.monotonic()
        if started >= self._next_checkpoint:
            save_checkpoint(checkpoint, progress, self._step)
            self._next_checkpoint = started + (time.monotonic() - started) / _CHECKPOINT_COST

    def _note_speed(self, checkpoint: Path, is_graph: bool) -> None:
        note = {
            "steps_per_second": [round(speed, 3) for speed in self._speeds],
            "epoch_steps": self._epoch_steps,
            "device": self._objective.device.type,
            "precision": self._step.precision,
            "graph": is_graph,
            "parts": self._step.parts,
            "pixels_on_device": not self._objective.decodes,
        }
        write_json(speed_file(checkpoint), note)


def _finite(scores: Scores, epoch: int) -> Scores:
    if not all(map(math.isfinite, scores.values())):
        raise RaypathError(f"The training diverged in epoch {epoch}. Lower training.learning_rate.")
    return scores


def _place_in_group() -> tuple[int, int]:
    """This worker's rank, and the number of workers that share each batch."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1
