"""Find the whole cores that were punched at another diameter than most. Points are (x, y) in overview pixels."""

import cv2
import numpy as np

from raypath.tma.foreground import Foreground
from raypath.tma.pieces import examine

_SAME_SIZE = np.log(1.18)  # the nearest punches, 1.5 and 2 mm, differ by 1.33
_FURTHEST_SIZE = np.log(3.6)  # 0.6 mm beside 2 mm
# The share of its enclosing circle that a core fills. Four cores that touch fill 0.73 of theirs.
_BITTEN, _ROUND, _PLAINLY_ROUND = 0.55, 0.78, 0.85
_FEWEST = 3  # fewer round pieces of one size may be chance
_PLAINLY_LARGER = 1.4  # no section spreads so far, and no remnant is as large
_OTHER_PITCH = 1.25  # the ratio at which the lines of two arrays no longer continue each other
_SMALLEST_ARRAY = 4  # cores


def find_other_sizes(foreground: Foreground, radius_px: float, pale: float) -> tuple[np.ndarray, np.ndarray]:
    """The centres and radii of round, stained pieces that share a size other than `radius_px`, or are far larger.

    `pale` is the darkness of the slide's paler cores.
    """
    found = []
    for outline in cv2.findContours(foreground.mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        area = -cv2.contourArea(outline, oriented=True)  # negative for a hole
        radius = np.sqrt(max(area, 0) / np.pi)
        if radius < 3 or not _SAME_SIZE < abs(np.log(radius / radius_px)) < _FURTHEST_SIZE:
            continue
        centre, enclosing = cv2.minEnclosingCircle(outline)
        roundness = (radius / enclosing) ** 2
        if radius > radius_px and roundness < _PLAINLY_ROUND:  # a fringe of debris widens only the enclosing circle
            middle, inscribed = _inscribed_circle(outline)
            if inscribed / radius > radius / enclosing:
                centre, roundness = middle, (inscribed / radius) ** 2
        # What is larger than a core and not round is more likely several that touch.
        if roundness < (_BITTEN if radius < radius_px else _ROUND):
            continue
        piece = examine(foreground, foreground.mask, np.array(centre), radius)
        if piece.stained and piece.ink < 0.5 and piece.cover > 0.6 and piece.darkness > 0.7 * pale:
            found.append((*centre, radius, enclosing, roundness))
    pieces = np.reshape(found, (-1, 5))
    centres, (radii, spans, roundness) = pieces[:, :2], pieces[:, 2:].T
    is_round = roundness >= _ROUND
    # A core that is squeezed keeps its area, and one that is bitten keeps its span.
    same_area, same_span = (abs(np.log(own[:, None] / radii)) < _SAME_SIZE / 2 for own in (radii, spans))
    alike = (same_area | (same_span & ~is_round[:, None])) & is_round
    needs_no_company = (radii > _PLAINLY_LARGER * radius_px) & (roundness >= _PLAINLY_ROUND)
    kept = (alike.sum(axis=1) >= _FEWEST) | needs_no_company
    return centres[kept], np.array([np.median(radii[same]) for same in alike[kept]])


def _inscribed_circle(outline: np.ndarray) -> tuple[tuple[float, float], float]:
    left, top, width, height = cv2.boundingRect(outline)
    filled = cv2.fillPoly(np.zeros((height + 2, width + 2), np.uint8), [outline], 1, offset=(1 - left, 1 - top))
    _, depth, _, (x, y) = cv2.minMaxLoc(cv2.distanceTransform(filled, cv2.DIST_L2, cv2.DIST_MASK_5))
    return (x + left - 1, y + top - 1), depth - 1


def have_two_pitches(centres: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether the cores of each size keep a distance of their own, so that no one grid numbers them all.

    `sizes` are multiples of the usual diameter.
    """
    groups = [group for group in (sizes < 1, sizes == 1, sizes > 1) if group.sum() >= _SMALLEST_ARRAY]
    if len(groups) < 2:
        return False
    spots = centres @ np.array([1, 1j])
    to_neighbour = np.partition(abs(spots - spots[:, None]), 1, axis=1)[:, 1]
    pitches = [np.median(to_neighbour[group]) for group in groups]
    return bool(max(pitches) > _OTHER_PITCH * min(pitches))
