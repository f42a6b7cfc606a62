"""Overviews of tissue microarrays for tests: generated ones with known positions, and the real labelled ones."""

import csv
from dataclasses import dataclass

import cv2
import numpy as np

STAINS = {  # what a core absorbs of red, green and blue light
    "he": [(0.25, 0.60, 0.38), (0.15, 0.48, 0.28), (0.45, 0.68, 0.42)],
    "ihc": [(0.12, 0.11, 0.07), (0.08, 0.08, 0.055), (0.16, 0.22, 0.28)],
}
PENS = {"green": (30, 130, 90), "blue": (35, 70, 170), "black": (28, 28, 32), "red": (205, 40, 55)}
DAMAGE = ("split", "faint", "partial", "fatty", "sliver")


@dataclass(frozen=True)
class Distortion:
    """How an array departs from a clean one. Lengths without a unit are in pitches."""

    diameter_mm: float = 0.6
    pitch: float = 1.4  # in diameters; at 1 the cores touch
    row_pitch: float = 1.0
    rotation_deg: float = 0.0
    shear: float = 0.0
    wave: float = 0.0  # the height of a wave that runs along the rows
    jitter: float = 0.03
    sector: tuple[int, int] = (0, 0)  # rows and columns in a sector; 0 for no division
    sector_gap: float = 0.6  # added to the step between sectors
    damaged: float = 0.0  # the share of cores with one of `damage`
    damage: tuple[str, ...] = DAMAGE
    stain: str = "he"
    glass: tuple[int, int, int] = (242, 242, 243)
    glass_mm: tuple[float, float] = (0, 0)  # the least width and height of the image
    dirt: int = 0
    pen: str | None = None
    scale_bar: bool = False
    black_margin: bool = False
    mpp: float = 20.0


@dataclass(frozen=True)
class Overview:
    image: np.ndarray  # RGB uint8
    mpp: float
    centres: np.ndarray  # (rows, columns, 2): x and y of every position, filled or not, with pixel edges at integers
    occupied: np.ndarray
    radius_px: float
    extra: np.ndarray  # (n, 2): x and y of the cores off the grid


def random_distortion(rng):
    """A mix of all the distortions, each at a strength that real slides show."""
    diameter_mm = float(rng.choice([0.6, 0.6, 1.0, 1.5, 2.0]))
    pitch = float(rng.choice([1.02, rng.uniform(1.15, 1.6), rng.uniform(1.15, 2.2)]))
    return Distortion(
        diameter_mm=diameter_mm,
        pitch=pitch,
        row_pitch=rng.uniform(1.0, 1.15),
        rotation_deg=rng.uniform(-15, 15),
        shear=rng.uniform(-0.1, 0.1),
        wave=rng.uniform(0, 0.25),
        jitter=min(rng.uniform(0.01, 0.05), (pitch - 1) / 2),
        sector=(int(rng.choice([0, 0, 3, 4])), int(rng.choice([0, 0, 4, 5]))),
        sector_gap=rng.uniform(0.35, 0.6),
        damaged=rng.uniform(0, 0.2),
        stain=str(rng.choice(list(STAINS))),
        glass=[(242, 242, 243), (223, 215, 213), (208, 210, 214)][rng.integers(3)],
        dirt=int(rng.integers(0, 25)),
        pen=[None, None, None, None, *PENS][rng.integers(8)],
        scale_bar=rng.random() < 0.3,
        black_margin=rng.random() < 0.3,
        mpp=20.0 * max(1.0, diameter_mm / 1.0),  # large cores on a coarser scan keep the image small
    )


def random_occupancy(rng, rows, columns):
    """A grid with lost cores and, at times, an empty middle row or column and a short last row."""
    occupied = rng.random((rows, columns)) > rng.uniform(0, 0.15)
    if rows >= 6 and rng.random() < 0.3:
        occupied[rng.integers(2, rows - 2)] = False
    if columns >= 6 and rng.random() < 0.3:
        occupied[:, rng.integers(2, columns - 2)] = False
    if rng.random() < 0.4:
        occupied[-1, rng.integers(2, columns) :] = False
    return occupied


