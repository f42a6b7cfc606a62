"""A small block with an H&E and two immunostained sections, and the results of `run ihc` on it."""

import numpy as np

from raypath.demo.brushes import GLASS
from raypath.demo.immunostain import stained_core
from raypath.tasks.ihc.stains import DAB
from tests.review.driving import HTML_ID
from tests.support.slide_files import write_slide
from tests.support.studies import write_rows
from tests.support.tma_maps import write_table

MPP = 0.5
DIAMETER_UM = 300
PITCH_PX = 832
MAP = [["P1 T", "P1 T", "P1 N"], ["P2 T", "P2 N", "P2 N"]]
STAINS = {"he": "H&E", "ki67": "Ki-67", "er": HTML_ID}
_EOSIN = (0.07, 0.99, 0.11)


def write_block(folder):
    """Writes manifest.csv and map.csv. Gives each stained core's true nuclei in µm, with their grades."""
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
