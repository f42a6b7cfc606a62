"""Whole slides with a model's heatmap, its regions at any cut-off, and annotations. Positions are µm."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely

from raypath.annotations.base import Region
from raypath.annotations.read import find_annotation_files, read_annotations
from raypath.annotations.trace import trace_regions
from raypath.annotations.written import read_written
from raypath.drawing.colours import annotation_colour, as_hex
from raypath.errors import SlideError, UsageError
from raypath.io.files import as_path
from raypath.review.cores import Box
from raypath.review.results import Results, UnknownError
from raypath.review.scans import Scan, Scans
from raypath.store.dataset import stored_annotation
from raypath.store.heatmaps import FULL, Heatmap
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.shards import Record
from raypath.tasks.diagnose.results import as_shown, open_diagnoses
from raypath.tasks.segment.results import open_segments
from raypath.words import count, some

MAX_OUTLINES = 2000
_HEAT_PX = 4_000_000  # the most in a picture of a heatmap
_HEAT_SIDE_PX = 16_000  # browsers draw no canvas that is much longer
_16_TO_8_BITS = 257  # 65,535 / 255
_SHOWN = ("score", "positive", "area_mm2", "needs_review", "reason", "cutoff", "patient_id")


class Biopsies:
    """Of a `tile` dataset, or of results with heatmaps. `annotations` is a file or folder, as `run tile` takes it."""

    def __init__(self, results: Results, annotations: Path | None) -> None:
        self._results = results
        self.segments = None
        self._rows: dict[str, Record] = {}
        scans: dict[str, Scan] = {}
        self._diagnoses: dict[str, Record] = {}
        self.notes: list[str] = []
        if results.run["job"] == "predict" and results.recipe.task == "diagnose":
            self.segments = open_diagnoses(results.folder)
            datasets = results.datasets
            for row in self.segments.slides:
                if row["slide_mpp"]:
                    self._rows[row["slide_id"]] = row
                    self._diagnoses[row["slide_id"]] = as_shown(row, results.recipe)
                    scans[row["slide_id"]] = Scan.of(row["path"], row)
            if without_scan := [row["slide_id"] for row in self.segments.slides if row["slide_id"] not in scans]:
                which = f"{count(len(without_scan), 'slide')} from HDF5 files, which name no scan"
                self.notes.append(f"Not shown: {which}: {some(without_scan)}.")
        elif results.run["job"] == "predict":
            self.segments = open_segments(results.folder)
            datasets = results.datasets
            for row in self.segments.slides:
                self._rows[row["slide_id"]] = row
                scans[row["slide_id"]] = Scan.of(row["path"], row)
        else:
            datasets = [results.ledger]
            for slide in _tiled_slides(results.ledger):
                self._rows[slide.slide_id] = {"patient_id": slide.columns.get("patient_id")}
                scans[slide.slide_id] = _scan_of_tiled(slide)
        self._outlined = _stored_annotation_files(datasets, scans)

        self._given: Mapping[str, Path] = {}
        if annotations:
            paths = {slide_id: as_path(scan.path) for slide_id, scan in scans.items()}
            self._given, notes = find_annotation_files(annotations, paths)
            self.notes += notes
        self.scans = Scans(scans.keys(), scans.__getitem__, results.log)
        self._heatmap = lru_cache(2)(self._read_heatmap)

    @property
    def lacks_scans(self) -> bool:
        """Whether there are results, but none of a scan that raypath has read."""
        return bool(self.segments and self.segments.slides and not self._rows)

    def listing(self) -> dict[str, Any]:
        """Flagged slides first, and then by falling score."""
        slides = [
            {"slide_id": key} | {name: row.get(name) for name in _SHOWN} | self._diagnoses.get(key, {})
            for key, row in self._rows.items()
        ]
        recipe = self._results.recipe
        target = recipe.target if self.segments else None
        return {
            "slides": sorted(slides, key=lambda slide: (not slide["needs_review"], -(slide["score"] or 0))),
            "target": "attention" if self._diagnoses else target,
            "min_area_mm2": 0 if self._diagnoses else recipe.regions.min_area_mm2,
        }

    def heat(self, slide_id: str) -> tuple[bytes, Box]:
        """A grey PNG of probabilities. Where it has to shrink, a pixel keeps its highest, so no region vanishes."""
        heatmap = self._heatmap(slide_id)
        values = heatmap.values
        step = math.ceil(max(math.sqrt(values.size / _HEAT_PX), max(values.shape) / _HEAT_SIDE_PX))
        highest = cv2.dilate(values, np.ones((step, step), np.uint8), anchor=(0, 0))
        pooled = highest[::step, ::step]
        _, png = cv2.imencode(".png", (pooled // _16_TO_8_BITS).astype(np.uint8))

        mpp_x, mpp_y = self.scans.scan(slide_id).mpp_xy
        left, top = heatmap.origin
        scale_x, scale_y = heatmap.scale
        height, width = pooled.shape
        box = (left * mpp_x, top * mpp_y, width * step * scale_x * mpp_x, height * step * scale_y * mpp_y)
        return png.tobytes(), box

    def regions(self, slide_id: str, cutoff: float) -> dict[str, Any]:
        """The slide's regions at `cutoff`: their number and area, and the outlines of the largest."""
        if not 0 < cutoff <= 1:
            raise UsageError(f"The cut-off is {cutoff}. Give one above 0 and at most 1.")
        part = self._heatmap(slide_id).cropped(cutoff)
        numbers, areas = part.regions(cutoff)
        # Regions are numbered from 1, and 0 is the background.
        largest = 1 + np.argsort(-areas, kind="stable")[:MAX_OUTLINES]
        is_outlined = np.zeros(len(areas) + 1, bool)
        is_outlined[largest] = True
        mask = is_outlined[numbers]
        peaks = np.zeros(len(areas) + 1, np.uint16)
        np.maximum.at(peaks, numbers[mask], part.values[mask])
        outlines = []
        for shape in trace_regions(mask, part.origin, part.scale):
            inner_point = shapely.get_coordinates(shape.point_on_surface())[0]
            column, row = ((inner_point - part.origin) // part.scale).astype(int)
            number = numbers[row, column]
            measured = {"area_mm2": float(areas[number - 1]), "peak": int(peaks[number]) / FULL}
            outlines.append(self._outline(slide_id, Region("", shape)) | measured)
        outlines.sort(key=lambda outline: -outline["area_mm2"])
        return {"count": len(areas), "area_mm2": float(areas.sum()), "outlines": outlines}

    def annotations(self, slide_id: str) -> list[dict[str, Any]] | None:
        """None where the slide has no annotation file. Raises SlideError."""
        if slide_id in self._given:
            regions = self._given_regions(slide_id)
        elif slide_id in self._outlined and self._outlined[slide_id].is_file():
            with self.scans.using(slide_id) as slide:
                regions = read_written(self._outlined[slide_id], slide.bounds[:2])
        else:
            return None
        outlines = [self._outline(slide_id, region) for region in regions]
        return sorted(outlines, key=lambda outline: -outline["area_mm2"])

    def _given_regions(self, slide_id: str) -> list[Region]:
        from raypath.extract.labels import open_labels

        file = self._given[slide_id]
        recipe = self._results.recipe
        with self.scans.using(slide_id) as slide:
            try:
                labels = open_labels(replace(self.scans.source(slide_id), annotation=file), slide, recipe)
            except SlideError:
                # Nothing is learned from them here, so names that are no classes show as the file has them.
                # Any other fault is raised again.
                labels = read_annotations(file, slide, class_map=recipe.class_map)
            assert labels
            with labels:
                return labels.regions()

    def _outline(self, slide_id: str, region: Region) -> dict[str, Any]:
        named = {"name": region.name, "colour": class_colour(region.name, self._results.recipe.classes)}
        return named | shown_outline(region.geometry, self.scans.scan(slide_id).mpp_xy)

    def _read_heatmap(self, slide_id: str) -> Heatmap:
        if not self.segments or slide_id not in self._rows:
            raise UnknownError(f"The run has no heatmap of '{slide_id}'.")
        return self.segments.heatmap(self._rows[slide_id]).cropped(0)


def shown_outline(outline: shapely.Geometry, mpp_xy: tuple[float, float]) -> dict[str, Any]:
    """An outline in level-0 pixels, as the page draws it."""
    shape = shapely.transform(outline, lambda points: points * mpp_xy)
    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(shape))]
    left, top, right, bottom = shape.bounds
    return {
        "box": [left, top, right - left, bottom - top],
        "area_mm2": shape.area / 1e6,
        "rings": [ring.round(2).ravel().tolist() for ring in rings],
    }


def class_colour(name: str, classes: Sequence[str]) -> str:
    return as_hex(annotation_colour(name, classes))


def _tiled_slides(dataset: Ledger) -> list[SlideRecord]:
    return [slide for slide in dataset.slides() if "frame" in slide.details]


def _scan_of_tiled(slide: SlideRecord) -> Scan:
    scale_x, scale_y = slide.details["frame"]["scale"]
    row = slide.details | {"scale_x": scale_x, "scale_y": scale_y, "slide_digest": slide.details["digest"]}
    return Scan.of(slide.path, row)


def _stored_annotation_files(datasets: Sequence[Ledger], scans: Mapping[str, Scan]) -> dict[str, Path]:
    """By slide id, the GeoJSON that a dataset has of the annotations on that very scan."""
    files = {}
    for dataset in datasets:
        for slide in _tiled_slides(dataset):
            scan = scans.get(slide.slide_id)
            if scan and scan.digest == slide.details["digest"] and "regions" in slide.details:
                files[slide.slide_id] = stored_annotation(dataset.folder, slide.slide_id)
    return files
