"""Generated TMA blocks with known patients: their map files, their sections, and layouts that need no detection."""

import csv
from dataclasses import dataclass

import cv2
import numpy as np

from raypath.tma.layout import Core, Layout
from raypath.tma.numbering import Gap
from tests.support.tma_images import draw_tma, random_distortion

TURNS = {  # what each orientation does to the map
    "as-mapped": lambda grid: grid,
    "turned-right": lambda grid: np.rot90(grid, -1),
    "turned-180": lambda grid: np.rot90(grid, 2),
    "turned-left": np.rot90,
    "mirrored-left-right": np.fliplr,
    "mirrored-top-bottom": np.flipud,
    "transposed": np.transpose,
    "transposed-180": lambda grid: np.rot90(grid, 2).T,
}
FORMS = ("grid", "headed grid", "positions", "rows and columns")
DESIGNS = ("full", "one blank corner", "corner notch", "orientation cores", "short last row", "scattered blanks")
CONTROLS = ("Liver", "tonsil", "Ctrl 1")


def full_block(rows, columns, replicates=1):
    """A grid of ids, in which '' will stand for a blank."""
    return np.array([f"P{101 + index // replicates}" for index in range(rows * columns)], object).reshape(rows, columns)


def is_asymmetric(ids):
    """Whether no turn or mirroring leaves the block's pattern of cores as it is."""
    filled = ids != ""
    filled = filled[np.ix_(*(np.arange(at.min(), at.max() + 1) for at in np.nonzero(filled)))]
    return sum(np.array_equal(turn(filled), filled) for turn in TURNS.values()) == 1


def count_cues(ids):
    """The separate patches of blanks in a block that no turn leaves as it is. A line of markers has one beside it."""
    filled = ids != ""
    blanks = ~filled[np.ix_(filled.any(axis=1), filled.any(axis=0))]
    return cv2.connectedComponents(blanks.astype(np.uint8))[0] - 1 if is_asymmetric(ids) else 0


def write_table(path, rows, separator=","):
    if path.suffix == ".xlsx":
        import openpyxl

        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([cell or None for cell in row])
        book.save(path)
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=separator).writerows(rows)
    return path


def write_map(path, ids, form="grid", *, spacers=((), ()), blank="", separator=","):
    """A grid starts at C2 under a title, with a blank line before each row and column in `spacers`."""
    spots = [(row, column, ids[row, column]) for row, column in np.argwhere(ids != "").tolist()]
    if form == "positions":
        rows = [["Position", "Patient ID"], *([f"{chr(65 + r)}{c + 1}", name] for r, c, name in spots)]
    elif form == "rows and columns":
        rows = [["patient_id", "row", "column"], *([name, r + 1, c + 1] for r, c, name in spots)]
    else:
        grid, headed = np.where(ids == "", blank, ids), form == "headed grid"
        if headed:
            grid = np.column_stack([[chr(65 + row) for row in range(len(ids))], grid])
            grid = np.vstack([np.array(["", *range(1, ids.shape[1] + 1)], object), grid])
        for axis in (0, 1):
            grid = np.insert(grid, [at + headed for at in spacers[axis]], "", axis=axis)
        rows = [["Colon cohort, second cut"], *(["", "", *row] for row in grid.tolist())]
    return write_table(path, rows, separator)


def plain_layout(section, *, fractions=None, gaps=(), controls=()):
    """The layout of a grid of ids, 100 px apart. `controls` are (row, column) from 1, and may lie between lines."""
    at = [100.0 * np.arange(1, size + 1) for size in section.shape]
    for gap in gaps:
        at[gap.axis == "column"][gap.after + gap.empty_lines :] += 100 * (gap.width - gap.empty_lines - 1)
    cores = [
        Core(at[1][c], at[0][r], r + 1, c + 1, "present", (fractions or {}).get((r + 1, c + 1), 0.95))
        if section[r, c]
        else Core(at[1][c], at[0][r], r + 1, c + 1, "missing", 0.0)
        for r, c in np.ndindex(section.shape)
    ]
    cores += [Core(100.0 * column, 100.0 * row, None, None, "control", 0.95) for row, column in controls]
    return Layout(tuple(cores), 0.6, *section.shape, gaps=tuple(gaps), diameter_px=70)


