"""Tell tissue from glass, ink and dirt.

No single threshold does it: pale immunostained tissue is as grey as a shadow and lighter than some glass. So pixels
are compared with this slide's own glass. Those with the colour of a stain are tissue; the other dark ones must have
the texture and the shape of tissue too. Masks inside this module are uint8, 0 or 255, as OpenCV makes them.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from raypath.slides.pen import detail_of, only_strokes, texture_of, vivid_ink

_WORKING_MPP = 8.0
_UNSCANNED = 254  # and brighter, in every channel
_USUAL_GLASS = (245.0, 245.0, 245.0)
_GLASS_SAMPLES = 20_000

# In grey levels.
_MIN_DARKNESS = 6
_MIN_TEXTURE = 3
_MAX_INK_TEXTURE = 12
_MIN_PEN_RED = 25  # by how much less green than red a translucent red stroke lets through
_MAX_PEN_GREY = 10  # how much red even the faintest red stroke may absorb
_PINK, _MAGENTA, _TINTED, _BROWN = 6, 8, 12, 40
_BLACK, _LIT, _LIGHT = 30, 60, 150

_REACH_UM = 300  # a square this wide around textured tissue may hold even patches
_HAIR_UM, _LINE_WIDTH_UM, _LINE_LENGTH_UM = 40, 200, 1000
_SPECK_UM2, _DUST_UM2 = 1_000, 6_000
_HOLE_UM2, _NOTCH_UM2 = 30_000, 5_000

_OD_BACKGROUND = 0.12
_LEAST_BLACK = 0.25  # of a fluorescence scan. The densest stain is dark in green, but not in every colour
_LEAST_TRANSLUCENT = 0.25  # of what is not black in a brightfield scan


def tissue_mask(image: np.ndarray, mpp: float) -> np.ndarray:
    """Where an RGB uint8 overview at `mpp` shows tissue, as booleans of the same height and width.

    Small holes, such as lumens and fat cells, count as tissue. Works best at 8 to 16 µm/px.
    """
    height, width = image.shape[:2]
    factor = min(int(_WORKING_MPP / mpp), max(height, width) // 256, min(height, width) // 8)
    if factor > 1:
        smaller = cv2.resize(image, (width // factor, height // factor), interpolation=cv2.INTER_AREA)
        mask = tissue_mask(smaller, mpp * factor).view(np.uint8)
        return cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT).view(bool)

    channels = cv2.split(image)
    texture = texture_of(channels[1])
    glass, glass_texture = glass_of(image, texture)
    red, green, blue = (  # the light absorbed
        cv2.subtract(np.full_like(one, round(level)), one) for one, level in zip(channels, glass, strict=True)
    )
    darkness, colour = _most_and_range((red, green, blue))
    # Where tinted glass is darker than the palest tissue, only hue tells them apart.
    magenta = cv2.subtract(np.minimum(channels[0], channels[2]), channels[1])
    eosin = _over(magenta, max(min(glass[0], glass[2]) - glass[1] + _MAGENTA, _PINK))
    eosin = _morph(eosin, cv2.MORPH_OPEN, 5)  # JPEG leaves thin magenta fringes beside blue ink
    ink = _ink(channels, texture, on_glass=glass is not _USUAL_GLASS)
    if glass is not _USUAL_GLASS:
        ink |= _on_bare_glass(_translucent_red((red, green, blue), texture, glass_texture), green)
        ink |= _on_bare_glass(only_strokes(vivid_ink(channels, texture), mpp), green)
    dark = (eosin | _over(darkness, max(_MIN_DARKNESS, 1.5 * glass_texture))) & ~ink

    # Eosin and haematoxylin both absorb green most; glue, dirt and the edge of a coverslip do not.
    pink = _over(cv2.subtract(green, red), _PINK) & _over(cv2.subtract(green, blue), 0)
    brown = _over(cv2.subtract(blue, red), _BROWN)  # DAB
    stained = dark & (eosin | pink | brown)
    textured = _morph(dark & _over(texture, 1 + 1.3 * glass_texture), cv2.MORPH_OPEN, 3)
    doubtful = dark & (_over(colour, _TINTED) | _morph(textured, cv2.MORPH_DILATE, _side_px(_REACH_UM, mpp)))
    tissue = stained | _without_lines_and_dust(doubtful, stained, mpp)
    return _tidy(tissue, mpp) > 0


def optical_density_mask(image: np.ndarray) -> np.ndarray:
    """Equation 2 of Ambrosini et al. 2020: a pixel is background if its optical density is under 0.12 in any channel.

    Density is measured against each channel's brightest value in `image`. The rule drops pale stroma and keeps ink.
    """
    return np.logical_and.reduce([channel <= channel.max() * 10**-_OD_BACKGROUND for channel in cv2.split(image)])


def is_dark_field(image: np.ndarray) -> bool:
    """Whether an RGB uint8 overview shows things that glow on black, as in fluorescence.

    A brightfield scan can be mostly black too, where it was not scanned. But the rest is then glass or stain, through
    which some light of every colour passes.
    """
    brightest, colour = _most_and_range(cv2.split(image))
    darkest = brightest - colour
    is_lit = brightest > _LIT
    if not is_lit.any() or np.mean(brightest <= _BLACK) < _LEAST_BLACK:
        return False
    lets_light_through = (darkest > _LIGHT) | ((darkest > _LIT) & (colour > _TINTED))
    return bool(lets_light_through[is_lit].mean() < _LEAST_TRANSLUCENT)


def stained_fraction(image: np.ndarray) -> float:
    """Roughly the share of an RGB uint8 tile that is not glass."""
    stained = stained_mask(image, _step_for(image))
    return cv2.countNonZero(stained) / stained.size


def is_stained(image: np.ndarray, least_fraction: float) -> bool:
    """Whether `stained_fraction` is at least so much. Colour alone mostly tells, at a fraction of the cost."""
    coloured = stained_mask(image, _step_for(image), by_texture=False)
    return cv2.countNonZero(coloured) / coloured.size >= least_fraction or stained_fraction(image) >= least_fraction


def _step_for(image: np.ndarray) -> int:
    return max(4, max(image.shape) // 64)


def stained_mask(image: np.ndarray, step: int, by_texture: bool = True) -> np.ndarray:
    """For each square of `step` px: 255 where it is coloured or textured, and not black."""
    height, width = image.shape[:2]
    channels = cv2.split(cv2.resize(image, (max(1, width // step), max(1, height // step))))
    brightest, colour = _most_and_range(channels)
    stained = _over(colour, 18)
    if by_texture:
        detail = cv2.medianBlur(detail_of(channels[1]), 5)  # the median ignores a lone edge or speck
        stained |= _over(detail, _MIN_TEXTURE)
    return stained & (_over(brightest, 50) | _over(colour, 20))


def _over(values: np.ndarray, limit: float) -> np.ndarray:
    return cv2.threshold(values, limit, 255, cv2.THRESH_BINARY)[1]


def _mask(chosen: np.ndarray) -> np.ndarray:
    return chosen * np.uint8(255)


def _morph(values: np.ndarray, operation: int, side_px: int) -> np.ndarray:
    return cv2.morphologyEx(values, operation, np.ones((side_px, side_px), np.uint8))


def _side_px(side_um: float, mpp: float) -> int:
    return min(max(3, round(side_um / mpp)), 41) | 1


def _most_and_range(channels: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    red, green, blue = channels
    most = np.maximum(np.maximum(red, green), blue)
    return most, most - np.minimum(np.minimum(red, green), blue)


def glass_of(image: np.ndarray, texture: np.ndarray) -> tuple[Sequence[float], float]:
    """The colour and the texture of the glass: the commonest of the light, even and nearly grey pixels."""
    step = max(1, round((texture.size / _GLASS_SAMPLES) ** 0.5))
    pixels = np.ascontiguousarray(image[::step, ::step]).reshape(-1, 3)
    grain = texture[::step, ::step].ravel()
    red, green, blue = pixels.T.astype(np.int16)
    darkest = np.minimum(np.minimum(red, green), blue)
    colour = np.maximum(np.maximum(red, green), blue) - darkest
    white = darkest >= _UNSCANNED
    light = (darkest > _LIGHT) & ~white
    grey = light & (colour <= 18) & (np.minimum(red, blue) - green <= 8)
    mostly_white = np.count_nonzero(white) > 0.02 * len(pixels)
    # Grainy or strongly tinted glass is believed only where it is the slide's one background.
    tries = [(grey & (grain <= 2), 0.1 if mostly_white else 0.01)]
    if not mostly_white:
        tries += [(grey & (grain <= 12), 0.25), (light & (colour <= 30) & (grain <= 2), 0.25)]
    for candidates, share in tries:
        if np.count_nonzero(candidates) > share * np.count_nonzero(~white):
            peak = np.convolve(np.bincount(green[candidates], minlength=256), [1, 2, 3, 2, 1], "same").argmax()
            chosen = candidates & (np.abs(green - peak) <= 4)
            return pixels[chosen].mean(axis=0).tolist(), float(grain[chosen].mean())
    return ((255.0,) * 3 if mostly_white else _USUAL_GLASS), 0.0


def _ink(channels: Sequence[np.ndarray], texture: np.ndarray, on_glass: bool) -> np.ndarray:
    """Black, and strokes of grey, green, blue or red marker, with their blurred rims.

    Muscle, blood and trichrome have such colours too, so a stroke must be mostly even, on a slide that shows glass.
    """
    red, green, blue = channels
    brightest, colour = _most_and_range(channels)
    neutral = colour <= 20
    ink = _morph(_mask(neutral & (brightest <= 60)), cv2.MORPH_OPEN, 3)
    if on_glass:
        red_over_green, blue_over_green = cv2.subtract(red, green), cv2.subtract(blue, green)
        inky = _mask(
            (neutral & (brightest <= 140))
            | ((cv2.subtract(green, red) > 20) & (blue_over_green <= 20))
            | ((cv2.subtract(blue, red) > 60) & (red_over_green <= 8))
            | ((red_over_green > 120) & (blue_over_green <= 25))
        )
        ink |= _mostly_even(inky, inky & ~_over(texture, _MAX_INK_TEXTURE))
    return _morph(ink, cv2.MORPH_DILATE, 5)


def _translucent_red(absorbed: Sequence[np.ndarray], texture: np.ndarray, glass_texture: float) -> np.ndarray:
    """Strokes of light red marker, which are as light as eosin.

    The pen absorbs green and blue alike, and hardly any red. Eosin lets more blue through, DAB less, and blood is
    darker.
    """
    red, green, blue = absorbed
    redness = cv2.subtract(green, red)
    is_balanced = cv2.compare(cv2.absdiff(green, blue), redness // 4, cv2.CMP_LE)
    passes_red = ~_over(cv2.subtract(red, redness // 3), _MAX_PEN_GREY)
    inky = _over(redness, _MIN_PEN_RED) & is_balanced & passes_red
    streaks = redness // 12  # a stronger stroke shows the felt's streaks more
    return _mostly_even(inky, inky & ~_over(cv2.subtract(texture, streaks), 2 + 1.3 * glass_texture))


def _on_bare_glass(strokes: np.ndarray, green_absorbed: np.ndarray) -> np.ndarray:
    """The strokes that have glass along a third of their rim, with that rim.

    Colloid and serum can have a pen's colour and be as even, but they lie within tissue.
    """
    if not strokes.any():
        return strokes
    strokes = _morph(strokes, cv2.MORPH_DILATE, 7)
    around = _morph(strokes, cv2.MORPH_DILATE, 5)
    count, labels = cv2.connectedComponents(around)
    rim = around & ~strokes
    bare_rim = rim & ~_over(green_absorbed, _MIN_PEN_RED / 2)
    length, bare_length = (np.bincount(labels[part > 0], minlength=count) for part in (rim, bare_rim))
    return strokes & _mask(3 * bare_length > length)[np.asarray(labels, np.int32)]


def _mostly_even(inky: np.ndarray, even: np.ndarray) -> np.ndarray:
    """The pieces of `inky` of which most is `even`."""
    if not cv2.erode(even, np.ones((3, 3), np.uint8)).any():
        return np.zeros_like(inky)
    count, labels = cv2.connectedComponents(inky)
    area, even_area = (np.bincount(labels[part > 0], minlength=count) for part in (inky, even))
    return _mask((2 * even_area > area) & (even_area >= 25))[np.asarray(labels, np.int32)]


def _outlines(mask: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """The outlines of a mask's pieces, and of their holes. Both run through the mask's own pixels."""
    outlines, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    is_hole = [cv2.contourArea(outline, oriented=True) > 0 for outline in outlines]
    return (
        [outline for outline, hole in zip(outlines, is_hole, strict=True) if not hole],
        [outline for outline, hole in zip(outlines, is_hole, strict=True) if hole],
    )


def _without_lines_and_dust(doubtful: np.ndarray, stained: np.ndarray, mpp: float) -> np.ndarray:
    """Drop the pieces that are long and nowhere wide, or small and away from stained tissue."""
    closed = _morph(doubtful | stained, cv2.MORPH_CLOSE, 3)
    solid = _morph(closed, cv2.MORPH_OPEN, min(5, _side_px(_HAIR_UM, mpp)))
    wide = _morph(closed, cv2.MORPH_OPEN, _side_px(_LINE_WIDTH_UM, mpp))
    near = _morph(wide | _morph(stained, cv2.MORPH_OPEN, 2), cv2.MORPH_DILATE, 9)
    rest = solid & ~near
    dust_px = min(_DUST_UM2 / mpp**2, 0.01 * rest.size)
    kept = near.copy()
    for piece in _outlines(closed & ~near)[0]:
        x, y, width, height = cv2.boundingRect(piece)
        if width * height < dust_px:
            continue
        area, length = cv2.countNonZero(rest[y : y + height, x : x + width]), math.hypot(width, height)
        if area >= dust_px and (length * mpp < _LINE_LENGTH_UM or area > 0.12 * length**2):
            cv2.fillPoly(kept, [piece], 255)
    return closed & kept


def _tidy(mask: np.ndarray, mpp: float) -> np.ndarray:
    """Drop specks, and fill small holes and the still smaller notches in the image's edge."""
    speck_px = min(_SPECK_UM2 / mpp**2, 0.005 * mask.size)
    for piece in _outlines(mask)[0]:
        if cv2.contourArea(piece) + len(piece) / 2 < speck_px:
            cv2.fillPoly(mask, [piece], 0)
    if not mask.any():
        return mask
    framed = cv2.copyMakeBorder(mask, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=255)
    for hole in _outlines(framed)[1]:
        area = cv2.contourArea(hole)
        if area * mpp**2 < _HOLE_UM2:
            x, y, width, height = cv2.boundingRect(hole)
            at_edge = min(x, y, framed.shape[1] - x - width, framed.shape[0] - y - height) == 0
            if not at_edge or area < min(_NOTCH_UM2 / mpp**2, 0.25 * mask.size):
                cv2.fillPoly(framed, [hole], 255)
    return framed[1:-1, 1:-1]
