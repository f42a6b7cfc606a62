import numpy as np
import pytest
import torch

from raypath.models.capsnet import CapsuleEncoder, CapsuleLoss, margin_loss, route, squash
from raypath.models.heads import Head, Linear, softmax
from raypath.recipes.schema import Capsules


def test_squash_by_hand():
    found = squash(torch.tensor([[3.0, 4.0], [0.0, 1.0], [0.0, 0.0]]))
    np.testing.assert_allclose(found, [[0.6 * 25 / 26, 0.8 * 25 / 26], [0, 0.5], [0, 0]], atol=1e-6)


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_routing_follows_the_papers_procedure_line_by_line(steps):
    votes = np.random.default_rng(steps).normal(size=(5, 3, 4))
    b, v = np.zeros((5, 3)), np.zeros((3, 4))
    for _ in range(steps):
        c = np.array([np.exp(row) / np.exp(row).sum() for row in b])
        for j in range(3):
            s = sum(c[i, j] * votes[i, j] for i in range(5))
            v[j] = s @ s / (1 + s @ s) * s / np.linalg.norm(s)
        for i, j in np.ndindex(5, 3):
            b[i, j] += votes[i, j] @ v[j]
    np.testing.assert_allclose(route(torch.tensor(votes[None]), steps)[0], v, atol=1e-9)


def test_the_margin_loss_by_hand():
    loss = margin_loss(torch.tensor([[0.7, 0.3, 0.05], [0.1, 0.95, 0.0]]), torch.tensor([0, 1]))
    assert loss.item() == pytest.approx((0.2**2 + 0.5 * 0.2**2) / 2)


def test_only_the_true_capsule_is_reconstructed():
    shape = Capsules(filters=8, primary_types=2)
    tiles, labels = torch.zeros(1, 32, 32, 3, dtype=torch.uint8), torch.tensor([1])
    assert CapsuleEncoder(shape, 3)(tiles).shape == (1, 3 * 32)
    features = torch.full((1, 96), 0.01, requires_grad=True)  # too short for the margin loss to act on the others
    CapsuleLoss(shape, 3)(features, labels, tiles).backward()
    assert (features.grad.reshape(3, 32).abs().sum(1) > 0).tolist() == [False, True, False]


def test_capsule_lengths_are_normalised_to_sum_to_1():
    head = Head(Linear(np.eye(2), np.zeros(2)), of_capsules=True)
    np.testing.assert_allclose(softmax(head.logits(np.array([[0.3, 0.4, 0.0, 0.1]]))), [[5 / 6, 1 / 6]], atol=1e-6)
