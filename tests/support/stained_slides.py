"""Small immunostained slides and precut cores, with their true cells."""

import numpy as np
import pandas as pd
from PIL import Image
from scipy.spatial import KDTree

from raypath.demo.immunostain import stained_core
from raypath.demo.stained_section import grade_shares, write_section
from tests.support.studies import write_rows

EOSIN, FAST_RED = (0.07, 0.99, 0.11), (0.21, 0.85, 0.48)
POSITIONS = [(row, column) for row in (1, 2) for column in (1, 2, 3)]


def small_core(seed, mpp=0.5, mean_grade=1.5, compartment="nucleus", **options):
    return stained_core(seed, mpp, grade_shares(mean_grade), compartment, **{"diameter_um": 320} | options)


def write_small_section(path, mpp=0.5, compartment="nucleus", **options):
    """2 × 3 cores, each more strongly stained than the last. Gives them by core id."""
    cores = {at: small_core(seed, mpp, seed / 2, compartment, **options) for seed, at in enumerate(POSITIONS)}
    return {
        f"{path.stem}_r{row:02}c{column:02}": core for (row, column), core in write_section(path, cores, mpp).items()
    }


def write_precut(folder, images, mpp=0.5, **columns):
    """`images` are by name, and so are the values of each of `columns`. Gives the manifest."""
    folder.mkdir(exist_ok=True)
    table = []
    for name, image in images.items():
        Image.fromarray(image).save(folder / f"{name}.png", compress_level=1)
        own = {column: values.get(name, "") for column, values in columns.items()}
        table.append({"path": f"{name}.png", "mpp": mpp} | own)
    return write_rows(folder / "manifest.csv", table)


def read_cores(out):
    return pd.read_csv(out / "cores.csv", index_col="core_id")


def misses_px(cells, x, y):
    """For each row of cells.parquet, its offset from the nearest of the true nuclei."""
    true, found = np.column_stack([x, y]), cells[["x", "y"]].to_numpy()
    return found - true[KDTree(true).query(found)[1]]
