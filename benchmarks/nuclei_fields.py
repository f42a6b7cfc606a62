"""Fields to train the network that finds nuclei: real and drawn nuclei, stained with haematoxylin and DAB by formula.

Every range here is meant to be wider than what laboratories and scanners produce. Lengths are in µm.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from scipy import ndimage

from raypath.demo.brushes import fill, ovals, scatter, smooth_noise
from raypath.tasks.ihc.stains import DAB, HAEMATOXYLIN

MPP = 0.5
SIDE = 256  # pixels
SHAPE = (SIDE, SIDE)
REAL_SHARE = 0.3
MOST_NUCLEI = 700


@dataclass(frozen=True)
class Tissue:
    labels: np.ndarray  # numbers the nuclei from 1
    chromatin: np.ndarray  # how much haematoxylin each pixel takes up, near 1 in a usual nucleus


def read_real(folder: Path) -> list[Tissue]:
    """The images of the Data Science Bowl, at their own scales."""
    tissues = []
    for file in sorted((folder / "images").glob("*.jpg")):
        labels = cv2.imread(str(folder / "masks" / f"{file.stem}.png"), cv2.IMREAD_UNCHANGED)
        red = cv2.imread(str(file), cv2.IMREAD_COLOR_RGB)[..., 0].astype(np.float32) + 10  # eosin lets red through
        density = np.log10(np.percentile(red, 95) / red).clip(0).astype(np.float32)
        tissues.append(Tissue(labels, density / np.median(density[labels > 0])))
    return tissues


def field(rng: Generator, real: list[Tissue], compartment: str) -> tuple[np.ndarray, np.ndarray]:
    """An RGB image on glass of about 230, and its labels."""
    tissue = _collage(rng, real) if rng.random() < REAL_SHARE else _drawn(rng)
    return _scan(rng, *_stain(rng, tissue, compartment)), tissue.labels


def _spread(rng: Generator, low: float, high: float, count: int | None = None) -> np.ndarray:
    """Even in the logarithm."""
    return np.exp(rng.uniform(np.log(low), np.log(high), count)).astype(np.float32)


def _noise(rng: Generator, grain_um: float) -> np.ndarray:
    return smooth_noise(rng, SHAPE, grain_um / MPP)


def _warped(rng: Generator, image: np.ndarray, shift_um: float, grain_um: float) -> np.ndarray:
    y, x = (axis + shift_um / MPP * _noise(rng, grain_um) for axis in np.indices(SHAPE, np.float32))
    return cv2.remap(image, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)


def _collage(rng: Generator, real: list[Tissue]) -> Tissue:
    """Four real images, each scaled to a likely size of nucleus."""
    labels, chromatin = np.zeros(SHAPE, np.int32), np.zeros(SHAPE, np.float32)
    half = SIDE // 2
    for top, left in np.ndindex(2, 2):
        source = real[rng.integers(len(real))]
        areas = np.bincount(source.labels.ravel())[1:]
        scale = float(_spread(rng, 5, 12) / MPP / (2 * np.sqrt(np.median(areas[areas > 0]) / np.pi)))
        numbers = cv2.resize(source.labels, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST_EXACT)
        stain = cv2.resize(source.chromatin, numbers.shape[::-1], interpolation=cv2.INTER_AREA)
        turns = rng.integers(4)
        numbers, stain = np.rot90(numbers, turns), np.rot90(stain, turns)
        y, x = (rng.integers(max(1, side - half)) for side in numbers.shape)
        numbers, stain = numbers[y : y + half, x : x + half], stain[y : y + half, x : x + half]
        place = np.s_[top * half : top * half + numbers.shape[0], left * half : left * half + numbers.shape[1]]
        labels[place] = np.where(numbers > 0, numbers + labels.max(), 0)
        chromatin[place] = stain
    return Tissue(labels, chromatin)


def _drawn(rng: Generator) -> Tissue:
    """Nests of tumour in a stroma with lymphocytes and fibroblasts."""
    in_nest = _noise(rng, 50) > rng.uniform(-2, 1.2)
    flow = rng.uniform(0, np.pi) + 0.6 * _noise(rng, 50)
    tumor_um, tumor_elongation = _spread(rng, 6.5, 16), 1.1 + rng.exponential(0.3)
    variety, lymphocyte_share, stroma_occupied = rng.uniform(0.08, 0.28), rng.random(), _spread(rng, 0.03, 1)
    labels = np.zeros(SHAPE, np.uint16)
    darkness = [0.0]
    gap_um = rng.choice([0, 0, 1, 3])
    for x, y in rng.uniform(0, SIDE - 1, (int(_spread(rng, 60, MOST_NUCLEI)), 2)):
        pixel = int(y), int(x)
        if labels[pixel]:
            continue
        if in_nest[pixel] and rng.random() < 0.93:
            size, elongation, dark = tumor_um * rng.lognormal(0, variety), tumor_elongation, 1.0
        elif rng.random() > stroma_occupied:
            continue
        elif rng.random() < lymphocyte_share:
            size, elongation, dark = rng.uniform(4, 6.5), 1.1, 1.6
        else:
            size, elongation, dark = rng.uniform(4.5, 7.5), rng.uniform(2, 5), 1.3
        stretch = np.sqrt(elongation * rng.lognormal(0, 0.15))
        axes = np.array([size * stretch, size / stretch]).clip(2, 28) / MPP
        angle = np.degrees(flow[pixel] + rng.normal(0, 0.9 / elongation))
        _add_nucleus(labels, len(darkness), (x, y), axes, angle, gap_um)
        darkness.append(dark)
    raggedness = rng.uniform(0.1, 1)
    labels = _warped(rng, _warped(rng, labels, 1.2 * raggedness, 7), 0.45 * raggedness, 2.5).astype(np.int32)
    return Tissue(labels, _chromatin(rng, labels) * np.float32(darkness)[labels])


def _add_nucleus(labels: np.ndarray, number: int, centre: tuple, axes: np.ndarray, angle: float, gap_um: float) -> None:
    """Behind those that are there, unless they would hide much of it."""
    reach = int(axes.max() / 2 + gap_um / MPP + 2)
    left, top = (max(0, int(value) - reach) for value in centre)
    window = labels[top : top + 2 * reach, left : left + 2 * reach]
    oval, clearance = np.zeros((2, *window.shape), np.uint8)
    middle = centre[0] - left, centre[1] - top
    cv2.ellipse(oval, (middle, tuple(axes), angle), 1, cv2.FILLED)
    cv2.ellipse(clearance, (middle, tuple(axes + 2 * gap_um / MPP), angle), 1, cv2.FILLED)
    if np.count_nonzero(window * clearance) <= (0 if gap_um else 0.15 * oval.sum()):
        window[(oval > 0) & (window == 0)] = number


def _borders(labels: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(labels.astype(np.uint16), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 0


def _dots(rng: Generator, per_mm2: float, size_um: tuple[float, float], elongation: float = 1) -> np.ndarray:
    """1 on ovals that lie about the same way."""
    painting = np.zeros(SHAPE, np.uint8)
    centres = scatter(rng, SHAPE, per_mm2, MPP)
    widths = rng.uniform(*size_um, len(centres))
    angles = rng.normal(rng.uniform(0, np.pi), rng.uniform(0.05, 0.6), len(centres))
    fill(painting, ovals(centres, angles, widths * elongation, widths), (1, 1), MPP)
    return painting.astype(np.float32)


def _chromatin(rng: Generator, labels: np.ndarray) -> np.ndarray:
    """From solid to vesicular: a rim, grain and nucleoli."""
    count = labels.max() + 1
    depth_um = cv2.distanceTransform((~_borders(labels)).view(np.uint8), cv2.DIST_L2, 3) * MPP
    hollowness = (rng.uniform(-0.1, 0.6) + rng.normal(0, 0.15, count)).clip(0, 0.8).astype(np.float32)[labels]
    body = 1.15 - hollowness * (depth_um / 1.2).clip(0, 1)
    grain = np.exp(rng.uniform(0.03, 0.25) * _noise(rng, rng.uniform(0.8, 2)) + rng.uniform(0, 0.3) * _noise(rng, 4))
    nucleoli = _dots(rng, 12_000, (0.5, 2.5)) * (depth_um > 1) * hollowness * rng.uniform(0, 3)
    return (body * grain + nucleoli) * (labels > 0)


def _cells(rng: Generator, labels: np.ndarray) -> np.ndarray:
    """Labels of whole cells. Those numbered past the nuclei have their nucleus outside the section."""
    seeds = labels.copy()
    y, x = rng.integers(SIDE, size=(2, rng.integers(1, 80)))
    is_among_cells = (labels[y, x] == 0) & (cv2.blur(np.float32(labels > 0), (41, 41))[y, x] > 0.15)
    seeds[y[is_among_cells], x[is_among_cells]] = labels.max() + 1 + np.arange(is_among_cells.sum())
    distances, nearest = ndimage.distance_transform_edt(seeds == 0, MPP, return_indices=True)
    cells = seeds[tuple(nearest)]
    reach_um = _spread(rng, 1, 9) * rng.lognormal(0, 0.3, seeds.max() + 1)
    cells = _warped(rng, (cells * (distances < reach_um[cells])).astype(np.uint16), rng.uniform(0, 0.7), 6)
    return np.where(labels > 0, labels, cells)


def _stroma(rng: Generator) -> np.ndarray:
    """Fibres, bundles of muscle and clefts, between 0 and about 1."""
    fibres = _dots(rng, _spread(rng, 300, 9000), (0.3, rng.uniform(1, 4)), rng.uniform(8, 25))
    bundles = _dots(rng, 500, (6, 18), rng.uniform(3, 8))
    mottle = (0.5 + 0.4 * _noise(rng, _spread(rng, 1.5, 12))).clip(0)
    stroma = np.tensordot(rng.dirichlet(np.ones(4)), [fibres, bundles, mottle, np.ones(SHAPE)], 1)
    clefts = _dots(rng, _spread(rng, 30, 3000), (1, rng.uniform(3, 14)), rng.uniform(1, 6))
    return _warped(rng, (1.5 * stroma * (1 - clefts)).astype(np.float32), rng.uniform(0, 1.5), 10)


def _partly_blurred(rng: Generator, stain: np.ndarray) -> np.ndarray:
    """A section is thicker than the depth of focus, and cuts some edges at a slant."""
    share = (rng.uniform(-0.3, 0.7) + 0.4 * _noise(rng, 10)).clip(0, 1)
    return stain + share * (cv2.GaussianBlur(stain, (0, 0), 0.9 / MPP) - stain)


def _stain(rng: Generator, tissue: Tissue, compartment: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Optical densities of haematoxylin, of DAB, and of grey: the outlines of red cells and fibres that refract."""
    labels = tissue.labels
    cells = _cells(rng, labels)
    count = cells.max() + 1
    outside = labels == 0
    stroma = _stroma(rng)
    cytoplasm = (cells > 0) * outside * np.exp(rng.uniform(0.05, 0.3) * _noise(rng, _spread(rng, 1, 5)))
    cytoplasm_uptake = rng.uniform(0, 0.5)
    ground = cytoplasm_uptake * cytoplasm + rng.uniform(0, 0.6) * stroma * (cells == 0)
    uptake = np.where(outside, 1, rng.lognormal(0, rng.uniform(0.1, 0.4), count)[labels])
    counterstain = _spread(rng, 0.07, 0.7)
    chromatin = _partly_blurred(rng, tissue.chromatin * uptake)
    haematoxylin = counterstain * (chromatin + ground + 0.8 * cytoplasm_uptake * ~outside)

    is_positive = rng.random(count) < rng.uniform(-0.15, 1.2)
    strength = (_spread(rng, 0.15, 2) * rng.lognormal(0, rng.uniform(0.1, 1.1), count)).clip(0, 4) * is_positive
    strength[0] = 0
    haze = _spread(rng, 0.004, 0.12) * (rng.random() * cytoplasm + stroma * outside + rng.random() * ~outside)
    if compartment == "nucleus":
        graininess = rng.uniform(0.05, 0.6, count)[labels]
        texture = np.exp(graininess * (0.8 * _noise(rng, rng.uniform(0.7, 1.6)) + 0.7 * _noise(rng, 3.5)))
        dab = _partly_blurred(rng, strength[labels] * texture * tissue.chromatin.clip(0.3, 1.5) ** rng.random())
        dab += strength[cells] * cytoplasm * _spread(rng, 0.003, 0.1)
        haematoxylin *= np.where(is_positive[labels] & ~outside, rng.uniform(0.4, 1), 1)
    elif compartment == "cytoplasm":
        dab = strength[cells].clip(0, 1.5) * (cytoplasm + rng.uniform(0, 0.4) * ~outside)
    else:
        width = rng.integers(1, 3)
        lines = cv2.dilate(_borders(cells).view(np.uint8), np.ones((width, width), np.uint8))
        beside = cv2.dilate(strength[cells].clip(0, 2), np.ones((3, 3), np.uint8))
        dab = lines * beside * np.exp(rng.uniform(0, 0.6) * _noise(rng, 4))
        dab += strength[cells].clip(0, 1.5) * rng.uniform(0, 0.3) * (cytoplasm + 0.4 * ~outside)
    specks = _dots(rng, _spread(rng, 10, 2000), (0.3, 2)) * _spread(rng, 0.05, 1)

    red_cells = _dots(rng, _spread(rng, 10, 2500), (3, 6), 1.2) * outside
    refraction = _borders(red_cells) * _spread(rng, 0.02, 0.3) + red_cells * rng.uniform(0, 0.03)
    refraction += _spread(rng, 0.003, 0.06) * stroma * (cells == 0) * abs(_noise(rng, 1))
    return haematoxylin * (1 - red_cells), dab + haze + specks, refraction


