"""How well cells are found and graded.

    python benchmarks/markers.py [ki67] [her2] [generated] [resolution] [stains] [pigment] [speed]

`ki67` and `her2` run the command. The others call what it calls for each core.
"""

import itertools
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from common import raypath, real_data, timed

from raypath.demo.immunostain import stained_core
from raypath.store.markers import LEVELS_PER_OD
from raypath.tasks.ihc.compartments import Compartment
from raypath.tasks.ihc.doubts import score_doubts
from raypath.tasks.ihc.measure import measure_core
from raypath.tasks.ihc.stains import density_levels, find_stains, separate
from tests.support.discs import AEC, DAB, FAST_RED, discs, varied
from tests.support.marker_scores import graded, h_score, icc, measure, signed_matches
from tests.support.pigments import FORMS, PIGMENT_COLOURS, pigmented, with_stained_rim

KI67_MPP, HER2_MPP = 0.3, 0.5
MATCH_UM = 6
RIGHT_WITHIN = 5  # points of the H-score
FIELDS_IN_CORE = 8
GENERATED_CORES = 20
SCANS_MPP = (0.25, 0.5, 0.7, 1.0)


def images(folder: str) -> list[np.ndarray]:
    files = sorted((real_data() / folder / "images").iterdir())
    return [cv2.imread(str(file), cv2.IMREAD_COLOR_RGB) for file in files]


