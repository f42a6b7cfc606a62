"""Paint prostate glands as H&E shows them: benign, Gleason pattern 3, and the growth patterns of Gleason pattern 4.

Each function paints over a square window of stroma, within the boolean mask `inside`. Lengths are in µm.
A growth pattern only decides where glands lie and where they open. The stain, the number of nuclei and the share of
lumen are drawn in one way for all of them, so that structure tells them apart and colour does not.
"""

import cv2
import numpy as np

from raypath.demo.brushes import CLEAR, Stain, add_cells, as_points, fill, honeycomb, ovals, sample, smooth_noise

# Where the glands are, and a field that is highest where they open into lumens.
_Growth = tuple[np.ndarray, np.ndarray]

_CYTOPLASM: Stain = (37, 71)
_NUCLEUS: Stain = (140, 58)
_NUCLEI_PER_MM2 = 5600
_LUMEN_SHARE = (0.16, 0.28)
_STROMA_AS_LUMEN = 0.17


def paint_cancer(painting: np.ndarray, rng: np.random.Generator, name: str, inside: np.ndarray, mpp: float) -> None:
    """Paint the growth pattern `name`. Raises KeyError unless it is `g3` or one of the five `g4_` classes."""
    grow = {
        "g3": _separate,
        "g4_fused": _fused,
        "g4_ill_defined": _ill_defined,
        "g4_complex_fused": _complex_fused,
        "g4_glomeruloid": _glomeruloid,
        "g4_cribriform": _cribriform,
    }[name]
    glands, openness = grow(rng, inside, mpp)
    gland_share = glands.sum() / inside.sum()
    # Stroma is paler than epithelium, so a pattern that keeps some gets less lumen.
    lumen_share = max(rng.uniform(*_LUMEN_SHARE) - _STROMA_AS_LUMEN * (1 - gland_share), 0.05) / gland_share
    lumens = glands & (openness > np.quantile(openness[glands][::7], 1 - min(lumen_share, 0.5)))
    stain = np.multiply(_CYTOPLASM, rng.uniform(0.82, 1.18, 2))
    painting[glands] = stain

    count = round(_NUCLEI_PER_MM2 * rng.uniform(0.85, 1.15) * inside.sum() * mpp**2 / 1e6)
    depth_um = _depth(glands, mpp)
    basal, angles = _along(rng, depth_um > 4.5, 8, mpp)
    room_um = _depth(glands & ~lumens, mpp)
    kept = rng.permutation(np.flatnonzero(sample(room_um, basal, mpp) > 1.5))[: round(0.85 * count)]
    add_cells(painting, rng, basal[kept], angles[kept], (7.5, 6), _NUCLEUS, mpp)
    piled = honeycomb(rng, len(inside) * mpp, 9, 0.16)
    piled = piled[(sample(room_um, piled, mpp) > 4) & (sample(depth_um, piled, mpp) > 10)]
    piled = rng.permutation(piled)[: count - len(kept)]
    add_cells(painting, rng, piled, rng.uniform(0, np.pi, len(piled)), (7.5, 6), _NUCLEUS, mpp)
    painting[lumens] = CLEAR


def paint_benign(painting: np.ndarray, rng: np.random.Generator, inside: np.ndarray, mpp: float) -> None:
    """Paint one benign gland: a wide, folded lumen lined by pale, tall cells on a layer of flat basal cells."""
    folds = smooth_noise(rng, inside.shape, 24 / mpp)
    gland = _blur(_depth(inside, mpp) - 11 * np.maximum(folds, 0), 4, mpp) > 2.5
    depth_um = _depth(gland, mpp)
    painting[gland] = (22, 46)
    for level_um, step_um, turn, size_um in ((1.2, 13, np.pi / 2, (8, 3)), (6, 6, 0, (6.5, 4.5))):
        centres, angles = _along(rng, depth_um > level_um, step_um, mpp)
        add_cells(painting, rng, centres, angles + turn, size_um, (160, 55), mpp)
    painting[depth_um - 2.5 * folds + smooth_noise(rng, inside.shape, 6 / mpp) > 19] = CLEAR
    if depth_um.max() > 42 and rng.random() < 0.4:  # a corpus amylaceum, laid down in rings
        y, x = np.unravel_index(depth_um.argmax(), depth_um.shape)
        centre, radius_um = np.array([(x + 1j * y) * mpp]), depth_um.max() - 24
        for share, eosin in ((1.5, 125), (1.15, 95), (0.8, 130), (0.4, 105)):
            length = np.array([share * radius_um])
            fill(painting, ovals(centre, centre.real, length, 0.85 * length), (16, eosin), mpp)


def _separate(rng: np.random.Generator, inside: np.ndarray, mpp: float) -> _Growth:
    """Small glands with one lumen each, and stroma all round them."""
    depth_um = _blur(_cells(rng, inside, rng.uniform(56, 68), 1.15, mpp), 5.5, mpp)
    return inside & (depth_um > 6), depth_um


def _fused(rng: np.random.Generator, inside: np.ndarray, mpp: float) -> _Growth:
    """Chains of drawn-out glands that have lost part of the stroma between them."""
    depth_um = _cells(rng, inside, rng.uniform(46, 54), 2.0, mpp)
    joined = smooth_noise(rng, inside.shape, 30 / mpp) > -0.1
    glands = _blur(inside & (joined | (depth_um > 4)), 3, mpp) > 0.55
    return glands, _blur(depth_um, 1.5, mpp) + 1.3 * smooth_noise(rng, inside.shape, 11 / mpp)


