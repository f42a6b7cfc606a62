"""`raypath demo`: generated slides through the whole pipeline."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from raypath.annotations.write import to_asap
from raypath.demo.biopsy import write_biopsy
from raypath.demo.immunostain import StainedCore, stained_core
from raypath.demo.stained_section import Position, grade_shares, write_section
from raypath.demo.tma import write_tma_slide
from raypath.errors import UsageError
from raypath.io.files import PathLike, as_path, is_remote
from raypath.io.tables import to_csv
from raypath.jobs.cores import run_cores
from raypath.jobs.evaluate import run_evaluate
from raypath.jobs.ihc import run_ihc
from raypath.jobs.predict import run_predict
from raypath.jobs.tile import run_tile
from raypath.jobs.train import train_study
from raypath.recipes.load import load_recipe
from raypath.runtime.cluster import has_cluster, ray_session
from raypath.runtime.job import Destination, Outcome
from raypath.runtime.log_capture import capture_logs
from raypath.runtime.progress import progress
from raypath.store.output import LOG_FILE
from raypath.tasks.study import open_study
from raypath.words import nearest

GENERATED = "These slides are generated, not real tissue. Their scores say nothing about accuracy on patients."
_SLIDES = {"training": (1, 2, 3), "new": (4, 5)}
_ROWS = 5
_COLUMNS = 6
_STAINED = "stained"  # the immunostained section: its slide, manifest, map and true scores
_STAINED_MPP = 0.5
_STAINED_CORE_UM = 400
_MEAN_GRADES = (0.3, 1.1, 1.8, 2.6)  # of each patient, whose cores are a row
_REPLICATE_OFFSETS = (-0.25, 0, 0.25)
_BIOPSIES = {"training": range(1, 17), "new": range(17, 29)}
# Small enough for a laptop to train from random weights.
_SMALL_SEGMENTER: dict[str, Any] = {
    "mpp": 1.84,
    "size": 256,
    "folds": 1,
    "seeds": 2,
    "network": {"encoder": "se_resnet", "widths": [8, 16, 32, 64, 64]},
    "training": {
        "augmentation": "strong",  # with `scanner`, so small a network would not flag real tissue as unlike its own
        "epochs": 6,
        "steps": 60,
        "learning_rate": 0.005,
        "validation_tiles": 48,
        "crop": 192,
    },
}
_RECIPES: dict[str, tuple[str, dict[str, Any]]] = {
    "tma": ("colorectal-tma", {"folds": 3, "training.views": 1}),
    "cribriform": ("cribriform", _SMALL_SEGMENTER),
}


def run_demo(
    out: PathLike = "raypath-demo",
    *,
    study: str = "tma",
    tracking_uri: str | None = None,
    on_step: Callable[[Outcome], None] | None = None,
) -> Outcome:
    """Generate slides for the study `tma` or `cribriform`; then cut, train, predict and evaluate. No download.

    `tma` also scores an immunostained section, and compares that with its truth.
    """
    folder = write_inputs(out, study)
    base, settings = _RECIPES[study]
    recipe = load_recipe(base, {"name": "demo", "description": GENERATED, "network.pretrained": False, **settings})
    cut: Callable[..., Outcome]
    if study == "tma":
        cut = run_cores
        dataset = folder / "cores"
        labels = folder / "training-labels.csv"
        truth = folder / "new-labels.csv"
    else:
        cut = run_tile
        dataset = folder / "tiles"
        labels = None  # the manifests name the annotations
        truth = folder / "new.csv"
    show = on_step or (lambda outcome: None)
    # Jobs this small start Ray only where they need it. If the user asks for one, they all share it.
    with capture_logs(folder / LOG_FILE), ray_session() if has_cluster(None) else nullcontext():
        if study == "tma":
            _score_markers(folder, tracking_uri, show)
        show(cut(folder / "training.csv", dataset, recipe=recipe, tracking_uri=tracking_uri))
        # Under its folder's name, it would become the newest version of the user's own `model`.
        training = open_study("train", dataset, labels, None, ())
        where = Destination(folder / "model", overwrite=False, address=None, tracking_uri=tracking_uri)
        show(train_study(training, where, None, [labels], registered_as=f"raypath-demo-{study}"))
        show(run_predict(folder / "new.csv", folder / "predictions", model=folder / "model", tracking_uri=tracking_uri))
    outcome = run_evaluate(folder / "predictions", folder / "evaluation", truth=truth, tracking_uri=tracking_uri)
    return replace(outcome, notes=[*outcome.notes, GENERATED])


def _score_markers(folder: Path, tracking_uri: str | None, show: Callable[[Outcome], None]) -> None:
    scores, truth = folder / "markers", folder / f"{_STAINED}-truth.csv"
    show(run_ihc(folder / f"{_STAINED}.csv", scores, orientation="as-mapped", tracking_uri=tracking_uri))
    show(run_evaluate(scores, folder / "markers-evaluation", truth=truth, tracking_uri=tracking_uri))


def write_inputs(out: PathLike, study: str) -> Path:
    """Write what a lab would bring: slides, manifests, and maps and labels or outlines. Returns the folder.

    Files that are there already stay as they are.
    """
    if study not in _RECIPES:
        raise UsageError(f"There is no demo '{study}'. {nearest(study, _RECIPES)}")
    folder = as_path(out)
    _claim(folder, study)
    if study == "tma":
        _generate_arrays(folder)
        _write_maps(folder)
        _generate_stained_section(folder)
    else:
        _generate_biopsies(folder)
        _write_practice_recipe(folder)
    return folder


def _claim(folder: Path, study: str) -> None:
    if is_remote(folder):
        raise UsageError(f"The demo generates its slides on this machine, not in {folder}. Give it a local --out.")
    mark = folder / "GENERATED.txt"
    words = f"raypath demo {study}: {GENERATED}\n"
    try:
        has_files = folder.exists() and any(folder.iterdir())
        is_of_this_demo = mark.exists() and mark.read_text() == words
        if has_files and not is_of_this_demo:
            raise UsageError(f"{folder} holds other files. Give the demo an empty or new --out.")
        folder.mkdir(parents=True, exist_ok=True)
        mark.write_text(words)
    except OSError as error:
        raise UsageError(f"{folder}: cannot write there ({error.strerror}). Choose another --out.") from None


def _generate_arrays(folder: Path) -> None:
    """Write slides, with a manifest and the true labels of each set."""
    tables = {name: folder / f"{name}-labels.csv" for name in _SLIDES}
    if all(table.exists() for table in tables.values()):
        return
    with progress("Generating", sum(map(len, _SLIDES.values())), "slides") as advance:
        for name, seeds in _SLIDES.items():
            slides = []
            labels = []
            for seed in seeds:
                slides.append({"path": f"slides/generated-{seed}.tiff"})
                with _unless_there(folder / slides[-1]["path"]) as file:
                    cores = write_tma_slide(file, seed=seed, rows=_ROWS, columns=_COLUMNS)
                for core in cores:
                    if core.label:
                        core_id = _core_id(f"generated-{seed}", core.row, core.column)
                        labels.append({"core_id": core_id, "label": core.label, "patient_id": _patient(seed, core.row)})
                advance(1)
            _write_new(folder / f"{name}.csv", to_csv(slides))
            _write_new(tables[name], to_csv(labels))


def _core_id(slide_id: str, row: int, column: int) -> str:
    return f"{slide_id}_r{row:02}c{column:02}"


def _patient(seed: int, row: int) -> str:
    """Each row of an array is one patient."""
    return f"G{seed}-{row}"


def _write_maps(folder: Path) -> None:
    """Write each array's map as it lies in the scan. It has no blank, so a person must say how it lies."""
    for name, seeds in _SLIDES.items():
        for seed in seeds:
            lines = [",".join([_patient(seed, row)] * _COLUMNS) + "\n" for row in range(1, _ROWS + 1)]
            _write_new(folder / f"{name}-maps" / f"generated-{seed}.csv", "".join(lines))