def run_ihc(folder: str, setting: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cores and the cells."""
    with tempfile.TemporaryDirectory() as scratch:
        out, manifest = Path(scratch) / "out", real_data() / folder / "manifest.csv"
        timed(raypath("run", "ihc", manifest, "--precut", "--set", setting, "--out", out), Path(scratch))
        return pd.read_csv(out / "cores.csv"), pd.read_parquet(out / "cells.parquet")


def ki67() -> None:
    """Every other field of the manifest, from the first, was looked at in development."""
    _, cells = run_ihc("ihc-ki67", "cells=tumor")
    marked = pd.read_csv(real_data() / "ihc-ki67/cells.csv")
    rows = []
    for path in pd.read_csv(real_data() / "ihc-ki67/manifest.csv")["path"]:
        found, true = (table[table["core_id"] == Path(path).stem] for table in (cells, marked))
        arrays = [part.to_numpy() for table in (found, true) for part in (table[["x", "y"]], table["positive"])]
        error = 100 * (found["positive"].mean() - true["positive"].mean())
        rows.append((signed_matches(*arrays, MATCH_UM / KI67_MPP), len(found), len(true), error))
    for name, fields in {"development": rows[::2], "held out": rows[1::2], "all": rows}.items():
        right, found, true, errors = np.transpose(fields)
        print(
            f"{name}: {len(fields)} fields, {true.sum():.0f} cells, F1 {2 * right.sum() / (found + true).sum():.3f}, "
            f"precision {right.sum() / found.sum():.2f}, recall {right.sum() / true.sum():.2f}; "
            f"share off by {abs(errors).mean():.1f}, at most {abs(errors).max():.1f}, bias {errors.mean():+.1f}"
        )


def her2() -> None:
    cores, _ = run_ihc("ihc-her2", "compartment=membrane")
    print(cores[["core_id", "her2_score", "cells", "positive_percent", "h_score", "unscored"]].to_string(index=False))


def demo_scores(seed: int, compartment: str) -> list[float]:
    """The true H-score, then that of each scan."""
    shares = np.random.default_rng(seed).dirichlet(np.full(4, 0.4))
    cores = {mpp: stained_core(seed, mpp, shares, compartment, diameter_um=250) for mpp in SCANS_MPP}
    scores = [h_score(measure(core.image, mpp, compartment)) for mpp, core in cores.items()]
    return [cores[SCANS_MPP[0]].h_score(), *scores]


def disc_scores(seed: int, compartment: str) -> list[float]:
    core, scanner = varied(seed, compartment)
    scores = [h_score(measure(core.scan(mpp, **scanner), mpp, compartment)) for mpp in SCANS_MPP]
    return [core.h_score, *scores]


def generated() -> None:
    for scores_of in (demo_scores, disc_scores):
        for compartment in Compartment:
            true, *scans = np.transpose([scores_of(seed, compartment) for seed in range(GENERATED_CORES)])
            agreement = ", ".join(f"{icc(true, scan):.3f} at {mpp}" for mpp, scan in zip(SCANS_MPP, scans, strict=True))
            change = abs(scans[0] - scans[1])
            print(
                f"{scores_of.__name__}, {compartment}: ICC {agreement}; bias at 0.5 {np.mean(scans[1] - true):+.1f}; "
                f"from 0.25 to 0.5 it moves by {change.mean():.1f}, at most {change.max():.1f}"
            )


def resolution() -> None:
    """Real images, shrunk and saved again. Eight Ki-67 fields have the area of a 0.6 mm core."""
    for folder, mpp, compartment, coarser, suffix in (
        ("ihc-ki67", KI67_MPP, "nucleus", 0.5, ".png"),
        ("ihc-ki67", KI67_MPP, "nucleus", 0.5, ".jpg"),
        ("ihc-ki67", KI67_MPP, "nucleus", 1.0, ".jpg"),
        ("ihc-her2", HER2_MPP, "membrane", 0.7, ".jpg"),
        ("ihc-her2", HER2_MPP, "membrane", 1.0, ".jpg"),
    ):
        before, after = [], []
        for image in images(folder):
            small = cv2.resize(image[..., ::-1], None, fx=mpp / coarser, fy=mpp / coarser, interpolation=cv2.INTER_AREA)
            quality = [cv2.IMWRITE_JPEG_QUALITY, 85] if suffix == ".jpg" else []
            small = cv2.imdecode(cv2.imencode(suffix, small, quality)[1], cv2.IMREAD_COLOR_RGB)
            before.append(graded(measure(image, mpp, compartment)))
            after.append(graded(measure(small, coarser, compartment)))
        for together in (1, FIELDS_IN_CORE) if folder == "ihc-ki67" else (1,):
            groups = [slice(first, first + together) for first in range(len(before) - together + 1)]
            changes = [100 * abs(np.hstack(after[group]).mean() - np.hstack(before[group]).mean()) for group in groups]
            print(
                f"{folder} from {mpp} to {coarser} as {suffix}, {together} at once: "
                f"moves by {np.mean(changes):.1f}, at most {max(changes):.1f}"
            )


def stains() -> None:
    sets = {"ihc-ki67": KI67_MPP, "ihc-her2": HER2_MPP, "tma-overviews": 20, "colorectal-glands": 1}
    for folder, mpp in sets.items():
        print(folder, Counter(str(find_stains([image], mpp).staining) for image in images(folder)))
    for name, chromogen in {"DAB": DAB, "AEC": AEC, "Fast Red": FAST_RED}.items():
        results: Counter[str] = Counter()
        for seed, compartment in itertools.product(range(GENERATED_CORES), Compartment):
            core, scanner = varied(seed, compartment, 120)
            scan = core.scan(**(scanner if name == "DAB" else scanner | {"chromogen": chromogen}))
            results[result_of(scan, compartment, core.h_score)] += 1
        print("generated", name, results)
        fields = (recoloured(field, chromogen) for field in images("ihc-ki67"))
        found = [find_stains([field], KI67_MPP) for field in fields]
        refused = sum(not one.staining.can_be_scored for one in found)
        print(f"Ki-67 in {name}: {refused} refused, {sum(one.is_reddish for one in found)} refused or in doubt")


def recoloured(image: np.ndarray, chromogen: np.ndarray) -> np.ndarray:
    found = find_stains([image], KI67_MPP)
    _, dab = separate(density_levels(image, found), found)
    return (image * 10 ** (dab[..., None] / LEVELS_PER_OD * (DAB - chromogen))).clip(0, 255).astype(np.uint8)


def result_of(scan: np.ndarray, compartment: str, true_score: float) -> str:
    found = find_stains([scan], 0.5)
    if not found.staining.can_be_scored:
        return "refused"
    measured = measure(scan, 0.5, compartment)
    if score_doubts(measured.doubts, found, h_score(measured)):
        return "in doubt"
    return "right" if abs(h_score(measured) - true_score) <= RIGHT_WITHIN else "wrong"


def pigment() -> None:
    """Painted on a core with no marker, generated or real, so 0 is right. Then false alarms on real stains."""
    grounds = discs(0, (1, 0, 0, 0), diameter_um=400).scan(), images("ihc-her2")[1][900:1760, 900:1760]
    for form in FORMS:
        scans = [pigmented(ground, form, colour, 50) for ground in grounds for colour in PIGMENT_COLOURS.values()]
        print(form, {str(name): dict(Counter(result_of(scan, name, 0) for scan in scans)) for name in Compartment})
    results: Counter[str] = Counter()
    for depth_um, density, share in itertools.product((15, 60, 150), (0.3, 0.8), (0.1, 0.5, 1)):
        scan = with_stained_rim(discs(0, (1, 0, 0, 0), diameter_um=600), depth_um, density, share).scan()
        results.update(result_of(scan, compartment, 0) for compartment in Compartment)
    print("rims", results)
    for folder, mpp, compartment in (("ihc-ki67", KI67_MPP, "nucleus"), ("ihc-her2", HER2_MPP, "membrane")):
        real = [measure(image, mpp, compartment) for image in images(folder)]
        left_out, kept = sum(one.pigment_cells + one.edge_cells for one in real), sum(len(one.x) for one in real)
        print(f"{folder}: {sum(bool(one.doubts) for one in real)} in doubt; {left_out} cells left out, {kept} kept")


def speed() -> None:
    cv2.setNumThreads(1)
    cores = [image[700:2020, 700:2020].copy() for image in images("ihc-her2")]
    found = find_stains(cores, HER2_MPP)
    measure_core(cores[0], HER2_MPP, found, "nucleus", tumor_only=False)  # loads the network
    for compartment in Compartment:
        started = time.process_time()
        cells = [len(measure_core(core, HER2_MPP, found, compartment, tumor_only=False).x) for core in cores * 3]
        seconds = (time.process_time() - started) / len(cells)
        print(f"{compartment}: {1000 * seconds:.0f} CPU-ms for 1,320 px with {np.mean(cells):.0f} cells")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (ki67, her2, generated, resolution, stains, pigment, speed)}
    for case in sys.argv[1:] or cases:
        cases[case]()
