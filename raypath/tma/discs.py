"""Find round pieces of tissue, and their common size, in a foreground mask.

Points are (x, y) in pixels of the mask, with pixel centres at integers.
"""

from functools import lru_cache

import cv2
import numpy as np

_MIN_RADIUS_UM = 140.0  # the narrowest punch is 0.3 mm
_MAX_RADIUS_UM = 2600.0
_MAX_VOTERS = 1500  # the largest pieces are enough to settle the radius
_FILTER_RADIUS_PX = 8.0  # the matched filter runs on a mask shrunk until cores are this small
_TURN = np.exp(2j * np.pi * np.arange(48) / 48)


@lru_cache(maxsize=16)
def disc(radius_px: float) -> np.ndarray:
    """A float32 disc with a soft rim, in the middle of a square with odd sides. It is shared: do not write to it."""
    offsets = np.arange(-int(radius_px + 1), int(radius_px + 1) + 1)
    return np.clip(radius_px + 0.5 - np.hypot(offsets[:, None], offsets), 0, 1).astype(np.float32)


def window(array: np.ndarray, centre: np.ndarray, reach_px: int) -> np.ndarray:
    """A copy of the square of side 2 * `reach_px` + 1 around the pixel nearest to `centre`, zero beyond the edges."""
    x, y = (round(float(value)) - reach_px for value in centre)
    side = 2 * reach_px + 1
    square = np.zeros((side, side, *array.shape[2:]), array.dtype)
    part = array[max(y, 0) : max(y + side, 0), max(x, 0) : max(x + side, 0)]
    square[max(-y, 0) : max(-y, 0) + part.shape[0], max(-x, 0) : max(-x, 0) + part.shape[1]] = part
    return square


def estimate_radius(mask: np.ndarray, darkness: np.ndarray, mpp: float) -> float | None:
    """The radius in pixels that most of the round tissue has, or None where fewer than two pieces share one.

    Each piece is measured by the largest circle inside it, which a touching neighbour does not enlarge.
    """
    solid = _fill_round_pieces(mask, mpp)
    depth = cv2.distanceTransform(np.pad(solid, 1), cv2.DIST_L2, cv2.DIST_MASK_5)[1:-1, 1:-1]
    smallest_px = max(2.0, _MIN_RADIUS_UM / mpp)
    y, x = _peaks(depth, 2 * int(smallest_px) + 1, smallest_px)
    radii = depth[y, x]
    rim = (x + 1j * y)[:, None] + (1.2 * radii[:, None] + 1) * _TURN
    on_tissue = np.pad(solid, 1)[
        np.clip(np.rint(rim.imag).astype(int) + 1, 0, solid.shape[0] + 1),
        np.clip(np.rint(rim.real).astype(int) + 1, 0, solid.shape[1] + 1),
    ]
    # Just outside a core that touches four others, half of the way round is glass. In a strip, it is a third.
    free = (on_tissue.mean(axis=1) < 0.55) & (radii * mpp < _MAX_RADIUS_UM)
    points, radii = np.column_stack([x, y])[free], radii[free]
    kept = _keep_apart(points, 1.5 * radii, np.empty((0, 2)))[:_MAX_VOTERS]
    points, radii = points[kept], radii[kept]
    alike = abs(np.log(radii[:, None] / radii)) < 0.15
    if len(radii) < 2 or alike.sum(axis=1).max() < 2:
        return None
    # Weighing by stain outvotes specks and shadows; leaving out the heaviest vote keeps one blot from winning.
    stain = [window(darkness, point, int(0.7 * radius)).sum() for point, radius in zip(points, radii, strict=True)]
    votes = alike * np.maximum(stain, 1)
    best = np.argmax(votes.sum(axis=1) - votes.max(axis=1))
    near = radii[abs(np.log(radii / radii[best])) < 0.25]
    # Damage only ever makes the inner circle smaller. Depth is counted to the middle of the first pixel of glass.
    return float(np.quantile(near, 0.7)) - 0.5


