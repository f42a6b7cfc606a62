"""Paint folds, blur, bubbles, pen and lost tissue into the image of a core, each in several ways."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

INKS = {"blue": (35, 70, 175), "green": (25, 130, 85), "black": (35, 35, 40), "red": (205, 35, 45)}


@dataclass(frozen=True)
class Core:
    """An RGB image with a core, or a square field, of this radius in its middle."""

    image: np.ndarray
    mpp: float
    radius_um: float
    glass: tuple[float, ...] = (243, 242, 244)

    def axes(self, rng: np.random.Generator, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's µm along and across a random direction, from a random point within `reach` radii."""
        height, width = self.image.shape[:2]
        start = reach * self.radius_um * np.sqrt(rng.random()) * np.exp(2j * np.pi * rng.random())
        x, y = np.arange(width) - width / 2, np.arange(height)[:, None] - height / 2
        points = ((x + 1j * y) * self.mpp - start) * np.exp(2j * np.pi * rng.random())
        return points.real.astype(np.float32), points.imag.astype(np.float32)

    def blurred(self, sigma_um: float) -> np.ndarray:
        return cv2.GaussianBlur(self.image, (0, 0), sigma_um / self.mpp)

    def mixed(self, other: np.ndarray, depth_um: np.ndarray, edge_um: float = 3) -> "Core":
        """`other` where the depth is positive, with a soft edge."""
        weight = np.clip(0.5 + depth_um / (2 * edge_um), 0, 1)[..., None]
        image = self.image + weight * (np.asarray(other, np.float32) - self.image)
        return replace(self, image=np.clip(image + 0.5, 0, 255).astype(np.uint8))

    @property
    def transmittance(self) -> np.ndarray:
        return np.minimum(self.image / np.array(self.glass, np.float32), 1)


def _band(core: Core, rng: np.random.Generator, width_um: float, wave_um: float = 0) -> np.ndarray:
    """The depth inside a slightly bent band that is one to three radii long."""
    along, across = core.axes(rng, 0.5)
    across -= along**2 * rng.uniform(0, 0.25) / core.radius_um + wave_um * np.sin(along / rng.uniform(50, 90))
    return np.minimum(width_um / 2 - abs(across), core.radius_um * rng.uniform(0.55, 1.5) - abs(along))


def _fold(way: str, core: Core, rng: np.random.Generator) -> Core:
    width_um = rng.uniform(25, max(110, 0.3 * core.radius_um))
    light = core.transmittance
    shifted = np.roll(light, np.round(rng.choice([-1, 1], 2) * rng.uniform(15, 50, 2) / core.mpp).astype(int), (0, 1))
    on_tissue = np.hypot(*core.axes(rng, 0)) < 1.03 * core.radius_um
    depth = _band(core, rng, width_um, wave_um=12 if way == "wavy" else 0)
    if way == "tapering":
        along, across = core.axes(rng, 0.4)
        depth = width_um * (0.5 - along / (3 * core.radius_um)) - abs(across)
    layers = {
        "mirrored": light[::-1],
        "three layers": shifted * light[:, ::-1],
        "dark band": light ** rng.uniform(1, 1.6) * rng.uniform(0.75, 0.95),
    }
    return core.mixed(core.image * layers.get(way, shifted), np.where(on_tissue, depth, -99))


def _blur(way: str, core: Core, rng: np.random.Generator) -> Core:
    sigma_um = 2.5 * 6 ** rng.random()  # up to 15
    soft = core.blurred(sigma_um)
    if way == "lens":  # true defocus spreads a point over a disc
        side = round(4 * sigma_um / core.mpp) | 1
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)).astype(np.float32)
        soft = cv2.filter2D(core.image, -1, disc / disc.sum())
    soft = soft + rng.standard_normal((*soft.shape[:2], 1), np.float32) * rng.uniform(0, 1.5)  # the sensor's noise
    along, across = core.axes(rng, 0.35)
    depths = {
        "half": along,
        "patch": core.radius_um * rng.uniform(0.5, 0.7) - np.hypot(along, across),
        "scan stripe": core.radius_um * rng.uniform(0.25, 0.4) - abs(along),
    }
    return core.mixed(soft, depths.get(way, np.full_like(along, 99)), 3 if way == "scan stripe" else 20)


