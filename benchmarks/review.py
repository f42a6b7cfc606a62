"""Time the review page on 15,150 cores: python benchmarks/review.py [SCRATCH] [--markers]

They are predicted, and then being taught.
The cores are those of one generated slide of 150, at 0.5 µm/px, under 101 ids. It needs Chromium on PATH.
For teaching, only the first slide is encoded. Each core gets its tiles' features, with noise and a made-up class.
With --markers, the slide is immunostained and scored by `run ihc`, and every three cores are one patient's.
"""

import argparse
import shutil
import statistics
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
from common import hardware
from playwright.sync_api import Page

from raypath import export_review, run_ihc
from raypath.demo.immunostain import stained_core
from raypath.extract.core_files import write_cores
from raypath.reports.page import render
from raypath.store.dataset import open_dataset
from raypath.store.features import cut_slides
from raypath.store.ledger import Ledger, SlideRecord
from raypath.store.manifest import Source
from raypath.store.markers import MARKER_COLUMNS
from raypath.store.output import PARTS, SHARDS, Output, read_run
from raypath.store.schemas import tile_features
from raypath.store.shards import write_shard
from raypath.tasks.classify.prediction_report import prediction_report
from raypath.tasks.embedding.cores import make_features
from raypath.tasks.embedding.stores import FEATURES, CoreFeatures
from raypath.tasks.ihc.results import SCORED_CORES
from tests.review.chromium import chromium
from tests.review.driving import command_line
from tests.review.outputs import RECIPE, cut, judged, renamed, write_output
from tests.support.slide_files import texture
from tests.support.tma_slides import write_paved_tma

SLIDES, STEPS, PAUSE_MS = 101, 50, 300
TEACHING_STEPS = 100  # learning takes longer with each label, and few users give more
CLASS_SHIFT = 0.1  # in standard deviations of each feature: the classes overlap, so that some cores stay in doubt

# From a key, or from the start of the page, to the frame after the one in which another core's picture is drawn.
WATCH = """
window.waits = [];
let [since, shown] = [0, null];
addEventListener("keydown", (event) => (since = event.timeStamp), true);
new MutationObserver(([{ target }]) => {
  if (!target.dataset.core || target.dataset.core === shown) return;
  shown = target.dataset.core;
  const from = since;
  requestAnimationFrame(() => setTimeout(() => waits.push(performance.now() - from)));
}).observe(document, { subtree: true, attributeFilter: ["data-core"] });
window.waited = (number) =>
  new Promise(function look(done) {
    waits.length >= number ? done(waits) : setTimeout(look, 20, done);
  });
"""
# From a step of a slider to the frame after the one that has the batch's new scores.
SLIDE = """(slider, by) => new Promise((done) => {
  const since = performance.now();
  const painted = () => requestAnimationFrame(() => setTimeout(() => done(performance.now() - since)));
  const summary = document.querySelector(".progress");
  const before = summary.dataset.thresholds;
  const observer = new MutationObserver(() => {
    if (summary.dataset.thresholds === before) return;
    observer.disconnect();
    painted();
  });
  observer.observe(summary, { attributes: true });
  slider.stepUp(by);
  slider.dispatchEvent(new Event("input"));
})"""


def build(scratch: Path) -> tuple[Path, Path]:
    """The results, and the dataset with its features."""
    results, dataset = scratch / "results", scratch / "cores"
    if dataset.exists():
        return results, dataset
    scratch.mkdir(parents=True, exist_ok=True)
    file = write_paved_tma(scratch / "tma.svs", texture(1600, 1600), 10, 15, mpp=0.5, downsamples=(1, 4, 16))
    slide, rng = cut(Source("tma", file)), np.random.default_rng(0)
    slides = [renamed(slide, f"tma-{number:03}", patient_id=f"P{number}") for number in range(SLIDES)]
    write_output(results, slides, lambda row: judged(row, rng.choice(RECIPE.classes), 0.4 + 0.6 * rng.beta(5, 1)))
    report = prediction_report(sorted(Ledger(results).rows(), key=lambda core: core["slide_id"]), RECIPE.classes)
    (results / "report.html").write_text(render(report, read_run(results), []), encoding="utf-8")
    encoded = make_features(open_dataset(write_output(scratch / "one", slides[:1]), "cores"))
    seed_store(write_output(dataset, slides), encoded)
    return results, dataset


