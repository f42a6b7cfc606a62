"""Tissue out of focus: its coarse structure shows, but the fine detail that goes with it does not.

Stain and contrast cancel out of that comparison. Glass, mucus and colloid have neither, and so are never blurred.
"""

import cv2
import numpy as np

from raypath.extract.quality.view import View, coarse_px, halved, laplacian, over, under

_WINDOW_UM = 56  # holds several nuclei
_LEAST_FINE_SHARE = 0.28  # of the coarse detail. Tissue in focus has 0.5 to 1.5
# In grey levels.
_NOISE = 3.5  # the fine detail that a sensor and JPEG leave in a blurred image
_LEAST_STRUCTURE = 2.5
_MOST_STRUCTURE = 60  # or the sharp edge of a lumen in dark tissue would outweigh the detail around it


def blur_mask(view: View) -> np.ndarray:
    window = (coarse_px(_WINDOW_UM),) * 2
    fine = cv2.boxFilter(halved(halved(laplacian(view.grey))), cv2.CV_32F, window)
    structure = np.minimum(laplacian(cv2.cvtColor(view.coarse, cv2.COLOR_RGB2GRAY)), _MOST_STRUCTURE)
    coarse = cv2.boxFilter(structure, cv2.CV_32F, window)
    return under(fine - _LEAST_FINE_SHARE * coarse, _NOISE) & over(coarse, _LEAST_STRUCTURE) & view.covered
