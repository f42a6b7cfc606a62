"""A small block with an H&E and two immunostained sections, and `run ihc` on it."""

from contextlib import closing

import numpy as np
from click.testing import CliRunner

import raypath
from raypath.cli.run import run
from raypath.demo.brushes import GLASS
from raypath.demo.immunostain import stained_core
from raypath.review.open_review import OpenReview
from raypath.review.requests import GridEdit, ScoreAnswers, ThresholdChoice
from raypath.tasks.ihc.stains import DAB
from tests.review.driving import HTML_ID
from tests.support.slide_files import write_slide
from tests.support.studies import rows, write_rows
from tests.support.tma_maps import write_table

MPP = 0.5
DIAMETER_UM = 300
PITCH_PX = 832
MAP = [["P1 T", "P1 T", "P1 N"], ["P2 T", "P2 N", "P2 N"]]
STAINS = {"he": "H&E", "ki67": "Ki-67", "er": HTML_ID}
KI67 = 1  # its number among the markers
_EOSIN = (0.07, 0.99, 0.11)


def write_block(folder):
    """Writes the slides, manifest.csv and map.csv. Gives each core's true nuclei in µm, with their grades."""
    truth = {}
    for slide_id in STAINS:
        image = np.full((3 * PITCH_PX, 4 * PITCH_PX, 3), GLASS, np.uint8)
        for seed, (row, column) in enumerate(np.ndindex(2, 3)):
            shares = (1 + seed, 2, 2, 1) if slide_id == "ki67" else (2, 1, 1, 1 + seed)
            chromogen = _EOSIN if slide_id == "he" else DAB
            core = stained_core(seed, MPP, shares, diameter_um=DIAMETER_UM, chromogen=chromogen)
            side = len(core.image)
            top, left = ((index + 1) * PITCH_PX - side // 2 for index in (row, column))
            image[top : top + side, left : left + side] = core.image
            places = MPP * np.column_stack([left + core.x, top + core.y])
            truth[f"{slide_id}_r{row + 1:02}c{column + 1:02}"] = places, core.grades
        write_slide(folder / f"{slide_id}.svs", image, mpp=MPP, codec="jpeg", quality=90, magnification=20)
    write_table(folder / "map.csv", MAP)
    slides = [{"path": f"{slide_id}.svs", "block": "B", "stain": stain} for slide_id, stain in STAINS.items()]
    write_rows(folder / "manifest.csv", slides)
    return truth


def score_block(folder):
    """So even a grid does not show how its map lies. That is settled as in the page, and then applied."""
    out = folder / "out"
    raypath.run_ihc(folder / "manifest.csv", out, map=folder / "map.csv", orientation="as-mapped")
    with closing(OpenReview(out)) as review:
        for slide_id in STAINS:
            placements = [candidate["row"] for candidate in review.grids.slide(slide_id)["candidates"]]
            review.grids.edit(GridEdit(reviewer="ann", slide_id=slide_id, put=placements[:1]))
        apply_corrections(review)
    return out


def apply_corrections(review):
    done = CliRunner().invoke(run, review.grids.prepare_job()[1:], catch_exceptions=False)
    assert done.exit_code == 0, done.output


def rule(review, reviewer, core_id, **fields):
    review.markers.scores.save(ScoreAnswers(reviewer=reviewer, answers=[{"core_id": core_id, **fields}]))


def choose(review, reviewer, marker, thresholds):
    review.markers.choose(ThresholdChoice(reviewer=reviewer, marker=marker, choice_id="1", thresholds=thresholds))


def by_core(table):
    return {row["core_id"]: row for row in rows(table)}
