"""The small last part of a model, from an encoder's features to class probabilities. It is plain arrays."""

import numpy as np

Head = dict[str, np.ndarray]


def softmax(logits: np.ndarray) -> np.ndarray:
    raised = np.exp(logits - logits.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)


def likeness(points: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """The Gaussian kernel between each point and each landmark."""
    squares = (points**2).sum(1)[:, None] + (landmarks**2).sum(1) - 2 * points @ landmarks.T
    return np.exp(-np.maximum(squares, 0))


def logits(head: Head, features: np.ndarray) -> np.ndarray:
    """Linear in the features or, for a head with landmarks, in their likeness to those."""
    # Kernel weights are large and cancel, which single precision does not survive.
    inputs = features.astype(np.float64)
    if "landmarks" in head:
        inputs = likeness((inputs - head["centre"]) / head["scale"], head["landmarks"].astype(np.float64))
    return inputs @ head["weight"] + head["bias"]
