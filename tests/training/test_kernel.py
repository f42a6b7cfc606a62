import numpy as np
from sklearn.kernel_ridge import KernelRidge

from raypath.models.heads import logits
from raypath.recipes.schema import Training
from raypath.training.kernel import fit_head
from raypath.training.trial import Task


def fit(features, labels, parts):
    task = Task(labels, 3, parts == 0, parts == 1, parts == 2, seed=0)
    owners = np.arange(len(labels))
    return fit_head(task, Training(), features, owners, np.ones(len(labels), bool), lambda scores: None)


def test_the_head_is_scikit_learns_kernel_ridge_on_all_but_the_test_fold():
    labels, parts = np.arange(90) % 3, np.arange(90) // 30
    features = (np.random.default_rng(0).normal(size=(90, 8)) + 2 * np.eye(8)[labels]).astype(np.float32)
    scaled = (features - features[:60].mean(0)) / features[:60].std(0)
    expected = KernelRidge(0.1, kernel="rbf", gamma=0.1 / 8).fit(scaled[:60], np.eye(3)[labels[:60]] - 1 / 3)
    found, wanted = logits(fit(features, labels, parts).head, features[60:]), expected.predict(scaled[60:])
    np.testing.assert_allclose(found / found.std(), wanted / wanted.std(), atol=0.02)


def test_test_labels_change_nothing_and_a_class_never_seen_is_never_predicted():
    labels, parts = np.arange(60) % 2, np.arange(60) // 20
    features = np.random.default_rng(1).normal(size=(60, 4)).astype(np.float32)
    scores = fit(features, labels, parts).scores
    np.testing.assert_array_equal(fit(features, np.where(parts == 2, 2, labels), parts).scores, scores)
    assert scores[:, 2].max() == 0
