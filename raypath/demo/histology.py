"""Paint colorectal tissue as H&E shows it, on a square painting. Lengths are in µm."""

import numpy as np

from raypath.demo.brushes import (
    CLEAR,
    Stain,
    add_cells,
    add_lymphocytes,
    fibres,
    fill,
    honeycomb,
    ovals,
    sample,
    scatter,
    smooth_noise,
)

_MUCIN: Stain = (16, 12)


def paint_tissue(rng: np.random.Generator, label: str, size_px: int, mpp: float) -> np.ndarray:
    """Paint `tumor` (crowded, irregular, dark glands), `normal` (even crypts) or `other` (stroma, muscle or fat)."""
    if label == "tumor":
        return _tumor(rng, size_px, mpp)
    if label == "normal":
        return _normal(rng, size_px, mpp)
    kind = rng.choice(["stroma", "muscle", "fat"])
    if kind == "muscle":
        return fibres(rng, (size_px, size_px), mpp, ground=(22, 140), nuclei_per_mm2=1300, swirl=0.25)
    painting = fibres(rng, (size_px, size_px), mpp, ground=(16, 88), nuclei_per_mm2=1500, swirl=0.8)
    if kind == "fat":
        _add_fat(painting, rng, mpp)
    return painting


def _add_fat(painting: np.ndarray, rng: np.random.Generator, mpp: float) -> None:
    size_um = len(painting) * mpp
    centres = honeycomb(rng, size_um, 52, 0.09)
    lobes = smooth_noise(rng, (32, 32), 9)
    centres = centres[sample(lobes, centres, size_um / 32) > np.quantile(lobes, 0.3)]
    length, width = rng.uniform(48, 62, (2, len(centres)))
    for outline in zip(*(ovals(centres, centres.real, length + d, width + d) for d in (0, -5)), strict=True):
        fill(painting, outline[0][None], (25, 105), mpp)
        fill(painting, outline[1][None], CLEAR, mpp)


def _normal(rng: np.random.Generator, size_px: int, mpp: float) -> np.ndarray:
    """Crypts cut across: rings of goblet cells with small nuclei at their base, in a loose, cell-rich stroma."""
    painting = fibres(rng, (size_px, size_px), mpp, ground=(22, 66), nuclei_per_mm2=700, swirl=1.5)
    add_lymphocytes(painting, rng, 4500, mpp)
    step_um = rng.uniform(98, 118)
    crypts = honeycomb(rng, size_px * mpp, step_um, 0.04)
    tilt = rng.uniform(0, np.pi) + rng.normal(0, 0.3, len(crypts))
    width = step_um * rng.uniform(0.66, 0.76, len(crypts))
    length = width * rng.uniform(1.05, 1.25, len(crypts))
    fill(painting, ovals(crypts, tilt, length + 3, width + 3), (48, 88), mpp)
    for count, depth, size_um, stain in ((11, 0.52, (21, 11), _MUCIN), (38, 0.89, (8, 4.5), (165, 60))):
        turn = (np.arange(count) + rng.normal(0, 0.17, (len(crypts), count))) * 2 * np.pi / count
        spokes = (length[:, None] * np.cos(turn) + 1j * width[:, None] * np.sin(turn)) * np.exp(1j * tilt)[:, None]
        centres = crypts[:, None] + spokes * rng.normal(depth, 0.03, turn.shape) / 2
        add_cells(painting, rng, centres.ravel(), np.angle(spokes).ravel(), size_um, stain, mpp)
    fill(painting, ovals(crypts, tilt, length * 0.2, width * 0.14), CLEAR, mpp)
    return painting


def _tumor(rng: np.random.Generator, size_px: int, mpp: float) -> np.ndarray:
    """Fused glands with ragged lumens, lined by large, piled-up nuclei, in a reactive stroma."""
    painting = fibres(rng, (size_px, size_px), mpp, ground=(24, 80), nuclei_per_mm2=1800, swirl=1.0)
    add_lymphocytes(painting, rng, 900, mpp)
    shape = painting.shape
    field = smooth_noise(rng, shape, rng.uniform(55, 80) / mpp) + 0.25 * smooth_noise(rng, shape, 24 / mpp)
    edge, lumen, debris = np.quantile(field[::8, ::8], [rng.uniform(0.2, 0.36), rng.uniform(0.84, 0.9), 0.975])
    painting[field > edge] = (72, 92)
    centres = scatter(rng, shape, 11000, mpp)
    height = sample(field, centres, mpp)
    centres = centres[(height > edge + 0.05) & (rng.uniform(0.6, 1.0, len(height)) > (height - edge) / (lumen - edge))]
    slope_x, slope_y = (sample(field, centres + step, mpp) - sample(field, centres, mpp) for step in (4, 4j))
    add_cells(painting, rng, centres, np.arctan2(slope_y, slope_x), (13, 6.5), (165, 70), mpp)
    painting[field > lumen] = CLEAR
    painting[field > debris] = (30, 105)
    return painting
