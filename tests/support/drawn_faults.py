"""A second painter of each fault, which shares no shape, colour or formula with core_faults.py.

It draws splines and polygons on the pixels, and sizes them by the core. No measure was tuned on it: keep it so.
"""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from tests.support.core_faults import Core, Painter

_MARKERS = {"black": (15, 15, 18), "blue": (20, 40, 140), "green": (10, 110, 60), "red": (185, 20, 35)}


def _pixels(core: Core, places: np.ndarray) -> np.ndarray:
    """Places are complex numbers, in radii from the middle of the core."""
    height, width = core.image.shape[:2]
    points = places * core.radius_um / core.mpp + complex(width, height) / 2
    return np.column_stack([points.real, points.imag]).round().astype(np.int32)


def _direction(rng: np.random.Generator) -> complex:
    return np.exp(1j * rng.uniform(0, 2 * np.pi))


def _stroke(core: Core, places: np.ndarray, radii: float, is_closed: bool = False) -> np.ndarray:
    thickness = max(1, round(radii * core.radius_um / core.mpp))
    blank = np.zeros(core.image.shape[:2], np.uint8)
    return cv2.polylines(blank, [_pixels(core, places)], is_closed, 255, thickness, cv2.LINE_AA)


def _filled(core: Core, places: np.ndarray) -> np.ndarray:
    return cv2.fillPoly(np.zeros(core.image.shape[:2], np.uint8), [_pixels(core, places)], 255, cv2.LINE_AA)


def _spline(rng: np.random.Generator, reach: float, bend: float) -> np.ndarray:
    """A cubic Bézier curve across the core."""
    knots = reach * np.linspace(-1, 1, 4) + 1j * (rng.uniform(-0.4, 0.4) + rng.uniform(-bend, bend, 4))
    along = np.linspace(0, 1, 60)[:, None]
    weights = np.array([1, 3, 3, 1]) * along ** np.arange(4) * (1 - along) ** np.arange(3, -1, -1)
    return weights @ knots * _direction(rng)


