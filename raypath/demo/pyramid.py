"""Write an image as a whole-slide file."""

from pathlib import Path

import cv2
import numpy as np
import tifffile

TILE_PX = 256
_JPEG_QUALITY = 88
_SMALLEST_LEVEL_PX = 512


def write_pyramid(path: Path, image: np.ndarray, mpp: float) -> None:
    """Write an RGB uint8 image as a tiled JPEG TIFF that states its resolution, each level half the one before.

    `image` becomes level 0. OpenSlide opens the file as a generic tiled TIFF.
    """
    level = image
    with tifffile.TiffWriter(path) as tiff:
        while True:
            px_per_cm = 1e4 / mpp * level.shape[1] / image.shape[1]
            tiff.write(
                level,
                photometric="rgb",
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                compressionargs={"level": _JPEG_QUALITY},
                resolution=(px_per_cm, px_per_cm),
                resolutionunit="CENTIMETER",
                subfiletype=0 if level is image else 1,
                metadata=None,
                maxworkers=1,
            )
            height, width = level.shape[:2]
            if max(height, width) < 2 * _SMALLEST_LEVEL_PX or min(height, width) < 2:
                return
            level = cv2.resize(level, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
