"""The results of a segmenter: tables, and a heatmap for each slide."""

from collections.abc import Sequence
from pathlib import Path

from raypath.io.tables import to_csv
from raypath.recipes.schema import Recipe
from raypath.store.columns import unpack_columns, with_columns
from raypath.store.output import Output
from raypath.store.schemas import MEMBER_COLUMNS, REGION_COLUMNS, SCORE_COLUMNS
from raypath.store.shards import Record
from raypath.tasks.segment.ranking import slide_doubt
from raypath.tasks.segment.sizes import Sizes, size_columns
from raypath.tasks.slide_results import SlideResults, open_slide_results, write_frames


def open_segments(folder: Path) -> SlideResults:
    """Its slides are rows of `SEGMENTS`. Raises UsageError."""
    return open_slide_results(folder, "segment", "segmented slides")


def write_segments(output: Output, slides: Sequence[Record], patients: Sequence[Record], recipe: Recipe) -> None:
    """Write the tables of slides' scores, of patients, of regions, of each member's scores, and of heatmaps' places."""
    scores = []
    for slide in slides:
        score = {name: slide[name] for name in SCORE_COLUMNS.names} | size_columns(Sizes.of(slide, recipe), recipe)
        score["doubt"] = slide_doubt(slide, recipe)
        scores.append(with_columns(score, unpack_columns(slide)))
    output.write("scores.csv", to_csv(scores, [*SCORE_COLUMNS.names, *size_columns(None, recipe), "doubt"]))
    if patients:
        output.write("patients.csv", to_csv(patients))
    output.write("regions.csv", _nested_table(slides, "found", REGION_COLUMNS.names))
    output.write("members.csv", _nested_table(slides, "singles", MEMBER_COLUMNS.names))
    write_frames(output, slides)


def _nested_table(slides: Sequence[Record], key: str, columns: Sequence[str]) -> str:
    """One CSV table of the rows that each slide holds under `key`."""
    rows = []
    for slide in slides:
        rows += [{"slide_id": slide["slide_id"], **row} for row in slide[key]]
    return to_csv(rows, ["slide_id", *columns])
