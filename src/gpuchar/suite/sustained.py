"""A load's rate in a burst, and once the power limit has taken hold, with the energy that it then takes."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Protocol

from gpuchar.gpu import telemetry
from gpuchar.gpu.clock import with_factors
from gpuchar.gpu.stopwatch import Work
from gpuchar.store.cells import Sample
from gpuchar.store.figures import WORK_PER_CYCLE, Better
from gpuchar.suite.bench import Bench, Trial

# An H100 lowers its clock as a tensor load begins, and again after about 50 ms. So a burst's samples have two levels.
IDLE_S, BURST_S, SETTLE_S, WINDOW_S = 0.5, 0.1, 2.0, 1.1
BURST_PARTS, WINDOW_PARTS = 10, 8
PROBE_S = 0.01  # the least work by which a load's speed is first estimated
POLL_S = 0.005


class Load(Protocol):
    """Work that can be repeated any number of times."""

    def part(self, repeats: int) -> tuple[Work, Work]:
        """The work to time, and what must follow it so that `check` can judge it."""

    def check(self) -> None:
        """Of all parts since the last check. Raises `WrongData`."""


def seconds_of_one(load: Load, bench: Bench) -> float:
    """Of one repeat. The first run loads the kernels, and does not count."""

    def seconds(repeats: int) -> float:
        elapsed_s, _ = bench.stopwatch.one_by_one(load.part(repeats))
        load.check()
        return elapsed_s

    seconds(repeats := 1)
    while (elapsed_s := seconds(repeats)) < PROBE_S:
        repeats *= 4
    return elapsed_s / repeats


Part = tuple[float, float | None]
"""Its seconds, and the clock that it ran at."""
Readings = list[tuple[float, dict[str, float]]]


@contextmanager
def _polling(bench: Bench) -> Iterator[Readings]:
    card, done = telemetry.sensors(bench.device), threading.Event()
    gauges = {name: query for name, query in card.gauges.items() if name == "power_w"}
    readings: Readings = []

    def poll() -> None:
        while not done.wait(POLL_S):
            energy = telemetry.read(card.energy)
            readings.append((time.monotonic(), energy | telemetry.read(gauges)))

    thread = threading.Thread(target=poll, daemon=True)
    thread.start()
    try:
        yield readings
    finally:
        done.set()
        thread.join()


def counted_power_w(readings: Readings) -> float | None:
    """The energy counter moves only about ten times a second, so this goes from its first move to its last."""
    counts = [(time_s, state["energy_j"]) for time_s, state in readings if "energy_j" in state]
    moves = [later for earlier, later in pairwise(counts) if later[1] > earlier[1]]
    return (moves[-1][1] - moves[0][1]) / (moves[-1][0] - moves[0][0]) if len(moves) > 1 else None


def _median(readings: Readings, name: str) -> float | None:
    values = [state[name] for _, state in readings if name in state]
    return statistics.median(values) if values else None


@dataclass
class Timing:
    """The trials of one load."""

    bench: Bench
    open_load: Callable[[], tuple[Load, float]]
    """Gives the load, and its operations or bytes in one repeat. It is called when the first trial begins."""
    unit: str
    limits: dict[str, float | None]
    metric: str = "rate"
    cycles: Callable[[int], int] | None = None
    """Of each part, where the kernel counts them itself."""
    facts: dict[str, object] = field(default_factory=dict)
    _parts: list[Work] = field(default_factory=list)
    _repeats: int = 0

    @cached_property
    def _load(self) -> tuple[Load, float, float]:
        load, amount = self.open_load()
        return load, amount, seconds_of_one(load, self.bench)

    def _plan(self, total_s: float, part_s: float) -> None:
        load, _, repeat_s = self._load
        self._repeats = max(1, round(part_s / repeat_s))
        count = int(total_s / (self._repeats * repeat_s)) + 1
        self._parts = [work for _ in range(count) for work in load.part(self._repeats)]

    def _run(self) -> list[Part]:
        if not self.cycles:
            return self.bench.stopwatch.with_clocks(self._parts)[::2]
        seconds = self.bench.stopwatch.one_by_one(self._parts)[::2]
        return [(elapsed_s, None) for elapsed_s in seconds]

    def _samples(self, parts: Sequence[Part], chosen: Sequence[int]) -> list[Sample]:
        samples = []
        for place in chosen:
            elapsed_s, clock_hz = parts[place]
            clock_hz = self.cycles(place) / elapsed_s if self.cycles else clock_hz
            rate = Sample(self.metric, self._repeats * self._load[1] / elapsed_s, self.unit, elapsed_s=elapsed_s)
            samples += with_factors(rate, clock_hz, self.bench.device.multiprocessors)
        return [sample for sample in samples if self.metric == "rate" or sample.metric != WORK_PER_CYCLE]

    def _burst(self, index: int) -> list[Sample]:
        time.sleep(IDLE_S)
        parts = self._run()
        ends_s = accumulate(elapsed_s for elapsed_s, _ in parts)
        return self._samples(parts, [i for i, end_s in enumerate(ends_s) if end_s <= BURST_S or i == 0])

    def _sustained(self, index: int) -> list[Sample]:
        parts: list[Part] = []
        with _polling(self.bench) as readings:
            while True:
                parts += self._run()
                ended_s, seconds = time.monotonic(), [elapsed_s for elapsed_s, _ in parts]
                if chosen := [i for i in range(len(seconds)) if sum(seconds[:i]) >= SETTLE_S]:
                    break
                self._plan(WINDOW_S, WINDOW_S / WINDOW_PARTS)  # the GPU is faster than it seemed, or a repeat is long
        window = [item for item in readings if 0 <= ended_s - item[0] <= sum(seconds[chosen[0] :])]
        samples, counted_w = self._samples(parts, chosen), counted_power_w(window)
        rate = statistics.harmonic_mean([sample.value for sample in samples if sample.metric == self.metric])
        more = (
            ("power", counted_w or _median(window, "power_w"), "W"),
            ("energy", counted_w and counted_w / rate, f"J/{self.unit.removesuffix('/s')}"),
        )
        return samples + [Sample(name, value, unit) for name, value, unit in more if value]

    def _trial(
        self, load: str, prefix: str, run: Callable[[int], list[Sample]], total_s: float, part_s: float
    ) -> Trial:
        better: dict[str, Better] = {"energy": "neither"}  # healthy chips differ in it
        return Trial(
            prefix + load,
            run,
            verify=lambda index: self._load[0].check(),
            prepare=lambda index: self._plan(total_s, part_s),
            facts=self.facts,
            limits=self.limits,
            until=lambda rounds: True,
            axes={"load": load},
            paced_by="power",
            better=better,
        )

    def burst(self, prefix: str = "") -> Trial:
        return self._trial("burst", prefix, self._burst, BURST_S, BURST_S / BURST_PARTS)

    def sustained(self, prefix: str = "") -> Trial:
        return self._trial("sustained", prefix, self._sustained, SETTLE_S + WINDOW_S, WINDOW_S / WINDOW_PARTS)
