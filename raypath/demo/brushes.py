"""Brushes for painting tissue as H&E shows it.

A painting is a uint8 image with two channels: how much haematoxylin and how much eosin each pixel took up.
Lengths are in µm, and `mpp` turns them into pixels. Points are complex numbers, x + iy, from the top left corner.
"""

import cv2
import numpy as np

Stain = tuple[float, float]
Shape = tuple[int, ...]  # height and width in pixels come first

GLASS = (243, 242, 244)
CLEAR: Stain = (2, 4)
_SUBPIXEL_BITS = 3
# Optical density of each stain in red, green and blue.
_ABSORPTION = np.array([[0.70, 0.92, 0.36], [0.10, 0.78, 0.33]], np.float32)


def smooth_noise(rng: np.random.Generator, shape: Shape, grain_px: float) -> np.ndarray:
    """Noise with a deviation near 1, which changes over `grain_px`."""
    knots = [max(2, round(side / grain_px)) for side in shape[:2]]
    coarse = rng.standard_normal(knots, np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def transmittance(painting: np.ndarray, rng: np.random.Generator, strength: np.ndarray) -> np.ndarray:
    """The share of red, green and blue light that a painting lets through, given the strength of its two stains."""
    shape = painting.shape
    amount = cv2.GaussianBlur(painting, (3, 3), 0.7).astype(np.float32)
    grain = 1 + 0.11 * smooth_noise(rng, shape, 2.5) + 0.05 * smooth_noise(rng, shape, shape[0] / 6)
    amount *= cv2.merge([grain, grain])
    return cv2.exp(cv2.transform(amount, -(_ABSORPTION * strength[:, None]).T / 115))


def fill(painting: np.ndarray, outlines: np.ndarray, stain: Stain, mpp: float) -> None:
    """Fill convex outlines."""
    for outline in np.rint(outlines * (2**_SUBPIXEL_BITS / mpp)).astype(np.int32):
        cv2.fillConvexPoly(painting, outline, stain, cv2.LINE_8, _SUBPIXEL_BITS)


def ovals(centres: np.ndarray, angles: np.ndarray, length: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Outlines of ovals, from centres given as complex numbers."""
    turn = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    shape = length[:, None] * np.cos(turn) + 1j * width[:, None] * np.sin(turn)
    points = centres[:, None] + shape / 2 * np.exp(1j * angles)[:, None]
    return np.stack([points.real, points.imag], axis=-1)


def add_cells(
    painting: np.ndarray,
    rng: np.random.Generator,
    centres: np.ndarray,
    angles: np.ndarray,
    size_um: tuple[float, float],
    stain: Stain,
    mpp: float,
) -> None:
    """Draw ovals of about one size, in three shades of a stain."""
    length, width = (side * rng.uniform(0.75, 1.25, len(centres)) for side in size_um)
    outlines = ovals(centres, angles + rng.normal(0, 0.15, len(centres)), length, width)
    for first, shade in enumerate((0.75, 1.0, 1.2)):
        fill(painting, outlines[first::3], (stain[0] * shade, stain[1]), mpp)


def as_points(xy: np.ndarray) -> np.ndarray:
    """Rows of x and y as complex numbers."""
    return xy[:, 0] + 1j * xy[:, 1]


def scatter(rng: np.random.Generator, shape: Shape, per_mm2: float, mpp: float) -> np.ndarray:
    """Random points all over a painting."""
    height, width = shape[0] * mpp, shape[1] * mpp
    return as_points(rng.uniform(0, (width, height), (round(per_mm2 * (width * height) / 1e6), 2)))


def sample(field: np.ndarray, points: np.ndarray, mpp: float) -> np.ndarray:
    """The value of a field under each point, or at its nearest edge."""
    x = np.clip(points.real / mpp, 0, field.shape[1] - 1).astype(int)
    y = np.clip(points.imag / mpp, 0, field.shape[0] - 1).astype(int)
    return field[y, x]


def honeycomb(rng: np.random.Generator, size_um: float, step_um: float, jitter: float) -> np.ndarray:
    """Jittered points of a hexagonal grid, over the disc that fills a square."""
    reach = int(size_um / step_um) + 1
    across, down = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    points = across + down * np.exp(1j * np.pi / 3) + as_points(rng.normal(0, jitter, (len(down), 2)))
    points = (points + rng.random()) * step_um * np.exp(1j * rng.uniform(0, np.pi))
    return points[abs(points) < (size_um + step_um) / 2] + size_um * (0.5 + 0.5j)


def fibres(
    rng: np.random.Generator,
    shape: Shape,
    mpp: float,
    *,
    ground: Stain,
    nuclei_per_mm2: float,
    swirl: float,
    bends: int = 4,
) -> np.ndarray:
    """Collagen or muscle: fibres and spindle nuclei whose direction turns about `bends` times across the image."""
    painting = cv2.merge([np.full(shape[:2], amount, np.uint8) for amount in ground])
    flow = rng.uniform(0, np.pi) + swirl * smooth_noise(rng, (16 * bends, 16 * bends), 16)
    flow_mpp = max(shape[:2]) * mpp / len(flow)
    for stain, size_um, per_mm2 in (
        ((ground[0], ground[1] * 1.35), (70, 5), 1500),
        ((ground[0] * 0.6, ground[1] * 0.65), (55, 4), 1300),
        ((4, 18), (45, 2), 600),
        ((150, 60), (15, 3.5), nuclei_per_mm2),
    ):
        centres = scatter(rng, shape, per_mm2, mpp)
        add_cells(painting, rng, centres, sample(flow, centres, flow_mpp), size_um, stain, mpp)
    return painting


def add_lymphocytes(painting: np.ndarray, rng: np.random.Generator, per_mm2: float, mpp: float) -> None:
    centres = scatter(rng, painting.shape, per_mm2, mpp)
    add_cells(painting, rng, centres, centres.real, (6, 5), (175, 55), mpp)
