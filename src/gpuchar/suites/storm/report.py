"""What the storm's figures say."""

import json
from collections.abc import Iterator

import pandas as pd

from gpuchar.suite.results import Headline, Run, best, where
from gpuchar.suites.storm import BARE
from gpuchar.suites.storm.phases import PHASES
from gpuchar.units import show, show_number


def phase_rows(run: Run, quantity: str) -> pd.DataFrame:
    """`quantity` is rate or iteration."""
    names = {quantity: "all"} | {f"phase{phase.number}_{quantity}": f"phase {phase.number}" for phase in PHASES}
    rows = where(run.measured, metric=list(names))
    return rows.assign(phase=rows["metric"].map(names))


def slowdowns(run: Run) -> pd.DataFrame:
    """By wrapper (the column `test`) and phase."""
    rows = phase_rows(run, "rate")
    bare = where(rows, variant=BARE)[["test", "phase", "median"]]
    both = where(rows, variant="wrapped").merge(bare, on=["test", "phase"], suffixes=("", "_bare"))
    nothing = dict.fromkeys(("ci_low", "ci_high", "limit"), float("nan"))
    return both.assign(median=both["median_bare"] / both["median"], unit="×", **nothing)


def headlines(run: Run) -> list[Headline]:
    return best("Launch storm", run, test=BARE, variant="native", metric="rate")


def describe(run: Run) -> Iterator[str]:
    rates = where(run.measured, test=BARE, metric="rate")
    callers = {"native": "from compiled code", "cupy": "through CuPy"}
    if parts := [f"{show(row.median, row.unit)} {callers[row.variant]}" for row in rates.itertuples()]:
        yield f"Over all phases, the launch rate is {' and '.join(parts)}."
    for row in where(slowdowns(run), phase="all").itertuples():
        yield f"Under {row.test}, the storm takes {show_number(row.median)} times as long."


def phase_table(run: Run) -> Iterator[pd.DataFrame]:
    scales = where(run.facts, name="scale")["text"]
    if scales.empty:
        return
    scale, iterations = float(scales.iloc[0]), where(phase_rows(run, "iteration"), test=BARE)
    yield pd.DataFrame(
        {"phase": p.number, "iterations": f"{p.iterations(scale):,}", "launches": f"{p.launches(scale):,}"}
        | {
            f"iteration, {r.variant}": show(r.median, "s")
            for r in where(iterations, phase=f"phase {p.number}").itertuples()
        }
        for p in PHASES
    )


def wrappers(run: Run) -> Iterator[str | pd.DataFrame]:
    counts = {row.test: json.loads(row.text) for row in where(run.facts, name="calls").itertuples()}
    if not any(counts.values()):
        yield "No wrapper ran. To add one, set for example storm.wrappers: {nsys: [nsys, profile]}."
        return
    yield where(run.facts, name="command")[["test", "text"]].set_axis(["wrapper", "command"], axis=1)
    yield (
        "A trace should contain exactly these calls, in addition to those that create the context, the kernels and"
        " the buffers. They include the checks, and the untimed pass that counts phase 1's launches."
    )
    calls = next(filter(None, counts.values()))  # the same under every wrapper
    yield pd.DataFrame({"call": name, "count": f"{made:,}"} for name, made in calls.items())
