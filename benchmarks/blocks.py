"""Punches across the sections of generated blocks: how many are joined, how many wrongly, and at what cost.

Run:  python benchmarks/blocks.py [FIRST_SEED [BLOCKS]]
"""

import resource
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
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
from tests.support.tma_sections import count_pairs, cut_section, declared, joined, unmapped

SECTIONS = 3


def accuracy(seeds: range) -> None:
    """Each block has three sections. A fourth slide is of another block with the same layout and the same patients."""
    totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        look, shape = random_distortion(rng), rng.integers(4, 11, 2)
        design = np.ones(shape, bool)
        if rng.random() < 0.6:
            design[-1, -rng.integers(1, shape[1] - 1) :] = False
        slides = []
        for number in range(SECTIONS + 1):
            block, turn = 2 * seed + (number == SECTIONS), rng.choice(ORIENTATIONS)
            scan = replace(look, mpp=look.mpp * rng.uniform(0.8, 1.2))
            with suppress(SlideError):
                slides.append(
                    cut_section(f"s{number}", torn(design, rng), scan, block, number, turn, full_block(*shape))
                )
        size = "under 40 positions" if shape.prod() < 40 else "40 or more"
        for given, told in as_told(slides).items():
            pairs = dict(zip(("pairs", "joined", "wrong"), count_pairs(joined(told)[0]), strict=True))
            totals[size, given].update(pairs, blocks=1, blocks_with_wrong=pairs["wrong"] > 0)
    for (size, given), total in sorted(totals.items()):
        print(f"{size}, {given}: {dict(total)}; {total['joined'] / total['pairs']:.1%} joined")


def torn(design: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The positions that are left on a section, which may lose an outer line, an inner one and a corner."""
    occupied = design.copy()
    if rng.random() < 0.3:
        np.rot90(occupied, rng.integers(4))[0] = False
    if rng.random() < 0.1:
        np.rot90(occupied, rng.integers(4))[2] = False
    if rng.random() < 0.25:
        np.rot90(occupied, rng.integers(4))[: rng.integers(1, 3), : rng.integers(1, 4)] = False
    return occupied


def as_told(slides: list) -> dict[str, list]:
    """The slides with what a user may give."""
    named = [declared(slide, "other" if slide[1].slide_id == f"s{SECTIONS}" else "B") for slide in slides]
    return {
        "block and map": named,
        "map alone": slides,
        "block alone": [unmapped(slide) for slide in named],
        "block alone, wrong on the fourth slide": [declared(unmapped(slide), "B") for slide in slides],
    }


def cost(slide_count: int, sections: int) -> None:
    """Blocks of so many sections, with 100 positions and a map of their own."""
    look = Distortion(jitter=0.05, damaged=0.15)
    occupied, ids = np.ones((10, 10), bool), full_block(10, 10)
    drawn = [cut_section("", occupied, look, 1, number, ORIENTATIONS[number], ids) for number in range(SECTIONS)]
    slides = []
    while len(slides) < slide_count:
        block, (rows, record) = len(slides) // sections, drawn[len(slides) % SECTIONS]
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
        f"{slide_count:,} slides in blocks of {sections}: punches {middle - start:.1f} CPU s, patients and report "
        f"{time.process_time() - middle:.1f} CPU s; the process peaks at {peak_mb:.0f} MB"
    )


def main(first_seed: int = 9000, blocks: int = 100) -> None:
    accuracy(range(first_seed, first_seed + blocks))
    for slide_count, sections in ((50, 50), (150, 150), (150, 3), (1500, 3)):
        cost(slide_count, sections)


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        main(*map(int, sys.argv[1:]))
