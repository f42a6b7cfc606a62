"""Choose the cores whose labels would teach the most.

Under a Gaussian process, a label makes the cores that are like it more certain, whatever the label turns out to be.
The best question takes away the most variance (Cohn et al. 1996): at first that of all cores, which asks for typical
ones, and later that of the cores in doubt.
"""

import numpy as np
from scipy.linalg import cho_factor, solve_triangular

_NOISE = 0.03  # the variance of a label, where that of an unknown core is at most 1
_WITNESSES = 768  # cores drawn at random, which stand for all. Any of them may be asked
_MOST_DOUBTFUL = 256  # cores that may be asked besides
_DOUBT_DECAY = 0.7  # how fast a core's doubt falls with its class's lead in logits, over its standard deviation
_CROWDING = 0.25  # a core is worth less by this power of the number of labels that its slide or patient has
_TINY = 1e-12


def _posterior_root(known: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of the weights' precision, once cores with the coordinates `known` are labelled."""
    precision = np.eye(known.shape[1]) + (known.T @ known).astype(np.float64) / _NOISE
    return cho_factor(precision, lower=True)[0]


def choose(
    coordinates: np.ndarray,
    leads: np.ndarray | None,
    answered: np.ndarray,
    groups: np.ndarray,
    shuffled: np.ndarray,
    count: int,
) -> list[int]:
    """The numbers of up to `count` cores that the mask `answered` leaves, the best first.

    `leads` has the lead of each core's class over the next, in logits. With None, typical cores are chosen. `groups`
    has the numbers of each core's slide and patient, as (2, cores). `shuffled` are all cores in a random order.
    """
    waiting = shuffled[~answered[shuffled]]
    witnesses, rest = np.split(waiting, [_WITNESSES])
    if leads is not None:
        rest = rest[np.argsort(leads[rest], kind="stable")]
    candidates, rest = np.split(np.concatenate([witnesses, rest]), [_WITNESSES + _MOST_DOUBTFUL])

    root = _posterior_root(coordinates[answered])
    whitened = solve_triangular(root, coordinates[candidates].T, lower=True).T.astype(np.float32)
    covariances = whitened @ whitened.T
    doubts = np.ones(len(candidates))
    if leads is not None:
        deviations = np.sqrt(covariances.diagonal() + _NOISE)
        doubts = np.exp(-_DOUBT_DECAY * leads[candidates] / deviations) + _TINY
    labels_so_far = np.array([np.bincount(own[answered], minlength=len(own))[own[candidates]] for own in groups])
    order = _one_by_one(covariances, doubts, len(witnesses), groups[:, candidates], labels_so_far, count)
    return [*candidates[order].tolist(), *rest[: count - len(order)].tolist()]


def _one_by_one(
    covariances: np.ndarray, doubts: np.ndarray, witnesses: int, groups: np.ndarray, labels: np.ndarray, count: int
) -> list[int]:
    """Each is chosen as if those before it had been answered, so that none repeats another.

    The first so many candidates are the `witnesses`. `labels` counts those of each candidate's `groups`.
    """
    weights = np.where(np.arange(len(doubts)) < witnesses, doubts, 0).astype(np.float32)
    chosen: list[int] = []
    for _ in range(min(count, len(doubts))):
        variances = covariances.diagonal() + _NOISE
        taken_away = covariances**2 @ weights / variances
        worth = doubts * (taken_away + _TINY) / (1 + labels).prod(0) ** _CROWDING
        worth[chosen] = -1
        best = int(worth.argmax())
        chosen.append(best)
        covariances = covariances - np.outer(covariances[best], covariances[best] / variances[best])
        labels = labels + (groups == groups[:, [best]])
    return chosen


def trust_in(opinions: np.ndarray, targets: np.ndarray, known: np.ndarray) -> float:
    """How much of another model's `opinions` the labelled cores' `targets` bear out: about 1 if all, 0 if nothing.

    It is the factor of the opinions, as the process's mean, under which the labels are likeliest (generalised least
    squares). So a model gets no credit for saying the same of many cores that look alike.
    """
    opinions, targets = (values - values.mean(1, keepdims=True) for values in (opinions, targets))
    root = _posterior_root(known)
    projected, explained = (solve_triangular(root, known.T @ values, lower=True) for values in (opinions, targets))
    agreement = (opinions * targets).sum() / _NOISE - (projected * explained).sum() / _NOISE**2
    evidence = (opinions**2).sum() / _NOISE - (projected**2).sum() / _NOISE**2
    return float((agreement + 1) / (evidence + 1))  # as if one label had agreed already
