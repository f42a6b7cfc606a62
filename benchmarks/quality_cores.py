"""Real tissue as cores and as square fields, for quality.py. Each comes with the name of its source."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import cv2
import numpy as np
from common import real_data

from raypath.store.manifest import Source
from tests.support.core_faults import Core

MPP = 0.97
WHOLE = "whole IHC cores"
# The file, its resolution if it states none, the cores' radius in µm, and how many to cut.
_SLIDES = {
    "head and neck": ("slides/tcga-cr-7395-01a-01-ts1.svs", 0.5, 300, 12),
    "prostate": ("prostate-biopsy/biopsy.tiff", None, 220, 10),
    "skin": ("slides/CMU-1-Small-Region.svs", None, 170, 6),
}


def _read(path: object, mpp: float) -> np.ndarray:
    return resampled(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB), mpp, MPP)


def resampled(image: np.ndarray, mpp: float, new_mpp: float) -> np.ndarray:
    zoom = mpp / new_mpp
    return cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)


def manifest(name: str) -> list[dict]:
    folder = real_data() / name
    with (folder / "manifest.csv").open() as file:
        return [row | {"path": folder / row["path"]} for row in csv.DictReader(file)]


def _varied(core: Core, rng: np.random.Generator, stain: float = 1) -> Core:
    """Turned, and stained more or less strongly."""
    side = len(core.image)
    turn = cv2.getRotationMatrix2D((side / 2, side / 2), rng.uniform(0, 360), 1)
    image = cv2.warpAffine(core.image, turn, (side, side), flags=cv2.INTER_CUBIC, borderValue=core.glass)
    strength = (stain * rng.uniform(0.75, 1.4) * rng.uniform(0.93, 1.07, 3)).astype(np.float32)
    light = image / np.array(core.glass, np.float32)
    return replace(core, image=np.clip(light**strength * core.glass + 0.5, 0, 255).astype(np.uint8))


def _punched(tissue: np.ndarray, radius_um: float, rng: np.random.Generator, **glass: tuple) -> Core:
    side = round(2.2 * radius_um / MPP)
    core = Core(tissue[:side, :side], MPP, radius_um, **glass)
    along, across = core.axes(rng, 0.03)
    fray_um = 3 * np.sin(along / 23) * np.sin(across / 17)
    return _varied(core.mixed(np.array(core.glass), np.hypot(along * 1.03, across) + fray_um - radius_um), rng)


def cores(rng: np.random.Generator) -> Iterator[tuple[str, Core]]:
    for row in manifest("ihc-her2"):
        image = _read(row["path"], float(row["mpp"]))
        glass = tuple(np.median(image[:100, :100], (0, 1)))
        whole = Core(image, MPP, 560, glass)
        yield WHOLE, whole
        yield from ((WHOLE, _varied(whole, rng, stain)) for stain in (1, 1, 2, 3))
        for left, top in rng.integers(300, 480, (2, 2)):
            yield "cut from IHC", _punched(image[top:, left:], 300, rng, glass=glass)
        lymphoid = _with_island(image[350:, 350:], _counterstained_lymphocytes(glass, rng), rng)
        yield "IHC with lymphocytes", _punched(lymphoid, 300, rng, glass=glass)
    for name, (file, mpp, radius_um, number) in _SLIDES.items():
        with Source(name, real_data() / file, mpp=mpp).open() as slide:
            image = slide.read(0, 0, *(int(side * slide.mpp / MPP) for side in slide.dimensions), MPP)
        side = round(2.2 * radius_um / MPP)
        stained = (image[..., 1] < 215).astype(np.float32)
        cover = cv2.blur(stained, (round(0.8 * side),) * 2)[side // 2 : -side // 2, side // 2 : -side // 2]
        for top, left in rng.choice(np.argwhere(cover > 0.95 * cover.max()), number):
            yield name, _punched(image[top:, left:], radius_um, rng)
    yield from _paved_cores(rng)


def _paved_cores(rng: np.random.Generator) -> Iterator[tuple[str, Core]]:
    kinds: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for row in manifest("colorectal-tiles"):
        if row["tissue"] != "empty":
            kinds[row["patient_id"]][row["tissue"]].append(row)
    for of_patient in kinds.values():
        common = [rows for rows in of_patient.values() if len(rows) >= 15]
        for number, rows in enumerate(common):
            tissue = _paved(rows, rng)
            yield "paved with one tissue", _punched(tissue, 300, rng)
            yield (
                "paved with two tissues",
                _punched(_with_island(_paved(common[number - 1], rng), tissue, rng), 300, rng),
            )
    glands = manifest("colorectal-glands")
    for label in ("tumor", "normal") * 5:
        rows = [row for row in glands if row["label"] == label]
        patient = rows[rng.integers(len(rows))]["patient_id"]
        of_one = [row for row in rows if row["patient_id"] == patient]
        yield "paved with one case's glands", _punched(_paved(of_one, rng), 300, rng)
        yield "paved with many cases' glands", _punched(_paved(rows, rng), 300, rng)
    for _ in range(4):
        yield "paved with Ki-67", _punched(_paved(manifest("ihc-ki67"), rng), 300, rng)


def _with_island(tissue: np.ndarray, other: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An island of lymphocytes, blood or mucus in another tissue is what most resembles a dot of ink."""
    ground = Core(tissue[:690, :690], MPP, 300)
    along, across = ground.axes(rng, 0.6)
    depth_um = rng.uniform(80, 160) - np.hypot(along, across) + 20 * np.sin(along / 30) * np.sin(across / 40)
    return ground.mixed(other[:690, :690], depth_um, 15).image


def _counterstained_lymphocytes(glass: tuple, rng: np.random.Generator) -> np.ndarray:
    """As haematoxylin alone would show them."""
    red = _paved([row for row in manifest("colorectal-tiles") if row["tissue"] == "lympho"], rng)[..., :1]
    absorbed = rng.uniform(0.6, 1) * np.array([1, rng.uniform(0.7, 1), rng.uniform(0.3, 0.5)])
    return ((red / 255) ** absorbed * glass).astype(np.uint8)


def _paved(rows: list[dict], rng: np.random.Generator) -> np.ndarray:
    def tile() -> np.ndarray:
        row = rows[rng.integers(len(rows))]
        return np.rot90(_read(row["path"], float(row["mpp"])), rng.integers(4))

    across = 700 // len(tile()) + 1
    return np.vstack([np.hstack([tile() for _ in range(across)]) for _ in range(across)])


def fields(rng: np.random.Generator, most: int) -> Iterator[tuple[str, Core]]:
    """Squares with no glass around them, as they are."""
    for name in ("colorectal-tiles", "colorectal-glands", "ihc-ki67"):
        rows = manifest(name)
        for number in rng.permutation(len(rows))[:most]:
            image = _read(rows[number]["path"], float(rows[number]["mpp"]))
            yield f"single {name}", Core(image, MPP, len(image) * MPP / 2)
