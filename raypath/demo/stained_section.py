"""A generated section of a tissue microarray that is stained with DAB, with each core's true cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from raypath.demo.brushes import GLASS
from raypath.demo.immunostain import StainedCore
from raypath.demo.pyramid import write_pyramid

Position = tuple[int, int]  # row and column, from 1

_PITCH = 1.25  # of the side of a core's image
_EVEN_PX = 32  # sides that halve evenly keep every level's downsample whole


@dataclass(frozen=True)
class PlacedCore:
    """The level-0 pixel of the slide at which the core's image begins."""

    core: StainedCore
    left: int
    top: int


def write_section(path: Path, cores: Mapping[Position, StainedCore], mpp: float) -> dict[Position, PlacedCore]:
    """Write a pyramidal TIFF of cores that were all scanned at `mpp`. A position that is not given stays empty."""
    side = max(len(core.image) for core in cores.values())
    pitch = round(_PITCH * side)
    margin = pitch - side
    height, width = (_EVEN_PX * -(-(last * pitch + margin) // _EVEN_PX) for last in map(max, zip(*cores, strict=True)))
    image = np.full((height, width, 3), GLASS, np.uint8)
    placed = {}
    for (row, column), core in cores.items():
        top, left = (margin + (number - 1) * pitch for number in (row, column))
        image[top : top + len(core.image), left : left + len(core.image)] = core.image
        placed[row, column] = PlacedCore(core, left, top)
    write_pyramid(path, image, mpp)
    return placed


def grade_shares(mean_grade: float) -> Sequence[float]:
    """The shares of the grades 0 to 3, spread about their mean as a binomial distribution is."""
    chance = mean_grade / 3
    return [ways * chance**grade * (1 - chance) ** (3 - grade) for grade, ways in enumerate((1, 3, 3, 1))]
