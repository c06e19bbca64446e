"""With the noise measured, does `gpuchar compare` pass an unchanged GPU, and which slowdowns does it catch?

usage: python benchmarks/measured_noise.py RUN RUN [RUN ...]

Measure the runs first, one after another on one GPU that nothing else uses:

    for name in a b c; do
        gpuchar run results/$name/summary.csv --config run=$name suites=launch,transfer,graph sampling.processes=3
    done

This script needs no GPU. It compares each run with each other one, as they are and with a slowdown planted in a copy of
the later run's samples. A slowdown of 15% multiplies times by 1.15 and divides rates by 1.15. The exit code is 1 if
unchanged runs give a regression, or if a target is missed in any comparison.
"""

import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import pandas as pd

from gpuchar.analysis import metrics
from gpuchar.analysis.summary import summary_rows, typed, write_summary
from gpuchar.judge.compare.comparison import Comparison, load_history
from gpuchar.judge.compare.selection import CELL, selected
from gpuchar.judge.runs import JudgedRun, open_run
from gpuchar.store.cells import Cell, Record
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import write_manifest

# Each is of another suite. Suites do not affect each other's verdicts, so one copy of a run holds all the slowdowns.
KINDS = {"launches": "launch", "pinned transfers": "transfer/*/*/pinned", "graphs": "graph"}
TARGETS = {"launches": 15, "pinned transfers": 10}
PERCENTS = (*range(2, 21), 25, 30, 35, 40, 50, 60, 75, 100, 150, 200)
SHOWN_PERCENTS = (10, 15, 25, 50)
ALL, ONE_CELL, ONE_FIGURE = "all", "one cell", "one figure"


def slowed(cell: Cell, record: Record, factor: float) -> Record:
    factors = {"lower": factor, "higher": 1 / factor, "neither": 1}
    figures = record.figures
    samples = {
        variant: [each._replace(value=each.value * factors[figures[variant, each.metric].better]) for each in taken]
        for variant, taken in record.samples.items()
    }
    return replace(record, samples=samples)


def store_copy(run: JudgedRun, percent: int, target: Path) -> Path:
    chosen = selected(pd.DataFrame(list(run.records)), list(KINDS.values())).index
    rows = []
    for number, (cell, record) in enumerate(run.records.items()):
        factor = 1 + percent / 100 * (number in chosen)
        first, *repeats = (slowed(cell, each, factor) for each in (record, *run.repeats.get(cell, [])))
        rows += summary_rows(cell, run.manifest.device(cell.device), first, repeats)
    write_manifest(RunFolder(target).manifest, run.manifest)
    write_summary(RunFolder(target).summary, typed(pd.DataFrame(rows)))
    return target


def outcomes(comparison: Comparison, pattern: str) -> Iterator[tuple[str, list[bool]]]:
    """Whether the slowdown is caught in all cells together, in each cell, and in each figure but the tails.
    A cell's or a figure's verdict does not depend on the others' medians, so it is the same where it alone is slow."""
    figures, families = selected(comparison.figures, [pattern]), comparison.slower_families
    if figures.empty:
        return
    is_worse = figures["verdict"] == "worse"
    by_cell = is_worse.groupby([figures[column] for column in CELL]).any()
    yield ALL, [bool(by_cell.any() or families["suite"].isin(figures["suite"]).any())]
    yield ONE_CELL, list(by_cell)
    yield ONE_FIGURE, list(is_worse[~figures["metric"].str.contains("_p99")])


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows]) + "\n"


def noise_table(runs: Sequence[JudgedRun], unchanged: Sequence[Comparison]) -> str:
    summaries = metrics.judged(pd.concat([run.summary for run in runs], ignore_index=True))
    changes, rows = pd.concat([step.figures for step in unchanged], ignore_index=True), []
    for kind, pattern in KINDS.items():
        if not (moved := selected(changes, [pattern]).query("~metric.str.contains('_p99')")).empty:
            spread = selected(summaries, [pattern]).query("~metric.str.contains('_p99')")["process_spread"]
            gap = moved["ratio"].combine(1 / moved["ratio"], max) - 1
            rows.append([kind, *(f"{share:.1%}" for share in (spread.median(), gap.median(), gap.max()))])
    return table(["figures", "median spread between processes", "median gap between runs", "largest gap"], rows)


def power_table(caught: dict[tuple[str, str], dict[int, list[bool]]]) -> str:
    def smallest(by_percent: dict[int, list[bool]], share: float) -> str:
        enough = (f"{percent}%" for percent, found in by_percent.items() if statistics.mean(found) >= share)
        return next(enough, f"over {PERCENTS[-1]}%")

    rows = [
        [f"{kind}: {extent}", smallest(by_percent, 0.5), smallest(by_percent, 1)]
        + [f"{sum(by_percent[percent]):,} of {len(by_percent[percent]):,}" for percent in SHOWN_PERCENTS]
        for (kind, extent), by_percent in caught.items()
    ]
    shown = (f"caught at {percent}%" for percent in SHOWN_PERCENTS)
    return table(["slowed", "smallest caught half of the time", "smallest always caught", *shown], rows)


def main(*folders: str) -> int:
    runs = list(map(open_run, folders))
    if lacking := [run.name for run in runs if not run.repeats]:
        raise SystemExit(f"{lacking[0]} has no raw files of several processes. {__doc__}")
    caught: dict[tuple[str, str], dict[int, list[bool]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as scratch:
        copies = [store_copy(run, 0, Path(scratch, str(number), run.name)) for number, run in enumerate(runs)]
        unchanged = [load_history(pair).overall for pair in permutations(copies, 2)]
        for percent in PERCENTS:
            for run, copy in zip(runs, copies, strict=True):
                planted = store_copy(run, percent, Path(scratch, "planted"))
                for comparison in (load_history([before, planted]).overall for before in copies if before != copy):
                    for kind, pattern in KINDS.items():
                        for extent, found in outcomes(comparison, pattern):
                            caught[kind, extent][percent] += found
    print(noise_table(runs, unchanged), power_table(caught), sep="\n")
    alarms = [f"{step.before} to {step.after}" for step in unchanged if step.regressed]
    print(f"Regressions in {len(unchanged)} comparisons of unchanged runs: {', '.join(alarms) or 'none'}")
    missed = [kind for kind, percent in TARGETS.items() if not all(caught[kind, ALL][percent] or [False])]
    for kind, percent in TARGETS.items():
        print(f"{percent}% on {kind} is caught in every comparison: {'NO' if kind in missed else 'yes'}")
    return 1 if alarms or missed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[2:] else __doc__)
