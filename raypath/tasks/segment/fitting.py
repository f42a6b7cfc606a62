"""Train a segmenter on crops of annotated slides."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch

from raypath.annotations.soft import soft_labels
from raypath.errors import RaypathError
from raypath.models.encoder import best_device, to_bytes
from raypath.models.heads import Head
from raypath.models.segmenters import PyramidSegmenter, Segmenter
from raypath.models.windows import patch_features, stained_squares
from raypath.recipes.schema import Recipe
from raypath.tasks.segment.crops import Crops, crop_reader, draw_batches
from raypath.tasks.segment.losses import class_weights, dice_and_entropy, dice_loss, selection_value, specificity_loss
from raypath.training.epochs import Scores, criteria
from raypath.training.loop import Objective, train_epochs
from raypath.training.novelty import fit_novelty
from raypath.training.precision import approve_segmenter
from raypath.training.trial import NEVER, FitPlan, Fitted, ReportScores

_NOVELTY_PATCHES = 2000
_VALIDATION_BATCH = 4  # Dice is pooled over a batch, and `tune` compares trials of any batch size


class _Learner(torch.nn.Module):
    weights: torch.Tensor

    def __init__(self, network: Segmenter, recipe: Recipe) -> None:
        super().__init__()
        self.network, self.loss, self.target = network, recipe.training.loss, recipe.target_index
        self.register_buffer("weights", class_weights(recipe))
        self.frozen = recipe.network.frozen
        if isinstance(network, PyramidSegmenter):
            network.freeze(len(network.reductions) if self.frozen else recipe.network.frozen_stages)

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The loss, and how much of each image is wrongly taken for the target."""
        if self.frozen:
            self.network.get_submodule("body").eval()
        logits = self.network.run(images)[0].float()
        false = logits.detach().softmax(1)[:, self.target] * (labels.sum(1) - labels[:, self.target])
        with torch.autocast(logits.device.type, enabled=False):
            return self.loss_of(logits, labels), false.mean((1, 2))

    def loss_of(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self.loss == "dice":
            return dice_loss(logits.softmax(1), labels, self.weights)
        return dice_and_entropy(logits, labels, self.weights)


def fit_segmenter(
    plan: FitPlan, recipe: Recipe, network: Segmenter, crops: Crops, report: ReportScores
) -> Iterator[Fitted]:
    """Gives the epoch with the least V for each α; without any α, that with the least validation loss."""
    settings, rng, read = recipe.training, np.random.default_rng(plan.seed), crop_reader(crops)
    train, validation = crops.on(plan.train), crops.on(plan.validation)
    if not len(train) or not len(validation):
        raise RaypathError("Its training or validation slides hold no labelled tissue. Add slides, or lower folds.")
    validation = _sample(validation, crops.holds[validation, recipe.target_index], settings.validation_tiles)
    if not plan.teacher:
        network.start_afresh()
    with torch.no_grad():
        network.get_parameter("last.bias")[torch.from_numpy(~crops.holds[train].any(0))] = NEVER
    learner = _Learner(network, recipe)

    def example(image: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return image, soft_labels(labels, plan.classes, network.stride)

    def batches(rows: np.ndarray) -> Iterator[list[torch.Tensor]]:
        for part in np.split(rows, range(_VALIDATION_BATCH, len(rows), _VALIDATION_BATCH)):
            arrays = zip(*(example(*read(row, "none", rng)) for row in part), strict=True)
            yield [torch.from_numpy(np.stack(array)).to(best_device()) for array in arrays]

    taught = [plan.teacher(images.cpu().numpy()) for images, _ in batches(validation)] if plan.teacher else []

    @torch.inference_mode()
    def validate() -> Scores:
        sums = torch.zeros(5, dtype=torch.float64)
        for number, (images, labels) in enumerate(batches(validation)):
            labels = torch.from_numpy(taught[number]).to(labels.device) if taught else labels
            logits = network.run(images)[0]
            predicted, true = logits.softmax(1), labels[:, learner.target]
            losses = [learner.loss_of(logits, labels)]
            losses += [loss(predicted, labels, learner.weights) for loss in (dice_loss, specificity_loss)]
            true = (true >= 0.5).float() if taught else true
            called = predicted[:, learner.target] >= 0.5
            areas = [2 * (called * true).sum(), (called * labels.sum(1) + true).sum()]
            sums += torch.stack([*(loss * len(images) / len(validation) for loss in losses), *areas]).cpu()
        loss, dice, specificity, overlap, total = sums.tolist()
        values = {f"v_alpha{alpha:g}": selection_value(dice, specificity, alpha) for alpha in settings.alphas}
        measure = "validation_agreement" if taught else "validation_dice"
        return {"validation_loss": loss, measure: overlap / total if total else 0.0, **values}

    @torch.inference_mode()
    def patches(rows: np.ndarray) -> np.ndarray:
        found: list[np.ndarray] = []
        for images, _ in batches(rng.permutation(rows)[: settings.validation_tiles]):
            for image, features in zip(images.cpu().numpy(), network(images)[1].cpu().numpy(), strict=True):
                found.append(patch_features(features, stained_squares(image)))
            if sum(map(len, found)) >= _NOVELTY_PATCHES:
                break
        return np.concatenate(found)

    def draw(steps: int, difficulty: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return draw_batches(crops.holds[train], difficulty, steps, settings, rng)

    def varied(index: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        image, labels = read(train[index], settings.augmentation, rng)
        if rng.random() < settings.mixed_share:  # so that the look of a whole crop cannot decide each cell's class
            others, rows = read(rng.choice(train), settings.augmentation, rng), rng.integers(len(image) // 2)
            image[:rows], labels[:rows] = (other[:rows] for other in others)
        return example(image, labels)

    pretrained = list(network.body.parameters()) if isinstance(network, PyramidSegmenter) else []
    objective = Objective(learner, len(train), draw, varied, validate, partial(criteria, recipe), pretrained)
    for epoch, names in train_epochs(plan, objective, settings, report):
        usual, others = patches(train), patches(validation)
        novelty = fit_novelty(usual, others) if len(usual) > 1 and len(others) else None
        checked = (read(row, "none", rng)[0] for row in validation[:16])
        head = Head(novelty=novelty, precisions=approve_segmenter(network, plan.spec, checked, learner.target))
        yield Fitted(head, to_bytes(network), names, epoch)


def _sample(rows: np.ndarray, hold_target: np.ndarray, most: int | None) -> np.ndarray:
    """The same for every seed. Up to half hold the target, which is often rare."""
    order = np.random.default_rng(0).permutation(len(rows))
    if most is None or len(rows) <= most:
        return rows[order]
    favoured = np.isin(order, order[hold_target[order]][: most // 2])
    return rows[order[favoured | (np.cumsum(~favoured) <= most - favoured.sum())]]
