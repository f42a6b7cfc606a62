"""Charts, as SVG and PNG. Names of classes and slides are drawn as they are, never as mathematics."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle, product
from typing import Any

import numpy as np

from raypath.reports.colours import BLUE, LINE_COLOURS, Colour, class_colours
from raypath.reports.page import Chart

_STYLE = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
    "legend.frameon": False,
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "svg.fonttype": "none",  # text stays text, to be edited and searched
    "svg.hashsalt": "raypath",
}
_MOST_NAMES = 40
_NOT_XML = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def rgb(colour: Colour) -> tuple[float, ...]:
    return tuple(channel / 255 for channel in colour)


@contextmanager
def chart(made: list[Chart], width: float = 4.8, height: float = 3.6) -> Iterator[Any]:
    """Axes to draw on; the chart is added to `made` at the end."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the SVG has such letters, in the reader's fonts
        figure = Figure((width, height), dpi=200, layout="constrained")
        yield figure.subplots()
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
        figure.set_layout_engine(None)  # laying out costs as much as drawing
        figure.savefig(png := io.BytesIO(), format="png", metadata={"Software": None})
    made.append(Chart(_NOT_XML.sub(b" ", svg.getvalue()), png.getvalue()))


def _short(name: str, most: int = 24) -> str:
    return name if len(name) <= most else f"{name[: most // 3]}…{name[1 + most // 3 - most :]}"


def confusion(matrix: Sequence[Sequence[int]], classes: Sequence[str]) -> Chart:
    counts = np.array(matrix)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    made: list[Chart] = []
    with chart(made) as axes:
        places, names = np.arange(len(classes)), [_short(name, 16) for name in classes]
        axes.pcolormesh(*[np.arange(len(classes) + 1) - 0.5] * 2, shares, cmap="Blues", vmin=0, vmax=1)
        size = min(10, 70 / len(classes))
        for (row, column), number in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, f"{number:,}", ha="center", va="center", color=colour, size=size, in_layout=False)
        slant = {"rotation": 45, "ha": "right"} if len(classes) * max(map(len, names)) > 30 else {}
        axes.set_xticks(places, names, **slant)
        axes.set_yticks(places, names)
        axes.invert_yaxis()
        axes.set(xlabel="Predicted", ylabel="Truth")
    return made[0]


def bars(values: Mapping[str, float], label: str, colours: Mapping[str, Colour] | None = None) -> Chart:
    """A bar for each name; or a histogram, where the names are too many to read."""
    many = len(values) > _MOST_NAMES
    made: list[Chart] = []
    with chart(made, height=3.8 if many else max(1.8, 0.9 + 0.2 * len(values))) as axes:
        if many:
            axes.hist(list(values.values()), bins=20, color=rgb(BLUE))
            axes.set(ylabel="Count")
            axes.yaxis.get_major_locator().set_params(integer=True)
        else:
            names = [_short(name) for name in values]
            fills = [rgb((colours or {}).get(name, BLUE)) for name in values]
            drawn = axes.barh(range(len(values)), list(values.values()), color=fills, tick_label=names)
            axes.bar_label(drawn, [f"{v:,}" if isinstance(v, int) else f"{v:.3f}" for v in values.values()], padding=3)
            axes.margins(x=0.16, y=0.02)
            axes.invert_yaxis()
        axes.xaxis.get_major_locator().set_params(integer=all(isinstance(value, int) for value in values.values()))
        axes.set(xlabel=label)
    return made[0]


