"""Judge whether what lies at one spot of an overview is tissue, or dirt, print or a line.

Points are (x, y) in pixels of the overview, with pixel centres at integers.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from raypath.tma.discs import disc, window
from raypath.tma.foreground import Foreground

_STAINED_LEVELS = 1.5  # compression tints grey by less
_OPAQUE_LEVELS = 90  # in grey levels below the glass
_EVEN = 0.06  # how much the darkness of ink varies within 5 pixels
_DIRECTIONS = np.exp(1j * np.pi * np.arange(12) / 12)
# Chords, as radii from the centre: one through it, and two outside either rim.
_CHORDS = np.array([0, -1.05, 1.05, -1.6, 1.6])[:, None, None] + 1j * np.linspace(-0.9, 0.9, 19)
_CHORD_POINTS = _CHORDS * _DIRECTIONS[:, None]


@dataclass(frozen=True)
class Piece:
    """What a core-sized disc holds."""

    cover: float  # the share of the disc that is not glass
    darkness: float  # in grey levels below the glass
    sharpness: float  # the step at its outline, relative to its darkness; dust on the coverslip is out of focus
    tint: float  # how unequally it absorbs red, green and blue, relative to darkness; dirt is grey
    tint_levels: float  # the same in grey levels
    ink: float  # the share of it that has the colour or the evenness of a marker or of print
    through: float  # how wide it is on entering and leaving the disc, relative to its middle; 1 for a line

    @property
    def stained(self) -> bool:
        return self.tint > 0.1 and self.tint_levels > _STAINED_LEVELS

    @property
    def vivid(self) -> bool:
        return self.stained and self.tint_levels > 10

    def could_be_tissue(self, focus: float) -> bool:
        """Neither a line that runs through the disc, nor a shadow with a sharpness below `focus`."""
        return self.through < 0.85 and (self.vivid or self.sharpness > focus)


def examine(foreground: Foreground, mask: np.ndarray, centre: np.ndarray, radius_px: float) -> Piece:
    """Measure the pixels of `mask` in the disc at `centre`. Beyond the image there is only glass."""
    shape = disc(1.15 * radius_px)
    reach = int(1.85 * radius_px) + 1
    around = window(mask, centre, reach)
    inside = around & (window(shape, np.full(2, len(shape) // 2), reach) > 0.5)
    area = cv2.countNonZero(inside)
    if not area:
        return Piece(0, 0, 0, 0, 0, 0, 0)
    darkness = window(foreground.darkness, centre, reach)
    step = cv2.morphologyEx(darkness, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    outline = inside > cv2.erode(around, np.ones((3, 3), np.uint8))
    usual_darkness = max(_quantile(darkness[inside > 0], 0.5), 1)
    absorbed = 1 - np.array(cv2.mean(window(foreground.image, centre, reach), inside)[:3]) / foreground.glass_rgb
    spread = float(absorbed.max() - absorbed.min())
    # A shadow is darkest in the middle, and so is a fold; but a fold is coloured.
    depth = usual_darkness if spread * 255 > _STAINED_LEVELS else max(usual_darkness, cv2.mean(darkness, inside)[0])
    points = _CHORD_POINTS * radius_px + (reach + 0.5) * (1 + 1j)
    widths = around[points.imag.astype(int), points.real.astype(int)].mean(axis=2)
    return Piece(
        cover=min(1.0, area / (np.pi * radius_px**2)),
        darkness=usual_darkness,
        sharpness=_quantile(step[outline], 0.5) / depth,
        tint=spread / max(float(absorbed.mean()), 1e-3),
        tint_levels=255 * spread,
        ink=max(cv2.mean(window(foreground.ink, centre, reach), inside)[0], _evenly_dark(darkness, step, inside)),
        through=float(np.max(widths[1:].min(axis=0) / np.maximum(widths[0], 0.1))),
    )


def _evenly_dark(darkness: np.ndarray, step: np.ndarray, inside: np.ndarray) -> float:
    """The share of a piece, less its rim, that is dark without texture. Ink of any colour is so, and tissue is not."""
    even = (darkness > _OPAQUE_LEVELS) & (step < _EVEN * darkness)
    return cv2.mean(even.view(np.uint8), cv2.erode(inside, np.ones((7, 7), np.uint8)))[0]


def _quantile(values: np.ndarray, share: float) -> float:
    """Much quicker than NumPy's on so few values."""
    return float(np.sort(values)[int(share * len(values))]) if len(values) else 0.0


def locate(mask: np.ndarray, expected: np.ndarray, radius_px: float, reach_px: float) -> np.ndarray | None:
    """The centre within `reach_px` of `expected` whose disc holds most of `mask`, or None if there is next to none.

    Many centres hold all of a fragment, and the nearest of them is taken.
    """
    shape = disc(radius_px)
    reach = int(reach_px)
    around = window(mask, expected, reach + len(shape) // 2)
    if cv2.countNonZero(around) < 0.02 * shape.sum():
        return None
    held = cv2.matchTemplate(around.astype(np.float32), shape, cv2.TM_CCORR)
    offsets = np.arange(-reach, reach + 1) / max(reach, 1)
    distance = offsets[:, None] ** 2 + offsets**2
    y, x = np.unravel_index(np.argmax(np.where(distance <= 1, held * (1 - 0.35 * distance), -1)), held.shape)
    return np.rint(expected) + np.array([x, y]) - reach


def tissue_fraction(mask: np.ndarray, centre: np.ndarray, radius_px: float) -> float:
    """The share of the disc at `centre` that `mask` covers."""
    shape = disc(radius_px)
    return float((window(mask, centre, len(shape) // 2) * shape).sum() / shape.sum())


def stain_spread(foreground: Foreground, centre: np.ndarray, radius_px: float) -> tuple[float, tuple[float, float]]:
    """How dark the tissue in the disc at `centre` is, and the x and y of its centre of mass from there, in radii."""
    shape = disc(1.15 * radius_px)
    reach = len(shape) // 2
    tissue = window(foreground.mask, centre, reach) * shape
    # The root keeps a few brown cells from outweighing the rest, which every stain shows.
    weights = np.sqrt(window(foreground.darkness, centre, reach).clip(min=0)) * tissue
    if (total := float(weights.sum())) <= 0:
        return 0, (0, 0)
    offsets = np.arange(-reach, reach + 1)
    x, y = (np.array([weights.sum(axis=0), weights.sum(axis=1)]) @ offsets / total + np.rint(centre) - centre).tolist()
    return (total / float(tissue.sum())) ** 2, (x / radius_px, y / radius_px)