def _ill_defined(rng: np.random.Generator, inside: np.ndarray, mpp: float) -> _Growth:
    """Tiny nests and cords with slits for lumens."""
    depth_um = _blur(_cells(rng, inside, rng.uniform(28, 34), 1.4, mpp), 2, mpp)
    slits = smooth_noise(rng, inside.shape, 15 / mpp)
    return inside & (depth_um > 2.2), 0.5 * smooth_noise(rng, inside.shape, 12 / mpp) - abs(slits)


def _complex_fused(rng: np.random.Generator, inside: np.ndarray, mpp: float) -> _Growth:
    """One mass with winding, branching lumens, and stroma only far from them."""
    maze = smooth_noise(rng, inside.shape, rng.uniform(30, 38) / mpp)
    maze -= np.median(maze[inside])
    channel_um = np.maximum(_depth(maze > 0, mpp), _depth(maze <= 0, mpp))
    glands = _blur(inside & (channel_um < 32), 3, mpp) > 0.5
    rim_um = np.maximum(18 - _depth(inside, mpp), 0)
    return glands, 1.5 * smooth_noise(rng, inside.shape, 18 / mpp) - _blur(channel_um + rim_um, 2, mpp)


def _glomeruloid(rng: np.random.Generator, inside: np.ndarray, mpp: float) -> _Growth:
    """Wide glands, each with a tuft that hangs from one side and leaves a crescent of lumen."""
    cells_um = _cells(rng, inside, rng.uniform(112, 132), 1.1, mpp)
    glands = inside & (_blur(cells_um, 9, mpp) > 9) & (cells_um > 1.5)
    depth_um = _blur(_depth(glands, mpp), 3, mpp)
    slope_y, slope_x = np.gradient(_blur(depth_um, 4, mpp), mpp)
    side = rng.uniform(0, 2 * np.pi)
    stalk = np.maximum(slope_x * np.cos(side) + slope_y * np.sin(side), 0)
    return glands, 0.7 * smooth_noise(rng, inside.shape, 9 / mpp) - abs(depth_um - 15) - 12 * stalk**2


def _cribriform(rng: np.random.Generator, inside: np.ndarray, mpp: float) -> _Growth:
    """One sheet without stroma, punched with round lumens like a sieve."""
    step_um = rng.uniform(36, 45)
    centres = honeycomb(rng, len(inside) * mpp, step_um, 0.08)
    centres = centres[sample(_depth(inside, mpp), centres, mpp) > 18]
    width = step_um * rng.uniform(0.15, 0.45, len(centres))
    holes = np.zeros((*inside.shape, 2), np.uint8)
    fill(holes, ovals(centres, centres.real, width * rng.uniform(1, 1.3, len(centres)), width), (1, 1), mpp)
    rim_um = np.maximum(12 - _depth(inside, mpp), 0)
    return inside, 0.6 * smooth_noise(rng, inside.shape, 14 / mpp) - _depth(holes[..., 0] == 0, mpp) - 2 * rim_um


def _cells(rng: np.random.Generator, inside: np.ndarray, step_um: float, stretch: float, mpp: float) -> np.ndarray:
    """Share `inside` out among jittered seeds, and give each pixel's distance to the wall of its share."""
    size_px = len(inside)
    seeds = honeycomb(rng, size_px * mpp, step_um / stretch**0.5, 0.16) / mpp
    seeds = seeds[(np.minimum(seeds.real, seeds.imag) >= 0) & (np.maximum(seeds.real, seeds.imag) < size_px)]
    # Maps a pixel of the window to the plane of the seeds, so that the shares come out stretched and turned.
    warp = cv2.getRotationMatrix2D((size_px / 2, size_px / 2), rng.uniform(0, 180), 1)
    warp[0] /= stretch
    warp[0, 2] += size_px / 2 * (1 - 1 / stretch)
    # Seeds near the rim would leave slivers.
    room_um = cv2.warpAffine(_depth(inside, mpp), warp, inside.shape)
    seeds = seeds[sample(room_um, seeds, 1) >= min(0.1 * step_um, sample(room_um, seeds, 1).max())]
    unseeded = np.ones(inside.shape, np.uint8)
    unseeded[seeds.imag.astype(int), seeds.real.astype(int)] = 0
    nearest = cv2.distanceTransformWithLabels(unseeded, cv2.DIST_L2, 5)[1].astype(np.float32)
    shares = cv2.warpAffine(nearest, warp, inside.shape, flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)
    return _depth(inside & (cv2.morphologyEx(shares, cv2.MORPH_GRADIENT, np.ones((2, 2))) == 0), mpp)


def _along(rng: np.random.Generator, mask: np.ndarray, step_um: float, mpp: float) -> tuple[np.ndarray, np.ndarray]:
    """Points about `step_um` apart on every edge of a mask, and the direction across the edge at each."""
    points, across = [np.empty(0, complex)], [np.empty(0)]
    for contour in cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        edge = as_points(contour[:, 0]) * mpp
        picks = np.arange(0, len(edge), step_um / mpp).astype(int)
        points.append(edge[picks])
        across.append(np.angle(edge[(picks + 3) % len(edge)] - edge[(picks - 3) % len(edge)]) + np.pi / 2)
    centres = np.concatenate(points)
    return centres + as_points(rng.normal(0, 0.9, (len(centres), 2))), np.concatenate(across)


def _depth(mask: np.ndarray, mpp: float) -> np.ndarray:
    """How far each pixel lies inside a mask, in µm."""
    return cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5) * mpp


def _blur(field: np.ndarray, sigma_um: float, mpp: float) -> np.ndarray:
    return cv2.GaussianBlur(field.astype(np.float32), (0, 0), sigma_um / mpp)
