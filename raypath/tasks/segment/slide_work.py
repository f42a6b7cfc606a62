"""The first step of segmenting a slide: cut its windows, from its file or from the blocks that a dataset holds."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from raypath.annotations.base import IGNORE
from raypath.drawing.overlays import Canvas, mosaic_canvas
from raypath.extract.survey import slide_details, survey
from raypath.extract.work import Rows, SlideResult, Steps, resolution_facts, slide_notes
from raypath.models.bundle import Bundle
from raypath.models.inputs import sharpness
from raypath.models.windows import ReadBox, Window, centres, cut_window
from raypath.recipes.schema import Recipe
from raypath.slides.frame import Box, Frame
from raypath.store.columns import pack_columns
from raypath.store.dataset import Dataset, stored_rows
from raypath.store.manifest import Source
from raypath.store.mosaic import Mosaic
from raypath.tasks.segment.crops import labelled_mosaic
from raypath.tasks.segment.messages import CutSlide, CutWindow, SlideToJudge, SlideToTally, as_row
from raypath.tasks.segment.stitching import heatmap_stride, members_of
from raypath.threads import in_order

_MOST_THREADS = 8  # each has two windows waiting in memory
_SHARPNESS_STAINED_ABOVE = 0.1  # the share of a window's squares. With less, it would be the sharpness of glass


@dataclass(frozen=True)
class Pixels:
    """A slide at a model's resolution. `tiles` has the left and top of each tile of `tile_px` that holds tissue."""

    read: ReadBox
    frame: Frame
    tiles: np.ndarray
    tile_px: int

    @classmethod
    def of(cls, mosaic: Mosaic) -> "Pixels":
        return cls(mosaic.image, mosaic.frame, mosaic.tiles, mosaic.tile_px)


@dataclass(frozen=True)
class _OpenSlide:
    """`details` are what a dataset records of it. `result` is asked last, so that it names all damage that was met."""

    pixels: Pixels
    details: dict[str, Any]
    canvas: Callable[[], Canvas]
    result: Callable[[], SlideResult]


def with_tissue_areas(sources: Sequence[Source], datasets: Sequence[Dataset]) -> list[Source]:
    """Give a dataset's slides the area of tissue that was measured when they were tiled, for `read_to_judge`."""
    areas = {slide.slide_id: slide.facts.get("tissue_mm2") for dataset in datasets for slide in dataset.ledger.slides()}
    return [
        replace(source, options=source.options | {"tissue_mm2": areas[source.slide_id]}) if source.shard else source
        for source in sources
    ]


def read_to_judge(bundle: Bundle, exact: bool, source: Source, threads: int) -> Steps:
    """A slide's windows, for the folds that know least of its patient."""
    open_slide = _open_stored if source.shard else _open_file
    with open_slide(source, bundle.recipe) as slide:
        columns = {
            "slide_id": source.slide_id,
            "path": str(source.path),
            **pack_columns(source.columns),
            "slide_digest": slide.details["digest"],
            "tissue_fraction": float(len(slide.pixels.tiles) > 0),
        }
        folds, exposure = bundle.seen.folds_for(columns | {"core_id": source.slide_id})
        cut = yield from cut_windows(bundle, source.slide_id, slide.pixels, tuple(folds), threads, trim=not exact)
        rest = SlideToJudge(
            cut, columns, exposure, slide.details["slide_mpp"], slide.details["tissue_mm2"], slide.canvas()
        )
        yield [as_row(source.slide_id, rest)]
        return slide.result()


def read_to_tally(bundle: Bundle, source: Source, threads: int) -> Steps:
    """A stored slide's windows and labels, for the fold that `source.options` names."""
    mosaic = labelled_mosaic(source, bundle.recipe)
    folds = (source.options["fold"],)
    cut = yield from cut_windows(bundle, source.slide_id, Pixels.of(mosaic), folds, threads, trim=True)
    labels = mosaic.sampled(mosaic.block_labels, IGNORE, cut.stride)
    yield [as_row(source.slide_id, SlideToTally(cut, labels))]
    return SlideResult()


def cut_windows(
    bundle: Bundle, slide_id: str, pixels: Pixels, folds: tuple[int, ...], threads: int, trim: bool
) -> Generator[Rows, None, CutSlide]:
    """A row for each window under the tiles. A window of glass gives an empty list, to show that the reader lives."""
    recipe, extent = bundle.recipe, pixels.frame.extent
    stride = heatmap_stride(extent, members_of(bundle, folds)[0].spec.stride)

    def cut(centre: Box) -> tuple[Window | None, float | None]:
        window = cut_window(pixels.read, extent, centre, recipe, trim)
        if window is None or window.stained.mean() <= _SHARPNESS_STAINED_ABOVE:
            return window, None
        return window, sharpness(window.image)

    wanted = list(centres(extent, pixels.tiles, pixels.tile_px, recipe))
    threads = max(1, min(threads, len(wanted), _MOST_THREADS))
    sharpnesses = []
    for window, window_sharpness in in_order(cut, wanted, threads):
        if window_sharpness is not None:
            sharpnesses.append(window_sharpness)
        yield [as_row(slide_id, CutWindow(window, folds, stride))] if window else []
    return CutSlide(pixels.frame, folds, stride, tuple(sharpnesses))


@contextmanager
def _open_stored(source: Source, recipe: Recipe) -> Iterator[_OpenSlide]:
    recorded = source.options
    mosaic = Mosaic.of(stored_rows(source), recorded, classes={})
    canvas = partial(mosaic_canvas, mosaic, recipe.mpp)
    result = partial(SlideResult, recorded["status"], recorded["message"])
    yield _OpenSlide(Pixels.of(mosaic), recorded, canvas, result)


@contextmanager
def _open_file(source: Source, recipe: Recipe) -> Iterator[_OpenSlide]:
    # Tissue between tiles that do not touch would never be segmented.
    without_gaps = recipe.model_copy(update={"stride": min(recipe.stride, recipe.size)})
    with source.open() as slide:
        found = survey(slide, without_gaps)

        def read(box: Box) -> np.ndarray:
            left, top, right, bottom = box
            return slide.read(*found.frame.at(left, top), right - left, bottom - top, recipe.mpp)

        def result() -> SlideResult:
            return SlideResult("ok", " ".join(slide_notes(slide)), resolution_facts(slide, source))

        pixels = Pixels(read, found.frame, found.tiles, recipe.size)
        details = slide_details(slide, source, found.frame, recipe) | {"tissue_mm2": found.tissue_mm2}
        yield _OpenSlide(pixels, details, partial(found.canvas, slide), result)
