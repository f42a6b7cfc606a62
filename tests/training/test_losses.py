import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, log_loss, recall_score

from raypath.recipes.load import load_recipe
from raypath.tasks.segment.losses import class_weights, dice_and_entropy, dice_loss, selection_value, specificity_loss

WEIGHTS = class_weights(load_recipe("ambrosini2020"))


def one_hot(labels):
    return torch.from_numpy(np.moveaxis(np.eye(8, dtype=np.float32)[labels][..., :7], -1, 1))  # 7 is ignored


def test_the_weights_are_the_papers():
    assert WEIGHTS.tolist() == pytest.approx([0.1] * 6 + [0.4])


@pytest.mark.parametrize("seed", range(3))
def test_on_hard_labels_the_losses_are_f1_and_specificity(seed):
    rng = np.random.default_rng(seed)
    true = rng.integers(0, 8, (3, 16, 16))
    called = np.where(rng.random(true.shape) < 0.6, true % 7, rng.integers(0, 7, true.shape))
    pairs = [(one[one < 7], other[one < 7]) for one, other in zip(true, called, strict=True)]
    dice = -np.mean([f1_score(*pair, labels=range(7), average=None) @ WEIGHTS.numpy() for pair in pairs])
    specificity = -np.mean([[recall_score(t != c, p != c) for c in range(7)] @ WEIGHTS.numpy() for t, p in pairs])
    ours = [loss(one_hot(called), one_hot(true), WEIGHTS).item() for loss in (dice_loss, specificity_loss)]
    assert ours == pytest.approx([dice, specificity], abs=1e-6)
    assert selection_value(*ours, 0.3) == pytest.approx(0.3 * dice + 0.7 * specificity, abs=1e-6)


def test_soft_labels_worked_by_hand():
    labels = torch.tensor([[[[1.0, 0.5]], [[0.0, 0.5]]]])
    predicted = torch.tensor([[[[0.8, 0.4]], [[0.2, 0.6]]]])
    weights = torch.tensor([0.25, 0.75])
    assert dice_loss(predicted, labels, weights).item() == pytest.approx(-(0.25 * 2.0 / 2.7 + 0.75 * 0.6 / 1.3))
    assert specificity_loss(predicted, labels, weights).item() == pytest.approx(-(0.25 * 0.6 + 0.75 * 1.0 / 1.5))


def test_entropy_is_scikit_learns_and_ignored_cells_teach_nothing():
    rng = np.random.default_rng(0)
    true, logits = rng.integers(0, 8, (2, 8, 8)), torch.tensor(rng.normal(size=(2, 7, 8, 8)), dtype=torch.float32)
    scores = np.moveaxis(logits.double().softmax(1).numpy(), 1, -1)[true < 7]
    loss = dice_and_entropy(logits.requires_grad_(), one_hot(true), torch.zeros(7))
    assert loss.item() - 1 == pytest.approx(log_loss(true[true < 7], scores), abs=1e-5)
    dice_and_entropy(logits, one_hot(true), WEIGHTS).backward()
    assert np.array_equal(logits.grad.abs().sum(1).numpy() == 0, true == 7)


@pytest.mark.parametrize("loss", [dice_and_entropy, dice_loss, specificity_loss])
def test_a_negative_slide_teaches_only_that_it_is_not_the_target(loss):
    rng = np.random.default_rng(0)
    true = np.stack([rng.integers(0, 7, (8, 8)), np.full((8, 8), 7)])  # the second image has no outlines
    ruled_out = torch.zeros(2, 7, 8, 8)
    ruled_out[1, 6] = 1
    if loss is dice_loss:  # it scores each image apart, and one without the target has a Dice of 0 whatever is called
        true[1, 0], ruled_out[1, 6, 0] = 6, 0

    def loss_if_called(number):
        logits = 3 * one_hot(np.where(true == 7, number, true))
        return loss(logits if loss is dice_and_entropy else logits.softmax(1), one_hot(true), WEIGHTS, ruled_out).item()

    assert [loss_if_called(number) for number in range(1, 6)] == pytest.approx([loss_if_called(0)] * 5)
    assert loss_if_called(6) > loss_if_called(0) + 0.05
