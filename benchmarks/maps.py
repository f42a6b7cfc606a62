"""Map matching on generated, distorted TMAs, through core detection and map files.

Run:  python benchmarks/maps.py [FIRST_SEED [SLIDES]]
"""

import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from raypath.errors import SlideError
from raypath.tma.assign import assign_cores
from raypath.tma.layout import find_cores
from raypath.tma.maps import read_map
from tests.support.tma_maps import (
    DESIGNS,
    count_patients,
    full_block,
    is_asymmetric,
    plain_layout,
    random_case,
    shows_asymmetry,
    write_map,
)


def main(first_seed: int = 2000, slides: int = 200) -> None:
    tally: dict[str, Counter] = defaultdict(Counter)
    layouts, maps = [], []
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first_seed, first_seed + slides):
            case = random_case(seed)
            slide, tma_map = case.draw(), read_map(case.write_map(Path(folder)))
            counts = Counter(slides=1)
            try:
                layout = find_cores(slide.image, slide.mpp)
            except SlideError:
                counts["failed"] += 1
            else:
                layouts.append(layout)
                maps.append(tma_map)
                for prefix, orientation in (("", None), ("stated ", case.orientation)):
                    result = assign_cores(layout, tma_map, (), orientation)
                    right, wrong = count_patients(result.cores, case.section, slide.centres, slide.radius_px)
                    counts.update({f"{prefix}settled": result.settled, f"{prefix}right": right, "wrong": wrong})
            shown = "  shown on glass" if shows_asymmetry(case.ids, case.section) else "  hidden by losses"
            for group in (case.design, "asymmetric", shown) if is_asymmetric(case.ids) else ("symmetric",):
                tally[group].update(counts)
        large = full_block(20, 30)
        large[-1, 12:] = ""
        large_map = read_map(write_map(Path(folder) / "large.csv", large))

    columns = ("slides", "failed", "settled", "right", "stated settled", "stated right", "wrong")
    print(f"{'map':<20}" + "".join(f"{column:>16}" for column in columns))
    for group in (*DESIGNS[1:], "asymmetric", "  shown on glass", "  hidden by losses", "symmetric"):
        print(f"{group:<20}" + "".join(f"{tally[group][column]:>16}" for column in columns))
    print("Right and wrong count cores; stated is with the true --orientation; wrong covers both runs.")

    pairs = [(layout, maps[index - shift]) for index, layout in enumerate(layouts) for shift in (1, 2, 6)]
    accepted = sum(assign_cores(layout, other, (), None).settled for layout, other in pairs)
    print(f"Another block's map was accepted for {accepted} of {len(pairs)} pairs")

    layout = plain_layout(np.rot90(np.where(np.random.default_rng(0).random(large.shape) < 0.1, "", large)))
    start = time.process_time()
    settled = assign_cores(layout, large_map, (), None).settled
    print(f"600 positions: settled {settled} in {time.process_time() - start:.3f} CPU s")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):  # as in a one-CPU worker
        main(*map(int, sys.argv[1:]))
