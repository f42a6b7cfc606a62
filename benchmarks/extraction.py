"""Cutting a TMA of 300 cores, beside the bare JPEG decoder on the stored tiles under those cores.

    python benchmarks/extraction.py

The slide is generated: cores of 0.6 mm, paved with real H&E. Times are CPU seconds on one thread.
"""

import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import simplejpeg
import tifffile
from common import hardware, paving, raypath, timed
from threadpoolctl import threadpool_limits

from raypath.extract.cores import CoreOptions, cut_cores
from raypath.recipes.load import load_recipe
from raypath.store.manifest import Source
from tests.support.tma_slides import write_paved_tma

SCAN_MPP = 0.97  # the level that a scan at 0.243 µm/px with levels 1, 4 and 16 is read from


def cut(path: Path, mpp: float, detect_only: bool) -> tuple[float, list]:
    recipe, options = load_recipe("colorectal-tma", {"mpp": mpp}), CoreOptions(detect_only=detect_only)
    best = np.inf
    for _ in range(3):
        started = time.process_time()
        cores = [core for rows in cut_cores(recipe, options, Source("s", path), 1) for core in rows]
        best = min(best, time.process_time() - started)
    return best, cores


def decoder_seconds(path: Path, cores: list) -> float:
    half = cores[0]["diameter_mm"] * 550 / SCAN_MPP
    with tifffile.TiffFile(path) as tiff:
        page, content = tiff.pages[0], path.read_bytes()
        needed = np.zeros(page.chunked[:2], bool)
        for core in cores:
            (left, right), (top, bottom) = ([int((core[axis] + way) // 256) for way in (-half, half)] for axis in "xy")
            needed[top : bottom + 1, left : right + 1] = True
        spans = [(page.dataoffsets[index], page.databytecounts[index]) for index in np.flatnonzero(needed)]
    started = time.process_time()
    for offset, count in spans:
        simplejpeg.decode_jpeg(content[offset : offset + count])
    return time.process_time() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        path = write_paved_tma(scratch / "s.svs", paving(3072, SCAN_MPP), 15, 20, SCAN_MPP, (1, 4, 16))
        detection, cores = cut(path, 1.94, detect_only=True)
        limit = min(decoder_seconds(path, cores) for _ in range(3))
        print(
            f"{hardware()}\n{len(cores)} cores: detection with its overlay {detection:.2f} s, the decoder {limit:.2f} s"
        )
        for mpp in (1.94, 1.5, SCAN_MPP):
            extraction = cut(path, mpp, detect_only=False)[0] - detection
            print(f"extraction at {mpp} µm/px: {extraction:.2f} s, {limit / extraction:.0%} of the decoder's limit")
        timed(raypath("run", "cores", path, "--out", scratch / "first"), scratch)
        print(f"whole command: {timed(raypath('run', 'cores', path, '--out', scratch / 'out'), scratch).seconds:.1f} s")


if __name__ == "__main__":
    cv2.setNumThreads(0)
    with threadpool_limits(1):
        main()
