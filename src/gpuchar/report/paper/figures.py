"""Every plot of the pages as PDF and SVG, with the CSV of its points."""

import inspect
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text

from gpuchar.analysis.run import Run
from gpuchar.config.registry import part_of
from gpuchar.report import any_suite
from gpuchar.report.export import csv_text
from gpuchar.report.paper.points import points_of
from gpuchar.suite import theme

COLUMN_IN = 3.33  # ACM's column, which is a little narrower than IEEE's
PANELS_IN_A_ROW, MARGIN, GAP_IN = 2, 0.04, 0.12
TEXT_PT, POINTS_AN_INCH = 7, 72
LAYOUT_DPI = 300  # at a low one, letters are rounded to whole pixels and long labels get too little room
STYLE: dict[Any, Any] = {
    "pdf.fonttype": 42,  # TrueType: publishers refuse the default, Type 3
    "image.interpolation": "none",
    "svg.fonttype": "none",
    "svg.hashsalt": "gpuchar",  # so that the same run gives the same bytes
    **dict.fromkeys(["font.size", "legend.fontsize", "xtick.labelsize", "ytick.labelsize"], TEXT_PT),
}
UNDATED: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def _plots(run: Run) -> Iterator[Figure]:
    """Of one suite: what each public function of its module `plots` makes of a run."""
    sources: list[Callable[[Run], Iterable[object]]] = [any_suite.figures, any_suite.on_the_roofline]
    if module := part_of(run.suites[0], "plots"):
        own = (each for each in vars(module).values() if inspect.isfunction(each) and inspect.getmodule(each) is module)
        sources = [each for each in own if list(inspect.signature(each).parameters) == ["run"]]
    for source in (source for source in dict.fromkeys(sources) if not source.__name__.startswith("_")):
        yield from (block for block in source(run) if isinstance(block, Figure))


def _named_plots(run: Run) -> dict[str, Figure]:
    """A drawing without points is no plot."""
    found: dict[str, Figure] = {}
    for suite in run.measured["suite"].unique():
        for figure in (figure for figure in _plots(run.of_suite(suite)) if len(points_of(figure.axes[0]))):
            name = "-".join(re.findall("[a-z0-9]+", f"{suite} {figure.get_suptitle()}".lower()))[:100]
            while name in found:
                name += "-more"
            found[name] = figure
    return found


def _share_limits(panels: list[Figure]) -> None:
    """Panels in the same units get the same ranges, so that the eye can compare them."""
    plots = [panel.axes[0] for panel in panels]
    if len({(axes.get_xlabel(), axes.get_ylabel()) for axes in plots}) == 1 and not plots[0].images:
        for axis in ("x", "y"):
            ranges = {getattr(axes, f"get_{axis}bound")() for axes in plots}
            low, high = min(map(min, ranges)), max(map(max, ranges))
            if len(ranges) > 1 and low > 0 and getattr(plots[0], f"get_{axis}scale")() == "linear":
                low -= MARGIN * (high - low)  # a narrow range's own margin is too small for the shared one
            for axes in plots:
                getattr(axes, f"set_{axis}bound")(low, high)


def _side_by_side(panels: Mapping[str, Figure], with_names: bool) -> Figure:
    """Each panel is laid out as a figure of its own, and then moved to its place on one sheet."""
    height_in = max(panel.get_figheight() for panel in panels.values()) * COLUMN_IN / theme.WIDTH_IN + 0.15 * with_names
    columns, rows = min(len(panels), PANELS_IN_A_ROW), -(-len(panels) // PANELS_IN_A_ROW)
    sheet = Figure((columns * COLUMN_IN, rows * height_in), dpi=POINTS_AN_INCH)
    _share_limits(list(panels.values()))
    for place, (name, panel) in enumerate(panels.items()):
        panel.suptitle(panel.get_suptitle() + f"\n{name}" * with_names, fontweight="bold", x=0.01, ha="left")
        for artist in panel.findobj():
            if isinstance(artist, Text):
                artist.set_fontsize(TEXT_PT)
            elif artist.get_rasterized():
                artist.set_rasterized(False)
        panel.set(dpi=LAYOUT_DPI, size_inches=(COLUMN_IN - GAP_IN if columns > 1 else COLUMN_IN, height_in))
        panel.draw_without_rendering()
        panel.set(layout_engine="none", dpi=POINTS_AN_INCH)
        corner = np.array([place % columns * COLUMN_IN, (rows - 1 - place // columns) * height_in])
        panel.bbox_inches.set_points(panel.bbox_inches.get_points() + corner)
        sheet.artists.append(panel)
    return sheet


def figures(gpus: Mapping[str, Run]) -> Iterator[tuple[str, str | bytes]]:
    """The files, by name. Each run has one device."""
    plots: dict[str, dict[str, Figure]] = defaultdict(dict)
    with rc_context(STYLE):
        for gpu, run in gpus.items():
            for name, figure in _named_plots(run).items():
                plots[name][gpu] = figure
        for name in list(plots):
            panels = plots.pop(name)  # a drawn figure holds on to its pixels
            points = pd.concat({gpu: points_of(panel.axes[0]) for gpu, panel in panels.items()}, names=["gpu"])
            yield f"figures/{name}.csv", csv_text(points.reset_index("gpu"))
            sheet = _side_by_side(panels, with_names=len(gpus) > 1)
            for form, metadata in UNDATED.items():
                sheet.savefig(file := io.BytesIO(), format=form, metadata=metadata)
                yield f"figures/{name}.{form}", file.getvalue()
