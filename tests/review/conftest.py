import random
import shutil
import time
from contextlib import ExitStack
from functools import cache
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

import raypath
from raypath.review import server
from raypath.store.manifest import Source
from tests.review import chromium, firefox
from tests.review.driving import STOPPED_CLOCK
from tests.review.outputs import RECIPE, cut, judged, renamed, write_output
from tests.review.stained import score_block, write_block
from tests.support.slide_files import texture
from tests.support.tma_maps import write_table
from tests.support.tma_slides import write_paved_tma


@pytest.fixture(scope="session")
def block(tmp_path_factory):
    """A slide of 3 × 4 cores without r02c02, and map.csv: each row of the map is one patient."""
    folder = tmp_path_factory.mktemp("block")
    write_paved_tma(folder / "a.svs", texture(512, 512), 3, 4, empty={(2, 2)})
    write_table(folder / "map.csv", [[f"P{row}"] * 4 for row in (1, 2, 3)])
    return folder


@pytest.fixture(scope="session")
def slide(block):
    """It lies turned by 180°, so the image's first row is patient P3."""
    return cut(Source("a", block / "a.svs"), block / "map.csv", "turned-180")


@pytest.fixture(scope="session")
def predict():
    """A core's class follows its row. r03c04 is the most doubtful, and then r03c03; only those are flagged."""

    def prediction(row):
        place = 4 * (row["row"] - 1) + row["column"]
        confidence = {12: 0.45, 11: 0.55}.get(place, 0.9 + place / 200) + (row["slide_id"] != "a") / 1000
        return judged(row, RECIPE.classes[row["row"] - 1], confidence)

    return prediction


@pytest.fixture
def results(tmp_path, slide, predict):
    return write_output(tmp_path / "results", [slide], predict)


@pytest.fixture
def two_slides(tmp_path, slide, predict):
    slides = [renamed(slide, "a", cohort="north"), renamed(slide, "b", cohort="south")]
    return write_output(tmp_path / "results", slides, predict)


@pytest.fixture(scope="session")
def stained_block(tmp_path_factory, ray):
    folder = tmp_path_factory.mktemp("stained")
    truth = write_block(folder)
    return SimpleNamespace(folder=folder, truth=truth, out=score_block(folder))


@pytest.fixture
def scored(tmp_path, stained_block):
    """The results of `run ihc` on an H&E and two markers, each of 2 × 3 cores."""
    return shutil.copytree(stained_block.out, tmp_path / "scored")


@pytest.fixture(scope="package")
def browsers():
    """Gives the browser of a name, which starts when it is first asked for."""
    expect.set_options(timeout=30_000)  # other tests share the cores
    launchers = {
        "chromium": (chromium.PATH, chromium.launch_chromium),
        "firefox": (firefox.PATH, firefox.launch_firefox),
    }
    with sync_playwright() as playwright, ExitStack() as stack:

        @cache
        def started(name):
            path, launch = launchers[name]
            if not path:
                pytest.skip(f"needs {name} on PATH")
            return stack.enter_context(launch(playwright))

        yield started


@pytest.fixture(params=["chromium", "chromium with latency"])
def setting(request, browsers, monkeypatch):
    """The browser. With latency, the server takes 20 to 150 ms over each request, so answers overtake each other."""
    if request.param.endswith("latency"):
        respond, rng = server._respond, random.Random(0)
        monkeypatch.setattr(server, "_respond", lambda work: time.sleep(rng.uniform(0.02, 0.15)) or respond(work))
    return browsers(request.param.split()[0])


@pytest.fixture
def visit(setting):
    """Opens a folder's review, or a link. Any script error, breach of the CSP or outside request fails the test."""
    faults = []
    with ExitStack() as stack:

        def opened(target, reviewer="ann", **options):
            if not isinstance(target, str):
                target = stack.enter_context(raypath.serve_review(target, reviewer=reviewer, **options)).link
            page = stack.enter_context(setting.new_page(viewport={"width": 1366, "height": 768}))
            page.add_init_script(STOPPED_CLOCK)
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
            page.on("request", lambda sent: sent.url.startswith(target.split("?")[0]) or faults.append(sent.url))
            page.goto(target)
            return page

        yield opened
    assert not faults