def dots(series: Mapping[str, Mapping[str, float]], label: str) -> Chart:
    """A mark of each series over each name."""
    names = sorted({name for values in series.values() for name in values})
    made: list[Chart] = []
    with chart(made, width=6.5) as axes:
        for values, marker, colour in zip(series.values(), cycle("os^Dv<>P"), class_colours(list(series)).values()):
            y = [values.get(name, np.nan) for name in names]
            axes.plot(y, marker=marker, markersize=6, linewidth=0, fillstyle="none", color=rgb(colour))
        if len(names) <= _MOST_NAMES:
            axes.set_xticks(range(len(names)), [_short(name, 20) for name in names], rotation=90, fontsize=7)
        if all(isinstance(value, int) for values in series.values() for value in values.values()):
            axes.yaxis.get_major_locator().set_params(integer=True)
            axes.set_ylim(top=max(1, axes.get_ylim()[1]))
        axes.set(ylabel=label)
        axes.margins(x=0.5 / len(names) if names else 0)
        axes.legend(axes.lines, list(map(_short, series)), fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return made[0]


def curves(lines: Mapping[str, Sequence[Sequence[float]]], xlabel: str, ylabel: str) -> Chart:
    made: list[Chart] = []
    with chart(made) as axes:
        # Dashes tell lines apart once the colours are used up.
        looks = cycle(product(("-", "--", ":"), LINE_COLOURS))
        for (x, y), (dashes, colour) in zip(lines.values(), looks, strict=False):
            axes.plot(x, y, dashes, marker="." if len(x) < 30 else None, color=rgb(colour))
        axes.set(xlabel=xlabel, ylabel=ylabel)
        if all(isinstance(x, range) for x, _ in lines.values()):
            axes.xaxis.get_major_locator().set_params(integer=True)
        if 1 < len(lines) <= 10:
            axes.legend(axes.lines, [_short(name, 32) for name in lines], fontsize=8)
    return made[0]


def bands(lines: Mapping[str, Mapping[str, Any]], xlabel: str, ylabel: str, log_x: bool = False) -> Chart:
    """Curves of shares, each with `x`, `y` and `colour`. One with `sd` is a mean, with a band; `dot` is marked."""
    made: list[Chart] = []
    with chart(made) as axes:
        for place, (name, line) in enumerate(lines.items()):
            width = 1.4 if place else 3  # the first shows from under an equal one
            x, y, colour = line["x"], np.array(line["y"]), rgb(line["colour"])
            axes.plot(x, y, "--" if "sd" in line else "-", color=colour, linewidth=width, label=name, clip_on=False)
            if "sd" in line:
                axes.fill_between(x, y - line["sd"], y + line["sd"], color=colour, alpha=0.15, linewidth=0)
            if "dot" in line:
                axes.plot(*line["dot"], "o", color=colour, clip_on=False)
        if log_x:
            axes.set_xscale("symlog", linthresh=1)
            axes.xaxis.set_major_formatter("{x:g}")
        right = max(1, *(max([*line["x"], line.get("dot", [0])[0]]) for line in lines.values()))
        axes.set(xlabel=xlabel, ylabel=ylabel, ylim=(0, 1.02), xlim=(0, right))
        axes.legend(fontsize=8, loc="lower right")
    return made[0]


def against(x: Sequence[float], y: Sequence[float], xlabel: str, ylabel: str) -> Chart:
    """Two measures of the same things, and the line on which they are equal."""
    made: list[Chart] = []
    with chart(made) as axes:
        axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        axes.plot(x, y, "o", color=rgb(BLUE), markersize=4, alpha=0.6)
        top = max(*x, *y) or 1
        axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.03 * top, 1.05 * top), ylim=(-0.03 * top, 1.05 * top))
    return made[0]


def grouped_bars(series: Mapping[str, Sequence[int]], groups: Sequence[str], xlabel: str, ylabel: str) -> Chart:
    made: list[Chart] = []
    with chart(made) as axes:
        width = 0.8 / len(series)
        for place, (name, colour) in enumerate(class_colours(list(series)).items()):
            lefts = np.arange(len(groups)) - 0.4 + place * width
            axes.bar(lefts, series[name], width, align="edge", color=rgb(colour), label=name)
        axes.set_xticks(range(len(groups)), groups, fontsize=8)
        axes.yaxis.get_major_locator().set_params(integer=True)
        axes.set(xlabel=xlabel, ylabel=ylabel, ylim=(0, max(1, *map(max, series.values())) * 1.05))
        axes.legend(fontsize=8, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return made[0]
