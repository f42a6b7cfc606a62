"""The quality flags on real tissue: how many painted faults they catch, how many clean cores they flag, and their cost.

    python benchmarks/quality.py [faults] [slides] [cost] [--seed N] [--mpp F] [--every N] [--ways]

`faults` paints at 0.97 µm/px and compresses as a scanner does. A fault is caught only if it gets its own name.
`slides` cuts real and generated TMAs as they are. `cost` times the cutting of cores with quality and without.
"""

import argparse
import tempfile
import time
from collections import Counter, defaultdict
from itertools import chain, islice
from pathlib import Path

import cv2
import numpy as np
from common import real_data
from quality_cores import MPP, WHOLE, cores, fields, manifest, resampled

from raypath.demo.tma import write_tma_slide
from raypath.extract.cores import CoreOptions, cut_cores
from raypath.extract.quality.measure import quality_of
from raypath.recipes.schema import Recipe
from raypath.store.manifest import Source
from raypath.store.pixels import decode, encode
from raypath.store.schemas import FAULT_COLUMNS
from tests.support import core_faults, drawn_faults

PAINTERS = {"tuned on": core_faults.PAINTERS, "held out": drawn_faults.PAINTERS}
_FIELDS_OF_A_KIND = 300
_PAINTED_FIELDS = 10  # one in so many
_PAINTINGS_OF_A_WHOLE_CORE = 2
_OVERVIEW_MPP = 20
_WHOLE_CORE_COVER = 0.9  # the `tissue_fraction`, by core detection, above which a core has lost next to nothing
_TIMINGS = 5


def faults(options: argparse.Namespace) -> None:
    rng = np.random.default_rng(options.seed)
    results: dict[tuple[str, ...], list[bool]] = defaultdict(list)
    material = islice(chain(cores(rng), fields(rng, _FIELDS_OF_A_KIND)), 0, None, options.every)
    for number, (source, core) in enumerate(material):
        kind = "fields" if source.startswith("single") else "cores"
        is_flagged = bool(_quality(source, core, options.mpp)["quality_flags"])
        for group in ("all", source):
            results[kind, "clean", "flagged", group].append(is_flagged)
        if kind == "fields" and number % _PAINTED_FIELDS:
            continue
        for _ in range(_PAINTINGS_OF_A_WHOLE_CORE if source == WHOLE else 1):
            for painter, fault, way, quality in _painted(source, core, rng, options.mpp):
                groups = ["all"]
                if source == WHOLE:
                    groups.append(WHOLE)
                if options.ways:
                    groups.append(f"way: {way}")
                for group in groups:
                    results[kind, painter, fault, group].append(fault in quality)
                results[kind, painter, "any fault", "by its own name"].append(fault in quality)
                results[kind, painter, "any fault", "by any name"].append(bool(quality))
    for (kind, painter, fault, group), flags in sorted(results.items()):
        print(f"{kind:<8}{painter:<10}{fault:<13}{group:<32}{sum(flags):>4} of {len(flags):>4}{np.mean(flags):>8.1%}")


def _painted(source: str, core: core_faults.Core, rng: np.random.Generator, mpp: float):
    """Each painter's version of each fault that an image of this size is checked for."""
    clean = _quality(source, core, mpp)
    for painter, of_painter in PAINTERS.items():
        for fault, ways in of_painter.items():
            if clean[FAULT_COLUMNS[fault]] is not None:
                way = rng.choice(list(ways))
                yield painter, fault, way, _quality(source, ways[way](core, rng), mpp)["quality_flags"]


def _quality(source: str, core: core_faults.Core, mpp: float) -> dict:
    image = resampled(decode(encode(core.image, lossless=False)), MPP, mpp)
    is_precut = source == WHOLE or source.startswith("single")
    return quality_of(image, mpp, None if is_precut else 2 * core.radius_um)


def _cut(source: Source, mpp: float, precut: bool = False, quality: bool = True) -> list[dict]:
    steps = cut_cores(Recipe(name="quality", mpp=mpp), CoreOptions(precut), source, 1, quality=quality)
    return [core for rows in steps for core in rows if core["status"] == "present"]


def _generated_tma(folder: str, seed: int) -> Source:
    path = Path(folder) / "generated.tiff"
    write_tma_slide(path, seed=seed, rows=10, columns=11)
    return Source("generated", path)


def slides(options: argparse.Namespace) -> None:
    overviews = sorted((real_data() / "tma-overviews/images").iterdir())
    real = [core for path in overviews for core in _cut(Source(path.stem, path, mpp=_OVERVIEW_MPP), _OVERVIEW_MPP)]
    with tempfile.TemporaryDirectory() as folder:
        generated = _cut(_generated_tma(folder, options.seed), options.mpp)
    for name, found in {
        "Real TMAs": real,
        "Real TMAs, whole cores": [core for core in real if core["tissue_fraction"] > _WHOLE_CORE_COVER],
        "Generated TMA": generated,
    }.items():
        print(f"{name}: {len(found):,} cores, {dict(Counter(core['quality'] or 'clean' for core in found))}")


def cost(options: argparse.Namespace) -> None:
    whole = manifest("ihc-her2")[0]
    with tempfile.TemporaryDirectory() as folder:
        for name, source, mpp, precut in [
            ("A generated core of 0.6 mm", _generated_tma(folder, options.seed), 1.94, False),
            ("A real core of 1.1 mm", Source("whole", whole["path"], mpp=0.5), 0.5, True),
        ]:
            milliseconds = defaultdict(list)
            for quality in (False, True) * _TIMINGS:
                started = time.process_time()
                count = len(_cut(source, mpp, precut, quality))
                milliseconds[quality].append(1000 * (time.process_time() - started) / count)
            bare, checked = min(milliseconds[False]), min(milliseconds[True])
            print(
                f"{name} at {mpp} µm/px, in ms of CPU: {bare:.1f} to cut, as `predict` does; "
                f"{checked - bare:.1f} more for quality in `run cores`, {1 - bare / checked:.0%} of the whole"
            )


def main() -> None:
    parts = {"faults": faults, "slides": slides, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seed", type=int, default=2, help="the measures were tuned with 1")
    parser.add_argument("--mpp", type=float, default=1.94)
    parser.add_argument("--every", type=int, default=1, help="use only one core in so many")
    parser.add_argument("--ways", action="store_true", help="also score each way of painting a fault")
    options = parser.parse_args()
    for part in options.parts:
        parts[part](options)


if __name__ == "__main__":
    cv2.setNumThreads(0)
    main()
