"""Cut the cores out of one TMA slide, or take a whole image as one core."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from raypath.drawing.colours import STATUS_COLOURS
from raypath.errors import SlideError, UsageError
from raypath.extract.arrays import find_array
from raypath.extract.quality.measure import quality_of
from raypath.extract.work import Rows, SlideResult, Steps, resolution_facts, slide_notes
from raypath.io.files import content_digest, file_name
from raypath.recipes.schema import Recipe
from raypath.slides.frame import Frame
from raypath.slides.reader import Slide
from raypath.slides.tissue import stained_fraction
from raypath.store.columns import is_precut, pack_columns
from raypath.store.manifest import Source
from raypath.store.pixels import encode
from raypath.store.shards import Record
from raypath.threads import in_order

MAX_CORE_PX = 16_384
_SMALLEST_CORE_MM = 0.1
_LARGEST_CORE_MM = 10
_MARGIN = 1.1  # of a core's diameter: sections stretch, and centres are found on a coarse overview


@dataclass(frozen=True)
class CoreOptions:
    precut: bool = False
    detect_only: bool = False
    core_diameter_mm: float | None = None

    def __post_init__(self) -> None:
        if self.core_diameter_mm is not None and not _SMALLEST_CORE_MM <= self.core_diameter_mm <= _LARGEST_CORE_MM:
            raise UsageError(f"--core-diameter-mm is {self.core_diameter_mm:g}. Give millimetres, such as 0.6.")
        if self.precut and (self.detect_only or self.core_diameter_mm):
            raise UsageError("--precut takes each image as one core, so it goes with no option of core detection.")


class SlideCores:
    """The cores of an open slide, which are found at once and cut at `mpp` one by one. Raises SlideError."""

    def __init__(self, slide: Slide, source: Source, options: CoreOptions, mpp: float) -> None:
        self.mpp = mpp
        self._slide, self._source, self._precut = slide, source, options.precut
        self._scale = mpp / np.array(slide.mpp_xy)  # level-0 pixels for each pixel of a core's image
        self._array = None if options.precut else find_array(slide, source, options.core_diameter_mm)
        shared: dict[str, Any] = {
            "slide_digest": content_digest(source.path),
            "slide_mpp": slide.mpp,
            "image": None,
            "bounds_x": slide.bounds[0],
            "bounds_y": slide.bounds[1],
            "scale_x": self._scale[0],
            "scale_y": self._scale[1],
        }
        self.cores = [core | shared for core in (self._array.cores if self._array else [_whole_image(slide, source)])]

    def cut(self, core: Record) -> tuple[Record, np.ndarray]:
        """The core's row, which now says where its image lies; and that image."""
        slide, scale = self._slide, self._scale
        if self._precut:
            corner = np.array(slide.bounds[:2])
            size = np.maximum(1, np.round(slide.bounds[2:] / scale))
        else:
            size = np.full(2, round(core["diameter_mm"] * 1000 * _MARGIN / self.mpp))
            centre = np.array([core["x"], core["y"]]) / scale
            corner = np.round(centre - size / 2) * scale  # on a whole pixel of the image
        if size.max() > MAX_CORE_PX:
            raise SlideError(
                f"{self._source.path}: a core would be {size.max():,.0f} px wide, over {MAX_CORE_PX:,}. "
                "Choose a coarser --mpp; and give --precut only for images of one core."
            )
        image = slide.read(corner[0], corner[1], int(size[0]), int(size[1]), self.mpp)
        row = core | {"image_x": float(corner[0]), "image_y": float(corner[1])}
        if core.get("tissue_fraction") is None:  # no detection measured it
            row["tissue_fraction"] = round(stained_fraction(image), 3)
        return row, image

    def result(self, captions: Mapping[str, str] | None = None) -> SlideResult:
        """Ask last, so that it names all damage that was met. The overlay shows `captions`, which are by core id."""
        slide, source = self._slide, self._source
        found = self._array.result(captions or {}) if self._array else SlideResult()
        statuses = Counter(core["status"] for core in self.cores)
        facts = resolution_facts(slide, source) | found.facts | {status: statuses[status] for status in STATUS_COLOURS}
        scan = {"frame": asdict(Frame.of(slide, self.mpp)), "dimensions": list(slide.dimensions)}
        message = " ".join([found.message, *slide_notes(slide)]).strip()
        return replace(found, message=message, facts=facts, details=found.details | {"scan": scan})


def cut_cores(recipe: Recipe, options: CoreOptions, source: Source, threads: int, *, quality: bool = False) -> Steps:
    """Yields the row of each core, with its image and perhaps its `quality_flags`, and returns the slide's result."""
    with source.open() as slide:
        if not options.detect_only:
            slide.check_resolution(recipe.mpp)
        found = SlideCores(slide, source, options, recipe.mpp)
        images: dict[str, bytes] = {}

        def cut(core: Record) -> Rows:
            if options.detect_only or core["status"] == "missing":
                return [core]
            row, image = found.cut(core)
            if quality:
                row |= core_quality(core, image, recipe.mpp)
            row["image"] = encode(image, recipe.lossless)
            if source.options.get("images"):
                images[image_file(core, recipe.lossless)] = row["image"]
            return [row]

        yield from in_order(cut, found.cores, min(threads, len(found.cores)) or 1)
        result = found.result()
        return replace(result, files=result.files | images)


def core_quality(core: Record, image: np.ndarray, mpp: float) -> Record:
    return quality_of(image, mpp, None if is_precut(core) else core["diameter_mm"] * 1000)


def image_file(core: Record, lossless: bool) -> str:
    """Where --images writes the core."""
    return f"images/{file_name(core['core_id'])}.{'png' if lossless else 'jpg'}"


def _whole_image(slide: Slide, source: Source) -> Record:
    x, y, width, height = slide.bounds
    diameter_mm = round(max(width * slide.mpp_xy[0], height * slide.mpp_xy[1]) / 1000, 3)
    place = {"x": x + width / 2, "y": y + height / 2, "diameter_mm": diameter_mm, "status": "present"}
    ids = {"core_id": source.slide_id, "slide_id": source.slide_id}
    return ids | place | pack_columns(source.columns)
