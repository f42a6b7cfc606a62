import numpy as np
from safetensors.numpy import save
from sklearn.kernel_ridge import KernelRidge

from raypath.models.heads import softmax
from raypath.recipes.schema import Training
from raypath.tasks.classify.features import Features
from raypath.tasks.classify.kernel import fit_head
from raypath.training.novelty import fit_novelty
from raypath.training.trial import FitPlan


def fit(features, labels, parts, tiles_each=1, background=None):
    plan = FitPlan(labels, 3, parts == 0, parts == 1, seed=0, refit=True, background=background)
    rows = np.arange(len(features))
    return fit_head(plan, Training(), Features(features, rows // tiles_each, rows), lambda scores: None).head


def blobs(labels, seed=0, apart=2):
    return (np.random.default_rng(seed).normal(size=(len(labels), 8)) + apart * np.eye(8)[labels]).astype(np.float32)


def test_the_head_is_scikit_learns_kernel_ridge_on_all_but_the_test_fold():
    labels, parts = np.arange(90) % 3, np.arange(90) // 30
    features = blobs(labels)
    scaled = (features - features[:60].mean(0)) / features[:60].std(0)
    expected = KernelRidge(0.1, kernel="rbf", gamma=0.1 / 8).fit(scaled[:60], np.eye(3)[labels[:60]] - 1 / 3)
    found, wanted = fit(features, labels, parts).logits(features[60:]), expected.predict(scaled[60:])
    np.testing.assert_allclose(found / found.std(), wanted / wanted.std(), atol=0.02)


def test_test_cores_change_nothing_and_a_class_never_seen_is_never_predicted():
    labels, parts = np.arange(60) % 2, np.arange(60) // 20
    features = blobs(labels)
    head = fit(features, labels, parts)
    other = fit(np.where(parts[:, None] == 2, 0, features), np.where(parts == 2, 2, labels), parts)
    assert save(head.to_arrays()) == save(other.to_arrays())
    assert softmax(head.logits(features))[:, 2].max() == 0


def test_one_tumour_tile_in_four_is_not_outvoted():
    labels, parts = np.arange(270) % 3, np.arange(270) // 90
    tiles = np.column_stack([labels, np.full((270, 3), 2)]).ravel()
    features = blobs(tiles, apart=5)
    head = fit(features, labels, parts, tiles_each=4, background=2)
    scores = softmax(head.logits(features[720:]))
    inherited = fit(features, labels, parts, tiles_each=4).logits(features[720:])
    assert np.mean(scores.argmax(1) != tiles[720:]) < np.mean(inherited.argmax(1) != tiles[720:]) / 2
    assert np.mean([head.core_probabilities(core).argmax() for core in scores.reshape(-1, 4, 3)] == labels[180:]) > 0.95


def test_novelty_is_the_mahalanobis_distance_and_flags_2_percent_of_validation_tiles():
    rng = np.random.default_rng(0)
    train, validation = np.split(rng.normal(size=(2000, 6)) @ rng.normal(size=(6, 6)), 2)
    distances = fit_novelty(train, validation).distances(validation)
    standard = (validation - train.mean(0)) / train.std(0)
    precision = np.linalg.inv(0.99 * np.corrcoef(train.T) + 0.01 * np.eye(6))
    expected = np.sqrt(np.einsum("ij,jk,ik->i", standard, precision, standard))
    np.testing.assert_allclose(distances, expected / np.quantile(expected, 0.98), rtol=1e-3)
    assert (distances > 1).sum() == 20


def test_a_unit_that_was_off_in_training_decides_neither_class_nor_novelty():
    labels, parts = np.arange(300) % 3, np.arange(300) // 150
    features = np.column_stack([blobs(labels, apart=5), np.zeros(300, np.float32)])
    head, stirred = fit(features, labels, parts), features + np.eye(9, dtype=np.float32)[8] / 20
    np.testing.assert_allclose(softmax(head.logits(stirred)), softmax(head.logits(features)), atol=0.01)
    assert np.mean(head.novelty.distances(stirred) > 1) < 0.05
