"""Train a whole network on tiles."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from raypath.errors import RaypathError
from raypath.models.capsnet import CapsuleEncoder, CapsuleLoss
from raypath.models.encoder import best_device, to_bytes
from raypath.models.heads import Head, logits, softmax
from raypath.models.inputs import resized
from raypath.models.transforms import augment
from raypath.recipes.schema import Recipe, Training
from raypath.store.pixels import decode
from raypath.training.novelty import fit_novelty
from raypath.training.trial import NEVER, Fitted, Report, Task, best_factor, by_core, loss_and_accuracy, weigh

_NOVELTY_TILES = 1000


class LinearLoss(torch.nn.Linear):
    def forward(self, features: torch.Tensor, labels: torch.Tensor, tiles: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        return torch.nn.functional.cross_entropy(super().forward(features), labels)


def cosine_rate(step: int, cycle_steps: int, peak: float) -> float:
    """Equation 2 of Huang et al. 2017, with steps counted from 0: from the peak to near 0, and up again."""
    return peak / 2 * (math.cos(math.pi * (step % cycle_steps) / cycle_steps) + 1)


def fit_network(
    task: Task,
    recipe: Recipe,
    encoder: torch.nn.Module,
    width: int,
    tiles: Sequence[bytes],
    owners: np.ndarray,
    report: Report,
) -> Iterator[Fitted]:
    """Gives the epoch with the lowest validation loss or, with several snapshots, the ends of the last cycles.

    Raises RaypathError if the training diverges.
    """
    settings, rng, device = recipe.training, np.random.default_rng(task.seed), best_device()
    labels = task.labels[owners]
    train, validation = (np.flatnonzero(cores[owners]) for cores in (task.train, task.validation))
    criterion = _criterion(encoder, width, task.classes)
    both = torch.nn.ModuleList([encoder, criterion]).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = _optimiser(both, settings)
    steps = settings.steps or math.ceil(len(train) / settings.batch_size)
    absent = np.where(np.isin(np.arange(task.classes), labels[train]), 0.0, NEVER)

    def batch_of(images: Sequence[np.ndarray]) -> torch.Tensor:
        return torch.from_numpy(np.stack(resized(images, recipe.input_size))).to(device)

    def encode(rows: np.ndarray) -> np.ndarray:
        both.eval()
        with torch.inference_mode():
            batches = np.split(rows, range(settings.batch_size, len(rows), settings.batch_size))
            return np.concatenate(
                [encoder(batch_of([decode(tiles[row]) for row in one])).cpu().numpy() for one in batches]
            )

    def finish(features: np.ndarray) -> Fitted:
        head = _head(criterion, absent)
        if np.ptp(logits(head, features), axis=0).max() < 1e-6 < len(features) - 1:
            raise RaypathError("The training collapsed: all tiles get one answer. Lower training.learning_rate.")
        if settings.calibrate:
            factor = best_factor(logits(head, features), labels[validation], 0.25, 4)
            head |= {name: head[name] * factor for name in ("weight", "bias")}
        return Fitted(head | fit_novelty(encode(rng.permutation(train)[:_NOVELTY_TILES]), features), to_bytes(encoder))

    best: tuple[float, dict[str, torch.Tensor], np.ndarray] | None = None
    for epoch in range(settings.epochs * settings.snapshots):
        both.train()
        losses = []
        drawn = rng.choice(train, (steps, settings.batch_size), p=weigh(labels[train], settings.balance))
        for step, rows in enumerate(drawn, epoch * steps):
            optimiser.param_groups[0]["lr"] = cosine_rate(step, steps * settings.epochs, settings.learning_rate)
            images = batch_of([augment(decode(tiles[row]), settings.augmentation, rng) for row in rows])
            loss = criterion(encoder(images), torch.from_numpy(labels[rows]).to(device), images)
            losses.append(_finite(loss.item(), epoch))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        features = encode(validation)
        values = logits(_head(criterion, absent), features)
        _finite(values.sum(), epoch)
        cores = np.array([one.mean(0) for one in by_core(softmax(values), owners[validation])])
        scores = loss_and_accuracy(cores, task.labels[task.validation], "validation")
        report({"train_loss": float(np.mean(losses)), **scores})
        cycles, left = divmod(epoch + 1, settings.epochs)
        if settings.snapshots > 1:
            if not left and cycles > settings.snapshots - settings.keep_snapshots:
                yield finish(features)
        elif best is None or scores["validation_loss"] < best[0]:
            best = scores["validation_loss"], {name: one.clone() for name, one in both.state_dict().items()}, features
    if best:
        both.load_state_dict(best[1])
        yield finish(best[2])


def _finite(value: float, epoch: int) -> float:
    if not math.isfinite(value):
        raise RaypathError(f"The training diverged in epoch {epoch + 1}. Lower training.learning_rate.")
    return value


def _criterion(encoder: torch.nn.Module, width: int, classes: int) -> torch.nn.Module:
    if isinstance(encoder, CapsuleEncoder):
        return CapsuleLoss(encoder.shape, classes)
    last = LinearLoss(width, classes)
    torch.nn.init.zeros_(last.weight)  # so that the first steps do not tear pretrained weights apart
    return last


def _head(criterion: torch.nn.Module, absent: np.ndarray) -> Head:
    if isinstance(criterion, LinearLoss):
        weight, bias = (part.detach().cpu().numpy() for part in (criterion.weight, criterion.bias))
        return {"weight": weight.T.copy(), "bias": bias + absent}
    return {"capsules": np.ones(1), "weight": np.eye(len(absent)), "bias": absent}


def _optimiser(network: torch.nn.Module, settings: Training) -> torch.optim.Optimizer:
    rate, decay = settings.learning_rate, settings.weight_decay
    if settings.optimiser == "sgd":
        return torch.optim.SGD(network.parameters(), rate, settings.momentum, weight_decay=decay, fused=True)
    return torch.optim.AdamW(network.parameters(), rate, weight_decay=decay, fused=True)
