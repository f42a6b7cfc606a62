"""A placement as the user states it: which line of the map lies on a line of the image.

From each anchor the numbers run on until the next, and from the first one backwards as well.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from raypath.errors import SlideError
from raypath.tma.corrections import Anchors
from raypath.tma.lattice import Lattice
from raypath.tma.matching import Block, Placement
from raypath.tma.orientation import Orientation
from raypath.tma.sections import Place
from raypath.words import count

_ONE_PITCH = 1.25  # at the most
_LINES = ("row", "column")
_BEFORE = ("above", "left of")


def _map_lines(block: Block, orientation: Orientation, axis: int) -> tuple[list[int], int]:
    """The numbers of the map's lines along one axis of the image, and which way they count there."""
    numbers = block.numbers[axis ^ orientation.swapped].tolist()
    return numbers, orientation.steps[axis] * (1 if numbers[-1] >= numbers[0] else -1)


def _follow(anchors: Anchors, line: int, numbers: list[int], step: int) -> int:
    given = [(at, number) for at, number in anchors if number is not None]
    at, number = max((anchor for anchor in given if anchor[0] <= line), default=given[0])
    number += step * (line - at)
    return numbers.index(number) if number in numbers and (line, None) not in anchors else -1


def from_anchors(
    anchors: tuple[Anchors, Anchors], orientation: Orientation, lattice: Lattice, block: Block
) -> Placement:
    """Raises SlideError if the map's lines would be out of order, or none would lie on the slide."""
    axes = []
    for axis, what in enumerate(("row", "column")):
        numbers, step = _map_lines(block, orientation, axis)
        lines = np.array([_follow(anchors[axis], line, numbers, step) for line in lattice.numbers[axis].tolist()])
        if lines.max() < 0 or (orientation.steps[axis] * np.diff(lines[lines >= 0]) <= 0).any():
            cause = f"puts every {what} outside the map" if lines.max() < 0 else f"puts the {what}s out of order"
            raise SlideError(
                f"The placement in the corrections {cause}. Replace that row by one that the report offers."
            )
        axes.append(lines)
    return Placement(orientation, (axes[0], axes[1]))


def from_places(places: Sequence[Place], orientation: Orientation, lattice: Lattice, block: Block) -> Placement | None:
    """The placement that puts each core at its place in the map, where it has one. None if there is no such."""
    known = [index for index, place in enumerate(places) if place and lattice.cells[index, 0] >= 0]
    if not known:
        return None
    axes = []
    for axis in (0, 1):
        numbers, step = _map_lines(block, orientation, axis)
        wanted = np.array([places[index] for index in known])[:, axis ^ orientation.swapped]
        if not set(wanted.tolist()) <= set(numbers):
            return None
        pairs = sorted(set(zip(lattice.cells[known, axis].tolist(), map(numbers.index, wanted.tolist()), strict=True)))
        if (np.diff(pairs, axis=0) * (1, orientation.steps[axis]) <= 0).any():
            return None
        image, lines = lattice.numbers[axis].tolist(), np.full(len(lattice.numbers[axis]), -1)
        for line, index in pairs:
            lines[line] = index
        # Beyond the outermost known lines the numbers run on, as far as no gap comes between.
        for (line, index), outward in ((pairs[0], -1), (pairs[-1], 1)):
            anchor = ((image[line], numbers[index]),)
            while 0 <= line + outward < len(lines) and _are_neighbours(lattice.at[axis], line, line + outward):
                line += outward
                lines[line] = _follow(anchor, image[line], numbers, step)
        axes.append(lines)
    return with_empty_lines(Placement(orientation, (axes[0], axes[1])), lattice, block)


def _are_neighbours(at: np.ndarray, first: int, second: int) -> bool:
    return bool(abs(at[first] - at[second]) < _ONE_PITCH)


def to_anchors(placement: Placement, lattice: Lattice, block: Block) -> tuple[Anchors, Anchors]:
    axes = []
    for axis in (0, 1):
        numbers, step = _map_lines(block, placement.orientation, axis)
        pairs = list(zip(lattice.numbers[axis].tolist(), placement.lines[axis].tolist(), strict=True))
        anchors: Anchors = (next((line, numbers[index]) for line, index in pairs if index >= 0),)
        for line, index in pairs:
            if _follow(anchors, line, numbers, step) != index:
                anchors += ((line, numbers[index] if index >= 0 else None),)
        axes.append(tuple(sorted(anchors)))
    return axes[0], axes[1]


def anchors_in_words(anchors: tuple[Anchors, Anchors], orientation: Orientation) -> list[str]:
    """A clause for each anchor: `c-1=6` is "the column 2 steps left of the grid is the map's column 6"."""
    clauses = []
    for axis in (0, 1):
        in_image, in_map = _LINES[axis], _LINES[axis ^ orientation.swapped]
        for line, number in anchors[axis]:
            subject = f"{in_image} {line}"
            if line < 1:
                subject = f"the {in_image} {count(1 - line, 'step')} {_BEFORE[axis]} the grid"
            place = "not in the map" if number is None else f"the map's {in_map} {number}"
            clauses.append(f"{subject} is {place}")
    return clauses


def with_empty_lines(placement: Placement, lattice: Lattice, block: Block) -> Placement:
    """Give the lines whose cores are all lost their lines of the map, where the counts leave no doubt."""
    axes = []
    for axis in (0, 1):
        numbers, step = _map_lines(block, placement.orientation, axis)
        lines, image = placement.lines[axis].copy(), lattice.numbers[axis].tolist()
        for low, high in pairwise(np.flatnonzero(lines >= 0).tolist()):
            between = np.arange(lines[low], lines[high], placement.orientation.steps[axis])[1:]
            if len(between) == high - low - 1:
                lines[low + 1 : high] = between
            elif abs(numbers[lines[high]] - numbers[lines[low]]) == image[high] - image[low]:
                anchor = ((image[low], numbers[lines[low]]),)
                lines[low + 1 : high] = [_follow(anchor, line, numbers, step) for line in image[low + 1 : high]]
        axes.append(lines)
    return Placement(placement.orientation, (axes[0], axes[1]), placement.spacing_cost)