def _blob(rng: np.random.Generator, centre: complex, radii: float, roughness: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    wobble = sum(np.cos(lobes * angles + rng.uniform(0, 7)) / lobes for lobes in (2, 3, 5, 9))
    return centre + radii * (1 + roughness * wobble) * np.exp(1j * angles)


def _pasted(core: Core, paint: np.ndarray, mask: np.ndarray, opacity: float = 1, feather_um: float = 1) -> Core:
    alpha = opacity * cv2.GaussianBlur(mask, (0, 0), feather_um / core.mpp)[..., None] / np.float32(255)
    image = alpha * np.asarray(paint, np.float32) + (1 - alpha) * core.image
    return replace(core, image=image.round().clip(0, 255).astype(np.uint8))


def _fold(way: str, core: Core, rng: np.random.Generator) -> Core:
    mask = _stroke(core, _spline(rng, rng.uniform(0.6, 1.2), 0.3), rng.uniform(0.07, 0.24))
    mask &= _filled(core, _blob(rng, 0, 1, 0))
    light = core.image / np.float32(255)
    if way == "denser":
        folded = light ** rng.uniform(1.9, 3)
    elif way == "turned over":
        folded = light * light[::-1, ::-1]
    else:
        folded = light**1.5 * np.float32(rng.uniform(0.6, 0.85)) * np.float32([1, 0.88, 0.97])
    return _pasted(core, 255 * folded, mask, feather_um=rng.uniform(1, 5))


def _blur(way: str, core: Core, rng: np.random.Generator) -> Core:
    spread_px = rng.uniform(9, 24) / core.mpp
    if way == "whole, enlarged":
        small = cv2.resize(core.image, None, fx=1 / spread_px, fy=1 / spread_px, interpolation=cv2.INTER_AREA)
        return replace(core, image=cv2.resize(small, core.image.shape[1::-1], interpolation=cv2.INTER_CUBIC))
    soft = cv2.blur(core.image, (round(spread_px),) * 2)
    if way == "whole, box":
        return replace(core, image=soft)
    if way == "quadrant":
        region = (np.array([0, 3, 3 + 3j, 3j]) - rng.uniform(0, 0.3) * (1 + 1j)) * 1j ** rng.integers(4)
    else:
        region = _blob(rng, rng.uniform(0, 0.4) * _direction(rng), rng.uniform(0.5, 0.8), 0.25)
    return _pasted(core, soft, _filled(core, region), feather_um=10)


def _bubble(way: str, core: Core, rng: np.random.Generator) -> Core:
    for _ in range(3 if way == "cluster" else 1):
        radii = rng.uniform(0.15, 0.25) if way == "cluster" else rng.uniform(0.25, 0.55)
        outline = _blob(rng, rng.uniform(0, 0.6) * _direction(rng), radii, 0.03)
        hazy = cv2.blur(core.image, (max(1, round(rng.uniform(2, 12) / core.mpp)),) * 2)
        veil = rng.uniform(0.3, 0.55) if way == "no rim" else rng.uniform(0, 0.45)
        core = _pasted(core, hazy + np.float32(veil) * (255 - hazy), _filled(core, outline))
        if way != "no rim":
            rim_um = rng.uniform(16, 35) if way == "thick rim" else rng.uniform(4, 12)
            rim = _stroke(core, outline, rim_um / core.radius_um, is_closed=True)
            core = _pasted(core, np.full(3, rng.uniform(20, 90)), rim, rng.uniform(0.6, 1), feather_um=1.5)
    return core


def _pen(colour: str, core: Core, rng: np.random.Generator) -> Core:
    shapes = [
        _stroke(core, _spline(rng, 1.3, 0.7), rng.uniform(0.12, 0.4)),
        _stroke(core, _blob(rng, 0.8 * _direction(rng), 0.8, 0.1), rng.uniform(0.15, 0.3), is_closed=True),
        _filled(core, _blob(rng, rng.uniform(0, 0.7) * _direction(rng), rng.uniform(0.22, 0.4), 0.2)),
    ]
    ink = np.array(_MARKERS[colour]) * rng.uniform(0.8, 1.3, 3)
    grainy = ink + rng.normal(0, 4, (*core.image.shape[:2], 1))
    return _pasted(core, grainy, shapes[rng.integers(3)], rng.uniform(0.45, 0.95), feather_um=rng.uniform(1, 6))


def _lose(way: str, core: Core, rng: np.random.Generator) -> Core:
    if way == "bite":
        region = _blob(rng, 0.9 * _direction(rng), rng.uniform(0.65, 0.9), 0.2)
    elif way == "hole":
        region = _blob(rng, rng.uniform(0, 0.35) * _direction(rng), rng.uniform(0.38, 0.6), 0.25)
    else:
        tear = rng.uniform(-0.15, 0.15) + rng.normal(0, 0.05, 25) + 1j * np.linspace(-2, 2, 25)
        region = np.append(tear, [3 + 2j, 3 - 2j]) * _direction(rng)
    bare = np.full(3, 255) if rng.random() < 0.3 else np.array(core.glass)  # white is an area left unscanned
    return _pasted(core, bare, _filled(core, region))


PAINTERS: dict[str, dict[str, Painter]] = {
    "fold": {way: partial(_fold, way) for way in ("denser", "turned over", "tinted")},
    "blur": {way: partial(_blur, way) for way in ("whole, box", "whole, enlarged", "quadrant", "blob")},
    "bubble": {way: partial(_bubble, way) for way in ("thin rim", "thick rim", "cluster", "no rim")},
    "pen": {colour: partial(_pen, colour) for colour in _MARKERS},
    "lost tissue": {way: partial(_lose, way) for way in ("bite", "hole", "half")},
}
