"""Does `gpuchar compare` pass an unchanged GPU, and catch a real slowdown of 3%?

usage: python benchmarks/planted_slowdown.py FOLDER [KEY=VALUE ...]

It measures small runs of the first GPU into FOLDER, as the workflow would. In the last one, each timed
copy also moves 3% more bytes than it counts. KEY=VALUE changes the config, as `--config` does.
"""

import sys
from itertools import permutations
from pathlib import Path
from unittest.mock import patch

from gpuchar.analysis.metrics import metric_name
from gpuchar.cli.standalone import measure_cells
from gpuchar.config import plan
from gpuchar.config.layers import read_argument, resolve
from gpuchar.config.model import Config
from gpuchar.gpu.discover import discover
from gpuchar.judge.compare.comparison import load_history
from gpuchar.measure.opening import survey
from gpuchar.store.cells import Cell, write_record
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import Manifest, write_manifest
from gpuchar.suite.bench import Bench, Trial
from gpuchar.suites.memory import measure as memory_suite
from gpuchar.suites.memory.settings import Memory

UNCHANGED_RUNS = 3
UNCOUNTED_SHARE = 0.03
ELEMENT_BYTES, THREADS = 16, 256
CONFIG = {
    "preset": "quick",
    "suites": "memory launch transfer",
    "memory": {"tests": "read copy", "modes": "seq", "types": "int4", "max_chunks": 4, "fraction": 0.5},
    "launch": {"tests": "sync", "timers": "host", "arguments": "0B 256B"},
    "transfer": {"tests": "h2d", "max_size": "64m"},
}


def slowed_trials(cell: Cell, settings: Memory, bench: Bench) -> list[Trial]:
    """Runs in the cell's own process, which alone may load CuPy."""
    import numpy as np

    from gpuchar.gpu.card import Command, launch
    from gpuchar.suites.memory import on_gpu
    from gpuchar.suites.memory.grid import Geometry
    from gpuchar.suites.memory.scratch import Launcher, Scratch

    kernel = bench.gpu.compile(str(Path(__file__).resolve().with_name("uncounted.cu")), ["copy_uncounted"])

    def slowed(launcher: Launcher, moved_bytes: int) -> Launcher:
        def elements(launches: int) -> int:
            return round(UNCOUNTED_SHARE * moved_bytes * launches / 2 / ELEMENT_BYTES)

        room_bytes = elements(max(settings.launches or 0, on_gpu.MAX_LAUNCHES)) * ELEMENT_BYTES
        buffers = [np.uint64(bench.gpu.allocate(room_bytes)) for _ in range(2)]

        def commands(salt: int, subsets: range) -> list[Command]:
            count = elements(len(subsets))
            extra = launch(kernel["copy_uncounted"], -(-count // THREADS), THREADS, *buffers, np.uint64(count))
            return [extra, *launcher(salt, subsets)]

        return commands

    class Slowed(Scratch):
        def over_each(self, geometry: Geometry) -> list[Launcher]:
            return list(map(slowed, super().over_each(geometry), self.moved_bytes()))

    with patch.object(on_gpu, "Scratch", Slowed if cell.test == "copy" else Scratch):
        return on_gpu.trials(cell, settings, bench)


def measure_run(folder: RunFolder, config: Config, manifest: Manifest) -> None:
    write_manifest(folder.manifest, manifest)
    for _, cell, record in measure_cells(config):
        if record.status != "ok":
            raise SystemExit(f"{cell} was not measured: {record.reason}")
        write_record(folder.raw(cell), record)


def judge(unchanged: list[RunFolder], planted: RunFolder) -> bool:
    """Every run against every unchanged one. The copy must be worse where it was slowed, and nothing else ever."""
    passed = True
    print("\n| before | after | copy's ratio | 95% interval | worse |\n" + "|---" * 5 + "|")
    for before, after in [*permutations(unchanged, 2), *((folder, planted) for folder in unchanged)]:
        comparison = load_history([before.path, after.path]).overall
        figures = comparison.figures
        (copy,) = figures[figures["test"] == "copy"].itertuples()
        worse = list(map(metric_name, figures[figures["verdict"] == "worse"].itertuples()))
        worse += [f"the family {family.suite} {family.tests}" for family in comparison.slower_families.itertuples()]
        passed &= worse == [metric_name(copy)] * (after == planted)
        print(
            f"| {before.path.name} | {after.path.name} | {copy.ratio:.4f} | {copy.ci_low:.4f} to {copy.ci_high:.4f}"
            f" | {', '.join(worse) or 'none'} |"
        )
    print(f"\nThe slowdown was caught, and nothing else was accused: {'yes' if passed else 'NO'}")
    return passed


def main(target: str, *entries: str) -> int:
    config = resolve(CONFIG, {"devices": "0"}, *map(read_argument, entries))
    unchanged = [RunFolder(Path(target, f"unchanged-{number + 1}")) for number in range(UNCHANGED_RUNS)]
    planted = RunFolder(Path(target, "planted"))
    manifest = survey(config, planted, plan.plan(config, discover(config.devices)[0]))
    for folder in unchanged:
        measure_run(folder, config, manifest)
    with patch.object(memory_suite, "trials", slowed_trials):
        measure_run(planted, config, manifest)
    return 0 if judge(unchanged, planted) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
