"""Find the pigment that can be told from DAB for sure: carbon, and separate brown grains.

Images are uint8 levels, which are hundredths of optical density. Masks are uint8, 0 or 1.
"""

import cv2
import numpy as np

_BLACK = 60  # in every channel
_BLACK_SPREAD = 0.2  # how much the channels of carbon differ, as a share of the densest
_FRINGE_UM = 2
_BROWN_FRINGE = 0.06  # warmth, as in stains.py. DAB can be black too, but it fades to brown, and carbon to grey
_PURPLE_BODY = 1.12  # green's density over the others'. DAB on dark haematoxylin is nearly black, but has about 1.25
# Where DAB is nearly black over this share of the black area, a solid black spot is a nucleus whatever its fringe.
_NEAR_BLACK_DAB, _NEAR_BLACK_SHARE = 130, 0.1

_GRAIN_UM = 4.5  # a grain is no longer than this, unlike a membrane or a nucleus
_GRAIN_LEVEL = 40
_BETWEEN_GRAINS = 20  # grainy DAB lies on a ground that is browner than this, and so makes one large spot
_DEPOSIT_UM, _DEPOSIT_SHARE = 11, 0.05  # a deposit is a square of a cell's width with this share of grains
# Membranes can be dotted too, but DAB then tints the tissue around them. Near a deposit, this share at most is tinted.
_AROUND_UM, _MOST_TINTED, _TINT = 31, 0.3, 6
_PIGMENT_MARGIN_UM = 4


def pigment_masks(
    densities: np.ndarray, dab: np.ndarray, mpp: float, fine_dab: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Carbon, and deposits of brown grains, each with a margin. `fine_dab` is `dab` at a finer resolution."""
    brown = _brown_deposits(fine_dab, mpp * len(dab) / len(fine_dab), dab.shape, mpp)
    margin = _square(2 * _PIGMENT_MARGIN_UM, mpp)
    return cv2.dilate(_carbon(densities, mpp), margin), cv2.dilate(brown, margin)


def _square(side_um: float, mpp: float) -> np.ndarray:
    side = round(side_um / mpp) | 1
    return np.ones((side, side), np.uint8)


def _carbon(densities: np.ndarray, mpp: float) -> np.ndarray:
    """Black spots, but for those that look like very dark DAB."""
    red, green, blue = cv2.split(densities)
    least = cv2.min(cv2.min(red, green), blue)
    is_dark = least >= _BLACK
    if not is_dark.any():
        return is_dark.view(np.uint8)
    most = cv2.max(cv2.max(red, green), blue)
    is_black = is_dark & (most - least <= cv2.convertScaleAbs(most, alpha=_BLACK_SPREAD))
    count, spots = cv2.connectedComponents(cv2.dilate(is_black.view(np.uint8), _square(2 * _FRINGE_UM, mpp)))
    fringe_red, fringe_green, fringe_blue = _sums_by_spot(densities, spots * ~is_dark, count)
    has_grey_fringe = fringe_blue - fringe_red <= _BROWN_FRINGE * (fringe_red + fringe_green + fringe_blue)
    body_red, body_green, body_blue = _sums_by_spot(densities, spots * is_dark, count)
    has_grey_body = body_green <= _PURPLE_BODY * (body_red + body_blue) / 2
    is_carbon = has_grey_fringe & has_grey_body
    is_near_black_dab = (blue >= _NEAR_BLACK_DAB) & (blue > red) & ~is_black
    if np.count_nonzero(is_near_black_dab) >= _NEAR_BLACK_SHARE * np.count_nonzero(is_black):
        is_solid = cv2.erode(is_dark.view(np.uint8), _square(_GRAIN_UM, mpp)).view(bool)
        is_carbon[spots[is_solid]] = False
    is_black[is_black] = is_carbon[spots[is_black]]
    return is_black.view(np.uint8)


def _sums_by_spot(densities: np.ndarray, spots: np.ndarray, count: int) -> list[np.ndarray]:
    """For each channel. `spots` numbers them from 1."""
    pixels = np.flatnonzero(spots)
    return [np.bincount(spots.ravel()[pixels], channel, count) for channel in densities.reshape(-1, 3)[pixels].T]


def _in_short_spots(mask: np.ndarray, longest_px: float) -> np.ndarray:
    """Of a boolean mask, the spots that are neither wider nor higher than that."""
    # OpenCV's own statistics of spots would take three times as long, since they visit the background too.
    count, labels = cv2.connectedComponents(mask.view(np.uint8))
    pixels = np.flatnonzero(mask)
    spots = labels.ravel()[pixels].astype(np.intp)
    is_short = np.ones(count, bool)
    for places in np.divmod(pixels, mask.shape[1]):
        first = np.full(count, mask.size)
        np.minimum.at(first, spots, places)
        is_short[spots[places - first[spots] + 1 > longest_px]] = False
    short = np.zeros(mask.shape, bool)
    short.ravel()[pixels[is_short[spots]]] = True
    return short


def _brown_deposits(dab: np.ndarray, dab_mpp: float, shape: tuple[int, ...], mpp: float) -> np.ndarray:
    """As a mask of `shape`, at `mpp`."""
    is_grain = _in_short_spots(dab >= _BETWEEN_GRAINS, _GRAIN_UM / dab_mpp) & (dab >= _GRAIN_LEVEL)

    def share_nearby(mask: np.ndarray, side_um: float) -> np.ndarray:
        shrunk = cv2.resize(mask.view(np.uint8) * np.uint8(255), shape[::-1], interpolation=cv2.INTER_AREA)
        return cv2.blur(shrunk, _square(side_um, mpp).shape) / np.float32(255)

    is_deposit = share_nearby(is_grain, _DEPOSIT_UM) >= _DEPOSIT_SHARE
    is_alone = share_nearby(dab >= _TINT, _AROUND_UM) <= _MOST_TINTED
    return (is_deposit & is_alone).view(np.uint8)
