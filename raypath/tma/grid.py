"""Fit bent rows and columns to the centres of cores.

Centres are first put in units of the pitch along the array's own two directions. A smooth warp for each direction then
makes neighbours in a line level with each other, which straightens waves and offsets between sectors. What is left
falls into lines by one coordinate alone, so a gap of any width cannot make a row slip.

Pairs are ordered (x, y) throughout: axis 0 counts columns and axis 1 counts rows.
"""

from dataclasses import dataclass

import numpy as np

_CLOSEST_LINES = 0.6  # in pitches
_OFF_LINE = 0.55  # a core further than this from a line does not belong to it


@dataclass(frozen=True)
class Warp:
    """How far the lines of one axis are pushed sideways, as a sum of Gaussian bumps."""

    knots: np.ndarray  # (n, 2): across the lines and along them
    widths: np.ndarray  # (n, 2)
    means: np.ndarray  # (n,): of each bump along the lines
    weights: np.ndarray  # (n,)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return _bumps(points, self.knots, self.widths, self.means) @ self.weights


@dataclass(frozen=True)
class Grid:
    """The columns and rows that hold cores."""

    basis: np.ndarray  # its rows are the steps, in pixels, to the next column and to the next row
    warps: tuple[Warp, Warp]
    lines: tuple[np.ndarray, np.ndarray]  # ascending straightened coordinates of the columns and of the rows

    @property
    def pitch_px(self) -> float:
        """The shorter of the two steps."""
        return float(np.linalg.norm(self.basis, axis=1).min())

    def straighten(self, points: np.ndarray) -> np.ndarray:
        """From pixels to coordinates in which lines are straight and a pitch is 1."""
        lattice = points @ np.linalg.inv(self.basis)
        return lattice - self._push(lattice)

    def to_pixels(self, straight: np.ndarray) -> np.ndarray:
        """The inverse of `straighten`."""
        lattice = straight
        for _ in range(5):
            lattice = straight + self._push(lattice)
        return lattice @ self.basis

    def _push(self, lattice: np.ndarray) -> np.ndarray:
        return np.column_stack([self.warps[0](lattice), self.warps[1](lattice[:, ::-1])])


def fit_grid(points: np.ndarray, diameter_px: float) -> Grid:
    """Fit a grid to one or more (x, y) centres. Rows are the lines that run within 45° of the horizontal."""
    basis = _find_basis(points, diameter_px)
    lattice = points @ np.linalg.inv(basis)
    (column_warp, columns), (row_warp, rows) = _fit_lines(lattice), _fit_lines(lattice[:, ::-1])
    return Grid(basis, (column_warp, row_warp), (columns, rows))


