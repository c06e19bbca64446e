"""One GPU through CuPy: memory, kernels and streams. A process keeps its kernels from cell to cell."""

import hashlib
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpuchar.errors import GpucharError, Skip
from gpuchar.gpu import amd, host
from gpuchar.gpu.driver import Driver
from gpuchar.gpu.kernels import Module, compile_options, kernel_source
from gpuchar.paths import cache_dir
from gpuchar.store.atomic import write_atomically
from gpuchar.store.manifest import HOPPER, Device
from gpuchar.units import MIB, show_size

os.environ.setdefault(
    "CUPY_CACHE_DIR", str(cache_dir() / "kernels")
)  # CuPy's default is in a home that may be read-only

from pathlib import Path

import cupy

cuda = cupy.cuda
runtime = cuda.runtime
driver = Driver(runtime.is_hip)

Stream = Any
Kernel = Any
Command = Callable[[Stream], object]
"""Queues one piece of work on a stream."""

POISON = 0xFF
DISPLAY_RESERVE_BYTES = 512 * MIB  # for the windows that are opened during a run
ERROR_MEMORY_ALLOCATION = 2  # the same number in CUDA and HIP
SHARED_MEMORY_SHARE = 0.5  # of the host's available memory, where the GPU draws on it: taking 95% can freeze the host
# hipDeviceAttribute_t, by CUDA's names. CuPy's constants on ROCm have an older order, and name other attributes.
HIP_ATTRIBUTES = {
    "ClockRate": 5,
    "Integrated": 16,
    "KernelExecTimeout": 18,
    "GlobalMemoryBusWidth": 59,
    "MemoryClockRate": 60,
    "MultiProcessorCount": 63,
}

CLEARING_SHARE = 1 / 32  # of the memory's bandwidth, with a margin: the rate at which the driver clears freed memory
LEAST_FREE_SHARE = 0.02  # of a GPU's memory, which the next cell may need before it takes the scratch memory over


@dataclass
class _Scratch:
    """A GPU's large allocations, which outlast their cell: making and freeing them can take longer than the cell."""

    free_bytes: int = 0
    """Before they were made."""
    unused: list[tuple[int, int]] = field(default_factory=list)
    """The size and address of each."""
    cleared_s: float = 0
    """When the driver will have cleared all that was freed on the GPU."""


_scratch: dict[int, _Scratch] = {}
_loaded: dict[tuple[int, Module], dict[str, Kernel]] = {}


def attribute_number(name: str) -> int:
    return HIP_ATTRIBUTES[name] if runtime.is_hip else int(getattr(runtime, f"cudaDevAttr{name}"))


def index_of(device: Device) -> int:
    if (index := driver.device_indices(runtime.getDeviceCount()).get(device.uuid)) is None:
        raise GpucharError(f"{device.name} ({device.uuid}) is no longer visible")
    return index


