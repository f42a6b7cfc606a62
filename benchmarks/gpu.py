"""Check and time the GPU path with PyTorch alone: it needs no Ray, MLflow, OpenSlide, download or real data.

    python benchmarks/gpu.py [--cores 15150]

It also needs timm, joblib, OpenCV, pyarrow, pydantic, simplejpeg and platformdirs. Without a GPU it checks the CPU.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from learning import learn
from plain import clocked

from raypath.demo.brushes import transmittance
from raypath.demo.histology import paint_tissue
from raypath.models.bundle import Bundle, Member
from raypath.models.exposure import Seen
from raypath.models.sources import new_encoder
from raypath.recipes.load import load_recipe
from raypath.store.columns import pack_columns
from raypath.store.pixels import encode
from raypath.tasks.classify.ensemble import Model
from raypath.tasks.classify.learners import NetworkLearner
from raypath.threads import in_order, usable_cpus
from raypath.training.trial import FitPlan


def painted(label: str, seed: int, side_px: int, mpp: float) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return (243 * transmittance(paint_tissue(rng, label, side_px, mpp), rng, np.ones(2))).astype(np.uint8)


def classifier(folder: Path, cores: int, steps: int) -> None:
    training = {"epochs": 4, "steps": steps, "batch_size": 16, "learning_rate": 0.002}
    recipe = load_recipe("colorectal-tma", {"network": {"pretrained": False, "frozen": False}, "training": training})
    labels, spec, history = np.arange(60) % 3, new_encoder(recipe)[0], []
    images = [encode(painted(recipe.classes[label], seed, 340, 1.94)) for seed, label in enumerate(labels)]
    plan = FitPlan(labels, 3, np.arange(60) < 45, np.arange(60) >= 45, 0, threads=usable_cpus(), spec=spec)
    seconds, (fitted,) = clocked(lambda: list(NetworkLearner(images).fit(plan, recipe, history.append)))
    print(f"Classifier: {4 * steps} steps in {seconds:.1f} s; {history[-1]}")
    assert history[-1]["train_loss"] < history[0]["train_loss"], "the classifier did not learn"
    (folder / "encoder").write_bytes(fitted.encoder)
    save_file(fitted.head.to_arrays(), folder / "head")
    bundle = Bundle(folder, recipe, [Member("one", "main", 0, 0, spec, "encoder", "head")], Seen.of([[]], [[]]), None)
    usual = {"slide_id": "s", "status": "present", "tissue_fraction": 1.0, **pack_columns({})}
    rows = [usual | {"core_id": f"c{number}", "image": images[number % 60]} for number in range(cores)]
    model = Model(bundle)
    quick, exact = (
        [row["predicted"] for row in one([dict(row) for row in rows[:60]])]
        for one in (model, Model(bundle, exact=True))
    )
    assert quick == exact, "the default back end changed a class"
    # As in a job, several workers share the GPU, and decode while it runs.
    units = [rows[start : start + 64] for start in range(0, cores, 64)]
    seconds = clocked(lambda: list(in_order(model, units, min(8, usable_cpus()))))[0]
    print(f"{cores:,} stored cores in {seconds:.1f} s on {model.backend}")


def segmenters(steps: int, size: int) -> None:
    mask = np.kron(np.indices((8, 8)).sum(0) % 2, np.ones((size // 4, size // 4))).astype(np.uint8)
    image = np.where(mask[..., None], *(painted(label, 0, 2 * size, 0.92) for label in ("tumor", "other")))
    for name in ("ambrosini2020", "cribriform"):
        settings = {"size": size, "network.pretrained": False, "training.epochs": 3, "training.steps": steps}
        seconds, history = learn(load_recipe(name, settings), image, mask * 6)
        print(f"{name}: {seconds:.3f} s a step; {history[-1]}")
        assert history[-1]["train_loss"] < history[0]["train_loss"], f"{name} did not learn"


if __name__ == "__main__":
    gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=15_150 if gpu else 64)
    print(torch.cuda.get_device_name() if gpu else "No GPU: a short check on the CPU.")
    with tempfile.TemporaryDirectory() as scratch:
        classifier(Path(scratch), parser.parse_args().cores, 50 if gpu else 2)
    segmenters(*((40, 1024) if gpu else (3, 512)))
