"""Adaptive gamma correction (Cao et al. 2017, arXiv:1709.04427), on the value channel of HSV."""

import cv2
import numpy as np

_EXPECTED_MEAN, _TOLERANCE = 112, 0.3
_LEVELS = np.arange(256)


def gamma_table(image: np.ndarray) -> np.ndarray | None:
    """What each value from 0 to 255 becomes. None for an image that is neither dim nor bright, or is constant."""
    shares = np.bincount(_value(image).ravel(), minlength=256) / (image.size // 3)
    offset = (shares @ _LEVELS - _EXPECTED_MEAN) / _EXPECTED_MEAN
    if abs(offset) <= _TOLERANCE or np.count_nonzero(shares) == 1:
        return None
    bright = offset > 0
    shares = shares[::-1] if bright else shares  # a bright image is corrected as its negative
    weights = ((shares - shares.min()) / np.ptp(shares)) ** (0.25 if bright else 0.75)
    gamma = np.maximum(1 - np.cumsum(weights) / weights.sum(), 0 if bright else 0.5)
    table = np.round(255 * (_LEVELS / 255) ** gamma)
    return 255 - table[::-1] if bright else table


def apply_gamma(image: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Scaling a pixel's three channels alike changes its value, and keeps its hue and saturation."""
    gains = cv2.LUT(_value(image), (table / np.maximum(_LEVELS, 1)).astype(np.float32))
    return cv2.multiply(image, cv2.merge([gains] * 3), dtype=cv2.CV_8U)


def _value(image: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(image)
    return np.maximum(np.maximum(red, green), blue)
