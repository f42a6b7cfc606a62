"""Charts. An axis of shares runs from 0 to 1 and no further, and every axis is linear."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any

import numpy as np

from raypath.drawing.calls import cutoff_text
from raypath.drawing.colours import BLACK, BLUE, GREY, LINE_COLOURS, Colour, class_colours
from raypath.reports.chart import HEIGHT_MM, add_key, chart, rgb
from raypath.reports.page import Chart

MOST_IN_KEY = 10
_MOST_NAMES = 40
_LETTERS_ACROSS = 48  # that fit along an axis
_LETTERS_UNDER_MATRIX = 26  # fewer, since the classes' names and the colour bar take their room
_BINS = 20
_SHADES = 20  # with 50 or more, the colour bar would be pixels in the SVG, and slow to draw
_BAR_MM = 5
_AXIS_MM = 20
_SQUARE_MM = 100  # the height of a chart whose axes are equally long
_USUAL_FALSE_REGIONS = 10  # per slide. The lowest cut-offs give hundreds, which would squeeze the useful part flat
_MARKERS = "osD^v<>P"


@dataclass(frozen=True)
class Line:
    """One with `sd` is a mean, and is dashed within a band. `dots` are points to mark on it."""

    name: str
    x: Any
    y: Any
    colour: Colour = BLUE
    sd: np.ndarray | None = None
    dots: Sequence[tuple[float, float]] = ()


@dataclass(frozen=True)
class Mark:
    name: str
    x: float
    y: float
    colour: Colour = BLACK


def _short(name: str, most: int = 24) -> str:
    """At most `most` characters. More of the end is kept, where ids usually differ."""
    if len(name) <= most:
        return name
    head = most // 3
    tail = most - head - 1
    return f"{name[:head]}…{name[-tail:]}"


def _number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "<0.001" if 0 < value < 0.0005 else f"{value:.3f}"


def confusion(matrix: Sequence[Sequence[int]], classes: Sequence[str], readers: tuple[str, str] | None = None) -> Chart:
    """`readers` name the rows and the columns, where those are not the truth and a prediction."""
    from matplotlib import colormaps

    shades = colormaps["Blues"].resampled(_SHADES)
    of_rows, of_columns = readers or ("True class", "Predicted class")
    counts = np.array(matrix)
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    made: list[Chart] = []
    with chart(made) as axes:
        places = np.arange(len(classes))
        names = [_short(name, 16) for name in classes]
        edges = np.arange(len(classes) + 1) - 0.5
        cells = axes.pcolormesh(edges, edges, shares, cmap=shades, vmin=0, vmax=1)
        axes.figure.colorbar(
            cells, label="Share of the row" if readers else "Share of the true class", ticks=(0, 0.5, 1)
        )
        size = min(10, 60 / len(classes))
        for (row, column), number in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, f"{number:,}", ha="center", va="center", color=colour, size=size, in_layout=False)
        is_crowded = len(classes) * max(map(len, names)) > _LETTERS_UNDER_MATRIX
        slant = {"rotation": 45, "ha": "right"} if is_crowded else {}
        axes.set_xticks(places, names, **slant)
        axes.set_yticks(places, names)
        axes.invert_yaxis()
        axes.set(xlabel=of_columns, ylabel=of_rows)
    return made[0]


def bars(
    values: Mapping[str, float],
    label: str,
    things: str,
    colours: Mapping[str, Colour] | None = None,
    kinds: Mapping[str, str] | None = None,
    shares: bool = False,
    cutoff: float | None = None,
    named_kind: str | None = None,
) -> Chart:
    """A bar for each name; or a histogram of these `things`, where the names are too many to read.

    `colours` are by name or, with a key, by the `kinds` of the names. Bars of `named_kind` also say so in words, since
    a short bar shows no colour.
    """
    from matplotlib.patches import Patch

    is_histogram = len(values) > _MOST_NAMES
    palette = colours or {}
    kind_of = {name: kinds[name] if kinds else name for name in values}
    present = [kind for kind in palette if kind in set(kind_of.values())] if kinds else []
    made: list[Chart] = []
    height_mm = HEIGHT_MM if is_histogram else _AXIS_MM + _BAR_MM * max(3, len(values))
    with chart(made, height_mm) as axes:
        if is_histogram:
            if present:
                groups = [[value for name, value in values.items() if kind_of[name] == kind] for kind in present]
                fills = [rgb(palette[kind]) for kind in present]
            else:
                groups = [list(values.values())]
                fills = [rgb(BLUE)]
            span = (0, 1) if shares else None
            axes.hist(groups, bins=_BINS, range=span, stacked=True, color=fills, edgecolor="white")
            axes.set(ylabel=things)
            axes.yaxis.get_major_locator().set_params(integer=True)
        else:
            fills = [rgb(palette.get(kind, BLUE)) for kind in kind_of.values()]
            drawn = axes.barh(range(len(values)), list(values.values()), color=fills, tick_label=[*map(_short, values)])
            remarks = [f", {kind}" if kind == named_kind else "" for kind in kind_of.values()]
            labels = [_number(value) + remark for value, remark in zip(values.values(), remarks, strict=True)]
            axes.bar_label(drawn, labels, padding=3, bbox={"color": "white", "pad": 0})
            axes.margins(x=0.16, y=0.02)
            axes.invert_yaxis()
        are_counts = all(isinstance(value, int) for value in values.values())
        axes.xaxis.get_major_locator().set_params(integer=are_counts)
        axes.set(xlabel=label, xlim=(0, 1 if shares else None))
        key = {kind: Patch(color=rgb(palette[kind])) for kind in present}
        if cutoff is not None:
            key[f"cut-off {cutoff_text(cutoff)}"] = axes.axvline(cutoff, color="black", linestyle="--", linewidth=1)
        if key:
            add_key(axes, list(key.values()), list(key))
    return made[0]


def dots(series: Mapping[str, Mapping[str, float]], xlabel: str, ylabel: str, shares: bool) -> Chart:
    """A mark of each series over each name. The values are `shares`, or else counts."""
    names = sorted({name for values in series.values() for name in values})
    made: list[Chart] = []
    with chart(made) as axes:
        shifts = np.linspace(-0.3, 0.3, len(series) + 2)[1:-1]  # so that equal values do not hide each other
        for values, shift, marker, colour in zip(series.values(), shifts, cycle(_MARKERS), cycle(LINE_COLOURS)):
            x = np.arange(len(names)) + shift
            y = [values.get(name, np.nan) for name in names]
            axes.plot(x, y, marker, markersize=6, fillstyle="none", color=rgb(colour), clip_on=False)
        if len(names) <= _MOST_NAMES:
            labels = [_short(name, 20) for name in names]
            upright = sum(len(label) + 2 for label in labels) > _LETTERS_ACROSS
            size = 9 if len(names) <= _MOST_NAMES / 2 else 7
            axes.set_xticks(range(len(names)), labels, rotation=90 if upright else 0, fontsize=size)
        else:
            axes.set_xticks([])
        axes.yaxis.get_major_locator().set_params(integer=not shares)
        top = 1 if shares else max(1, axes.get_ylim()[1])
        axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.5, max(1, len(names)) - 0.5), ylim=(0, top))
        add_key(axes, axes.lines, [*map(_short, series)])
    return made[0]


def _named_lines(axes: Any, lines: Sequence[Line]) -> dict[str, Any]:
    """Lines of one name look alike, and dashes tell names apart once the colours are used up. Gives one of each."""
    names = dict.fromkeys(line.name for line in lines)
    looks = dict(zip(names, cycle(product(("-", "--", ":"), LINE_COLOURS))))
    drawn = {}
    for line in lines:
        dashes, colour = looks[line.name]
        marker = "o" if len(line.x) == 1 else None
        (drawn[line.name],) = axes.plot(line.x, line.y, dashes, marker=marker, color=rgb(colour), clip_on=False)
        for dot in line.dots:
            axes.plot(*dot, "o", color=rgb(colour), markeredgecolor="black", zorder=3, clip_on=False)
    return drawn


def by_epoch(lines: Sequence[Line], label: str) -> Chart:
    """A curve for each trial, whose `dots` are its kept epochs."""
    from matplotlib.lines import Line2D

    made: list[Chart] = []
    with chart(made) as axes:
        drawn = _named_lines(axes, lines)
        axes.set(xlabel="Epoch", ylabel=label)
        axes.xaxis.get_major_locator().set_params(integer=True)
        kept = Line2D([], [], linewidth=0, marker="o", color="white", markeredgecolor="black")
        add_key(axes, [*drawn.values(), kept], [*(_short(name, 32) for name in drawn), "kept epoch"])
    return made[0]


def coverage(lines: Sequence[Line]) -> Chart:
    made: list[Chart] = []
    with chart(made) as axes:
        drawn = _named_lines(axes, lines)
        lowest = min(min(line.y) for line in lines)
        floor = max(0, np.floor(10 * lowest - 0.1) / 10)  # a line has no length to mislead, so the axis may start high
        axes.set(xlabel="Share of cores kept, most confident first", ylabel="Accuracy", xlim=(0, 1), ylim=(floor, 1))
        if len(drawn) > 1:
            add_key(axes, list(drawn.values()), [_short(name, 32) for name in drawn])
    return made[0]


def _sensitivities(axes: Any, lines: Sequence[Line], marks: Sequence[Mark], right: float) -> dict[str, Any]:
    """Draw curves of sensitivity, with x from 0 to `right`. Gives each line and mark by name, for the key."""
    axes.set(xlim=(0, right), ylim=(0, 1))
    axes.spines[["left", "bottom"]].set_position(("outward", 5))  # a perfect curve would lie on them
    drawn = {}
    for place, line in enumerate(lines):
        x = np.asarray(line.x, float)
        y = np.asarray(line.y, float)
        colour = rgb(line.colour)
        if line.sd is not None:
            axes.fill_between(x, y - line.sd, y + line.sd, color=colour, alpha=0.15, linewidth=0)
        if x[-1] > right:  # end the curve at the edge of the chart
            is_inside = x <= right
            y_at_edge = np.interp(right, x, y)
            x = np.append(x[is_inside], right)
            y = np.append(y[is_inside], y_at_edge)
        width = 3 if place == 0 and len(lines) > 1 else 1.4  # the first shows from under an equal one
        dashes = "-" if line.sd is None else "--"
        (drawn[line.name],) = axes.plot(x, y, dashes, color=colour, linewidth=width, clip_on=False)
    for place, (mark, marker) in enumerate(zip(marks, cycle(_MARKERS))):
        size = 6 + 2 * (len(marks) - 1 - place)  # rings of several sizes show each other where they coincide
        look = {"fillstyle": "none" if len(marks) > 1 else "full", "markeredgewidth": 1.4, "markersize": size}
        (drawn[mark.name],) = axes.plot(mark.x, mark.y, marker, color=rgb(mark.colour), clip_on=False, **look)
    return drawn


def roc(lines: Sequence[Line], marks: Sequence[Mark]) -> Chart:
    made: list[Chart] = []
    with chart(made, _SQUARE_MM) as axes:
        (chance,) = axes.plot((0, 1), (0, 1), ":", color=rgb(GREY), linewidth=1)
        drawn = _sensitivities(axes, lines, marks, 1) | {"Chance": chance}
        axes.set(xlabel="False positive rate (1 − specificity)", ylabel="Sensitivity by slide", aspect="equal")
        add_key(axes, list(drawn.values()), list(drawn))
    return made[0]


def froc(lines: Sequence[Line], marks: Sequence[Mark]) -> Chart:
    """The axis reaches every mark, and follows the curves to `_USUAL_FALSE_REGIONS`."""
    longest = min(_USUAL_FALSE_REGIONS, max(max(line.x) for line in lines))
    right = max(1, longest, *(1.05 * mark.x for mark in marks))
    made: list[Chart] = []
    with chart(made) as axes:
        drawn = _sensitivities(axes, lines, marks, right)
        axes.set(xlabel="False regions per slide", ylabel="Sensitivity by annotation")
        add_key(axes, list(drawn.values()), list(drawn))
    return made[0]


def against(x: Sequence[float], y: Sequence[float], xlabel: str, ylabel: str) -> Chart:
    """Two measures of each slide, and the line on which they are equal."""
    made: list[Chart] = []
    with chart(made, _SQUARE_MM) as axes:
        top = 1.05 * max(*x, *y) or 1
        (equal,) = axes.plot((0, top), (0, top), ":", color=rgb(GREY), linewidth=1)
        (slides,) = axes.plot(x, y, "o", color=rgb(BLUE), markersize=4, alpha=0.6, clip_on=False)
        axes.set(xlabel=xlabel, ylabel=ylabel, xlim=(0, top), ylim=(0, top), aspect="equal")
        axes.locator_params(nbins=5)
        add_key(axes, [slides, equal], ["Slide", "Equal areas"])
    return made[0]


def grouped_bars(series: Mapping[str, Sequence[int]], groups: Sequence[str], xlabel: str, ylabel: str) -> Chart:
    made: list[Chart] = []
    with chart(made) as axes:
        width = 0.8 / len(series)
        for place, (name, colour) in enumerate(class_colours(list(series)).items()):
            lefts = np.arange(len(groups)) - 0.4 + place * width
            axes.bar(lefts, series[name], width, align="edge", color=rgb(colour))
        axes.set_xticks(range(len(groups)), groups, fontsize=9, rotation=45)
        axes.yaxis.get_major_locator().set_params(integer=True)
        highest = max(1, *(max(counts) for counts in series.values()))
        axes.set(xlabel=xlabel, ylabel=ylabel, ylim=(0, highest * 1.05))
        add_key(axes, axes.containers, list(series))
    return made[0]
