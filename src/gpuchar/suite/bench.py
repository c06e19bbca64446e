"""What the runner hands to a suite, and what it gets back."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from gpuchar.gpu import host
from gpuchar.store.cells import Sample, bandwidth
from gpuchar.store.figures import WORK_PER_CYCLE, Better, Pace
from gpuchar.store.manifest import Device

if TYPE_CHECKING:
    from numpy.random import Generator

    from gpuchar.functions.timer import Timer
    from gpuchar.functions.workbench import Workbench
    from gpuchar.gpu.card import Command, Gpu
    from gpuchar.gpu.stopwatch import Stopwatch

# Where memory limits the rate, a lower clock gives more work per cycle.
MEMORY_MAY_LIMIT: dict[str, Better] = {WORK_PER_CYCLE: "neither"}


@dataclass(frozen=True)
class Trial:
    """One variant of a cell. The runner calls `prepare`, `run` and `verify` with the number of each round.

    Round 0 is the warm-up: verified, ungated and not stored. Sampling goes on until the first metric that `run`
    returns is stable. `facts` and `limits` are read at the end, so `run` may add to them.
    """

    variant: str
    run: Callable[[int], Sequence[Sample]]
    verify: Callable[[int], object]
    """Raises `WrongData`."""
    prepare: Callable[[int], object] = lambda index: None
    """Poisons the outputs."""
    facts: dict[str, object] = field(default_factory=dict)
    limits: dict[str, float | None] = field(default_factory=dict)
    """The theoretical peak of each metric that has one."""
    until: Callable[[int], bool] | None = None
    """For work of a set length: given the rounds stored, whether to stop. It replaces the warm-up and the sampling
    rules."""
    gated: bool = True
    """False for work that blocks the host while it is queued."""
    axes: dict[str, object] = field(default_factory=dict)
    """The variant as fields, such as {"size_bytes": 4096}."""
    paced_by: Pace | None = None
    better: dict[str, Better] = field(default_factory=dict)
    """For each metric that is neither a rate nor a time: higher, lower or neither."""


@dataclass
class Bench:
    device: Device
    seed: int
    others: Sequence[Device] = ()
    """The run's other GPUs, for a cell that holds all GPUs."""
    may_gate: bool = True
    allowed_cpus: frozenset[int] = field(default_factory=lambda: frozenset(os.sched_getaffinity(0)))
    """Before the process was bound to those near the GPU."""
    facts: dict[str, object] = field(default_factory=dict)
    """Of the whole cell."""
    cleanup: ExitStack = field(default_factory=ExitStack)
    """Closed when the cell ends, whether it failed or not."""
    is_plugin: bool = False
    """A plugin's commands may use any stream, and its wrong results may be its own fault."""
    last_kernels: list[str] = field(default_factory=list)
    """Of a plugin: the names of those that ran last."""
    _opened: list[Gpu] = field(default_factory=list)

    @property
    def on_cpu(self) -> bool:
        return self.device.backend == "cpu"

    @cached_property
    def gpu(self) -> Gpu:
        return self._open(self.device)

    @cached_property
    def other_gpus(self) -> list[Gpu]:
        return list(map(self._open, self.others))

    def _open(self, device: Device) -> Gpu:
        from gpuchar.gpu.card import Gpu

        self._opened.append(gpu := Gpu(device))
        return gpu

    def wait_until_quiet(self) -> None:
        for gpu in self._opened:
            gpu.wait_until_cleared()

    def release(self) -> None:
        """Undo what the cell did to its process, which the next cell may use."""
        os.sched_setaffinity(0, self.allowed_cpus)
        for gpu in self._opened:
            gpu.release()
        host.release()

    def timed(
        self,
        variant: str,
        work: Sequence[Command],
        verify: Callable[[int], object],
        prepare: Callable[[int], object],
        *,
        moved_bytes: int = 0,
        operations: int = 0,
        arithmetic: str = "fp32",
    ) -> Trial:
        """A trial of work that the GPU times. Its bytes (read plus written) give a bandwidth, its operations a rate,
        and both together its place on the roofline of that type of arithmetic."""

        def run(index: int) -> list[Sample]:
            if not operations:
                elapsed_s = self.stopwatch.time(work)
                return [bandwidth(moved_bytes, elapsed_s) if moved_bytes else Sample("time", elapsed_s, "s")]
            rate, *factors = self.arithmetic_rate(work, operations, moved_bytes)
            return [*([bandwidth(moved_bytes, rate.elapsed_s or 0)] if moved_bytes else []), rate, *factors]

        axes = {"intensity": operations / moved_bytes, "arithmetic": arithmetic} if moved_bytes and operations else {}
        limits = {"bandwidth": self.device.peak_bandwidth}
        return Trial(variant, run, verify, prepare, limits=limits, axes=axes, better=dict(MEMORY_MAY_LIMIT))

    def arithmetic_rate(self, work: Sequence[Command], operations: int, moved_bytes: int) -> list[Sample]:
        """One sample of the rate, and of its factors."""
        from gpuchar.gpu.clock import with_factors

        ((elapsed_s, clock_hz),) = self.stopwatch.with_clocks([work])
        rate = Sample("rate", operations / elapsed_s, "FLOP/s", None, moved_bytes, elapsed_s)
        return with_factors(rate, clock_hz, self.device.multiprocessors)

    def use_all_cards(self) -> int:
        """For a cell that loads all GPUs at once. Returns how many they are."""
        self.facts["cards"] = " ".join(device.name for device in (self.device, *self.others))
        return 1 + len(self.others)

    @cached_property
    def stopwatch(self) -> Stopwatch:
        from gpuchar.gpu.stopwatch import Stopwatch
        from gpuchar.suite.any_stream import PluginStopwatch

        return PluginStopwatch(self) if self.is_plugin else Stopwatch(self.gpu)

    @cached_property
    def workbench(self) -> Workbench:
        from gpuchar.functions.workbench import Workbench

        return Workbench(self.gpu)

    @cached_property
    def timer(self) -> Timer:
        """For work on any stream."""
        from gpuchar.functions.timer import Timer

        timer = Timer(self.workbench)
        self.cleanup.enter_context(timer.traced())
        self.facts["timer"] = f"events, since {timer.why_events}" if timer.why_events else timer.name
        return timer

    def set_gated(self, gated: bool) -> None:
        if "stopwatch" in vars(self):  # a cell that never asked for it must not get a context for it
            self.stopwatch.gated = gated and self.may_gate

    def random(self, *labels: object) -> Generator:
        from numpy.random import default_rng  # a skipped cell needs no NumPy

        return default_rng(self.key(*labels))

    def key(self, *labels: object) -> int:
        """32 bits that follow from the run's seed and the labels."""
        return int.from_bytes(hashlib.blake2s(repr((self.seed, *labels)).encode(), digest_size=4).digest())
