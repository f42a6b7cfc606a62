"""Generated cores stained with haematoxylin and DAB, with each cell's true place and grade.

Lengths are in µm. Points are complex numbers, x + iy, from the top left corner.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from raypath.demo.brushes import GLASS, fill, honeycomb, ovals, sample, smooth_noise
from raypath.store.markers import LEVELS_PER_OD
from raypath.tasks.ihc.compartments import Compartment
from raypath.tasks.ihc.stains import DAB, HAEMATOXYLIN, Colour

GRADE_DENSITIES = (0.02, 0.3, 0.5, 0.85)  # optical density of DAB in the stained compartment, for the grades 0 to 3
_PAINTING_MPP = 0.25  # a coarser scan averages the light of this painting, as a scanner would
_MARGIN = 1.1  # the image's side over the core's diameter
_CELL_UM, _MEMBRANE_UM = 15.0, 1.25
_NEST_UM = 130  # about the width of a nest of tumour
_STROMA_OCCUPIED = 0.45  # the share of places outside the nests that hold a cell
# Levels of haematoxylin.
_STROMA, _CYTOPLASM, _TUMOR_NUCLEUS, _SMALL_NUCLEUS = 7, 10, 42, 65


@dataclass(frozen=True)
class StainedCore:
    image: np.ndarray  # RGB uint8, on glass of the colour `brushes.GLASS`
    x: np.ndarray  # of each nucleus, in pixels
    y: np.ndarray
    grades: np.ndarray
    is_tumor: np.ndarray  # the others are fibroblasts and lymphocytes, of grade 0

    def h_score(self, tumor_only: bool = False) -> float:
        return 100 * float(np.mean(self.grades[self.is_tumor] if tumor_only else self.grades))


def stained_core(
    seed: int,
    mpp: float,
    grade_shares: Sequence[float],
    compartment: str = Compartment.NUCLEUS,
    *,
    diameter_um: float = 600,
    tumor_share: float = 0.7,
    chromogen: Colour = DAB,
) -> StainedCore:
    """A round core with nests of tumour, whose cells have the grades 0 to 3 in about `grade_shares`.

    One seed gives the same cells at every `mpp`. `tumor_share` is of the area. Grades come in patches.
    """
    rng = np.random.default_rng(seed)
    side_um = diameter_um * _MARGIN
    middle = side_um * (0.5 + 0.5j)
    places = honeycomb(rng, side_um, _CELL_UM, jitter=0.07)
    places = places[abs(places - middle) < (diameter_um - _CELL_UM) / 2]
    in_nest = _patchy_ranks(rng, places, side_um) < tumor_share
    tumor = places[in_nest]
    others = places[~in_nest & (rng.random(len(places)) < _STROMA_OCCUPIED)]
    steps = np.cumsum(grade_shares)[:-1] / np.sum(grade_shares)
    grades = np.searchsorted(steps, _patchy_ranks(rng, tumor, side_um), side="right")

    side_px = round(side_um / _PAINTING_MPP)
    painting = np.zeros((side_px, side_px, 2), np.uint8)
    cv2.circle(painting, (side_px // 2, side_px // 2), round(diameter_um / 2 / _PAINTING_MPP), (_STROMA, 1), cv2.FILLED)
    _paint_tumor(painting, rng, tumor, grades, Compartment(compartment))
    _paint_stromal_cells(painting, rng, others)
    image = _scan(painting, rng, chromogen, round(side_um / mpp))

    centres = np.concatenate([tumor, others]) / mpp
    all_grades = np.concatenate([grades, np.zeros(len(others), int)])
    return StainedCore(image, centres.real, centres.imag, all_grades, np.arange(len(centres)) < len(tumor))


def _patchy_ranks(rng: np.random.Generator, points: np.ndarray, side_um: float) -> np.ndarray:
    """Spread evenly from 0 to 1, and alike for points that are near each other."""
    field_mpp = 5
    side_px = round(side_um / field_mpp)
    values = sample(smooth_noise(rng, (side_px, side_px), _NEST_UM / field_mpp), points, field_mpp)
    return (values.argsort(kind="stable").argsort() + 0.5) / max(len(points), 1)


def _paint_tumor(
    painting: np.ndarray, rng: np.random.Generator, centres: np.ndarray, grades: np.ndarray, compartment: Compartment
) -> None:
    count = len(centres)
    angles = rng.uniform(0, np.pi, count)
    outer = np.full(count, _CELL_UM)
    inner = outer - 2 * _MEMBRANE_UM
    length = rng.uniform(7.5, 10.5, count)
    width = length * rng.uniform(0.72, 0.95, count)
    dab = np.take(GRADE_DENSITIES, grades) * LEVELS_PER_OD * rng.uniform(0.9, 1.1, count)
    cytoplasm = np.full(count, _CYTOPLASM)
    chromatin = _TUMOR_NUCLEUS * rng.uniform(0.7, 1.3, count)
    membrane_dab = dab * (compartment != Compartment.NUCLEUS)
    for outlines, blue, brown in (
        (ovals(centres, angles, outer, outer), cytoplasm, membrane_dab),
        (ovals(centres, angles, inner, inner), cytoplasm, dab * (compartment == Compartment.CYTOPLASM)),
        (ovals(centres, angles, length, width), chromatin, dab * (compartment == Compartment.NUCLEUS)),
    ):
        for outline, stain in zip(outlines, zip(blue.tolist(), brown.tolist(), strict=True), strict=True):
            fill(painting, outline[None], stain, _PAINTING_MPP)


def _paint_stromal_cells(painting: np.ndarray, rng: np.random.Generator, centres: np.ndarray) -> None:
    is_lymphocyte = rng.random(len(centres)) < 0.5
    length, width = np.where(is_lymphocyte, 5.2, 11.0), np.where(is_lymphocyte, 4.8, 3.0)
    angles = rng.normal(rng.uniform(0, np.pi), 0.3, len(centres))
    fill(painting, ovals(centres, angles, length, width), (_SMALL_NUCLEUS, 0), _PAINTING_MPP)


def _scan(painting: np.ndarray, rng: np.random.Generator, chromogen: Colour, side_px: int) -> np.ndarray:
    amounts = cv2.GaussianBlur(painting, (3, 3), 0.7).astype(np.float32)
    grain = 1 + 0.1 * smooth_noise(rng, painting.shape, 1 / _PAINTING_MPP)
    amounts *= cv2.merge([grain, grain])
    absorption = np.array([HAEMATOXYLIN, chromogen]).T * np.log(10) / LEVELS_PER_OD
    light = cv2.resize(cv2.exp(cv2.transform(amounts, -absorption)), (side_px, side_px), interpolation=cv2.INTER_AREA)
    return cv2.convertScaleAbs(cv2.transform(light, np.diag(GLASS).astype(np.float32)))
