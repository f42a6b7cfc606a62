"""Feed damaged annotation files to the readers: `python -m benchmarks.fuzz_annotations [CPU_SECONDS] [SEED]`.

Anything but a clear refusal or a valid result ends the run with a traceback, and leaves the file behind.
"""

import shutil
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

from tests.support.annotation_files import fuzz


def main(seconds: float = 60, seed: float = 1) -> None:
    warnings.simplefilter("error")
    folder = Path(tempfile.mkdtemp(prefix="fuzz-annotations-"))
    print(f"Working in {folder}")
    outcomes: Counter[bool] = Counter()
    slowest, last = 0.0, None
    for accepted in fuzz(folder, int(seed)):
        now = time.process_time()
        outcomes[accepted] += 1
        slowest, last = max(slowest, now - (last or now)), now
        if now > seconds:
            break
    shutil.rmtree(folder)
    print(f"{outcomes[True]:,} read, {outcomes[False]:,} refused, slowest {slowest:.2f} s of CPU")


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