def draw_tma(occupied, distortion=None, *, seed, extra=(), block=None):
    """Draw a core wherever the boolean grid `occupied` is true. `extra` adds cores at (row, column), counted from 0,
    which may be fractions and lie outside the grid. Sections with one `block` seed share most of their cores' offsets,
    damage and shades."""
    look = distortion or Distortion()
    rng = np.random.default_rng(seed)
    occupied = np.asarray(occupied, bool)
    radius_px = look.diameter_mm * 500 / look.mpp
    places = np.vstack([np.argwhere(np.ones_like(occupied)), np.reshape(extra, (-1, 2))])
    points = _positions(rng, places, occupied.shape, look, block) * 2 * radius_px * look.pitch
    margin_px = radius_px + (2600 if look.pen or look.scale_bar or look.black_margin else 900) / look.mpp
    extent = np.ptp(points, axis=0)
    size = np.maximum(extent + 2 * margin_px, np.array(look.glass_mm) * 1000 / look.mpp).astype(int)
    points += (size - extent) / 2 - points.min(axis=0)

    image = np.empty((size[1], size[0], 3), np.uint8)
    image[:] = np.clip(look.glass + rng.normal(0, 0.5, (size[0], 1)), 0, 255).round()  # a scanner's faint stripes
    for index in np.flatnonzero(np.append(occupied.ravel(), np.ones(len(extra), bool))):
        own = rng if block is None or rng.random() < 0.3 else np.random.default_rng([block, index])
        damage = own.choice(look.damage) if own.random() < look.damaged else None
        _absorb(image, points[index], _core(own, points[index] % 1, radius_px, look.stain, damage))
    _add_clutter(rng, image, look)
    centres = points[: occupied.size].reshape(*occupied.shape, 2)
    return Overview(image, look.mpp, centres, occupied, radius_px, points[occupied.size :])


