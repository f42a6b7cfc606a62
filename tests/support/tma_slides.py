"""Full-size TMA slides whose cores are cut from a given picture of tissue."""

import cv2
import numpy as np

from tests.support.slide_files import write_slide

GLASS = (243, 242, 245)


def write_paved_tma(path, tissue, rows, columns, mpp=1.94, downsamples=(1, 4), empty=()):
    """Cores of 0.6 mm, 0.8 mm apart. Core (row, column), from 1, is centred at (column, row) × 0.8 mm."""
    pitch, radius = 800 / mpp, round(300 / mpp)
    height, width = (64 * round((count + 1) * pitch / 64) for count in (rows, columns))
    image = np.full((height, width, 3), GLASS, np.uint8)
    disc = cv2.circle(np.zeros((2 * radius, 2 * radius), np.uint8), (radius, radius), radius, 1, -1)
    rng = np.random.default_rng(0)
    for row, column in np.ndindex(rows, columns):
        if (row + 1, column + 1) not in empty:
            top, left = (round((index + 1) * pitch) - radius for index in (row, column))
            y, x = rng.integers(0, np.array(tissue.shape[:2]) - 2 * radius)
            window = image[top : top + 2 * radius, left : left + 2 * radius]
            cv2.copyTo(tissue[y : y + 2 * radius, x : x + 2 * radius], disc, window)
    return write_slide(path, image, mpp=mpp, downsamples=downsamples, codec="jpeg")
