"""A synthetic fleet: how well its slow GPUs are named, and how long planning takes.

usage: python benchmarks/synthetic_fleet.py [CARDS [SEEDS [RUN]]]

Each GPU repeats the rows of RUN (results/reference-h100). Each figure is moved by its samples' own noise, from the
width of the real row's interval, and by a spread between GPUs with heavy tails (Student's t, 8 degrees of freedom).
SPREADS has that spread for each kind of figure; it is about what the real H100s of git's history show.
One GPU in a hundred is planted 5% slow: half in one of the memory's read, write and copy, and half in all three.

Planning is a dry run against a stand-in for sinfo. benchmarks/scale.py measures what the commands cost on such a fleet.
"""

import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gpuchar.analysis import metrics
from gpuchar.analysis.summary import summary_text
from gpuchar.config.layers import dump, resolve
from gpuchar.judge.runs import open_run
from gpuchar.judge.speed.key_rows import key_rows
from gpuchar.judge.speed.others import against_peers
from gpuchar.store.atomic import write_atomically
from gpuchar.store.figures import WORK_PER_CYCLE
from gpuchar.store.findings import write_findings
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import Manifest, Node, write_manifest
from gpuchar.suite.results import ROW_KEY, row_key
from gpuchar.suites.memory.settings import IN_ORDER

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "results" / "reference-h100"
CARDS_PER_HOST, PLANNED_NODES = 8, 128
SLOWDOWN, PLANTED_SHARE = 0.05, 0.01
# Standard deviations of a figure's logarithm: by what paces it, and by its metric, which comes first.
SPREADS = {"memory": 0.003, "card": 0.003, "power": 0.02, "link": 0.04, "host": 0.07, WORK_PER_CYCLE: 0.001}
FREEDOM, FEW_SAMPLES = 8, 12
FIGURES = ["median", "ci_low", "ci_high", "share"]

Card = tuple[str, str]


