"""CPU time to read piled-up annotations, at three sizes that grow tenfold: `python -m benchmarks.piles`."""

import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

from tests.support.annotation_files import read_text
from tests.support.piles import PILES, piled_negatives, piled_shapes

SIZES = (200, 2000, 20_000)


def cpu_seconds(text: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        started = time.process_time()
        annotations = read_text(Path(folder), text)
        annotations.regions()
        annotations.areas_mm2()
        return time.process_time() - started


def main() -> None:
    files = {
        f"{kind}, classes {names}": partial(piled_shapes, kind, names=names)
        for kind, names in product(PILES, ("a", "abc"))
    }
    files["negative regions"] = lambda shapes: piled_negatives(shapes // 2)
    print(f"{'shapes':<24}" + "".join(f"{size:>9,}" for size in SIZES))
    for name, write in files.items():
        print(f"{name:<24}" + "".join(f"{cpu_seconds(write(size)):>9.2f}" for size in SIZES))


if __name__ == "__main__":
    main()
