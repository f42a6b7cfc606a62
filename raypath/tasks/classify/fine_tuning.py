"""Train a whole network to classify tiles."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from raypath.errors import RaypathError
from raypath.models.capsnet import CapsuleEncoder, CapsuleLoss
from raypath.models.encoder import best_device, to_bytes
from raypath.models.heads import Head, Linear, softmax
from raypath.models.inputs import resized
from raypath.models.transforms import augment
from raypath.recipes.schema import Recipe
from raypath.store.pixels import decode
from raypath.training.epochs import Scores, criteria
from raypath.training.loop import Objective, train_epochs
from raypath.training.novelty import fit_novelty
from raypath.training.precision import approve_classifier
from raypath.training.trial import NEVER, FitPlan, Fitted, ReportScores, best_factor, by_core, loss_and_accuracy, weigh

_NOVELTY_TILES = 1000


class _Learner(torch.nn.Module):
    def __init__(self, encoder: torch.nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.last: CapsuleLoss | torch.nn.Linear
        if isinstance(encoder, CapsuleEncoder):
            self.last = CapsuleLoss(encoder.shape, classes)
        else:
            self.last = torch.nn.Linear(width, classes)
            torch.nn.init.zeros_(self.last.weight)  # so that the first steps do not tear pretrained weights apart

    def forward(self, tiles: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.encoder(tiles)
        if isinstance(self.last, CapsuleLoss):
            return self.last(features, labels, tiles), labels.new_zeros(len(labels))
        return torch.nn.functional.cross_entropy(self.last(features), labels), labels.new_zeros(len(labels))

    def head(self, absent: np.ndarray) -> Head:
        if isinstance(self.last, CapsuleLoss):
            return Head(Linear(np.eye(len(absent)), absent), of_capsules=True)
        weight, bias = (part.detach().cpu().numpy() for part in (self.last.weight, self.last.bias))
        return Head(Linear(weight.T.copy(), bias + absent))


def fit_classifier(
    plan: FitPlan,
    recipe: Recipe,
    encoder: torch.nn.Module,
    tiles: Sequence[bytes],
    owners: np.ndarray,
    report: ReportScores,
) -> Iterator[Fitted]:
    """Gives the epoch with the lowest validation loss or, with several snapshots, the ends of the last cycles.

    Raises RaypathError if the training diverges.
    """
    settings, labels = recipe.training, plan.labels[owners]
    train, validation = (np.flatnonzero(cores[owners]) for cores in (plan.train, plan.validation))
    learner = _Learner(encoder, plan.spec.width, plan.classes)
    absent = np.where(np.isin(np.arange(plan.classes), labels[train]), 0.0, NEVER)

    def draw(steps: int, _: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(len(train), (steps, settings.batch_size), p=weigh(labels[train], settings.balance))

    def example(index: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        tile = augment(decode(tiles[train[index]]), settings.augmentation, rng)
        return resized([tile], recipe.input_size)[0], labels[train[index]]

    def batches(rows: np.ndarray) -> Iterator[np.ndarray]:
        for part in np.split(rows, range(settings.batch_size, len(rows), settings.batch_size)):
            yield np.stack(resized([decode(tiles[row]) for row in part], recipe.input_size))

    @torch.inference_mode()
    def encode(rows: np.ndarray) -> np.ndarray:
        return np.concatenate([encoder(torch.from_numpy(one).to(best_device())).cpu().numpy() for one in batches(rows)])

    def of_cores(scores: np.ndarray) -> np.ndarray:
        return np.array([one.mean(0) for one in by_core(scores, owners[validation])])

    taught = of_cores(np.concatenate([*map(plan.teacher, batches(validation))])).argmax(1) if plan.teacher else None

    def validate() -> Scores:
        cores = of_cores(softmax(learner.head(absent).logits(encode(validation))))
        if taught is None:
            return loss_and_accuracy(cores, plan.labels[plan.validation], "validation")
        return loss_and_accuracy(cores, taught, "validation") | {
            "validation_agreement": float(np.mean(cores.argmax(1) == taught))
        }

    objective = Objective(learner, len(train), draw, example, validate, partial(criteria, recipe))
    for epoch, names in train_epochs(plan, objective, settings, report):
        head, features = learner.head(absent), encode(validation)
        logits = head.logits(features)
        if len(features) > 1 and np.ptp(logits, axis=0).max() < 1e-6:
            raise RaypathError("The training collapsed: all tiles get one answer. Lower training.learning_rate.")
        if settings.calibrate and head.tiles:
            head = replace(head, tiles=head.tiles.times(best_factor(logits, labels[validation], 0.25, 4)))
        precisions = approve_classifier(encoder, plan.spec, head, [tiles[row] for row in validation.tolist()])
        usual = encode(np.random.default_rng(plan.seed).permutation(train)[:_NOVELTY_TILES])
        head = replace(head, precisions=precisions, novelty=fit_novelty(usual, features))
        yield Fitted(head, to_bytes(encoder), names, epoch)
