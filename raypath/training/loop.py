"""The loop that trains every whole network: epochs, checkpoints to resume from, and the choice among them."""

import io
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed

from raypath.errors import RaypathError, enough_memory
from raypath.io.files import write_atomic
from raypath.models.encoder import best_device
from raypath.recipes.schema import Training
from raypath.threads import in_order
from raypath.training.epochs import Scores
from raypath.training.precision import bf16_is_faster
from raypath.training.trial import FitPlan, ReportScores

_CHECKPOINT_COST = 0.03  # the most of the time that writing checkpoints may take


@dataclass(frozen=True)
class Objective:
    """What a network is to learn.

    `network` takes a batch of the images and labels that `example` gives, and returns the loss and how hard each was.
    `draw` gives an epoch's examples as (steps, batch size), knowing how hard each was when last seen. `criteria` takes
    an epoch, from 1, and its scores; for each name that it returns, the epoch with the least value is kept.
    """

    network: torch.nn.Module
    examples: int
    draw: Callable[[int, np.ndarray, np.random.Generator], np.ndarray]
    example: Callable[[int, np.random.Generator], Sequence[np.ndarray]]
    validate: Callable[[], Scores]
    criteria: Callable[[int, Scores], Scores]
    pretrained: Sequence[torch.nn.Parameter] = ()  # these learn at `encoder_rate` times the rate


def cosine_rate(step: int, cycle_steps: int, peak: float) -> float:
    """Equation 2 of Huang et al. 2017, with steps counted from 0: from the peak to near 0, and up again."""
    return peak / 2 * (math.cos(math.pi * (step % cycle_steps) / cycle_steps) + 1)


def learning_rate(step: int, epoch_steps: int, settings: Training) -> float:
    peak = settings.learning_rate * min(1, (step + 1) / max(1, settings.warmup_steps))
    if settings.schedule == "inverse_time":  # what Keras 2.2 calls decay
        return peak / (1 + settings.rate_decay * step)
    return cosine_rate(step, epoch_steps * settings.epochs, peak)


def train_epochs(
    plan: FitPlan, objective: Objective, settings: Training, report: ReportScores
) -> Iterator[tuple[int, list[str]]]:
    """Train; then load each kept epoch into the network in turn, and give its number and the criteria that chose it.

    In a process group, each worker takes its part of every batch, and only the first gives anything.
    Raises RaypathError if the training diverges or runs out of memory.
    """
    network = objective.network.to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = _optimiser(objective, settings)
    state: dict[str, Any] = {"history": [], "best": {}, "kept": {}, "difficulty": torch.zeros(objective.examples)}
    if plan.checkpoint and plan.checkpoint.exists():
        state = torch.load(io.BytesIO(plan.checkpoint.read_bytes()), "cpu", weights_only=True)
        network.load_state_dict(state.pop("network"))
        optimiser.load_state_dict(state.pop("optimiser"))
    for scores in state["history"]:
        report(scores)
    together = distributed.is_available() and distributed.is_initialized()
    leads = not together or distributed.get_rank() == 0
    # An encoder's stages past those that are read get no gradient.
    runner = torch.nn.parallel.DistributedDataParallel(network, find_unused_parameters=True) if together else network
    next_checkpoint = 0.0
    while (epoch := len(state["history"]) + 1) <= settings.epochs * settings.snapshots and not _stale(state, settings):
        with enough_memory(plan.memory_settings):
            network.train()
            loss = _run_epoch(plan, objective, runner, optimiser, settings, epoch, state["difficulty"].numpy())
            network.eval()
            shared = [objective.validate() if leads else {}]
        if together:
            distributed.broadcast_object_list(shared)
        scores = {"train_loss": loss, **{name: _finite(value, epoch) for name, value in shared[0].items()}}
        state["history"].append(scores)
        for name, value in objective.criteria(epoch, scores).items():
            if value < state["best"].get(name, (math.inf,))[0]:
                state["best"][name] = (value, epoch)
        weights = {name: one.to("cpu", copy=True) for name, one in network.state_dict().items()}
        state["kept"] = {number: state["kept"].get(number, weights) for _, number in state["best"].values()}
        if leads and plan.checkpoint and (started := time.monotonic()) >= next_checkpoint:
            _save(plan.checkpoint, state | {"network": weights, "optimiser": optimiser.state_dict()})
            next_checkpoint = started + (time.monotonic() - started) / _CHECKPOINT_COST
        report(scores)
    for number, weights in sorted(state["kept"].items()) if leads and not plan.searching else ():
        network.eval().load_state_dict(weights)
        yield number, [name for name, (_, chosen) in state["best"].items() if chosen == number]


