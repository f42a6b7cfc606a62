"""Find the cores of a tissue microarray in an overview of its slide, and give each its row and column."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from raypath.errors import SlideError
from raypath.tma.controls import find_controls
from raypath.tma.grid import Grid, assign, fit_grid
from raypath.tma.numbering import Gap, measure_spacing, number_lines
from raypath.tma.pieces import stain_spread, tissue_fraction
from raypath.tma.search import Survey, look_again, survey_slide
from raypath.tma.sizes import have_two_pitches
from raypath.tma.staggered import staggered_places

DETECTION_MPP = 20.0
LITTLE_TISSUE = 0.25  # a core with a smaller tissue fraction is a sliver or a remnant

Status = Literal["present", "missing", "control"]


@dataclass(frozen=True)
class Core:
    """One core, or one empty position of the grid.

    The centre is in pixels of the image given, with pixel edges at integers. Rows and columns count from 1 at the
    image's top left, and are None off the grid.
    """

    x: float
    y: float
    row: int | None
    column: int | None
    status: Status
    tissue_fraction: float
    darkness: float = 0  # of its tissue, in grey levels below the glass
    lean: tuple[float, float] = (0, 0)  # where in the disc its stain is centred, in radii
    size: float = 1  # its diameter, as a multiple of the layout's


@dataclass(frozen=True)
class Layout:
    """Every position of the grid, row by row, and then the cores off the grid from top to bottom."""

    cores: tuple[Core, ...]
    diameter_mm: float
    rows: int
    columns: int
    notes: tuple[str, ...] = ()
    gaps: tuple[Gap, ...] = ()
    diameter_px: float = 0
    staggered: bool = False
    two_pitches: bool = False  # its larger cores are spaced otherwise than its smaller ones
    by_hand: bool = False  # its positions are empty, and the corrections fill them
    measured: tuple[Core, ...] = ()  # in a grid by hand, the cores that were detected, for their sizes

    @property
    def is_proposal(self) -> bool:
        """Whether a person must confirm the numbering."""
        return self.staggered or self.two_pitches


def find_cores(image: np.ndarray, mpp: float, diameter_mm: float | None = None) -> Layout:
    """Find the cores in an RGB uint8 overview of `mpp` µm/px. Their diameter is measured unless it is given.

    Raises SlideError if the slide is no tissue microarray, or if its cores clearly have another diameter.
    """
    scale = max(1, int(DETECTION_MPP / mpp))
    if min(image.shape[:2]) < 8 * scale:
        raise SlideError("This is not a tissue microarray: the image is too small to hold a core.")
    if scale > 1:
        image = cv2.resize(image, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)
    survey = survey_slide(np.ascontiguousarray(image), mpp * scale, diameter_mm)
    staggered = staggered_places(survey.points)
    array = _find_array(survey) if staggered is None else _arrange_as(survey.points, staggered)

    def core(centre: np.ndarray, row: int | None, column: int | None, status: Status) -> Core:
        x, y = ((centre + 0.5) * scale).tolist()
        if status == "missing":
            return Core(x, y, row, column, status, 0.0)
        size = survey.other_sizes.get(tuple(centre.tolist()), survey.radius_px) / survey.radius_px
        radius_px = min(size, 1) * survey.radius_px  # the mask lacks the rim of a larger core
        fraction = round(tissue_fraction(survey.foreground.mask, centre, radius_px), 3)
        return Core(x, y, row, column, status, fraction, *stain_spread(survey.foreground, centre, radius_px), size)

    rows, columns = array.present.shape
    on_grid = [
        core(array.centres[row, column], row + 1, column + 1, "present" if array.present[row, column] else "missing")
        for row, column in np.ndindex(rows, columns)
    ]
    off_grid = [core(centre, None, None, "control") for centre in array.controls]
    off_grid += [core(centre, None, None, "present") for centre in array.adrift]
    cores = (*on_grid, *sorted(off_grid, key=lambda core: (core.y, core.x)))
    measured_mm = round(2 * survey.radius_px * mpp * scale / 1000, 3)
    notes = _write_notes(cores, array.gaps, survey.ink_dots)
    if diameter_mm is not None and abs(measured_mm / diameter_mm - 1) > 0.15:
        notes += (f"The cores measure {measured_mm:.2f} mm across, and {diameter_mm:g} mm was declared.",)
    diameter_px = 2 * survey.radius_px * scale
    numbered = np.reshape([(core.x, core.y, core.size) for core in on_grid if core.status == "present"], (-1, 3))
    return Layout(
        cores,
        diameter_mm or measured_mm,
        rows,
        columns,
        notes,
        array.gaps,
        diameter_px,
        staggered=staggered is not None,
        two_pitches=have_two_pitches(numbered[:, :2], numbered[:, 2]),
    )


def empty_grid(points: np.ndarray, places: np.ndarray) -> tuple[Core, ...]:
    """Every position up to the last of `places`, which are the rows and columns of `points`, from 1."""
    centres = _centres_through(points, places)
    return tuple(
        Core(x, y, row, column, "missing", 0.0)
        for row, line in enumerate(centres.tolist(), 1)
        for column, (x, y) in enumerate(line, 1)
    )


def _centres_through(points: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The x and y of every position, as (rows, columns, 2). Those without a point lie on the best straight lines."""
    middle, place = points.mean(axis=0), places.mean(axis=0)
    down, across = np.linalg.lstsq(places - place, points - middle)[0] @ np.array([1, 1j])
    # A single line says nothing of the step to the next.
    if not np.ptp(places[:, 0]):
        down = across * 1j
    elif not np.ptp(places[:, 1]):
        across = down / 1j
    offsets = np.moveaxis(np.indices(places.max(axis=0)), 0, -1) + 1 - place
    centres = middle + offsets @ np.array([[down.real, down.imag], [across.real, across.imag]])
    # In a staggered array, the odd lines are shifted against the even ones.
    misfit = points - centres[*(places - 1).T]
    for first_row, first_column in np.ndindex(2, 2):
        alike = ((places - 1) % 2 == (first_row, first_column)).all(axis=1)
        if alike.any():
            centres[first_row::2, first_column::2] += misfit[alike].mean(axis=0)
    centres[*(places - 1).T] = points
    return centres


