"""One look for every figure. Each is a single panel, narrow enough for a phone; a wide page sets them side by side."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate

import pandas as pd
from matplotlib import rcParams, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from gpuchar.store.cells import Cell
from gpuchar.units import display_unit, show_number, show_size

WIDTH_IN, HEIGHT_IN = 4.6, 3.4
PALETTE = [
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#555555",
    "#a89c1c",
]  # after Okabe and Ito
MARKERS = "osD^vPX*"
ALERT, INK = "#b3261e", "#222222"
HEAT = "cividis"
PEAK = "theoretical peak"
FARTHEST_LIMIT = 3  # times the longest bar; a line further out would leave the bars too short to compare
LEGEND_LETTERS = 62  # that fit the width of a panel, where an entry's symbol takes seven

# Seaborn is imported only where it draws: with SciPy installed it takes longer than most notebooks' figures.
style.use("seaborn-v0_8-whitegrid")
rcParams.update(
    {
        "axes.prop_cycle": f"cycler(color={PALETTE})",
        "axes.titlesize": 11,
        "axes.titleweight": "bold",
        "axes.labelsize": 10,
        "xtick.labelsize": 9,
        "ytick.labelsize": 9,
        "legend.fontsize": 9,
        "grid.color": "#e6e6e6",
        "patch.edgecolor": "white",
        "patch.force_edgecolor": True,
        "font.family": "DejaVu Sans",
        "text.parse_math": False,  # a name with dollar signs stays text
    }
)


def panel(title: str, xlabel: str = "", ylabel: str = "", height_in: float = HEIGHT_IN) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH_IN, height_in), layout="constrained")
    figure.suptitle(title, fontsize=11, fontweight="bold", x=0.01, ha="left")
    axes = figure.subplots()
    axes.set(xlabel=xlabel, ylabel=ylabel)
    return figure, axes


def note_cells(axes: Axes, rows: pd.DataFrame) -> None:
    """Records in the figure's label which cells it draws, so that a page can link to it."""
    if set(Cell._fields) <= set(rows):
        cells = map("/".join, rows[list(Cell._fields)].dropna().drop_duplicates().to_numpy())
        axes.figure.set_label(" ".join([str(axes.figure.get_label()), *cells]))


def legend(figure: Figure, axes: Axes, columns: int = 3) -> None:
    """Below the plot, where it hides no data. It has fewer columns if their labels are too long."""
    handles, labels = axes.get_legend_handles_labels()
    if own := axes.get_legend():
        own.remove()
    if entries := dict(zip(labels, handles, strict=True)):
        widths = sorted((len(label) + 7 for label in entries), reverse=True)
        columns = max(1, sum(total <= LEGEND_LETTERS for total in accumulate(widths[:columns])))
        figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, columnspacing=1
        )


def scaled(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Summary rows of one unit, converted for display."""
    unit, scale = display_unit(rows["unit"].iloc[0], rows["median"].median())
    return rows.assign(**{name: rows[name] / scale for name in ("median", "ci_low", "ci_high", "limit")}), unit


def draw_limit(axes: Axes, limit: float, label: str = PEAK, vertical: bool = False) -> None:
    if not math.isnan(limit):
        (axes.axvline if vertical else axes.axhline)(limit, color=INK, linestyle="--", linewidth=1, label=label)


def plain_numbers(axes: Axes, *names: str) -> None:
    for name in names:
        axis = getattr(axes, f"{name}axis")
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axis.set_minor_formatter(NullFormatter())


def size_axis(axes: Axes) -> None:
    axes.set_xscale("log", base=2)
    axes.locator_params(axis="x", numticks=6)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: show_size(value)))


def curves(axes: Axes, rows: pd.DataFrame, x: str, hue: str, order: Sequence[str] = ()) -> None:
    """A line for each value of `hue`, with the band of its 95% interval. `order` keeps colours alike across figures."""
    note_cells(axes, rows)
    order = list(order or dict.fromkeys(rows[hue]))
    for name, line in rows.sort_values(x).groupby(hue, sort=False):
        i = order.index(name) % len(PALETTE)
        axes.plot(line[x], line["median"], color=PALETTE[i], marker=MARKERS[i], markersize=2.5, linewidth=1, label=name)
        axes.fill_between(line[x], line["ci_low"], line["ci_high"], color=PALETTE[i], alpha=0.2, linewidth=0)


def bars(title: str, rows: pd.DataFrame, y: str, hue: str, quantity: str, order: Iterable[str] = ()) -> Figure:
    """Summary rows of one unit as grouped bars, with their intervals and limit. The values stand in a column on the
    right, where they cover nothing."""
    rows, unit = scaled(rows)
    groups, present = list(dict.fromkeys(rows[y])), list(dict.fromkeys(rows[hue]))
    colours = list(dict.fromkeys([*order, *present]))
    figure, axes = panel(title, f"{quantity} ({unit})", height_in=1.4 + len(groups) * (0.1 + 0.17 * len(present)))
    note_cells(axes, rows)
    thickness = 0.84 / len(present)
    for slot, name in enumerate(present):
        part = rows[rows[hue] == name]
        positions = [groups.index(group) - 0.42 + thickness * (slot + 0.5) for group in part[y]]
        errors = [(part["median"] - part["ci_low"]).fillna(0), (part["ci_high"] - part["median"]).fillna(0)]
        colour = PALETTE[colours.index(name) % len(PALETTE)]
        axes.barh(positions, part["median"], thickness, xerr=errors, color=colour, label=name, ecolor=INK)
        for position, value in zip(positions, part["median"], strict=True):
            axes.text(1.02, position, show_number(value), transform=axes.get_yaxis_transform(), va="center", size=9)
    if rows["limit"].nunique() > 1:
        marks = [groups.index(group) for group in rows[y]]
        axes.scatter(rows["limit"], marks, s=250, marker="|", color=INK, label=PEAK, zorder=4)
    elif (limit := rows["limit"].max()) > FARTHEST_LIMIT * rows["median"].max():
        axes.set_xlabel(f"{quantity} ({unit}); the peak is {show_number(limit)}")
    else:
        draw_limit(axes, limit, vertical=True)
    axes.set_yticks(range(len(groups)), groups)
    axes.set_ylim(len(groups) - 0.5, -0.5)
    axes.set_xlim(0, max(axes.get_xlim()[1], 1.04 * rows[["median", "ci_high"]].max().max()))
    axes.grid(axis="y", visible=False)
    axes.locator_params(axis="x", nbins=5)
    plain_numbers(axes, "x")
    legend(figure, axes, columns=4)
    return figure