def _run_epoch(
    plan: FitPlan,
    objective: Objective,
    runner: torch.nn.Module,
    optimiser: torch.optim.Optimizer,
    settings: Training,
    epoch: int,
    difficulty: np.ndarray,
) -> float:
    """Each epoch and each step has a generator of its own, so that neither a resume nor threads change a draw."""
    steps = settings.steps or min(settings.max_steps or math.inf, math.ceil(objective.examples / settings.batch_size))
    drawn = objective.draw(int(steps), difficulty, np.random.default_rng([plan.seed, epoch]))
    torch.manual_seed(plan.seed + epoch)
    rank, workers = (0, 1) if runner is objective.network else (distributed.get_rank(), distributed.get_world_size())
    device, mine = best_device(), drawn[:, rank::workers]

    def batch(step: int) -> list[torch.Tensor]:
        rng = np.random.default_rng([plan.seed, epoch, step, rank])
        images, labels = map(np.stack, zip(*(objective.example(row, rng) for row in mine[step].tolist()), strict=True))
        return [torch.from_numpy(images), torch.from_numpy(plan.teacher(images) if plan.teacher else labels)]

    bf16 = settings.precision == "bf16" or (
        settings.precision == "auto" and plan.spec.is_expensive and bf16_is_faster()
    )
    losses, hardness = [], []
    # On a CPU the network needs every core. A GPU must not wait for its next batch.
    for step, tensors in enumerate(in_order(batch, range(len(drawn)), 1 if device.type == "cpu" else plan.threads + 1)):
        for group in optimiser.param_groups:
            group["lr"] = group["share"] * learning_rate((epoch - 1) * len(drawn) + step, len(drawn), settings)
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            loss, hard = runner(*(tensor.to(device, non_blocking=True) for tensor in tensors))
        optimiser.zero_grad()
        (loss * (mine.shape[1] * workers / drawn.shape[1])).backward()
        optimiser.step()
        losses.append(loss.detach())
        hardness.append(hard.detach())
    mean = _finite(torch.stack(losses).mean().item(), epoch)
    difficulty[mine.ravel()] = torch.cat(hardness).float().cpu().numpy()
    return mean


def _stale(state: dict[str, Any], settings: Training) -> bool:
    last = max((epoch for _, epoch in state["best"].values()), default=math.inf)
    return bool(settings.patience and settings.snapshots == 1 and len(state["history"]) - last >= settings.patience)


def _save(path: Path, state: dict[str, Any]) -> None:
    torch.save(state, stored := io.BytesIO())
    write_atomic(path, stored.getvalue())


def _finite(value: float, epoch: int) -> float:
    if not math.isfinite(value):
        raise RaypathError(f"The training diverged in epoch {epoch}. Lower training.learning_rate.")
    return value


def _optimiser(objective: Objective, settings: Training) -> torch.optim.Optimizer:
    rate, decay, slow = settings.learning_rate, settings.weight_decay, set(objective.pretrained)
    groups = [
        {"params": [one for one in objective.network.parameters() if one not in slow], "share": 1.0},
        {"params": list(objective.pretrained), "share": settings.encoder_rate},
    ]
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, rate, settings.momentum, weight_decay=decay, fused=True)
    return torch.optim.AdamW(groups, rate, weight_decay=decay, fused=True)
