"""Annotations that were drawn as shapes.

Where shapes overlap, an ignored one wins. Otherwise the smaller does, so that a focus drawn inside a larger region
keeps its class; at equal areas, the class that is listed later. The order in the file never matters.
Where a file has frames (`Region*`), only what lies within them is labelled, and the rest is ignored.
"""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from raypath.annotations.base import CORRECTION, IGNORE, Annotations, Pair, Region, refused
from raypath.annotations.frames import Frames
from raypath.annotations.geojson import read_geojson
from raypath.annotations.names import FRAME, FRAME_NAME, SKIP, UNCLASSIFIED, Naming
from raypath.annotations.outlines import Outlines, polygons_of, read_text
from raypath.annotations.overlaps import flatten, stacked_pairs, visible_parts
from raypath.annotations.raster import Painter
from raypath.annotations.trace import gather
from raypath.annotations.xml_formats import read_xml
from raypath.slides.reader import Slide
from raypath.words import count, some

_LISTED = 30


def read_shapes(path: Path, slide: Slide, naming: Naming) -> "Shapes":
    """Read XML or GeoJSON, whichever the file holds. Raises SlideError if it is malformed or past a limit."""
    try:
        text = read_text(path)
        outlines = read_xml(text, path, slide) if text.startswith("<") else read_geojson(text, slide.bounds[:2])
        if outlines.withheld and not outlines.shapes:
            cause = f"none of its shapes is a region ({_by_kind(outlines.skipped)})"
            raise refused(path, cause, " ".join(dict.fromkeys(outlines.withheld.values())))
        return Shapes(path, slide, outlines, naming)
    except (ValueError, shapely.errors.GEOSException) as error:
        fix = "Export it again from ASAP, QuPath, ImageScope, HALO or NDP.view."
        raise refused(path, f"cannot be read as annotations: {error}", fix) from error


def _by_kind(skipped: Counter[str]) -> str:
    return some((f"{kind}: {number:,}" for kind, number in sorted(skipped.items()) if number), _LISTED)


