"""Train a whole network to classify tiles."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from raypath.errors import RaypathError
from raypath.models.capsnet import CapsuleEncoder, CapsuleLoss
from raypath.models.encoder import to_bytes
from raypath.models.heads import Head, Linear, softmax
from raypath.recipes.schema import Recipe
from raypath.store.owners import by_core
from raypath.tasks.classify.tile_batches import TileBatches, Tiles
from raypath.training.epochs import Scores, criteria
from raypath.training.feeding import feed, reading_threads, scoring_batches
from raypath.training.loop import train_epochs
from raypath.training.memory import in_parts
from raypath.training.novelty import fit_novelty
from raypath.training.objective import Batch, HostBatch, Objective
from raypath.training.precision import approve_classifier
from raypath.training.sites import SiteTiles, with_site
from raypath.training.trial import (
    NEVER,
    FitPlan,
    Fitted,
    Origin,
    ReportScores,
    best_factor,
    loss_and_accuracy,
    weigh,
)

_NOVELTY_TILES = 1000
_FEWEST_CALIBRATING_CORES = 20
_LEAST_SPREAD = 1e-6  # of logits over tiles. Below it, the network ignores its input
_CALIBRATION = (0.25, 4)  # the least and the most that calibration may multiply logits by


def fit_classifier(
    plan: FitPlan, recipe: Recipe, encoder: torch.nn.Module, tiles: Tiles, report: ReportScores
) -> Iterator[Fitted]:
    """Gives the epoch with the lowest validation loss or, with several snapshots, the ends of the last cycles.

    Raises RaypathError if the training diverges.
    """
    fit = ClassifierFit(plan, recipe, encoder, tiles)
    for epoch, names in train_epochs(plan, fit.objective(), recipe.training, report):
        yield Fitted(fit.head(), to_bytes(encoder), names, epoch)


class _Learner(torch.nn.Module):
    """The encoder with its last layer and its loss."""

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
        """The loss. No tile counts as harder than another."""
        features = self.encoder(tiles)
        if isinstance(self.last, CapsuleLoss):
            loss = self.last(features, labels, tiles)
        else:
            loss = torch.nn.functional.cross_entropy(self.last(features), labels)
        return loss, labels.new_zeros(len(labels))

    def continue_from(self, origin: Origin) -> np.ndarray:
        """Take over another member's last layer. Gives for each class whether that member knew it."""
        assert origin.head.tiles
        is_known = origin.knows(origin.head.tiles.bias)
        if isinstance(self.last, torch.nn.Linear):
            with torch.no_grad():
                self.last.weight.copy_(torch.from_numpy(origin.rearranged(origin.head.tiles.weight) * is_known).T)
                self.last.bias.copy_(torch.from_numpy(origin.rearranged(origin.head.tiles.bias) * is_known))
        return is_known

    def head(self, absent: np.ndarray) -> Head:
        """The last layer, with `absent` added to its logits."""
        if isinstance(self.last, CapsuleLoss):
            return Head(Linear(np.eye(len(absent)), absent), of_capsules=True)
        weight = self.last.weight.detach().cpu().numpy()
        bias = self.last.bias.detach().cpu().numpy()
        return Head(Linear(weight.T.copy(), bias + absent))


