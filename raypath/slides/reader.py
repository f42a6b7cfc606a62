"""Open a slide of any format and read it at an exact resolution."""

import math
import warnings
from contextlib import ExitStack
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Self, cast

from raypath.errors import SlideError
from raypath.io.files import as_path
from raypath.slides.files import slide_on_disk
from raypath.slides.formats import missing, open_pyramid
from raypath.slides.pyramid import Area, Image, Level, Pyramid, white
from raypath.slides.resample import SAME_SCALE, Axis, resample
from raypath.words import count

if TYPE_CHECKING:
    from raypath.slides.tiff_levels import JpegLevel

MAX_STATED_MPP = 100.0  # anything coarser is a screen's or a printer's setting, not a scanner's
_PRINTER_DPI = (300, 350, 400, 600)  # what image editors write, though it is under 100 µm/px
MAX_FINER = 0.2
_SAME_MPP = 0.05  # people round 0.2427 to 0.25


class Slide:
    """An open slide. Positions are level-0 pixels in OpenSlide's frame. Any number of threads may read at once.

    It shows `scene`, counted from 1, of the file's `scenes`. `remarks` say what was assumed or left unread.
    """

    def __init__(
        self, path: Path, pyramid: Pyramid, mpp_xy: tuple[float, float] | None, held: ExitStack | None = None
    ) -> None:
        self.path = path
        self.format = pyramid.format
        self.dimensions = pyramid.levels[0].size
        self.bounds: Area = pyramid.bounds or (0, 0, *self.dimensions)
        self.downsamples = tuple(sum(level.scale) / 2 for level in pyramid.levels)
        self.mpp = sum(mpp_xy) / 2 if mpp_xy else None
        self.scene, self.scenes = pyramid.scene, pyramid.scenes
        self.remarks = list(pyramid.remarks)
        self._mpp_xy = mpp_xy
        self._pyramid = pyramid
        self._held = held or ExitStack()  # the local copy of a remote slide
        self._closed = False

    @property
    def mpp_xy(self) -> tuple[float, float]:
        """µm per level-0 pixel along x and y. Raises SlideError if that is not known."""
        if self._mpp_xy is None:
            stated = self._pyramid.mpp_xy
            cause = f"states {max(stated):.4g} µm/px, which no scanner gives" if stated else "states no resolution"
            raise SlideError(
                f"{self.path}: the file {cause}. Give its µm/px with --slide-mpp, or in a manifest's mpp column."
            )
        return self._mpp_xy

    @property
    def damage(self) -> list[Area]:
        """The (x, y, width, height) of each area that reads so far could not decode, and so returned white."""
        areas = set()
        for level in self._pyramid.levels:
            scale_x, scale_y = level.scale
            for x, y, width, height in level.damage.copy():
                left, top = max(0, math.floor(x * scale_x)), max(0, math.floor(y * scale_y))
                right = min(math.ceil((x + width) * scale_x), self.dimensions[0])
                bottom = min(math.ceil((y + height) * scale_y), self.dimensions[1])
                areas.add((left, top, right - left, bottom - top))
        return sorted(areas)

    def check_resolution(self, mpp: float) -> None:
        """Raise SlideError if the scan's resolution is unknown, or `mpp` is over 20% finer."""
        scan_mpp = max(self.mpp_xy)
        if not (1 - MAX_FINER - 1e-9) * scan_mpp <= mpp < math.inf:
            raise SlideError(
                f"{self.path}: {mpp:.4g} µm/px was asked for, but the scan has only {scan_mpp:.4g} µm/px. Give "
                f"`raypath run tile`, `cores` or `embed` --mpp {scan_mpp:.4g}, or a coarser resolution, and a new "
                "--out. A finer model of cores or regions is then adapted to that dataset by `raypath run train "
                "DATASET --model MODEL`. If the file's figure is wrong, give the true one in a manifest's mpp column."
            )

    def read(
        self, x: float, y: float, width: int, height: int, mpp: float | None = None, *, exact: bool = False
    ) -> Image:
        """RGB pixels of shape (height, width, 3) at `mpp`, or at level 0, with their top left corner at (x, y).

        What is outside the slide, unscanned, transparent or corrupt is white; the last is added to `damage`.
        With `exact`, JPEG tiles are decoded whole before they are reduced, which is slower and gives true means.
        Raises SlideError as `check_resolution` does, or if nothing in the file decodes.
        """
        step = (1.0, 1.0)
        if mpp is not None:
            self.check_resolution(mpp)
            step = (mpp / self.mpp_xy[0], mpp / self.mpp_xy[1])
        across, down = Axis(float(x), step[0], width), Axis(float(y), step[1], height)
        return self._read(self._levels_for(across, down)[0], across, down, rough=False, exact=exact)

    def overview(self, mpp: float) -> tuple[Image, float]:
        """The area of `bounds`, from its corner, and its resolution: `mpp`, or the scan's own if that is coarser."""
        mpp = max(mpp, *self.mpp_xy)
        x, y, width, height = self.bounds
        step_x, step_y = mpp / self.mpp_xy[0], mpp / self.mpp_xy[1]
        across, down = Axis(x, step_x, max(1, round(width / step_x))), Axis(y, step_y, max(1, round(height / step_y)))
        *coarser, finest = self._levels_for(across, down)[:2]
        # One corrupt tile of a coarse level would hide millimetres of tissue that the next level still has.
        for level in coarser:
            known = level.damage.copy()
            try:
                image = self._read(level, across, down, rough=True)
            except SlideError:
                continue
            if not level.damage:
                return image, mpp
            level.damage = known
        return self._read(finest, across, down, rough=True), mpp

    def stored_level(self, mpp: float) -> "JpegLevel | None":
        """The level of JPEG tiles whose resolution is exactly `mpp`, if there is one."""
        for level in self._pyramid.levels:
            if hasattr(level, "copy") and all(map(math.isclose, level.scale, (mpp / own for own in self.mpp_xy))):
                return cast("JpegLevel", level)
        return None

    def _levels_for(self, across: Axis, down: Axis) -> list[Level]:
        """The levels that are fine enough, coarsest first."""
        limit_x, limit_y = across.step * (1 + SAME_SCALE), down.step * (1 + SAME_SCALE)
        base, *others = self._pyramid.levels
        return [*(level for level in others[::-1] if level.scale[0] <= limit_x and level.scale[1] <= limit_y), base]

    def _read(self, level: Level, across: Axis, down: Axis, rough: bool, exact: bool = False) -> Image:
        if self._closed:
            raise ValueError(f"{self.path} is closed")
        (left, right), (top, bottom) = across.inside(self.dimensions[0]), down.inside(self.dimensions[1])
        if left >= right or top >= bottom:
            return white(across.count, down.count)
        columns, rows = across.part(left, right).scaled(level.scale[0]), down.part(top, bottom).scaled(level.scale[1])
        image = resample(level, columns, rows, rough, exact)
        if image.shape[:2] == (down.count, across.count):
            return image
        padded = white(across.count, down.count)
        padded[top:bottom, left:right] = image
        return padded

    def close(self) -> None:
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if not self._closed:
            self._closed = True
            self._pyramid.close()
            self._held.__exit__(kind, error, traceback)


