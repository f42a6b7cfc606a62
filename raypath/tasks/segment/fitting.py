"""Train a segmenter on crops of annotated slides."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import torch

from raypath.errors import RaypathError
from raypath.models.augmentation import augment
from raypath.models.changes import draw_for_crops
from raypath.models.encoder import best_device, to_bytes
from raypath.models.focus import is_robust
from raypath.models.heads import Head, Novelty
from raypath.models.segmenters import PyramidSegmenter, Segmenter
from raypath.models.windows import patch_features, stained_squares
from raypath.recipes.schema import SCANNER, Recipe
from raypath.tasks.segment.anchoring import Anchor
from raypath.tasks.segment.batches import CropBatches
from raypath.tasks.segment.crops import Crops, draw_batches
from raypath.tasks.segment.losses import (
    RuledOut,
    class_weights,
    dice_and_entropy,
    dice_loss,
    selection_value,
    specificity_loss,
)
from raypath.tasks.segment.surroundings import open_source
from raypath.training.epochs import Scores, criteria
from raypath.training.feeding import feed, reading_threads, scoring_batches
from raypath.training.loop import train_epochs
from raypath.training.memory import in_parts, once_for_process
from raypath.training.novelty import carried_over, fit_novelty
from raypath.training.objective import HostBatch, Objective
from raypath.training.precision import approve_segmenter
from raypath.training.trial import NEVER, FitPlan, Fitted, Origin, ReportScores

_NOVELTY_PATCHES = 2000
_POOLED_CROPS = 4  # validation pools Dice over so many, since `tune` compares trials of any batch size
_PRECISION_CROPS = 16  # on which the trained network is checked in fewer bits
_CUTOFF = 0.5  # of the target's probability, for the Dice of validation

_View = tuple[Segmenter, torch.Tensor]  # a network, and the images that it is shown


def fit_segmenter(
    plan: FitPlan, recipe: Recipe, network: Segmenter, crops: Crops, report: ReportScores
) -> Iterator[Fitted]:
    """Gives the epoch with the least V for each α; without any α, that with the least validation loss."""
    fit = SegmenterFit(plan, recipe, network, crops, best_device())
    for epoch, names in train_epochs(plan, fit.objective(), recipe.training, report):
        yield Fitted(fit.head(), to_bytes(network), names, epoch)


class _Learner(torch.nn.Module):
    """The segmenter with its loss. With an `anchor`, its batch normalisation keeps the statistics that it has."""

    weights: torch.Tensor
    is_target: torch.Tensor

    def __init__(self, network: Segmenter, recipe: Recipe, anchor: Anchor | None = None) -> None:
        super().__init__()
        self.network = network
        self.anchor = anchor
        self.loss = recipe.training.loss
        self.target = recipe.target_index
        self.frozen = recipe.network.frozen
        self.register_buffer("weights", class_weights(recipe))
        self.register_buffer("is_target", torch.eye(len(recipe.classes))[self.target, :, None, None])
        if isinstance(network, PyramidSegmenter):
            network.freeze(len(network.reductions) if self.frozen else recipe.network.frozen_stages)

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The loss, and how much of each image is wrongly taken for the target, or has drifted from the anchor."""
        if self.frozen:
            self.network.get_submodule("body").eval()
        if self.anchor:
            self.network.eval()
        logits = self.logits(images)
        predicted = logits.detach().softmax(1)[:, self.target]
        other_classes = labels.sum(1) - labels[:, self.target]
        loss, hardness = self.loss_of(logits, labels), (predicted * other_classes).mean((1, 2))
        if not self.anchor:
            return loss, hardness
        loss, drift = self.anchor.held(loss, images, logits, labels)
        return loss, hardness + drift.detach().clamp(min=0)

    def logits(self, images: torch.Tensor) -> torch.Tensor:
        """Laid out as the labels are. Otherwise each softmax and each product would do that anew."""
        logits, _ = self.network.run(images)
        return logits.contiguous().float()

    def loss_of(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        of_classes, ruled_out = self.split(labels)
        if self.loss == "dice":
            return dice_loss(logits.softmax(1), of_classes, self.weights, ruled_out)
        return dice_and_entropy(logits, of_classes, self.weights, ruled_out)

    def split(self, labels: torch.Tensor) -> tuple[torch.Tensor, RuledOut]:
        """Into those of the classes, and that of negative slides, which only rules out the target."""
        classes = len(self.weights)
        if labels.shape[1] == classes:
            return labels, None
        return labels[:, :classes], labels[:, classes:] * self.is_target


class SegmenterFit:
    """One fold's crops, and what training and validation do with them. Raises RaypathError if it has none."""

    def __init__(self, plan: FitPlan, recipe: Recipe, network: Segmenter, crops: Crops, device: torch.device) -> None:
        self._plan, self._recipe, self._crops, self._device = plan, recipe, crops, device
        self._rng = np.random.default_rng(plan.seed)
        self._train, validation = crops.on(plan.train), crops.to_validate_on(plan.validation)
        if not len(self._train) or not len(validation):
            raise RaypathError("Its training or validation slides hold no labelled tissue. Add slides, or lower folds.")
        hold_target = crops.holds[validation, recipe.target_index]
        self._validation = _sample(validation, hold_target, recipe.training.validation_tiles)

        absent = ~crops.holds[self._train].any(0)
        if plan.origin:
            absent &= ~_take_classes(network, plan.origin)
        elif not plan.teacher:
            network.start_afresh()
        with torch.no_grad():
            network.get_parameter("last.bias")[torch.from_numpy(absent)] = NEVER
        anchor = Anchor(network, device) if plan.is_anchored else None
        self._network, self._learner = network, _Learner(network, recipe, anchor)

        self._source = once_for_process((crops.token, device), partial(open_source, crops.slides, device, plan.threads))
        self._taught: list[np.ndarray] = []  # a teacher's answers to each batch of validation
        if plan.teacher:
            self._taught = [plan.teacher(images.cpu().numpy()) for images, _ in self._unchanged(self._validation)]

    def objective(self) -> Objective:
        network, settings, train = self._network, self._recipe.training, self._train
        varied = CropBatches(
            self._crops, self._source, network.stride, settings.augmentation, settings.mixed_share, donors=train
        )

        def draw(steps: int, difficulty: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            return draw_batches(self._crops.kinds[train], difficulty, steps, settings, rng)

        def read(examples: np.ndarray, rng: np.random.Generator) -> HostBatch:
            return varied.read(train[examples], rng)

        return Objective(
            network=self._learner,
            device=self._device,
            examples=len(train),
            draw=draw,
            read=read,
            prepare=varied.prepare,
            validate=self._validate,
            criteria=partial(criteria, self._recipe),
            decodes=self._source.decodes,
            pretrained=list(network.body.parameters()) if isinstance(network, PyramidSegmenter) else [],
        )

    def head(self) -> Head:
        """What is stored beside the weights that the network has now."""
        batches = (images.cpu().numpy() for images, _ in self._unchanged(self._validation[:_PRECISION_CROPS]))
        checked = chain.from_iterable(batches)
        precisions = approve_segmenter(self._network, self._plan.spec, checked, self._learner.target)
        return Head(novelty=self._novelty(), precisions=precisions)

    def _novelty(self) -> Novelty | None:
        if self._plan.origin and self._learner.anchor:
            return self._first_novelty(self._plan.origin.head.novelty, self._learner.anchor.earlier)
        usual, others = (self._patches(rows, self._views) for rows in (self._train, self._validation))
        if usual.shape[1] < 2 or not others.size:
            return None
        unchanged = np.concatenate([usual[0]] * len(usual))
        return fit_novelty(np.concatenate(usual), np.concatenate(others), unchanged)

    def _first_novelty(self, novelty: Novelty | None, earlier: Segmenter) -> Novelty | None:
        """That of the first model, since a few corrected slides cannot show what is usual."""
        before, after = self._patches(self._train, lambda images: [(earlier, images), (self._network, images)])
        return carried_over(novelty, before, after) if novelty and len(before) else novelty

    def _unchanged(self, rows: np.ndarray) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Batches of the crops' images and soft labels, on the device."""
        plain = CropBatches(self._crops, self._source, self._network.stride)
        device, decodes = self._device, self._source.decodes
        batches = scoring_batches(rows, _POOLED_CROPS, self._recipe.training.batch_size, device, decodes)
        threads = reading_threads(device, self._plan.threads, decodes)
        return map(plain.prepare, feed(partial(plain.read, rng=self._rng), batches, device, threads))

    @torch.inference_mode()
    def _validate(self) -> Scores:
        terms: list[torch.Tensor] = []
        for number, (images, labels) in enumerate(self._unchanged(self._validation)):
            if self._taught:
                labels = torch.from_numpy(self._taught[number]).to(self._device)
            logits = in_parts(self._learner.logits, images)
            terms += map(self._validation_terms, *(batch.split(_POOLED_CROPS) for batch in (images, logits, labels)))
        loss, dice, specificity, overlap, total = torch.stack(terms).cpu().double().sum(0).tolist()
        measure = "validation_agreement" if self._taught else "validation_dice"
        scores = {"validation_loss": loss, measure: overlap / total if total else 0.0}
        for alpha in self._recipe.training.alphas:
            scores[f"v_alpha{alpha:g}"] = selection_value(dice, specificity, alpha)
        return scores

    def _validation_terms(self, images: torch.Tensor, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """What these crops add to the three losses, and to the two sides of the fraction of the target's Dice."""
        learner, predicted = self._learner, logits.softmax(1)
        of_classes, ruled_out = learner.split(labels)
        loss = learner.loss_of(logits, labels)
        if learner.anchor:
            loss, _ = learner.anchor.held(loss, images, logits, labels)
        losses = [
            loss,
            dice_loss(predicted, of_classes, learner.weights, ruled_out),
            specificity_loss(predicted, of_classes, learner.weights, ruled_out),
        ]
        share = len(labels) / len(self._validation)
        true = labels[:, learner.target]
        if self._taught:
            true = (true >= _CUTOFF).float()
        called = predicted[:, learner.target] >= _CUTOFF
        overlap = 2 * (called * true).sum()
        total = (called * labels.sum(1) + true).sum()
        return torch.stack([*(share * loss for loss in losses), overlap, total])

    @torch.inference_mode()
    def _patches(self, rows: np.ndarray, views: Callable[[torch.Tensor], list[_View]]) -> np.ndarray:
        """The features of patches of tissue in a sample of the crops, as (view, patch, feature)."""
        found: list[np.ndarray] = []
        for images, _ in self._unchanged(self._rng.permutation(rows)[: self._recipe.training.validation_tiles]):
            stained = [stained_squares(image) for image in images.cpu().numpy()]
            found.append(np.stack([_features(*view, stained) for view in views(images)]))
            if sum(patches.shape[1] for patches in found) >= _NOVELTY_PATCHES:
                break
        return np.concatenate(found, axis=1)

    def _views(self, images: torch.Tensor) -> list[_View]:
        """The crops as they are; and as another scanner shows them, if the network has learned not to mind that."""
        views = [(self._network, images)]
        if is_robust(self._recipe):
            changes = draw_for_crops(SCANNER, images.shape[1], [self._rng] * len(images))
            views.append((self._network, augment(images, replace(changes, placement=None))))
        return views


def _features(network: Segmenter, images: torch.Tensor, stained: list[np.ndarray]) -> np.ndarray:
    features = in_parts(lambda some: network(some)[1], images).cpu().numpy()
    return np.concatenate(list(map(patch_features, features, stained)))


def _take_classes(network: Segmenter, origin: Origin) -> np.ndarray:
    """Give the origin's network a last layer for the new classes, and say for each whether the origin knew it."""
    weight, bias = (network.get_parameter(f"last.{name}").detach().numpy() for name in ("weight", "bias"))
    is_known = origin.knows(bias)
    last = torch.nn.Conv2d(weight.shape[1], len(is_known), 1)
    weight, bias = (origin.rearranged(weight.T) * is_known).T, origin.rearranged(bias) * is_known
    last.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
    network.add_module("last", last)
    return is_known


def _sample(rows: np.ndarray, hold_target: np.ndarray, most: int | None) -> np.ndarray:
    """The same for every seed. Up to half hold the target, which is often rare."""
    order = np.random.default_rng(0).permutation(len(rows))
    if most is None or len(rows) <= most:
        return rows[order]
    favoured = np.isin(order, order[hold_target[order]][: most // 2])
    among_first_others = np.cumsum(~favoured) <= most - favoured.sum()
    return rows[order[favoured | among_first_others]]
