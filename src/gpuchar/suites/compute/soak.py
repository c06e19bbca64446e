"""The soak: all GPUs at once go round a cycle of checked loads, with steps between idle and full load."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from gpuchar.gpu import telemetry
from gpuchar.gpu.card import Command, Gpu
from gpuchar.gpu.clock import CycleCounter, with_factors
from gpuchar.gpu.kernels import Module
from gpuchar.gpu.screens import memory
from gpuchar.gpu.screens.scalar import SCALARS, scalar_screens
from gpuchar.gpu.screens.screen import Screen
from gpuchar.gpu.screens.tensor import tensor_modules, tensor_screens
from gpuchar.gpu.stopwatch import across_cards
from gpuchar.store.manifest import Device
from gpuchar.suite import Bench, Cell, Sample, Skip, Trial
from gpuchar.suite.bench import MEMORY_MAY_LIMIT
from gpuchar.suites.compute import TEMPERATURE_LIMIT_C, Compute
from gpuchar.suites.compute.whole_product import PRODUCT, Product

PRODUCTS = 64
MEMORY_SHARE = 0.9
SHORTEST_SAMPLE_S, MOST_SAMPLES = 0.2, 1000
CYCLE_S = 12  # a shorter soak has one shorter cycle
PRODUCTS_SHARE, UNITS_SHARE, TENSOR_SHARE, STEPS_SHARE = 1 / 3, 1 / 6, 1 / 3, 1 / 6
LONGEST_LAUNCH_S = 0.25  # far below a display's watchdog
POWER_WINDOW_S = 1  # over which the driver averages its power reading
STEP_SHARES = (0.5, 0.1, 0.02, 0.005)  # of the steps' time: each is once idle and once at full load
GAUGES = {"temperature_c": ("temperature", "°C"), "power_w": ("power", "W"), "clock_hz": ("clock", "Hz")}
HOT_SPOT_LIMIT_C = 100  # for an AMD GPU that does not say where it slows down


def _temperature_limit_c(device: Device, settings: Compute) -> float:
    """AMD GPUs report their hot spot, for which the default limit is a normal temperature."""
    if device.backend == "hip" and settings.temperature_limit_c == TEMPERATURE_LIMIT_C:
        return device.slowdown_temperature_c or HOT_SPOT_LIMIT_C
    return settings.temperature_limit_c


class _Card:
    def __init__(self, gpu: Gpu, settings: Compute, bench: Bench) -> None:
        self.gpu, self.product = gpu, Product(gpu, settings.matrix_size, bench)
        gpu.run(self.product.multiply)  # the library takes its own memory at the first call
        self.counter = CycleCounter(gpu) if gpu.tells_places else None
        self.tensors = tensor_screens(gpu)
        self.screens: list[Screen] = [*self.tensors]
        with suppress(Skip):
            self.screens += scalar_screens(gpu)
        for screen in self.screens:
            screen.check_against_host(bench.random("host", screen.name))
        self.memory = memory.MemoryScreen(gpu, MEMORY_SHARE)
        self.gauges = {name: query for name, query in telemetry.sensors(gpu.device).gauges.items() if name in GAUGES}

    def products(self) -> list[Command]:
        work = [self.product.multiply, self.product.weighing()] * PRODUCTS
        return [self.counter.before, *work, self.counter.after] if self.counter else work


class _Turn(NamedTuple):
    """A piece of checked work, and each GPU's state at the end of its load."""

    states: list[dict[str, float]]
    products_s: float = 0
    products_cycles: float = 0
    has_tensor_power: bool = False


