"""What the transfer suite's figures say."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from gpuchar.suite.results import Headline, Run, best, sweep_rows, where
from gpuchar.units import show

DIRECTIONS = {"h2d": "Host to device", "d2h": "Device to host", "both": "Both ways at once"}
PLAIN: dict[str, Any] = {"mode": "engine", "type": "pinned"}


def _at_largest(label: str, run: Run, main: bool = False, **wanted: Any) -> list[Headline]:
    """The largest size, not the luckiest. An imported figure has no size."""
    if (rows := sweep_rows(run, **wanted)).empty:
        return best(label, run, main=main, **wanted)
    return [Headline.of(label, row, rows, main) for row in rows.tail(1).itertuples()]


def _slowest_peers(run: Run) -> Iterator[Headline]:
    """Where NVLink joins only some pairs, the slowest of all is over PCIe, and says nothing of the bridges."""
    rows = where(run.measured, test="peer", metric="bandwidth")
    rows = rows.sort_values("mode").drop_duplicates("variant").sort_values("median")  # by engine, or else by kernel
    joined = rows[rows["limit"].notna()]
    parts = {"Slowest peer": rows} | ({"Slowest NVLink peer": joined} if len(joined) < len(rows) else {})
    for label, part in parts.items():
        for row in part[:1].itertuples():
            yield Headline.of(label, row, main=True)


def headlines(run: Run) -> list[Headline]:
    return [
        *(
            line
            for test, label in DIRECTIONS.items()
            for line in _at_largest(label, run, main=test == "h2d", test=test, metric="bandwidth", **PLAIN)
        ),
        *best("Latency of host memory", run, test="latency", metric="latency"),
        *_slowest_peers(run),
    ]


def describe(run: Run) -> Iterator[str]:
    lines = {line.label: line for line in headlines(run)}
    ways = {"h2d": "to the GPU", "d2h": "to the host"}
    if parts := [f"{lines[DIRECTIONS[t]].with_share} {way}" for t, way in ways.items() if DIRECTIONS[t] in lines]:
        yield f"The largest copies with pinned memory reach {' and '.join(parts)}."


def routes_table(run: Run) -> Iterator[pd.DataFrame]:
    rows = []
    for (test, mode, memory), cell in where(run.measured, test=list(DIRECTIONS)).groupby(
        ["test", "mode", "type"], sort=False
    ):
        wanted: dict[str, Any] = {"test": test, "mode": mode, "type": memory}
        for metric in (name for name in dict.fromkeys(cell["metric"]) if name != "latency"):
            (line,) = _at_largest("", run, metric=metric, **wanted)
            sweep = sweep_rows(run, metric=metric, **wanted)
            half = sweep.loc[sweep["median"] >= line.value / 2, "size_bytes"].min()
            way = DIRECTIONS[test] if metric == "bandwidth" else f"Both ways: the part {metric.replace('_', ' ')}"
            rows.append(
                {
                    "Direction": way,
                    "Copied by": mode,
                    "Host memory": memory,
                    "At the largest size": line.with_share,
                    "Half of that rate from": show(half, "B"),
                }
            )
    yield pd.DataFrame(rows)


def small_copies(run: Run) -> Iterator[str]:
    for test in ("h2d", "d2h"):
        for line in best("", run, test=test, variant="4B", metric="latency", **PLAIN):
            yield f"From {DIRECTIONS[test].lower()}, a copy of 4 bytes with pinned memory takes {line.text}."
    for line in best("", run, test="latency", metric="latency"):
        yield f"In a kernel, one load from host memory takes {line.text}."


def all_cards(run: Run) -> Iterator[str]:
    for metric in ("to_device", "to_host"):
        for line in best("", run, test="all_cards", metric=metric):
            yield f"With all GPUs copying at once, the total {metric.replace('_', ' ')} is {line.with_share}."
