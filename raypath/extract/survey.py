"""Find a slide's tissue, and the tiles that cover it."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from raypath.drawing.overlays import Canvas
from raypath.errors import SlideError
from raypath.io.files import content_digest
from raypath.recipes.schema import Recipe
from raypath.slides.frame import Frame
from raypath.slides.grid import coverage, tile_count
from raypath.slides.reader import Slide
from raypath.slides.tissue import is_dark_field, optical_density_mask, tissue_mask
from raypath.store.manifest import Source

MAX_TILES = 20_000_000
_OVERLAY_PX = 1000
_MOST_ZOOM = 3  # of an overview, for its overlay
_MASK_MPP = 16.0
_LEAST_MASK_PX = 256  # along a small image
_MPP_SLACK = 1.05  # a power of two that is only this much too coarse is still taken


@dataclass(frozen=True)
class Survey:
    """`overview` and `mask` are at `mpp`. `tiles` has the left, top (in output pixels) and tissue share of each."""

    frame: Frame
    overview: np.ndarray
    mpp: float
    mask: np.ndarray
    tiles: np.ndarray

    @property
    def tissue_mm2(self) -> float:
        return round(np.count_nonzero(self.mask) * (self.mpp / 1000) ** 2, 4)

    def canvas(self, slide: Slide) -> Canvas:
        zoom = min(self.mpp / max(slide.mpp_xy), _OVERLAY_PX / max(self.overview.shape), _MOST_ZOOM)
        return Canvas.of(self.overview, self.mpp, slide.bounds, slide.mpp_xy, zoom)


def survey(slide: Slide, recipe: Recipe) -> Survey:
    """Raises SlideError."""
    slide.check_resolution(recipe.mpp)
    frame = Frame.of(slide, recipe.mpp)
    counts = [tile_count(length, recipe.size, recipe.stride) for length in frame.extent]
    if math.prod(counts) > MAX_TILES:
        raise SlideError(f"{slide.path}: its grid has {math.prod(counts):,} tiles, over {MAX_TILES:,}. Raise --stride.")
    overview, mpp = slide.overview(_mask_mpp(slide))
    if recipe.tissue.method != "none" and is_dark_field(overview):
        raise SlideError(
            f"{slide.path}: it looks like fluorescence, with bright spots on black, and raypath finds tissue only in "
            "brightfield scans. Leave it out. To cut it all the same, give `run tile` or `run embed` "
            "--set tissue.method=none."
        )
    mask = _mask(overview, mpp, recipe)
    margin = np.subtract(slide.bounds[:2], frame.origin) / frame.scale
    lefts, tops = (np.arange(number) * recipe.stride for number in counts)
    shares = coverage(mask, mpp / recipe.mpp, lefts - margin[0], tops - margin[1], recipe.size)
    least_share = 0 if recipe.tissue.method == "none" else recipe.tissue.min_fraction
    rows, columns = np.nonzero(shares >= least_share)
    tiles = np.column_stack([lefts[columns], tops[rows], shares[rows, columns]])
    return Survey(frame, overview, mpp, mask, tiles)


def slide_details(slide: Slide, source: Source, frame: Frame, recipe: Recipe) -> dict[str, Any]:
    """What a job that reads only the dataset must know of the slide."""
    of_scan = {"digest": content_digest(source.path), "slide_mpp": slide.mpp, "dimensions": list(slide.dimensions)}
    return {"frame": asdict(frame), "size": recipe.size, **of_scan}


def _mask_mpp(slide: Slide) -> float:
    """The resolution of the tissue mask: the scan's own times a power of two, which is the cheapest to read."""
    scan_mpp = max(slide.mpp_xy)
    wanted = min(_MASK_MPP, max(slide.bounds[2:]) * scan_mpp / _LEAST_MASK_PX)
    halvings = math.floor(math.log2(_MPP_SLACK * wanted / scan_mpp))
    return scan_mpp * 2 ** max(0, halvings)


def _mask(overview: np.ndarray, mpp: float, recipe: Recipe) -> np.ndarray:
    if recipe.tissue.method == "none":
        return np.ones(overview.shape[:2], bool)
    return tissue_mask(overview, mpp) if recipe.tissue.method == "auto" else optical_density_mask(overview)
