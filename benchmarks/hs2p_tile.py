"""Tile a folder with hs2p, in hs2p's own environment:  python hs2p_tile.py SLIDES OUT MPP SIZE STRIDE"""

import os
import sys
from pathlib import Path

from hs2p import SegmentationConfig, SlideSpec, TilingConfig, tile_slides

if __name__ == "__main__":
    slides, out, mpp, size, stride = sys.argv[1:]
    done = tile_slides(
        [SlideSpec(sample_id=path.stem, image_path=path) for path in sorted(Path(slides).iterdir())],
        tiling=TilingConfig(
            backend="openslide",
            requested_spacing_um=float(mpp),
            requested_tile_size_px=int(size),
            tolerance=0.01,
            overlap=1 - int(stride) / int(size),
        ),
        segmentation=SegmentationConfig(method="hsv", downsample=64),
        output_dir=Path(out),
        num_workers=os.cpu_count(),
        save_tiles=True,
        jpeg_backend="turbojpeg",
    )
    Path(out, "tiles.txt").write_text(str(sum(slide.num_tiles for slide in done)))
