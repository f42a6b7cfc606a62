"""Charts, as PNG. Names of classes and slides are drawn as they are, never as mathematics."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import numpy as np

from raypath.reports.colours import BLUE, Colour, class_colours

_STYLE = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 10,
    "legend.frameon": False,
}
_MOST_NAMES = 40


def rgb(colour: Colour) -> tuple[float, ...]:
    return tuple(channel / 255 for channel in colour)


@contextmanager
def chart(png: io.BytesIO, width: float = 5.2, height: float = 3.8) -> Iterator[Any]:
    """Axes to draw on; the picture is written to `png` at the end."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((width, height), dpi=130, layout="constrained")
        yield figure.subplots()
        figure.savefig(png, format="png")


def confusion(matrix: Sequence[Sequence[int]], classes: Sequence[str]) -> bytes:
    counts = np.array(matrix)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    with chart(png := io.BytesIO()) as axes:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), number in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, f"{number:,}", ha="center", va="center", color=colour)
        axes.set_xticks(range(len(classes)), classes, rotation=45 if len(classes) > 4 else 0)
        axes.set_yticks(range(len(classes)), classes)
        axes.set(xlabel="Predicted", ylabel="Truth")
    return png.getvalue()


def bars(values: Mapping[str, float], label: str, colours: Mapping[str, Colour] | None = None) -> bytes:
    """A bar for each name; or a histogram, where the names are too many to read."""
    many = len(values) > _MOST_NAMES
    with chart(png := io.BytesIO(), height=3.8 if many else max(1.8, 0.9 + 0.22 * len(values))) as axes:
        if many:
            axes.hist(list(values.values()), bins=20, color=rgb(BLUE))
            axes.set(ylabel="Count")
        else:
            names = [name if len(name) <= 30 else f"…{name[-29:]}" for name in values]
            fills = [rgb((colours or {}).get(name, BLUE)) for name in values]
            drawn = axes.barh(range(len(values)), list(values.values()), color=fills, tick_label=names)
            axes.bar_label(drawn, [f"{v:,}" if isinstance(v, int) else f"{v:.3f}" for v in values.values()], padding=3)
            axes.margins(x=0.12, y=0.02)
            axes.invert_yaxis()
        axes.set(xlabel=label)
    return png.getvalue()


def dots(series: Mapping[str, Mapping[str, float]], label: str) -> bytes:
    """A mark of each series over each name."""
    names = sorted({name for values in series.values() for name in values})
    with chart(png := io.BytesIO(), width=6.5) as axes:
        for (title, values), marker, colour in zip(
            series.items(), cycle("os^Dv<>P"), class_colours(list(series)).values()
        ):
            y = [values.get(name, np.nan) for name in names]
            axes.plot(y, marker=marker, markersize=4, linewidth=0.5, color=rgb(colour), label=title)
        if len(names) <= _MOST_NAMES:
            axes.set_xticks(range(len(names)), [name[-20:] for name in names], rotation=90, fontsize=7)
        axes.set(ylabel=label)
        axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return png.getvalue()


def curves(lines: Mapping[str, Sequence[Sequence[float]]], xlabel: str, ylabel: str) -> bytes:
    with chart(png := io.BytesIO()) as axes:
        for (name, (x, y)), colour in zip(lines.items(), class_colours(list(lines)).values(), strict=True):
            axes.plot(x, y, marker="." if len(x) < 30 else None, color=rgb(colour), label=name)
        axes.set(xlabel=xlabel, ylabel=ylabel)
        if 1 < len(lines) <= 10:
            axes.legend(fontsize=8)
    return png.getvalue()


def core_map(cores: Sequence[Mapping[str, Any]], colours: Mapping[str, Colour]) -> bytes:
    """A slide's cores where they lie, filled by predicted class. Those that need review have a black cross."""
    import cv2

    centres = np.array([(core["x"], core["y"]) for core in cores])
    radius = cores[0]["diameter_mm"] * 500 / cores[0]["slide_mpp"]
    zoom = min(20 / radius, 1000 / (np.ptp(centres, axis=0).max() + 3 * radius))
    points = ((centres - centres.min(0) + 1.5 * radius) * zoom).round().astype(int)
    radius = max(2, round(radius * zoom))
    image = np.full((*(points.max(0) + 2 * radius)[::-1], 3), 255, np.uint8)
    for point, core in zip(points.tolist(), cores, strict=True):
        colour = colours.get(core["predicted"])
        cv2.circle(image, point, radius, colour or (170, 170, 170), -1 if colour else 1, cv2.LINE_AA)
        if core["needs_review"]:
            cv2.drawMarker(image, point, (0, 0, 0), cv2.MARKER_TILTED_CROSS, radius, 2, cv2.LINE_AA)
    return cv2.imencode(".png", image[..., ::-1])[1].tobytes()


def bands(lines: Mapping[str, Mapping[str, Any]], xlabel: str, ylabel: str, log_x: bool = False) -> bytes:
    """Curves of shares, each with `x`, `y` and `colour`. One with `sd` is a mean, with a band; `dot` is marked."""
    with chart(png := io.BytesIO()) as axes:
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
    return png.getvalue()


def against(x: Sequence[float], y: Sequence[float], xlabel: str, ylabel: str) -> bytes:
    """Two measures of the same things, and the line on which they are equal."""
    with chart(png := io.BytesIO()) as axes:
        axes.axline((0, 0), slope=1, color="grey", linewidth=0.8)
        axes.plot(x, y, "o", color=rgb(BLUE), markersize=4, alpha=0.6)
        top = max(*x, *y) or 1
        axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.03 * top, 1.05 * top), ylim=(-0.03 * top, 1.05 * top))
    return png.getvalue()


def grouped_bars(series: Mapping[str, Sequence[int]], groups: Sequence[str], xlabel: str, ylabel: str) -> bytes:
    with chart(png := io.BytesIO()) as axes:
        width = 0.8 / len(series)
        for place, (name, colour) in enumerate(class_colours(list(series)).items()):
            lefts = np.arange(len(groups)) - 0.4 + place * width
            axes.bar(lefts, series[name], width, align="edge", color=rgb(colour), label=name)
        axes.set_xticks(range(len(groups)), groups, fontsize=8)
        axes.yaxis.get_major_locator().set_params(integer=True)
        axes.set(xlabel=xlabel, ylabel=ylabel, ylim=(0, max(1, *map(max, series.values())) * 1.05))
        axes.legend(fontsize=8, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return png.getvalue()
