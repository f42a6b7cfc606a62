"""Map matching on generated, distorted TMAs, through core detection and map files.

Run:  python benchmarks/maps.py [FIRST_SEED [SLIDES]]

SLIDES is the number for each slip; right maps get four times as many. RAYPATH_TEST_DATA adds real TMAs.
"""

import os
import sys
import tempfile
import time
from collections import Counter, defaultdict
from itertools import combinations
from multiprocessing import Pool
from pathlib import Path

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from raypath.errors import SlideError
from raypath.tma.assign import assign_cores
from raypath.tma.layout import find_cores
from raypath.tma.maps import read_map
from raypath.tma.sections import match_sections
from tests.support.tma_images import labelled_overviews, random_distortion
from tests.support.tma_maps import TURNS, count_cues, count_patients, full_block, plain_layout, random_case, write_map
from tests.support.tma_sections import draw_section, recut, section_of, turned_image
from tests.support.tma_slips import SLIPS, leaves_a_trace, slip_case

MODES = ("unaided", "with --orientation")


def run_case(case) -> Counter:
    """Whether the slide was settled, and whether a core got a wrong patient, in each mode."""
    slide, counts = case.draw(), Counter(slides=1)
    with tempfile.TemporaryDirectory() as folder:
        tma_map = read_map(case.write_map(Path(folder)))
    try:
        layout = find_cores(slide.image, slide.mpp)
    except SlideError:
        return counts
    for mode, orientation in zip(MODES, (None, case.orientation), strict=True):
        result = assign_cores(layout, tma_map, (), orientation)
        counts[f"settled {mode}"] += result.settled
        counts[f"wrong {mode}"] += count_patients(result.cores, case.section, slide.centres, slide.radius_px)[1] > 0
    return counts


def right_map(seed: int) -> tuple[list[str], Counter]:
    case = random_case(seed)
    punched, found = TURNS[case.orientation](case.ids) != "", case.section != ""
    keeps_lines = all((punched.any(axis) == found.any(axis)).all() for axis in (0, 1))
    groups = ["all", ("no cue", "one cue", "two cues or more")[min(2, count_cues(case.ids))]]
    return [*groups, "no whole line lost" if keeps_lines else "a whole line lost"], run_case(case)


def slip(job: tuple[str, int]) -> tuple[list[str], Counter]:
    case = slip_case(*job)
    return [job[0] if leaves_a_trace(case) else "(any, without a trace)"], run_case(case)


def sections(seed: int) -> tuple[list[str], Counter]:
    """Two sections of one block, and one of another block from the same template."""
    rng = np.random.default_rng(seed)
    look, turn = random_distortion(rng), str(rng.choice(list(TURNS)))
    punched = np.ones((rng.integers(5, 11), rng.integers(6, 14)), bool)
    images = [draw_section(punched, look, block, cut).image for block, cut in ((seed, 0), (seed, 1), (seed + 10**6, 2))]
    first, second, other = (section_of(one, look.mpp) for one in (images[0], turned_image(images[1], turn), images[2]))
    return ["all", "60 cores or more" if punched.size >= 60 else "under 60 cores"], compare(first, second, turn, other)


def compare(first, second, turn: str, *others) -> Counter:
    match = match_sections(first, second)
    counts = Counter({"pairs of one block": 1, "matched": bool(match)})
    counts["wrong turn"] += bool(match and match.turn.name != turn)
    counts["pairs of two blocks"] += len(others)
    counts["taken for one"] += sum(bool(match_sections(first, other)) for other in others)
    return counts


def real_sections(folder: Path) -> Counter:
    counts, found = Counter(), []
    for number, (_, image, mpp, centres) in enumerate(labelled_overviews(folder)):
        turn = list(TURNS)[number % len(TURNS)]
        found.append(section_of(image, mpp))
        counts.update(compare(found[-1], section_of(turned_image(recut(image, centres, number), turn), mpp), turn))
    for first, other in combinations(found, 2):
        counts.update({"pairs of two blocks": 1, "taken for one": bool(match_sections(first, other))})
    return counts


def show(title: str, results) -> None:
    tally: dict[str, Counter] = defaultdict(Counter)
    for groups, counts in results:
        for group in groups:
            tally[group].update(counts)
    columns = list(dict.fromkeys(column for counts in tally.values() for column in counts))
    print(f"\n{title:<36}" + "".join(f"  {column}" for column in columns))
    for group in sorted(tally):
        print(f"{group:<36}" + "".join(f"{tally[group][column]:>{len(column) + 2}}" for column in columns))


def time_large_map() -> None:
    large = full_block(20, 30)
    large[-1, 12:] = ""
    with tempfile.TemporaryDirectory() as folder:
        tma_map = read_map(write_map(Path(folder) / "large.csv", large))
    layout = plain_layout(np.rot90(np.where(np.random.default_rng(0).random(large.shape) < 0.1, "", large)))
    start = time.process_time()
    settled = assign_cores(layout, tma_map, (), None).settled
    print(f"\n600 positions: settled {settled} in {time.process_time() - start:.3f} CPU s")


def main(first_seed: int = 7000, slides: int = 250) -> None:
    seeds = range(first_seed, first_seed + slides)
    with Pool() as pool:
        show("Right maps", pool.map(right_map, range(first_seed, first_seed + 4 * slides)))
        show("Slips", pool.map(slip, [(name, seed) for name in SLIPS for seed in seeds]))
        show("One map for several slides", pool.map(sections, seeds))
    if folder := os.environ.get("RAYPATH_TEST_DATA"):
        show("Real TMAs, and simulated recuts", [(["all"], real_sections(Path(folder)))])
    time_large_map()


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with threadpool_limits(1):  # as in a one-CPU worker
        main(*map(int, sys.argv[1:]))
