"""A GPU's state from the vendor's library. What the library does not give is left out: unknown, never zero."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import Any

from gpuchar.gpu.host_link import read_bridges, read_pcie_path
from gpuchar.store.cells import Reading, Record
from gpuchar.store.manifest import Device
from gpuchar.units import MIB, show_size

SWITCH = "switch"  # the far end of an NVLink that does not lead straight to a GPU
IDLE_BYTES = 256 * MIB  # room for a display server
PERIOD_S = 0.25
PERIOD_GROWTH = 0.002  # of the time elapsed, so that hours of readings stay a few thousand
SETTLING_READINGS = 8  # a period apart

THROTTLE_REASONS = {  # NVML's bits for a clock that is held down under load
    0x04: "the power limit",
    0x08: "a hardware slowdown",
    0x20: "the temperature (by the driver)",
    0x40: "the temperature (by the hardware)",
    0x80: "the power supply's brake",
}

Queries = Mapping[str, Callable[[], Any]]
"""Each gives the value of its name, or a plain dict of several values by their own names."""


@dataclass(frozen=True)
class Sensors:
    identity: Queries = field(default_factory=dict)
    """Fields of `Device`."""
    gauges: Queries = field(default_factory=dict)
    """Read throughout a cell."""
    counters: Queries = field(default_factory=dict)
    """Read before and after it."""
    status: Queries = field(default_factory=dict)
    """Read after it."""
    nvlinks: Queries = field(default_factory=dict)
    """`ends`, the number of links to each plain PCI address and to SWITCH; and one link's `signalling_rate`."""
    energy: Queries = field(default_factory=dict)
    """`energy_j`, which the GPU has used since some earlier time."""
    use: Queries = field(default_factory=dict)
    """`processes` that compute on the GPU, and the `used_bytes` of its memory."""


def connect(device: Device) -> Sensors:
    found: Sensors = import_module(f"gpuchar.gpu.sensors_{device.backend}").connect(device)
    of_link = {
        "pcie_width_at_start": found.gauges["pcie_width"],
        "pcie_path": lambda: None if device.in_virtual_machine else read_pcie_path(str(device.pci_address)) or None,
    }
    gauges: Queries = {**found.gauges, "bridges": partial(read_bridges, device)}
    return replace(found, identity={**found.identity, **of_link}, gauges=gauges)


def sensors(device: Device) -> Sensors:
    if device.backend != "cpu":
        # No library, no permission, or a GPU that it does not know. AMD SMI says so on stdout, which carries results.
        with suppress(Exception), redirect_stdout(sys.stderr):
            return connect(device)
    return Sensors()


def read(queries: Queries) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, query in queries.items():
        with suppress(Exception):  # each library has errors of its own for "not on this card"
            values |= answer if type(answer := query()) is dict else {name: answer}
    return {name: value for name, value in values.items() if value not in (None, "", "N/A")}


_lasting: dict[tuple[str, str], float] = {}


def settled(
    device: Device, name: str, query: Callable[[], Mapping[str, float]], may_pass: Callable[[Mapping[str, float]], bool]
) -> Mapping[str, float]:
    """A query's answer. A bad state that may pass, such as links that are training, is read again for a while. A
    process waits only once for the same bad value of `name`."""
    answer, key = query(), (device.uuid, name)
    if _lasting.pop(key, None) != answer.get(name):
        for _ in range(SETTLING_READINGS):
            if name not in answer or not may_pass(answer):
                break
            time.sleep(PERIOD_S)
            answer = query()
    if name in answer:
        _lasting[key] = answer[name]
    return answer


def why_in_use(use: Mapping[str, float]) -> str:
    """From the readings of `Sensors.use`; "" for an idle GPU. In a container NVML may list no process of the host's,
    but it still counts their memory."""
    if "processes" not in use:
        return "the driver does not say whether it is in use"
    if processes := int(use["processes"]):
        return f"it is in use by {processes} process{'es' * (processes > 1)}"
    return (
        f"it is in use: {show_size(use['used_bytes'])} are allocated" if use.get("used_bytes", 0) > IDLE_BYTES else ""
    )


def identity(device: Device) -> dict[str, Any]:
    return read(sensors(device).identity)


@contextmanager
def watching(card: Sensors, readings: list[Reading]) -> Iterator[None]:
    """Append the GPU's state to `readings` while the block runs."""
    start, done = time.monotonic(), threading.Event()

    def take(queries: Queries) -> None:
        elapsed_s = time.monotonic() - start
        readings.extend([Reading(name, value, elapsed_s) for name, value in read(queries).items()])

    def watch() -> None:
        while not done.wait(PERIOD_S + PERIOD_GROWTH * (time.monotonic() - start)):
            take(card.gauges)

    take(card.counters)
    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        take(card.gauges)  # at once, while the clocks and the link are still those of the load
        done.set()
        thread.join()
        take({**card.counters, **card.status})


def throttle_bits(record: Record) -> list[int]:
    seen = [int(reading.value) for reading in record.readings if reading.name == "throttle_reasons"]
    return [bit for bit in THROTTLE_REASONS if any(value & bit for value in seen)]
