"""Dated measurements: summary rows with the `card` that gave them, and when they were `measured`.

Measurements only accumulate. So earlier.csv keeps those that a host's run has not made again.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from gpuchar.analysis.metrics import is_together
from gpuchar.analysis.summary import CELL_COLUMNS, COLUMNS, NUMBER_COLUMNS, typed, write_summary
from gpuchar.errors import GpucharError
from gpuchar.store.manifest import Device

POINT = CELL_COLUMNS[2:]
DATED_COLUMNS = [*COLUMNS, "card", "measured"]
ALL_CARDS = ""


@cache
def _no_rows() -> pd.DataFrame:
    return typed(pd.DataFrame()).assign(card="", measured="")


def read_earlier(path: Path) -> pd.DataFrame:
    if not path.exists():
        return _no_rows()
    try:
        blank_is_missing = {name: [""] for name in NUMBER_COLUMNS}
        rows = pd.read_csv(path, dtype=str, keep_default_na=False, na_values=blank_is_missing)[DATED_COLUMNS]
        pd.to_datetime(rows["measured"].replace("", "no date"), format="ISO8601")
        return typed(rows).assign(card=rows["card"], measured=rows["measured"])
    except (ValueError, KeyError, TypeError) as error:
        raise GpucharError(f"{path} is damaged: {error}") from None


def write_earlier(path: Path, rows: pd.DataFrame) -> None:
    if rows.empty:
        path.unlink(missing_ok=True)
    else:
        write_summary(path, rows.sort_values(CELL_COLUMNS, kind="stable")[DATED_COLUMNS])


def owners(rows: pd.DataFrame) -> pd.Series:
    """Each row's GPU, or ALL_CARDS for a cell that a host measures once, under whichever GPU is its first."""
    cell = [rows[name] for name in ("card", *POINT)]
    is_shared = is_together(rows).groupby(cell).transform("any") | (rows["paced_by"] == "host").groupby(cell).transform(
        "all"
    )
    return rows["card"].mask(is_shared, ALL_CARDS)


def latest(tables: Iterable[pd.DataFrame], devices: Sequence[Device]) -> pd.DataFrame:
    """Each cell's latest measurement on each of these devices, under their present names. Of equal dates, the last
    table wins. `source` is the number of a row's table."""
    rows = pd.concat([table.assign(source=number) for number, table in enumerate(tables)], ignore_index=True)
    names = {device.card: device.name for device in devices}
    if (rows := rows[rows["card"].isin(list(names))]).empty:
        return rows
    in_order = rows.assign(owner=owners(rows)).sort_values(["measured", "source"], kind="stable")
    last = in_order.groupby(["owner", *POINT])[["measured", "source"]].transform("last")
    rows = rows[(in_order[["measured", "source"]] == last).all(axis="columns").sort_index()]
    return rows.assign(host=devices[0].host, device=rows["card"].map(names))
