"""Folds: long bands in which the section lies on itself, so that its density is doubled.

A fold has two nearly straight edges, with the same step in density all along each. A strip of epithelium or of
lymphocytes can be as dark, but its edges wander and its step varies.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from raypath.extract.quality.view import DENSITY, View, halved, over, square, under


@dataclass(frozen=True)
class _Band:
    """In pixels of half the coarse scale, 16 µm."""

    length_px: int
    widest_px: int
    least_step: float  # in log density, as `_between_edges` or `_along_ridges` measures it


# A band is about twice as long as it may be wide, which an island is not. A longer edge is less often chance.
_BANDS = (_Band(15, 7, 0.19), _Band(21, 11, 0.13), _Band(27, 15, 0.095))
_RIDGE = _Band(29, 10, 0.28)
_SMALL_CORE_PX = 55  # 0.8 mm with its margin. A larger core holds too many short bands by chance
_DIRECTIONS = 16

# On a logarithmic scale a second layer adds the same 0.69, be the stain pale or strong.
_NOISE_DENSITY = 0.025
_LEVELS = 48  # grey levels for each unit of that scale, since bytes are far quicker to filter than floats
_LOG_DENSITY = np.round(_LEVELS * np.log(1 + DENSITY / _NOISE_DENSITY)).astype(np.uint8)
_FAT = 1.0 * _LEVELS  # so far below the densest third of the tissue lie fat and the edges of lumens
_LARGEST_STEP = round(0.45 * _LEVELS)  # a steeper one is no better sign of a fold


def fold_mask(view: View, core: np.ndarray) -> np.ndarray:
    """`core` masks the part of the image to search."""
    density = halved(cv2.LUT(cv2.cvtColor(view.light, cv2.COLOR_RGB2GRAY), _LOG_DENSITY))
    of_tissue = density[halved(core & view.covered) == 255]
    if not of_tissue.size:
        return np.zeros_like(core)
    usual = _usual_density(of_tissue)
    excess = np.maximum(density, usual) - usual  # or a wall between two lumens would be a fold
    inside = cv2.erode(over(halved(core), 127), square(3))
    bands = _BANDS if max(excess.shape) <= _SMALL_CORE_PX else _BANDS[1:]
    found = _bands_in(excess, inside, _RIDGE, _along_ridges)
    for band in bands:
        found |= _bands_in(excess, inside, band, _between_edges)
    return cv2.resize(found, core.shape[::-1], interpolation=cv2.INTER_NEAREST)


def _usual_density(of_tissue: np.ndarray) -> np.uint8:
    """The median of the solid tissue. That of all would make a fold of a septum in fat."""
    ordered = np.sort(of_tissue, kind="stable")
    solid = ordered[ordered > ordered[2 * len(ordered) // 3] - _FAT]
    return solid[len(solid) // 2]


def _bands_in(
    excess: np.ndarray, inside: np.ndarray, band: _Band, find_middles: Callable[[np.ndarray, _Band], np.ndarray]
) -> np.ndarray:
    # Keeping only what is narrow drops islands, as of lymphocytes. The outside is made one, and takes with it any
    # strip along the rim, whose edge against the glass proves nothing.
    narrow = cv2.morphologyEx(excess | ~inside, cv2.MORPH_TOPHAT, square(band.widest_px)) & inside

    places = _turned_places(*narrow.shape)
    middles = find_middles(cv2.remap(narrow, *places, cv2.INTER_LINEAR), band)
    if not cv2.countNonZero(middles):
        return np.zeros_like(narrow)
    bands = cv2.dilate(middles, np.ones((1, band.length_px), np.uint8)) > 0
    x, y = (np.round(place[bands]).astype(int) for place in places)
    height, width = narrow.shape
    found = np.zeros_like(narrow)
    found[y.clip(0, height - 1), x.clip(0, width - 1)] = 255
    return found & over(narrow, 0)


@lru_cache(maxsize=2)
def _turned_places(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The x and y that give a turned copy of an image for each direction, one below the other.

    A band in any direction is nearly level in one of them. The gaps between them are too wide for a band to span.
    """
    side = max(height, width)
    across, down = np.arange(side), np.arange(side + _BANDS[-1].widest_px)[:, None]
    upright = across + 1j * down - (1 + 1j) * (side - 1) / 2
    turns = np.exp(1j * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS)
    places = np.vstack([upright * turn for turn in turns]) + complex(width - 1, height - 1) / 2
    return places.real.astype(np.float32), places.imag.astype(np.float32)


def _along_ridges(density: np.ndarray, band: _Band) -> np.ndarray:
    """The middles of horizontal bands that are dense for most of their length, though lumens break their edges."""
    limited = np.minimum(density, _LARGEST_STEP)
    mean = cv2.boxFilter(limited, cv2.CV_32F, (band.length_px, 1), borderType=cv2.BORDER_CONSTANT)
    above_both_sides = cv2.morphologyEx(mean, cv2.MORPH_TOPHAT, np.ones((band.widest_px, 1), np.uint8))
    return over(above_both_sides, band.least_step * _LEVELS)


def _between_edges(density: np.ndarray, band: _Band) -> np.ndarray:
    """The middles of horizontal bands with a rising edge above and a falling edge below.

    An edge's step is its mean along the band, less its standard deviation.
    """
    step = np.clip(cv2.Sobel(density, cv2.CV_16S, 0, 1, ksize=1), -_LARGEST_STEP, _LARGEST_STEP)
    mean, mean_square = (
        cv2.boxFilter(values, cv2.CV_32F, (band.length_px, 1), borderType=cv2.BORDER_CONSTANT)
        for values in (step, step * step)
    )
    deviation = np.sqrt(np.abs(mean_square - mean * mean))
    rises = over(mean - deviation, band.least_step * _LEVELS)
    falls = under(mean + deviation, -band.least_step * _LEVELS)
    column = np.ones((band.widest_px, 1), np.uint8)
    below_a_rise: np.ndarray = cv2.dilate(rises, column, anchor=(0, band.widest_px - 1))
    far_edges = falls & below_a_rise
    return below_a_rise & cv2.dilate(far_edges, column, anchor=(0, 0))