def build_markers(scratch: Path) -> Path:
    """Only the first slide, which is the one that is looked at, gets a file of cells."""
    results = scratch / "markers"
    if results.exists():
        return results
    scratch.mkdir(parents=True, exist_ok=True)
    tissue = stained_core(0, 0.5, (3, 2, 2, 1), diameter_um=1100).image[450:-450, 450:-450]
    run_ihc(write_paved_tma(scratch / "ihc.svs", tissue, 10, 15, mpp=0.5, downsamples=(1, 4, 16)), results)
    output, ledger = Output(results), Ledger(results)
    (slide,), cores = ledger.slides(), list(ledger.rows())
    everything = list(cores)
    for number in range(1, SLIDES):
        slide_id = f"ihc{number:03}"
        copies = [
            core
            | {"slide_id": slide_id, "core_id": core["core_id"].replace("ihc", slide_id)}
            | {"patient_id": f"P{number}-{index // 3}", "expected_label": "tumor" if index % 3 else "normal"}
            | {"mapped": True}
            for index, core in enumerate(cores)
        ]
        write_shard(ledger.staging / "rows", SCORED_CORES, copies)
        ledger.commit(output, [replace(slide, slide_id=slide_id, files=())], ledger.staging, PARTS)
        everything += copies
    write_cores(output, everything, more=MARKER_COLUMNS)
    return results


def true_class(core_id: str) -> int:
    return zlib.crc32(core_id.encode()) % len(RECIPE.classes)


def seed_store(dataset: Path, encoded: CoreFeatures) -> None:
    """Give every slide features like those of the one that is `encoded`."""
    store = Output(dataset / FEATURES / encoded.folder.name)
    shutil.copytree(encoded.folder, store.folder)
    ledger, rng = Ledger(store.folder), np.random.default_rng(0)
    ledger.forget(store, {slide.slide_id for slide in ledger.slides()})
    spread = encoded.values.std(0)
    shifts = CLASS_SHIFT * spread * rng.normal(size=(len(RECIPE.classes), len(spread)))
    names = [encoded.cores[owner]["core_id"].rpartition("_")[2] for owner in encoded.owners]
    schema = tile_features(len(spread))
    for slide in cut_slides(open_dataset(dataset, "cores")):
        core_ids = [f"{slide.slide_id}_{name}" for name in names]
        noise = spread * rng.normal(size=encoded.values.shape)
        values = (encoded.values + noise + shifts[list(map(true_class, core_ids))]).astype(np.float32)
        tile = dict.fromkeys(schema.names) | {"slide_id": slide.slide_id}
        tiles = [tile | {"core_id": core_id, "features": own} for core_id, own in zip(core_ids, values, strict=True)]
        write_shard(ledger.staging / "rows", schema, tiles)
        record = SlideRecord(slide.slide_id, str(slide.path), str(slide.fingerprint()), "ok", "", {}, {}, (), ())
        ledger.commit(store, [record], ledger.staging, SHARDS)
    print(f"Features: {len(names) / len(encoded.cores):g} tiles to a core, of width {len(spread):,}")


def cpu_seconds() -> float:
    """Of the server and the browser so far."""
    times = [process.cpu_times() for process in psutil.Process().children(recursive=True)]
    return sum(used.user + used.system for used in times)


