"""What the collective suite's figures say. Imported cells may have other tests and types, and lack our facts."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from gpuchar.suite import ALL
from gpuchar.suite.results import ROW_KEY, Headline, Run, axis, sweep_rows, where
from gpuchar.units import show, show_size

NAMES = {"all_to_all": "All-to-all", "send_receive": "Send/receive"}
FACTS = {"transport": "Transport", "nccl_version": "NCCL version", "nccl_settings": "NCCL variables"}


def sweeps(run: Run, metric: str) -> pd.DataFrame:
    """With the column `name`, which says whatever tells one sweep of sizes from the others."""
    rows = sweep_rows(run, metric=metric)
    name = rows["test"].astype(str).map(lambda test: NAMES.get(test, test.replace("_", "-").capitalize()))
    for detail in (rows["mode"], rows["type"], axis(rows, "cards").map("{} GPUs".format)):
        if detail.nunique() > 1:
            name += detail.astype(str).map(lambda word: "" if word == ALL else f" ({word.replace('_', ' ')})")
    return rows.assign(name=name)


def _at_one_end(run: Run, metric: str, end: int) -> dict[str, tuple[Headline, str]]:
    """By sweep: the figure at its smallest size (0) or its largest (-1), and that size."""
    found: dict[str, tuple[Headline, str]] = {}
    for name, rows in sweeps(run, metric).sort_index().groupby("name", sort=False):
        row = [*rows.sort_values("size_bytes", kind="stable").itertuples()][end]
        is_main = not found and metric == "bus_bandwidth"
        found[name] = Headline.of(f"{name} {metric.replace('_', ' ')}", row, main=is_main), show_size(row.size_bytes)
    return found


def headlines(run: Run) -> list[Headline]:
    latencies = [
        replace(line, label=f"{line.label} at {size}") for line, size in _at_one_end(run, "latency", 0).values()
    ]
    return [*(line for line, _ in _at_one_end(run, "bus_bandwidth", -1).values()), *latencies[:1]]


def describe(run: Run) -> Iterator[str]:
    for name, (line, size) in [*_at_one_end(run, "bus_bandwidth", -1).items()][:1]:
        cards = axis(where(run.measured, variant=line.rows[0][ROW_KEY.index("variant")]), "cards").iloc[0]
        yield f"{name} of {size} over {cards} GPUs together reaches a bus bandwidth of {line.with_share}."


def table(run: Run) -> Iterator[pd.DataFrame]:
    bus, algorithm = (_at_one_end(run, f"{kind}_bandwidth", -1) for kind in ("bus", "algorithm"))
    latency, rates, rows = _at_one_end(run, "latency", 0), sweeps(run, "bus_bandwidth"), []
    for name, (line, size) in bus.items():
        half = rates.loc[(rates["name"] == name) & (rates["median"] >= line.value / 2), "size_bytes"].min()
        rows.append(
            {
                "collective": name,
                "largest size": size,
                "bus bandwidth": line.with_share,
                "algorithm bandwidth": algorithm[name][0].text,
                "size for half the bandwidth": show(half, "B"),
                "latency": f"{latency[name][0].text} for {latency[name][1]}",
            }
        )
    yield pd.DataFrame(rows)


def setup(run: Run) -> Iterator[str]:
    for fact, label in FACTS.items():
        words = sorted({word for record in run.records.values() for word in record.fact(fact).split()})
        yield f"{label}: {', '.join(words) or 'none recorded'}."
