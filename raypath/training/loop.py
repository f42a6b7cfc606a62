"""Train a whole network on tiles."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from raypath.errors import RaypathError
from raypath.models.encoder import Encoder, best_device, to_bytes
from raypath.models.heads import softmax
from raypath.recipes.schema import Training
from raypath.store.pixels import decode
from raypath.training.augment import vary
from raypath.training.trial import NEVER, Fitted, Report, Task, balance, tile_scores


def fit_network(
    task: Task, settings: Training, encoder: Encoder, tiles: Sequence[bytes], owners: np.ndarray, report: Report
) -> Fitted:
    """Keeps the epoch with the lowest validation loss. Raises RaypathError if the training diverges."""
    torch.manual_seed(task.seed)
    rng, device = np.random.default_rng(task.seed), best_device()
    labels = task.labels[owners]
    train, validation, test = (np.flatnonzero(chosen[owners]) for chosen in (task.train, task.validation, task.test))
    last = torch.nn.Linear(encoder.width, task.classes)
    last.weight.data.zero_()
    last.bias.data = torch.from_numpy(np.where(np.isin(np.arange(task.classes), labels[train]), 0, NEVER)).float()
    network = torch.nn.Sequential(encoder, last).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    steps = math.ceil(len(train) / settings.batch_size)
    optimiser = torch.optim.AdamW(network.parameters(), settings.learning_rate, weight_decay=settings.weight_decay)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps * settings.epochs)

    def logits_of(rows: np.ndarray) -> np.ndarray:
        network.eval()
        batches = np.split(rows, range(settings.batch_size, len(rows), settings.batch_size))
        with torch.inference_mode():
            images = (torch.from_numpy(np.stack([decode(tiles[row]) for row in batch])) for batch in batches)
            return np.concatenate([network(batch.to(device)).cpu().numpy() for batch in images])

    best_loss, best_state = math.inf, {}
    for epoch in range(1, settings.epochs + 1):
        network.train()
        losses = []
        for batch in rng.choice(train, (steps, settings.batch_size), p=balance(labels[train])):
            images = torch.from_numpy(np.stack([vary(decode(tiles[row]), rng) for row in batch])).to(device)
            loss = torch.nn.functional.cross_entropy(network(images), torch.from_numpy(labels[batch]).to(device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            losses.append(loss.item())
        values = logits_of(validation)
        if not (np.isfinite(losses).all() and np.isfinite(values).all()):
            raise RaypathError(f"The training diverged in epoch {epoch}. Lower training.learning_rate.")
        scores = {"train_loss": float(np.mean(losses)), **tile_scores(values, labels[validation], "validation")}
        report(scores)
        if scores["validation_loss"] < best_loss:
            best_loss = scores["validation_loss"]
            best_state = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    network.load_state_dict(best_state)
    head = {"weight": last.weight.detach().cpu().numpy().T.copy(), "bias": last.bias.detach().cpu().numpy()}
    return Fitted(head, to_bytes(encoder), softmax(logits_of(test)), owners[test])