class Shapes(Annotations):
    """Polygons cut to the slide's bounds, held from the lowest priority to the highest."""

    def __init__(self, path: Path, slide: Slide, outlines: Outlines, naming: Naming) -> None:
        classes, label_of, notes = naming.assign(outlines.names)
        super().__init__(path, slide, classes, notes)
        labels = np.array([label_of[names] for names in outlines.names], int)
        labelled = list(zip(outlines.shapes, labels, strict=True))
        self._shapes = [shape for shape, label in labelled if label not in (SKIP, FRAME)]
        self._shape_labels = labels[(labels != SKIP) & (labels != FRAME)]
        drawn_frames = [shape.geometry for shape, label in labelled if label == FRAME]
        self._frames = Frames(drawn_frames) if drawn_frames else None
        skipped = +outlines.skipped
        unwanted = (names for names in outlines.names if label_of[names] == SKIP)
        skipped.update(f"named '{''.join(names[:1]).strip() or UNCLASSIFIED}'" for names in unwanted)
        notes += outlines.notes + naming.background_notes(label_of.values())
        self.skipped, self.repaired = skipped.total(), outlines.repaired
        if skipped:
            notes.append(f"Skipped {count(self.skipped, 'shape')} ({_by_kind(skipped)}).")
        if self.repaired:
            notes.append(f"Repaired {count(self.repaired, 'self-crossing shape')}.")
        if self._frames:
            mark = {CORRECTION: 1} if any(CORRECTION in shape.measurements for shape in outlines.shapes) else {}
            self.frames = [Region(FRAME_NAME, polygon, mark) for polygon in self._frames.polygons]
            notes.append(f"Only what lies within its {count(len(self.frames), 'area')} of {FRAME_NAME} is labelled.")
        elif outlines.has_open_frame and naming.is_framing:
            cause = f"its {FRAME_NAME} encloses no area, so all that is not outlined would be taken for background"
            raise refused(path, cause, "Draw it as a rectangle or a closed polygon, or delete it.")
        elif outlines.is_predicted:
            self.is_unreviewed = True
            notes.append("The file holds a model's predictions.")
        elif not self._shapes:
            notes.append("The file outlines no area, so the whole slide is background.")

        parts, owners = polygons_of(np.array([shape.geometry for shape in self._shapes], object))
        labels = self._shape_labels[owners]
        order = np.lexsort((labels, -shapely.area(parts).round(3), labels == IGNORE))
        self._parts, self._owners = self._cut_to_slide(parts[order], owners[order])
        if self._frames:
            self._parts, self._owners = self._cut_to_frames(self._frames, self._parts, self._owners)
        self._labels = self._shape_labels[self._owners].astype(np.uint8)
        self._painter = Painter(self._parts, self._labels)
        self._pairs = stacked_pairs(self._painter.tree)
        if self._pairs is None:
            self._flat_parts, self._flat_labels = flatten(self._parts, self._labels)
            piled = count(len(self._shapes), "shape")
            notes.append(
                f"Many of the {piled} lie on each other, so they were merged into regions that do not overlap."
            )

    def _cut_to_slide(self, parts: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y, width, height = self._slide.bounds
        extents, drawn_px = shapely.bounds(parts), shapely.area(parts).sum()
        over = ((extents[:, :2] < (x, y)) | (extents[:, 2:] > (x + width, y + height))).any(axis=1)
        crossing = set(owners[over].tolist())
        parts[over] = shapely.intersection(parts[over], shapely.box(x, y, x + width, y + height))
        parts, source = polygons_of(parts)
        outside = crossing - set(owners[source].tolist())
        if outside:
            self.notes.append(f"Left out {count(len(outside), 'shape')} outside the slide.")
        if crossing - outside:
            self.notes.append(f"Cut {count(len(crossing - outside), 'shape')} at the edge of the slide.")
        self._mostly_outside = 2 * len(outside) > len(self._shapes) or 2 * shapely.area(parts).sum() < drawn_px
        return parts, owners[source]

    def _cut_to_frames(self, frames: Frames, parts: np.ndarray, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        within, source = frames.parts_within(parts)
        outside = np.setdiff1d(owners, owners[source])
        if len(outside):
            self.notes.append(f"Ignored {count(len(outside), 'shape')} outside {FRAME_NAME}.")
        return within, owners[source]

    def rasterize(self, x: float, y: float, width: int, height: int, scale: Pair) -> NDArray[np.uint8]:
        labels = self._painter.paint(x, y, width, height, scale)
        if self._frames:
            labels[~self._frames.mask(x, y, width, height, scale)] = IGNORE
        return labels

    def regions(self) -> list[Region]:
        if self._pairs is None:
            shown = zip(self._flat_labels, self._flat_parts, strict=True)
            return [Region(self.classes[label], part) for label, part in shown if 0 < label < IGNORE]
        lower_labels, upper_labels = self._labels[self._pairs]
        visible = visible_parts(self._parts, self._pairs[:, lower_labels != upper_labels])
        wanted = np.flatnonzero((self._labels > 0) & (self._labels < IGNORE))
        parts, source = polygons_of(visible[wanted])
        owners = self._owners[wanted][source]
        order = np.argsort(owners, kind="stable")
        return [
            replace(self._shapes[owner], name=self.classes[self._shape_labels[owner]], geometry=geometry)
            for owner, geometry in zip(np.unique(owners), gather(parts[order], owners[order]), strict=True)
        ]

    def background_outlines(self) -> list[shapely.Polygon]:
        return self._parts[self._labels == 0].tolist()

    def _areas_px(self) -> NDArray[np.float64]:
        if self._pairs is None:
            visible, labels = self._flat_parts, self._flat_labels
        else:
            visible, labels = visible_parts(self._parts, self._pairs), self._labels
        return np.bincount(labels, shapely.area(visible), IGNORE + 1).astype(np.float64)

    def _coverage(self, shape: tuple[int, ...], origin: Pair, scale: Pair) -> NDArray[np.bool_]:
        """Each shape marks a pixel at least, though it be smaller than one."""
        drawn = super()._coverage(shape, origin, scale)
        inner = shapely.point_on_surface(self._parts[(self._labels > 0) & (self._labels < IGNORE)])
        cells = np.floor((shapely.get_coordinates(inner) - origin) / scale).astype(int)
        columns, rows = cells[((cells >= 0) & (cells < shape[::-1])).all(axis=1)].T
        drawn[rows, columns] = True
        return drawn
