"""A generated prostate needle biopsy, with known Gleason growth patterns.

Points are complex numbers, x + iy, in µm from the slide's top left corner.
"""

from pathlib import Path

import cv2
import numpy as np
import shapely

from raypath.annotations.base import Region
from raypath.demo.brushes import GLASS, add_lymphocytes, as_points, fibres, transmittance
from raypath.demo.prostate import paint_benign, paint_cancer
from raypath.demo.pyramid import write_pyramid

TARGET = "g4_cribriform"
LOOK_ALIKES = ("g4_fused", "g4_ill_defined", "g4_complex_fused", "g4_glomeruloid")
CLASSES = ("other", "g3", *LOOK_ALIKES, TARGET)
_REGION_MM2 = (0.031, 0.089)
_CANCER_SHARE = 0.28
_BENIGN_MM2 = (0.005, 0.028)
_GAP_UM = 10.0
_FRAY_UM = 22.0
_GLASS_UM = 110.0
_TRIES = 200


def write_biopsy(
    path: Path, *, seed: int, cribriform: bool, length_mm: float = 2.4, width_mm: float = 0.6, mpp: float = 0.92
) -> list[Region]:
    """Write a pyramidal TIFF of one H&E needle core and return its cancer regions, in level-0 pixels.

    Regions cover 0.03 to 0.09 mm² each and do not overlap. One to three are cribriform if `cribriform`, else none.
    Stroma and benign glands are not annotated. One seed always gives one slide. Raises ValueError for a core outside
    1 to 20 mm by 0.5 to 1.5 mm, or a resolution outside 0.4 to 4 µm/px.
    """
    if not (1 <= length_mm <= 20 and 0.5 <= width_mm <= 1.5 and 0.4 <= mpp <= 4):
        raise ValueError(
            f"{path}: cannot paint a core of {length_mm} × {width_mm} mm at {mpp} µm/px. "
            "Ask for a length of 1 to 20 mm, a width of 0.5 to 1.5 mm and 0.4 to 4 µm/px."
        )
    rng = np.random.default_rng(seed)
    core, frayed = _core(rng, 1000 * length_mm, 1000 * width_mm)
    # Sides that halve evenly keep every level's downsample whole.
    width, height = (-int(-(far + _GLASS_UM) / mpp // 32) * 32 for far in core.bounds[2:])
    ground = (rng.uniform(14, 20), rng.uniform(66, 80))
    painting = fibres(rng, (height, width), mpp, ground=ground, nuclei_per_mm2=1100, swirl=0.7, bends=14)
    add_lymphocytes(painting, rng, rng.uniform(50, 250), mpp)

    regions = []
    free = core.buffer(-_FRAY_UM)
    for name in _draw_names(rng, cribriform, core.area / 1e6):
        outline = _place(rng, free, _REGION_MM2, 0.15)
        if outline is not None:
            free -= outline.buffer(_GAP_UM, quad_segs=2)
            window, inside = _window(painting, outline, mpp)
            paint_cancer(window, rng, name, inside, mpp)
            regions.append(Region(name, shapely.transform(outline, lambda points: np.round(points / mpp, 2))))
    for _ in range(round(8 * core.area / 1e6)):
        outline = _place(rng, free, _BENIGN_MM2, 0.3)
        if outline is not None:
            free -= outline.buffer(2 * _GAP_UM, quad_segs=2)
            window, inside = _window(painting, outline, mpp)
            paint_benign(window, rng, inside, mpp)

    painting = cv2.bitwise_and(painting, painting, mask=_mask(frayed / mpp, (height, width)))
    light = transmittance(painting, rng, rng.uniform(0.8, 1.2, 2))
    glass = np.tile(np.array(GLASS, np.uint8), (height, width, 1))
    write_pyramid(path, cv2.multiply(light, glass, dtype=cv2.CV_8U), mpp)
    return regions


def _draw_names(rng: np.random.Generator, cribriform: bool, core_mm2: float) -> list[str]:
    """The classes to place, the most needed first. Their number does not give away whether any is cribriform."""
    others = [str(name) for name in rng.permutation(["g3", *LOOK_ALIKES])]
    count = max(round(_CANCER_SHARE * core_mm2 / float(np.mean(_REGION_MM2))), len(others) + 3)
    first = [TARGET] if cribriform else []
    names = first + others + first * int(rng.integers(3))
    return names + [str(name) for name in rng.choice(others, count - len(names))]


def _core(rng: np.random.Generator, length_um: float, width_um: float) -> tuple[shapely.Polygon, np.ndarray]:
    """A bent, tilted strip with blunt ends: its smooth outline, and the points of its frayed one."""
    along = np.linspace(-1, 1, 200)
    rise = rng.uniform(-110, 110) * along**2 + rng.uniform(-45, 45) * np.sin(np.pi * along)
    spine = along * length_um / 2 + 1j * (rise + rng.uniform(-110, 110) * along)
    across = 1j * np.exp(1j * np.angle(np.gradient(spine))) * width_um / 2
    upper, lower = (spine + side * across * (1 + 0.04 * _wave(rng, len(spine), 8)) for side in (1, -1))
    strip = shapely.Polygon(_xy(np.concatenate([upper, lower[::-1]]))).buffer(-0.3 * width_um).buffer(0.3 * width_um)
    core = shapely.transform(strip.simplify(1), lambda points: points - points.min(axis=0) + _GLASS_UM)

    ring = core.exterior
    edge = as_points(shapely.get_coordinates(shapely.line_interpolate_point(ring, np.arange(0, ring.length, 3))))
    outward = np.exp(1j * np.angle(np.gradient(edge))) * (-1j if ring.is_ccw else 1j)
    slow, quick, tags = (_wave(rng, len(edge), round(ring.length / grain_um)) for grain_um in (90, 9, 45))
    fray_um = np.maximum(7 * slow + 2.5 * quick, -0.8 * _FRAY_UM) + 22 * np.clip(tags - 0.8, 0, 0.8)
    return core, edge + outward * (fray_um + 4j * _wave(rng, len(edge), len(edge) // 3))


def _wave(rng: np.random.Generator, count: int, knots: int) -> np.ndarray:
    return cv2.resize(rng.standard_normal((1, knots)), (count, 1), interpolation=cv2.INTER_CUBIC)[0]


def _place(
    rng: np.random.Generator, free: shapely.Geometry, range_mm2: tuple[float, float], oval: float
) -> shapely.Polygon | None:
    """A rounded outline somewhere within `free`, made smaller until it fits. None if the smallest does not."""
    turn = np.linspace(0, 2 * np.pi, 48, endpoint=False)
    radius = np.ones_like(turn)
    for lobes, most in ((2, oval), (3, oval / 2.5), (5, oval / 6)):
        radius += rng.uniform(0.3, 1) * most * np.cos(lobes * turn + rng.uniform(0, 2 * np.pi))
    unit = _xy(radius * np.exp(1j * turn))
    unit /= shapely.Polygon(unit).area ** 0.5
    shapely.prepare(free)
    left, top, right, bottom = free.bounds
    for area_mm2 in np.linspace(rng.uniform(*range_mm2), range_mm2[0], 4):
        centres = rng.uniform((left, top), (right, bottom), (_TRIES, 1, 2))
        outlines = centres + 1000 * area_mm2**0.5 * unit
        probes = outlines[:, ::12]
        for points in outlines[shapely.contains_xy(free, probes[..., 0], probes[..., 1]).all(axis=1)]:
            if free.contains(outline := shapely.Polygon(points)):
                return outline
    return None


def _window(painting: np.ndarray, outline: shapely.Polygon, mpp: float) -> tuple[np.ndarray, np.ndarray]:
    """A square view of the painting round an outline, and the outline's mask in it."""
    points = as_points(shapely.get_coordinates(outline)) / mpp
    half_px = int(max(np.ptp(points.real), np.ptp(points.imag)) / 2 + 8 / mpp) + 2
    left, top = (round((part.min() + part.max()) / 2) - half_px for part in (points.real, points.imag))
    window = painting[top : top + 2 * half_px, left : left + 2 * half_px]
    return window, _mask(points - complex(left, top), window.shape[:2]).view(bool)


def _mask(points_px: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return cv2.fillPoly(np.zeros(shape, np.uint8), [np.rint(_xy(points_px) - 0.5).astype(np.int32)], 1)


def _xy(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], axis=-1)
