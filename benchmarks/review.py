"""Time the review page on 15,150 predicted cores: python benchmarks/review.py [SCRATCH]

The cores are those of one generated slide of 150, at 0.5 µm/px, under 101 ids. It needs `chromium` on PATH.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import hardware

from raypath import export_review
from raypath.reports.page import render
from raypath.store.ledger import Ledger
from raypath.store.manifest import Source
from raypath.store.output import read_run
from raypath.tasks.classify.prediction_report import prediction_report
from tests.review.chromium import chromium
from tests.review.driving import command_line
from tests.review.outputs import RECIPE, cut, judged, renamed, write_output
from tests.support.slide_files import texture
from tests.support.tma_slides import write_paved_tma

SLIDES, STEPS, PAUSE_MS = 101, 50, 300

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


def build(scratch: Path) -> Path:
    if (results := scratch / "results").exists():
        return results
    scratch.mkdir(parents=True, exist_ok=True)
    file = write_paved_tma(scratch / "tma.svs", texture(1600, 1600), 10, 15, mpp=0.5, downsamples=(1, 4, 16))
    slide, rng = cut(Source("tma", file)), np.random.default_rng(0)
    slides = [renamed(slide, f"tma-{number:03}", patient_id=f"P{number}") for number in range(SLIDES)]
    write_output(results, slides, lambda row: judged(row, rng.choice(RECIPE.classes), 0.4 + 0.6 * rng.beta(5, 1)))
    report = prediction_report(sorted(Ledger(results).rows(), key=lambda core: core["slide_id"]), RECIPE.classes)
    (results / "report.html").write_text(render(report, read_run(results), []), encoding="utf-8")
    return results


def measure(results: Path) -> None:
    with chromium() as browser:
        started = time.perf_counter()
        with command_line(results, "--reviewer", "benchmark") as (_, link):
            print(f"Link printed after {time.perf_counter() - started:.2f} s")
            page = browser.new_page(viewport={"width": 1920, "height": 1080})
            page.add_init_script(WATCH)
            page.goto(link)
            print(f"Page usable after {page.evaluate('waited(1)')[0] / 1000:.2f} s:", page.inner_text(".progress"))
            for step in range(STEPS):
                page.wait_for_timeout(PAUSE_MS)
                page.keyboard.press("1")
                waits = page.evaluate(f"waited({step + 2})")[1:]
            print(f"Next core: median {statistics.median(waits):.0f} ms, slowest of {STEPS} {max(waits):.0f} ms")
            report = page.get_by_role("link", name="Report").get_attribute("href")
            started = time.perf_counter()
            page.goto(report)
            print(f"Report open after {time.perf_counter() - started:.2f} s")
    started = time.perf_counter()
    export_review(results)
    print(f"Exports written in {time.perf_counter() - started:.2f} s, on {hardware()}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        measure(build(Path(sys.argv[1] if len(sys.argv) > 1 else temporary)))