def measure_teaching(dataset: Path) -> None:
    """The next core shows only once the model has learned and the new colours are drawn."""
    shutil.rmtree(dataset / "review", ignore_errors=True)
    with chromium() as browser, command_line(dataset, "--reviewer", "benchmark") as (server, link):
        page = browser.new_page(viewport={"width": 1920, "height": 1080})
        page.add_init_script(WATCH)
        page.goto(link)
        started = time.perf_counter()
        page.get_by_role("button", name="Start teaching").click()
        page.get_by_text("Teaching: 0 labelled").wait_for(timeout=300_000)
        print(f"First question after {time.perf_counter() - started:.1f} s")
        page.wait_for_timeout(1000)
        cpu_before = cpu_seconds()
        before = len(page.evaluate("waits"))
        for step in range(1, TEACHING_STEPS + 1):
            page.wait_for_timeout(PAUSE_MS)
            page.keyboard.press(str(1 + true_class(page.get_attribute(".viewer canvas", "data-core"))))
            waits = page.evaluate(f"waited({before + step})")[before:]
            assert page.inner_text(".teaching h3") == f"Teaching: {step} labelled"
        cpu_ms = 1000 * (cpu_seconds() - cpu_before) / TEACHING_STEPS
        memory_gb = psutil.Process(server.pid).memory_info().rss / 1e9
        print(
            f"Next question and new colours: median {statistics.median(waits):.0f} ms, "
            f"slowest of {TEACHING_STEPS} {max(waits):.0f} ms; {page.inner_text('.doubt')}"
        )
        print(f"Server and browser used {cpu_ms:.0f} ms of CPU to an answer. The server holds {memory_gb:.1f} GB")


@contextmanager
def opened(results: Path) -> Iterator[Page]:
    with chromium() as browser:
        started = time.perf_counter()
        with command_line(results, "--reviewer", "benchmark") as (_, link):
            print(f"Link printed after {time.perf_counter() - started:.2f} s")
            page = browser.new_page(viewport={"width": 1920, "height": 1080})
            page.add_init_script(WATCH)
            page.goto(link)
            print(f"Page usable after {page.evaluate('waited(1)')[0] / 1000:.2f} s:", page.inner_text(".progress"))
            print(f"Server and browser have used {cpu_seconds():.1f} s of CPU")
            yield page


def measure_next_core(page: Page, key: str) -> None:
    for step in range(STEPS):
        page.wait_for_timeout(PAUSE_MS)
        page.keyboard.press(key)
        waits = page.evaluate(f"waited({step + 2})")[1:]
    print(f"Next core: median {statistics.median(waits):.0f} ms, slowest of {STEPS} {max(waits):.0f} ms")


def measure_export(results: Path) -> None:
    started, cpu_before = time.perf_counter(), time.process_time()
    export_review(results)
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu_before
    print(f"Exports written in {seconds:.2f} s, with {cpu:.2f} s of CPU, on {hardware()}")


def measure(results: Path) -> None:
    with opened(results) as page:
        measure_next_core(page, "1")
        report = page.get_by_role("link", name="Report").get_attribute("href")
        started = time.perf_counter()
        page.goto(report)
        print(f"Report open after {time.perf_counter() - started:.2f} s")
    measure_export(results)


def measure_markers(results: Path) -> None:
    shutil.rmtree(results / "review", ignore_errors=True)
    with opened(results) as page:
        measure_next_core(page, "ArrowRight")
        slider = page.get_by_label("Threshold of 2+")
        cpu_before = cpu_seconds()
        waits = [slider.evaluate(SLIDE, (-1) ** step) for step in range(STEPS)]
        cpu_ms = 1000 * (cpu_seconds() - cpu_before) / STEPS
        print(
            f"Batch rescored: median {statistics.median(waits):.0f} ms, slowest of {STEPS} {max(waits):.0f} ms, "
            f"with {cpu_ms:.0f} ms of CPU"
        )
    measure_export(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch", nargs="?")
    parser.add_argument("--markers", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(options.scratch or temporary)
        if options.markers:
            measure_markers(build_markers(scratch))
        else:
            results, dataset = build(scratch)
            measure(results)
            measure_teaching(dataset)
