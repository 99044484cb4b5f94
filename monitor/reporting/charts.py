"""Drawing a Chart, and all of a plan's DVHs on one page-sized picture."""

import io
import math
import threading
from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps, dates, rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from monitor.findings.figures import Chart, Heatmap, Series
from monitor.plans.records import WHOLLY_COVERED, Dvh

COLOURS = {"observed": "#c2410c", "expected": "#1d5f9b", "context": "#9aa5b1", "limit": "#52606d"}
CATEGORIES = ("#1d5f9b", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6b4c9a", "#3e4c59")
STYLE: dict[Any, Any] = {
    "font.size": 8.5,
    "text.parse_math": False,  # a protocol may be named "$5 chest$"
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa5b1",
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e4e7eb",
    "legend.frameon": False,
    "legend.fontsize": 8,
}
WIDTH_PX, HEIGHT_PX, PIXEL_RATIO = 560, 260, 1.6
_DRAWING = threading.Lock()  # matplotlib's settings are global, and the review site draws beside the run
LEGEND_ROWS = 28


def _draw(axes: Axes, series: Series, colour: str, bar_offset: float, bar_width: float) -> None:
    x, y = np.asarray(series.x, float), np.asarray(series.y, float)
    style: dict[str, Any] = {"color": colour, "label": series.label or None}
    if series.mark == "band":
        axes.fill_between(x, y, np.asarray(series.y_high, float), alpha=0.16, linewidth=0, **style)
    elif series.mark == "bars":
        axes.bar(x + bar_offset, y, bar_width, **style)
    elif series.mark == "line":
        width = 1.8 if series.role == "observed" else 1.2
        axes.plot(x, y, "--" if series.role == "limit" else "-", linewidth=width, **style)
    elif series.role == "observed":
        axes.plot(x, y, "o", markersize=7 if len(x) < 6 else 3.5, markeredgewidth=0, zorder=4, **style)
    else:
        axes.plot(x, y, "o", markersize=3 if len(x) > 20 else 5, markeredgewidth=0, alpha=0.8, **style)


def _draw_heatmap(figure: Figure, axes: Axes, heatmap: Heatmap) -> None:
    values = np.asarray(heatmap.rows, float)
    reach = float(np.nanmax(np.abs(values), initial=1e-9))
    scale: dict[str, Any] = (
        {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach} if heatmap.diverging else {"cmap": "YlOrRd", "vmin": 0}
    )
    picture = axes.imshow(values, extent=heatmap.extent, interpolation="nearest", **scale)
    axes.set_facecolor("#e4e7eb")
    figure.colorbar(picture, ax=axes, label=heatmap.label)


def _set_scales(axes: Axes, chart: Chart) -> None:
    for scale, axis, set_scale in (
        (chart.x_scale, axes.xaxis, axes.set_xscale),
        (chart.y_scale, axes.yaxis, axes.set_yscale),
    ):
        if scale == "log":
            set_scale("log")
            low, high = sorted(axis.get_view_interval())
            if high < 300 * low:
                axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high > 6 * low else (1, 1.5, 2, 3, 5, 7)))
            axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
            axis.set_minor_locator(ticker.NullLocator())
    if chart.x_scale == "date":
        first, last = axes.get_xlim()
        axes.set_xlim(min(first, last - 7), last)  # never fine enough to show hours
        locator = dates.AutoDateLocator(minticks=3, maxticks=8)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.DateFormatter("%b %Y" if last - first > 240 else "%d %b"))
    if chart.x_scale == "linear" and all(float(x).is_integer() for series in chart.series for x in series.x):
        axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    if chart.x_names:
        slanted = sum(map(len, chart.x_names)) > 70
        names = [name[:28] for name in chart.x_names]
        axes.set_xticks(range(len(names)), names, rotation=30 * slanted, ha="right" if slanted else "center")


def png(chart: Chart) -> bytes:
    with _DRAWING, rc_context(STYLE):
        # Measuring the labels doubles the drawing time, so only charts with unusual ones get it.
        measured = bool(chart.heatmap or chart.x_names)
        figure = Figure((WIDTH_PX / 100, HEIGHT_PX / 100), layout="constrained" if measured else None)
        axes = figure.add_subplot(xlabel=chart.x_label, ylabel=chart.y_label)
        axes.set_title(chart.title if len(chart.title) < 80 else f"{chart.title[:78]}…", y=1)
        if chart.heatmap:
            _draw_heatmap(figure, axes, chart.heatmap)
        else:
            axes.grid()
        palette = cycle(CATEGORIES)
        bars = [id(series) for series in chart.series if series.mark == "bars"]
        width = 0.8 / max(len(bars), 1)
        for series in chart.series:
            offset = (bars.index(id(series)) + 0.5) * width - 0.4 if series.mark == "bars" else 0
            _draw(axes, series, COLOURS.get(series.role) or next(palette), offset, width)
        _set_scales(axes, chart)
        labels = axes.get_legend_handles_labels()[1]
        columns = max(1, min(len(labels), 90 // (max(map(len, labels), default=0) + 6)))
        if labels:
            figure.legend(loc="outside lower center", ncols=columns, borderaxespad=0)
        if not measured:
            legend_rows = min(-(-len(labels) // columns), 6)
            figure.subplots_adjust(left=0.11, right=0.975, top=0.9, bottom=0.18 + 0.068 * legend_rows)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=100 * PIXEL_RATIO, metadata={"Software": None})
    return buffer.getvalue()


def dvh_png(dvhs: Mapping[str, Dvh]) -> bytes:
    dosed = {name: dvh for name, dvh in dvhs.items() if dvh.covered}
    columns = max(math.ceil(len(dosed) / LEGEND_ROWS), 1)
    figure = Figure(figsize=(8 + 2.2 * columns, 6), dpi=130, layout="constrained")
    axes = figure.add_subplot(xlabel="Dose, Gy", ylabel="Volume, %", title="Cumulative dose-volume histograms")
    axes.set_prop_cycle(cycler(linestyle=["-", "--", ":", "-."]) * cycler(color=colormaps["tab10"](range(10))))
    lines = [axes.plot(np.arange(len(dvh.fraction)) * dvh.bin_gy, 100 * dvh.fraction)[0] for dvh in dosed.values()]
    labels = [
        name[:30] + (f" ({dvh.covered:.0%} in grid)" if dvh.covered < WHOLLY_COVERED else "")
        for name, dvh in dosed.items()
    ]
    axes.set(xlim=(0, None), ylim=(0, 101))
    axes.grid(alpha=0.3)
    legend = figure.legend(lines, labels, loc="outside right upper", ncols=columns, fontsize=8, frameon=False)
    for label in legend.get_texts():
        label.set_parse_math(False)
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()
