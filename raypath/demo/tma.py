"""A generated tissue microarray of colorectal cores, with known positions and labels."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from raypath.demo.brushes import GLASS, smooth_noise, transmittance
from raypath.demo.histology import paint_tissue
from raypath.demo.pyramid import write_pyramid

LABELS = ("tumor", "normal", "other")
CORE_DIAMETER_UM = 600.0
_PITCH_UM = 800.0
_EMPTY_SHARE = 0.08


@dataclass(frozen=True)
class TrueCore:
    """One position of the array: row and column from 1, centre in level-0 pixels, and no label where it is empty."""

    row: int
    column: int
    x: float
    y: float
    label: str | None


def write_tma_slide(path: Path, *, seed: int, rows: int, columns: int, mpp: float = 0.97) -> list[TrueCore]:
    """Write a pyramidal TIFF of 0.6 mm H&E cores and return every position, row by row.

    The classes are about equally frequent, and no row or column is wholly empty. One seed always gives one slide.
    """
    rng = np.random.default_rng(seed)
    row, column = np.divmod(np.arange(rows * columns), columns)
    centres = (column + 1j * row) * _PITCH_UM * np.exp(1j * np.radians(rng.uniform(-2.5, 2.5)))
    centres += rng.uniform(-30, 30, (len(centres), 2)) @ np.array([1, 1j])
    centres = (centres - complex(centres.real.min(), centres.imag.min()) + 0.7 * _PITCH_UM * (1 + 1j)) / mpp
    # Sides that halve evenly keep every level's downsample whole.
    height, width = (-int(-(far.max() + 0.7 * _PITCH_UM / mpp) // 32) * 32 for far in (centres.imag, centres.real))
    image = np.empty((height, width, 3), np.uint8)
    image[:] = np.tile(np.array(GLASS, np.uint8), (width, 1))

    slide_strength = rng.uniform(0.85, 1.15, 2)
    size_px = 2 * round(0.54 * CORE_DIAMETER_UM / mpp)
    cores = []
    for index, label in enumerate(_draw_labels(rng, rows, columns)):
        x, y = round(centres[index].real), round(centres[index].imag)
        cores.append(TrueCore(int(row[index]) + 1, int(column[index]) + 1, float(x), float(y), label))
        if label is not None:
            painting = paint_tissue(rng, label, size_px, mpp)
            painting = cv2.bitwise_and(painting, painting, mask=_punch(rng, size_px, mpp))
            light = transmittance(painting, rng, slide_strength * rng.uniform(0.9, 1.1, 2))
            window = image[y - size_px // 2 : y + size_px // 2, x - size_px // 2 : x + size_px // 2]
            window[:] = cv2.multiply(light, window, dtype=cv2.CV_8U)
    write_pyramid(path, image, mpp)
    return cores


def _draw_labels(rng: np.random.Generator, rows: int, columns: int) -> list[str | None]:
    # Empty positions share no row or column, so that the array keeps its shape.
    count = min(round(_EMPTY_SHARE * rows * columns), rows - 1, columns - 1)
    empty = set(rng.permutation(rows)[:count] * columns + rng.permutation(columns)[:count])
    turns = iter(rng.permutation(rows * columns - count) + rng.integers(len(LABELS)))
    return [None if index in empty else LABELS[next(turns) % len(LABELS)] for index in range(rows * columns)]


def _punch(rng: np.random.Generator, size_px: int, mpp: float) -> np.ndarray:
    """The mask of a core: a disc with a slightly frayed edge."""
    offsets = np.arange(size_px, dtype=np.float32) - (size_px - 1) / 2
    distance_px = np.sqrt(offsets[:, None] ** 2 + offsets**2)
    shape = distance_px.shape
    fray_um = 4 * smooth_noise(rng, shape, 90 / mpp) + 2 * smooth_noise(rng, shape, 14 / mpp)
    return (distance_px * mpp + fray_um < CORE_DIAMETER_UM / 2).astype(np.uint8)
