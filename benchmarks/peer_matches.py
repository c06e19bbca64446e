"""For each peer, how to get the same figures from it and from gpuchar, in B/s of bytes read plus written, or in s."""

import csv
import json
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product

from gpuchar.config.layers import resolve
from gpuchar.config.registry import shipped
from gpuchar.measure.runner import sample
from gpuchar.store.cells import Cell, Sample
from gpuchar.suite.bench import Bench, Trial
from gpuchar.suites.launch import ARGUMENTS, TIMERS
from gpuchar.suites.memory.scatter import choose_prime
from gpuchar.suites.memory.settings import IN_ORDER, O2_TYPE_NAMES, SCATTERED, WIDTH_BYTES
from gpuchar.suites.storm.phases import PHASES
from gpuchar.suites.transfer import Transfer
from gpuchar.suites.transfer.link import link_limit
from gpuchar.units import GIB

Figures = dict[str, float]
PRIME = choose_prime(2**26)  # for both sides, and every type
# gpuchar's test, mode and metric, and nvbandwidth's test.
LINK_ROWS = {
    "engine to device": ("h2d", "engine", "bandwidth", "host_to_device_memcpy_ce"),
    "engine to host": ("d2h", "engine", "bandwidth", "device_to_host_memcpy_ce"),
    "engine to device, both at once": ("both", "engine", "to_device", "host_to_device_bidirectional_memcpy_ce"),
    "engine to host, both at once": ("both", "engine", "to_host", "device_to_host_bidirectional_memcpy_ce"),
    "kernel to device": ("h2d", "kernel", "bandwidth", "host_to_device_memcpy_sm"),
    "kernel to host": ("d2h", "kernel", "bandwidth", "device_to_host_memcpy_sm"),
}
LOCAL_COPY = "copy on the GPU"


@dataclass(frozen=True)
class Row:
    trial: Trial
    metric: str = "bandwidth"


@dataclass(frozen=True)
class Match:
    ours: Callable[[], Figures]
    theirs: Callable[[], Figures]
    limits: dict[str, float | None]
    unit: str = "B/s"


def _output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout


def _trials(bench: Bench, point: str, **section: object) -> list[Trial]:
    cell = Cell(bench.device.name, *point.split("/"))
    settings = resolve({cell.suite: section}).section(cell.suite)
    return list(shipped()[cell.suite].trials(cell, settings, bench))


def _match(bench: Bench, rows: dict[str, Row], theirs: Callable[[], Figures], unit: str = "B/s") -> Match:
    rules = resolve().sampling

    def median(row: Row) -> float:
        samples: list[Sample] = []
        sample(row.trial, bench, rules, 0, samples)
        return statistics.median(s.value for s in samples if s.metric == row.metric and s.part is None)

    limits = {name: row.trial.limits.get(row.metric) for name, row in rows.items()}
    return Match(lambda: {name: median(row) for name, row in rows.items()}, theirs, limits, unit)


def _memory_row(bench: Bench, test: str, chunk_type: str, gib: int = 1, **more: object) -> Row:
    fraction = (gib + 0.1) * GIB / bench.gpu.free_bytes()
    return Row(_trials(bench, f"memory/{test}/seq/{chunk_type}", chunks=f"0:{gib}", fraction=fraction, **more)[0])


def _o2(bench: Bench, program: str, tests: Sequence[str], geometries: Iterable[tuple[int, int]]) -> Match:
    """One chunk of 1 GiB. O2 gets its best geometry for each row. It writes zeros, gpuchar random bytes."""
    names = {ours: theirs for theirs, ours in O2_TYPE_NAMES.items()}
    points = [(chunk_type, test) for chunk_type in reversed(WIDTH_BYTES) for test in tests]
    launches = 10 if tests == IN_ORDER else 2
    ours = {"prime": PRIME, "launches": 10 if tests == IN_ORDER else 16}  # 16 shares are as long as its 2 int4 passes
    rows = {f"{test} {kind}": _memory_row(bench, test, kind, **ours) for kind, test in points}
    fraction = 2 * GIB / bench.gpu.free_bytes()

    def rates(geometry: tuple[int, int], wanted: Sequence[tuple[str, str]]) -> Figures:
        kinds, some_tests = (list(dict.fromkeys(axis)) for axis in zip(*wanted, strict=True))
        text = _output(
            *(program, "-r", "-m", "seq", "-b", "cb", "-g", geometry[0], "-j", geometry[1], "-a", "0:1"),
            *("-f", fraction, "-p", PRIME, "-l", launches, "-n", 3 if tests == IN_ORDER else 1),
            *("-k", *(names.get(kind, kind) for kind in kinds), "-t", *some_tests),
        )
        found = [float(line.split("\t")[2]) * GIB for line in text.splitlines() if line.count("\t") == 4]
        runs = len(found) // (len(kinds) * len(some_tests))
        medians = (statistics.median(found[i : i + runs]) for i in range(0, len(found), runs))
        every = zip(product(kinds, some_tests), medians, strict=True)
        return {f"{test} {kind}": rate for (kind, test), rate in every if (kind, test) in wanted}

    search, best_at = {geometry: rates(geometry, points) for geometry in geometries}, defaultdict(list)
    for point, name in zip(points, rows, strict=True):
        best_at[max(search, key=lambda geometry: search[geometry][name])].append(point)
    return _match(bench, rows, lambda: {n: r for g, wanted in best_at.items() for n, r in rates(g, wanted).items()})