def free_bytes(index: int, shares_host_memory: bool) -> int:
    """What gpuchar may take of the current GPU, whose index this is."""
    free: int = runtime.memGetInfo()[0]
    if runtime.deviceGetAttribute(attribute_number("KernelExecTimeout"), index):  # a watchdog means a display
        free -= min(DISPLAY_RESERVE_BYTES, free // 2)
    return min(free, int(host.available_bytes() * SHARED_MEMORY_SHARE)) if shares_host_memory else free


@dataclass(frozen=True)
class Launch:
    """A command that is known to keep to its stream."""

    kernel: Kernel
    blocks: tuple[int, ...]
    threads: int
    arguments: tuple[object, ...]
    shared_bytes: int

    def __call__(self, stream: Stream) -> None:
        self.kernel(self.blocks, (self.threads,), self.arguments, stream=stream, shared_mem=self.shared_bytes)


def launch(
    kernel: Kernel, grid: int | tuple[int, ...], threads: int, *arguments: object, shared_bytes: int = 0
) -> Command:
    """Arguments are NumPy scalars of the kernel's own types, or one-element structured arrays."""
    return Launch(kernel, grid if isinstance(grid, tuple) else (grid,), threads, arguments, shared_bytes)


def copying(target: int, source: int, size_bytes: int) -> Command:
    """Between any two kinds of memory."""
    return lambda stream: runtime.memcpyAsync(target, source, size_bytes, runtime.memcpyDefault, stream.ptr)


def _hopper_cubin(name: str, source: str, options: tuple[str, ...]) -> Path:
    nvrtc, options = cuda.nvrtc, (*options, "-default-device", "-arch=sm_90a")
    key = hashlib.sha256(repr((source, options, nvrtc.getVersion())).encode()).hexdigest()
    if not (path := cache_dir() / "kernels" / f"{key[:32]}.sm_90a.cubin").exists():
        program = nvrtc.createProgram(source, name, (), ())
        try:
            nvrtc.compileProgram(program, options)
        except nvrtc.NVRTCError:
            raise GpucharError(f"{name} does not compile: {nvrtc.getProgramLog(program)}") from None
        write_atomically(path, nvrtc.getCUBIN(program) + b"\0")  # CuPy drops the last byte, as of a string
    return path


class Gpu:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.index = index_of(device)
        self.use()
        self.stream = self.new_stream()
        self.owned = ExitStack()
        """What `release` undoes."""
        self._scratch = _scratch.setdefault(self.index, _Scratch())
        self._usual_fetch_bytes = 0
        self._reached: set[int] = set()

    def release(self) -> None:
        """Leave the process as the cell found it, but for its kernels and its scratch memory."""
        self.use()
        runtime.deviceSynchronize()
        self.limit_fetch(0)
        for peer in self._reached:
            runtime.deviceDisablePeerAccess(peer)
        self.owned.close()
        if self._scratch.unused and runtime.memGetInfo()[0] < LEAST_FREE_SHARE * self.device.memory_bytes:
            self._free_scratch()

    @property
    def lanes(self) -> int:
        """Of a warp."""
        return int(self.properties["warpSize"])

    @property
    def is_hopper_or_later(self) -> bool:
        return self.device.capability >= HOPPER

    @cached_property
    def properties(self) -> dict[str, Any]:
        return dict(runtime.getDeviceProperties(self.index))

    @property
    def most_shared_bytes(self) -> int:
        """Of one block."""
        return int(self.properties["sharedMemPerBlock" if runtime.is_hip else "sharedMemPerBlockOptin"])

    @property
    def tells_places(self) -> bool:
        """Whether kernels that include hardware.cuh work."""
        return not runtime.is_hip or (self.device.architecture or "").startswith("gfx9")

    def require_places(self) -> None:
        if not self.tells_places:
            raise Skip(f"gpuchar cannot tell on which compute unit of {self.device.architecture} a kernel runs")

    def require_cycle_counter(self) -> None:
        if not amd.counts_cycles(self.device):
            raise Skip(f"this test counts cycles, and {self.device.architecture}'s counter wraps too soon")

    def use(self) -> None:
        runtime.setDevice(self.index)

    def limit_fetch(self, size_bytes: int) -> None:
        """Ask the L2 to fetch at most so much on a miss, or with 0 as much as usual. CUDA only.

        It is a limit of the context, which `release` resets. It may wait for the GPU, so not behind the gate.
        """
        if size_bytes or self._usual_fetch_bytes:
            self.use()
            limit = runtime.cudaLimitMaxL2FetchGranularity
            self._usual_fetch_bytes = self._usual_fetch_bytes or runtime.deviceGetLimit(limit)
            runtime.deviceSetLimit(limit, size_bytes or self._usual_fetch_bytes)

    def new_event(self) -> int:
        self.use()
        event: int = runtime.eventCreate()
        self.owned.callback(runtime.eventDestroy, event)
        return event

    def new_stream(self, non_blocking: bool = True) -> Stream:
        self.use()
        return cuda.Stream(non_blocking=non_blocking)

    def reach(self, peer: "Gpu") -> bool:
        """Let this GPU address the peer's memory, if it can. Without an NVSwitch, it can reach eight at a time."""
        if can := peer.device.uuid in self.device.peers:
            self.use()
            runtime.deviceEnablePeerAccess(peer.index)
            self._reached.add(peer.index)
        return can

    def leave(self, peer: "Gpu") -> None:
        """Undo `reach`."""
        self.use()
        runtime.deviceDisablePeerAccess(peer.index)
        self._reached.remove(peer.index)

    def _free(self, size_bytes: int, address: int) -> None:
        self.use()
        runtime.free(address)
        clearing_s = size_bytes / (CLEARING_SHARE * (self.device.peak_bandwidth or math.inf))
        self._scratch.cleared_s = max(self._scratch.cleared_s, time.monotonic()) + clearing_s

    def wait_until_cleared(self) -> None:
        """The driver clears freed memory in the background, which takes bandwidth from whatever runs meanwhile."""
        time.sleep(max(0, self._scratch.cleared_s - time.monotonic()))

    def _free_scratch(self) -> None:
        while self._scratch.unused:
            self._free(*self._scratch.unused.pop())

    def free_bytes(self) -> int:
        self._free_scratch()
        return free_bytes(self.index, self.device.shares_host_memory)

    def scratch_bytes(self) -> int:
        """As `free_bytes`, for a cell that will call `allocate_scratch`."""
        if not self._scratch.unused:
            self._scratch.free_bytes = self.free_bytes()
        return self._scratch.free_bytes

    def _malloc(self, size_bytes: int) -> int:
        self.use()
        try:
            address: int = runtime.malloc(size_bytes)
        except runtime.CUDARuntimeError as error:
            if error.status != ERROR_MEMORY_ALLOCATION:
                raise
            if not self._scratch.unused:
                raise MemoryError(f"{self.device.name} cannot allocate {show_size(size_bytes)}") from None
            self._free_scratch()
            return self._malloc(size_bytes)
        return address

    def allocate(self, size_bytes: int) -> int:
        self.owned.callback(self._free, size_bytes, address := self._malloc(size_bytes))
        return address

    def allocate_scratch(self, size_bytes: int) -> int:
        """As `allocate`, but a later cell that asks for this size gets the same memory, poisoned."""
        if kept := next((kept for kept in self._scratch.unused if kept[0] == size_bytes), None):
            self._scratch.unused.remove(kept)
            self.fill(kept[1], POISON, size_bytes)
        else:
            self._free_scratch()
            kept = size_bytes, self._malloc(size_bytes)
        self.owned.callback(self._scratch.unused.insert, 0, kept)
        return kept[1]

    def allocate_pinned(self, size_bytes: int) -> NDArray[np.uint8]:
        """Host memory that every device can address by the same pointer."""
        self.use()
        address = runtime.hostAlloc(size_bytes, runtime.hostAllocMapped | runtime.hostAllocPortable)
        self.owned.callback(runtime.freeHost, address)
        return np.frombuffer(host.array_at(address, size_bytes), np.uint8)

    def compile(
        self, file: str | Path, names: Iterable[str], defines: Mapping[str, object] | None = None
    ) -> dict[str, Kernel]:
        return self.load(Module(file, tuple(names), tuple((defines or {}).items())))

    def load(self, module: Module) -> dict[str, Kernel]:
        """Its kernels or template instances by name, loaded: loading one behind the gate would deadlock."""
        self.use()
        if (self.index, module) not in _loaded:
            source, names = kernel_source(module.file), list(dict.fromkeys(module.names))
            options = compile_options({"LANES": self.device.warp_size, **dict(module.defines)}) + module.options
            if module.for_hopper:
                built = cupy.RawModule(path=str(_hopper_cubin(Path(module.file).name, source, options)))
            else:
                built = cupy.RawModule(code=source, options=options, name_expressions=names)
            _loaded[self.index, module] = {name: built.get_function(name) for name in names}
        return _loaded[self.index, module]

    def load_all(self, modules: Iterable[Module]) -> None:
        """On all cores. One that does not compile is left for its cell to report."""
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            for module in dict.fromkeys(modules):
                pool.submit(self.load, module)

    def on_every_sm(self, kernel: Kernel, threads: int, *arguments: object) -> Command:
        """A launch of one block on each SM: a block takes all the shared memory that it may, so no second one fits."""
        self.use()
        if not runtime.is_hip:
            kernel.max_dynamic_shared_size_bytes = self.most_shared_bytes
        return launch(kernel, self.device.multiprocessors, threads, *arguments, shared_bytes=self.most_shared_bytes)

    def chain(
        self,
        kernel: Kernel,
        grid: int | tuple[int, ...],
        threads: int,
        launches: Sequence[Sequence[object]],
        shared_bytes: int = 0,
    ) -> list[Command]:
        """A launch for each list of arguments, of a kernel that begins with `follow_previous_launch()`.

        Where the GPU can, each is made ready while the one before it drains, which closes the gap between them.
        """
        can_chain = self.is_hopper_or_later
        blocks = grid if isinstance(grid, tuple) else (grid,)

        def command(place: int, arguments: Sequence[object]) -> Command:
            if place == 0 or not can_chain:
                return launch(kernel, grid, threads, *arguments, shared_bytes=shared_bytes)
            arrays = [np.asarray(argument) for argument in arguments]
            return lambda stream: driver.launch_chained(
                kernel.kernel.ptr, blocks, threads, shared_bytes, arrays, stream.ptr
            )

        return [command(place, arguments) for place, arguments in enumerate(launches)]

    def run(self, *commands: Command) -> None:
        """Untimed work, finished when this returns."""
        self.use()
        for command in commands:
            command(self.stream)
        self.stream.synchronize()

    def fill(self, address: int, byte: int, size_bytes: int) -> None:
        self.run(lambda stream: runtime.memsetAsync(address, byte, size_bytes, stream.ptr))

    def copy(self, target: int, source: int, size_bytes: int) -> None:
        self.run(copying(target, source, size_bytes))

    def upload(self, array: NDArray[Any]) -> int:
        address = self.allocate(array.nbytes)
        self.copy(address, array.ctypes.data, array.nbytes)
        return address

    launch = staticmethod(launch)  # for plugins, which get a `Gpu` and import nothing that loads CuPy

    def download(self, address: int, dtype: DTypeLike, count: int) -> NDArray[Any]:
        array = np.empty(count, dtype)
        self.copy(array.ctypes.data, address, array.nbytes)
        return array
