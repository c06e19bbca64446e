"""The time and memory that gpuchar's commands take on a very large fleet.

usage: python benchmarks/scale.py [--cards N] [--folder DIR] [COMMAND ...]

It builds two fleets as benchmarks/synthetic_fleet.py does: `before` is healthy, and in `after` one GPU in a hundred is
5% slow in memory bandwidth. Then it runs each command as a user would, and checks its answer. Memory is the peak of the
resident memory of all of the command's processes together, sampled five times a second. A page that forks share counts
once (Linux's PSS). 10,000 GPUs need 30 GB of disk. With --folder, the fleets are kept there and used again.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from synthetic_fleet import CARDS_PER_HOST, FIGURES, REFERENCE, SLOWDOWN, Card, variation, write_nodes

from gpuchar.analysis import metrics
from gpuchar.analysis.summary import HEADER, summary_text
from gpuchar.fleet.gathering import aggregate_fleet, write_fleet_manifest
from gpuchar.judge.runs import open_run
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import read_manifest

# For 10,000 GPUs on two cores. Only `check` has a target of its own: the others may not become slower than they were.
MOST_S = {"report": 28, "check": 20, "prometheus": 20, "compare": 71, "merge": 80, "publish": 79}
MOST_BYTES = 2e9
SLOW_EVERY = 100
THRESHOLDS = """require: {{cards: {cards}, model: H100, suites: [memory, compute, transfer]}}
thresholds:
  - {{suite: memory, test: read, mode: seq, type: int4, min_share: 92.5%}}
  - {{suite: memory, test: [write, copy], type: int4, min: 2000 GB/s}}
  - {{suite: compute, test: gemm, type: bf16, min: 500 TFLOP/s}}
  - {{suite: transfer, test: h2d, type: pinned, variant: 1GiB, min: 20 GB/s}}
  - {{suite: graph, max: 1 s}}
"""


def _card(number: int) -> Card:
    return f"node{number // CARDS_PER_HOST + 1:04}", f"gpu{number % CARDS_PER_HOST}"


def _nodes(cards: int, seed: int, slow: Sequence[int]) -> Iterator[tuple[str, list[str], str]]:
    """Each GPU's rows are one format string, which is ten times faster than writing a DataFrame."""
    rows = open_run(REFERENCE, summary_only=True).summary
    marked = rows.assign(host="\1", device="\2", **dict.fromkeys(FIGURES, "\3"))
    template = summary_text(marked).removeprefix(HEADER.decode()).replace("%", "%%").replace("\3", "%.8g")
    factors = np.where(metrics.can_be_judged(rows), variation(rows, cards, seed), 1)
    factors = np.fmin(factors, np.maximum(1, 1 / rows["share"].to_numpy()))  # no GPU beats its theoretical peak
    factors[np.ix_(slow, (rows["suite"] == "memory") & (rows["unit"] == "B/s"))] *= 1 - SLOWDOWN
    figures = rows[FIGURES].to_numpy()
    for first in range(0, cards, CARDS_PER_HOST):
        texts = {}
        for number in range(first, min(first + CARDS_PER_HOST, cards)):
            host, device = _card(number)
            own = template.replace("\1", host).replace("\2", device)
            texts[device] = own % tuple((figures * factors[number, :, None]).ravel().tolist())
        yield host, list(texts), HEADER.decode() + "".join(texts.values()).replace(",nan", ",")


def build(folder: RunFolder, cards: int, seed: int, slow: Sequence[int] = ()) -> None:
    write_nodes(folder, _nodes(cards, seed, slow), open_run(REFERENCE).manifest)
    write_fleet_manifest(folder, read_manifest(folder.fleet_plan))
    aggregate_fleet(folder)


class Cost(NamedTuple):
    elapsed_s: float
    cpu_s: float
    peak_bytes: int
    exit_code: int


