"""How long the report of a large `run predict` takes to write and to open: 15,150 made-up cores on 54 slides.

    python benchmarks/report.py

Needs Playwright and Chromium. Exits with 1 if opening takes over 3 s.
"""

import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
from common import hardware

from raypath.recipes.load import load_recipe
from raypath.reports.datasets import overlays, slide_table
from raypath.reports.page import render
from raypath.store.ledger import SlideRecord
from raypath.store.pixels import preview
from raypath.tasks.classify.prediction_report import prediction_report
from tests.review.chromium import chromium

CORES, SLIDES, COLUMNS, LIMIT_S = 15_150, 54, 20, 3
PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def made_up_cores(classes: tuple[str, ...], rng: np.random.Generator) -> list[dict]:
    cores = []
    for slide, numbers in enumerate(np.array_split(range(CORES), SLIDES)):
        for place, number in enumerate(numbers):
            name, flagged = str(rng.choice(classes)), rng.random() < 0.1
            cores.append(
                {"core_id": f"tma{slide}_{place}", "slide_id": f"tma{slide}", "patient_id": f"p{number // 3}"}
                | {"x": place % COLUMNS * 4000, "y": place // COLUMNS * 4000, "diameter_mm": 0.6, "slide_mpp": 0.243}
                | {"predicted": name, "decision": name, "confidence": rng.random()}
                | {"needs_review": flagged, "reason": "blurred" if flagged else ""}
            )
    return cores


def browser_cpu_s() -> float:
    return sum(sum(one.cpu_times()[:4]) for one in psutil.Process().children(recursive=True))


def main(folder: Path) -> float:
    recipe, rng = load_recipe("colorectal-tma"), np.random.default_rng(0)
    cores = made_up_cores(recipe.classes, rng)
    # Noise, of the size in pixels and bytes of such a slide's overlay.
    (folder / "overlays").mkdir()
    (folder / "overlays/all.jpg").write_bytes(preview(rng.integers(180, 210, (1500, 2100, 3), np.uint8)))
    slides = [
        SlideRecord(f"tma{n}", "", "", "ok", "", {"present": 280}, files=["overlays/all.jpg"]) for n in range(SLIDES)
    ]
    ledger = SimpleNamespace(folder=folder, slides=lambda: slides)
    run = {"job": "predict", "recipe": recipe.model_dump(mode="json"), "settings": {}, "metrics": {"cores": CORES}}

    started = time.process_time()
    report = prediction_report(cores, recipe.classes, [overlays(ledger), slide_table(slides)])
    (file := folder / "report.html").write_text(render(report, run | {"versions": {"raypath": ""}}, []), "utf-8")
    print(f"{hardware()}\nWritten in {time.process_time() - started:.1f} s of CPU: {file.stat().st_size / 1e6:.1f} MB")

    seconds, cpu_seconds = [], []
    with chromium() as browser:
        for _ in range(3):
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            started, before = time.perf_counter(), browser_cpu_s()
            page.goto(file.as_uri())
            page.evaluate(PAINTED)
            seconds.append(time.perf_counter() - started)
            cpu_seconds.append(browser_cpu_s() - before)
            page.close()
    print(f"Loaded and painted in {np.median(seconds):.1f} s, with {np.median(cpu_seconds):.1f} s of CPU (median of 3)")
    return float(np.median(seconds))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)) > LIMIT_S)
