"""The collective suite's figures."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from gpuchar.suite import theme
from gpuchar.suite.results import Run
from gpuchar.suites.collective.report import sweeps


def _by_size(rows: pd.DataFrame, metric: str) -> Figure:
    rows, unit = theme.scaled(rows)
    quantity = metric.replace("_", " ")
    figure, axes = theme.panel(f"{quantity.capitalize()} by size", "size of the array", f"{quantity} ({unit})")
    theme.curves(axes, rows, "size_bytes", "name", list(rows.sort_index()["name"].unique()))
    theme.draw_limit(axes, rows["limit"].median(), "NVLink limit")
    if metric == "latency":
        axes.set_yscale("log")
        theme.plain_numbers(axes, "y")
    else:
        axes.set_ylim(bottom=0)
    theme.size_axis(axes)
    theme.legend(figure, axes, columns=3 if rows["name"].str.len().max() < 16 else 2)
    return figure


def _for_each_mode(run: Run, *metrics: str) -> Iterator[Figure]:
    """Imported results may also be in place."""
    for metric in metrics:
        for _, rows in sweeps(run, metric).groupby("mode", observed=True):
            yield _by_size(rows, metric)


def bandwidths(run: Run) -> Iterator[Figure]:
    return _for_each_mode(run, "bus_bandwidth", "algorithm_bandwidth")


def latencies(run: Run) -> Iterator[Figure]:
    return _for_each_mode(run, "latency")