def _positions(rng, places, shape, look, block):
    steps = places.astype(float)
    for axis, size in enumerate(look.sector):
        if size:
            steps[:, axis] += look.sector_gap * (np.clip(places[:, axis], 0, shape[axis] - 1) // size)
    y, x = steps.T
    y = y * look.row_pitch + look.wave * np.sin(2 * np.pi * x / rng.uniform(7, 14) + rng.uniform(0, 7) + 0.1 * y)
    spots = (x + look.shear * y + 1j * y) * np.exp(1j * np.radians(look.rotation_deg))
    if block is None:
        return np.column_stack([spots.real, spots.imag]) + rng.normal(0, look.jitter, (len(spots), 2))
    punched = np.random.default_rng(block).normal(0, look.jitter, (len(spots), 2)) @ (1, 1j)
    spots += punched * np.exp(1j * np.radians(look.rotation_deg))
    return np.column_stack([spots.real, spots.imag]) + rng.normal(0, look.jitter / 2, (len(spots), 2))


def _core(rng, offset, radius_px, stain, damage):
    steps = np.arange(-int(1.3 * radius_px), int(1.3 * radius_px) + 1) + 0.5
    spot = ((steps - offset[0]) + 1j * (steps - offset[1])[:, None]) / radius_px * np.exp(1j * rng.uniform(0, 7))
    if damage == "split":
        spot = np.where(abs(spot.real) < 0.15, 9, spot - 0.15 * np.sign(spot.real))
    amount = np.clip((rng.uniform(0.96, 1.02) - abs(spot)) * radius_px + 0.5, 0, 1)
    amount *= rng.uniform(0.7, 1.3, amount.shape)
    colour = np.array(STAINS[stain][rng.integers(3)])
    if damage == "faint":
        colour *= 0.05 / colour.mean()
    elif damage == "partial":
        amount *= spot.real > rng.uniform(-0.3, 0.3)
    elif damage == "sliver":
        amount *= 1.4 * (abs(spot.real - rng.uniform(-0.4, 0.4)) < 0.13)
    elif damage == "fatty":
        amount *= 0.6 * (abs(cv2.GaussianBlur(rng.normal(0, 1, amount.shape), (0, 0), 1.5)) < 0.05)
    return amount[..., None] * colour


def _absorb(image, point, absorbed):
    x, y = point.astype(int) - len(absorbed) // 2
    if x >= 0 and y >= 0:
        patch = image[y : y + len(absorbed), x : x + len(absorbed)]
        patch[:] = (patch * (1 - absorbed[: patch.shape[0], : patch.shape[1]]).clip(0, 1)).round()


def _add_clutter(rng, image, look):
    height, width = image.shape[:2]
    mm = 1000 / look.mpp
    for _ in range(look.dirt):  # specks in focus, and dust out of focus on the coverslip
        spread_px, depth = (0.03 * mm, rng.uniform(0.2, 0.7)) if rng.random() < 0.7 else (0.13 * mm, 0.12)
        steps = np.arange(-int(3 * spread_px) - 1, int(3 * spread_px) + 2) / spread_px
        blot = depth * np.exp(-(steps**2 + steps[:, None] ** 2) / 2)
        _absorb(image, rng.uniform(0, (width, height)), blot[..., None])
    if look.pen:
        y = np.linspace(1.5 * mm, height - 1.5 * mm, 30)
        line = np.column_stack([1.5 * mm + 0.25 * mm * np.sin(y / mm / 2), y]).astype(np.int32)
        cv2.polylines(image, [line], False, PENS[look.pen], round(0.55 * mm), cv2.LINE_AA)
        cv2.circle(image, (width // 2, round(1.5 * mm)), round(0.3 * mm), PENS[look.pen], cv2.FILLED, cv2.LINE_AA)
    if look.scale_bar:
        x, y = round(width - 4.5 * mm), round(height - 1.1 * mm)
        cv2.rectangle(image, (x, y), (round(x + 2 * mm), round(y + 0.15 * mm)), (0, 0, 0), cv2.FILLED)
        cv2.putText(image, "2 mm", (x, round(y - 0.2 * mm)), cv2.FONT_HERSHEY_SIMPLEX, mm / 60, (0, 0, 0), 2)
    if look.black_margin:
        cv2.rectangle(image, (0, 0), (width - 1, height - 1), (0, 0, 0), round(1.2 * mm))


def misplaced(layout, overview):
    """The cores of a layout that do not lie at the true position of their row and column.

    The truth is counted from its first row and column that hold a core, since an image cannot show an empty first row.
    """
    top, left = np.argwhere(overview.occupied).min(axis=0)
    centres = overview.centres[top:, left:]
    return [
        core
        for core in layout.cores
        if core.row is not None
        and core.status != "missing"
        and (
            core.row > centres.shape[0]
            or core.column > centres.shape[1]
            or np.linalg.norm(centres[core.row - 1, core.column - 1] - (core.x, core.y)) > overview.radius_px
        )
    ]


def occupancy(layout):
    """The boolean grid of the positions of a layout that hold a core."""
    on_grid = [core.status != "missing" for core in layout.cores if core.row is not None]
    return np.reshape(on_grid, (layout.rows, layout.columns))


def labelled_overviews(real_data):
    """Name, RGB image, µm/px and the true (x, y, radius) of the cores, for each real labelled overview."""
    folder = real_data / "tma-overviews"
    with (folder / "centres.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    for path in sorted((folder / "images").glob("*.png")):
        truth = [[float(row[key]) for key in ("x", "y", "radius")] for row in rows if row["slide_id"] == path.stem]
        yield path.stem, cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), 20.0, np.array(truth)


def count_matches(name, layout, truth):
    """Right, false and missed cores: pairs within one radius, nearest first, each core used once."""
    labelled_down_to = 1024 if name == "ABC_103_1_009_1" else np.inf  # the labels of this slide stop there
    found = np.array([(c.x, c.y) for c in layout.cores if c.status != "missing" and c.y <= labelled_down_to])
    distance = np.linalg.norm(found[:, None] - truth[:, :2], axis=2)
    pairs = {}
    for ours, theirs in sorted(np.argwhere(distance <= truth[:, 2]).tolist(), key=lambda pair: distance[*pair]):
        if ours not in pairs and theirs not in pairs.values():
            pairs[ours] = theirs
    return np.array([len(pairs), len(found) - len(pairs), len(truth) - len(pairs)])


def f1(counts):
    right, false, missed = counts
    return 2 * right / (2 * right + false + missed)
