from contextlib import contextmanager

import numpy as np
import pytest
from matplotlib.figure import Figure

from raypath.drawing.overlays import Canvas, draw_cores
from raypath.reports import plots
from raypath.reports.plots import Line, Mark
from raypath.tma.edits import NamedCore


@pytest.fixture
def axes(monkeypatch):
    """Those that the next chart is drawn on. Nothing is rendered."""
    drawn_on = Figure(layout="constrained").subplots()

    @contextmanager
    def chart(made, *_):
        made.append(None)
        yield drawn_on

    monkeypatch.setattr(plots, "chart", chart)
    return drawn_on


def key(axes):
    return [text.get_text() for text in axes.figure.legends[0].get_texts()]


@pytest.mark.parametrize("slides", [1, 100])
@pytest.mark.parametrize("score", [0.001, 1.0])
def test_scores_are_drawn_on_an_axis_from_0_to_1(axes, slides, score):
    plots.bars({f"s{number}": score for number in range(slides)}, "Score", "Slides", shares=True)
    assert axes.get_xlim() == (0, 1)
    assert max(bar.get_x() + bar.get_width() for bar in axes.patches) <= 1 + 1e-9


def test_a_flagged_slide_says_so_even_if_its_bar_is_too_short_to_show_a_colour(axes):
    colours, kinds = {"needs review": (1, 1, 1), "negative": (2, 2, 2)}, {"a": "negative", "b": "needs review"}
    plots.bars({"a": 1e-5, "b": 0.0}, "Score", "Slides", colours, kinds, True, cutoff=0.4, named_kind="needs review")
    assert [text.get_text() for text in axes.texts] == ["<0.001", "0.000, needs review"]
    assert key(axes) == ["needs review", "negative", "cut-off 0.4"]


@pytest.mark.parametrize(
    "draw",
    [
        lambda: plots.coverage([Line("a", [0.5, 1], [1.0, 1.0])]),
        lambda: plots.dots({"a": {"s": 1.0}, "b": {"s": 1.0}}, "Slide", "Accuracy", shares=True),
    ],
)
def test_no_accuracy_axis_passes_1(axes, draw):
    draw()
    assert axes.get_ylim()[0] < axes.get_ylim()[1] == 1


def test_a_roc_has_the_diagonal_and_the_cutoff(axes):
    plots.roc([Line("AUC 0.9", [0, 0.2, 1], [0, 0.9, 1])], [Mark("Cut-off 0.4", 0.2, 0.9)])
    assert key(axes) == ["AUC 0.9", "Cut-off 0.4", "Chance"]
    points = [line.get_xydata().tolist() for line in axes.lines]
    assert [[0, 0], [1, 1]] in points
    assert [[0.2, 0.9]] in points


@pytest.mark.parametrize(("marked", "right"), [(2, 10), (40, 42)])
def test_a_froc_is_linear_and_reaches_its_marks(axes, marked, right):
    plots.froc([Line("all", [0, 2, 502], [0, 0.5, 1])], [Mark("Cut-off", marked, 0.5)])
    assert axes.get_xscale() == "linear"
    assert axes.get_xlim() == (0, right)
    np.testing.assert_allclose(axes.lines[0].get_xydata()[-1], [right, 0.5 + (right - 2) / 1000])


@pytest.mark.parametrize("patient", ["P7", "H21-1013-A1-tumour", "Pathologie-2021-001013-Block-A1-invasive-front"])
def test_an_overlay_writes_a_patients_id_whole(monkeypatch, patient):
    written = []
    monkeypatch.setattr(Canvas, "text", lambda canvas, text, *place: written.append(text) or 10)
    canvas = Canvas.of(np.zeros((100, 100, 3), np.uint8), 10, (0, 0, 100, 100), (10, 10), 1)
    draw_cores(canvas, [NamedCore("r01c01", 50, 50, 1, 1, "present", 1)], 0.6, {"r01c01": patient})
    assert "".join(written) == f"r01c01{patient}"
