"""Every warp of every SM does the same steps, and the majority is right: the host's half of kernels/screen.cuh."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from gpuchar.errors import NotReached, WrongData
from gpuchar.gpu.card import Command, Gpu, Kernel
from gpuchar.gpu.stopwatch import Work
from gpuchar.units import count, first_few

REPORT = np.dtype([("digest", "u8", 3), ("place", "u4"), ("cycles", "u4")])
STEPS = np.dtype([("reports", "u8"), ("trace", "u8"), *((name, "u4") for name in ("traced", "first", "count", "key"))])
QUARTERS, NOWHERE = 4, 2**32 - 1
TRACED_VALUES = 384  # of each lane in one launch
RETRIES, MOST_TRACES = 3, 256
PROBE_S = 0.005

Array = NDArray[Any]


class Difference(NamedTuple):
    """One wrong result."""

    step: int
    result: int
    lane: int
    flipped: int


def _word(results: Array) -> Array:
    return np.asarray((results ^ (results >> np.uint64(32))) & np.uint64(2**32 - 1))


def digest_of(results: Array) -> Array:
    """Of each lane, from its results in their order."""
    words, indices = _word(results), np.arange(len(results), dtype=np.uint64)[:, None]
    return np.stack([np.bitwise_xor.reduce(results), words.sum(0), (words * indices).sum(0)], axis=1)


def bit_names(bits: int) -> str:
    numbers = [bit for bit in range(bits.bit_length()) if bits >> bit & 1]
    return f"bit{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}"


class Screen(ABC):
    """Of one kind of unit. It is a `Load`, of which a repeat is one step."""

    def __init__(self, gpu: Gpu, name: str, kernel: Kernel, threads: int, inputs: int, results: int) -> None:
        self.gpu, self.name, self.key = gpu, name, 0
        self._kernel, self.threads, self._inputs, self.results = kernel, threads, inputs, results
        self._lanes, self._all_threads = gpu.lanes, threads * gpu.device.multiprocessors
        self._window = max(1, TRACED_VALUES // (inputs + results))
        self.trace_address = gpu.allocate(8 * self._window * (inputs + results) * self._lanes)
        self._spare, self._buffers = self._new_buffer(), list[int]()
        self._unchecked: list[int] = []  # the steps of each part
        self._passes = 1  # how often a step does its work
        self._step_s: dict[int, float] = {}
        self.reached: set[int] = set()
        """The places that have given right results."""

    @abstractmethod
    def _arguments(self) -> Sequence[object]:
        """The kernel's, after its `Steps`."""

    @abstractmethod
    def _describe(self, result: int, lane: int, inputs: Array) -> str:
        """What a step's result of this number is, and from which inputs."""

    @abstractmethod
    def new_inputs(self, random: Generator, turn: int) -> None:
        """Over the whole range of values."""

    @abstractmethod
    def check_against_host(self, random: Generator) -> None:
        """Where the results are exact. This finds a GPU that is wrong in all its SMs."""

    @property
    def results_a_step(self) -> int:
        return self.results * self._all_threads

    def _new_buffer(self) -> int:
        return self.gpu.allocate(self._all_threads * REPORT.itemsize)

    def _launch(self, reports: int, steps: int, first: int = 0, traced: int = NOWHERE) -> Command:
        self.gpu.fill(reports, 0xFF, self._all_threads * REPORT.itemsize)
        job = np.array([(reports, self.trace_address, traced, first, steps, self.key)], STEPS)
        return self.gpu.on_every_sm(self._kernel, self.threads, job, *self._arguments())

    def _reports(self, address: int) -> Array:
        """By warp and lane."""
        return self.gpu.download(address, REPORT, self._all_threads).reshape(-1, self._lanes)

    def _run(self, steps: int, first: int = 0, traced: int = NOWHERE) -> Array:
        self.gpu.run(self._launch(self._spare, steps, first, traced))
        return self._reports(self._spare)

    def part(self, repeats: int) -> tuple[Work, Work]:
        if len(self._unchecked) == len(self._buffers):
            self._buffers.append(self._new_buffer())
        self._unchecked.append(repeats)
        return [self._launch(self._buffers[len(self._unchecked) - 1], repeats)], []

    def _seconds_of(self, steps: int) -> float:
        (command,), _ = self.part(steps)
        start = time.perf_counter()
        self.gpu.run(command)
        elapsed_s = time.perf_counter() - start
        self.check()
        return elapsed_s

    def steps_in(self, seconds: float) -> int:
        """About. It is measured once for each size of a step."""
        steps = 1
        while self._passes not in self._step_s:
            if (elapsed_s := self._seconds_of(steps)) > PROBE_S:
                elapsed_s = min(elapsed_s, self._seconds_of(steps))  # the host may have stalled in one
            if elapsed_s > PROBE_S:
                self._step_s[self._passes] = elapsed_s / steps
            steps *= 4
        return max(1, round(seconds / self._step_s[self._passes]))

    def cycles(self, part: int) -> int:
        return int(self._reports(self._buffers[part])["cycles"].max())

    def check(self) -> None:
        parts, self._unchecked = self._unchecked, []
        for address, steps in zip(self._buffers, parts, strict=False):
            self._vote(self._reports(address), steps)

    def require_every_place(self) -> int:
        """Returns how many SMs gave right results in all their quarters."""
        sms = np.bincount([place // QUARTERS for place in self.reached]) == QUARTERS
        if (whole := int(sms.sum())) < (every := self.gpu.device.multiprocessors):
            raise NotReached(f"the {self.name} screen reached all quarters of only {whole} of {every} SMs")
        return whole

    def trace(self, place: int, first: int, steps: int) -> Array:
        """The inputs and results at one place, by step, value and lane."""
        values, windows = self._inputs + self.results, []
        for start in range(first, first + steps, self._window):
            size = min(self._window, first + steps - start) * values * self._lanes
            self.gpu.fill(self.trace_address, 0xFF, 8 * size)
            launches = (self._run(size // values // self._lanes, start, place) for _ in range(RETRIES))
            if not any(place in reports["place"] for reports in launches):
                raise NotReached(f"the {self.name} screen could not reach SM {place // QUARTERS} a second time")
            windows.append(self.gpu.download(self.trace_address, np.uint64, size))
        return np.concatenate(windows).reshape(steps, values, self._lanes)

    def _agreed_trace(self) -> tuple[Array, Array]:
        """The inputs and the results of a few steps, on which all SMs agree."""
        reports = self._run(self._window)
        self._vote(reports, self._window)
        values = self.trace(int(reports["place"][0, 0]), 0, self._window)
        inputs, results = values[:, : self._inputs], values[:, self._inputs :]
        if (digest_of(results.reshape(-1, self._lanes)) != reports["digest"][0]).any():
            raise self._wrong(f"SM {reports['place'][0, 0] // QUARTERS} gave other results when it repeated its work")
        return inputs, results

    def _require_as_host(self, inputs: Array, results: Array, expected: Array) -> None:
        for step, result, lane in np.argwhere(results != expected)[:1]:
            found, right = int(results[step, result, lane]), int(expected[step, result, lane])
            what = self._describe(result, lane, inputs[step, :, lane])
            raise self._wrong(
                f"all SMs give {found:#x} for {what}, and the host gives {right:#x}", flipped_bits=hex(found ^ right)
            )

    def _wrong(self, what: str, **facts: object) -> WrongData:
        card = self.gpu.device.name
        return WrongData(f"in {card}'s {self.name} unit, {what}", None, card, unit=self.name, **facts)

    def _majority(self, reports: Array) -> Array:
        """Each lane's digest. Where more than half of the warps have one value, it is their median."""
        digests = reports["digest"]
        if (digests == digests[0]).all():
            return np.asarray(digests[0])
        return np.asarray(np.sort(digests, axis=0)[len(digests) // 2])

    def _vote(self, reports: Array, steps: int) -> None:
        if silent := int((reports["place"] == NOWHERE).sum()):
            raise self._wrong(f"{count(silent, 'thread')} gave no result")
        majority = self._majority(reports)
        wrong = (reports["digest"] != majority).any(axis=2)
        if 2 * wrong.any(axis=1).sum() >= len(wrong):
            raise self._wrong("the SMs' results differ so much that none has a majority")
        if wrong.any():
            raise self._diagnosis(reports, majority, wrong, steps)
        self.reached.update(np.unique(reports["place"]).tolist())

    def _is_wrong_again(self, sm: int, steps: int, first: int = 0) -> bool:
        reports = self._run(steps, first)
        return bool((reports["digest"] != self._majority(reports))[reports["place"] // QUARTERS == sm].any())

    def _by_digest(self, digest: Array, right: Array, lane: int, good: int, steps: int) -> Difference | None:
        """Works where only one of the lane's results was wrong."""
        _, by_sum, by_weight = (digest - right).view(np.int64).tolist()
        if not by_sum or by_weight % by_sum or not 0 <= by_weight // by_sum < steps * self.results:
            return None
        flipped, (step, result) = digest[0] ^ right[0], divmod(by_weight // by_sum, self.results)
        value = self.trace(good, step, 1)[0, self._inputs + result, lane]
        fits = int(_word(value ^ flipped)) - int(_word(value)) == by_sum
        return Difference(step, result, lane, int(flipped)) if fits else None

    def _by_tracing(self, bad: int, good: int, steps: int) -> Difference | None:
        """Works where the fault repeats."""
        for first in range(0, steps, self._window)[:MOST_TRACES]:
            found, right = (self.trace(place, first, self._window)[:, self._inputs :] for place in (bad, good))
            for step, result, lane in np.argwhere(found != right)[:1].tolist():
                return Difference(first + step, result, lane, int((found ^ right)[step, result, lane]))
        return None

    def _evidence(self, difference: Difference, good: int) -> str:
        step, result, lane, flipped = difference
        values = self.trace(good, step, 1)[0, :, lane]
        right, what = int(values[self._inputs + result]), self._describe(result, lane, values[: self._inputs])
        return f"{right ^ flipped:#x} instead of {right:#x} ({bit_names(flipped)} flipped) for {what}"

    def _diagnosis(self, reports: Array, majority: Array, wrong: Array, steps: int) -> WrongData:
        places, (warp, lane) = reports["place"], np.argwhere(wrong)[0].tolist()
        sms, bad = np.unique(places[wrong] // QUARTERS).tolist(), int(places[warp, lane])
        good = int(places.flat[np.argmin(np.isin(places // QUARTERS, sms))])
        sm, quarter = divmod(bad, QUARTERS)
        repeats = sum(self._is_wrong_again(sm, steps) for _ in range(RETRIES))
        facts: dict[str, object] = {"sm": sm, "quarter": quarter, "repeats": f"{repeats} of {RETRIES}"}
        evidence = f"at least one wrong result among {steps * self.results:,}"
        with suppress(NotReached):  # the vote stands without the details
            difference = self._by_digest(reports["digest"][warp, lane], majority[lane], lane, good, steps)
            # Many wrong results can look like one, so a fault that repeats must show in that step alone.
            if repeats and not (difference and self._is_wrong_again(sm, 1, difference.step)):
                difference = self._by_tracing(bad, good, steps) or difference
            if difference:
                lane, evidence = difference.lane, self._evidence(difference, good)
                facts |= {"step": difference.step, "result": difference.result, "flipped_bits": hex(difference.flipped)}
        again = f"it was wrong again in {repeats} of" if repeats else "it did not repeat in"
        others = [other for other in sms if other != sm]
        also = f"; other SMs were wrong too ({first_few(others)})" * bool(others)
        where = f"SM {sm} (quarter {quarter}, lane {lane})"
        return self._wrong(f"{where} gave {evidence}; {again} {RETRIES} more tries{also}", lane=lane, **facts)
