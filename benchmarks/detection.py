"""Core detection on real tissue microarrays: F1 within one radius, and CPU time, for each slide.

Run with RAYPATH_TEST_DATA set to the folder that holds tma-overviews/:  python benchmarks/detection.py
"""

import os
import sys
import time
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from raypath.tma.layout import DETECTION_MPP, Layout, find_cores
from tests.support.tma_images import Distortion, count_matches, draw_tma, f1, labelled_overviews


def timed(image: np.ndarray, mpp: float) -> tuple[Layout, float]:
    start = time.process_time()
    layout = find_cores(image, mpp)
    return layout, time.process_time() - start


def main() -> None:
    folder = os.environ.get("RAYPATH_TEST_DATA")
    if not folder:
        sys.exit("Set RAYPATH_TEST_DATA to the folder that holds tma-overviews/.")
    print(f"{'slide':<18}{'grid':>8}{'right':>7}{'false':>7}{'missed':>7}{'F1':>8}{'CPU s':>8}")
    total = np.zeros(3, int)
    for name, image, mpp, truth in labelled_overviews(Path(folder)):
        layout, seconds = timed(image, mpp)
        counts = count_matches(name, layout, truth)
        total += counts
        grid = f"{layout.rows} x {layout.columns}"
        print(f"{name:<18}{grid:>8}{counts[0]:>7}{counts[1]:>7}{counts[2]:>7}{f1(counts):>8.3f}{seconds:>8.2f}")
    print(f"{'all':<26}{total[0]:>7}{total[1]:>7}{total[2]:>7}{f1(total):>8.3f}")

    slide = draw_tma(np.ones((20, 30), bool), Distortion(rotation_deg=3, dirt=40, glass_mm=(75, 25)), seed=0)
    layout, seconds = timed(slide.image, DETECTION_MPP)
    print(f"Generated 75 x 25 mm glass with 600 cores: {layout.rows} x {layout.columns} in {seconds:.2f} CPU s")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):  # as in a one-CPU worker
        main()