def find_discs(mask: np.ndarray, radius_px: float) -> tuple[np.ndarray, np.ndarray]:
    """The centres of core-sized pieces, and how well each matches a full disc with glass around it, from 0 to 1.

    The best matches claim their tissue first, so that a fragment is not pulled towards a whole neighbour.
    """
    shrink = max(1.0, radius_px / _FILTER_RADIUS_PX)
    radius = radius_px / shrink
    small = cv2.resize(mask * np.uint8(255), None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA)
    left, top, width, height = cv2.boundingRect(small)
    margin = int(2 * radius)
    small = np.pad(small[top : top + height, left : left + width], margin)
    small = cv2.morphologyEx(small, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)).astype(np.float32) / 255
    outer = disc(1.35 * radius)
    inner, gap = (window(disc(r), np.full(2, int(r + 1)), len(outer) // 2) for r in (radius, 1.1 * radius))
    kernel = inner / inner.sum() - 0.7 * (outer - gap) / (outer - gap).sum()

    points, scores = np.empty((0, 2)), np.empty(0)
    for floor in (0.6, 0.4):
        match = cv2.GaussianBlur(cv2.filter2D(small, -1, kernel, borderType=cv2.BORDER_CONSTANT), (3, 3), 0)
        y, x = _peaks(match, 5, floor)
        found = np.column_stack([x, y])
        kept = _keep_apart(found, np.full(len(found), 1.5 * radius), points)
        for point in found[kept]:
            cv2.circle(small, point.tolist(), round(1.15 * radius), 0, cv2.FILLED)
        points = np.vstack([points, found[kept] + _peak_offsets(match, x[kept], y[kept])])
        scores = np.append(scores, match[y, x][kept])
    return (points + np.array([left, top]) - margin + 0.5) * shrink - 0.5, scores


def _fill_round_pieces(mask: np.ndarray, mpp: float) -> np.ndarray:
    """Mend cracks, and fill holes and bites in pieces that are round overall. Gaps between touching cores stay open."""
    solid = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    for outline in cv2.findContours(solid, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if len(outline) < 8:
            continue
        radius_px = cv2.minEnclosingCircle(outline)[1]
        if not _MIN_RADIUS_UM < radius_px * mpp < _MAX_RADIUS_UM:
            continue
        hull = cv2.convexHull(outline)
        # Four touching cores have a round hull too, but their outline has deep notches.
        if cv2.contourArea(hull) > 0.88 * np.pi * radius_px**2 or cv2.contourArea(outline) > 0.8 * np.pi * radius_px**2:
            cv2.fillConvexPoly(solid, hull, 1)
    return solid


def _peaks(surface: np.ndarray, side_px: int, floor: float) -> tuple[np.ndarray, np.ndarray]:
    """Rows and columns of the local maxima above `floor`, highest first."""
    highest = cv2.dilate(surface, np.ones((side_px, side_px), np.uint8))
    y, x = np.divmod(np.flatnonzero((surface >= highest) & (surface > floor)), surface.shape[1])
    order = np.argsort(-surface[y, x], kind="stable")
    return y[order], x[order]


def _peak_offsets(surface: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Where a parabola through each peak and its neighbours has its top."""
    padded = np.pad(surface, 1, mode="edge")
    before = np.column_stack([padded[y + 1, x], padded[y, x + 1]])
    after = np.column_stack([padded[y + 1, x + 2], padded[y + 2, x + 1]])
    return (after - before) / np.maximum(2 * (2 * surface[y, x][:, None] - before - after), 1e-6)


def _keep_apart(points: np.ndarray, reach: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Indices of the points, best first, that lie beyond the reach of every better one and of those already taken."""
    spots = points @ np.array([1, 1j])
    alive = np.ones(len(spots), bool)
    for spot in taken @ np.array([1, 1j]):
        alive &= abs(spots - spot) >= reach
    kept = []
    for index in range(len(spots)):
        if alive[index]:
            kept.append(index)
            alive &= abs(spots - spots[index]) >= reach[index]
    return np.array(kept, int)
