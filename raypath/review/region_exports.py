"""The export of a segmenter's corrections: outlines to train on, and the tables after correction."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import yaml

from raypath.annotations.base import CORRECTION, Region
from raypath.annotations.names import FRAME_NAME
from raypath.annotations.write import to_geojson
from raypath.drawing.colours import GREY, annotation_colour
from raypath.io.files import file_name
from raypath.io.tables import to_csv
from raypath.recipes.schema import Recipe
from raypath.review.region_labels import Labelled
from raypath.review.region_review import RegionReview
from raypath.review.region_sizes import Reviewed, corrected_slide, main_findings
from raypath.review.results import Results
from raypath.review.resume import RECIPE_FILE
from raypath.review.retraining import MANIFEST, loop_commands
from raypath.store.columns import unpack_columns, with_columns
from raypath.store.review_log import ANNOTATIONS
from raypath.store.shards import Record
from raypath.tasks.segment.patients import patient_row
from raypath.tasks.segment.sizes import Sizes, size_columns
from raypath.tasks.slide_patients import slides_by_patient
from raypath.words import EXCLUDE, NEGATIVE, count, some

SCORES = "scores.csv"
_FINDINGS = ("slide_id", "positive", "area_mm2", "regions", "needs_review", "reason")
_REVIEWED = ("reviewed", "reviewed_mm2", "disputed_mm2", "regions_unreviewed", "reviewers")
# All that decides which tiles are cut and how they are labelled. The rest of a recipe comes with `train --model`.
_TILING_KEYS = ("task", "mpp", "size", "stride", "tissue", "lossless", "classes", "target")


@dataclass(frozen=True)
class Corrections:
    """`files` has the content of each, and None for one that no longer applies. `commands` train on them."""

    files: dict[str, bytes | str | None]
    summary: str
    notes: list[str]
    commands: list[str]


def export_corrections(review: RegionReview) -> Corrections:
    """Raises SlideError if a slide with labels has moved, since the manifest must name that very scan."""
    results = review.results
    earlier = (results.log.folder / ANNOTATIONS).glob("*.geojson")
    files: dict[str, bytes | str | None] = {f"{ANNOTATIONS}/{path.name}": None for path in earlier}
    corrected = []
    manifest = []
    contradicted = []
    for slide_id, slide in review.slides.items():
        corrected.append(corrected_slide(review, slide_id))
        labelled = review.labelled(slide_id)
        if not len(labelled.frames):  # a file without frames would make the whole slide background
            continue
        name = f"{ANNOTATIONS}/{file_name(slide_id)}.geojson"
        files[name] = _geojson(labelled, slide, results.recipe)
        source = review.scans.source(slide_id)
        row = {"path": str(source.path), "slide_id": slide_id, "mpp": source.mpp, "annotation": name}
        manifest.append(row | {"patient_id": None, "cohort": None} | unpack_columns(slide))
        has_target = any(region.name == results.recipe.target for region in (*labelled.answered, *labelled.accepted))
        if has_target and slide["label"] == NEGATIVE:
            contradicted.append(slide_id)

    files |= {
        SCORES: to_csv([_score_row(slide, review.slides[slide["slide_id"]], results.recipe) for slide in corrected]),
        "patients.csv": _patients(corrected, results),
        MANIFEST: to_csv(manifest) if manifest else None,
        RECIPE_FILE: _tiling_recipe(results.recipe) if manifest else None,
    }
    notes = _label_notes(manifest, contradicted, results.recipe)
    return Corrections(
        files, _summary(corrected), notes, loop_commands(results.folder, results.run) if manifest else []
    )


def _geojson(labelled: Labelled, slide: Record, recipe: Recipe) -> str:
    colours = {name: annotation_colour(name, recipe.classes) for name in recipe.classes} | {recipe.classes[0]: GREY}
    frames = [Region(FRAME_NAME, polygon, {CORRECTION: 1}) for polygon in labelled.frames]
    shapes = [*frames, *labelled.answered, *labelled.accepted]
    return to_geojson(shapes, (slide["bounds_x"], slide["bounds_y"]), colours)


def _score_row(corrected: Record, predicted: Record, recipe: Recipe) -> Record:
    row = {name: corrected[name] for name in _FINDINGS} | size_columns(Sizes.of(corrected, recipe), recipe)
    row |= {name: corrected[name] for name in _REVIEWED}
    row |= {f"model_{name}": value for name, value in main_findings(predicted, recipe).items()}
    return with_columns(row, unpack_columns(predicted))


def _patients(corrected: Sequence[Record], results: Results) -> str | None:
    rows = []
    for patient in slides_by_patient(corrected, results.ledger.slides()):
        slides = patient.slides
        row = patient_row(patient, results.recipe)
        row["slides_reviewed_whole"] = sum(slide["reviewed"] == Reviewed.WHOLE for slide in slides)
        row["slides_reviewed_part"] = sum(slide["reviewed"] == Reviewed.PART for slide in slides)
        row["regions_unreviewed"] = sum(slide["regions_unreviewed"] for slide in slides)
        rows.append(row)
    return to_csv(rows) if rows else None


def _tiling_recipe(recipe: Recipe) -> str:
    """Without the model's `class_map`: the export has the classes' own names."""
    values = recipe.model_dump(mode="json")
    tiling = {key: values[key] for key in _TILING_KEYS}
    tiling["stride"] = min(recipe.stride, recipe.size)  # `predict` may have left gaps, which training refuses
    return yaml.safe_dump(tiling, sort_keys=False, allow_unicode=True)


def _summary(corrected: Sequence[Record]) -> str:
    reviewed = Counter(slide["reviewed"] for slide in corrected)
    summary = (
        f"Of {count(len(corrected), 'slide')}, {reviewed[Reviewed.WHOLE]:,} reviewed whole and "
        f"{reviewed[Reviewed.PART]:,} in part. Only what was reviewed is exported as outlines. "
        "Elsewhere, the tables have the model's regions."
    )
    disputed = [slide["slide_id"] for slide in corrected if slide["disputed_mm2"]]
    if disputed:
        summary += f" Reviewers disagree on parts of {some(disputed)}, which count as not reviewed."
    return summary


def _label_notes(manifest: Sequence[Record], contradicted: Sequence[str], recipe: Recipe) -> list[str]:
    """On the user's own labels of whole slides, where they stand in the way of the corrections."""
    notes = []
    if contradicted:
        notes.append(f"Labelled `{NEGATIVE}`, but reviewed as holding {recipe.target}: {some(contradicted)}.")
    excluded = [row["slide_id"] for row in manifest if row.get("label") == EXCLUDE]
    if excluded:
        notes.append(f"Labelled `{EXCLUDE}`, so training leaves out their corrections: {some(excluded)}.")
    return notes