def row_gap(after, width, empty_lines=0):
    return Gap("row", after, width, empty_lines, width % 1 != 0)


@dataclass(frozen=True)
class Case:
    design: str
    ids: np.ndarray  # the map
    section: np.ndarray  # what lies on the glass, as the image shows it
    orientation: str
    spacers: tuple
    look: object
    seed: int

    def draw(self):
        return draw_tma(self.section != "", self.look, seed=self.seed)

    def write_map(self, folder):
        rng = np.random.default_rng(self.seed)
        path = folder / f"{self.seed}{rng.choice(['.csv', '.csv', '.xlsx'])}"
        form, blank, separator = (str(rng.choice(some)) for some in (FORMS, ["", "-", "x", "empty"], list(",;\t")))
        return write_map(path, self.ids, form, spacers=self.spacers, blank=blank, separator=separator)


def random_case(seed):
    """A block of one of the DESIGNS, each as likely, and a section of it that has lost up to 15% of its cores, or at
    times up to 30%. Any design but the first two may have spare blanks, controls on the grid and an empty row too."""
    rng = np.random.default_rng([seed, 1])
    rows, columns = int(rng.integers(5, 11)), int(rng.integers(6, 14))
    ids = full_block(rows, columns, int(rng.choice([1, 1, 2, 3])))
    design = DESIGNS[seed % len(DESIGNS)]
    if design not in DESIGNS[:2]:
        for value, chance in (("", 0.5), (CONTROLS[1], 0.3)):
            if rng.random() < chance:
                ids.flat[rng.choice(ids.size, rng.integers(1, 4))] = value
        if rows >= 6 and rng.random() < 0.25:
            ids[rng.integers(2, rows - 2)] = ""
    if design == "one blank corner":
        ids[0, 0] = ""
    elif design == "corner notch":
        ids[0, : rng.integers(2, 4)] = ""
    elif design == "short last row":
        ids[-1, rng.integers(2, columns - 1) :] = ""
    elif design == "scattered blanks":
        ids.flat[rng.choice(ids.size, rng.integers(3, 9), replace=False)] = ""
    elif design == "orientation cores":
        ids = np.vstack([np.full((rng.integers(1, 3), columns), "", object), ids])
        size = rng.integers(2, 4)
        ids[0, :size] = CONTROLS[:size]
    if design != "orientation cores" and rng.random() < 0.15:
        ids = np.vstack([np.full((1, columns), "", object), ids])
    section = with_losses(rng, ids)
    if rng.random() < 0.08:  # a fold, or the edge of the scan, takes a whole row
        section[rng.choice([0, rng.integers(len(ids))])] = ""
    return on_glass(rng, design, ids, section, seed)


def with_losses(rng, ids):
    return np.where(rng.random(ids.shape) < rng.uniform(0, 0.3 if rng.random() < 0.2 else 0.15), "", ids)


def on_glass(rng, design, ids, section, seed):
    """The case of a map and a section of the same shape, in any orientation and distortion."""
    orientation = str(rng.choice(list(TURNS)))
    turn, look = TURNS[orientation], random_distortion(rng)
    section = turn(section)
    # Sectors are counted in the image, so follow each line back to the map.
    sectors = np.empty(ids.shape, int)
    down, across = (np.arange(n) // (size or n) for n, size in zip(section.shape, look.sector, strict=True))
    turn(sectors)[:] = 100 * down[:, None] + across
    spacers = tuple((np.flatnonzero(np.diff(line)) + 1).tolist() for line in (sectors[:, 0], sectors[0]))
    return Case(design, ids, section, orientation, spacers, look, seed)


def count_patients(cores, section, centres, radius_px):
    """How many cores have the right patient, and how many a wrong one, by where they lie on the glass."""
    right = wrong = 0
    for core in cores:
        if core.status != "missing" and "patient_id" in core.columns:
            distance = np.linalg.norm(centres - (core.x, core.y), axis=2)
            truth = section.flat[distance.argmin()] if distance.min() < 1.5 * radius_px else ""
            right += truth == core.columns["patient_id"]
            wrong += truth not in ("", core.columns["patient_id"])
    return right, wrong