class ClassifierFit:
    """One fold's tiles, and what training and validation do with them."""

    def __init__(self, plan: FitPlan, recipe: Recipe, encoder: torch.nn.Module, tiles: Tiles) -> None:
        self._plan, self._recipe, self._tiles = plan, recipe, tiles
        self._labels = plan.labels[tiles.owners]
        self._train = np.flatnonzero(plan.train[tiles.owners])
        self._validation = np.flatnonzero(plan.validation[tiles.owners])
        self._learner = _Learner(encoder, plan.spec.width, plan.classes)
        is_present = np.isin(np.arange(plan.classes), self._labels[self._train])
        if plan.origin:
            is_present |= self._learner.continue_from(plan.origin)
        self._absent = np.where(is_present, 0.0, NEVER)
        self._taught = None  # a teacher's class for each validation core
        if plan.teacher:
            answers = [plan.teacher(images.cpu().numpy()) for images in self._unchanged(self._validation)]
            self._taught = self._of_cores(np.concatenate(answers)).argmax(1)

    def objective(self) -> Objective:
        settings, train = self._recipe.training, self._train
        labels = self._labels[train].astype(np.int64)
        varied = TileBatches(self._tiles, self._recipe.input_size, settings.augmentation)

        def draw(steps: int, _: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            return rng.choice(len(train), (steps, settings.batch_size), p=weigh(labels, settings.balance))

        def read(examples: np.ndarray, rng: np.random.Generator) -> HostBatch:
            return varied.read(train[examples], rng) | {"labels": labels[examples]}

        def prepare(batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
            return varied.prepare(batch), batch["labels"]

        return Objective(
            network=self._learner,
            device=self._tiles.device,
            examples=len(train),
            draw=draw,
            read=read,
            prepare=prepare,
            validate=self._validate,
            criteria=partial(criteria, self._recipe),
            decodes=self._tiles.decoded is None,
        )

    def head(self) -> Head:
        """What is stored beside the weights that the encoder has now. Raises RaypathError if they are of no use."""
        head, features = self._learner.head(self._absent), self._encode(self._validation)
        logits = head.logits(features)
        if len(features) > 1 and np.ptp(logits, axis=0).max() < _LEAST_SPREAD:
            raise RaypathError("The training collapsed: all tiles get one answer. Lower training.learning_rate.")
        origin = self._plan.origin
        # An adapted member has its origin's calibration, which a few cores or its own training cores would spoil.
        can_calibrate = not origin or (self._plan.validation & ~self._plan.train).sum() >= _FEWEST_CALIBRATING_CORES
        if self._recipe.training.calibrate and head.tiles and can_calibrate:
            factor = best_factor(logits, self._labels[self._validation], *_CALIBRATION)
            head = replace(head, tiles=head.tiles.times(factor))
        checked = [self._tiles.stored[row] for row in self._validation.tolist()]
        precisions = approve_classifier(self._learner.encoder, self._plan.spec, head, checked)
        head = replace(head, precisions=precisions)
        sample = np.random.default_rng(self._plan.seed).permutation(self._train)[:_NOVELTY_TILES]
        if not origin:
            return replace(head, novelty=fit_novelty(self._encode(sample), features))
        rows = np.union1d(sample, self._validation[:_NOVELTY_TILES])
        site = SiteTiles(self._encode(rows), self._tiles.owners[rows], np.ones(len(rows), bool))
        return with_site(head, origin.head, site, self._plan.patients)

    def _validate(self) -> Scores:
        logits = self._learner.head(self._absent).logits(self._encode(self._validation))
        cores = self._of_cores(softmax(logits))
        if self._taught is None:
            return loss_and_accuracy(cores, self._plan.labels[self._plan.validation], "validation")
        agreement = float(np.mean(cores.argmax(1) == self._taught))
        return loss_and_accuracy(cores, self._taught, "validation") | {"validation_agreement": agreement}

    def _of_cores(self, probabilities: np.ndarray) -> np.ndarray:
        """From those of the validation tiles."""
        return np.array([core.mean(0) for core in by_core(probabilities, self._tiles.owners[self._validation])])

    @torch.inference_mode()
    def _encode(self, rows: np.ndarray) -> np.ndarray:
        """The tiles' features, which are read from the device once."""
        features = [in_parts(self._learner.encoder, images) for images in self._unchanged(rows)]
        return torch.cat(features).cpu().numpy()

    def _unchanged(self, rows: np.ndarray) -> Iterator[torch.Tensor]:
        """Batches of the tiles as the network takes them, on the device."""
        device, size = self._tiles.device, self._recipe.training.batch_size
        plain = TileBatches(self._tiles, self._recipe.input_size)
        read = partial(plain.read, rng=np.random.default_rng(self._plan.seed))
        decodes = self._tiles.decoded is None
        batches = scoring_batches(rows, size, size, device, decodes)
        return map(plain.prepare, feed(read, batches, device, reading_threads(device, self._plan.threads, decodes)))
