"""Find a stained edge: DAB along the rim of the tissue, where reagents pool and the section lifts.

Images are uint8 levels, which are hundredths of optical density. Masks are uint8, 0 or 1.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

_EDGE_MPP = 4.0
_GAP_UM = 40  # narrower gaps in the tissue make no edge
_BAND_UM = 8
_DEEPEST_BAND = 255
_OUTER_BANDS = 3  # an edge's stain is darkest in one of these
# Stain that goes deeper than this may be a lesion: so many bands, or this share of the way to the core's middle.
_SHALLOW_BANDS, _SHALLOW_SHARE = 13, 0.33
_MIDDLE_FROM = 0.6  # of the way to the core's middle
_EDGE_RATIO, _EDGE_EXCESS = 1.6, 4  # a stained edge has more DAB than the tissue under it, times one plus the other
_FADED = 0.1  # of its excess
_WASH_UM = 12  # a marker leaves a nucleus or some stroma unstained in a square of this width, and a wash does not
_SECTORS = 36  # each has 50 µm of the rim of a 0.6 mm core
_SHORTEST_STRETCH = 3  # sectors
_ALL_ROUND = 0.8  # of the sectors
_DARKEST_PERCENT = 5  # of the core's middle. A wash that is no darker than this is the marker's own pattern


@dataclass(frozen=True)
class Edge:
    sure: np.ndarray  # a mask of what is to be left out
    doubtful: np.ndarray  # and of what may as well be a lesion at the rim


def stained_edge(tissue: np.ndarray, dab: np.ndarray, mpp: float) -> Edge:
    """The stained parts of the tissue's rim, as deep as their stain goes."""
    size = [max(1, round(side * mpp / _EDGE_MPP)) for side in tissue.shape[::-1]]
    coarse_tissue = cv2.resize(tissue, size, interpolation=cv2.INTER_NEAREST)
    bands = _depth_bands(coarse_tissue)
    shallow = min(_SHALLOW_BANDS, round(_SHALLOW_SHARE * (int(bands.max()) + 1)))
    if shallow <= _OUTER_BANDS:
        return Edge(np.zeros_like(tissue), np.zeros_like(tissue))
    is_tissue = coarse_tissue > 0
    coarse_dab = cv2.resize(dab, size, interpolation=cv2.INTER_AREA)

    profile = _mean_by(bands[is_tissue], coarse_dab[is_tissue], 2 * shallow)
    whole_depth = _stained_bands(profile[: shallow + 1], profile[shallow : 2 * shallow].max())

    sectors = _sectors(is_tissue)
    depths = _washed_bands(is_tissue, coarse_dab, bands, sectors)
    is_all_round = np.mean(depths > 0) >= _ALL_ROUND
    sure_depths = depths if is_all_round else _of_long_stretches(depths * (depths <= shallow))
    sure = bands < np.maximum(_widened(sure_depths), whole_depth)[sectors]
    doubtful = (bands < _widened(_of_long_stretches(depths))[sectors]) & ~sure
    return Edge(*(_enlarged(mask, tissue.shape) for mask in (sure, doubtful)))


def _stained_bands(profile: np.ndarray, inner: float) -> int:
    """How many bands are stained. 0 unless the outer ones are clearly darker than `inner`, and the stain fades."""
    darkest = int(profile[:_OUTER_BANDS].argmax())
    if profile[darkest] <= _EDGE_RATIO * inner + _EDGE_EXCESS:
        return 0
    has_faded = profile[darkest:] - inner < _FADED * (profile[darkest] - inner)
    return darkest + int(has_faded.argmax()) + 1 if has_faded.any() else len(profile)


def _washed_bands(is_tissue: np.ndarray, dab: np.ndarray, bands: np.ndarray, sectors: np.ndarray) -> np.ndarray:
    """For each sector, how many bands lie under DAB that spares nothing."""
    is_inside = is_tissue & cv2.erode(is_tissue.view(np.uint8), None).view(bool)  # type: ignore[call-overload]
    wash = cv2.erode(np.where(is_inside, dab, np.uint8(255)), _square(_WASH_UM))
    middle = round(_MIDDLE_FROM * int(bands.max()))
    is_middle, is_rim = is_inside & (bands >= middle), is_inside & (bands < middle)
    if not is_middle.any():
        return np.zeros(_SECTORS, int)
    inner = np.percentile(wash[is_middle], 100 - _DARKEST_PERCENT)
    profiles = _mean_by(sectors[is_rim] * middle + bands[is_rim], wash[is_rim], _SECTORS * middle)
    return np.array([_stained_bands(profile, inner) for profile in profiles.reshape(_SECTORS, middle)])


def _mean_by(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(groups, values, count) / np.bincount(groups, minlength=count).clip(1)


def _of_long_stretches(depths: np.ndarray) -> np.ndarray:
    return depths * ndimage.grey_opening(depths > 0, _SHORTEST_STRETCH, mode="wrap")


def _widened(depths: np.ndarray) -> np.ndarray:
    """By a sector on each side, in which a stretch ends."""
    return ndimage.maximum_filter1d(depths, 3, mode="wrap")


def _sectors(is_tissue: np.ndarray) -> np.ndarray:
    """The number of each pixel's sector, around the middle of the tissue."""
    rows, columns = np.mgrid[: is_tissue.shape[0], : is_tissue.shape[1]]
    angles = np.arctan2(rows - rows[is_tissue].mean(), columns - columns[is_tissue].mean())
    return np.floor(angles * (_SECTORS / (2 * np.pi))).astype(int) % _SECTORS


def _depth_bands(tissue: np.ndarray) -> np.ndarray:
    """How many bands deep each pixel lies under the tissue's outline. A field cut out of the tissue has no depth."""
    border = np.concatenate([tissue[0], tissue[-1], tissue[:, 0], tissue[:, -1]])
    if border.mean() > 0.5:
        return np.zeros_like(tissue)
    gap = _square(_GAP_UM)
    margin = len(gap)  # so that closing does not join the tissue to the image's border
    solid = cv2.morphologyEx(np.pad(tissue, margin), cv2.MORPH_CLOSE, gap)[margin:-margin, margin:-margin].copy()
    outlines, _ = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(solid, outlines, -1, 1, cv2.FILLED)
    # OpenCV measures to the nearest zero, so the image's own border is no edge.
    depth_um = cv2.distanceTransform(solid, cv2.DIST_L2, cv2.DIST_MASK_5) * _EDGE_MPP
    return (depth_um / _BAND_UM).clip(0, _DEEPEST_BAND).astype(np.uint8)


def _square(side_um: float) -> np.ndarray:
    side = round(side_um / _EDGE_MPP) | 1
    return np.ones((side, side), np.uint8)


def _enlarged(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.resize(mask.view(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST)
