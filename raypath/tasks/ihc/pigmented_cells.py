"""Positive cells whose brown may be melanin or haemosiderin, which can have the very colour of DAB.

A few cells of any real marker look like pigment. So a look counts only where it makes a good part of a core's score.
Images are uint8 levels at `mpp`. Lengths are in µm.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from raypath.tasks.ihc.compartments import Compartment
from raypath.tasks.ihc.doubts import FEWEST_POINTS, Doubt
from raypath.tasks.ihc.nuclei import Nuclei, mean_within
from raypath.tasks.ihc.rays import DIRECTIONS, RAYS, along_rays, at_centres

_LEAST_SHARE = 0.25  # of the H-score

_INSIDE = np.array([0.25, 0.45, 0.65], np.float32)  # shares of the way to the nucleus's edge
_OUTSIDE_UM = np.array([1.0, 1.7, 2.4], np.float32)
_NOISE = 5  # levels
# Graininess is about 0.15 for speckled Ki-67 and dotted HER2, and 0.25 for packed grains of 1 to 2 µm.
_GRAINY, _SOMEWHAT_GRAINY = 0.225, 0.18
_UNEVEN = 0.2  # the rays' darkest points differ by this share. A thin, sharp membrane seems grainy too, but is even
_YELLOW = 0.31  # (green - red) / (blue - red) of the densities. DAB has 0.45 to 0.6, and haemosiderin about 0.25
_FILLED = 0.75  # the palest point outside the nucleus over the membrane's level. Strong HER2 has about 0.2
_BROWN_SPOT_LEVEL, _BROWN_SPOT_RATIO = 30, 0.8  # of a "nucleus" as brown as what lies around it
# A marker leaves some nuclei faint. Of pigment, even the palest twentieth has this share of the usual level.
_EVENLY_DARK = 0.55
_LOBED = 0.11  # how far an outline departs from an ellipse, as a share of its radius
_MIXED_SIZES = 1.4  # the upper quartile of the radii over the lower
_OUTLINE_STEPS = np.linspace(0.1, 1.9, 19, dtype=np.float32)


@dataclass(frozen=True)
class _Positives:
    """A core's positive cells."""

    nuclei: Nuclei
    levels: np.ndarray
    points: np.ndarray  # what each adds to the H-score

    def matter(self, chosen: np.ndarray) -> bool:
        """Whether the chosen ones make enough of the score."""
        return bool(self.points[chosen].sum() >= max(FEWEST_POINTS, _LEAST_SHARE * self.points.sum()))


def pigmented_cells(
    nuclei: Nuclei,
    levels: np.ndarray,
    points: np.ndarray,
    densities: np.ndarray,
    dab: np.ndarray,
    mpp: float,
    compartment: Compartment,
) -> tuple[np.ndarray, list[Doubt]]:
    """Which cells are surely full of pigment, and the doubts about the others. `points` add up to the H-score."""
    is_pigmented = np.zeros(len(levels), bool)
    if points.sum() < FEWEST_POINTS:
        return is_pigmented, []
    is_positive = points > 0
    positives = _Positives(nuclei[is_positive], levels[is_positive], points[is_positive])
    is_granular = _granular(positives, densities, mpp, compartment)
    if not is_granular.any():
        looks = _unlike_marker(positives, densities, dab, mpp, compartment)
        return is_pigmented, [doubt for doubt, cells in looks.items() if positives.matter(cells)]
    if compartment != Compartment.CYTOPLASM:  # where a true marker can be granular, as AMACR is
        is_pigmented[is_positive] = is_granular
    return is_pigmented, [Doubt.GRAINS] if points[~is_pigmented].sum() >= FEWEST_POINTS else []


def _granular(positives: _Positives, densities: np.ndarray, mpp: float, compartment: Compartment) -> np.ndarray:
    """Which cells lie in packed grains. Grains within a nucleus alone are a marker's own pattern."""
    darkness = cv2.cvtColor(densities, cv2.COLOR_RGB2GRAY)  # JPEG keeps its detail, unlike that of the hue
    nuclei = positives.nuclei
    around = _outside(nuclei)
    graininess = _graininess(darkness, mpp, nuclei, around)
    if compartment == Compartment.NUCLEUS:
        graininess = np.minimum(graininess, _graininess(darkness, mpp, nuclei, _inside(nuclei)))
    darkest = along_rays(darkness, mpp, nuclei.centres, around).max(axis=2)
    graininess *= darkest.std(axis=1) > _UNEVEN * darkest.mean(axis=1)
    is_grainy = graininess >= _GRAINY
    return graininess >= _SOMEWHAT_GRAINY if positives.matter(is_grainy) else np.zeros_like(is_grainy)


