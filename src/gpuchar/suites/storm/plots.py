"""The storm's figures."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from gpuchar.suite import theme
from gpuchar.suite.results import Run, where
from gpuchar.suite.settings import LEVELS
from gpuchar.suites.storm import BARE
from gpuchar.suites.storm.report import phase_rows, slowdowns


def phases(run: Run) -> Iterator[Figure]:
    for quantity, title, label in (("rate", "Launches per second", "launches"), ("iteration", "One iteration", "time")):
        if not (rows := where(phase_rows(run, quantity), test=BARE)).empty:
            yield theme.bars(title, rows, "phase", "variant", label, LEVELS)


def slowdown(run: Run) -> Iterator[Figure]:
    if not (rows := slowdowns(run)).empty:
        yield theme.bars("Slowdown under each wrapper", rows, "phase", "test", "time relative to no wrapper")
