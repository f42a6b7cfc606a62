"""Independent answers to hold the slide reader against."""

import cv2
import numpy as np
import openslide


def difference(found, expected):
    """The mean difference in grey levels."""
    assert found.shape == expected.shape
    return float(np.mean(cv2.absdiff(np.ascontiguousarray(found), np.ascontiguousarray(expected))))


def area_means(image, x, y, width, height, step):
    """The exact mean of `image` over each output pixel, from running sums. `step` is a number or (x, y)."""
    means = image.astype(np.float64)
    for start, count, size in zip((y, x), (height, width), np.broadcast_to(step, 2)[::-1], strict=True):
        edges = start + np.arange(count + 1) * size
        whole = np.minimum(edges.astype(int), len(means) - 1)
        sums = means.cumsum(axis=0)[whole] - means[whole] * (whole + 1 - edges)[:, None, None]
        means = (np.diff(sums, axis=0) / size).swapaxes(0, 1)
    return np.rint(means).astype(np.uint8)


def worst_disagreement(slide, path=None):
    """The largest mean difference from OpenSlide over a slide's bounds, among all levels of 64 px or more."""
    differences = []
    with openslide.OpenSlide(path or slide.path) as reference:
        assert slide.dimensions == reference.dimensions
        for level, downsample in enumerate(reference.level_downsamples):
            x, y, width, height = (int(value / downsample) for value in slide.bounds)
            if level and min(width, height) < 64:
                break
            corner = (round(x * downsample), round(y * downsample))
            rgba = np.asarray(reference.read_region(corner, level, (width, height)))
            expected = np.where(rgba[..., 3:] > 127, rgba[..., :3], np.uint8(255))
            found = slide.read(*corner, width, height, slide.mpp * downsample if level else None)
            differences.append(difference(found, expected))
    return max(differences)
