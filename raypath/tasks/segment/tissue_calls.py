"""A segmenter's word on where tumour is: its target's outline in each core."""

from collections.abc import Generator
from functools import partial

import numpy as np

from raypath.extract.work import Rows, SlideResult, Steps, Work, with_each_row
from raypath.models.bundle import Bundle
from raypath.runtime.plan import Plan
from raypath.slides.frame import Box, Frame
from raypath.store.heatmaps import level
from raypath.store.manifest import Source
from raypath.store.output import PARTS
from raypath.store.pixels import decode, encode_labels
from raypath.store.shards import Record
from raypath.tasks.segment.ensemble import TargetSegmenter
from raypath.tasks.segment.messages import MESSAGE, SegmentedWindow
from raypath.tasks.segment.slide_work import Pixels, cut_windows
from raypath.tasks.segment.stitching import Stitched
from raypath.tasks.tissue_calls import TISSUE_CALLS


def plan_tissue_calls(read: Work, bundle: Bundle) -> Plan:
    """Each core is segmented as a small slide of its own."""
    networks = partial(TargetSegmenter, bundle)
    work = partial(_read_windows, read, bundle)
    return Plan(work, TISSUE_CALLS, PARTS, bundle.recipe.slide_timeout_s, networks, partial(_as_calls, bundle))


def _read_windows(read: Work, bundle: Bundle, source: Source, threads: int) -> Steps:
    return with_each_row(read(source, threads), partial(_windows_then_core, bundle))


def _windows_then_core(bundle: Bundle, core: Record) -> Generator[Rows, None, None]:
    """The core's own row has the `CutSlide` that its windows share, unless it is not a patient's tissue."""
    if core["status"] != "present":
        yield [core | {"image": None, MESSAGE: None}]
        return
    image = decode(core["image"])
    height, width = image.shape[:2]

    def read(box: Box) -> np.ndarray:
        left, top, right, bottom = box
        return image[top:bottom, left:right]

    frame = Frame((0, 0), (1, 1), (width, height), (0, 0, width, height))
    pixels = Pixels(read, frame, np.zeros((1, 2), int), max(width, height))
    folds, _ = bundle.seen.folds_for(core)
    cut = yield from cut_windows(bundle, core["slide_id"], pixels, tuple(folds), threads=1, trim=True)
    yield [core | {"image": None, MESSAGE: cut}]


def _as_calls(bundle: Bundle, source: Source, rows: Rows, result: SlideResult) -> tuple[Rows, SlideResult]:
    cores = []
    windows: list[SegmentedWindow] = []
    for row in rows:
        message = row[MESSAGE]
        if isinstance(message, SegmentedWindow):
            windows.append(message)
            continue
        cores.append(row | _call(bundle, Stitched.of(bundle, message, windows)) if message else row)
        windows = []
    return cores, result


def _call(bundle: Bundle, stitched: Stitched) -> Record:
    recipe = bundle.recipe
    cutoff = recipe.regions.cutoff or float(bundle.cutoffs["dice"])
    is_target = stitched.mean().values >= level(cutoff)
    novelty = (stitched.novelty or 0) / bundle.cutoffs.get("novelty", 1)
    return {
        "tissue": recipe.target if is_target.any() else None,
        "outline": encode_labels(is_target.view(np.uint8)),
        "is_unlike": novelty > recipe.review.max_novelty,
    }
