"""The chart of how two readings of one quantity differ."""

import numpy as np

from raypath.drawing.colours import BLUE, GREY
from raypath.evaluation.agreement import Estimates
from raypath.reports.chart import add_key, chart, rgb
from raypath.reports.page import Chart

_DOT_AREA = 16  # square points, of one sample
_LARGEST_DOT = 25  # times that
_MOST_SHAPES = 2000  # more dots are drawn as pixels, or the SVG would take megabytes
_LINES = {"upper_limit": ("Upper limit", "--"), "bias": ("Mean", "-"), "lower_limit": ("Lower limit", "--")}


def bland_altman(first: np.ndarray, second: np.ndarray, limits: Estimates, quantity: str, difference: str) -> Chart:
    """`first` less `second` over their mean, with `limits_of_agreement`. `difference` says who is taken from whom."""
    points, ties = np.unique(np.column_stack([(first + second) / 2, first - second]), axis=0, return_counts=True)
    areas = _DOT_AREA * ties * min(1, _LARGEST_DOT / ties.max())
    made: list[Chart] = []
    with chart(made) as axes:
        axes.axhline(0, color=rgb(GREY), linestyle=":", linewidth=1)
        dots = axes.scatter(*points.T, areas.clip(_DOT_AREA / 2), color=rgb(BLUE), alpha=0.6, linewidths=0, zorder=3)
        dots.set_rasterized(len(points) > _MOST_SHAPES)
        key = {}
        for name, (words, style) in _LINES.items():
            value, interval = limits.values[name], limits.intervals.of(name)
            if value is not None:
                key[f"{words} {value:.3g}"] = axes.axhline(value, color="black", linestyle=style, linewidth=1)
            if interval:
                axes.axhspan(*interval, color=rgb(GREY), alpha=0.15, linewidth=0)
        axes.margins(0.08)
        axes.set(xlabel=f"{quantity}, mean of both", ylabel=difference)
        add_key(axes, list(key.values()), list(key))
    return made[0]