class _Soak:
    def __init__(self, cards: Sequence[_Card], bench: Bench, cycle_s: float) -> None:
        self._cards, self._bench, self._cycle_s = cards, bench, cycle_s
        self._patterns = ((name, turn) for turn in count() for name in memory.TESTS)
        self.cycles = 0

    def _states(self) -> list[dict[str, float]]:
        return [telemetry.read(card.gauges) for card in self._cards]

    def _run_passes(self, passes: Sequence[Sequence[memory.Pass]]) -> None:
        work = [[command for each in own for command in each.commands] for own in passes]
        across_cards([(card.gpu, own) for card, own in zip(self._cards, work, strict=True)])

    def _write(self, test: memory.Test, turn: int) -> list[list[memory.Pass]]:
        """Runs a test's first pass, and leaves its pattern in memory."""
        passes = [test.passes(card.memory, turn, self._bench.key("soak", turn)) for card in self._cards]
        self._run_passes([own[:1] for own in passes])
        return passes

    def _finish(self, name: str, passes: Sequence[Sequence[memory.Pass]]) -> None:
        self._run_passes([own[1:] for own in passes])
        for card, own in zip(self._cards, passes, strict=True):
            card.memory.check(name, own)

    def _products(self) -> _Turn:
        name, turn = next(self._patterns)
        passes = self._write(memory.TESTS[name], turn)
        for card in self._cards:
            card.product.poison()
        seconds = across_cards([(card.gpu, card.products()) for card in self._cards])
        states = self._states()
        self._finish(name, passes)
        for card in self._cards:
            card.product.check(PRODUCTS)
        return _Turn(states, seconds, max(card.counter.cycles() if card.counter else 0 for card in self._cards))

    def _screen(self, screens: Sequence[Screen], seconds: float) -> _Turn:
        """At most one screen of each GPU, all at once."""
        launches = int(seconds / LONGEST_LAUNCH_S) + 1
        steps = [screen.steps_in(seconds / launches) for screen in screens]
        work = [[screen.part(n)[0][0] for _ in range(launches)] for screen, n in zip(screens, steps, strict=True)]
        across_cards([(screen.gpu, own) for screen, own in zip(screens, work, strict=True)])
        states = self._states()
        for screen in screens:
            screen.check()
        return _Turn(states)

    def _units(self) -> Iterator[_Turn]:
        kinds = max(len(card.screens) for card in self._cards)
        for kind in range(kinds):
            screens = [card.screens[kind] for card in self._cards if kind < len(card.screens)]
            for screen in screens:
                screen.new_inputs(self._bench.random("soak", screen.name, self.cycles), self.cycles)
            yield self._screen(screens, UNITS_SHARE * self._cycle_s / kinds)

    def _full_load(self) -> Iterator[_Turn]:
        screens = [card.tensors[self.cycles % len(card.tensors)] for card in self._cards if card.tensors]
        if not screens:
            return
        for screen in screens:
            screen.use_normal_inputs(self._bench.random("soak", "normal", self.cycles))
        turns = max(1, round(TENSOR_SHARE * self._cycle_s / POWER_WINDOW_S))
        for turn in range(turns):
            yield self._screen(screens, TENSOR_SHARE * self._cycle_s / turns)._replace(has_tensor_power=turn > 0)
        for share in STEP_SHARES:
            time.sleep(seconds := share / sum(STEP_SHARES) * STEPS_SHARE * self._cycle_s / 2)
            yield self._screen(screens, seconds)

    def turns(self) -> Iterator[_Turn]:
        while True:
            end = time.monotonic() + PRODUCTS_SHARE * self._cycle_s
            yield self._products()
            while time.monotonic() < end:
                yield self._products()
            # The screens of the SMs touch none of this memory, so they are the wait of a bit fade.
            fading = self._write(memory.BIT_FADE, self.cycles)
            yield from self._units()
            yield from self._full_load()
            self._finish("bit fade", fading)
            self.cycles += 1
            yield _Turn(self._states())


def _samples(turns: Sequence[_Turn], cards: Sequence[_Card], elapsed_s: float) -> list[Sample]:
    rates = []
    if seconds := [turn.products_s for turn in turns if turn.products_s]:
        operations = len(seconds) * PRODUCTS * sum(card.product.operations for card in cards)
        clock_hz = sum(turn.products_cycles for turn in turns) / sum(seconds)
        sms = sum(card.gpu.device.multiprocessors for card in cards)
        factors = with_factors(Sample("rate", operations / sum(seconds), "FLOP/s"), clock_hz, sms)
        rates = [sample._replace(elapsed_s=elapsed_s) for sample in factors]
    gauges = [
        Sample(GAUGES[name][0], value, GAUGES[name][1], part, None, elapsed_s)
        for part, state in enumerate(turns[-1].states)
        for name, value in state.items()
    ]
    tensor_power = [
        Sample("tensor_power", state["power_w"], "W", part, None, elapsed_s)
        for turn in [turn for turn in turns if turn.has_tensor_power][-1:]
        for part, state in enumerate(turn.states)
        if "power_w" in state
    ]
    return [*rates, *gauges, *tensor_power]


def kernels(cell: Cell, bench: Bench) -> list[Module]:
    return [PRODUCT, SCALARS, memory.PATTERNS, *tensor_modules(bench.gpu)]


def trials(cell: Cell, settings: Compute, bench: Bench) -> list[Trial]:
    bench.use_all_cards()
    cards = [_Card(gpu, settings, bench) for gpu in (bench.gpu, *bench.other_gpus)]
    bench.facts |= {"memory_bytes": cards[0].memory.size_bytes, "units": len(cards[0].screens)}
    soak = _Soak(cards, bench, min(CYCLE_S, settings.soak))
    turns, start, elapsed_s = soak.turns(), time.monotonic(), 0.0

    def next_turn() -> _Turn:
        nonlocal elapsed_s
        turn = next(turns)
        for card, state in zip(cards, turn.states, strict=True):
            if state.get("temperature_c", 0) >= _temperature_limit_c(card.gpu.device, settings):
                bench.facts["stopped"] = f"{card.gpu.device.name} reached {state['temperature_c']} °C"
        elapsed_s = time.monotonic() - start  # by the wall's clock, as the cell's timeout is
        bench.facts["cycles"] = soak.cycles
        return turn

    def is_over() -> bool:
        return (elapsed_s >= settings.soak and soak.cycles > 0) or "stopped" in bench.facts

    def run(index: int) -> list[Sample]:
        end_s, done = elapsed_s + max(SHORTEST_SAMPLE_S, settings.soak / MOST_SAMPLES), [next_turn()]
        while elapsed_s < end_s and not is_over():
            done.append(next_turn())
        return _samples(done, cards, elapsed_s)

    # Every turn checks itself, so that hours of work are not judged by their last second.
    trial = Trial(
        "fp16",
        run,
        verify=lambda index: None,
        until=lambda rounds: is_over(),
        paced_by="power",
        better=MEMORY_MAY_LIMIT,
    )
    return [replace(trial, variant=f"{len(cards)} cards", axes={"cards": len(cards)}) if bench.others else trial]
