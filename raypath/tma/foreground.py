"""Tell what lies on the glass from the glass itself, in an overview of a slide."""

from dataclasses import dataclass

import cv2
import numpy as np

from raypath.slides.pen import texture_of, vivid_ink

_GLASS_MPP = 80.0  # the resolution at which the shade of the glass is mapped
_GLASS_WINDOW_UM = 4500.0  # wider than any core, so that every window holds glass
_STROKE_UM = 2700.0  # ink that runs further than this is no core
_SPECK_MM2 = 0.03  # dust is smaller than this
_FAINTEST = 3.0  # grey levels: compression alone moves clean glass by one or two
_BLANK = 254  # readers paint what was not scanned in pure white


@dataclass(frozen=True)
class Foreground:
    """Maps of one overview, all of its height and width."""

    image: np.ndarray  # RGB uint8
    darkness: np.ndarray  # float32 grey levels below the glass nearby
    mask: np.ndarray  # uint8, 1 on tissue and dirt, 0 on glass, pen strokes and margins
    ink: np.ndarray  # uint8, 1 where the colour is that of a marker or of print
    glass_rgb: np.ndarray


def find_foreground(image: np.ndarray, mpp: float) -> Foreground:
    """Mark every pixel of an RGB uint8 overview that is darker than the glass around it by more than its noise."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    filled = _fill_unscanned(grey)
    darkness: np.ndarray = cv2.subtract(_glass_shade(filled, mpp), grey, dtype=cv2.CV_32F)
    smooth = cv2.GaussianBlur(darkness, (3, 3), 0.7)
    ink = _ink_colours(image)
    strokes = _strokes(ink, grey, mpp)

    sampled = np.s_[:: max(1, len(grey) // 200), :: max(1, grey.shape[1] // 200)]
    scanned = (strokes[sampled] == 0) & (filled[sampled] == grey[sampled])
    values = smooth[sampled][scanned]
    if not values.size:
        return Foreground(image, darkness, np.zeros_like(grey), ink, np.full(3, 255.0))
    # Glass is the palest tenth at least, even in a tight crop of touching cores.
    glass = values[values <= np.quantile(values, 0.1) + 3 * _FAINTEST]
    level = float(np.median(glass))
    noise = 1.4826 * float(np.median(abs(glass - level)))
    threshold = max(_FAINTEST, 4 * noise)
    tissue = values[values > level + threshold]
    if tissue.size:  # beside strong stain, a shadow is not tissue
        threshold = max(threshold, 0.05 * (float(np.median(tissue)) - level))
    mask = (smooth > level + threshold).view(np.uint8)
    mask[strokes > 0] = 0
    darkness -= level
    glass_rgb = np.median(image[sampled][scanned][values <= level], axis=0)
    return Foreground(image, darkness, mask, ink, glass_rgb)


def find_specks(mask: np.ndarray, mpp: float) -> np.ndarray:
    """The part of a mask that lies in separate pieces no larger than dust."""
    specks = np.zeros_like(mask)
    outlines = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    small = [line for line in outlines if 0 <= -cv2.contourArea(line, oriented=True) * mpp**2 < _SPECK_MM2 * 1e6]
    return cv2.fillPoly(specks, small, 1) & mask


def _fill_unscanned(grey: np.ndarray) -> np.ndarray:
    """Give pure white the shade of the glass, where the glass shows as another pale and featureless shade."""
    sample = np.ascontiguousarray(grey[::3, ::3])
    flat = cv2.morphologyEx(sample, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) <= 3 * _FAINTEST
    shades = np.bincount(sample[flat], minlength=256)
    peak = 170 + int(np.argmax(shades[170:_BLANK]))
    scanned = np.count_nonzero((sample < _BLANK) & (sample > 40))
    if not shades[_BLANK:].any() or shades[peak - 3 : min(peak + 4, _BLANK)].sum() <= 0.1 * scanned:
        return grey
    outlines = cv2.findContours((sample < _BLANK).view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    areas = np.array([(cv2.contourArea(line), np.pi * cv2.minEnclosingCircle(line)[1] ** 2) for line in outlines])
    if areas[areas[:, 0] > 0.72 * areas[:, 1], 0].sum() > 0.3 * areas[:, 0].sum():
        return grey  # rounder than any square: these are pale cores on glass that the scanner made white
    blank = cv2.dilate((grey >= _BLANK).view(np.uint8), np.ones((3, 3), np.uint8))
    return np.where(blank, np.uint8(peak), grey)


def _glass_shade(grey: np.ndarray, mpp: float) -> np.ndarray:
    """The shade that the glass would have at each pixel: a closing keeps its gradients and steps, and drops cores."""
    step = max(1, min(round(_GLASS_MPP / mpp), *grey.shape))
    small = cv2.medianBlur(cv2.resize(grey, None, fx=1 / step, fy=1 / step, interpolation=cv2.INTER_AREA), 3)
    side = round(_GLASS_WINDOW_UM / mpp / step) | 1
    # Padding lets the window hang over the edge, so that a bright patch near it does not spread.
    shade = cv2.morphologyEx(np.pad(small, side), cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    shade = shade[side:-side, side:-side]
    return cv2.resize(shade, grey.shape[::-1], interpolation=cv2.INTER_LINEAR)


def _ink_colours(image: np.ndarray) -> np.ndarray:
    """Black, blue-black, the strong green, blue and red that no stain gives, and other strong colours if even."""
    red, green, blue = cv2.split(image)
    brightest, dimmest = cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue)
    black = (brightest < 90) & (brightest - dimmest < 20)
    # Haematoxylin as dark as this is purple, with more red than green.
    black |= (brightest < 90) & (blue > red) & (cv2.subtract(red, green) < 8)
    cold = (cv2.subtract(green, red) > 25) | ((cv2.subtract(blue, red) > 90) & (green >= red))
    warm = cv2.subtract(red, cv2.max(green, blue)) > 120
    vivid = vivid_ink((red, green, blue), texture_of(green)) > 0
    return (black | cold | warm | vivid).view(np.uint8)


def _strokes(ink: np.ndarray, grey: np.ndarray, mpp: float) -> np.ndarray:
    """Pen strokes and margins with their soft edges: ink that is long and, unlike a blue stain, even or thin."""
    strokes = np.zeros_like(ink)
    for outline in cv2.findContours(ink, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(outline)
        is_hole = cv2.contourArea(outline, oriented=True) > 0
        if is_hole or max(width, height) * mpp < _STROKE_UM:
            continue
        box = np.s_[y : y + height, x : x + width]
        filled = ink[box].copy()
        cv2.floodFill(filled, None, (int(outline[0, 0, 0]) - x, int(outline[0, 0, 1]) - y), 2, flags=8)
        piece = (filled == 2).view(np.uint8)
        inner = cv2.erode(piece, np.ones((5, 5), np.uint8))
        roughness = cv2.mean(cv2.absdiff(grey[box], cv2.blur(grey[box], (3, 3))), inner)[0]
        if roughness < 2 * _FAINTEST or cv2.countNonZero(inner) < 0.25 * cv2.countNonZero(piece):
            strokes[box] |= piece
    return cv2.dilate(strokes, np.ones((7, 7), np.uint8))
