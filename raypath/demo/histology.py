"""Paint colorectal tissue as H&E shows it.

A painting is a square uint8 image with two channels: how much haematoxylin and how much eosin each pixel took up.
Lengths are in µm, and `mpp` turns them into pixels.
"""

import cv2
import numpy as np

Stain = tuple[float, float]

_CLEAR: Stain = (2, 4)
_MUCIN: Stain = (16, 12)
_SUBPIXEL_BITS = 3
# Optical density of each stain in red, green and blue.
_ABSORPTION = np.array([[0.70, 0.92, 0.36], [0.10, 0.78, 0.33]], np.float32)


def smooth_noise(rng: np.random.Generator, size_px: int, grain_px: float) -> np.ndarray:
    """A square of noise with a deviation near 1, which changes over `grain_px`."""
    knots = max(2, round(size_px / grain_px))
    coarse = rng.standard_normal((knots, knots), np.float32)
    return cv2.resize(coarse, (size_px, size_px), interpolation=cv2.INTER_CUBIC)


def paint_tissue(rng: np.random.Generator, label: str, size_px: int, mpp: float) -> np.ndarray:
    """Paint `tumor` (crowded, irregular, dark glands), `normal` (even crypts) or `other` (stroma, muscle or fat)."""
    if label == "tumor":
        return _tumor(rng, size_px, mpp)
    if label == "normal":
        return _normal(rng, size_px, mpp)
    kind = rng.choice(["stroma", "muscle", "fat"])
    if kind == "muscle":
        return _fibres(rng, size_px, mpp, ground=(22, 140), nuclei_per_mm2=1300, swirl=0.25)
    painting = _fibres(rng, size_px, mpp, ground=(16, 88), nuclei_per_mm2=1500, swirl=0.8)
    if kind == "fat":
        _add_fat(painting, rng, mpp)
    return painting


def transmittance(painting: np.ndarray, rng: np.random.Generator, strength: np.ndarray) -> np.ndarray:
    """The share of red, green and blue light that a painting lets through, given the strength of its two stains."""
    size_px = len(painting)
    amount = cv2.GaussianBlur(painting, (3, 3), 0.7).astype(np.float32)
    grain = 1 + 0.11 * smooth_noise(rng, size_px, 2.5) + 0.05 * smooth_noise(rng, size_px, size_px / 6)
    amount *= cv2.merge([grain, grain])
    return cv2.exp(cv2.transform(amount, -(_ABSORPTION * strength[:, None]).T / 115))


def _fill(painting: np.ndarray, outlines: np.ndarray, stain: Stain, mpp: float) -> None:
    for outline in np.rint(outlines * (2**_SUBPIXEL_BITS / mpp)).astype(np.int32):
        cv2.fillConvexPoly(painting, outline, stain, cv2.LINE_8, _SUBPIXEL_BITS)


