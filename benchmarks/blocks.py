"""Punches across the sections of generated blocks: how many are joined, how many wrongly, and at what cost.

Run:  python benchmarks/blocks.py [FIRST_SEED [BLOCKS]]
"""

import resource
import sys
import time
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from raypath.errors import SlideError
from raypath.recipes.load import load_recipe
from raypath.reports.depth import depth_sections
from raypath.store.final_classes import patients, with_final_class
from raypath.tma.orientation import ORIENTATIONS
from tests.support.tma_images import Distortion, random_distortion
from tests.support.tma_maps import full_block
from tests.support.tma_sections import count_pairs, cut_section, joined

SECTIONS = 3


def accuracy(seeds: range) -> None:
    """With no map. A fourth slide is of another block with the same layout, which the manifest wrongly calls this one."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        look, shape = random_distortion(rng), rng.integers(4, 13, 2)
        slides = []
        for number in range(SECTIONS + 1):
            occupied = np.ones(shape, bool)
            if rng.random() < 0.4:
                np.rot90(occupied, rng.integers(4))[0] = False
            block = 2 * seed + (number == SECTIONS)
            try:
                rows, record = cut_section(f"s{number}", occupied, look, block, number, rng.choice(ORIENTATIONS))
            except SlideError:
                continue
            slides.append((rows, replace(record, columns={"block": "B"})))
        cores, _ = joined(slides)
        pairs = dict(zip(("pairs", "joined", "wrong"), count_pairs(cores), strict=True))
        totals["under 40 positions" if shape.prod() < 40 else "40 or more"].update(pairs, blocks=1)
    for size, total in sorted(totals.items()):
        print(f"{size}: {dict(total)}; {total['joined'] / total['pairs']:.1%} joined")


def cost(cores: int) -> None:
    """Blocks of three sections with 100 positions each, and a map of their own."""
    look = Distortion(jitter=0.05, damaged=0.15)
    occupied, ids = np.ones((10, 10), bool), full_block(10, 10)
    drawn = [cut_section("", occupied, look, 1, number, ORIENTATIONS[number], ids) for number in range(SECTIONS)]
    slides = []
    while len(slides) * occupied.size < cores:
        block, (rows, record) = len(slides) // SECTIONS, drawn[len(slides) % SECTIONS]
        name = f"s{len(slides)}"
        own = [
            row | {"slide_id": name, "core_id": name + row["core_id"], "patient_id": f"{block}-{row['patient_id']}"}
            for row in rows
        ]
        slides.append((own, replace(record, slide_id=name, columns={"block": f"B{block}"})))
    recipe = load_recipe("colorectal-tma")
    start = time.process_time()
    found, _ = joined(slides)
    middle = time.process_time()
    patients([with_final_class(core) for core in found], recipe.classes, recipe)
    depth_sections(found)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{len(found):,} cores: punches {middle - start:.1f} CPU s, patients and report "
        f"{time.process_time() - middle:.1f} CPU s; the process peaks at {peak_mb:.0f} MB"
    )


def main(first_seed: int = 9000, blocks: int = 200) -> None:
    accuracy(range(first_seed, first_seed + blocks))
    for cores in (15_150, 151_500):
        cost(cores)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        main(*map(int, sys.argv[1:]))
