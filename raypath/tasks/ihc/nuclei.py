"""Find nuclei, and tell those of tumour from those of stroma and lymphocytes.

A nucleus is a place towards which the stain's gradients point from all sides. Each gradient counts by its direction and
hardly by its size, so a pale blue nucleus is found beside a black one, and a hollow one as well as a solid one.
Amounts of stain are in levels, which are hundredths of optical density.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from raypath.tasks.ihc.rays import DIRECTIONS, along_rays, at_centres, tree_of

NUCLEI_MPP = 1.0  # the images here have this resolution, so lengths in µm are lengths in pixels

_DAB_AS_NUCLEUS = 0.35  # DAB counts for less than haematoxylin, since it also tints the background
_DAB_AS_NOT_NUCLEUS = 0.15  # dark DAB scatters light, and about this much of it is read as haematoxylin
_MEMBRANE_UM = 3  # a line of DAB is narrower
_NOISE_UM = 0.7
_FAINT_GRADIENT = 1.5  # levels per µm; a gradient of this size counts for half
# Gaussian scales that suit nuclei of 5, 8 and 11 µm, with their weights. The usual size is favoured, so that a
# nucleolus is not taken for a nucleus, nor a pair of nuclei for one.
_SCALES_UM = {1.8: 0.8, 2.7: 1.0, 4.0: 0.75}
_LEAST_CONVERGENCE = 0.5  # a sharp, round nucleus has about 2
_PEAK_WINDOW_UM = 5
_EDGE_STEPS_UM = np.arange(0.5, 11, dtype=np.float32)
_EDGE_TOLERANCE = 0.7  # the logarithm of how far an edge may well be from where the scale puts it
_INNER_RINGS = np.array([0.35, 0.7], np.float32)  # shares of the way to the edge
_LEAST_STAIN = 5
_CLEAR_PERCENTILE, _LEAST_SHARE_OF_CLEAR = 75, 0.35  # what is much paler than the core's clear nuclei is cytoplasm
_BROWN = 15
_OVERLAP = 1.3  # in radii. Touching nuclei are two apart
_SMALLEST_UM = 3.0

_LYMPHOCYTE_UM = 6.5  # a lymphocyte's nucleus is smaller
_FIBROBLAST_WIDTH_UM = 5.0  # and a fibroblast's is narrower
_LONGEST_TUMOR = 2.2  # length over width
_DARK, _DARKER_THAN_LARGE = 40, 1.6  # condensed chromatin has this level, or this many times that of large nuclei


@dataclass(frozen=True)
class Nuclei:
    centres: np.ndarray  # x + iy, in µm
    outlines: np.ndarray  # the distance to the edge along each ray, in µm
    convergence: np.ndarray  # how clearly each is a nucleus
    stain: np.ndarray  # the mean level within
    is_brown: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Nuclei":
        return Nuclei(**{name: values[chosen] for name, values in vars(self).items()})

    @property
    def radii(self) -> np.ndarray:
        return self.outlines.mean(axis=1)


def find_nuclei(haematoxylin: np.ndarray, dab: np.ndarray, dab_is_nuclear: bool) -> Nuclei:
    """From the uint8 levels of the two stains at `NUCLEI_MPP`."""
    stain = _nuclear_stain(haematoxylin, dab, dab_is_nuclear)
    centres, convergence, scales = _peaks(stain)
    outlines = _outlines(stain, centres, scales)
    inside = along_rays(stain, NUCLEI_MPP, centres, outlines[..., None] * _INNER_RINGS).mean(axis=(1, 2))
    is_brown = at_centres(dab, NUCLEI_MPP, centres) >= _BROWN
    nuclei = Nuclei(centres, outlines, convergence, inside, is_brown)
    return _without_overlaps(nuclei[_is_stained(nuclei) & (2 * nuclei.radii >= _SMALLEST_UM)])


def looks_like_tumor(nuclei: Nuclei) -> np.ndarray:
    """False for spindles, and for nuclei that are both dark and small or narrow. Pale ones measure too small to judge."""
    diameter = 2 * nuclei.radii
    swing = 4 * abs((nuclei.outlines * DIRECTIONS**2).mean(axis=1))  # an ellipse is the outline's second harmonic
    length, width = diameter + swing, diameter - swing
    is_small = (diameter < _LYMPHOCYTE_UM) | (width < _FIBROBLAST_WIDTH_UM)
    large_blue = nuclei.stain[~is_small & ~nuclei.is_brown]
    dark = min(_DARK, _DARKER_THAN_LARGE * np.median(large_blue)) if len(large_blue) else 0
    is_dark = nuclei.is_brown | (nuclei.stain >= dark)
    return ~(is_small & is_dark) & (length <= _LONGEST_TUMOR * width)


def _nuclear_stain(haematoxylin: np.ndarray, dab: np.ndarray, dab_is_nuclear: bool) -> np.ndarray:
    """Haematoxylin, or DAB where it may be a nucleus. Lines of DAB are membranes under any marker."""
    nuclear_dab = np.zeros_like(dab)
    if dab_is_nuclear:
        nuclear_dab = cv2.morphologyEx(dab, cv2.MORPH_OPEN, np.ones((_MEMBRANE_UM, _MEMBRANE_UM), np.uint8))
    blue = cv2.addWeighted(haematoxylin, 1, dab - nuclear_dab, -_DAB_AS_NOT_NUCLEUS, 0, dtype=cv2.CV_32F)
    return cv2.GaussianBlur(np.maximum(blue, nuclear_dab * np.float32(_DAB_AS_NUCLEUS)), (5, 5), _NOISE_UM)


def _slope(image: np.ndarray, dx: int, dy: int) -> np.ndarray:
    return cv2.Sobel(image, -1, dx, dy, scale=1 / 8)


def _peaks(stain: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where gradients converge, how strongly, and at which scale."""
    across, down = _slope(stain, 1, 0), _slope(stain, 0, 1)
    size = cv2.magnitude(across, down) + _FAINT_GRADIENT
    inflow = -(_slope(across / size, 1, 0) + _slope(down / size, 0, 1))
    by_scale = [cv2.GaussianBlur(inflow, (0, 0), scale) * (weight * scale**2) for scale, weight in _SCALES_UM.items()]
    best = np.maximum.reduce(by_scale)
    nearby = cv2.dilate(best, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (_PEAK_WINDOW_UM, _PEAK_WINDOW_UM)))
    y, x = np.divmod(np.flatnonzero((best == nearby) & (best > _LEAST_CONVERGENCE)), best.shape[1])
    scales = np.take(list(_SCALES_UM), np.argmax([response[y, x] for response in by_scale], axis=0))
    return (x + 0.5) + 1j * (y + 0.5), best[y, x], scales


