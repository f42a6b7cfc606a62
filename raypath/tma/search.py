"""Search an overview for cores: first anywhere, then where the grid expects one.

Points are (x, y) in pixels of the overview, with pixel centres at integers.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from raypath.errors import SlideError
from raypath.tma.discs import estimate_radius, find_discs, window
from raypath.tma.foreground import Foreground, find_foreground, find_specks
from raypath.tma.pieces import Piece, examine, locate, tissue_fraction
from raypath.tma.sizes import find_other_sizes
from raypath.tma.staggered import staggered_places

MAX_CORES = 3000
_SHARP = 0.98
_CORE_REACH = 1.2  # in radii: tissue this near to a core's centre is that core's
_FRINGE_REACH = 1.5  # and this far its torn edge may stick out
_DIAMETER_TOLERANCE = 1.4  # sections spread and shrink by less; 0.6, 1.0 and 1.5 mm punches differ by more


@dataclass(frozen=True)
class Survey:
    """The whole cores of a slide, which need no grid to be believed."""

    foreground: Foreground
    specks: np.ndarray
    radius_px: float
    points: np.ndarray
    focus: float  # tissue on this scan is sharper than this
    pale: float  # the darkness of the paler cores
    grey_cores: bool  # the stain is so weak that grey does not mean dirt
    inky_cores: bool  # the stain has the colour of a marker
    other_sizes: dict[tuple[float, ...], float]  # the radii of the points whose cores are not of `radius_px`
    ink_dots: int  # round marks that were left out

    def is_remnant(self, piece: Piece, litter: float, *, in_array: bool) -> bool:
        """Whether a piece is what is left of a core, on glass of which specks cover the share `litter`.

        It takes more evidence outside the array, where there need be no core.
        """
        if piece.ink > (0.5 if in_array else 0.1) and not self.inky_cores:
            return False
        if not piece.could_be_tissue(self.focus):  # unless it is a whole core under a shadow
            return in_array and piece.cover > 0.9 and piece.through < 0.5 and (piece.stained or self.grey_cores)
        if piece.vivid:
            least = 0.04 if in_array else 0.08
        elif piece.stained:
            least = 0.06 if in_array else 0.25
        elif in_array:
            least = 0.1 if self.grey_cores else 0.5
        else:
            return False
        # The search picks the most littered disc within reach, which holds several times the average.
        return piece.cover > min(0.6, least + 8 * litter)

    def opens_line(self, centre: np.ndarray, places: int) -> bool:
        """Whether a remnant beyond the edge is proof of one more line, of so many places.

        A false line renumbers the others, and the longer it is, the likelier that debris lies on it.
        """
        piece = examine(self.foreground, self.foreground.mask, centre, self.radius_px)
        rest = _without(self.foreground.mask, np.vstack([self.points, centre]), _CORE_REACH * self.radius_px)
        alone = tissue_fraction(rest, centre, _FRINGE_REACH * self.radius_px) < 0.02
        return piece.cover > min(0.3, 0.06 * places) and (piece.vivid or (alone and piece.darkness >= self.pale))


def survey_slide(image: np.ndarray, mpp: float, diameter_mm: float | None) -> Survey:
    """Measure the cores and find the plain ones. Raises SlideError if there is no array, or it has another diameter."""
    foreground = find_foreground(image, mpp)
    radius_px = estimate_radius(foreground.mask, foreground.darkness, mpp)
    if radius_px is None:
        raise _no_array("it has no two round pieces of tissue of one size, between 0.3 and 5 mm across")
    points, match = find_discs(foreground.mask, radius_px)
    if len(points) > MAX_CORES:
        raise _no_array(f"it has {len(points)} pieces of tissue, and the limit is {MAX_CORES} cores")
    pieces = [examine(foreground, foreground.mask, point, radius_px) for point in points]
    focus = _least_sharpness(pieces)
    sure = np.array([piece.could_be_tissue(focus) for piece in pieces], bool)
    if not sure.any():
        raise _no_array("none of the round marks on it looks like tissue")
    ink, tint, darkness = np.array([(piece.ink, piece.tint, piece.darkness) for piece in pieces]).T
    # Cores that touch, or are all fatty, match less well, so the bar is set by the slide's own.
    usual_match = np.quantile(match[sure], 0.6)
    sure &= match > min(0.7, 0.8 * usual_match)
    inky_cores = bool(np.count_nonzero(ink[sure] > 0.5) > max(3, 0.25 * sure.sum()))
    grey_cores = bool(np.quantile(tint[sure], 0.2) < 0.2)
    pale = float(np.quantile(darkness[sure], 0.2))
    ink_dots = 0 if inky_cores else int(np.count_nonzero(sure & (ink > 0.5)))
    sure &= (inky_cores | (ink <= 0.5)) & (grey_cores | (tint > 0.1) | (match > 0.95 * usual_match))
    filled = np.array([tissue_fraction(foreground.mask, point, radius_px) for point in points])
    sure &= filled >= 0.8 * np.median(filled[sure] if sure.any() else filled)  # a clump of dust has holes
    points = points[sure]
    others, radii = find_other_sizes(foreground, radius_px, pale)
    for centre, radius in zip(others, radii, strict=True):
        points = points[np.linalg.norm(points - centre, axis=1) > max(radius, radius_px)]
        # The rim of a larger core must not pass for the remnant of another.
        if radius > radius_px:
            rim_px = 1.1 * radius - radius_px
            middle = np.rint(centre).astype(int).tolist()
            cv2.circle(foreground.mask, middle, round(radius_px + rim_px / 2) + 1, 0, round(rim_px) + 1)
    points = np.vstack([points, others])

    specks = find_specks(_without(foreground.mask, points, _CORE_REACH * radius_px), mpp)
    _check_is_array(foreground, specks, points, radius_px)
    measured_mm = 2 * radius_px * mpp / 1000
    if diameter_mm is not None and not 1 / _DIAMETER_TOLERANCE < diameter_mm / measured_mm < _DIAMETER_TOLERANCE:
        raise SlideError(
            f"The cores are about {measured_mm:.1f} mm across, not the {diameter_mm:g} mm declared. Correct or leave "
            "out --core-diameter-mm, or check the slide's resolution."
        )
    other_sizes = dict(zip(map(tuple, others.tolist()), radii.tolist(), strict=True))
    return Survey(foreground, specks, radius_px, points, focus, pale, grey_cores, inky_cores, other_sizes, ink_dots)


def _least_sharpness(pieces: list[Piece]) -> float:
    """A sharp outline scores about 1 or more. On a soft scan of pale cores, their own sharpness sets a lower bar."""
    pale = [piece.sharpness for piece in pieces if piece.stained and not piece.vivid]
    return min(_SHARP, 0.65 * float(np.median(pale))) if len(pale) > 0.3 * len(pieces) else _SHARP


def _check_is_array(foreground: Foreground, specks: np.ndarray, points: np.ndarray, radius_px: float) -> None:
    rest = _without(foreground.mask, points, 1.1 * radius_px)
    # Weighing by darkness keeps shadows from outvoting a small array.
    in_cores, elsewhere = (
        cv2.mean(foreground.darkness, part)[0] * cv2.countNonZero(part)
        for part in (foreground.mask - rest, rest & ~specks & ~foreground.ink)
    )
    share = in_cores / max(in_cores + elsewhere, 1)
    if share < 0.25:
        raise _no_array(f"only {share:.0%} of its tissue lies in round pieces of one size")
    # Discs fit into a needle biopsy too, but there they overlap or leave tissue between them.
    spots = points @ np.array([1, 1j])
    steps = spots - spots[:, None]
    np.fill_diagonal(steps, np.inf)
    nearest = steps[np.arange(len(spots)), abs(steps).argmin(axis=1)] if len(spots) > 1 else np.zeros(len(spots))
    rest[specks > 0] = 0
    spill = np.array([tissue_fraction(rest, point, 1.5 * radius_px) for point in points])
    round_ones = np.count_nonzero((spill < 0.04) & (abs(nearest) > 1.8 * radius_px))
    if round_ones < max(2, 0.2 * len(points)):
        raise _no_array("too few of its pieces of tissue are round")
    # Four times the angle to the nearest neighbour is the same all over a grid, and random among tissue chips.
    order = abs(np.exp(4j * np.angle(nearest)).mean())
    is_crooked = len(points) >= 6 and order < (0.25 if round_ones > 0.6 * len(points) else 0.6)
    # Scattered pieces form acute triangles too, but they do not keep one distance.
    is_regular = np.quantile(abs(nearest), 0.75) < 1.15 * np.quantile(abs(nearest), 0.25)
    if is_crooked and not (is_regular and staggered_places(points) is not None):
        raise _no_array("its pieces of tissue do not lie in straight rows and columns")


def look_again(
    survey: Survey, taken: np.ndarray, expected: np.ndarray, pitch_px: float, *, in_array: bool
) -> dict[int, np.ndarray]:
    """The centres of faint and partial cores near the `expected` points, by index, in tissue that no core has taken."""
    radius_px = survey.radius_px
    mask = _without(survey.foreground.mask, taken, _CORE_REACH * radius_px)
    reach_px = min((0.45 if in_array else 0.25) * pitch_px, 1.2 * radius_px)
    offers = []
    for index, point in enumerate(expected):
        centre = locate(mask, point, radius_px, reach_px)
        if centre is not None:
            offers.append((-tissue_fraction(mask, centre, radius_px), index, centre))
    if not offers:
        return {}
    clear_of_cores = _without(mask, taken, _FRINGE_REACH * radius_px)
    glass = _without(np.ones_like(mask), np.vstack([taken, *(offer[2] for offer in offers)]), _FRINGE_REACH * radius_px)
    found = {}
    # Where two places reach for one fragment, the one that holds more of it wins.
    for _, index, _ in sorted(offers, key=lambda offer: offer[:2]):
        centre = locate(mask, expected[index], radius_px, reach_px)
        if centre is None:
            continue
        piece = examine(survey.foreground, mask, centre, radius_px)
        if tissue_fraction(clear_of_cores, centre, radius_px) < 0.3 * piece.cover:
            continue  # the torn edge of a neighbour
        nearby, free = (window(array, centre, int(2 * pitch_px)) for array in (survey.specks, glass))
        litter = cv2.countNonZero(nearby & free) / (cv2.countNonZero(free) + np.pi * radius_px**2)
        if survey.is_remnant(piece, litter, in_array=in_array):
            found[index] = centre
            _erase(mask, centre, _CORE_REACH * radius_px)
            _erase(clear_of_cores, centre, _FRINGE_REACH * radius_px)
    return found


def _without(mask: np.ndarray, centres: np.ndarray, radius_px: float) -> np.ndarray:
    rest = mask.copy()
    for centre in centres:
        _erase(rest, centre, radius_px)
    return rest


def _erase(mask: np.ndarray, centre: np.ndarray, radius_px: float) -> None:
    cv2.circle(mask, (round(centre[0]), round(centre[1])), round(radius_px), 0, cv2.FILLED)


def _no_array(cause: str) -> SlideError:
    return SlideError(
        f"This is not a tissue microarray: {cause}. Check the slide's resolution; for a whole section use "
        "`raypath run tile`, and for images of single cores --precut."
    )
