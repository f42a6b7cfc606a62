"""Blue, green, black and red pen over a core.

`slides/pen.py` finds strokes on bare glass. Over tissue, ink mixes with the stains, and dense lymphocytes or blood
can have a pen's colour. So a mark must also leave no light gaps, and stand out from the rest of its own core.

A colour is each channel's share of the density. Haematoxylin's (red, green, blue) is about (0.40, 0.42, 0.18), eosin's
(0.15, 0.55, 0.30) and DAB's (0.20, 0.34, 0.46). Densities are natural logarithms, added over the three channels.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from raypath.extract.quality.view import DENSITY, View, relative_texture, square

_FAINTEST = 0.9  # density
_DENSE = 1.5
_DARK_GREY = 4
_BLACK = 6.5  # no single section is so dense
_LAYERS_IN_A_FOLD = 3
_DENSER = 2.5  # times the core's usual density

# How much of a colour differs from the core's usual one.
_OTHER_COLOUR = 0.07
_FOREIGN_COLOUR = 0.13

# Thin black ink adds about the same density to each channel of the core's usual colour, whatever that is.
_GREY_FILM = 0.8  # in each channel
_NEUTRAL = 0.7  # the least channel's over the most's

# Texture, as a share of the brightness. Sections in focus have 0.1 to 0.4.
_OPAQUE = 0.07
_SMOOTH = 0.12  # packed red cells are rougher
_ROUGHER = 1.3  # times the core's usual texture: cells add texture, and ink does not

_SAMPLE_STEP = 3
_NARROWEST_MARK = cv2.copyMakeBorder(square(3), 1, 1, 1, 1, cv2.BORDER_REPLICATE)  # a disc of 40 µm
_NARROWEST_MARK[::4, ::4] = 0


@dataclass(frozen=True)
class Ink:
    mask: np.ndarray
    certain: np.ndarray  # without the translucent grey, which a fold can be too


def find_ink(view: View, core: np.ndarray, blurred: np.ndarray) -> Ink:
    """`core` masks the core, and `blurred` the tissue that is even only because it is out of focus."""
    palest = cv2.morphologyEx(view.light, cv2.MORPH_CLOSE, square(3))  # the light between nuclei
    densities = np.array(cv2.split(cv2.LUT(palest, DENSITY)))
    density = densities.sum(axis=0)
    sampled = (slice(None, None, _SAMPLE_STEP),) * 2
    in_tissue = (core & view.covered)[sampled] > 0
    if density.max() < _FAINTEST or not in_tissue.any():
        return Ink(np.zeros_like(core), np.zeros_like(core))
    red, green, blue = colour = densities / np.maximum(density, 1e-3)
    texture = relative_texture(cv2.blur(view.texture, (3, 3)), palest)

    samples = np.sort([plane[sampled][in_tissue] for plane in (*colour, density, texture)])
    *usual_colour, usual_density, usual_texture = samples[:, samples.shape[1] // 2]
    difference = np.abs(colour - np.array(usual_colour)[:, None, None]).sum(axis=0) / 2
    has_other_colour = difference > _OTHER_COLOUR
    stands_out = has_other_colour | (density > _DENSER * usual_density)
    is_dense = density > _DENSE

    is_blue = red > 0.44  # or green: either absorbs more red than any stain does
    is_grey = (red > 0.29) & (green < 0.39)
    is_cool = (red > 0.26) & (green < 0.46)  # any of those, mixed with eosin
    is_red = (red < 0.18) & (green > 0.40) & (blue > 0.35)  # DAB absorbs less green, and eosin less blue
    is_pure_red = is_red & (red < 0.09)  # purer than blood
    is_eosin = (red < 0.26) & (green > 0.46) & (blue <= 0.35)

    translucent = stands_out & (is_blue | (is_grey & is_dense) | is_pure_red)
    translucent |= is_cool & is_dense & (difference > _FOREIGN_COLOUR)
    translucent |= is_red & has_other_colour & (texture < _SMOOTH)
    translucent |= is_cool & (density > _BLACK)
    added = densities - usual_density * np.array(usual_colour)[:, None, None]
    translucent |= added.min(axis=0) > np.maximum(_GREY_FILM, _NEUTRAL * added.max(axis=0))
    translucent &= texture < max(_ROUGHER * usual_texture, _SMOOTH)
    opaque = (texture < _OPAQUE) & is_dense & (is_cool | is_red | has_other_colour) & (blurred == 0)
    opaque &= ~is_eosin  # colloid and secretions are as even as ink
    ink = (translucent | opaque) & (density > _FAINTEST)
    mask: np.ndarray = cv2.morphologyEx(ink * np.uint8(255), cv2.MORPH_OPEN, _NARROWEST_MARK)
    is_unmistakable = ink & ((opaque & has_other_colour) | (is_blue & (difference > _FOREIGN_COLOUR)))
    mask |= cv2.morphologyEx(is_unmistakable * np.uint8(255), cv2.MORPH_OPEN, square(3))  # so a thinner line counts
    is_certain = is_blue | is_red | (difference > _FOREIGN_COLOUR) | (opaque & (density > _DARK_GREY))
    if _LAYERS_IN_A_FOLD * usual_density > _BLACK:  # a fold in such dark tissue is as black as ink
        is_certain &= density < _BLACK
    return Ink(mask, mask * is_certain)
