"""Run the small network that points out nuclei. `benchmarks/nuclei_training.py` made its weights.

It takes haematoxylin and DAB, and describes a nucleus as a centre and rays, like StarDist (Schmidt et al. 2018).
For each point of a grid it gives the logit of being a centre, the way to the centre in x and y, and the logarithm of
each ray's length. Lengths are in µm.
"""

import itertools
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from scipy.special import expit

from raypath.inference.engines import Forward, in_onnx
from raypath.store.markers import DAB_LEVELS

NETWORK_MPP = 1.0  # of its input, so that lengths in µm are lengths in pixels
GRID_UM = 2  # between the points of its output
_WEIGHTS = Path(__file__).with_name("nuclei.onnx")
_SIDE_STEP = 8  # the input's sides are multiples of this, since it is halved three times
_TILE, _MARGIN = 768, 48  # pixels. Tiles bound the memory; the network sees no farther than the margin
# A logarithm, so that a pale nucleus stands out from its ground as a dark one does.
_INPUT_OF_LEVEL = np.log1p(np.arange(DAB_LEVELS, dtype=np.float32) / 8)


def network_input(haematoxylin: np.ndarray, dab: np.ndarray, dab_is_nuclear: bool) -> np.ndarray:
    """The last plane says whether a brown spot is likely to be a nucleus."""
    stains = [cv2.LUT(levels, _INPUT_OF_LEVEL) for levels in (haematoxylin, dab)]
    return np.stack([*stains, np.full(dab.shape, dab_is_nuclear, np.float32)])


def candidates(
    haematoxylin: np.ndarray, dab: np.ndarray, dab_is_nuclear: bool, least_certainty: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Centres as x + iy, the lengths of their rays, and their certainties from 0 to 1. Some may be the same nucleus.

    The stains are uint8 levels at `NETWORK_MPP`.
    """
    height, width = dab.shape
    points, outputs = [], []
    for (rows, own_rows), (columns, own_columns) in itertools.product(_spans(height), _spans(width)):
        output = _run(network_input(haematoxylin[rows, columns], dab[rows, columns], dab_is_nuclear))
        logits = output[0]
        is_peak = logits == cv2.dilate(logits, np.ones((3, 3), np.uint8))
        row, column = np.nonzero(is_peak & (logits >= np.log(least_certainty / (1 - least_certainty))))
        x, y = columns.start + (column + 0.5) * GRID_UM, rows.start + (row + 0.5) * GRID_UM
        is_own = (own_columns.start <= x) & (x < own_columns.stop) & (own_rows.start <= y) & (y < own_rows.stop)
        points.append((x + 1j * y)[is_own])
        outputs.append(output[:, row[is_own], column[is_own]])
    point = np.concatenate(points)
    logit, to_x, to_y, *log_rays = np.concatenate(outputs, axis=1)
    centres = (point.real + to_x).clip(0.5, width - 0.5) + 1j * (point.imag + to_y).clip(0.5, height - 0.5)
    return centres, np.exp(np.column_stack(log_rays)), expit(logit)


def _spans(length: int) -> Iterator[tuple[slice, slice]]:
    """Along one side, each tile with its margins and without."""
    for start in range(0, length, _TILE):
        stop = min(start + _TILE, length)
        yield slice(max(0, start - _MARGIN), stop + _MARGIN), slice(start, stop)


def _run(stains: np.ndarray) -> np.ndarray:
    _, height, width = stains.shape
    padding = (0, 0), (0, -height % _SIDE_STEP), (0, -width % _SIDE_STEP)
    return _network()(np.pad(stains, padding, mode="edge")[None])[0][0]


@cache
def _network() -> Forward:
    return in_onnx(_WEIGHTS, threads=1)  # cores are measured side by side