def o2_in_order(bench: Bench, program: str) -> Match:
    sms = bench.device.multiprocessors
    geometries = [(2 * sms, 1024), (32 * sms, 256), (2**15, 1024), *((2**power, 256) for power in range(15, 20))]
    return _o2(bench, program, IN_ORDER, geometries)


def o2_scattered(bench: Bench, program: str) -> Match:
    sms = bench.device.multiprocessors
    return _o2(bench, program, SCATTERED, [(sms, 1024), (2**16, 256)])


def babelstream(bench: Bench, programs: Sequence[str]) -> Match:
    """2²⁸ doubles. BabelStream gives its best time, of the best build; gpuchar its median."""
    rows = {name: Row(trial, name) for trial in _trials(bench, "hierarchy/stream/all/fp64") for name in trial.limits}
    builds = list(programs)

    def rates(program: str) -> Figures:
        lines = _output(program, "--csv", "-s", 2**28, "-n", 20).splitlines()
        table = csv.DictReader(line for line in lines if line.count(",") > 5)
        return {row["function"].lower(): float(row["max_MB_per_sec"]) * 1e6 for row in table}

    def theirs() -> Figures:
        """Builds that won no row in the first pair are not run again."""
        found = {build: rates(build) for build in builds}
        winners = {name: max(found, key=lambda build: found[build][name]) for name in rows}
        builds[:] = dict.fromkeys(winners.values())
        return {name: found[build][name] for name, build in winners.items()}

    return _match(bench, rows, theirs)


def _in_new_process(figures: Callable[[Bench], Figures], bench: Bench) -> Callable[[], Figures]:
    """Like the peer and like a cell, so that each pair draws its own host pages."""

    def ours() -> Figures:
        with ProcessPoolExecutor(1) as process:
            return process.submit(figures, bench).result()

    return ours


def _copies(bench: Bench) -> Figures:
    """Each row's buffers are freed before the next row's are allocated, as in a run and as in the peer."""
    figures: Figures = {}
    for name in (*LINK_ROWS, LOCAL_COPY):
        own = Bench(bench.device, seed=1)
        if name == LOCAL_COPY:
            row = _memory_row(own, "copy", "int4", gib=8, launches=10)
        else:
            test, mode, metric, _ = LINK_ROWS[name]
            row = Row(_trials(own, f"transfer/{test}/{mode}/pinned", max_size="256m")[-1], metric)
        figures |= _match(own, {name: row}, dict).ours()
        own.release()
    return figures


def nvbandwidth(bench: Bench, program: str) -> Match:
    """Buffers of 256 MiB on the link, and of 4 GiB on the GPU."""
    tests = {test: name for name, (*_, test) in LINK_ROWS.items()}

    def rates(mib: int, *names: str) -> Figures:
        text = _output(program, "-j", "-b", mib, "--loopCount", 4, "-t", *names)
        cases = json.loads(text[text.index("{") :])["nvbandwidth"]["testcases"]
        return {case["name"]: float(case["bandwidth_matrix"][0][0]) * 1e9 for case in cases}

    def theirs() -> Figures:
        local = 2 * rates(4096, "device_local_copy")["device_local_copy"]  # it counts a copied byte once
        return {tests[test]: rate for test, rate in rates(256, *tests).items()} | {LOCAL_COPY: local}

    limits = dict.fromkeys(LINK_ROWS, link_limit(bench.device, Transfer()))
    return Match(_in_new_process(_copies, bench), theirs, limits | {LOCAL_COPY: bench.device.peak_bandwidth})


def _plain_cpp(program: str, suite: str) -> Callable[[], Figures]:
    def theirs() -> Figures:
        return {name: float(seconds) for name, seconds in csv.reader(_output(program, suite).splitlines(), "excel-tab")}

    return theirs


def launch(bench: Bench, program: str) -> Match:
    rows = {
        f"{test} {timer} {size}": Row(trial, "latency")
        for test, timer in product(("batch", "sync"), TIMERS)
        for size, trial in zip(ARGUMENTS, _trials(bench, f"launch/{test}/{timer}/all", levels="native"), strict=True)
    }
    return _match(bench, rows, _plain_cpp(program, "launch"), "s")


def _replays(bench: Bench) -> Figures:
    settings = {"levels": "native", "types": "float32", "capture_modes": "global", "chains": [1, 100, 1000]}
    rows = {
        f"{test} {trial.variant.split()[1 if test == 'chain' else 2]}": Row(trial, "replay")
        for test in ("chain", "simple", "linear_compute", "branched_compute")
        for trial in _trials(bench, f"graph/{test}/all/all", **settings)
    }
    return _match(bench, rows, dict).ours()


def graph(bench: Bench, program: str) -> Match:
    return Match(_in_new_process(_replays, bench), _plain_cpp(program, "graph"), {}, "s")


def storm(bench: Bench, program: str) -> Match:
    from gpuchar.suites.storm.player import Player

    player, launches = Player(bench), sum(phase.launches(100) for phase in PHASES)
    player.play("native", 1)
    return Match(
        lambda: {"scale 100": launches / player.play("native", 100)[0].value}, _plain_cpp(program, "storm"), {}, "s"
    )
