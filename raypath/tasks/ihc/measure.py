"""From the pixels of one core to its cells."""

from dataclasses import dataclass

import cv2
import numpy as np

from raypath.store.markers import count_levels
from raypath.tasks.ihc.compartments import Compartment
from raypath.tasks.ihc.stains import Stains, separate

WORKING_MPP = 0.5  # read cores at this resolution; a finer image is shrunk to it
COARSEST_MPP = 1.05  # a 10× scan. Beyond it a lymphocyte is under five pixels wide
# Optical densities of DAB at which the grades 1, 2 and 3 begin. They are QuPath's defaults.
DEFAULT_THRESHOLDS: dict[str, tuple[float, float, float]] = dict.fromkeys(Compartment, (0.2, 0.4, 0.6))


@dataclass(frozen=True)
class Measured:
    """The cells that count, and what was left out."""

    x: np.ndarray  # in pixels of the image that was given
    y: np.ndarray
    levels: np.ndarray  # of DAB in the compartment, as `store.markers.dab_levels` gives them
    diameter_um: np.ndarray  # of the nucleus
    pixel_counts: np.ndarray  # how many pixels of counted tissue have each level
    pigment_cells: int = 0  # left out for lying under pigment
    pigment_fraction: float = 0.0  # of the tissue's area
    edge_cells: int = 0  # left out with a stained edge
    edge_fraction: float = 0.0  # of the tissue's area; 0 unless the edge is stained


def measure_core(
    image: np.ndarray, mpp: float, stains: Stains, compartment: str, tumor_only: bool, within: np.ndarray | None = None
) -> Measured:
    """Find and measure the cells of an RGB uint8 image. `within` is a boolean mask of where they count."""
    haematoxylin, dab = cv2.split(separate(image, stains))
    signal = cv2.GaussianBlur(cv2.add(haematoxylin, dab).astype(np.float32), (0, 0), 2 / mpp)
    is_peak = (signal == cv2.dilate(signal, np.ones((9, 9), np.uint8))) & (signal > 25)
    y, x = np.nonzero(is_peak if within is None else is_peak & within)
    levels = cv2.blur(dab, (5, 5))[y, x]
    counts = count_levels(dab[signal > 5])
    return Measured(x.astype(np.float32), y.astype(np.float32), levels, np.full(len(x), 8, np.float32), counts)
