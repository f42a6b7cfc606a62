"""Folds: long bands in which the section lies on itself, so that its density is doubled.

A fold has two nearly straight edges, with the same step in density all along each. A strip of epithelium or of
lymphocytes can be as dark, but its edges wander and its step varies.
"""

from functools import lru_cache

import cv2
import numpy as np

from raypath.extract.quality.view import COARSE_MPP, DENSITY, View, halved, over, square, under

SHORTEST_FOLD_UM = 304
_WIDEST_FOLD_UM = 208
_MPP = 2 * COARSE_MPP
_LENGTH_PX = round(SHORTEST_FOLD_UM / _MPP)
_WIDEST_PX = round(_WIDEST_FOLD_UM / _MPP)
_DIRECTIONS = 16

# On a logarithmic scale a second layer adds the same 0.69, be the stain pale or strong.
_NOISE_DENSITY = 0.025
_LEVELS = 48  # grey levels for each unit of that scale, since bytes are far quicker to filter than floats
_LOG_DENSITY = np.round(_LEVELS * np.log(1 + DENSITY / _NOISE_DENSITY)).astype(np.uint8)
_PALE_SHARE = 0.5  # of the tissue counts as equally pale, or a wall between two lumens would be a fold
_LARGEST_STEP = round(0.45 * _LEVELS)  # a steeper one is no better sign of a fold
_LEAST_STEP = 0.16 * _LEVELS  # for an edge's mean step, less its standard deviation along the edge


def fold_mask(view: View, core: np.ndarray) -> np.ndarray:
    """`core` masks the part of the image to search."""
    density = halved(cv2.LUT(cv2.cvtColor(view.light, cv2.COLOR_RGB2GRAY), _LOG_DENSITY))
    of_tissue = density[halved(core & view.covered) == 255]
    if not of_tissue.size:
        return np.zeros_like(core)
    rank = int(_PALE_SHARE * of_tissue.size)
    pale = np.partition(of_tissue, rank)[rank]
    excess = np.maximum(density, pale) - pale
    # Keeping only what is narrow drops islands, as of lymphocytes. The outside is made one, and takes with it any
    # strip along the rim, whose edge against the glass proves nothing.
    inside = cv2.erode(over(halved(core), 127), square(3))
    narrow = cv2.morphologyEx(excess | ~inside, cv2.MORPH_TOPHAT, square(_WIDEST_PX)) & inside

    places = _turned_places(*narrow.shape)
    middles = _level_bands(cv2.remap(narrow, *places, cv2.INTER_LINEAR))
    if not cv2.countNonZero(middles):
        return np.zeros_like(core)
    bands = cv2.dilate(middles, np.ones((1, _LENGTH_PX), np.uint8)) > 0
    x, y = (np.round(place[bands]).astype(int) for place in places)
    height, width = narrow.shape
    found = np.zeros_like(narrow)
    found[y.clip(0, height - 1), x.clip(0, width - 1)] = 255
    return cv2.resize(found & over(narrow, 0), core.shape[::-1], interpolation=cv2.INTER_NEAREST)


@lru_cache(maxsize=2)
def _turned_places(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The x and y that give a turned copy of an image for each direction, one below the other.

    A band in any direction is nearly level in one of them. The gaps between them are too wide for a band to span.
    """
    side = max(height, width)
    across, down = np.arange(side), np.arange(side + _WIDEST_PX)[:, None]
    upright = across + 1j * down - (1 + 1j) * (side - 1) / 2
    turns = np.exp(1j * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS)
    places = np.vstack([upright * turn for turn in turns]) + complex(width - 1, height - 1) / 2
    return places.real.astype(np.float32), places.imag.astype(np.float32)


def _level_bands(density: np.ndarray) -> np.ndarray:
    """The mask of the middles of horizontal bands: pixels with a rising edge above and a falling edge below."""
    step = np.clip(cv2.Sobel(density, cv2.CV_16S, 0, 1, ksize=1), -_LARGEST_STEP, _LARGEST_STEP)
    mean, mean_square = (
        cv2.boxFilter(values, cv2.CV_32F, (_LENGTH_PX, 1), borderType=cv2.BORDER_CONSTANT)
        for values in (step, step * step)
    )
    deviation = np.sqrt(np.abs(mean_square - mean * mean))
    rises = over(mean - deviation, _LEAST_STEP)
    falls = under(mean + deviation, -_LEAST_STEP)
    column = np.ones((_WIDEST_PX, 1), np.uint8)
    below_a_rise = cv2.dilate(rises, column, anchor=(0, _WIDEST_PX - 1))
    far_edges = falls & below_a_rise
    return below_a_rise & cv2.dilate(far_edges, column, anchor=(0, 0))
