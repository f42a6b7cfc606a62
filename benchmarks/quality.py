"""The quality flags on real tissue: how many painted faults they catch, and how many clean cores they flag.

    python benchmarks/quality.py [--seed N] [--mpp F] [--every N]

A fault counts as caught only under its own name. Faults are painted at 0.97 µm/px, and then compressed as a scan is.
"""

import argparse
import time
from collections import defaultdict
from itertools import chain, islice

import cv2
import numpy as np
from quality_cores import MPP, WHOLE, cores, fields, resampled

from raypath.extract.quality.measure import quality_of
from raypath.store.pixels import decode, encode
from tests.support.core_faults import PAINTERS, Core

# These ways of painting had no part in choosing the measures and their limits.
HELD_OUT = ("mirrored", "wavy", "tapering", "lens", "scan stripe", "soft rim", "oval", "streaky", "torn", "bite")
_FIELDS_OF_A_KIND = 300
_PAINTED_FIELDS = 10  # one in so many


def faults_of(source: str, core: Core, mpp: float, seconds: list[float]) -> str:
    image = resampled(decode(encode(core.image, lossless=False)), MPP, mpp)
    is_precut = source == WHOLE or source.startswith("single")
    started = time.process_time()
    quality = quality_of(image, mpp, None if is_precut else 2 * core.radius_um)["quality"]
    if core.radius_um == 300:
        seconds.append(time.process_time() - started)
    return str(quality or "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--mpp", type=float, default=1.94)
    parser.add_argument("--every", type=int, default=1, help="use only one core in so many")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    flagged: dict[tuple[str, ...], list[bool]] = defaultdict(list)
    seconds: list[float] = []
    material = islice(chain(cores(rng), fields(rng, _FIELDS_OF_A_KIND)), 0, None, options.every)
    for number, (source, core) in enumerate(material):
        kind = "fields" if source.startswith("single") else "cores"
        found = faults_of(source, core, options.mpp, seconds)
        for group in ("all", source):
            flagged[kind, "clean", group].append(bool(found))
        if kind == "fields" and number % _PAINTED_FIELDS:
            continue
        for fault, painters in PAINTERS.items():
            for is_held_out in (False, True):
                way = rng.choice([way for way in painters if way.startswith(HELD_OUT) == is_held_out])
                found = faults_of(source, painters[way](core, rng), options.mpp, seconds)
                groups = ["all", source] if kind == "fields" else ["all", f"held out: {is_held_out}", f"way: {way}"]
                for group in groups:
                    flagged[kind, fault, group].append(fault in found)
    for (kind, fault, group), flags in sorted(flagged.items()):
        print(f"{kind:<8}{fault:<13}{group:<32}{sum(flags):>4} of {len(flags):>4}{np.mean(flags):>8.1%}")
    print(f"A core of 0.6 mm takes {1000 * np.median(seconds):.1f} ms of CPU")


if __name__ == "__main__":
    cv2.setNumThreads(0)
    main()
