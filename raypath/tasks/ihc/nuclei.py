"""Find nuclei, and tell those of tumour from those of stroma and lymphocytes. Lengths are in µm."""

from dataclasses import dataclass

import cv2
import numpy as np

from raypath.tasks.ihc.network import NETWORK_MPP, candidates
from raypath.tasks.ihc.rays import DIRECTIONS, along_rays, nearest_ray, tree_of

_LEAST_CERTAINTY = 0.3
_SMALLEST_UM = 3.0  # less is debris, or the tip of a nucleus in the next section
_OVERLAP = 1.1  # of the way to a nucleus's edge. The centre of one that touches it lies at about 2
# Rings of equal area, as shares of the way to the nucleus's edge. They stop short of the edge, which a scan blurs.
_RINGS = 0.85 * np.sqrt((np.arange(4) + 0.5) / 4)
_ACROSS_EDGE_UM = np.linspace(-1.5, 1.5, 13, dtype=np.float32)  # half a pixel apart
_EDGES_SAMPLED = 200  # nuclei

_SMALLEST_TUMOR_UM = 4.5
_LYMPHOCYTE_UM = 6.0  # a lymphocyte's nucleus is smaller
# Its condensed chromatin has this level of haematoxylin, or this many times that of the core's large nuclei.
_CONDENSED, _DARKER_THAN_LARGE = 35, 1.5
_BROWN = 20  # under this level of DAB, the reading of haematoxylin can be trusted
_FIBROBLAST_WIDTH_UM, _FIBROBLAST_ELONGATION = 4.5, 3.0  # a fibroblast's nucleus is narrower, and longer for its width


@dataclass(frozen=True)
class Nuclei:
    centres: np.ndarray  # x + iy
    outlines: np.ndarray  # the distance to the edge along each ray
    certainty: np.ndarray

    def __getitem__(self, chosen: np.ndarray | slice) -> "Nuclei":
        return Nuclei(self.centres[chosen], self.outlines[chosen], self.certainty[chosen])

    @property
    def radii(self) -> np.ndarray:
        """Of circles with the same areas."""
        return np.sqrt((self.outlines**2).mean(axis=1))


def find_nuclei(haematoxylin: np.ndarray, dab: np.ndarray, dab_is_nuclear: bool) -> Nuclei:
    """From the uint8 levels of the two stains at `NETWORK_MPP`."""
    nuclei = Nuclei(*candidates(haematoxylin, dab, dab_is_nuclear, _LEAST_CERTAINTY))
    return _without_overlaps(nuclei[2 * nuclei.radii >= _SMALLEST_UM])


def mean_within(image: np.ndarray, mpp: float, nuclei: Nuclei) -> np.ndarray:
    return along_rays(image, mpp, nuclei.centres, nuclei.outlines[..., None] * _RINGS).mean(axis=(1, 2))


def edge_width(densities: np.ndarray, mpp: float, nuclei: Nuclei) -> float:
    """How blurred a scan is: the fall in density at the nuclei's clearer edges, over its steepest slope."""
    some = nuclei[:: 1 + len(nuclei.centres) // _EDGES_SAMPLED]
    darkness = cv2.cvtColor(densities, cv2.COLOR_RGB2GRAY)
    profiles = along_rays(darkness, mpp, some.centres, some.outlines[..., None] + _ACROSS_EDGE_UM).astype(np.float32)
    falls = (np.maximum.accumulate(profiles, axis=2) - profiles).max(axis=2)
    if not falls.any():
        return 0.0
    slopes = (profiles[..., :-2] - profiles[..., 2:]).max(axis=2) / (_ACROSS_EDGE_UM[2] - _ACROSS_EDGE_UM[0])
    is_clear = falls >= np.median(falls)
    return float(falls[is_clear].sum() / max(slopes[is_clear].sum(), 1))


def looks_like_tumor(nuclei: Nuclei, haematoxylin: np.ndarray, dab: np.ndarray) -> np.ndarray:
    """False for very small nuclei, small dark ones and thin spindles. The stains are those of `find_nuclei`."""
    diameter = 2 * nuclei.radii
    chromatin = mean_within(haematoxylin, NETWORK_MPP, nuclei)
    is_small = diameter < _LYMPHOCYTE_UM
    is_large_and_blue = ~is_small & (mean_within(dab, NETWORK_MPP, nuclei) < _BROWN)
    usual = np.median(chromatin[is_large_and_blue]) if is_large_and_blue.any() else 0
    is_lymphocyte = is_small & (chromatin >= min(_CONDENSED, _DARKER_THAN_LARGE * usual))

    swing = 4 * abs((nuclei.outlines * DIRECTIONS**2).mean(axis=1))  # an ellipse is the outline's second harmonic
    mean_width = 2 * nuclei.outlines.mean(axis=1)
    length, width = mean_width + swing, mean_width - swing
    is_fibroblast = (width < _FIBROBLAST_WIDTH_UM) & (length > _FIBROBLAST_ELONGATION * width)
    return (diameter >= _SMALLEST_TUMOR_UM) & ~is_lymphocyte & ~is_fibroblast


def _without_overlaps(nuclei: Nuclei) -> Nuclei:
    """Where one's centre lies within another, they are one nucleus, and the more certain is kept."""
    pairs = tree_of(nuclei.centres).query_pairs(_OVERLAP * nuclei.outlines.max(initial=0), output_type="ndarray")
    is_clearer_first = nuclei.certainty[pairs[:, 0]] >= nuclei.certainty[pairs[:, 1]]
    clearer, fainter = np.where(is_clearer_first, pairs.T, pairs.T[::-1])
    way = nuclei.centres[fainter] - nuclei.centres[clearer]
    reach = np.maximum(nuclei.outlines[clearer, nearest_ray(way)], nuclei.outlines[fainter, nearest_ray(-way)])
    is_kept = np.ones(len(nuclei.centres), bool)
    is_kept[fainter[abs(way) < _OVERLAP * reach]] = False
    return nuclei[is_kept]
