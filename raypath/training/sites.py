"""Teach an adapted head what the new site's tiles look like, from however few of them.

One wide Gaussian over two sites would also cover all that lies between them, and a third site with it. So each site has
its own. A few tiles cannot show how all features vary, so the first site's covariance is added to theirs.
"""

from dataclasses import dataclass, replace

import numpy as np

from raypath.models.heads import Head, Novelty

_MOST_TILES = 1000
_MOST_OWN_AXES = 128
_CHECKS = 5  # parts of the patients, each of which is measured from the others to set the limit
_MOST_WITHIN_LIMIT = 0.98  # of held-out tiles, as at the first site


@dataclass(frozen=True)
class SiteTiles:
    """A row for each view of each tile: its features, the number of its core, and whether it is unchanged."""

    features: np.ndarray
    cores: np.ndarray
    plain: np.ndarray

    def sample(self) -> "SiteTiles":
        rows = np.random.default_rng(0).permutation(len(self.cores))[:_MOST_TILES]
        return SiteTiles(self.features[rows], self.cores[rows], self.plain[rows])


def with_site(head: Head, parent: Head, tiles: SiteTiles, patients: np.ndarray | None) -> Head:
    """`head`, to which neither the `parent`'s sites nor that of `tiles` are novel. `patients` has each core's."""
    assert parent.novelty
    assert patients is not None
    tiles = tiles.sample()
    site = _around(tiles.features, parent.novelty)
    limit = _limit(tiles, patients[tiles.cores], parent.novelty)
    site = replace(site, precision=(site.precision / limit**2).astype(np.float32))
    return replace(head, novelty=parent.novelty, sites=[*parent.sites, site])


def _limit(tiles: SiteTiles, patients: np.ndarray, first_site: Novelty) -> float:
    """The distance that few tiles of other patients exceed; or of other cores, if there is only one patient."""
    _, groups = np.unique(patients if np.ptp(patients) else tiles.cores, return_inverse=True)
    if not groups.any():  # a single core says nothing of how cores differ
        return 1.0
    parts = groups % _CHECKS
    distances = [
        _around(tiles.features[parts != part], first_site).distances(tiles.features[(parts == part) & tiles.plain])
        for part in np.unique(parts)
    ]
    # With few cores the highest distances are those of a single one, which may be an outlier.
    share = min(_MOST_WITHIN_LIMIT, 1 - 1 / len(np.unique(tiles.cores)))
    return max(float(np.quantile(np.concatenate(distances), share)), 1e-6)


def _around(features: np.ndarray, first_site: Novelty) -> Novelty:
    """The Gaussian at the mean of `features`, whose covariance is theirs plus the first site's.

    Variances are multiplied by the number of features, as the first site's are by its limit: a usual tile is then at a
    distance of about 1.
    """
    centre = features.mean(0, np.float64)
    deviations = (features - centre) / first_site.scale * np.sqrt(features.shape[1] / len(features))
    _, spreads, directions = np.linalg.svd(deviations, full_matrices=False)
    own = directions[:_MOST_OWN_AXES].T * spreads[:_MOST_OWN_AXES]

    # Outside the span of both sites' axes, every direction varies as it does at the first site.
    span, _ = np.linalg.qr(np.hstack([first_site.axes, own]))
    first_variances = 1 / first_site.precision.astype(np.float64)
    other_directions = first_variances[-1]
    first_axes, own = span.T @ first_site.axes, span.T @ own
    covariance = first_axes * (first_variances[:-1] - other_directions) @ first_axes.T + own @ own.T
    variances, turn = np.linalg.eigh(covariance + other_directions * np.eye(len(covariance)))
    precision = 1 / np.append(variances.clip(first_variances.min()), other_directions)
    parts = (centre, first_site.scale, span @ turn, precision)
    return Novelty(*(np.ascontiguousarray(values, np.float32) for values in parts))
