"""A known-good run, whose key figures other GPUs must reach. One that could judge nothing is refused."""

import math
from collections import defaultdict
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from gpuchar.analysis.run import Run
from gpuchar.analysis.summary import read_compact_summary, summary_text
from gpuchar.config.model import Config
from gpuchar.errors import GpucharError
from gpuchar.judge.runs import open_run_or_reference
from gpuchar.judge.speed.key_rows import key_rows, key_rows_of
from gpuchar.judge.speed.others import against_baseline
from gpuchar.store.manifest import Device
from gpuchar.suite.results import where
from gpuchar.units import first_few

BASELINE_CARDS = 1000  # of each model


def _good_rows(path: str | PathLike[str]) -> pd.DataFrame:
    """Of a very large fleet, an even sample of each model's hosts."""
    run, hosts = open_run_or_reference(path), defaultdict(list)
    for device in run.devices:
        hosts[device.model].append(device.host)
    sample = [host for of in hosts.values() for host in [*dict.fromkeys(of)][:: math.ceil(len(of) / BASELINE_CARDS)]]
    return run.rows(host=sample)


def baseline_rows(path: str, given_in: str, devices: Sequence[Device] = ()) -> pd.DataFrame:
    """A good run's figures, without its hosts' names. `path` is its folder, or a baseline.csv. It must have the model
    of one of the `devices`."""
    if not path.strip():
        raise GpucharError(f"{given_in} is empty; give the folder of a good run, or leave it out")
    try:
        rows = where(read_compact_summary(Path(path)) if Path(path).is_file() else _good_rows(path), status="ok")
    except (GpucharError, OSError) as error:
        raise GpucharError(f"{given_in}: {error}") from None
    if rows.empty:
        raise GpucharError(f"{given_in}: {path} has no figures")
    if devices and not rows["model"].isin([device.model for device in devices]).any():
        raise GpucharError(f"{given_in}: {path} has no GPU of this run's model, only {rows['model'].iloc[0]}")
    numbers, hosts = pd.factorize(rows["host"])
    return rows.assign(host=pd.Categorical.from_codes(numbers, [f"baseline{n}" for n in range(len(hosts))]))


def _shares_nothing(given_in: str, path: str, keys: pd.DataFrame) -> GpucharError:
    has = f"its key figures are {first_few(list(keys['figure'].unique()))}" if len(keys) else "it has no key figure"
    return GpucharError(
        f"{given_in}: {path} shares no key figure with this run, so it would judge nothing ({has})."
        " Give a run of the same tests and the same version of gpuchar"
    )


def given_baseline(path: str | None, run: Run) -> pd.DataFrame | None:
    """That of the option --baseline."""
    if path is None:
        return None
    rows = baseline_rows(path, "--baseline", run.devices)
    own, keys = key_rows_of(run, with_spares=True), key_rows(rows, with_spares=True)
    # A run whose cells all failed has a verdict of its own, which bad input must not take the place of.
    if against_baseline(own, keys).empty and (run.cell_counts["status"] == "ok").any():
        raise _shares_nothing("--baseline", path, keys)
    return rows


def baseline_of(config: Config, devices: Sequence[Device] = ()) -> str | None:
    """As the text of baseline.csv. A fleet's `devices` are not known before its nodes are measured."""
    if not (path := config.health.baseline):
        return None
    rows = baseline_rows(path, "health.baseline", [device for device in devices if not device.error])
    keys, suites = key_rows(rows, with_spares=True), [config.known[name] for name in config.suites]
    planned = {(s.name, *point, s.method) for s in suites for point in s.points(config.section(s.name))}
    if planned.isdisjoint(keys[["suite", "test", "mode", "type", "method"]].itertuples(index=False, name=None)):
        raise _shares_nothing("health.baseline", path, keys)
    return summary_text(rows)
