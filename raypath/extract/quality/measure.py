"""The columns of a core's quality, from its image."""

import cv2
import numpy as np

from raypath.extract.quality.blur import blur_mask
from raypath.extract.quality.bubbles import bubble_mask
from raypath.extract.quality.folds import fold_mask
from raypath.extract.quality.haze import haze_mask
from raypath.extract.quality.ink import find_ink
from raypath.extract.quality.outline import Circle, centred_circle, core_mask, enclosing_circle, lost_mask
from raypath.extract.quality.view import View, square, view_of, wider_than
from raypath.store.schemas import FAULT_COLUMNS, FAULT_SEPARATOR

# `quality_flags` names a fault that affects more than this share of the core.
LIMITS = {"fold": 0.005, "blur": 0.1, "bubble": 0.01, "pen": 0.01, "lost tissue": 0.1}

_COARSEST_TEXTURE_MPP = 2.5  # coarser pixels hide nuclei, by which all but lost tissue is judged
_COARSEST_OUTLINE_MPP = 25
_WIDER_THAN_A_RIM_UM = 56
_SMALLEST_IMAGE_UM = 64
_SMALLEST_FOR_BUBBLES_UM = 160  # twice the smallest bubble
_LARGEST_IMAGE_UM = 11_100  # a core of 10 mm, with its margin
# A smaller precut image is a tile, in which a lumen would count as lost tissue and no fold fits.
_SMALLEST_CORE_UM = 300


def quality_of(image: np.ndarray, mpp: float, diameter_um: float | None = None) -> dict[str, float | str | None]:
    """For an RGB image with a core of this diameter in its middle; or, with none, for a precut core or a field.

    A fraction is None where the image is too coarse or too small to tell. So are the flags, if they all are.
    """
    fractions = _fractions(image, mpp, diameter_um)
    columns = {column: fractions.get(fault) for fault, column in FAULT_COLUMNS.items()}
    faults = [fault for fault in FAULT_COLUMNS if fractions.get(fault, 0) > LIMITS[fault]]
    return {**columns, "quality_flags": FAULT_SEPARATOR.join(faults) if fractions else None}


def _fractions(image: np.ndarray, mpp: float, diameter_um: float | None) -> dict[str, float]:
    shorter_um, longer_um = sorted(side * mpp for side in image.shape[:2])
    if shorter_um < _SMALLEST_IMAGE_UM or longer_um > _LARGEST_IMAGE_UM or mpp > _COARSEST_OUTLINE_MPP:
        return {}
    view = view_of(image, mpp)
    is_core = diameter_um is not None or shorter_um >= _SMALLEST_CORE_UM
    rim: Circle | None
    if diameter_um is not None:
        rim = centred_circle(view, diameter_um / shorter_um * min(view.covered.shape))
    else:
        rim = enclosing_circle(view.covered) if is_core else None

    masks = {}
    if mpp <= _COARSEST_TEXTURE_MPP:
        masks = _masks_from_texture(view, core_mask(view, rim), shorter_um)
        if rim and diameter_um is None and masks["pen"].any():  # a stroke that leaves the core has widened its rim
            rim = enclosing_circle(view.covered & ~_with_soft_edges(masks["pen"])) or rim
    if is_core:
        masks["lost tissue"] = lost_mask(view, rim)
    core = core_mask(view, rim)
    area = cv2.countNonZero(core)
    return {fault: round(cv2.countNonZero(mask & core) / area, 3) for fault, mask in masks.items()}


def _masks_from_texture(view: View, core: np.ndarray, side_um: float) -> dict[str, np.ndarray]:
    """One fault is kept from passing for another: a bubble's rim is as dark as ink, and both hide detail."""
    blurred = blur_mask(view)
    rimmed = bubble_mask(view)
    ink = find_ink(view, core, blurred)
    pen = (ink.mask & ~rimmed) | wider_than(ink.mask, _WIDER_THAN_A_RIM_UM)
    masks = {"pen": pen, "blur": blurred & ~(rimmed | ink.mask)}
    if side_um >= _SMALLEST_FOR_BUBBLES_UM:
        masks["bubble"] = rimmed | haze_mask(view)
    if side_um >= _SMALLEST_CORE_UM:
        masks["fold"] = fold_mask(view, core & ~_with_soft_edges(rimmed | ink.certain))
    return masks


def _with_soft_edges(mask: np.ndarray) -> np.ndarray:
    return cv2.dilate(mask, square(7))
