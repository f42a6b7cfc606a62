"""Where a core should be in its image, and where its tissue has been lost."""

import cv2
import numpy as np

from raypath.extract.quality.view import View, coarse_px, square, wider_than

_SPECK_UM = 40
_FIELD_COVER = 0.5  # of an image's border. Tissue along more of it was cut square, and shows no core's rim
_SMALLEST_PIECE = 0.05  # of the largest: anything smaller beside a core is debris
_CENTRAL = 0.4  # of the image's side: a piece whose centre is further from the middle belongs to a neighbour
_SURE_RADIUS = 0.92  # cores are a little oval and off centre, so glass beyond this is no loss
_WIDEST_LUMEN_UM = 88  # narrower glass is a lumen, a fat cell or a cleft

Circle = tuple[tuple[float, float], float]  # centre and radius, in coarse pixels


def centred_circle(view: View, diameter_px: float) -> Circle:
    height, width = view.covered.shape
    return ((width - 1) / 2, (height - 1) / 2), diameter_px / 2


def enclosing_circle(tissue: np.ndarray) -> Circle | None:
    """The rim of the core in a precut image. None if the image is a field of tissue, or is blank."""
    border = np.concatenate([tissue[0], tissue[-1], tissue[:, 0], tissue[:, -1]])
    if np.count_nonzero(border) > _FIELD_COVER * len(border):
        return None
    joined = cv2.morphologyEx(tissue, cv2.MORPH_CLOSE, square(3))
    pieces, _ = cv2.findContours(wider_than(joined, _SPECK_UM), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    size = np.array(tissue.shape[::-1])
    central = [piece for piece in pieces if np.hypot(*(piece.mean(axis=(0, 1)) / size - 0.5)) < _CENTRAL]
    if not central:
        return None
    areas = [cv2.contourArea(piece) for piece in central]
    large = [piece for piece, area in zip(central, areas, strict=True) if area >= _SMALLEST_PIECE * max(areas)]
    (x, y), radius = cv2.minEnclosingCircle(np.concatenate(large))
    return (x, y), radius


def core_mask(view: View, rim: Circle | None, share_of_radius: float = 1) -> np.ndarray:
    """With no rim, the whole image."""
    if rim is None:
        return np.full_like(view.covered, 255)
    (x, y), radius = rim
    return cv2.circle(np.zeros_like(view.covered), (round(x), round(y)), round(share_of_radius * radius), 255, -1)


def lost_mask(view: View, rim: Circle | None) -> np.ndarray:
    """Wide stretches of bare glass within the rim."""
    bare: np.ndarray = cv2.medianBlur(~view.covered, 3)  # less dust
    wide = wider_than(bare & core_mask(view, rim, _SURE_RADIUS), _WIDEST_LUMEN_UM)
    return bare & cv2.dilate(wide, square(coarse_px(_WIDEST_LUMEN_UM)))
