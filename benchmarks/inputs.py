"""Generated slides, paved with real H&E, for the benchmarks of whole jobs."""

import os
from pathlib import Path

import cv2
import numpy as np
from common import paving

from raypath.io.tables import to_csv
from tests.support.slide_files import write_slide
from tests.support.tma_slides import GLASS, write_paved_tma

CLASSES = ("tumor", "normal", "other")
SCAN_MPP = 0.97  # the level that a scan at 0.243 µm/px is read from


def labelled_arrays(folder: Path, each: int, columns: int = 5) -> Path:
    """A manifest of TMAs of 4 rows, `each` to a class, with a patient to a slide."""
    folder.mkdir(parents=True)
    rows = []
    for number in range(3 * each):
        label, name = CLASSES[number % 3], f"train{number}.svs"
        write_paved_tma(folder / name, paving(1024, 1.94, number, label), 4, columns)
        rows.append({"path": name, "label": label, "patient_id": f"P{number}"})
    (folder / "manifest.csv").write_text(to_csv(rows))
    return folder / "manifest.csv"


def cohort(folder: Path, slides: int, rows: int = 15, columns: int = 19) -> Path:
    """TMAs of mixed cores; 54 of them hold 15,150. A few files stand under many names, to spare the disk."""
    folder.mkdir(parents=True)
    tissue = np.vstack([paving(2048, SCAN_MPP, 100 + seed, label) for seed, label in enumerate(CLASSES)])
    for number in range(slides):
        path, kind = folder / f"new{number}.svs", number % 9
        if number < 9 and kind in (0, 5):
            empty = [(2 + at, 3 + at) for at in range(4 + kind // 5) if 2 + at < rows]
            write_paved_tma(path, np.roll(tissue, 311 * kind, 1), rows, columns, SCAN_MPP, (1, 4, 16), empty)
        else:
            os.link(folder / f"new{kind // 5 * 5}.svs", path)
    return folder


def biopsy(length_mm: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A bent needle core 1 mm wide at 0.92 µm/px, with discs of tumour in other tissue; and their mask."""
    length, rng = round(length_mm * 1000 / 0.92), np.random.default_rng(seed)
    shape = (length // 8 + 2048, length + 1024)
    along = np.linspace(0, 1, 50)
    spine = np.column_stack([512 + 544 + (length - 1088) * along, 1024 + length / 8 * along**2]).astype(np.int32)
    core, mask = cv2.polylines(np.zeros(shape, np.uint8), [spine], False, 1, 1087), np.zeros(shape, np.uint8)
    for centre in spine[rng.choice(50, max(1, round(length_mm / 2)), replace=False)]:
        cv2.circle(mask, centre.tolist(), int(rng.uniform(150, 350)), 1, -1)
    image = np.full((*shape, 3), GLASS, np.uint8)
    for label, where in (("normal", core), ("tumor", mask)):
        paved = np.tile(paving(2048, 0.92, seed, label), (shape[0] // 2048 + 1, shape[1] // 2048 + 1, 1))
        cv2.copyTo(paved[: shape[0], : shape[1]], where, image)
    return image, mask


def annotated_biopsies(folder: Path, count: int, length_mm: float) -> Path:
    folder.mkdir(parents=True)
    rows = []
    for seed in range(count):
        image, mask = biopsy(length_mm, seed)
        write_slide(folder / f"b{seed}.svs", image, mpp=0.92, downsamples=(1, 4, 16), codec="jpeg")
        cv2.imwrite(str(folder / f"b{seed}_mask.png"), mask)
        rows.append({"path": f"b{seed}.svs", "annotation": f"b{seed}_mask.png", "patient_id": f"P{seed}"})
    (folder / "manifest.csv").write_text(to_csv(rows))
    return folder / "manifest.csv"
