"""The small last part of a model, in plain arrays: from an encoder's features to classes, and to novelty."""

import numpy as np

Head = dict[str, np.ndarray]


def softmax(logits: np.ndarray) -> np.ndarray:
    raised = np.exp(logits - logits.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)


def rbf_kernel(points: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """The Gaussian kernel between each point and each landmark."""
    squares = (points**2).sum(-1, keepdims=True) + (landmarks**2).sum(1) - 2 * points @ landmarks.T
    return np.exp(-np.maximum(squares, 0))


def logits(head: Head, features: np.ndarray) -> np.ndarray:
    """Linear in the features, in their likeness to the head's landmarks, or in the log lengths of their capsules.

    The softmax of log lengths is the lengths normalised to sum to 1.
    """
    # Kernel weights are large and cancel, which single precision does not survive.
    inputs = features.astype(np.float64)
    if "landmarks" in head:
        inputs = rbf_kernel((inputs - head["centre"]) / head["scale"], head["landmarks"].astype(np.float64))
    elif "capsules" in head:
        inputs = np.log(np.linalg.norm(inputs.reshape(len(inputs), len(head["weight"]), -1), axis=2) + 1e-9)
    return inputs @ head["weight"] + head["bias"]


def summarise(scores: np.ndarray) -> np.ndarray:
    """What the core's own classifier sees of its tiles: each class's mean probability, and its highest."""
    return np.concatenate([scores.mean(0), scores.max(0)])


def core_probabilities(head: Head, scores: np.ndarray) -> np.ndarray:
    """From the probabilities of one core's tiles. A head that learned from single tiles can only take their mean."""
    if "core_weight" not in head:
        return scores.mean(0)
    return softmax(summarise(scores) @ head["core_weight"] + head["core_bias"])


def novelty(head: Head, features: np.ndarray) -> np.ndarray:
    """Each tile's Mahalanobis distance from the training tiles, scaled so that few validation tiles are above 1."""
    standard = (features - head["novelty_centre"]) / head["novelty_scale"]
    along = standard @ head["novelty_axes"]
    rest = np.maximum((standard**2).sum(1) - (along**2).sum(1), 0)  # outside the axes that were kept
    return np.sqrt(np.column_stack([along**2, rest]) @ head["novelty_precision"])