def cost(arguments: Sequence[str], folder: Path) -> Cost:
    """A notebook's kernel counts in the CPU time too, because the command waits for it."""
    start, before, peak_bytes = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN), 0
    process = psutil.Popen([sys.executable, "-m", "gpuchar", *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_full_info().pss for member in family))
        time.sleep(0.2)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(time.perf_counter() - start, cpu_s, peak_bytes, process.returncode)


def commands(folder: Path, cards: int, slow: set[Card]) -> dict[str, tuple[list[str], int, Callable[[], bool]]]:
    """Each one's arguments, its exit code, and a test of its answer."""

    def checked(code: str) -> set[Card]:
        findings = json.loads((folder / "check.json").read_text())["findings"]
        return {(found["host"], found["device"]) for found in findings if found["code"] == code}

    def compared() -> set[Card]:
        figures = json.loads((folder / "compare.json").read_text())["comparisons"][0]["figures"]
        return {(row["host"], row["device"]) for row in figures if row["verdict"] == "worse"}

    def names_the_slow(page: Path) -> bool:
        return min(slow)[0] in page.read_text()

    nodes = [f"after/nodes/{_card(number)[0]}" for number in range(0, cards, CARDS_PER_HOST)]
    return {
        "report": (["report", "after"], 0, lambda: names_the_slow(folder / "after/report/index.html")),
        "check": (
            ["check", "after", "--thresholds", "site.yaml", "--format", "json", "-o", "check.json"],
            1,
            lambda: slow <= checked("slow_card") & checked("threshold") and not checked("contract"),
        ),
        "prometheus": (
            ["check", "after", "--format", "prometheus", "--figures", "headline", "-o", "check.prom"],
            1,
            lambda: (folder / "check.prom").read_text().count("\ngpuchar_device_passed{") == cards,
        ),
        "compare": (
            ["compare", "before", "after", "--format", "json", "-o", "compare.json"],
            1,
            lambda: slow <= compared(),
        ),
        "merge": (["merge", *nodes, "--to", "merged"], 0, lambda: len(open_run(folder / "merged").devices) == cards),
        "publish": (
            ["publish", "after", "--to", "site", "--anonymize"],
            0,
            lambda: any(folder.glob("site/runs/*/index.html")),
        ),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "commands", metavar="COMMAND", nargs="*", help="report, check, prometheus, compare, merge, publish (all)"
    )
    parser.add_argument("--cards", type=int, default=10_000)
    parser.add_argument("--folder", type=Path, help="keep the fleets here")
    options = parser.parse_args()
    slow, is_met = range(0, options.cards, SLOW_EVERY), True
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.folder or Path(scratch)) / f"{options.cards}-cards"
        for seed, (name, planted) in enumerate({"before": (), "after": slow}.items()):
            if not (fleet := RunFolder(folder / name)).summary.exists():
                build(fleet, options.cards, seed, planted)
        (folder / "site.yaml").write_text(THRESHOLDS.format(cards=options.cards))
        print(f"{options.cards:,} GPUs; summary.csv has {fleet.summary.stat().st_size / 1e9:.2f} GB\n")
        print("| command | seconds | CPU seconds | peak memory (GB) | right answer | target met |\n" + "|---" * 6 + "|")
        every = commands(folder, options.cards, set(map(_card, slow)))
        for name in options.commands or every:
            arguments, exit_code, is_answered = every[name]
            used = cost(arguments, folder)
            is_right = used.exit_code == exit_code and is_answered()
            is_within = used.elapsed_s <= MOST_S[name] and used.peak_bytes <= MOST_BYTES
            answers = " | ".join("yes" if answer else "NO" for answer in (is_right, is_within))
            figures = f"{used.elapsed_s:.0f} | {used.cpu_s:.0f} | {used.peak_bytes / 1e9:.2f}"
            print(f"| {name} | {figures} | {answers} |", flush=True)
            is_met &= is_right and is_within
            for made in ("merged", "site"):
                shutil.rmtree(folder / made, ignore_errors=True)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
