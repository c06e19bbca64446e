"""The host: its identity, its memory, and the device `cpu`."""

import ctypes
import mmap
import os
import platform
import re
import signal
import socket
import time
from collections.abc import Set
from pathlib import Path

import psutil

from gpuchar.store.manifest import Device
from gpuchar.units import parse_size, show_size

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
CPUS = Path("/sys/devices/system/cpu")
NODES = Path("/sys/devices/system/node")
PCI_DEVICES = Path("/sys/bus/pci/devices")

PR_SET_PDEATHSIG = 1
_mappings: list[mmap.mmap] = []


def host_name() -> str:
    return os.environ.get("GPUCHAR_HOST") or socket.gethostname().split(".")[0]


def cpu_model() -> str:
    match = re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return match[1] if match else platform.machine()


def in_virtual_machine() -> bool | None:
    """Only x86 processors say so."""
    flags = re.search(r"^flags\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return "hypervisor" in flags[1].split() if flags else None


def uptime_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def describe_host() -> dict[str, str]:
    return {"name": host_name(), "cpu": cpu_model(), "kernel": platform.release(), "python": platform.python_version()}


def _cgroup_room_bytes() -> list[int]:
    """What is left under each memory limit from our own cgroup up, in version 2 or 1."""
    rooms = []
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        files = ("memory.limit_in_bytes", "memory.usage_in_bytes") if controllers else ("memory.max", "memory.current")
        for level in (Path(group), *Path(group).parents):
            folder = CGROUPS / controllers / level.relative_to("/")
            try:
                limit, used = (int((folder / name).read_text()) for name in files)
                # The kernel drops idle page cache before it refuses memory.
                idle = re.findall(r"inactive_file (\d+)", (folder / "memory.stat").read_text())
            except (OSError, ValueError):
                continue  # no such level, or its limit is "max"
            rooms.append(limit - used + max(map(int, idle), default=0))
    return rooms


def available_bytes() -> int:
    return max(0, min([psutil.virtual_memory().available, *_cgroup_room_bytes()]))


def array_at(address: int, size_bytes: int) -> memoryview:
    return memoryview((ctypes.c_uint8 * size_bytes).from_address(address)).cast("B")


def allocate(size_bytes: int) -> int:
    """The address of untouched pages, which last until `release`."""
    try:
        _mappings.append(mmap.mmap(-1, size_bytes, flags=mmap.MAP_PRIVATE))
    except OSError as error:
        raise MemoryError(f"the host cannot allocate {show_size(size_bytes)}: {error.strerror}") from None
    return ctypes.addressof(ctypes.c_char.from_buffer(_mappings[-1]))


def release() -> None:
    _mappings.clear()


def parse_cpu_list(text: str) -> set[int]:
    """The kernel's list format: 0-3,8."""
    ranges = (part.partition("-") for part in text.strip().split(",") if part)
    return {cpu for first, _, last in ranges for cpu in range(int(first), int(last or first) + 1)}


def bind_near(device: Device) -> int:
    """Keep this process on the CPUs near the GPU, unless all of those are forbidden. Returns how many it has."""
    allowed = os.sched_getaffinity(0)
    listing = PCI_DEVICES / str(device.pci_address) / "local_cpulist"
    near = parse_cpu_list(listing.read_text()) & allowed if listing.exists() else set()
    os.sched_setaffinity(0, near or allowed)
    return len(near or allowed)


def far_cpus(device: Device, allowed: Set[int]) -> set[int]:
    """The allowed CPUs of the NUMA node that is farthest from the GPU; none if there is no other node."""
    own = PCI_DEVICES / str(device.pci_address) / "numa_node"
    near = NODES / f"node{own.read_text().strip() if own.exists() else -1}"
    if not near.exists():
        return set()
    nodes = sorted(NODES.glob("node[0-9]*"), key=lambda node: int(node.name[4:]))
    by_distance = sorted(zip(map(int, (near / "distance").read_text().split()), nodes, strict=True), reverse=True)
    candidates = (parse_cpu_list((node / "cpulist").read_text()) & allowed for _, node in by_distance if node != near)
    return next(filter(None, candidates), set())


def _last_level_cache_bytes() -> int | None:
    """Summed over the separate caches that our CPUs use."""
    caches = {
        (int((cache / "level").read_text()), (cache / "shared_cpu_list").read_text()): (cache / "size").read_text()
        for cpu in os.sched_getaffinity(0)
        for cache in CPUS.glob(f"cpu{cpu}/cache/index*")
        if (cache / "size").exists()
    }
    last = max((level for level, _ in caches), default=0)
    return sum(parse_size(size) for (level, _), size in caches.items() if level == last) or None


def cpu_device() -> Device:
    return Device(
        name="cpu",
        host=host_name(),
        backend="cpu",
        model=cpu_model(),
        uuid="cpu",
        architecture=platform.machine(),
        multiprocessors=len(os.sched_getaffinity(0)),
        memory_bytes=psutil.virtual_memory().total,
        free_bytes=available_bytes(),
        cache_bytes=_last_level_cache_bytes(),
        shares_host_memory=True,
    )


def die_with_parent() -> None:
    """After `kill -9` of the workflow, no orphan may keep the GPU and its memory."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
