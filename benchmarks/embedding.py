"""`raypath run embed` as a whole command, beside a loop of OpenSlide, a two-worker DataLoader and fp32 PyTorch.

    python benchmarks/embedding.py [--tiles 4000] [--plain-tiles 640] [--no-bf16] [ENCODER ...]

The slides are generated: two at 0.25 µm/px, with levels 1, 4 and 16, paved with real H&E. Tiles have 224 px at
0.5 µm/px. The loop gets its tiles' corners for nothing, and does only --plain-tiles of them, spread over the slides:
its time for all is its start-up, plus its time for each tile. Give it as many as --tiles to measure that instead.
The cosines are of those tiles. --no-bf16 keeps oneDNN from the processor's bf16, in both programs.
"""

import argparse
import json
import math
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import hardware, paving, raypath, timed

from raypath import iter_features
from tests.support.slide_files import write_slide
from tests.support.tma_slides import GLASS

TARGETS = {"resnet50.a1_in1k": (3, 2), "facebook/dinov2-small": (2, 1.5)}  # with bf16, and without
SCAN_MPP = 0.25
TILE_PX = 448  # at level 0
MARGIN_PX = 2048  # of glass
LEAST_COSINE = 0.995


def write_slides(folder: Path, tiles: int) -> Path:
    folder.mkdir()
    side = math.ceil(math.sqrt(tiles / 2) * TILE_PX / 256) * 256
    for seed in range(2):
        size, island = (side + 2 * MARGIN_PX,) * 2, (MARGIN_PX, MARGIN_PX, side, side)
        tissue = paving(4096, SCAN_MPP, seed)
        write_slide(folder / f"{seed}.svs", tissue, size=size, codec="jpeg", islands=[island], glass=GLASS)
    return folder


def compare(encoder: str, slides: Path, scratch: Path, plain_tiles: int, target: float) -> str:
    out = scratch / Path(encoder).name
    ours = timed(raypath("run", "embed", slides, "--out", out, "--set", f"network.encoder={encoder}"), scratch)
    bags = list(iter_features(out))
    places = [(str(slides / f"{bag.slide_id}.svs"), round(x), round(y)) for bag in bags for x, y in bag.corners]
    chosen = np.unique(np.linspace(0, len(places) - 1, plain_tiles).astype(int))
    (scratch / "places.json").write_text(json.dumps([places[index] for index in chosen]))
    loop = Path(__file__).with_name("plain_embedding.py")
    plain = timed([sys.executable, loop, encoder, scratch / "places.json", scratch / "plain.npz"], scratch)
    with np.load(scratch / "plain.npz") as stored:
        expected, each = stored["features"], float(stored["seconds_a_tile"])
    plain_seconds = plain.seconds + each * (len(places) - len(chosen))

    found = np.vstack([bag.features for bag in bags])[chosen, : expected.shape[1]]
    cosines = (found * expected).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(expected, axis=1)
    backend = json.loads((out / "run.json").read_text())["backend"]
    return (
        f"| {encoder} | {backend} | {len(places):,} | {ours.seconds:.1f} | {plain_seconds:.1f} | "
        f"{plain_seconds / ours.seconds:.2f}x ({target}x) | {cosines.min():.4f} ({LEAST_COSINE}) | {ours.all_mb:,.0f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("encoders", nargs="*", default=list(TARGETS))
    parser.add_argument("--tiles", type=int, default=4000)
    parser.add_argument("--plain-tiles", type=int, default=640)
    parser.add_argument("--no-bf16", action="store_true")
    given = parser.parse_args()
    if given.no_bf16:
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE_VNNI"
    print(hardware())
    print("| Encoder | Back end | Tiles | raypath, s | Loop, s | Speed (target) | Least cosine (target) | MB |")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        slides = write_slides(scratch / "slides", given.tiles)
        for encoder in given.encoders:
            target = TARGETS.get(encoder, (1, 1))[given.no_bf16]
            print(compare(encoder, slides, scratch, given.plain_tiles, target), flush=True)


if __name__ == "__main__":
    main()
