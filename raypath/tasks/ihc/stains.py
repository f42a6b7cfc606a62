"""The white point and the stains of a slide, and each pixel's amount of them (Ruifrok and Johnston 2001)."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np

from raypath.store.markers import dab_levels

Colour = tuple[float, float, float]  # red, green and blue

# Unit vectors of optical density, as in Ruifrok's plugin for ImageJ and in QuPath.
HAEMATOXYLIN: Colour = (0.651, 0.701, 0.290)
DAB: Colour = (0.269, 0.568, 0.778)


class Staining(StrEnum):
    """What a slide is stained with, in words that can follow "looks like"."""

    H_DAB = "haematoxylin and DAB"
    HAEMATOXYLIN = "haematoxylin alone"
    H_AND_E = "H&E"
    RED_CHROMOGEN = "a red chromogen"

    @property
    def can_be_scored(self) -> bool:
        return self in (Staining.H_DAB, Staining.HAEMATOXYLIN)


@dataclass(frozen=True)
class Stains:
    staining: Staining = Staining.H_DAB
    white: Colour = (255.0, 255.0, 255.0)
    haematoxylin: Colour = HAEMATOXYLIN
    dab: Colour = DAB


def find_stains(images: Sequence[np.ndarray], mpp: float) -> Stains:
    """From a few RGB uint8 images of one slide's cores, at `mpp`."""
    pixels = np.concatenate([image[::4, ::4].reshape(-1, 3) for image in images])
    return Stains(white=tuple(np.percentile(pixels, 95, axis=0).tolist()))


def separate(image: np.ndarray, stains: Stains) -> np.ndarray:
    """Levels of haematoxylin and DAB."""
    table = dab_levels(np.log10(np.array(stains.white) / np.arange(256).clip(1)[:, None]))
    unmix = np.linalg.pinv(np.array([stains.haematoxylin, stains.dab]).T)
    return cv2.transform(cv2.LUT(image, table[None]), unmix)
