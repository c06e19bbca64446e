"""Timing on the device: events on the stream that does the work, behind a gate that hides Python's pace."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

import numpy as np

from gpuchar.errors import GpucharError
from gpuchar.gpu.card import Command, Gpu, Stream, launch, runtime
from gpuchar.gpu.clock import CycleCounter
from gpuchar.gpu.kernels import GATE

Work = Sequence[Command]
"""Commands that are timed as one, in order."""

GATE_TIMEOUT_S = 2  # below a display's watchdog
FALLBACK_CLOCK_HZ = 2e9
HEAD_START = 256  # commands queued before the gate opens: near 1,000 the driver's queue is full, and the host blocks
OPENED, TIMED_OUT = 0, 1
COUNTED_S = 100e-6  # the least work whose clock can be told: counters and events lie up to a microsecond apart


class Stopwatch:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.gated = False
        self._gate = gpu.load(GATE)["gate"]
        self._flags = gpu.allocate_pinned(8).view(np.uint32)
        self._flags[:] = 0
        self._ticket = self._queued = 0
        self._events: list[int] = []
        self._used_events = 0
        self._streams: list[Stream] = []
        self._counters: list[CycleCounter] = []

    def time(self, work: Work, lead_in: Work = ()) -> float:
        """`lead_in` runs just before the work, and is not timed."""
        return self.one_by_one([work], lead_in)[0]

    def one_by_one(self, works: Sequence[Work], lead_in: Work = ()) -> list[float]:
        """Seconds of each work, alone on the device."""
        pairs = []
        for work in works:
            with self._behind_gate():
                for command in lead_in:
                    command(self.gpu.stream)
                pairs.append(self._queue(work, self.gpu.stream))
        self._finish([self.gpu.stream])
        return [_seconds(*pair) for pair in pairs]

    def with_clocks(self, works: Sequence[Work]) -> list[tuple[float, float | None]]:
        """As `one_by_one`, each with the clock that it ran at, where the GPU can tell."""
        if not self.gpu.tells_places:
            return [(elapsed_s, None) for elapsed_s in self.one_by_one(works)]
        self._counters += [CycleCounter(self.gpu) for _ in range(len(works) - len(self._counters))]
        stream, marks = self.gpu.stream, []
        for work, counter in zip(works, self._counters, strict=False):
            with self._behind_gate():
                counter.before(stream)
                start, end = self._queue(work, stream)
                counter.after(stream)
                marks.append((start, end, self._mark(stream)))
        self._finish([stream])
        # `start` and `last` each follow a reading of the counters, so they are as far apart as the readings are.
        return [
            (
                elapsed_s := _seconds(start, end),
                counter.cycles() / _seconds(start, last) if elapsed_s >= COUNTED_S else None,
            )
            for (start, end, last), counter in zip(marks, self._counters, strict=False)
        ]

    def together(self, works: Sequence[Work], stream_count: int) -> tuple[float, list[float]]:
        """Deal the works round-robin to streams. Returns the span from first start to last end, and each one's time."""
        streams = self.side_streams(min(stream_count, len(works)))
        with self._behind_gate():
            origin = self._mark(self.gpu.stream)
            for stream in streams:
                runtime.streamWaitEvent(stream.ptr, origin, 0)
            pairs = [self._queue(work, streams[i % len(streams)]) for i, work in enumerate(works)]
        self._finish([self.gpu.stream, *streams])
        span_s = max(_seconds(origin, end) for _, end in pairs) - min(_seconds(origin, start) for start, _ in pairs)
        return span_s, [_seconds(*pair) for pair in pairs]

    def side_streams(self, count: int) -> list[Stream]:
        """They last as long as the cell."""
        self._streams += [self.gpu.new_stream() for _ in range(count - len(self._streams))]
        return self._streams[:count]

    @contextmanager
    def _behind_gate(self) -> Iterator[None]:
        self.gpu.use()
        self._queued = 0
        if self.gated:
            self._ticket += 1
            patience = np.int64(GATE_TIMEOUT_S * (self.gpu.device.clock_hz or FALLBACK_CLOCK_HZ))
            flags = np.uint64(self._flags.ctypes.data)
            launch(self._gate, 1, 1, flags, np.uint32(self._ticket), patience)(self.gpu.stream)
        try:
            yield
        finally:
            self._flags[OPENED] = self._ticket

    def _count_command(self) -> None:
        self._queued += 1
        if self._queued == HEAD_START:
            self._flags[OPENED] = self._ticket

    def _mark(self, stream: Stream) -> int:
        if self._used_events == len(self._events):
            self._events.append(self.gpu.new_event())
        event = self._events[self._used_events]
        self._used_events += 1
        runtime.eventRecord(event, stream.ptr)
        self._count_command()
        return event

    def _queue(self, work: Work, stream: Stream) -> tuple[int, int]:
        start = self._mark(stream)
        for command in work:
            command(stream)
            self._count_command()
        return start, self._mark(stream)

    def _finish(self, streams: Sequence[Stream]) -> None:
        for stream in streams:
            stream.synchronize()
        self._used_events = 0
        if self._flags[TIMED_OUT]:
            raise GpucharError(
                f"the gate stayed shut for {GATE_TIMEOUT_S} s, as it does under a profiler or with"
                " CUDA_LAUNCH_BLOCKING; set sampling.gate to false (gpuchar memory: --no-gate)"
            )


def across_cards(works: Sequence[tuple[Gpu, Work]]) -> float:
    """Seconds from first start to last end, by the host's clock: events of two GPUs cannot be compared."""
    start = time.perf_counter()
    for turn in zip_longest(*(work for _, work in works)):
        for (gpu, _), command in zip(works, turn, strict=True):
            if command:
                gpu.use()
                command(gpu.stream)
    for gpu, _ in works:
        gpu.run()
    return time.perf_counter() - start


def _seconds(start: int, end: int) -> float:
    return float(runtime.eventElapsedTime(start, end)) / 1e3