def assign(straight: np.ndarray, lines: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """For each straightened point its (column, row) as indices into `lines`, or (-1, -1) where it has no place.

    A place takes one point, the nearest. The loser may take a free place next to it, if that is near enough.
    """
    offers = []
    for index, (u, v) in enumerate(straight):
        near = [np.flatnonzero(abs(line - at) < _OFF_LINE) for line, at in zip(lines, (u, v), strict=True)]
        offers += [((lines[0][c] - u) ** 2 + (lines[1][r] - v) ** 2, index, c, r) for c in near[0] for r in near[1]]
    places = np.full((len(straight), 2), -1)
    taken = set()
    for _, index, column, row in sorted(offers):
        if places[index, 0] < 0 and (column, row) not in taken:
            places[index] = column, row
            taken.add((column, row))
    return places


def _find_basis(points: np.ndarray, diameter_px: float) -> np.ndarray:
    spots = points @ np.array([1, 1j])
    if len(spots) < 2:
        return np.eye(2) * 1.3 * diameter_px
    steps = spots - spots[:, None]
    steps = np.take_along_axis(steps, np.argsort(abs(steps), axis=1)[:, 1:13], axis=1)
    lengths = abs(steps)
    # Four times the angle is the same for all four neighbours; the shortest steps are the ones along a line.
    weights = (np.median(lengths[:, 0]) / lengths).clip(max=1) ** 6 * (lengths < 1.25 * lengths[:, :1])
    turn = np.exp(1j * np.angle((weights * (steps / lengths) ** 4).sum()) / 4)
    across, down = (_typical_step(steps, direction) for direction in (turn, turn * 1j))
    if across is None or (down is not None and abs(across) > 1.75 * abs(down) and _few(spots, down)):
        across = (down or turn * 1j * np.median(lengths[:, 0])) / 1j
    if down is None or (abs(down) > 1.75 * abs(across) and _few(spots, across)):
        down = across * 1j
    return np.array([[across.real, across.imag], [down.real, down.imag]])


def _few(spots: np.ndarray, along: complex) -> bool:
    """Whether there are just two lines in this direction, so that their distance need not be the pitch."""
    sideways = np.sort((spots / along).imag)
    return bool(np.count_nonzero(np.diff(sideways) > _CLOSEST_LINES) < 2)


def _typical_step(steps: np.ndarray, direction: complex) -> complex | None:
    """The usual step to the next core in a direction, given each core's steps to its neighbours, nearest first."""
    for half_angle in (0.5, 0.4):
        ahead = abs(np.angle(steps / direction)) < half_angle
        nearest = steps[np.arange(len(steps)), ahead.argmax(axis=1)][ahead.any(axis=1)]
        if not len(nearest):
            return None
        short = np.quantile(abs(nearest), 0.25, method="lower")
        halves = abs(nearest)[abs(nearest) < 0.6 * short]
        if len(halves) >= max(2, 0.05 * len(nearest)):  # in a sparse array most neighbours are two places away
            short = halves.max()
        single = nearest[(abs(nearest) > 0.7 * short) & (abs(nearest) < 1.35 * short)]
        direction = complex(np.median(single.real), np.median(single.imag))
    return direction


def _bumps(points: np.ndarray, knots: np.ndarray, widths: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Each averages zero along a line, so that the warp can bend lines but not change the steps between them."""
    across, along = ((points[:, axis, None] - knots[:, axis]) / widths[:, axis] for axis in (0, 1))
    return _bell(across) * (_bell(along) - means)


def _bell(distance: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * np.minimum(distance**2, 50))  # numbers near underflow are slow


def _lay_knots(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Knots, widths and the expected height of each bump, in pitches."""
    knots, widths, heights = [], [], []
    # A tilt and a wave that all lines share, then a slow fan and a local bend that they do not.
    for width, height in (((1e3, 10.0), 1.0), ((1e3, 1.2), 0.12), ((8.0, 8.0), 0.4), ((2.5, 2.5), 0.06)):
        cells = np.floor(points / width)[:, None] + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        cells = np.unique(cells.reshape(-1, 2) * (np.array(width) < 1e3), axis=0)
        knots.append(cells * width)
        widths.append(np.tile(width, (len(cells), 1)))
        heights.append(np.full(len(cells), height))
    return np.vstack(knots), np.vstack(widths), np.concatenate(heights)


def _fit_lines(points: np.ndarray) -> tuple[Warp, np.ndarray]:
    """The warp and the lines of one axis, from points given as (across the lines, along them)."""
    knots, widths, heights = _lay_knots(points)
    means = _bell((points[:, 1:] - knots[:, 1]) / widths[:, 1]).mean(axis=0)
    bumps = _bumps(points, knots, widths, means) * heights
    across, along = points.T
    ahead = along - along[:, None]
    first, second = np.nonzero((ahead > 0.5) & (ahead < 4.5) & (abs(across - across[:, None]) < 1))
    level = across
    # Near neighbours settle the bends first; only then can a core be matched to its line across a gap.
    for reach, tolerance in ((1.4, 0.4), (1.4, 0.35), (2.5, 0.45), (4.5, 0.4)):
        misfit = level[second] - level[first]
        trust = np.clip(1 - (misfit / tolerance) ** 2, 0, 1) * (ahead[first, second] < reach) / ahead[first, second]
        a, b, trust = first[trust > 0], second[trust > 0], trust[trust > 0]
        weights = _ridge((bumps[b] - bumps[a]) * trust[:, None], (across[b] - across[a]) * trust)
        level = across - bumps @ weights
    for _ in range(2):
        lines = _find_lines(level)
        nearest = abs(level[:, None] - lines).argmin(axis=1)
        trust = np.clip(1 - ((level - lines[nearest]) / 0.5) ** 2, 0.01, 1)
        member = (nearest == np.arange(len(lines))[:, None]) * trust**2
        line_mean = member / np.maximum(member.sum(axis=1, keepdims=True), 1e-9)
        weights = _ridge(
            (bumps - (line_mean @ bumps)[nearest]) * trust[:, None], (across - (line_mean @ across)[nearest]) * trust
        )
        level = across - bumps @ weights
    return Warp(knots, widths, means, weights * heights), _find_lines(level)


def _ridge(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    jitter = 0.1  # how far a core usually sits from its line, in pitches
    return np.linalg.solve(design.T @ design + jitter**2 * np.eye(design.shape[1]), design.T @ target)


def _find_lines(level: np.ndarray) -> np.ndarray:
    """The coordinates at which cores gather, densest first, leaving out any that is squeezed between two others."""
    density = _bell((level[:, None] - level) / 0.15).sum(axis=1)
    found: list[tuple[float, int]] = []
    free = np.ones(len(level), bool)
    for index in np.argsort(-density, kind="stable"):
        if free[index]:
            members = level[abs(level - level[index]) < 0.35]
            free &= abs(level - members.mean()) >= _CLOSEST_LINES
            if all(abs(members.mean() - line) >= _CLOSEST_LINES for line, _ in found):
                found.append((float(members.mean()), len(members)))
    lines, counts = np.array(sorted(found)).T
    # A core or two adrift in a gap must not add a row, for that would renumber all later ones.
    steps = np.diff(lines)
    stray = np.zeros(len(lines), bool)
    stray[1:-1] = (counts[1:-1] < 0.3 * np.minimum(counts[:-2], counts[2:])) & (steps[:-1] + steps[1:] < 1.7)
    return lines[~stray]
