"""Each GPU's history: its key figures and error counters over many runs, followed by UUID.

The history is one table, with a row for each GPU, run and quantity. `drift.py` judges it.
"""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from gpuchar.analysis import metrics
from gpuchar.analysis.run import Run
from gpuchar.analysis.summary import NUMBER_COLUMNS, TEXT_COLUMNS
from gpuchar.analysis.tables import grouped
from gpuchar.errors import GpucharError
from gpuchar.judge.speed.key_rows import key_figures, key_rows, key_rows_of
from gpuchar.store.counters import read_counters
from gpuchar.store.figures import WORK_PER_CYCLE
from gpuchar.store.findings import read_findings
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import Manifest, read_manifest
from gpuchar.store.upgrade import upgraded_summary

OF_VISIT = ["card", "serial", "model", "time", "host", "device", "driver", "findings"]
COLUMNS = [*OF_VISIT, "visit", "name", "value", "unit", "setup", "by_host", "direction", "tolerance"]
"""A `visit` is one GPU in one run, and has the same name wherever that run is stored. `name` is a key figure, whose
`direction` is 1 where higher is better and else -1, or a counter, which has 0. `setup` is a digest of the driver and
the settings, which can change a figure, as its host can if it is `by_host`."""
EARLIER_NAMES = {
    "STREAM triad": "STREAM triad in fp64",
    "bf16 matrix product": "Matrix product in bf16 (rate)",
    "Host to device": "Pinned copy to the device",
    "Device to host": "Pinned copy to the host",
    **{f"{name} multiply-add": f"Multiply-adds in {name} (rate)" for name in ("fp64", "fp32")},
    **{f"{name} tensor cores": f"Tensor cores in {name} (rate)" for name in ("bf16", "fp16")},
}
SEEN = "seen"  # a row that every visit has, also one in which nothing could be measured
RUNS_AT_ONCE = 100
Hosts = dict[str, tuple[RunFolder, Manifest]]
"""Runs of one host each, by the name that the summary's column `host` has for them."""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _visits(hosts: Hosts) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each GPU that has an identity, and one for each of its counters."""
    visits, counters = [], []
    shaping = sorted({(suite, name) for suite, key in key_figures() if suite for name in key.settings})
    for key, (folder, manifest) in hosts.items():
        stored = read_findings(folder.findings) if folder.findings.exists() else []
        settings = [(manifest.config.get(section) or {}).get(name) for section, name in shaping]
        counts, time = read_counters(folder, manifest), manifest.started.isoformat(timespec="seconds")
        for d in (device for device in manifest.devices if device.identity):
            codes = dict.fromkeys(f.code for f in stored if f.counts and f.device in ("", d.name))
            setup = _digest(str([d.driver, d.firmware, d.power_limit_w, d.ecc_enabled, settings]))
            known = (d.identity, d.serial or "", d.model, time, d.host, d.name, d.driver or "", ", ".join(codes))
            visits.append((key, setup, *known))
            counters += [(key, d.name, *item) for item in ({SEEN: 1} | counts.get(d.name, {})).items()]
    return (
        pd.DataFrame(visits, columns=["key", "setup", *OF_VISIT], dtype=str),
        pd.DataFrame(counters, columns=["key", "device", "name", "value"]).astype({"key": str, "device": str}),
    )


def _figures(keys: pd.DataFrame) -> pd.DataFrame:
    """Of `key_rows`, one row for each GPU and key figure: the first, where it was measured in several modes."""

    def words(row: Any) -> tuple[str, str]:
        name = row.figure[0].upper() + row.figure[1:]
        # Which size of a sweep is the best or the median changes by chance, and is no change of the setup.
        variant = row.variant if row.take == "each" else ""
        is_rate = row.is_per_cycle and row.metric != WORK_PER_CYCLE
        return f"{name} (rate)" if is_rate else name, f"{row.mode} {row.type} {variant} {int(row.method)}"

    rows = keys.drop_duplicates(["host", "device", "figure", "metric"])
    kind = grouped(rows, ["kind", "method"]).ngroup()
    names = pd.DataFrame(map(words, rows[~kind.duplicated()].itertuples()), columns=["name", "measured_as"], dtype=str)
    return (
        names.take(kind)
        .set_axis(rows.index)
        .assign(
            key=rows["host"].astype(str),
            device=rows["device"].astype(str),
            unit=rows["unit"].astype(str),
            tolerance=rows["own_tolerance"],
            value=[float(f"{value:.6g}") for value in rows["value"]],
            median=[float(f"{median:.8g}") for median in rows["median"]],  # as summary.csv has it
            by_host=rows["paced_by"].isin(["link", "host"]),
            direction=metrics.direction(rows),
        )
    )


def _history(hosts: Hosts, keys: pd.DataFrame) -> pd.DataFrame:
    visits, counters = _visits(hosts)
    counters = counters.assign(
        median=counters["value"], unit="", measured_as="", by_host=False, direction=0, tolerance=0
    )
    rows = pd.concat([counters, _figures(keys)])
    kinds = {"value": float, "median": float, "by_host": bool, "direction": np.int8, "tolerance": float}
    table = visits.merge(rows.astype(kinds), on=["key", "device"])
    setups = table["setup"] + table["measured_as"].astype(str)
    values = pd.util.hash_pandas_object(table[["card", "time", "name", "median"]], index=False)
    visit = (values // 2**20).astype("int64").groupby([table["key"], table["device"]]).transform("sum")
    digests = {text: _digest(text) for text in setups.unique()}
    return table.assign(setup=setups.map(digests), visit=visit.astype(str))[COLUMNS]


def _merged_summary(key: str, path: Path) -> pa.Table:
    """Of a summary that merge has written. Arrow takes a tenth of the time of a run's own reader."""
    types = dict.fromkeys(TEXT_COLUMNS, pa.string()) | dict.fromkeys(NUMBER_COLUMNS, pa.float64())
    try:
        table = csv.read_csv(
            path,
            parse_options=csv.ParseOptions(newlines_in_values=True),
            convert_options=csv.ConvertOptions(column_types=types),
        )
        return table.drop_columns("host").append_column("host", pa.repeat(key, len(table)))
    except (pa.ArrowInvalid, KeyError) as error:
        raise GpucharError(f"{path} is damaged: {error}") from None