def _outlines(stain: np.ndarray, centres: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Where the stain falls by the greatest ratio along each ray."""
    profiles = np.log(along_rays(stain, NUCLEI_MPP, centres, _EDGE_STEPS_UM) + _LEAST_STAIN)
    falls = profiles[..., :-1] - profiles[..., 1:]
    distances = (_EDGE_STEPS_UM[:-1] + _EDGE_STEPS_UM[1:]) / 2
    expected = np.sqrt(2) * scales[:, None, None]
    falls *= np.exp(-((np.log(distances / expected) / _EDGE_TOLERANCE) ** 2)).astype(np.float32)
    # The steepest step and its two neighbours place the edge more finely than a pixel.
    steps = (falls.argmax(axis=2)[..., None] + (-1, 0, 1)).clip(0, len(distances) - 1)
    weights = np.take_along_axis(falls, steps, axis=2).clip(1e-6)
    edges = (distances[steps] * weights).sum(axis=2) / weights.sum(axis=2)
    # The median of three rays undoes one that ran into a neighbour.
    before, after = np.roll(edges, 1, axis=1), np.roll(edges, -1, axis=1)
    return edges.clip(np.minimum(before, after), np.maximum(before, after))


def _is_stained(nuclei: Nuclei) -> np.ndarray:
    blue = nuclei.stain[~nuclei.is_brown]
    clear = np.percentile(blue, _CLEAR_PERCENTILE) if len(blue) else 0
    return (nuclei.stain >= _LEAST_STAIN) & (nuclei.is_brown | (nuclei.stain >= _LEAST_SHARE_OF_CLEAR * clear))


def _without_overlaps(nuclei: Nuclei) -> Nuclei:
    """Of two that are one nucleus, keep the clearer."""
    radii = nuclei.radii
    first, second = tree_of(nuclei.centres).query_pairs(_OVERLAP * radii.max(initial=0), output_type="ndarray").T
    is_same = abs(nuclei.centres[first] - nuclei.centres[second]) < _OVERLAP * np.maximum(radii[first], radii[second])
    fainter = np.where(nuclei.convergence[first] < nuclei.convergence[second], first, second)
    is_kept = np.ones(len(radii), bool)
    is_kept[fainter[is_same]] = False
    return nuclei[is_kept]
