"""Time `raypath run ihc` on 15,150 cores of 0.6 mm at 0.5 µm/px: python benchmarks/ihc_cohort.py [--blocks N] [FOLDER]

The 54 slides are 3 sections each of 18 blocks, with maps. The sections are scored in the nucleus, the cytoplasm and the
membrane. Their cores are cut from a mosaic of real Ki-67 and HER2 stains. Two files stand under all names, to spare the
disk, so they are read from the page cache. Generating them takes 3 GB of memory, before the timing starts.

A FOLDER keeps the slides for the next run, and the results.
"""

import argparse
import csv
import json
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
from common import folder_bytes, hardware, raypath, real_data, timed

from raypath.io.tables import to_csv
from tests.support.tma_slides import write_paved_tma

MPP = 0.5
BLOCKS, ROWS, COLUMNS = 18, 15, 19
CORES_OF_A_PATIENT = 3
COMPARTMENTS = {"marker A": "nucleus", "marker B": "cytoplasm", "marker C": "membrane"}
SQUARE_PX = 1536  # fits inside a HER2 core
KI67_MPP = 0.3


def real_texture() -> np.ndarray:
    """Squares one below the other: the middles of the HER2 cores, and as many mosaics of the Ki-67 fields."""
    squares = []
    for core in read_images("ihc-her2"):
        top, left = ((side - SQUARE_PX) // 2 for side in core.shape[:2])
        squares.append(core[top : top + SQUARE_PX, left : left + SQUARE_PX])
    zoom = KI67_MPP / MPP
    fields = np.array([cv2.resize(field, None, None, zoom, zoom, cv2.INTER_AREA) for field in read_images("ihc-ki67")])
    across = SQUARE_PX // fields.shape[1]
    for chosen in np.random.default_rng(0).integers(len(fields), size=(len(squares), across, across)):
        squares.append(np.vstack([np.hstack(fields[row]) for row in chosen]))
    return np.vstack(squares)


def read_images(name: str) -> list[np.ndarray]:
    return [cv2.imread(str(file), cv2.IMREAD_COLOR_RGB) for file in sorted((real_data() / name / "images").iterdir())]


def write_cohort(folder: Path, blocks: int) -> Path:
    """Gives the manifest. Of every 9 blocks, 5 have 281 cores and 4 have 280."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for block in range(blocks):
        blanks = [(2 + step, 3 + step) for step in range(4 if block % 9 < 5 else 5)]
        scan = folder / f"scan-with-{len(blanks)}-blanks.svs"
        if not scan.exists():
            write_paved_tma(scan, np.roll(real_texture(), 311 * block, 0), ROWS, COLUMNS, MPP, (1, 4, 16), blanks)
        (folder / f"B{block}.csv").write_text(block_map(block, blanks))
        for stain, compartment in COMPARTMENTS.items():
            path = folder / f"B{block}-{compartment}.svs"
            if not path.exists():
                os.link(scan, path)
            of_block = {"map": f"B{block}.csv", "block": f"B{block}"}
            rows.append({"path": path.name, **of_block, "stain": stain, "compartment": compartment})
    (folder / "manifest.csv").write_text(to_csv(rows))
    return folder / "manifest.csv"


def block_map(block: int, blanks: list[tuple[int, int]]) -> str:
    def patient(row: int, column: int) -> str:
        return "" if (row, column) in blanks else f"P{block:02}{(row - 1) // CORES_OF_A_PATIENT}{column:02}"

    lines = [",".join(patient(row, column) for column in range(1, COLUMNS + 1)) for row in range(1, ROWS + 1)]
    return "\n".join(lines) + "\n"


def measure(folder: Path, blocks: int) -> None:
    manifest = write_cohort(folder / "slides", blocks)
    out = folder / "scores"
    shutil.rmtree(out, ignore_errors=True)
    timing = timed(raypath("run", "ihc", manifest, "--orientation", "as-mapped", "--out", out), folder)

    metrics = json.loads((out / "run.json").read_text())["metrics"]
    with (out / "cores.csv").open(encoding="utf-8", newline="") as file:
        reasons = Counter(core["unscored"] for core in csv.DictReader(file) if core["status"] == "present")
    print(hardware())
    print(f"{metrics['cores']:,} cores on {metrics['slides']} slides: {timing.seconds:.0f} s")
    print(f"Peak memory: {timing.all_mb:,.0f} MB in all processes, {timing.peak_mb:,.0f} MB in the largest")
    print(f"Scored: {reasons.pop('', 0):,} cores with {metrics['cells']:,} cells. Without a score: {dict(reasons)}")
    print(f"Output: {folder_bytes(out) / 1e6:,.0f} MB")
    told = [line for line in timing.printed.splitlines() if line.startswith(("WARNING", "Note"))]
    print("\n".join(told) or "The job gave no warning and no note.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--blocks", type=int, default=BLOCKS, help="1 gives 3 slides with 843 cores")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(given.folder or Path(scratch), given.blocks)
