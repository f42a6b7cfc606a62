"""Sample an image along rays from the centres of cells. Lengths are in µm, from the image's top left corner."""

import cv2
import numpy as np
from scipy.spatial import KDTree

RAYS = 12
DIRECTIONS = np.exp(2j * np.pi * np.arange(RAYS) / RAYS).astype(np.complex64)
_NEIGHBOURS = 6
_CELLS_AT_ONCE = 2048  # OpenCV takes under 32,767 rows, and fewer stay in the cache


def along_rays(image: np.ndarray, mpp: float, centres: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Values by cell, ray and distance. `centres` are x + iy, and `distances` broadcast to the result's shape."""
    shape = (len(centres), RAYS, distances.shape[-1])
    distances = np.broadcast_to(distances.astype(np.float32), shape)
    centres_px = (centres / mpp - (0.5 + 0.5j)).astype(np.complex64)
    steps_px = (DIRECTIONS / np.float32(mpp))[:, None]
    values = np.empty(shape, image.dtype)
    for first in range(0, len(centres), _CELLS_AT_ONCE):
        batch = slice(first, first + _CELLS_AT_ONCE)
        points = np.ascontiguousarray(distances[batch] * steps_px)
        points += centres_px[batch, None, None]
        xy = points.view(np.float32).reshape(len(points), -1, 2)
        sampled = cv2.remap(image, xy, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        values[batch] = sampled.reshape(points.shape)
    return values


def at_centres(image: np.ndarray, mpp: float, centres: np.ndarray) -> np.ndarray:
    rows = (centres.imag / mpp).astype(int).clip(0, image.shape[0] - 1)
    columns = (centres.real / mpp).astype(int).clip(0, image.shape[1] - 1)
    return image[rows, columns]


def nearest_ray(ways: np.ndarray) -> np.ndarray:
    """The number of the ray that points most nearly along each x + iy."""
    return np.rint(np.angle(ways) * RAYS / (2 * np.pi)).astype(int) % RAYS


def tree_of(centres: np.ndarray) -> KDTree:
    return KDTree(np.column_stack([centres.real, centres.imag]))


def territories(centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """How far each ray runs before it enters another cell, whose border lies midway between the two nuclei's edges."""
    reach = np.full((len(centres), RAYS), np.inf, np.float32)
    if len(centres) < 2:
        return reach
    tree = tree_of(centres)
    distances, neighbours = tree.query(tree.data, range(2, min(_NEIGHBOURS + 1, len(centres)) + 1))
    for distance, neighbour in zip(distances.T, neighbours.T, strict=True):
        border = (distance + radii - radii[neighbour]) / 2
        towards = (centres[neighbour] - centres) / distance
        cosines = (towards.conj().astype(np.complex64)[:, None] * DIRECTIONS).real
        np.minimum(reach, border[:, None] / cosines.clip(1e-3), out=reach)
    return reach
