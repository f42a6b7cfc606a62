"""`raypath demo`: generated slides through the whole pipeline."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from raypath.demo.tma import write_tma_slide
from raypath.errors import UsageError
from raypath.jobs.cores import run_cores
from raypath.jobs.evaluate import run_evaluate
from raypath.jobs.predict import run_predict
from raypath.jobs.train import run_train
from raypath.recipes.load import load_recipe
from raypath.runtime.chatter import chatter_to
from raypath.runtime.cluster import ray_session
from raypath.runtime.job import Outcome
from raypath.runtime.progress import progress
from raypath.store.files import PathLike, local_path, write_atomic
from raypath.store.output import LOG_FILE
from raypath.store.tables import to_csv

GENERATED = "These slides are generated, not real tissue. Their scores say nothing about accuracy on patients."
_SLIDES = {"training": (1, 2, 3), "new": (4, 5)}
_MARK = "GENERATED.txt"


def run_demo(
    out: PathLike = "raypath-demo", *, tracking_uri: str | None = None, on_step: Callable[[Outcome], None] | None = None
) -> Outcome:
    """Generate TMA slides, then cut cores, train, predict and evaluate. It downloads nothing."""
    folder = local_path(out)
    _claim(folder)
    labels = _generate(folder)
    recipe = load_recipe(
        "colorectal-tma",
        {"name": "demo", "description": GENERATED, "folds": 3, "network.pretrained": False, "training.views": 1},
    )
    show = on_step or (lambda outcome: None)
    with chatter_to(folder / LOG_FILE), ray_session():
        show(run_cores(folder / "training.csv", folder / "cores", recipe=recipe, tracking_uri=tracking_uri))
        show(run_train(folder / "cores", folder / "model", labels=labels["training"], tracking_uri=tracking_uri))
        show(run_predict(folder / "new.csv", folder / "predictions", model=folder / "model", tracking_uri=tracking_uri))
    outcome = run_evaluate(
        folder / "predictions", folder / "evaluation", truth=labels["new"], tracking_uri=tracking_uri
    )
    return replace(outcome, notes=[*outcome.notes, GENERATED])


def _claim(folder: Path) -> None:
    try:
        if folder.exists() and not (folder / _MARK).exists() and any(folder.iterdir()):
            raise UsageError(f"{folder} holds other files. Give the demo an empty or new --out.")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _MARK).write_text(GENERATED + "\n")
    except OSError as error:
        raise UsageError(f"{folder}: cannot write there ({error.strerror}). Choose another --out.") from None


def _generate(folder: Path) -> dict[str, Path]:
    """Write slides, with a manifest and the true labels of each set."""
    tables = {name: folder / f"{name}-labels.csv" for name in _SLIDES}
    if all(table.exists() for table in tables.values()):
        return tables
    (folder / "slides").mkdir(exist_ok=True)
    with progress("Generating", sum(map(len, _SLIDES.values())), "slides") as advance:
        for name, seeds in _SLIDES.items():
            slides, labels = [], []
            for seed in seeds:
                slides.append({"path": f"slides/generated-{seed}.tiff"})
                for core in write_tma_slide(folder / slides[-1]["path"], seed=seed, rows=5, columns=6):
                    if core.label:
                        core_id = f"generated-{seed}_r{core.row:02}c{core.column:02}"
                        labels.append({"core_id": core_id, "label": core.label, "patient_id": f"G{seed}-{core.row}"})
                advance(1)
            write_atomic(folder / f"{name}.csv", to_csv(slides))
            write_atomic(tables[name], to_csv(labels))
    return tables