def _ovals(centres: np.ndarray, angles: np.ndarray, length: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Outlines of ovals, from centres given as complex numbers."""
    turn = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    shape = length[:, None] * np.cos(turn) + 1j * width[:, None] * np.sin(turn)
    points = centres[:, None] + shape / 2 * np.exp(1j * angles)[:, None]
    return np.stack([points.real, points.imag], axis=-1)


def _add_cells(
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
    outlines = _ovals(centres, angles + rng.normal(0, 0.15, len(centres)), length, width)
    for first, shade in enumerate((0.75, 1.0, 1.2)):
        _fill(painting, outlines[first::3], (stain[0] * shade, stain[1]), mpp)


def _scatter(rng: np.random.Generator, size_um: float, per_mm2: float) -> np.ndarray:
    return rng.uniform(0, size_um, (round(per_mm2 * size_um**2 / 1e6), 2)) @ np.array([1, 1j])


def _sample(field: np.ndarray, points: np.ndarray, mpp: float) -> np.ndarray:
    x, y = (np.clip(part / mpp, 0, len(field) - 1).astype(int) for part in (points.real, points.imag))
    return field[y, x]


def _honeycomb(rng: np.random.Generator, size_um: float, step_um: float, jitter: float) -> np.ndarray:
    reach = int(size_um / step_um) + 1
    across, down = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    points = across + down * np.exp(1j * np.pi / 3) + rng.normal(0, jitter, (len(down), 2)) @ np.array([1, 1j])
    points = (points + rng.random()) * step_um * np.exp(1j * rng.uniform(0, np.pi))
    return points[abs(points) < (size_um + step_um) / 2] + size_um * (0.5 + 0.5j)


def _fibres(
    rng: np.random.Generator, size_px: int, mpp: float, *, ground: Stain, nuclei_per_mm2: float, swirl: float
) -> np.ndarray:
    """Collagen or muscle: fibres and spindle nuclei that follow one slowly turning direction."""
    painting = cv2.merge([np.full((size_px, size_px), amount, np.uint8) for amount in ground])
    flow = rng.uniform(0, np.pi) + swirl * smooth_noise(rng, 64, 16)
    flow_mpp = size_px * mpp / len(flow)
    for stain, size_um, per_mm2 in (
        ((ground[0], ground[1] * 1.35), (70, 5), 1500),
        ((ground[0] * 0.6, ground[1] * 0.65), (55, 4), 1300),
        ((4, 18), (45, 2), 600),
        ((150, 60), (15, 3.5), nuclei_per_mm2),
    ):
        centres = _scatter(rng, size_px * mpp, per_mm2)
        _add_cells(painting, rng, centres, _sample(flow, centres, flow_mpp), size_um, stain, mpp)
    return painting


def _add_lymphocytes(painting: np.ndarray, rng: np.random.Generator, per_mm2: float, mpp: float) -> None:
    centres = _scatter(rng, len(painting) * mpp, per_mm2)
    _add_cells(painting, rng, centres, centres.real, (6, 5), (175, 55), mpp)


def _add_fat(painting: np.ndarray, rng: np.random.Generator, mpp: float) -> None:
    size_um = len(painting) * mpp
    centres = _honeycomb(rng, size_um, 52, 0.09)
    lobes = smooth_noise(rng, 32, 9)
    centres = centres[_sample(lobes, centres, size_um / 32) > np.quantile(lobes, 0.3)]
    length, width = rng.uniform(48, 62, (2, len(centres)))
    for outline in zip(*(_ovals(centres, centres.real, length + d, width + d) for d in (0, -5)), strict=True):
        _fill(painting, outline[0][None], (25, 105), mpp)
        _fill(painting, outline[1][None], _CLEAR, mpp)


def _normal(rng: np.random.Generator, size_px: int, mpp: float) -> np.ndarray:
    """Crypts cut across: rings of goblet cells with small nuclei at their base, in a loose, cell-rich stroma."""
    painting = _fibres(rng, size_px, mpp, ground=(22, 66), nuclei_per_mm2=700, swirl=1.5)
    _add_lymphocytes(painting, rng, 4500, mpp)
    step_um = rng.uniform(98, 118)
    crypts = _honeycomb(rng, size_px * mpp, step_um, 0.04)
    tilt = rng.uniform(0, np.pi) + rng.normal(0, 0.3, len(crypts))
    width = step_um * rng.uniform(0.66, 0.76, len(crypts))
    length = width * rng.uniform(1.05, 1.25, len(crypts))
    _fill(painting, _ovals(crypts, tilt, length + 3, width + 3), (48, 88), mpp)
    for count, depth, size_um, stain in ((11, 0.52, (21, 11), _MUCIN), (38, 0.89, (8, 4.5), (165, 60))):
        turn = (np.arange(count) + rng.normal(0, 0.17, (len(crypts), count))) * 2 * np.pi / count
        spokes = (length[:, None] * np.cos(turn) + 1j * width[:, None] * np.sin(turn)) * np.exp(1j * tilt)[:, None]
        centres = crypts[:, None] + spokes * rng.normal(depth, 0.03, turn.shape) / 2
        _add_cells(painting, rng, centres.ravel(), np.angle(spokes).ravel(), size_um, stain, mpp)
    _fill(painting, _ovals(crypts, tilt, length * 0.2, width * 0.14), _CLEAR, mpp)
    return painting


def _tumor(rng: np.random.Generator, size_px: int, mpp: float) -> np.ndarray:
    """Fused glands with ragged lumens, lined by large, piled-up nuclei, in a reactive stroma."""
    painting = _fibres(rng, size_px, mpp, ground=(24, 80), nuclei_per_mm2=1800, swirl=1.0)
    _add_lymphocytes(painting, rng, 900, mpp)
    field = smooth_noise(rng, size_px, rng.uniform(55, 80) / mpp) + 0.25 * smooth_noise(rng, size_px, 24 / mpp)
    edge, lumen, debris = np.quantile(field[::8, ::8], [rng.uniform(0.2, 0.36), rng.uniform(0.84, 0.9), 0.975])
    painting[field > edge] = (72, 92)
    centres = _scatter(rng, size_px * mpp, 11000)
    height = _sample(field, centres, mpp)
    centres = centres[(height > edge + 0.05) & (rng.uniform(0.6, 1.0, len(height)) > (height - edge) / (lumen - edge))]
    slope_x, slope_y = (_sample(field, centres + step, mpp) - _sample(field, centres, mpp) for step in (4, 4j))
    _add_cells(painting, rng, centres, np.arctan2(slope_y, slope_x), (13, 6.5), (165, 70), mpp)
    painting[field > lumen] = _CLEAR
    painting[field > debris] = (30, 105)
    return painting
