"""Accuracy, and each class's recall, precision and F1, in every draw of the bootstrap."""

from collections.abc import Sequence

import numpy as np

from raypath.evaluation.agreement import Scores, Statistic
from raypath.evaluation.statistics import ratio


def class_rates(
    true: np.ndarray, predicted: np.ndarray, classes: Sequence[str], groups: np.ndarray, wanted: Sequence[str]
) -> Statistic:
    """`true` and `predicted` number the `classes`. Each gets the `wanted` ones of `recall`, `precision` and `f1`.

    Balanced accuracy is the mean recall of the classes that a draw holds.
    """
    from scipy.sparse import csr_array

    # Sparse, since a patient has few of the classes. A dense product would also keep every CPU busy for no gain.
    def counted(numbers: np.ndarray, counts: np.ndarray) -> csr_array:
        """As (group, class): the sum of `counts` over the samples with each of these numbers."""
        return csr_array((counts, (groups, numbers)), shape=(groups.max() + 1, len(classes)))

    true_by_group = counted(true, np.ones(len(true)))
    predicted_by_group = counted(predicted, np.ones(len(true)))
    right_by_group = counted(true, (true == predicted).astype(float))

    def statistic(times_taken: np.ndarray) -> Scores:
        of_class = times_taken @ true_by_group
        called = times_taken @ predicted_by_group
        right = times_taken @ right_by_group
        rates = {
            "recall": ratio(right, of_class),
            "precision": ratio(right, called),
            "f1": ratio(2 * right, of_class + called),
        }
        scores: Scores = {
            "accuracy": right.sum(axis=1) / of_class.sum(axis=1),
            "balanced_accuracy": np.nanmean(rates["recall"], axis=1),
        }
        for number, name in enumerate(classes):
            scores |= {(name, rate): rates[rate][:, number] for rate in wanted}
        return scores

    return statistic