@dataclass(frozen=True)
class _Array:
    """The cores of a slide sorted into their places, with pixel centres at integers."""

    centres: np.ndarray  # (rows, columns, 2): of the core, or where one would be
    present: np.ndarray  # (rows, columns)
    controls: np.ndarray
    adrift: np.ndarray  # cores that fit no place
    beyond: np.ndarray  # the places of one more line above, below, left and right
    pitch_px: float
    gaps: tuple[Gap, ...]

    @property
    def found(self) -> np.ndarray:
        return np.vstack([self.centres[self.present], self.controls, self.adrift])


def _find_array(survey: Survey) -> _Array:
    array = _arrange(survey, survey.points)
    # Fragments just beyond the edge can show that the array has one more line.
    rows, columns = array.present.shape
    beyond = look_again(survey, array.found, array.beyond, array.pitch_px, in_array=False)
    fragments = [at for index, at in beyond.items() if survey.opens_line(at, columns if index < 2 * columns else rows)]
    return _arrange(survey, np.vstack([survey.points, *fragments])) if fragments else array


def _arrange_as(points: np.ndarray, places: np.ndarray) -> _Array:
    """Put each point in its given row and column. Of two in one place, the second is adrift."""
    first = np.isin(np.arange(len(places)), np.unique(places, axis=0, return_index=True)[1])
    centres = _centres_through(points[first], places[first])
    present = np.zeros(centres.shape[:2], bool)
    present[*(places - 1).T] = True
    return _Array(centres, present, np.empty((0, 2)), points[~first], np.empty((0, 2)), 0, ())


def _arrange(survey: Survey, points: np.ndarray) -> _Array:
    """Fit and number a grid through `points`, then search its empty places."""
    grid, points, controls = _set_controls_aside(survey, points)
    straight = grid.straighten(points)
    lines, gaps = number_lines(grid.lines, measure_spacing(grid.lines, straight, assign(straight, grid.lines)))
    columns, rows = assign(straight, lines).T
    placed = rows >= 0

    widened = np.stack(np.meshgrid(*(np.r_[line[0] - 1, line, line[-1] + 1] for line in lines)), axis=-1)
    widened = grid.to_pixels(widened.reshape(-1, 2)).reshape(widened.shape)
    centres = widened[1:-1, 1:-1]
    present = np.zeros(centres.shape[:2], bool)
    centres[rows[placed], columns[placed]] = points[placed]
    present[rows[placed], columns[placed]] = True
    beyond = np.vstack([widened[0, 1:-1], widened[-1, 1:-1], widened[1:-1, 0], widened[1:-1, -1]])

    empty = np.argwhere(~present)
    taken = np.vstack([points, controls])
    for index, centre in look_again(survey, taken, centres[~present], grid.pitch_px, in_array=True).items():
        centres[*empty[index]], present[*empty[index]] = centre, True
    return _Array(centres, present, controls, points[~placed], beyond, grid.pitch_px, gaps)


def _set_controls_aside(survey: Survey, points: np.ndarray) -> tuple[Grid, np.ndarray, np.ndarray]:
    """The grid of the patients' cores, those cores, and the controls."""
    controls = np.empty((0, 2))
    searched = False
    while True:
        grid = fit_grid(points, 2 * survey.radius_px)
        straight = grid.straighten(points)
        places = assign(straight, grid.lines)
        group = find_controls(places, measure_spacing(grid.lines, straight, places))
        if not group.any():
            return grid, points, controls
        if not searched:  # a row may look short only because the rest of it is in fragments
            columns, rows = np.nonzero(group)
            expected = grid.to_pixels(np.column_stack([grid.lines[0][columns], grid.lines[1][rows]]))
            found = look_again(survey, np.vstack([points, controls]), expected, grid.pitch_px, in_array=False)
            if found:
                points, searched = np.vstack([points, *found.values()]), True
                continue
        is_control = (places[:, 0] >= 0) & group[*places.T]
        if not is_control.any():
            return grid, points, controls
        points, controls, searched = points[~is_control], np.vstack([controls, points[is_control]]), False


def _write_notes(cores: tuple[Core, ...], gaps: tuple[Gap, ...], ink_dots: int) -> tuple[str, ...]:
    notes = []
    for gap in gaps:
        if gap.between_sectors:
            notes.append(
                f"The gap after {gap.axis} {gap.after} is {gap.width:.1f} times the spacing of the cores. It was "
                f"taken for a gap between sectors, and not counted as a {gap.axis}."
                + (f" It is wide enough to hide an empty {gap.axis}." if gap.width - gap.empty_lines > 2 else "")
            )
        notes += [
            f"{gap.axis.capitalize()} {number} has no whole core and keeps its number."
            for number in range(gap.after + 1, gap.after + 1 + gap.empty_lines)
        ]
    counts = {
        "Dots of ink left out": ink_dots,
        "Cores of another diameter, each cut at its own size": sum(core.size != 1 for core in cores),
        "Cores that fit no row and column": sum(core.status == "present" and core.row is None for core in cores),
        f"Cores with little tissue (under {LITTLE_TISSUE:.0%})": sum(
            core.status == "present" and core.tissue_fraction < LITTLE_TISSUE for core in cores
        ),
    }
    return (*notes, *(f"{what}: {count}." for what, count in counts.items() if count))