def _scan(rng: Generator, haematoxylin: np.ndarray, dab: np.ndarray, grey: np.ndarray) -> np.ndarray:
    blue = np.array(HAEMATOXYLIN) + rng.uniform(-0.5, 1) * np.array([0.13, -0.13, -0.05]) + rng.normal(0, 0.04, 3)
    brown = np.array(DAB) + rng.uniform(-0.3, 1) * np.array([0.14, 0.03, -0.05]) + rng.normal(0, 0.025, 3)
    amounts = np.dstack([haematoxylin, dab, grey]).astype(np.float32)
    light = cv2.exp(cv2.transform(amounts, -np.log(10) * np.array([blue, brown, np.ones(3)]).T))
    light = cv2.GaussianBlur(light, (0, 0), float(_spread(rng, 0.15, 0.8)) / MPP)
    light += rng.uniform(0, 0.8) * (light - cv2.GaussianBlur(light, (0, 0), 1.5))  # scanners sharpen
    black = rng.uniform(-4, 14) + rng.normal(0, 2.5, 3)
    white = 230 + rng.normal(0, 3) + rng.normal(0, 1.2, 3)
    image = black + light * (white - black) + rng.uniform(0.3, 3) * rng.standard_normal((*SHAPE, 1), np.float32)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 98))]
    _, jpeg = cv2.imencode(".jpg", image.clip(0, 255).round().astype(np.uint8)[..., ::-1], quality)
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)
