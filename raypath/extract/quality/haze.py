"""Bubbles whose rim is faint or absent: a round patch through which the tissue looks paler and hazy.

Texture rises outwards all around such a patch. So it does around a lumen or colloid, but no tissue shows in those.
"""

from functools import lru_cache

import cv2
import numpy as np
from scipy import fft

from raypath.extract.quality.view import DENSITY, View, halved, laplacian, relative_texture

_ZOOM = 2  # circles are sought at half the coarse scale, which also forgives a slightly oval one
_RADII_PX = np.arange(4, 26)  # 64 to 400 µm
_NOISE_TEXTURE = 2  # grey levels
_CLEAR_SLOPE = 0.15  # of the logarithm of texture. A steeper one counts for little more
_LEAST_SCORE = 2  # by chance, sections reach about 1.8
_MOST_BUBBLES = 8

_LEAST_COVERED = 0.7  # of the inside
_LEAST_STRUCTURE = 1.5  # grey levels, inside
_PALER = 0.9  # the density inside, over that around. A patch that is only out of focus is no paler


def haze_mask(view: View) -> np.ndarray:
    scores = _circle_scores(view)
    mask = np.zeros_like(view.covered)
    for _ in range(_MOST_BUBBLES):
        number, row, column = np.unravel_index(scores.argmax(), scores.shape)
        if scores[number, row, column] < _LEAST_SCORE:
            break
        radius = _RADII_PX[number]
        centre = (int(_ZOOM * column), int(_ZOOM * row))
        if _veils_tissue(view, centre, _ZOOM * radius):
            cv2.circle(mask, centre, int(_ZOOM * radius), 255, -1)
        scores[:, max(0, row - radius) : row + radius, max(0, column - radius) : column + radius] = 0
    return mask


def _circle_scores(view: View) -> np.ndarray:
    """For each radius and centre, how consistently the texture rises outwards. Slopes are complex numbers."""
    texture = halved(np.log(relative_texture(view.texture + np.float32(_NOISE_TEXTURE), view.coarse)))
    slope = cv2.Scharr(texture, -1, 1, 0, scale=1 / 16) + 1j * cv2.Scharr(texture, -1, 0, 1, scale=1 / 16)
    slope /= np.hypot(np.abs(slope), _CLEAR_SLOPE)
    height, width = texture.shape
    # The padding keeps a circle that leaves the image from coming back in on the other side.
    padded = tuple(fft.next_fast_len(side + int(_RADII_PX[-1])) for side in texture.shape)
    return fft.ifft2(fft.fft2(slope, padded) * _ring_spectra(*padded), overwrite_x=True).real[:, :height, :width]


@lru_cache(maxsize=2)
def _ring_spectra(height: int, width: int) -> np.ndarray:
    """Rings of outward directions, for correlation. Each is scaled so that chance scores alike at every radius."""
    offsets = fft.fftfreq(width, 1 / width) + 1j * fft.fftfreq(height, 1 / height)[:, None]
    distance = np.abs(offsets)
    spectra = []
    for radius in _RADII_PX:
        ring = np.maximum(0, 1 - np.abs(distance - radius))
        outwards = ring * offsets / np.maximum(distance, 1) / (2 * np.pi * np.sqrt(radius))
        spectra.append(fft.fft2(outwards).conj().astype(np.complex64))
    return np.array(spectra)


def _veils_tissue(view: View, centre: tuple[int, int], radius_px: float) -> bool:
    def disc(share_of_radius: float) -> np.ndarray:
        return cv2.circle(np.zeros_like(view.covered), centre, round(share_of_radius * radius_px), 255, -1) > 0

    inside = disc(0.8)
    around = disc(1.4) & ~disc(1.1) & (view.covered > 0)
    if not around.any() or np.mean(view.covered[inside] > 0) < _LEAST_COVERED:
        return False
    grey = cv2.cvtColor(view.light, cv2.COLOR_RGB2GRAY)
    shows_structure = np.median(laplacian(grey)[inside]) > _LEAST_STRUCTURE
    return bool(shows_structure and DENSITY[grey[inside]].mean() < _PALER * DENSITY[grey[around]].mean())
