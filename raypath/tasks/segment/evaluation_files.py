"""The tables and crops that `run evaluate` writes of segmented slides."""

from collections.abc import Mapping, Sequence

from raypath.io.files import PathLike, file_name
from raypath.io.tables import to_csv
from raypath.runtime.job import Job
from raypath.store.shards import Record
from raypath.tasks import footprints
from raypath.tasks.segment.agreement import RatedRegion
from raypath.tasks.segment.class_report import MEASURE_TITLES
from raypath.tasks.segment.measures import SizeFilter, SlideScores
from raypath.tasks.segment.rereading import KEY_COLUMNS, MAX_CROPS, cut_crops, pick_errors
from raypath.tasks.segment.slide_scores import SCORING_THREADS, Scored
from raypath.tasks.segment.truth import Matched

FILES = (
    footprints.SLIDES,
    footprints.OVERLAYS,
    r"(table3|raters)\.csv",
    footprints.plots("roc", "froc", "area", *MEASURE_TITLES, r"raters_\w+"),
    r"rereading/key\.csv",
    r"rereading/crops/c[0-9a-f]+\.jpg",
)


def overlay_name(slide_id: str) -> str:
    return f"overlays/{file_name(slide_id)}.jpg"


def write_slides_table(job: Job, matched: Matched, slides: Sequence[Scored]) -> None:
    """slides.csv: every slide of the results, with its scores or with why it has none."""
    rows = []
    for slide in slides:
        rows.append(_slide_row(slide.case.slide_id, slide.case.source.path, slide.message, slide.failed, slide.scores))
    for result in matched.unannotated:
        rows.append(_slide_row(result.identity.slide_id, result.row["path"], "It has no annotation file or diagnosis."))
    for record in matched.failed:
        rows.append(_slide_row(record.slide_id, record.path, f"In `run predict`: {record.message}", failed=True))
    rows.sort(key=lambda row: row["slide_id"])
    job.output.write("slides.csv", to_csv(rows))


def _slide_row(
    slide_id: str, path: PathLike, message: str, failed: bool = False, scores: SlideScores | None = None
) -> Record:
    row = {
        "slide_id": slide_id,
        "path": str(path),
        "status": "failed" if failed else "ok",
        "message": message,
        "scored": scores is not None,
    }
    return row | scores.to_row() if scores else row


def write_raters_table(job: Job, regions_by_result: Mapping[str, Sequence[RatedRegion]]) -> None:
    """raters.csv, if any region was rated."""
    rows = []
    for name, regions in regions_by_result.items():
        result_column = {"result": name} if len(regions_by_result) > 1 else {}
        rows += [result_column | region.to_row() for region in regions]
    if rows:
        job.output.write("raters.csv", to_csv(rows))


def write_crops(job: Job, slides: Sequence[Scored]) -> int:
    """Fill rereading/ with crops of the errors and their key. Gives the number of crops."""
    key = pick_errors(slides)
    crops = cut_crops(key, slides, SCORING_THREADS)
    for crop_id, image in crops.items():
        job.output.write(f"rereading/crops/{crop_id}.jpg", image)
    job.output.write("rereading/key.csv", to_csv([row for row in key if row["crop_id"] in crops], KEY_COLUMNS))

    scored = [slide.scores for slide in slides if slide.scores]
    errors = sum(scores.missed(SizeFilter.OFF) + scores.false_regions(SizeFilter.OFF) for scores in scored)
    if errors > len(crops):
        job.notes.append(
            f"rereading/ has crops of {len(crops):,} of the {errors:,} errors. "
            f"Where there are over {MAX_CROPS:,}, it holds a random sample."
        )
    return len(crops)