def _unlike_marker(
    positives: _Positives, densities: np.ndarray, dab: np.ndarray, mpp: float, compartment: Compartment
) -> dict[Doubt, np.ndarray]:
    """For each look that speaks against a marker, which cells have it."""
    nuclei, levels = positives.nuclei, positives.levels
    if compartment == Compartment.NUCLEUS:
        is_yellow = _is_yellow(densities, mpp, nuclei, _inside(nuclei))
        return {Doubt.YELLOW: is_yellow, Doubt.CLUMPS: np.full(len(levels), _are_clumps(dab, mpp, nuclei))}
    within = mean_within(dab, mpp, nuclei)
    looks = {
        Doubt.YELLOW: _is_yellow(densities, mpp, nuclei, _outside(nuclei)),
        Doubt.NO_NUCLEUS: within >= np.maximum(_BROWN_SPOT_LEVEL, _BROWN_SPOT_RATIO * levels),
    }
    if compartment == Compartment.MEMBRANE:
        palest = along_rays(dab, mpp, nuclei.centres, _outside(nuclei)).min(axis=2)
        looks[Doubt.FILLED] = np.median(palest, axis=1) >= _FILLED * levels
    return looks


def _inside(nuclei: Nuclei) -> np.ndarray:
    return nuclei.outlines[..., None] * _INSIDE


def _outside(nuclei: Nuclei) -> np.ndarray:
    return nuclei.outlines[..., None] + _OUTSIDE_UM


def _graininess(image: np.ndarray, mpp: float, nuclei: Nuclei, distances: np.ndarray) -> np.ndarray:
    """The root of the Hessian's determinant, over the level. It is 0 on a line or an edge, and high on a grain."""
    points = nuclei.centres[:, None, None] + DIRECTIONS[:, None] * distances
    xx, yy, xy = (
        at_centres(cv2.Sobel(image, cv2.CV_16S, *orders), mpp, points) / np.float32(4)  # the kernels' weight
        for orders in ((2, 0), (0, 2), (1, 1))
    )
    level = at_centres(image, mpp, points).max(axis=2).mean(axis=1)
    return np.sqrt(abs(xx * yy - xy**2)).mean(axis=(1, 2)) / (level + _NOISE)


def _is_yellow(densities: np.ndarray, mpp: float, nuclei: Nuclei, distances: np.ndarray) -> np.ndarray:
    points = nuclei.centres[:, None, None] + DIRECTIONS[:, None] * distances
    red, green, blue = at_centres(densities, mpp, points).mean(axis=(1, 2)).T
    return green - red < _YELLOW * (blue - red)


def _are_clumps(dab: np.ndarray, mpp: float, nuclei: Nuclei) -> bool:
    """Whether the spots are all about equally dark, and also lobed or of very mixed sizes."""
    inside = along_rays(dab, mpp, nuclei.centres, _inside(nuclei))
    palest, usual = np.percentile(inside.max(axis=(1, 2)), [5, 75])
    if palest < _EVENLY_DARK * usual:
        return False
    profiles = along_rays(dab, mpp, nuclei.centres, nuclei.outlines[..., None] * _OUTLINE_STEPS)
    is_brown = profiles > np.percentile(inside, 75, axis=(1, 2), keepdims=True) / 2
    outlines = (1 + is_brown.cumprod(axis=2).sum(axis=2)) * nuclei.outlines
    harmonics = np.fft.rfft(outlines / outlines.mean(axis=1, keepdims=True)) / (RAYS / 2)
    lobes = np.linalg.norm(harmonics[:, 3:], axis=1)  # the first three make an ellipse
    small, large = np.percentile(nuclei.radii, [25, 75])
    return bool(np.median(lobes) >= _LOBED or large >= _MIXED_SIZES * small)
