"""Tissue out of focus: its coarse structure shows, but the fine detail that goes with it does not.

Stain and contrast cancel out of that comparison. Glass, mucus and colloid have neither, and so are never blurred.
"""

import cv2
import numpy as np

from raypath.extract.quality.view import View, coarse_px, halved, laplacian, over, square, under, wider_than

_WINDOW_UM = 56  # holds several nuclei
_LEAST_FINE_SHARE = 0.28  # of the coarse detail. Tissue in focus has 0.5 to 1.5
_NARROWEST_CLOUD_UM = 136
_CLOUD_WINDOWS_PX = (3, 9)  # clouds are what the first keeps and the second averages away
# In grey levels.
_NOISE = 3.5  # the fine detail that a sensor and JPEG leave in a blurred image
_LEAST_STRUCTURE = 2.5
_LEAST_CLOUDINESS = 0.2
_MOST_STRUCTURE = 60  # or the sharp edge of a lumen in dark tissue would outweigh the detail around it


def blur_mask(view: View) -> np.ndarray:
    window = (coarse_px(_WINDOW_UM),) * 2
    fine = cv2.boxFilter(halved(halved(laplacian(view.grey))), cv2.CV_32F, window)
    grey = cv2.cvtColor(view.coarse, cv2.COLOR_RGB2GRAY)
    structure = np.minimum(laplacian(grey), _MOST_STRUCTURE)
    coarse = cv2.boxFilter(structure, cv2.CV_32F, window)
    lacks_detail = under(fine - _LEAST_FINE_SHARE * coarse, _NOISE) & view.covered
    return (lacks_detail & over(coarse, _LEAST_STRUCTURE)) | _far_out_of_focus(grey, lacks_detail)


def _far_out_of_focus(grey: np.ndarray, lacks_detail: np.ndarray) -> np.ndarray:
    """Where even the coarse structure is gone, clouds of stain remain. Colloid and opaque ink are flat."""
    smooth = wider_than(lacks_detail, _NARROWEST_CLOUD_UM)
    if not smooth.any():
        return smooth
    near, far = (cv2.boxFilter(grey, cv2.CV_32F, (side, side)) for side in _CLOUD_WINDOWS_PX)
    away_from_edges = cv2.erode(smooth, square(_CLOUD_WINDOWS_PX[1])) > 0
    clouds = np.abs(near - far) * away_from_edges
    window = (coarse_px(_NARROWEST_CLOUD_UM),) * 2
    return smooth & over(cv2.blur(clouds, window), _LEAST_CLOUDINESS)
