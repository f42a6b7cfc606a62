"""Search an overview for cores: first anywhere, then where the grid expects one.

Points are (x, y) in pixels of the overview, with pixel centres at integers.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from raypath.errors import SlideError
from raypath.tma.discs import estimate_radius, find_discs
from raypath.tma.foreground import Foreground, find_foreground
from raypath.tma.pieces import examine, is_core, is_remnant, locate

MAX_CORES = 3000
_DIAMETER_TOLERANCE = 1.3  # punches in use differ by more: 0.6, 1.0, 1.5 and 2.0 mm
_WHOLE = 0.6  # the match of a core that is mostly there


@dataclass(frozen=True)
class Survey:
    """The cores that need no grid to be believed."""

    foreground: Foreground
    radius_px: float
    points: np.ndarray
    match: np.ndarray

    def whole_among(self, points: np.ndarray) -> np.ndarray:
        """Those of `points` that are the centre of a core that is mostly there."""
        return points[(points[:, None] == self.points[self.match > _WHOLE]).all(axis=2).any(axis=1)]


def survey_slide(image: np.ndarray, mpp: float, diameter_mm: float | None) -> Survey:
    """Measure the cores and find the plain ones. Raises SlideError if there is no array, or it has another diameter."""
    foreground = find_foreground(image, mpp)
    radius_px = estimate_radius(foreground.mask, mpp)
    if radius_px is None:
        raise _no_array("it has no two round pieces of tissue of one size, between 0.3 and 5 mm across")
    points, match = find_discs(foreground.mask, radius_px)
    if len(points) > MAX_CORES:
        raise _no_array(f"it has {len(points)} pieces of tissue, and the limit is {MAX_CORES} cores")
    pieces = [examine(foreground, foreground.mask, point, radius_px) for point in points]
    sure = np.array([is_core(piece, score) for piece, score in zip(pieces, match, strict=True)], bool)
    inky = np.array([piece.ink > 0.5 for piece in pieces], bool)
    if inky[sure].sum() < 0.25 * sure.sum():  # otherwise that colour is the stain
        sure &= ~inky
    points, match = points[sure], match[sure]

    tissue_px = cv2.countNonZero(foreground.mask)
    share = 1 - cv2.countNonZero(_without(foreground.mask, points[match > _WHOLE], radius_px)) / tissue_px
    if np.count_nonzero(match > _WHOLE) < 2 or share < 0.25:
        raise _no_array(f"only {share:.0%} of its tissue lies in round pieces of one size")
    measured_mm = 2 * radius_px * mpp / 1000
    if diameter_mm is not None and not 1 / _DIAMETER_TOLERANCE < diameter_mm / measured_mm < _DIAMETER_TOLERANCE:
        raise SlideError(
            f"The cores are about {measured_mm:.1f} mm across, not the {diameter_mm:g} mm declared. Correct or leave "
            "out --core-diameter-mm, or check the slide's resolution."
        )
    return Survey(foreground, radius_px, points, match)


def look_again(
    survey: Survey, taken: np.ndarray, expected: np.ndarray, pitch_px: float, least_stained: float = 0.0
) -> dict[int, np.ndarray]:
    """The centres of faint and partial cores near the `expected` points, by index, in tissue that no core has taken.

    With `least_stained`, for places that may be outside the array, stained tissue must cover that share of the disc.
    """
    radius_px = survey.radius_px
    mask = _without(survey.foreground.mask, taken, radius_px)
    reach_px = min((0.25 if least_stained else 0.4) * pitch_px, 1.2 * radius_px)
    offers = []
    for index, point in enumerate(expected):
        centre = locate(mask, point, radius_px, reach_px)
        if centre is not None:
            offers.append((-examine(survey.foreground, mask, centre, radius_px).cover, index, centre))
    found = {}
    # Where two places reach for one fragment, the one that holds more of it wins.
    for _, index, centre in sorted(offers, key=lambda offer: offer[:2]):
        piece = examine(survey.foreground, mask, centre, radius_px)
        if is_remnant(piece) and (not least_stained or (piece.stained and piece.cover > least_stained)):
            found[index] = centre
            _erase(mask, centre, radius_px)
    return found


def _without(mask: np.ndarray, centres: np.ndarray, radius_px: float) -> np.ndarray:
    rest = mask.copy()
    for centre in centres:
        _erase(rest, centre, radius_px)
    return rest


def _erase(mask: np.ndarray, centre: np.ndarray, radius_px: float) -> None:
    cv2.circle(mask, (round(centre[0]), round(centre[1])), round(1.2 * radius_px), 0, cv2.FILLED)


def _no_array(cause: str) -> SlideError:
    return SlideError(
        f"This is not a tissue microarray: {cause}. Check the slide's resolution; for a whole section use "
        "`raypath run tile`, and for images of single cores --precut."
    )