def _of_own_summaries(runs: Iterable[RunFolder]) -> Iterator[pd.DataFrame]:
    folders = iter(runs)
    while hosts := {str(f.path): (f, read_manifest(f.manifest)) for f in islice(folders, RUNS_AT_ONCE)}:
        parts = [_merged_summary(key, folder.summary) for key, (folder, _) in hosts.items()]
        rows = pa.concat_tables(parts, promote_options="permissive").to_pandas(strings_to_categorical=True)
        yield _history(hosts, key_rows(upgraded_summary(rows)))


def _hosts(run: Run) -> Hosts:
    if not run.manifest.nodes:
        return {device.host: (run.folder, run.manifest) for device in run.devices[:1]}
    folders = {node.name: run.folder.node(node.name) for node in run.manifest.nodes if node.state != "missing"}
    return {
        host: (folder, read_manifest(folder.manifest).model_copy(update={"cells": ()}))
        for host, folder in folders.items()
        if folder.manifest.exists()
    }


def _upgraded(table: pd.DataFrame) -> pd.DataFrame:
    """Earlier releases followed only rates. A figure's limit was 2%, or `least_loss`, or 4.5 standard deviations of the
    difference of two runs, whichever was largest."""
    limit = np.maximum(table["least_loss"].clip(lower=0.02), -np.expm1(-4.5 * np.sqrt(2) * table["noise"]))
    is_figure = table["unit"] != ""
    names = table["name"].replace(EARLIER_NAMES)
    return table.assign(name=names, direction=is_figure.astype(np.int8), tolerance=limit.where(is_figure, 0))


def read_history(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_parquet(path)
        return (table if "tolerance" in table else _upgraded(table))[COLUMNS]
    except (pa.ArrowException, KeyError) as error:
        raise GpucharError(f"{path} is damaged: {error}") from None


def joined(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """By GPU and then by time, with each visit once."""
    table = pd.concat([table for table in tables if len(table)] or [pd.DataFrame(columns=COLUMNS)], ignore_index=True)
    table = table.drop_duplicates(["card", "visit", "name"])
    return table.sort_values(["card", "time"], kind="stable", ignore_index=True)


def history_of(run: Run) -> pd.DataFrame:
    """Of one run, with the earlier runs of a merged fleet. Imported figures belong to no known GPU."""
    if run.folder.card_history.exists():
        return read_history(run.folder.card_history)
    if run.manifest.imported_from:
        return joined([])
    hosts = _hosts(run)
    # For these hosts, a fleet's summary has earlier figures too, which are not of this visit.
    mixed = [host for host, (folder, _) in hosts.items() if folder != run.folder and folder.earlier.exists()]
    folders = [*run.folder.earlier_runs(), *(hosts.pop(host)[0] for host in mixed)]
    return joined([*_of_own_summaries(folders), _history(hosts, key_rows_of(run))])


def seen_again(history: pd.DataFrame) -> pd.DataFrame:
    """The rows of the GPUs that have more than one run."""
    return history[history.groupby("card")["visit"].transform("nunique") > 1]