def with_resampled_intervals(rows: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    """Below FEW_SAMPLES, an interval ends at or next to the extreme samples, so one outlier widens it though the median
    hardly moves. Those rows get the interval that resampling their own samples gives."""
    rows, random = rows.reset_index(drop=True), np.random.default_rng(0)
    taken = samples[samples["part"].isna()].groupby(ROW_KEY)["value"].agg(list)
    for row in rows[(rows["n"] < FEW_SAMPLES) & rows["ci_low"].notna()].itertuples():
        if values := taken.get(row_key(row)):
            arm = 2 * np.median(random.choice(values, (1000, len(values))), axis=1).std() / row.median
            rows.loc[row.Index, ["ci_low", "ci_high"]] = row.median * np.exp([-arm, arm])
    return rows


def card_rows(run: Path = REFERENCE) -> pd.DataFrame:
    return with_resampled_intervals(metrics.judged(open_run(run, summary_only=True).summary), open_run(run).samples)


def variation(rows: pd.DataFrame, cards: int, seed: int) -> np.ndarray:
    """A factor for each healthy GPU and each of the rows."""
    random, shape = np.random.default_rng(seed), (cards, len(rows))
    between = rows["metric"].map(SPREADS).fillna(rows["paced_by"].map(SPREADS)).to_numpy(float)
    own = (np.log(rows["ci_high"] / rows["ci_low"]) / 4).fillna(0).to_numpy()
    wild = between * random.standard_t(FREEDOM, shape) * np.sqrt(1 - 2 / FREEDOM)
    factors = np.exp(own * random.standard_normal(shape) + wild)
    places = {tuple(key): place for place, key in enumerate(rows[ROW_KEY].to_numpy())}
    for (*variant, metric), clock in places.items():
        rate, work = (places.get((*variant, name)) for name in ("rate", WORK_PER_CYCLE))
        if metric == "clock" and rate is not None and work is not None:  # a rate is work per cycle times the clock
            factors[:, clock] = factors[:, rate] / factors[:, work]
    return np.asarray(factors)


def healthy_fleet(rows: pd.DataFrame, cards: int, seed: int) -> pd.DataFrame:
    """A summary of so many GPUs, eight to a host, one GPU's rows after another's."""
    fleet = rows.iloc[np.tile(np.arange(len(rows)), cards)].reset_index(drop=True)
    fleet[FIGURES] = fleet[FIGURES].mul(variation(rows, cards, seed).ravel(), axis=0)
    hosts = pd.Series([f"node{card // CARDS_PER_HOST + 1:04}" for card in range(cards)])
    devices = pd.Series([f"gpu{card % CARDS_PER_HOST}" for card in range(cards)])
    return fleet.assign(host=hosts.repeat(len(rows)).array, device=devices.repeat(len(rows)).array)


def synthetic_fleet(rows: pd.DataFrame, cards: int, seed: int) -> tuple[pd.DataFrame, set[Card]]:
    """The summary, and the host and device of each planted GPU."""
    fleet, random, planted = healthy_fleet(rows, cards, seed), np.random.default_rng([seed, 1]), set()
    for number, card in enumerate(random.choice(cards, max(1, round(cards * PLANTED_SHARE)), replace=False)):
        tests = IN_ORDER if number % 2 else [random.choice(IN_ORDER)]
        slow = card * len(rows) + np.flatnonzero((rows["suite"] == "memory") & rows["test"].isin(tests))
        fleet.loc[slow, FIGURES] *= 1 - SLOWDOWN
        planted.add((fleet.at[slow[0], "host"], fleet.at[slow[0], "device"]))
    return fleet, planted


def named_cards(fleet: pd.DataFrame) -> set[Card]:
    """Those that are slower than their peers."""
    rows = against_peers(key_rows(fleet))
    slow = rows[(rows["value"] - rows["bound"]) * metrics.direction(rows) < 0]
    return set(zip(slow["host"], slow["device"], strict=True))


def write_nodes(
    folder: RunFolder, nodes: Iterable[tuple[str, Sequence[str], str]], model: Manifest, absent: Sequence[Node] = ()
) -> None:
    """The files that a fleet's jobs leave, without the raw ones. `nodes` gives each one's name, devices and
    summary.csv. Every GPU is a copy of the model run's first."""
    config = resolve({"run": folder.path.name, "cluster.partition": "synthetic"})
    planned = model.model_copy(update={"config": config.model_dump(mode="json"), "devices": (), "cells": ()})
    listed, points = [], [cell.point for cell in model.planned()]
    for number, (host, names, summary) in enumerate(nodes):
        devices = tuple(
            model.devices[0].model_copy(
                update={
                    "name": name,
                    "host": host,
                    "uuid": f"GPU-{uuid.UUID(int=number * CARDS_PER_HOST + slot)}",
                    "pci_address": f"0000:{0x18 + 0x10 * slot:02x}:00.0",
                }
            )
            for slot, name in enumerate(names)
        )
        cells = tuple(f"{name}/{point}" for name in names for point in points)
        own = {"devices": devices, "visible_gpus": len(devices), "host": model.host | {"name": host}, "cells": cells}
        node = folder.node(host)
        write_manifest(node.manifest, planned.model_copy(update=own))
        node.summary.write_text(summary, encoding="utf-8")
        write_findings(node.findings, [])
        listed.append(Node(name=host, state="missing", listed_gpus=len(devices)))
    write_atomically(folder.config, dump(config))
    write_manifest(folder.fleet_plan, planned.model_copy(update={"nodes": (*listed, *absent)}))


def write_fleet(folder: RunFolder, summary: pd.DataFrame, model: Manifest, absent: Sequence[Node] = ()) -> None:
    nodes = ((host, rows["device"].unique(), summary_text(rows)) for host, rows in summary.groupby("host"))
    write_nodes(folder, nodes, model.model_copy(update={"cells": ()}), absent)


def planning_s() -> float:
    listing = "".join(
        f"gpu{n:03}|gpu*|up|idle|1000000|128|gpu:h100:8(S:0-1)|none\n" for n in range(1, PLANNED_NODES + 1)
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, output in {"sinfo": listing, "scontrol": "", "squeue": ""}.items():
            Path(folder, name).write_text(f"#!/bin/sh\ncat <<'END'\n{output}END\n")
            Path(folder, name).chmod(0o755)
        arguments = ["-m", "gpuchar", "run", "-n", "--profile", "slurm", "--config", "cluster.partition=gpu"]
        environment = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, check=True)
        return time.perf_counter() - start


def detection(rows: pd.DataFrame, cards: int, seeds: int) -> bool:
    passed = True
    print("| seed | planted | found | healthy accused |\n" + "|---" * 4 + "|")
    for seed in range(seeds):
        fleet, planted = synthetic_fleet(rows, cards, seed)
        named = named_cards(fleet)
        print(f"| {seed} | {len(planted)} | {len(named & planted)} | {len(named - planted)} |", flush=True)
        passed &= planted <= named and len(named - planted) <= 1
    return passed


def main(cards: str = "1000", seeds: str = "20", run: str = str(REFERENCE)) -> int:
    rows = card_rows(Path(run))
    print(f"{cards} GPUs of {len(rows)} metrics\n")
    detected = detection(rows, int(cards), int(seeds))
    planned_s = planning_s()
    print(f"\nPlanning {PLANNED_NODES} nodes of {CARDS_PER_HOST} GPUs: {planned_s:.1f} s\n")
    targets = {
        "Every planted GPU found, and at most 1 healthy GPU a fleet accused": detected,
        "Planning within a minute": planned_s <= 60,
    }
    for target, met in targets.items():
        print(f"{target}: {'yes' if met else 'NO'}")
    return 0 if all(targets.values()) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
