"""The loop that embedding.py compares with. It uses nothing of raypath.

python benchmarks/plain_embedding.py ENCODER PLACES.json OUT.npz
"""

import json
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import openslide
import torch
from torchvision import transforms

BATCH = 32
SIZE_PX = 224
TO_TENSOR = transforms.Compose(
    [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
)
open_slide = cache(openslide.OpenSlide)


class Tiles(torch.utils.data.Dataset):
    def __init__(self, places: list) -> None:
        self.places = places

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> torch.Tensor:
        path, x, y = self.places[index]
        region = open_slide(path).read_region((x, y), 0, (2 * SIZE_PX, 2 * SIZE_PX)).convert("RGB")
        return TO_TENSOR(region.reduce(2))


def load(name: str):
    if "/" in name:
        from transformers import AutoModel

        model = AutoModel.from_pretrained(name).eval()
        return lambda batch: model(batch).last_hidden_state[:, 0]
    import timm

    return timm.create_model(name, pretrained=True, num_classes=0).eval()


def main(name: str, places: str, out: str) -> None:
    model = load(name)
    loader = torch.utils.data.DataLoader(Tiles(json.loads(Path(places).read_text())), BATCH, num_workers=2)
    features, ends = [], []
    with torch.inference_mode():
        for batch in loader:
            features.append(model(batch).numpy().copy())
            ends.append(time.perf_counter())
    # The first batch counts as start-up.
    np.savez(out, features=np.vstack(features), seconds_a_tile=(ends[-1] - ends[0]) / sum(map(len, features[1:])))


if __name__ == "__main__":
    main(*sys.argv[1:])
