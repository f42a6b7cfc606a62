"""`raypath run predict` beside a plain fp32 PyTorch loop over the same model and cores, each as a whole command.

    python benchmarks/predict.py [--slides 3]

The slides are generated TMAs of 280 cores of 0.6 mm, paved with real H&E.
"""

import argparse
import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import hardware, paving, raypath, timed


def plain_loop(dataset: str, model: str, out: str) -> None:
    """What one would write by hand: the same encoder and heads, on batches of 32 tiles."""
    from itertools import islice

    import torch
    from safetensors.numpy import load_file

    from raypath import iter_tiles
    from raypath.models.bundle import read_bundle
    from raypath.models.encoder import load_encoder
    from raypath.models.heads import logits, softmax

    bundle = read_bundle(Path(model))
    encoder = load_encoder(bundle.members[0].spec, bundle.folder / bundle.members[0].encoder)
    heads = [load_file(bundle.folder / member.head) for member in bundle.members]
    tiles, scores = iter_tiles(dataset), []
    with torch.inference_mode():
        while batch := list(islice(tiles, 32)):
            planar = torch.stack([torch.from_numpy(tile.image).permute(2, 0, 1) for tile in batch])
            features = encoder(planar.permute(0, 2, 3, 1)).numpy()
            scores.append(np.mean([softmax(logits(head, features)) for head in heads], 0))
    np.save(out, np.concatenate(scores))


def main() -> None:
    from tests.support.tma_slides import write_paved_tma

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slides", type=int, default=3)
    slides = parser.parse_args().slides
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tissue = paving(2048, 1.94)
        for folder, count, shape in (("train", 3, (4, 5)), ("new", slides, (14, 20))):
            (scratch / folder).mkdir()
            for number in range(count):
                write_paved_tma(
                    scratch / folder / f"{folder}{number}.svs", np.roll(tissue, 97 * number + count, 0), *shape
                )
            timed(raypath("run", "cores", scratch / folder, "--out", scratch / f"{folder}-cores"), scratch)
        # The labels are arbitrary: they do not change the model's cost.
        ids = [row["core_id"] for row in csv.DictReader((scratch / "train-cores/cores.csv").open())]
        labels = [f"{core},{('tumor', 'normal', 'other')[index % 3]},P{index % 10}" for index, core in enumerate(ids)]
        (scratch / "labels.csv").write_text("\n".join(["core_id,label,patient_id", *labels]))
        model, cores = scratch / "model", scratch / "new-cores"
        timed(
            raypath("run", "train", scratch / "train-cores", "--labels", scratch / "labels.csv", "--out", model),
            scratch,
        )

        plain = timed([sys.executable, __file__, "plain", cores, model, scratch / "plain.npy"], scratch)
        tiles = len(np.load(scratch / "plain.npy"))
        print(f"{hardware()}; {280 * slides:,} cores, {tiles:,} tiles of 224 px")
        print(f"{'plain fp32 loop':24}{plain.seconds:7.1f} s {tiles / plain.seconds:7.1f} tiles/s")
        for title, source in (("predict on the dataset", cores), ("predict on the slides", scratch / "new")):
            ours = timed(raypath("run", "predict", source, "--model", model, "--out", scratch / title), scratch)
            print(
                f"{title:24}{ours.seconds:7.1f} s {tiles / ours.seconds:7.1f} tiles/s "
                f"{plain.seconds / ours.seconds:5.1f}x {ours.peak_mb:6.0f} MB"
            )


if __name__ == "__main__":
    plain_loop(*sys.argv[2:]) if sys.argv[1:2] == ["plain"] else main()
