import base64
import html
import io
import re
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from PIL import Image

from raypath.recipes.load import load_recipe
from raypath.reports import plots
from raypath.reports.core_map import core_map
from raypath.reports.datasets import thumbnail
from raypath.reports.overlays import Canvas
from raypath.reports.page import Picture, Report, Section, render
from raypath.reports.strip import bar_length_mm
from raypath.reports.tables import table

ODD = '<b>"$x^$&病\x07'


def run(changes=()):
    recipe = load_recipe("tiles", changes).model_dump(mode="json")
    return {"job": "tile", "recipe": recipe, "versions": {"raypath": "1"}, "metrics": {"slides": 1, "tiles": 2}}


def test_a_chart_is_saved_and_offered_in_both_formats_and_names_stay_text():
    chart = plots.by_epoch([plots.Line(ODD, range(2), [1, 2]), plots.Line("_second", range(2), [2, 1])], "y")
    report = Report(ODD, ODD, [Section(ODD, ODD, [Picture(chart, ODD, "lines")], [{ODD: ODD}])])
    page, files = render(report, run({"name": ODD}), [ODD]), report.plot_files()
    offered = re.findall(r'<a download="(.+?)" href="data:.+?,(.+?)"', page)
    assert {f"plots/{name}": base64.b64decode(content) for name, content in offered} == files
    png = Image.open(io.BytesIO(files["plots/lines.png"]))
    assert 300 <= png.info["dpi"][0] < 300.1
    assert png.width / 300 * 25.4 == pytest.approx(120, abs=0.1)
    texts = [one.text for one in ElementTree.fromstring(files["plots/lines.svg"]).iterfind(".//{*}text")]
    assert {ODD.replace("\x07", " "), "_second"} <= set(texts)
    assert "<b>" not in page
    assert page.index('class="finding"') < page.index("<img") < page.index('id="methods"')


def test_no_password_or_token_is_shown():
    changes = {"network.arguments": {"token": "hush1", "class_token": True}, "network.weights": "https://h/w?sig=hush2"}
    mlflow = {"tracking_uri": "https://hush3@h/?password=hush4", "key": "hush5", "run_id": "abc123"}
    report = Report("T", "F", [Section("S", rows=[{"message": "At https://me:hush6@h/x, no answer."}])])
    facts = run(changes) | {"mlflow": mlflow, "seen": {"salt": "hush7"}}
    page = html.unescape(render(report, facts, ["See postgresql://me:a/hush8@h/db now."]))
    assert "hush" not in page
    assert all(kept in page for kept in ("abc123", "At https://h/x, no answer.", "See postgresql://h/db now."))


def test_tables_have_headers_in_words_and_even_digits():
    rows = [
        {"slide_id": "007", "message": "", "tissue_mm2": 1234.56, "g4_fused": 2000, "training.ridge": 0.00123},
        {"slide_id": "8", "message": "", "tissue_mm2": 2.0, "g4_fused": None, "auc": float("nan")},
    ]
    assert [(column.header, column.style, column.cells) for column in table(rows)] == [
        ("Slide", "name", ["007", "8"]),
        ("Tissue (mm²)", "number", ["1,235", "2"]),
        ("g4_fused", "number", ["2,000", ""]),
        ("training.ridge", "number", ["0.00123", ""]),
    ]


def bar_px(jpeg):
    """The longest run of black."""
    dark = np.array(Image.open(io.BytesIO(jpeg)).convert("L")) < 100
    return max(len(run) for row in dark for run in row.tobytes().split(b"\0"))


@pytest.mark.parametrize(("shape", "mpp", "length_um"), [((900, 60), 4, 200), ((20, 1600), 8, 2000)])
def test_even_a_narrow_overlay_has_a_true_scale_bar(shape, mpp, length_um):
    canvas = Canvas.of(np.full((*shape, 3), 230, np.uint8), mpp, (0, 0), (1, 1), 1)
    assert bar_px(canvas.jpeg()) == length_um / mpp


@pytest.mark.parametrize("shape", [(30, 40), (365, 365), (900, 60), (500, 2000)])
def test_notice_key_and_scale_bar_lie_whole_below_the_tissue(shape):
    canvas = Canvas.of(np.full((*shape, 3), 180, np.uint8), 2, (0, 0), (1, 1), 1)
    canvas.key = {f"a class with the number {number}": (0, 0, 255) for number in range(7)}
    plain = Image.open(io.BytesIO(canvas.jpeg()))
    canvas.flag({"needs_review": True, "reason": "no tissue; unlike the training data"})
    drawn = np.array(Image.open(io.BytesIO(canvas.jpeg())), int)
    assert len(drawn) > plain.height
    assert np.abs(drawn[: shape[0], : shape[1]] - 180).max() < 25
    assert drawn[shape[0] + 2 :, -2:].min() > 200
    swatches = (drawn[..., 2] - drawn[..., 0] > 150).astype(np.uint8)
    assert cv2.connectedComponents(swatches)[0] - 1 == 7


def test_a_thumbnail_has_a_bar_for_its_own_scale():
    assert bar_px(thumbnail(np.full((384, 384, 3), 230, np.uint8), "", mpp=2).content) == 200 / 4
    assert [bar_length_mm(most) for most in (0.099, 0.1, 4.9, 1000)] == pytest.approx([0.05, 0.1, 2, 1000])


def test_the_core_map_is_to_scale_and_has_a_key():
    shared = {"y": 0, "slide_mpp": 0.5, "diameter_mm": 0.6, "needs_review": True}
    cores = [shared | {"x": x, "predicted": name} for x, name in ((0, "a"), (8000, None))]
    svg = ElementTree.fromstring(core_map(cores, {"a": (1, 2, 3), ODD: (4, 5, 6)}))
    key = svg.find("{*}g[@class='key']")
    assert [text.text for text in key.iterfind("{*}text")] == [
        "a",
        ODD[:-1] + " ",
        "missing or control",
        "needs review",
    ]
    svg.remove(key)
    left, right = (float(circle.get("cx")) for circle in svg.iterfind(".//{*}circle"))
    bar_mm = float(svg.find("{*}text").text.removesuffix(" mm"))
    assert (right - left) / float(svg.find("{*}rect").get("width")) * bar_mm == pytest.approx(4, rel=0.01)


def test_a_run_without_metrics_or_versions_has_only_the_methods_of_its_report():
    page = render(
        Report("T", "F", [], methods="Crops were read blind."), {"job": "evaluate", "recipe": run()["recipe"]}, []
    )
    assert "<p>Crops were read blind.</p>" in page
