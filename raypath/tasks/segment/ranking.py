"""The regions that a reviewer is asked about, and their order over all slides.

A slide's row holds only their doubts, so the order needs no other file. Their outlines are in a file for each slide.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from raypath.annotations.base import Region
from raypath.annotations.written import read_written
from raypath.errors import UsageError
from raypath.io.files import file_name
from raypath.recipes.schema import Recipe
from raypath.store.schemas import DOUBTFUL_REGIONS
from raypath.store.shards import Record
from raypath.tasks.segment.doubt import region_doubt
from raypath.tasks.slide_results import SlideResults

_FIX = "Restore it, or predict again into another --out."


@dataclass(frozen=True)
class DoubtfulRegion:
    """`name` is its class. `outline` is in level-0 pixels, in OpenSlide's frame. No two regions of a slide overlap.

    A near miss is named as the target, but the model left it as background, and it counts in no area.
    """

    region_id: str
    name: str
    outline: shapely.Polygon | shapely.MultiPolygon
    doubt: float
    area_mm2: float
    is_near_miss: bool = False


@dataclass(frozen=True, slots=True)
class RankedRegion:
    """`index` is its place among the `read_regions` of its slide."""

    slide_id: str
    index: int
    doubt: float

    @property
    def region_id(self) -> str:
        return region_id(self.slide_id, self.index)


def region_id(slide_id: str, index: int) -> str:
    """The target's regions come first, so these are the ids of regions.csv too. Another prediction gives others."""
    return f"{slide_id}_{index + 1}"


def rank_regions(results: SlideResults) -> list[RankedRegion]:
    """The regions of every class and the near misses of all slides, the most doubtful first."""
    ranked = [
        RankedRegion(slide["slide_id"], index, doubt)
        for slide in results.slides
        for index, doubt in enumerate(doubts_of(slide, results.recipe))
    ]
    return sorted(ranked, key=lambda region: -region.doubt)


def doubts_of(slide: Record, recipe: Recipe) -> list[float]:
    """Of a slide's regions, in their stored order. Release 0.1.0 kept only the target's, and no doubt."""
    if slide.get("doubts") is not None:
        return slide["doubts"]
    return [region_doubt(region, slide["cutoff"], recipe.mpp) for region in slide["found"]]


def slide_doubt(slide: Record, recipe: Recipe) -> float:
    """That of its most doubtful region, so that slides rank as a reviewer first meets them."""
    return max(doubts_of(slide, recipe), default=0.0)


def regions_file(slide_id: str) -> str:
    return f"doubt/{file_name(slide_id)}.parquet"


def encode_regions(slide_id: str, predicted: Sequence[Region], near_misses: Sequence[Region]) -> bytes:
    """The file that `read_regions` reads. All have their `doubt`."""
    rows = [
        {
            "region_id": region_id(slide_id, index),
            "name": region.name,
            "outline": region.geometry.wkb,
            "doubt": region.measurements["doubt"],
            "area_mm2": region.measurements["area_mm2"],
            "is_near_miss": index >= len(predicted),
        }
        for index, region in enumerate([*predicted, *near_misses])
    ]
    file = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows, DOUBTFUL_REGIONS), file, compression="zstd")
    return file.getvalue().to_pybytes()


def read_regions(results: SlideResults, slide: Record) -> list[DoubtfulRegion]:
    """The target's regions, then those of other classes, then the near misses. Raises UsageError."""
    if slide.get("doubts") is None:
        return _from_geojson(results, slide)
    path = results.folder / regions_file(slide["slide_id"])
    try:
        table = pq.ParquetFile(pa.BufferReader(path.read_bytes())).read(use_threads=False)
    except (OSError, pa.ArrowException):
        raise UsageError(f"{path} is missing or damaged. {_FIX}") from None
    if not table.schema.equals(DOUBTFUL_REGIONS, check_metadata=False) or table["doubt"].to_pylist() != slide["doubts"]:
        raise UsageError(f"{path} is not the file that these results were written with. {_FIX}")
    return [DoubtfulRegion(**row | {"outline": shapely.from_wkb(row["outline"])}) for row in table.to_pylist()]


def _from_geojson(results: SlideResults, slide: Record) -> list[DoubtfulRegion]:
    """Release 0.1.0 kept outlines only there, where QuPath may have saved others over them."""
    path = results.folder / "geojson" / f"{file_name(slide['slide_id'])}.geojson"
    try:
        regions = read_written(path, (slide["bounds_x"], slide["bounds_y"]))
    except (OSError, ValueError, LookupError, TypeError, shapely.errors.ShapelyError):
        raise UsageError(f"{path} is missing or damaged. {_FIX}") from None
    regions = [region for region in regions if region.name == results.recipe.target]
    if [region.measurements.get("area_mm2") for region in regions] != [row["area_mm2"] for row in slide["found"]]:
        raise UsageError(f"{path} has been changed since it was predicted. {_FIX}")
    return [
        DoubtfulRegion(row["region_id"], region.name, region.geometry, doubt, row["area_mm2"])
        for region, row, doubt in zip(regions, slide["found"], doubts_of(slide, results.recipe), strict=True)
    ]