def _generate_stained_section(folder: Path) -> None:
    """Write a section with a nuclear marker, its manifest and map, and the true scores of its cores."""
    truth_file = folder / f"{_STAINED}-truth.csv"
    if truth_file.exists():
        return
    cores: dict[Position, StainedCore] = {}
    for row, mean_grade in enumerate(_MEAN_GRADES, 1):
        for column, offset in enumerate(_REPLICATE_OFFSETS, 1):
            shares = grade_shares(mean_grade + offset)
            cores[row, column] = stained_core(len(cores), _STAINED_MPP, shares, diameter_um=_STAINED_CORE_UM)
    slide = {"path": f"{_STAINED}-slides/{_STAINED}.tiff", "stain": "Ki-67", "map": f"{_STAINED}-map.csv"}
    with _unless_there(folder / slide["path"]) as file:
        write_section(file, cores, _STAINED_MPP)
    _write_new(folder / f"{_STAINED}.csv", to_csv([slide]))
    lines = [",".join([f"K-{row}"] * len(_REPLICATE_OFFSETS)) + "\n" for row in range(1, len(_MEAN_GRADES) + 1)]
    _write_new(folder / slide["map"], "".join(lines))
    truth = [
        {"core_id": _core_id(_STAINED, row, column), "h_score": round(core.h_score(), 1)}
        for (row, column), core in cores.items()
    ]
    _write_new(truth_file, to_csv(truth))


def _write_practice_recipe(folder: Path) -> None:
    """The demo's small segmenter, in the fewest folds that hold every patient out once."""
    recipe: dict[str, Any] = {"extends": "cribriform", "description": GENERATED}
    recipe |= _SMALL_SEGMENTER | {"folds": 3, "seeds": 1}
    recipe["network"] = recipe["network"] | {"pretrained": False}
    _write_new(folder / "practice.yaml", yaml.safe_dump(recipe, sort_keys=False, default_flow_style=None))


def _generate_biopsies(folder: Path) -> None:
    """Write slides and their ASAP annotations, with a manifest of each set. Every other slide is cribriform."""
    if all((folder / f"{name}.csv").exists() for name in _BIOPSIES):
        return
    with progress("Generating", sum(map(len, _BIOPSIES.values())), "slides") as advance:
        for name, seeds in _BIOPSIES.items():
            rows = []
            for seed in seeds:
                path = f"slides/generated-{seed}.tiff"
                annotation = f"annotations/generated-{seed}.xml"
                with _unless_there(folder / path) as file:
                    regions = write_biopsy(file, seed=seed, cribriform=seed % 2 == 0)
                _write_new(folder / annotation, to_asap(regions))
                rows.append({"path": path, "annotation": annotation, "patient_id": f"G{seed}"})
                advance(1)
            _write_new(folder / f"{name}.csv", to_csv(rows))


@contextmanager
def _unless_there(path: Path) -> Iterator[Path]:
    """A file to write, which then becomes `path`. One that is there already stays, since it may have been edited."""
    path.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        yield Path(scratch, path.name)
        if not path.exists():
            Path(scratch, path.name).rename(path)


def _write_new(path: Path, text: str) -> None:
    with _unless_there(path) as file:
        file.write_text(text, encoding="utf-8")
