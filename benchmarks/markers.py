"""How well cells are found and graded.

    python benchmarks/markers.py [ki67] [her2] [generated] [resolution] [stains] [pigment] [speed]

`ki67` and `her2` run the command. The others call what it calls for each core.
"""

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
from raypath.tasks.ihc.compartments import Compartment
from raypath.tasks.ihc.measure import measure_core
from raypath.tasks.ihc.stains import find_stains
from tests.support.discs import AEC, DAB, FAST_RED, discs, grains, varied
from tests.support.marker_scores import h_score, icc, measure, signed_matches

KI67_MPP, HER2_MPP = 0.3, 0.5
MATCH_UM = 6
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
    """Real images, shrunk and saved again as JPEG."""
    for folder, mpp, compartment, coarser in (
        ("ihc-ki67", KI67_MPP, "nucleus", 0.5),
        ("ihc-ki67", KI67_MPP, "nucleus", 1.0),
        ("ihc-her2", HER2_MPP, "membrane", 0.7),
        ("ihc-her2", HER2_MPP, "membrane", 1.0),
    ):
        changes = []
        for image in images(folder):
            small = cv2.resize(image[..., ::-1], None, fx=mpp / coarser, fy=mpp / coarser, interpolation=cv2.INTER_AREA)
            small = cv2.imdecode(cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 85])[1], cv2.IMREAD_COLOR_RGB)
            before, after = measure(image, mpp, compartment), measure(small, coarser, compartment)
            changes.append(abs(h_score(after) - h_score(before)))
        print(f"{folder} from {mpp} to {coarser}: moves by {np.mean(changes):.1f}, at most {max(changes):.1f}")


def stains() -> None:
    sets = {"ihc-ki67": KI67_MPP, "ihc-her2": HER2_MPP, "tma-overviews": 20, "colorectal-glands": 1}
    for folder, mpp in sets.items():
        print(folder, Counter(str(find_stains([image], mpp).staining) for image in images(folder)))
    for name, chromogen in {"DAB": DAB, "AEC": AEC, "Fast Red": FAST_RED}.items():
        cores = (varied(seed, compartment, 120) for seed in range(GENERATED_CORES) for compartment in Compartment)
        scans = (core.scan(**scanner | {"chromogen": chromogen}) for core, scanner in cores)
        print("generated", name, Counter(str(find_stains([scan], 0.5).staining) for scan in scans))


def pigment() -> None:
    """The H-scores of cores with no marker, so 0 is right."""
    for compartment in Compartment:
        for name in ("black grains", "brown grains", "stained edge"):
            core = discs(0, (1, 0, 0, 0), compartment, diameter_um=300)
            deposits = grains(core.dab.shape, 0, deposits=40)
            core.dab += 0.9 * deposits * (name == "brown grains")
            core.dab += 0.6 * np.exp(-abs(core.depth_um) / 20) * (core.depth_um > 0) * (name == "stained edge")
            measured = measure(core.scan(grey=1.2 * deposits * (name == "black grains")), 0.5, compartment)
            left_out = measured.pigment_cells + measured.edge_cells
            print(f"{compartment}, {name}: {h_score(measured):.1f}, {left_out} of {len(core.grades)} left out")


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
