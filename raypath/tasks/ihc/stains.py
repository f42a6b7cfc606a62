"""The white point and the stains of a slide, and each pixel's amount of them (Ruifrok and Johnston 2001)."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np

from raypath.store.markers import dab_levels

Colour = tuple[float, float, float]  # red, green and blue

# Unit vectors of optical density, as in Ruifrok's plugin for ImageJ and in QuPath.
HAEMATOXYLIN: Colour = (0.651, 0.701, 0.290)
DAB: Colour = (0.269, 0.568, 0.778)

# The white point is judged from squares of 8 µm, in which noise and a scanner's sharpening average out.
_WHITE_MPP = 8.0
_BRIGHTEST_PERCENT = 2
_GLASS_NOISE = 4  # grey levels
_USUAL_GLASS = 240.0
_DIMMEST_GLASS = 150
_SATURATED = 254
_GLASS_BESIDE_PADDING = 228, 12  # its least grey level, and the most by which its channels differ
# The difference in optical density between the channels of glass: of any, and of a wide, even stretch of it.
_TINT, _EVEN_TINT = 0.045, 0.1
_WIDE_SHARE = 0.1

# Hues are judged from squares of 2 µm, which is finer than a nucleus and coarser than JPEG's colour.
_HUE_MPP = 2.0
_TISSUE_OD, _CLEAR_HUE_OD, _OPAQUE_OD = 0.12, 0.35, 2.6  # summed over the channels; dark DAB scatters, and looks redder
_FEWEST_PIXELS = 20
_BLUEST_PERCENT = 2
# Warmth is (blue - red) / sum of the optical densities: -0.22 for haematoxylin, 0 for grey and 0.32 for DAB.
_SURELY_HAEMATOXYLIN, _COLDEST_CHROMOGEN = -0.18, -0.08
_WARMEST_HAEMATOXYLIN = -0.11, -0.06  # between these, the bluest tissue is less and less likely to be free of DAB
_WARMER_THAN_STROMA = 0.02, 0.05  # and so it is between these, of which the first is noise
_GREENEST_HAEMATOXYLIN = 0.47  # green's share of its density. More than this is eosin on top
_VISIBLE_CHROMOGEN_OD = 0.15
# Redness is the density that neither stain explains, for each unit of DAB. Scans of DAB have about -0.1, AEC has 0.11
# and Fast Red over 0.4.
_REDDEST_DAB = 0.07  # of a pixel
_REDDISH, _SURELY_RED = 0.04, 0.09  # of a slide
_BEYOND_COUNTERSTAIN_OD, _RIDGE_OD = 0.07, 0.02
# Even a blue pixel has red in it if so much density is unexplained, plus this share of its whole density.
_PURPLE_OD, _PURPLE_SHARE = 0.02, 0.04
_TRACE_SHARE = 0.003  # of the tissue
_EOSIN_SHARE = 0.6  # eosin stains nearly all tissue, and a chromogen only some

_LUMA = (0.299, 0.587, 0.114)  # JPEG's weights of red, green and blue in brightness
_HAEMATOXYLIN_LUMA, _DAB_LUMA = float(np.dot(_LUMA, HAEMATOXYLIN)), float(np.dot(_LUMA, DAB))
# The counterstain of cytoplasm and stroma is what fills a square of 10 µm: 5 pixels, once the image is shrunk.
_GROUND_SHRINK, _WIDER_THAN_NUCLEUS = 4, np.ones((5, 5), np.uint8)
_WIDER_THAN_MEMBRANE = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
_RIM_AS_DAB = 0.12  # JPEG greys the rim of a dark nucleus, and about this much of its haematoxylin is read as DAB
_MOST_RESTORED = 2  # times the DAB that the hue shows
# Sharpening grows with the square of the blur, so that a line 1 µm wide is read at about its true density. The blur is
# the width of a nucleus's edge, which the pixels alone make `_SHARPEST_UM`.
_SHARPEST_UM, _SHARPENING_PER_UM2, _MOST_SHARPENING = 0.8, 2.2, 1.5


class Staining(StrEnum):
    """What a slide is stained with, in words that can follow "looks like"."""

    H_DAB = "haematoxylin and DAB"
    HAEMATOXYLIN = "haematoxylin alone"
    H_AND_E = "H&E"
    RED_CHROMOGEN = "a red chromogen"

    @property
    def can_be_scored(self) -> bool:
        return self in (Staining.H_DAB, Staining.HAEMATOXYLIN)


@dataclass(frozen=True)
class Stains:
    staining: Staining = Staining.H_DAB
    white: Colour = (255.0, 255.0, 255.0)
    haematoxylin: Colour = HAEMATOXYLIN
    dab: Colour = DAB
    has_glass: bool = True  # if not, `white` is assumed
    is_reddish: bool = False  # the chromogen's hue lies between those of DAB and AEC


def find_stains(images: Sequence[np.ndarray], mpp: float) -> Stains:
    """From a few RGB uint8 images of one slide's cores, at `mpp`.

    DAB keeps Ruifrok's vector on every slide, so that a threshold means the same on all, and none is made out of noise.
    Haematoxylin's vector is turned towards DAB's just so far that none of the slide's own is read as DAB.
    """
    white, has_glass = _white_point(_squares(images, mpp, _WHITE_MPP))
    densities = np.log10(white / _squares(images, mpp, _HUE_MPP).clip(1))
    total = densities.sum(axis=1)
    tissue = densities[(total > _TISSUE_OD) & (total < _OPAQUE_OD)]
    own = _own_haematoxylin(tissue)
    haematoxylin, as_dab, _ = _unmixing(HAEMATOXYLIN, DAB) @ own
    turned = haematoxylin * np.array(HAEMATOXYLIN) + max(as_dab, 0) * np.array(DAB)
    redness = _redness(tissue)
    return Stains(
        staining=_staining(tissue, own, redness),
        white=_colour(white),
        haematoxylin=_colour(turned / np.linalg.norm(turned)),
        has_glass=has_glass,
        is_reddish=redness is not None and redness > _REDDISH,
    )


def density_levels(image: np.ndarray, stains: Stains) -> np.ndarray:
    """The optical density of an RGB uint8 image in each channel, as uint8 levels."""
    grey_levels = np.arange(256).clip(1)[:, None]
    return cv2.LUT(image, dab_levels(np.log10(np.array(stains.white) / grey_levels))[None])


def separate(densities: np.ndarray, stains: Stains) -> tuple[np.ndarray, np.ndarray]:
    """The uint8 levels of haematoxylin and of DAB, from `density_levels`."""
    # OpenCV is several times quicker with a square matrix, so the residual is computed too.
    haematoxylin, dab, _ = cv2.split(cv2.transform(densities, _unmixing(stains.haematoxylin, stains.dab)))
    return haematoxylin, dab


def with_fine_detail(
    dab: np.ndarray, haematoxylin: np.ndarray, densities: np.ndarray, blur_um: float, spare_rims: bool
) -> np.ndarray:
    """The levels of DAB outside the nuclei at 0.5 µm/px, with thin lines and grains as dark as they are on the slide.

    JPEG keeps brightness and smears hue, so up to half of a membrane is read as haematoxylin, and more so in a coarser
    scan. So the hue only says where there is DAB, and the brightness says how much. Sharpening then undoes the blur.
    With `spare_rims`, nothing is given back at the edge of a nucleus, where it would pass for a membrane.
    """
    size = dab.shape[::-1]
    shrunk = cv2.resize(haematoxylin, [-(-side // _GROUND_SHRINK) for side in size], interpolation=cv2.INTER_AREA)
    ground = cv2.resize(cv2.morphologyEx(shrunk, cv2.MORPH_OPEN, _WIDER_THAN_NUCLEUS), size)
    if spare_rims:
        nuclei = cv2.morphologyEx(haematoxylin, cv2.MORPH_OPEN, _WIDER_THAN_MEMBRANE)
        ground = cv2.max(ground, cv2.dilate(nuclei, np.ones((3, 3), np.uint8)))
    darkness = cv2.cvtColor(densities, cv2.COLOR_RGB2GRAY)
    by_brightness = cv2.addWeighted(darkness, 1 / _DAB_LUMA, ground, -_HAEMATOXYLIN_LUMA / _DAB_LUMA, 0)
    most_by_hue = cv2.addWeighted(dab, _MOST_RESTORED, haematoxylin, -_MOST_RESTORED * _RIM_AS_DAB, 0)
    restored = cv2.min(by_brightness, most_by_hue)
    sharpening = float(np.clip(_SHARPENING_PER_UM2 * (blur_um**2 - _SHARPEST_UM**2), 0, _MOST_SHARPENING))
    return cv2.addWeighted(restored, 1 + sharpening, cv2.blur(restored, (3, 3)), -sharpening, 0)


def _unmixing(haematoxylin: Colour, dab: Colour) -> np.ndarray:
    """From densities to amounts of the two stains and a residual, which is positive for pink and red."""
    residual = np.cross(dab, haematoxylin)
    return np.linalg.inv(np.array([haematoxylin, dab, residual / np.linalg.norm(residual)]).T)


def _colour(values: np.ndarray) -> Colour:
    red, green, blue = (round(float(value), 3) for value in values)
    return red, green, blue


def _squares(images: Sequence[np.ndarray], mpp: float, side_um: float) -> np.ndarray:
    """The mean colour of each square of all images, in rows."""
    rows = []
    for image in images:
        height, width = image.shape[:2]
        side = max(1, min(round(side_um / mpp), height, width))
        whole = image[: height - height % side, : width - width % side]
        rows.append(cv2.resize(whole, (width // side, height // side), interpolation=cv2.INTER_AREA).reshape(-1, 3))
    return np.concatenate(rows).astype(np.float32)


def _brightest(colours: np.ndarray, percent: float) -> tuple[np.ndarray, float]:
    """The colour at the brightest `percent`, and the share of `colours` that have it."""
    brightness = colours.mean(axis=1)
    top = np.percentile(brightness, 100 - percent, method="higher")
    is_alike = abs(brightness - top) <= _GLASS_NOISE
    return np.median(colours[is_alike], axis=0).clip(1), float(is_alike.mean())


def _white_point(colours: np.ndarray) -> tuple[np.ndarray, bool]:
    """The colour of glass, and whether any was seen."""
    white, share = _brightest(colours, _BRIGHTEST_PERCENT)
    scanned = colours[colours.min(axis=1) < _SATURATED]
    if white.min() >= _SATURATED and len(scanned):
        # Pure white is either glass, or padding beside the true glass.
        next_white, next_share = _brightest(scanned, 100 * _WIDE_SHARE)  # past the squares that are part padding
        least, spread = _GLASS_BESIDE_PADDING
        if next_share >= _WIDE_SHARE and next_white.min() >= least and np.ptp(next_white) <= spread:
            return next_white, True
    tint = np.ptp(np.log10(white))
    if white.max() >= _DIMMEST_GLASS and tint <= (_EVEN_TINT if share >= _WIDE_SHARE else _TINT):
        return white, True
    return np.full(3, max(white.max(), _USUAL_GLASS)), False


def _warmth(densities: np.ndarray) -> np.ndarray:
    return (densities[..., 2] - densities[..., 0]) / densities.sum(axis=-1)


def _own_haematoxylin(tissue: np.ndarray) -> Colour:
    """The hue of the bluest tissue, or Ruifrok's where that cannot be haematoxylin alone."""
    is_clear = tissue.sum(axis=1) > _CLEAR_HUE_OD
    clear, pale = tissue[is_clear], tissue[~is_clear]
    if len(clear) < _FEWEST_PIXELS:
        return HAEMATOXYLIN
    warmth = _warmth(clear)
    bluest = clear[warmth <= np.percentile(warmth, _BLUEST_PERCENT)].mean(axis=0)
    if bluest[1] / bluest.sum() > _GREENEST_HAEMATOXYLIN:
        return HAEMATOXYLIN
    # Trust fades and never jumps, or a trifle would move the scores of a slide that lies at a limit.
    trust = np.interp(_warmth(bluest), _WARMEST_HAEMATOXYLIN, [1, 0])
    if len(pale) >= _FEWEST_PIXELS:  # if the stroma is bluer, every nucleus has some DAB
        over_stroma = _warmth(bluest) - max(np.median(_warmth(pale)), _SURELY_HAEMATOXYLIN)
        trust *= np.interp(over_stroma, _WARMER_THAN_STROMA, [1, 0])
    own = trust * bluest / np.linalg.norm(bluest) + (1 - trust) * np.array(HAEMATOXYLIN)
    return _colour(own / np.linalg.norm(own))


