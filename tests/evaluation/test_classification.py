import warnings

import numpy as np
import pytest
from sklearn import metrics as reference

from raypath.tasks.classify.scores import score_cores


@pytest.mark.parametrize("seed", range(20))
def test_scores_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 60)
    truth, predicted = rng.choice(list("abc"), size).tolist(), rng.choice(list("bcd"), size).tolist()
    scores = score_cores([{"label": t, "predicted": p} for t, p in zip(truth, predicted, strict=True)])
    with warnings.catch_warnings(action="ignore"):
        balanced = reference.balanced_accuracy_score(truth, predicted)
        macro = reference.precision_recall_fscore_support(truth, predicted, average="macro")[:3]
        assert scores["confusion"]["counts"] == reference.confusion_matrix(truth, predicted).tolist()
    assert scores["balanced_accuracy"] == pytest.approx(balanced)
    assert scores["accuracy"] == pytest.approx(reference.accuracy_score(truth, predicted))
    assert [scores["macro"][key] for key in ("precision", "recall", "f1")] == pytest.approx(macro)


def test_decided_cores_are_scored_apart():
    rows = [("a", "a", "a"), ("a", "b", "uncertain"), ("b", "a", "a"), ("b", "b", "b")]
    scores = score_cores([dict(zip(("label", "predicted", "decision"), row, strict=True)) for row in rows])
    assert scores["accuracy"] == 0.5
    assert scores["decided"] == {"cores": 3, "accuracy": pytest.approx(2 / 3), "coverage": 0.75}
