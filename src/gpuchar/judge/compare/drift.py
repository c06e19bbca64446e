"""Which GPUs are drifting: a key figure that has become worse and stays so, or errors that keep coming. And which
have fallen in their last run."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gpuchar.units import show

SERIES = ["card", "name"]
REFERENCE_RUNS = 3
FEWEST_ALIKE = 3  # GPUs whose median step shows what a change of the setup did
COUNTERS = {
    "remapped_rows": "Remapped rows",
    "retired_pages": "Retired pages",
    "lifetime_uncorrected": "Uncorrected ECC errors",
    "lifetime_corrected": "Corrected ECC errors",
    "ecc_uncorrected": "Uncorrected ECC errors since the driver was loaded",
    "ecc_corrected": "Corrected ECC errors since the driver was loaded",
    "pcie_replays": "PCIe replays since the driver was loaded",
}
# In how many of its last two runs a counter must rise. A healthy GPU has a corrected error now and then. PCIe replays
# are normal at a low rate, which the verdict judges.
RISES = dict.fromkeys(("remapped_rows", "retired_pages", "lifetime_uncorrected", "ecc_uncorrected"), 0)
RISES |= dict.fromkeys(("lifetime_corrected", "ecc_corrected"), 2)
SETTLED = pd.Timedelta(days=90)  # a counter that has not risen for so long is no longer drifting
ROWS_AT_ONCE = 150_000


def _levels(figures: pd.DataFrame) -> pd.DataFrame:
    """The logarithm of each figure's speed against its first run, without what changes of the setup did to it.

    A new driver's effect is the median step of the GPUs that made the same change. Where too few did, nobody can tell
    the driver from the GPU, and the whole step is left out.
    """
    figures = figures.assign(setup=figures["setup"] + figures["host"].where(figures["by_host"], ""))
    series = figures.groupby(SERIES, sort=False)
    step = figures["direction"] * np.log(figures["value"] / series["value"].shift()).fillna(0)
    was = series["setup"].shift()
    is_change = was.notna() & (was != figures["setup"])
    alike = [figures["model"], figures["name"], was, figures["setup"]]
    cards = figures["card"].groupby(alike).transform("nunique")
    common = step.groupby(alike).transform("median").where(cards >= FEWEST_ALIKE, step)
    number = series.ngroup()
    return figures.assign(
        level=(step - common.where(is_change, 0)).groupby(number).cumsum(),
        changes=is_change.groupby(number).transform("sum"),
        series=number,
        place=series.cumcount(),
        from_end=series.cumcount(ascending=False),
    )


def _falling(figures: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
    """The last run must exceed the tolerance, and the run before it half of it, so that one bad run accuses no GPU."""
    rows = _levels(figures.drop_duplicates([*SERIES, "time", "value"]))  # a resumed run repeats its figures
    first = (
        rows[(rows["place"] < REFERENCE_RUNS) & (rows["from_end"] > 1)].groupby("series")[["level", "value"]].median()
    )
    last, before = (rows[rows["from_end"] == n].set_index("series").loc[first.index] for n in (0, 1))
    needed = -np.log1p(-last["tolerance"])
    last = last.assign(loss=first["level"] - last["level"], was=first["value"])
    for row in last[(last["loss"] > needed) & (first["level"] - before["level"] > needed / 2)].itertuples():
        yield row.card, row.name, _loss_in_words(row, "the first runs")


def _loss_in_words(row: Any, reference: str) -> str:
    change = np.expm1(-row.loss * row.direction)
    text = f"{row.name} is {abs(change):.1%} {'lower' if change < 0 else 'higher'} than in {reference}"
    if row.changes:
        text += ", after allowing for changes of driver, host or settings"
    return f"{text}: {show(row.value, row.unit)} against {show(row.was, row.unit)}."


def _fallen(figures: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
    """The last run must also be under the median of all earlier ones, so that a lucky run is no reference."""
    rows = _levels(figures.drop_duplicates([*SERIES, "time", "value"]))
    usual = rows[rows["from_end"] > 0].groupby("series")["level"].median()
    last, before = (rows[rows["from_end"] == n].set_index("series").loc[usual.index] for n in (0, 1))
    needed = -np.log1p(-last["tolerance"])
    last = last.assign(loss=before["level"] - last["level"], was=before["value"])
    for row in last[(last["loss"] > needed) & (usual - last["level"] > needed)].itertuples():
        yield row.card, row.name, _loss_in_words(row, "the run before")


def _rising(counters: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
    """Only rises count, because some counters start again with the driver."""
    series = counters.groupby(SERIES, sort=False)
    rise = series["value"].diff().clip(lower=0).fillna(0)
    time = pd.to_datetime(counters["time"], format="ISO8601", utc=True)
    is_recent = time.groupby(series.ngroup()).transform("max") - time <= SETTLED
    rows = counters.assign(rise=rise * is_recent, lately=(rise > 0) & (series.cumcount(ascending=False) < 2))
    totals = rows.groupby(SERIES, sort=False).agg(rise=("rise", "sum"), lately=("lately", "sum"), now=("value", "last"))
    for row in totals[totals["rise"] > 0].itertuples():
        card, name = row.Index
        is_repeated = name.startswith("ecc_") and (card, name.replace("ecc_", "lifetime_")) in totals.index
        if row.lately >= RISES[name] and not is_repeated:
            yield card, name, f"{COUNTERS[name]} rose by {row.rise:,.0f} in recent runs, and are now at {row.now:,.0f}."


def _figures_in_parts(history: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Each with whole figures of all GPUs. A large fleet's would take a gigabyte at once."""
    part = history.groupby("name", sort=False).ngroup() % (1 + len(history) // ROWS_AT_ONCE)
    part = part.where(history["direction"] != 0)
    return (history[part == number] for number in part.dropna().unique())


def drifts(history: pd.DataFrame) -> pd.DataFrame:
    """A row for each drifting GPU and quantity: `card`, `name`, and the evidence as `text`."""
    found = [row for figures in _figures_in_parts(history) for row in _falling(figures)]
    if len(counters := history[history["name"].isin(list(RISES))]):
        found += _rising(counters)
    return pd.DataFrame(found, columns=[*SERIES, "text"]).sort_values("card", kind="stable")


def falls(history: pd.DataFrame) -> pd.DataFrame:
    """As `drifts`, for the key figures that lost more than their tolerance in their last run."""
    found = [row for figures in _figures_in_parts(history) for row in _fallen(figures)]
    return pd.DataFrame(found, columns=[*SERIES, "text"])