def open_slide(
    path: str | Path, *, mpp: float | None = None, slide_mpp: float | None = None, scene: int | None = None
) -> Slide:
    """Open a slide file, a plain image, or a DICOM slide by its folder or any one of its files.

    `mpp` overrides the file's resolution. `slide_mpp` serves if the file states none, over 100 µm/px or a printer's.
    `scene` chooses in a file with several, counting from 1. Without it the largest is opened, with a warning.
    Raises SlideError if the file is missing, empty, truncated, unsupported or absurdly large.
    A slide in a bucket is read from a cached copy, and a failure of the storage raises StorageError.
    """
    slide = open_scene(path, scene, mpp, slide_mpp)
    with ExitStack() as cleanup:
        cleanup.callback(slide.close)
        if scene not in (None, slide.scene):
            raise SlideError(f"{path}: it has {count(slide.scenes, 'scene')}, and so no scene {scene}.")
        if scene is None and slide.scenes > 1:
            warnings.warn(f"{path} has {slide.scenes} scenes. Opened the largest; choose with scene=N.", stacklevel=2)
        cleanup.pop_all()
    return slide


def open_scene(path: str | Path, scene: int | None, mpp: float | None, slide_mpp: float | None) -> Slide:
    """As `open_slide`, for a `scene` that may be a guess: a file that has no such scene gives its largest."""
    path = as_path(path)
    for given in (mpp, slide_mpp):
        if given is not None and not 0 < given < math.inf:
            raise SlideError(f"{path}: its resolution was given as {given} µm/px. Give a number above 0.")
    with ExitStack() as stack:
        try:
            local = stack.enter_context(slide_on_disk(path))
        except FileNotFoundError as error:
            raise missing(error.filename) from error
        pyramid, held = open_pyramid(local, scene), stack.pop_all()
    stated = pyramid.mpp_xy
    if stated and not all(0 < value <= MAX_STATED_MPP for value in stated):
        stated = None
    is_printers = stated and any(math.isclose(25_400 / dpi, stated[0], rel_tol=1e-3) for dpi in _PRINTER_DPI)
    if is_printers and (mpp or slide_mpp):
        stated = None
    given = mpp or slide_mpp
    if mpp is None and stated:
        slide = Slide(path, pyramid, stated, held)
    else:
        slide = Slide(path, pyramid, (given, given) if given else None, held)
    if given and stated and not all(math.isclose(given, value, rel_tol=_SAME_MPP) for value in stated):
        figures = " by ".join(dict.fromkeys(f"{value:.4g}" for value in stated))
        if mpp:
            remark = f"The mpp given contradicts the file: {mpp:.4g} µm/px was used, but it states {figures}."
        else:
            remark = f"--slide-mpp was not used, as the file states {figures} µm/px: a manifest's mpp overrides that."
        slide.remarks.append(remark)
    return slide