def _bubble(way: str, core: Core, rng: np.random.Generator) -> Core:
    along, across = core.axes(rng, 1 if way == "over the edge" else 0.55)
    radius_um = core.radius_um * (rng.uniform(0.6, 1) if way == "over the edge" else rng.uniform(0.22, 0.6))
    stretch = rng.uniform(1.05, 1.15) if way == "oval" else 1
    depth = radius_um - np.hypot(along * stretch, across / stretch)
    paleness = rng.uniform(0.05, 0.2) if way == "faint" else rng.uniform(0.2, 0.6)
    inside = core.blurred(rng.uniform(1, 5)) * np.float32(1 - paleness) + paleness * np.array(core.glass, np.float32)
    painted = core.mixed(inside, depth)
    if way == "rimless":
        return painted
    darkness = rng.uniform(0.3, 0.45) if way == "faint" else rng.uniform(0.45, 0.85)
    if way == "soft rim":
        rim = painted.image * (1 - darkness * np.exp(-((depth / rng.uniform(4, 10)) ** 2)))[..., None]
        return painted.mixed(rim, np.full_like(depth, 99))
    return painted.mixed(painted.image * np.float32(1 - darkness), rng.uniform(2, 16) - abs(depth), 1.5)


def _pen(colour: str, way: str, core: Core, rng: np.random.Generator) -> Core:
    ink = np.clip(np.array(INKS[colour]) + rng.uniform(-20, 20) + rng.uniform(-10, 10, 3), 5, 250).astype(np.float32)
    depth = _band(core, rng, max(35, core.radius_um * rng.uniform(0.08, 0.5)))
    if rng.random() < 0.4:
        depth = max(40, core.radius_um * rng.uniform(0.22, 0.45)) - np.hypot(*core.axes(rng, 0.65))
    if way == "filter":  # a dye, through which the tissue shows
        return core.mixed(core.image * (ink / 255) ** rng.uniform(0.5, 1), depth, 6)
    if way == "streaky":
        streaks = 0.8 + 0.15 * np.sin(depth / rng.uniform(3, 8))
        return core.mixed(core.blurred(2) * (ink / 255) ** streaks[..., None], depth, 12)
    cover = np.float32(rng.uniform(0.9, 1) if way == "opaque" else rng.uniform(0.5, 0.8))
    return core.mixed(cover * ink + (1 - cover) * core.image, depth, 6)


def _lose(way: str, core: Core, rng: np.random.Generator) -> Core:
    along, across = core.axes(rng, 0.45 if way == "hole" else 0.1)
    radius_um = core.radius_um
    depths = {
        "wedge": (rng.uniform(0.55, 1.2) - abs(np.arctan2(across, along))) * np.hypot(along, across),
        "half": along - radius_um * rng.uniform(0, 0.4),
        "hole": radius_um * rng.uniform(0.4, 0.6) - np.hypot(along, across),
        "torn": along - radius_um * (0.2 + 0.15 * np.sin(across / 45) + 0.05 * np.sin(across / 11)),
        "bite": radius_um * rng.uniform(0.7, 1) - np.hypot(along - radius_um, across),
    }
    glass = np.array(core.glass, np.float32) + rng.standard_normal((*along.shape, 1), np.float32)
    return core.mixed(glass, depths[way])


Painter = Callable[[Core, np.random.Generator], Core]
PAINTERS: dict[str, dict[str, Painter]] = {
    "fold": {
        way: partial(_fold, way) for way in ("shifted", "three layers", "dark band", "mirrored", "wavy", "tapering")
    },
    "blur": {way: partial(_blur, way) for way in ("whole", "half", "patch", "lens", "scan stripe")},
    "bubble": {
        way: partial(_bubble, way) for way in ("round", "faint", "over the edge", "soft rim", "oval", "rimless")
    },
    "pen": {
        f"{way} {colour}": partial(_pen, colour, way)
        for way in ("opaque", "translucent", "filter", "streaky")
        for colour in INKS
    },
    "lost tissue": {way: partial(_lose, way) for way in ("wedge", "half", "hole", "torn", "bite")},
}
