"""Listening for Xids, the numbered errors that NVIDIA's driver also writes to the kernel's log."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from gpuchar.store.manifest import Device

NO_XID = 0
WAIT_MS, START_S = 10_000, 10

Heard = tuple[str, int]
"""A GPU's UUID, and an Xid."""


def _address(handle: Any) -> int | None:
    """An event names its GPU by a handle, and a GPU that has fallen off the bus answers no question about it."""
    return ctypes.cast(handle, ctypes.c_void_p).value


class XidListener:
    """A thread that starts NVML while CuPy is still loading, and from then on sleeps in the driver."""

    def __init__(self, pci_addresses: dict[str, str | None]) -> None:
        """By UUID."""
        self._pci_addresses, self._heard = pci_addresses, list[Heard]()
        self._tell: Callable[[Heard], object] | None = None
        self._started, self._lock = threading.Event(), threading.Lock()
        threading.Thread(target=self._run, daemon=True).start()

    def wait_until_started(self) -> None:
        self._started.wait(START_S)

    @contextmanager
    def telling(self, tell: Callable[[Heard], object]) -> Iterator[None]:
        """Tells NO_XID for each GPU that it listens to, and each Xid once, also one from before the block."""
        with self._lock:
            self._tell = tell
            for heard in self._heard:
                tell(heard)
        try:
            yield
        finally:
            with self._lock:
                self._tell, self._heard = None, [heard for heard in self._heard if heard[1] == NO_XID]

    def _hear(self, heard: Heard) -> None:
        with self._lock:
            if heard not in self._heard:
                self._heard.append(heard)
                if self._tell:
                    self._tell(heard)

    def _run(self) -> None:
        with suppress(Exception):  # without NVML the Xids are unknown, like every other reading
            if self._pci_addresses:
                self._listen()
        self._started.set()

    def _listen(self) -> None:
        import pynvml as nvml

        nvml.nvmlInit()
        events, uuids = nvml.nvmlEventSetCreate(), dict[int | None, list[str]]()
        for uuid, pci_address in self._pci_addresses.items():
            with suppress(nvml.NVMLError):
                card = nvml.nvmlDeviceGetHandleByPciBusId(pci_address)
                nvml.nvmlDeviceRegisterEvents(card, nvml.nvmlEventTypeXidCriticalError, events)
                uuids.setdefault(_address(card), []).append(uuid)
                self._hear((uuid, NO_XID))
        self._started.set()
        while uuids:
            with suppress(nvml.NVMLError_Timeout):
                event = nvml.nvmlEventSetWait_v2(events, WAIT_MS)
                for uuid in uuids[_address(event.device)]:
                    self._hear((uuid, event.eventData))


@cache
def _listener(cards: frozenset[tuple[str, str | None]], process_id: int) -> XidListener:
    return XidListener(dict(cards))


def listener_of(devices: Sequence[Device]) -> XidListener:
    """A process keeps it for all its cells: while one listener sleeps, NVML lets no second one start."""
    return _listener(frozenset((d.uuid, d.pci_address) for d in devices if d.backend == "cuda"), os.getpid())
