"""Number the lines of a grid: tell an empty row from a gap between sectors.

An empty row leaves a gap of a whole number of pitches, and keeps its number. A gap that is measurably not whole was
left by the maker between sectors, and takes no number. Axis 0 counts columns and axis 1 counts rows.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

_AXES: tuple[Literal["column"], Literal["row"]] = ("column", "row")
_SAME_WIDTH = 0.2  # in pitches


@dataclass(frozen=True)
class Gap:
    """A wide step between two rows, or two columns, that hold cores.

    The image cannot prove how many lines a gap hides: a map may show fewer or more than `empty_lines`.
    """

    axis: Literal["row", "column"]
    after: int  # the number of the last line with cores before the gap
    width: float  # from that line to the next one with cores, in pitches
    empty_lines: int  # how many numbers the gap was given
    between_sectors: bool  # the width is not a whole number of pitches


@dataclass(frozen=True)
class Spacing:
    """The steps between the lines of one axis, in pitches, and how far each may be from whole by chance."""

    pitch: float
    steps: np.ndarray
    slack: np.ndarray

    @property
    def wide(self) -> np.ndarray:
        return self.steps > 1 + np.maximum(0.25, 1.5 * self.slack)

    @property
    def uneven(self) -> np.ndarray:
        return self.wide & (abs(_fraction(self.steps)) > self.slack)

    def as_wide_as(self, width: float) -> np.ndarray:
        """Which steps could be a gap of this width, with or without empty lines beside it."""
        return self.wide & (self.steps > width - _SAME_WIDTH) & (abs(_fraction(self.steps - width)) < _SAME_WIDTH)


def measure_spacing(lines: tuple[np.ndarray, np.ndarray], straight: np.ndarray, places: np.ndarray) -> list[Spacing]:
    """The spacing of columns and of rows, judged by how regular this very array is."""
    placed = places[:, 0] >= 0
    misfit = np.concatenate([straight[placed, axis] - lines[axis][places[placed, axis]] for axis in (0, 1)])
    jitter = np.sqrt((misfit**2).sum() / max(1, len(misfit) - len(lines[0]) - len(lines[1])))
    steps = [np.diff(line) for line in lines]
    counts = [np.maximum(1, np.bincount(places[placed, axis], minlength=len(lines[axis]))) for axis in (0, 1)]
    variances = [1 / count[:-1] + 1 / count[1:] for count in counts]  # of each step, for a jitter of 1
    singles = [abs(step - 1) < 0.3 for step in steps]
    pitches, errors, weights = [], [], []
    for step, variance, single in zip(steps, variances, singles, strict=True):
        pitches.append(float(np.average(step[single], weights=1 / variance[single])) if single.any() else 1.0)
        errors += list(step[single] - pitches[-1])
        weights += list(1 / variance[single])
    # Whole lines can be misplaced too, as in a block punched by hand.
    unevenness = np.sqrt(np.average(np.square(errors), weights=weights) * (1 + 2 / len(errors))) if errors else 0.0
    spacings = []
    for axis in (0, 1):
        error = np.maximum(unevenness, jitter * np.sqrt(variances[axis]))
        step = steps[axis] / pitches[axis]
        error = error * np.sqrt(1 + step**2 / max(1, singles[axis].sum()))  # the pitch is an estimate too
        spacings.append(Spacing(pitches[axis], step, np.clip(3.5 * error, 0.12, 0.33)))
    return spacings


def number_lines(
    lines: tuple[np.ndarray, np.ndarray], spacings: list[Spacing]
) -> tuple[tuple[np.ndarray, np.ndarray], tuple[Gap, ...]]:
    """The coordinates of all numbered columns and rows, the empty ones included, and the gaps among them."""
    numbered, gaps = [], []
    for axis, spacing in enumerate(spacings):
        sector, width = _sector_gaps(spacing, spacings[1 - axis])
        empty = np.rint(spacing.steps - np.where(sector, width, 1)).clip(min=0).astype(int) * spacing.wide
        before = _empty_before_gap(sector, empty)
        coordinates = [lines[axis][0]]
        for index, (low, high) in enumerate(pairwise(lines[axis])):
            if spacing.wide[index]:
                step = round(float(spacing.steps[index]), 2)
                gaps.append(Gap(_AXES[axis], len(coordinates), step, int(empty[index]), bool(sector[index])))
            pitch = spacing.pitch if sector[index] else (high - low) / (empty[index] + 1)
            coordinates += [low + pitch * (k + 1) for k in range(before[index])]
            coordinates += [high - pitch * k for k in range(empty[index] - before[index], -1, -1)]
        numbered.append(np.array(coordinates))
    return (numbered[0], numbered[1]), tuple(gaps)


def _sector_gaps(spacing: Spacing, other: Spacing) -> tuple[np.ndarray, float]:
    """Which steps cross from one sector to the next, and how wide such a step is when it hides no empty line."""
    steps, sector = spacing.steps, spacing.uneven
    known = np.concatenate([steps[sector], other.steps[other.uneven]])
    if not len(known):
        return sector, 1.0
    width = float(steps[sector].min() if sector.any() else known.min())
    if abs(_fraction(width - known.min())) < _SAME_WIDTH:
        width = float(known.min())
    if sector.sum() == 1 and width > 2:
        # Sectors are filled in order, so the first is no smaller than the second unless the gap hides its end.
        before = int(np.rint(steps[: sector.argmax()]).sum())
        lacking = int(np.rint(steps[sector.argmax() + 1 :]).sum()) - before
        width -= lacking if 0 < lacking < width - 1.2 else 0
    # A gap too near whole to tell counts where it is as wide as the known ones and cuts the array into equal sectors.
    could_be = spacing.as_wide_as(width)
    spans = np.maximum(1, np.rint(steps)).astype(int)
    ends = np.cumsum(spans)
    if abs(_fraction(width)) < 0.33 + _SAME_WIDTH:
        lane = max(0, round(width) - 1)
        for sectors in range(2, len(steps) // 2 + 2):
            period, rest = divmod(int(spans.sum()) + 1 + lane, sectors)
            borders = np.arange(1, sectors) * period
            crossed = np.searchsorted(ends, borders)
            if rest or period - lane < 2 or crossed.max() >= len(steps):
                continue
            chosen = np.isin(np.arange(len(steps)), crossed)
            fits = (ends - spans)[crossed] < borders - lane
            if fits.all() and (could_be | sector)[chosen].all() and chosen[sector].all():
                return chosen, width
    return sector, width


def _fraction(value: np.ndarray | float) -> np.ndarray:
    return value - np.rint(value)


def _empty_before_gap(sector: np.ndarray, empty: np.ndarray) -> np.ndarray:
    """How many of each step's empty lines belong to the sector before it: as many as make the sectors equal."""
    size = round((len(empty) + 1 + empty.sum()) / (sector.sum() + 1))
    last_number = np.cumsum(empty + 1) - empty
    return np.where(sector, np.minimum(empty, np.maximum(0, np.cumsum(sector) * size - last_number)), empty)
