"""Find the whole cores that were punched at another diameter than most. Points are (x, y) in overview pixels."""

import cv2
import numpy as np

from raypath.tma.foreground import Foreground
from raypath.tma.pieces import examine

_SAME_SIZE = np.log(1.18)  # the nearest punches, 1.5 and 2 mm, differ by 1.33
_FURTHEST_SIZE = np.log(3.6)  # 0.6 mm beside 2 mm
_ROUND = 0.78  # the share of its enclosing circle that a whole core fills
_FEWEST = 3  # fewer round pieces of one size may be chance


def find_other_sizes(foreground: Foreground, radius_px: float, pale: float) -> tuple[np.ndarray, np.ndarray]:
    """The centres and radii of round, stained pieces that share a size other than `radius_px`.

    `pale` is the darkness of the slide's paler cores.
    """
    found = []
    for outline in cv2.findContours(foreground.mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        area = -cv2.contourArea(outline, oriented=True)  # negative for a hole
        radius = np.sqrt(max(area, 0) / np.pi)
        if radius < 3 or not _SAME_SIZE < abs(np.log(radius / radius_px)) < _FURTHEST_SIZE:
            continue
        centre, enclosing = cv2.minEnclosingCircle(outline)
        if (radius / enclosing) ** 2 < _ROUND:
            continue
        piece = examine(foreground, foreground.mask, np.array(centre), radius)
        if piece.stained and piece.ink < 0.5 and piece.cover > 0.6 and piece.darkness > 0.7 * pale:
            found.append((*centre, radius))
    circles = np.reshape(found, (-1, 3))
    alike = abs(np.log(circles[:, 2:] / circles[:, 2])) < _SAME_SIZE / 2
    kept = alike.sum(axis=1) >= _FEWEST
    return circles[kept, :2], np.array([np.median(circles[same, 2]) for same in alike[kept]])
