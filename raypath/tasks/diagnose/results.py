"""The results of a model that diagnoses slides: a row for each slide and for each patient, and the heatmaps."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from raypath.io.tables import to_csv
from raypath.recipes.schema import Recipe
from raypath.store.columns import unpack_columns, with_columns
from raypath.store.flags import Reason, flag_columns
from raypath.store.ledger import SlideRecord
from raypath.store.output import Output
from raypath.store.schemas import CARRIED, HEATMAP_COLUMNS
from raypath.store.shards import Record
from raypath.tasks.diagnose.labels import ABSENCES
from raypath.tasks.slide_patients import PatientSlides, slides_by_patient
from raypath.tasks.slide_results import SlideResults, open_slide_results, write_frames

HEAT_CUTOFF = 0.5  # above it, a tile alone would give a slide the heatmap's class
USUAL_TILES = "usual_tiles"  # the key, among a model's cut-offs, of the median of its training slides' tiles


def score_columns(recipe: Recipe) -> pa.Schema:
    """Those of scores.csv. A slide without tissue has no class and no probabilities."""
    return pa.schema(
        [
            ("slide_id", pa.string()),
            ("predicted", pa.string()),
            ("confidence", pa.float64()),
            *((f"ps_{name}", pa.float64()) for name in recipe.classes),
            ("needs_review", pa.bool_()),
            ("reason", pa.string()),
            ("tiles", pa.int32()),
            ("novelty", pa.float64()),
            ("heatmap_class", pa.string()),
            ("exposure", pa.string()),
            ("model_fold", pa.int32()),
            ("members", pa.int32()),
        ]
    )


def results_schema(recipe: Recipe) -> pa.Schema:
    of_scan = [
        ("core_id", pa.string()),
        ("path", pa.string()),
        ("slide_digest", pa.string()),
        ("slide_mpp", pa.float64()),
    ]
    return pa.schema([*score_columns(recipe), *HEATMAP_COLUMNS, *CARRIED, *of_scan])


def open_diagnoses(folder: Path) -> SlideResults:
    """Raises UsageError."""
    return open_slide_results(folder, "diagnose", "diagnosed slides")


def as_shown(slide: Record, recipe: Recipe) -> Record:
    """What the review page shows of a slide. Its `score` is the probability of its heatmap's class."""
    name = slide["heatmap_class"]
    called = {"score": slide[f"ps_{name}"] or 0, "positive": slide["predicted"] == name, "cutoff": HEAT_CUTOFF}
    probabilities = [[name, slide[f"ps_{name}"]] for name in recipe.classes if slide["predicted"]]
    return {"predicted": slide["predicted"], "heatmap_class": name, "probabilities": probabilities, **called}


def write_diagnoses(output: Output, slides: Sequence[Record], patients: Sequence[Record], recipe: Recipe) -> None:
    names = score_columns(recipe).names
    scores = [with_columns({name: slide[name] for name in names}, unpack_columns(slide)) for slide in slides]
    output.write("scores.csv", to_csv(scores, names))
    write_frames(output, [slide for slide in slides if slide["heatmap_class"]])
    if patients:
        output.write("patients.csv", to_csv(patients))


def patient_table(slides: Sequence[Record], records: Sequence[SlideRecord], recipe: Recipe) -> list[Record]:
    return [_patient_row(patient, recipe) for patient in slides_by_patient(slides, records)]


def _patient_row(patient: PatientSlides, recipe: Recipe) -> Record:
    """One biopsy with a tumour among twelve without must not be averaged away.

    So only some slides decide: those of the highest grade, or else those that are not negative.
    """
    classes = recipe.classes
    called = [slide for slide in patient.slides if slide["predicted"]]
    deciding = called
    if called and recipe.ordered:
        highest = max((slide["predicted"] for slide in called), key=classes.index)
        deciding = [slide for slide in called if slide["predicted"] == highest]
    elif classes[0] in ABSENCES:
        deciding = [slide for slide in called if slide["predicted"] != classes[0]] or called
    reasons = patient.reasons
    if len({slide["predicted"] for slide in deciding}) > 1:
        reasons.append(Reason.SLIDES_DISAGREE)
    means = {name: float(np.mean([slide[f"ps_{name}"] for slide in deciding])) for name in classes if deciding}
    return {
        **patient.first_columns,
        "predicted": max(means, key=means.__getitem__, default=None),
        **{f"ps_{name}": means.get(name) for name in classes},
        **{f"slides_{name}": sum(slide["predicted"] == name for slide in called) for name in classes},
        **flag_columns(reasons),
    }
