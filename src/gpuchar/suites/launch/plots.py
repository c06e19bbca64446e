"""The launch suite's figures."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from gpuchar.suite import theme
from gpuchar.suite.results import Run, where
from gpuchar.suite.settings import LEVELS
from gpuchar.suites.launch.report import TIMERS, TITLES, rows_of


def costs(run: Run) -> Iterator[Figure]:
    for (test, timer), rows in rows_of(run, metric="latency").groupby(["test", "mode"], sort=False):
        title = f"{TITLES[test]}, timed by {TIMERS[timer]}"
        yield theme.bars(title, rows, "argument", "level", "time per launch", [*LEVELS, "device"])


def tails(run: Run) -> Iterator[Figure]:
    rows = rows_of(run, test="sync")
    drawn = rows if rows["variant"].nunique() <= 4 else where(rows, argument=["0B", "4080B"])
    for timer, samples in where(run.samples, test="sync", variant=list(drawn["variant"])).groupby("mode", sort=False):
        title = f"Slow launches, timed by {TIMERS[timer]}"
        figure, axes = theme.panel(title, "launch and wait (µs)", "share that took longer")
        for variant, launches in samples.groupby("variant", sort=False):
            times = np.sort(launches["value"].to_numpy()) * 1e6
            axes.loglog(times, np.arange(len(times), 0, -1) / len(times), drawstyle="steps-pre", label=variant)
        theme.plain_numbers(axes, "x", "y")
        theme.legend(figure, axes, columns=2)
        yield figure
