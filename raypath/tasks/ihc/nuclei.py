"""Find nuclei, and tell those of tumour from those of stroma and lymphocytes. Lengths are in µm."""

from dataclasses import dataclass

import numpy as np

from raypath.tasks.ihc.network import candidates
from raypath.tasks.ihc.rays import DIRECTIONS, nearest_ray, tree_of

_LEAST_CERTAINTY = 0.3
_SMALLEST_UM = 3.0  # less is debris, or the tip of a nucleus in the next section
_OVERLAP = 1.1

_LYMPHOCYTE_UM = 5.5  # a lymphocyte's nucleus is smaller
_FIBROBLAST_WIDTH_UM = 4.5  # and a fibroblast's is narrower
_SPINDLE = 2.0  # length over width


@dataclass(frozen=True)
class Nuclei:
    centres: np.ndarray  # x + iy
    outlines: np.ndarray  # the distance to the edge along each ray
    certainty: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Nuclei":
        return Nuclei(self.centres[chosen], self.outlines[chosen], self.certainty[chosen])

    @property
    def radii(self) -> np.ndarray:
        """Of circles with the same areas."""
        return np.sqrt((self.outlines**2).mean(axis=1))


def find_nuclei(haematoxylin: np.ndarray, dab: np.ndarray, dab_is_nuclear: bool) -> Nuclei:
    """From the uint8 levels of the two stains at `NETWORK_MPP`."""
    nuclei = Nuclei(*candidates(haematoxylin, dab, dab_is_nuclear, _LEAST_CERTAINTY))
    return _without_overlaps(nuclei[2 * nuclei.radii >= _SMALLEST_UM])


def looks_like_tumor(nuclei: Nuclei) -> np.ndarray:
    diameter = 2 * nuclei.outlines.mean(axis=1)
    swing = 4 * abs((nuclei.outlines * DIRECTIONS**2).mean(axis=1))  # an ellipse is the outline's second harmonic
    length, width = diameter + swing, diameter - swing
    is_spindle = (width < _FIBROBLAST_WIDTH_UM) & (length > _SPINDLE * width)
    return (diameter >= _LYMPHOCYTE_UM) & ~is_spindle


def _without_overlaps(nuclei: Nuclei) -> Nuclei:
    """Where one's centre lies within another, they are one nucleus, and the more certain is kept."""
    pairs = tree_of(nuclei.centres).query_pairs(nuclei.outlines.max(initial=0), output_type="ndarray")
    is_clearer_first = nuclei.certainty[pairs[:, 0]] >= nuclei.certainty[pairs[:, 1]]
    clearer, fainter = np.where(is_clearer_first, pairs.T, pairs.T[::-1])
    way = nuclei.centres[fainter] - nuclei.centres[clearer]
    reach = np.maximum(nuclei.outlines[clearer, nearest_ray(way)], nuclei.outlines[fainter, nearest_ray(-way)])
    is_kept = np.ones(len(nuclei.centres), bool)
    is_kept[fainter[abs(way) < _OVERLAP*reach]] = False
    return nuclei[is_kept]
