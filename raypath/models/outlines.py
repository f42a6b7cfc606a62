"""Make a core look as if it had been punched with another needle, and cut out with another margin of glass.

All training cores of a study tend to have one size, so each of their tiles holds the same share of glass in the same
place. Without these views, a core of any other size or margin would be unlike them all.
"""

import cv2
import numpy as np

from raypath.models.inputs import CorePixels

_SHARE = 0.6  # of the views of a core that is seen whole
_SIDE_STEP_PX = 32  # few shapes of image occur, as among the cores themselves
_LEAST_SIDE = 0.6  # of the image's side. That much of a round core's middle holds no glass
_PUNCHED_SHARE = 0.65
_RADII = (0.17, 0.5)  # of the side
_GLASS = 243
_PADDED_SHARE = 0.6
_WHITE = 255
_MOST_SHIFT = 0.8  # of a tile's way to the middle of the image, in either direction
_TILE_SCALES = (0.5, 1.3)  # the image's edge cuts off the outer tiles of a core, by as much as its size leaves over


def cut_otherwise(pixels: CorePixels, generator: np.random.Generator) -> CorePixels:
    """In some draws, the middle of each image. Each tile stays in its part of the core, so its label still holds."""
    if pixels.boxes is None or generator.random() >= _SHARE:
        return pixels
    most_steps = pixels.side_px // _SIDE_STEP_PX
    side_px = _SIDE_STEP_PX * int(generator.integers(np.ceil(_LEAST_SIDE * most_steps), most_steps + 1))
    start = (pixels.side_px - side_px) // 2
    middle = slice(start, start + side_px)
    images = [_padded(_punched(image[middle, middle], generator), generator) for image in pixels.images]
    boxes = [_moved(own * side_px / pixels.side_px, side_px, generator) for own in pixels.boxes]
    return CorePixels(np.stack(images), boxes, pixels.corners)


def _punched(image: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    if generator.random() >= _PUNCHED_SHARE:
        return image
    side_px = len(image)
    radius_px = round(side_px * generator.uniform(*_RADII))
    disc = cv2.circle(np.zeros((side_px, side_px), np.uint8), (side_px // 2, side_px // 2), radius_px, [1], cv2.FILLED)
    return cv2.copyTo(image, disc, np.full_like(image, _GLASS))


def _padded(image: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """With the white frame that brings a core's image to a multiple of the step."""
    if generator.random() >= _PADDED_SHARE:
        return image
    frame_px = int(generator.integers(1, _SIDE_STEP_PX // 2))
    inside = slice(frame_px, -frame_px)
    framed = np.full_like(image, _WHITE)
    framed[inside, inside] = image[inside, inside]
    return framed


def _moved(boxes: np.ndarray, side_px: int, generator: np.random.Generator) -> np.ndarray:
    halves = (boxes[:, 2:] - boxes[:, :2]) / 2
    centres = boxes[:, :2] + halves
    to_middle = (side_px / 2 - centres).clip(-halves, halves)
    centres += generator.uniform(-_MOST_SHIFT, _MOST_SHIFT, halves.shape) * to_middle
    halves *= generator.uniform(*_TILE_SCALES, halves.shape)
    return np.hstack([centres - halves, centres + halves]).clip(0, side_px)
