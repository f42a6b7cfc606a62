"""Tell tissue from glass."""

import numpy as np


def tissue_mask(image: np.ndarray, mpp: float) -> np.ndarray:
    """Where an RGB overview shows tissue."""
    return (image.min(axis=2) < 210) & (image.max(axis=2) > 40)


def optical_density_mask(image: np.ndarray) -> np.ndarray:
    """Ambrosini et al. 2020: background is an optical density under 0.12 in any channel."""
    return image.max(axis=2) <= 255 * 10**-0.12


def stained_fraction(image: np.ndarray) -> float:
    """The share of a tile that is not glass."""
    return float(tissue_mask(image[::4, ::4], 1).mean())