def _redness(tissue: np.ndarray) -> float | None:
    """Of what stains some of the tissue and not the rest. None if nothing does.

    It is a slope in a regression on both stains, so the counterstain's own hue does not count.
    """
    red, green, blue = tissue.T
    tissue = tissue[green > np.minimum(red, blue)]  # green ink is the opposite of red, and would give the same slope
    if len(tissue) < _FEWEST_PIXELS:
        return None
    amounts = tissue @ _unmixing(HAEMATOXYLIN, DAB).T
    haematoxylin, others = amounts[:, :1], amounts[:, 1:]
    # Where all nuclei are alike, the two stains go together. The ridge then gives their hue to the chromogen.
    slopes = haematoxylin.T @ others / (np.sum(haematoxylin**2) + _RIDGE_OD**2 * len(tissue))
    dab, residual = (others - haematoxylin @ slopes).T
    is_chromogen = (dab > 0) & (np.hypot(dab, residual) > _BEYOND_COUNTERSTAIN_OD)
    if np.count_nonzero(is_chromogen) < max(_TRACE_SHARE * len(tissue), _FEWEST_PIXELS):
        return None
    return float(residual @ dab / (dab @ dab))


def _staining(tissue: np.ndarray, haematoxylin: Colour, redness: float | None) -> Staining:
    """By the chromogen's `redness`, and by whether more of the tissue is red or brown."""
    # Haematoxylin varies from core to core, so red is only what neither its usual hue nor the slide's own explains.
    _, dab, residual = _unmixing(haematoxylin, DAB) @ tissue.T
    residual = np.minimum(residual, tissue @ _unmixing(HAEMATOXYLIN, DAB)[2])
    is_warm = _warmth(tissue) > _COLDEST_CHROMOGEN
    is_reddish = residual > _REDDEST_DAB * dab
    is_chromogen = is_warm & (np.hypot(dab, residual) > _VISIBLE_CHROMOGEN_OD)
    is_purple = residual > _PURPLE_OD + _PURPLE_SHARE * tissue.sum(axis=1)
    red = np.count_nonzero(is_reddish & (is_chromogen | is_purple))
    brown = np.count_nonzero(is_chromogen & ~is_reddish)
    if redness is None or redness <= _SURELY_RED:
        if max(red, brown) < max(_TRACE_SHARE * len(tissue), _FEWEST_PIXELS):
            return Staining.HAEMATOXYLIN
        if brown >= red:
            return Staining.H_DAB
    is_pink = residual > _PURPLE_SHARE * tissue.sum(axis=1)
    return Staining.H_AND_E if is_pink.mean() > _EOSIN_SHARE else Staining.RED_CHROMOGEN
