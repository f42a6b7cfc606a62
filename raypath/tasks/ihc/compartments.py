"""How much DAB each cell has in its nucleus, its cytoplasm or its membrane."""

from enum import StrEnum

import numpy as np

from raypath.tasks.ihc.nuclei import Nuclei, mean_within
from raypath.tasks.ihc.rays import RAYS, along_rays, territories

_CLEAR_OF_NUCLEUS_UM = 1.0  # nearer, a scan mixes the nucleus's colour in
_CYTOPLASM_DEPTH = 0.2  # of the nucleus's radius: a lymphocyte has only a thin rim
_CYTOPLASM_SAMPLES = 3
_MEMBRANE_REACH = 1.75  # beyond the nucleus, in its radii: 7 µm for a tumour cell, and 4 µm for a lymphocyte
_MEMBRANE_SAMPLES = 28  # along each ray, so two or more to a pixel: fewer step over the darkest point
_SHARED_MEMBRANE_UM = 0.5  # a membrane between two cells need not lie quite midway
_COMPLETE_RAYS = RAYS // 2  # a membrane has the level that half of it reaches
_CLOSE_RINGS = np.linspace(0.5, 0.9, 5, dtype=np.float32)  # shares of the way to where the cytoplasm is sampled
_RIDGE_RATIO = 1.5


class Compartment(StrEnum):
    NUCLEUS = "nucleus"
    CYTOPLASM = "cytoplasm"
    MEMBRANE = "membrane"


def compartment_levels(dab: np.ndarray, mpp: float, nuclei: Nuclei, compartment: Compartment) -> np.ndarray:
    """Each cell's uint8 level, from an image of DAB's levels."""
    measure = {Compartment.NUCLEUS: mean_within, Compartment.CYTOPLASM: _cytoplasm, Compartment.MEMBRANE: _membrane}
    return np.rint(measure[compartment](dab, mpp, nuclei)).astype(np.uint8)


def _cytoplasm(dab: np.ndarray, mpp: float, nuclei: Nuclei) -> np.ndarray:
    """The median over the rays of the mean just outside the nucleus, so that a neighbour on one side adds nothing."""
    depths = _CYTOPLASM_DEPTH * nuclei.radii[:, None, None] * np.linspace(0, 1, _CYTOPLASM_SAMPLES)
    distances = nuclei.outlines[..., None] + _CLEAR_OF_NUCLEUS_UM + depths
    return np.median(along_rays(dab, mpp, nuclei.centres, distances).mean(axis=2), axis=1)


def _membrane(dab: np.ndarray, mpp: float, nuclei: Nuclei) -> np.ndarray:
    """Each ray crosses the membrane at its darkest point between the nucleus and the next cell."""
    nearest = nuclei.outlines + _CLEAR_OF_NUCLEUS_UM
    border = territories(nuclei.centres, nuclei.radii) + _SHARED_MEMBRANE_UM
    farthest = np.minimum(nuclei.outlines + _MEMBRANE_REACH * nuclei.radii[:, None], border)
    length = (farthest - nearest).clip(0)
    distances = nearest[..., None] + length[..., None] * np.linspace(0, 1, _MEMBRANE_SAMPLES, dtype=np.float32)
    crossings = along_rays(dab, mpp, nuclei.centres, distances).max(axis=2)
    # A membrane may hug the nucleus. There it counts only where it is clearly darker than the nucleus itself.
    close = along_rays(dab, mpp, nuclei.centres, nearest[..., None] * _CLOSE_RINGS).max(axis=2)
    is_ridge = close > _RIDGE_RATIO * mean_within(dab, mpp, nuclei)[:, None]
    crossings = np.maximum(crossings, close * is_ridge)
    return np.sort(crossings, axis=1)[:, -_COMPLETE_RAYS]
