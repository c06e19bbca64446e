"""The vendor's driver through ctypes, for what CuPy does not wrap and for loops that must not pass through Python."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any
from uuid import UUID

import psutil

from gpuchar.errors import GpucharError

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Our name for a call, and CUDA's and HIP's. Both take the same arguments, all of them integers or pointers.
FUNCTIONS = {
    "launch": ("cuLaunchKernel", "hipModuleLaunchKernel"),
    "last_error": ("cudaGetLastError", "hipGetLastError"),
    "kernel_attribute": ("cuFuncGetAttribute", "hipFuncGetAttribute"),
    "device_attribute": ("cuDeviceGetAttribute", "hipDeviceGetAttribute"),
    "init": ("cuInit", "hipInit"),
    "version": ("cuDriverGetVersion", "hipDriverGetVersion"),
    "device_count": ("cuDeviceGetCount", "hipGetDeviceCount"),
    "device_name": ("cuDeviceGetName", "hipDeviceGetName"),
    "device_uuid": ("cuDeviceGetUuid_v2", "hipDeviceGetUuid"),  # only version 2 tells MIG instances apart
    "pci_address": ("cuDeviceGetPCIBusId", "hipDeviceGetPCIBusId"),
    "device_sync": ("cuCtxSynchronize", "hipDeviceSynchronize"),
    "stream_sync": ("cuStreamSynchronize", "hipStreamSynchronize"),
    "stream_wait": ("cuStreamWaitEvent", "hipStreamWaitEvent"),
    "event_record": ("cuEventRecord", "hipEventRecord"),
    "event_sync": ("cuEventSynchronize", "hipEventSynchronize"),
    "event_elapsed": ("cuEventElapsedTime", "hipEventElapsedTime"),
    "to_device": ("cuMemcpyHtoDAsync_v2", "hipMemcpyHtoDAsync"),
    "to_host": ("cuMemcpyDtoHAsync_v2", "hipMemcpyDtoHAsync"),
    "memset": ("cuMemsetD8Async", "hipMemsetD8Async"),
    "begin_capture": ("cuStreamBeginCapture_v2", "hipStreamBeginCapture"),
    "end_capture": ("cuStreamEndCapture", "hipStreamEndCapture"),
    "instantiate": ("cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags"),
    "graph_launch": ("cuGraphLaunch", "hipGraphLaunch"),
    "graph_nodes": ("cuGraphGetNodes", "hipGraphGetNodes"),
    "graph_edges": ("cuGraphGetEdges", "hipGraphGetEdges"),
    "node_type": ("cuGraphNodeGetType", "hipGraphNodeGetType"),
    "graph_destroy": ("cuGraphDestroy", "hipGraphDestroy"),
    "executable_destroy": ("cuGraphExecDestroy", "hipGraphExecDestroy"),
}
PROGRAMMATIC_STREAM_SERIALIZATION = 6  # CUlaunchAttributeID


class _LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("padding", ctypes.c_int), ("value", ctypes.c_int * 16))


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid_and_block", ctypes.c_uint * 6),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_LaunchAttribute)),
        ("attribute_count", ctypes.c_uint),
    )


def pointers_to(arguments: Sequence[NDArray[Any]]) -> ctypes.Array[ctypes.c_void_p]:
    """A launch's list of parameters. The arrays must outlive it."""
    return (ctypes.c_void_p * len(arguments))(*(argument.ctypes.data for argument in arguments))


class Driver:
    def __init__(self, is_hip: bool) -> None:
        self.is_hip = is_hip
        # On ROCm, the very copy of the runtime that CuPy has loaded.
        loaded = (m.path for m in psutil.Process().memory_maps() if "libamdhip64" in m.path) if is_hip else None
        self.library_path = next(loaded) if loaded else "libcuda.so.1"
        self._library = ctypes.CDLL(self.library_path)
        self.function = cache(self._function)

    def symbol(self, name: str) -> str:
        return FUNCTIONS[name][self.is_hip]

    def _function(self, name: str) -> Any:
        if self.symbol(name).startswith("cuda"):  # the driver keeps no last error; only the runtime does
            found = import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cudart")  # it comes with CuPy
            return getattr(ctypes.CDLL(found.abs_path), self.symbol(name))
        return getattr(self._library, self.symbol(name))

    def error(self, symbol: str, status: int) -> GpucharError:
        text = ctypes.c_char_p()
        if self.is_hip:
            self._library.hipGetErrorName.restype = ctypes.c_char_p
            text.value = self._library.hipGetErrorName(status)
        else:
            self._library.cuGetErrorName(status, ctypes.byref(text))
        return GpucharError(f"{symbol} failed with {(text.value or b'an unknown error').decode()} ({status})")

    def call(self, name: str, *arguments: object) -> None:
        if status := self.function(name)(*(ctypes.c_void_p(a) if isinstance(a, int) else a for a in arguments)):
            raise self.error(self.symbol(name), status)

    def number(self, name: str, *arguments: object) -> int:
        self.call(name, ctypes.byref(value := ctypes.c_int()), *arguments)
        return value.value

    def text(self, name: str, index: int) -> str:
        self.call(name, buffer := ctypes.create_string_buffer(256), len(buffer), index)
        return buffer.value.decode()

    def device_uuid(self, index: int) -> str:
        """CuPy reads the UUID as a C string, which a zero byte cuts short, and has none on ROCm."""
        raw = ctypes.create_string_buffer(16)
        self.call("device_uuid", raw, index)
        if not (self.is_hip and raw.value.isalnum()):
            return f"GPU-{UUID(bytes=raw.raw)}"
        # HIP's bytes are the digits that rocminfo prints. They are "XX" on every GPU that has no number, and a GPU's
        # partitions may share them. The PCI address tells both apart: a partition's number is its function.
        digits, place = raw.value.decode(), re.split("[:.]", self.text("pci_address", index))
        return "-".join(["GPU", digits, *(place if digits == "XX" else [] if place[-1] == "0" else place[-1:])])

    def device_indices(self, count: int) -> dict[str, int]:
        """By UUID, of the GPUs that answer."""
        indices = {}
        for index in range(count):
            with suppress(GpucharError):
                indices[self.device_uuid(index)] = index
        return indices

    def launch_chained(
        self,
        function: int,
        grid: tuple[int, ...],
        threads: int,
        shared_bytes: int,
        arguments: Sequence[NDArray[Any]],
        stream: int,
    ) -> None:
        """CUDA's programmatic dependent launch."""
        attribute = _LaunchAttribute(id=PROGRAMMATIC_STREAM_SERIALIZATION, value=(1,))
        config = _LaunchConfig((*(*grid, 1, 1)[:3], threads, 1, 1), shared_bytes, stream, ctypes.pointer(attribute), 1)
        parameters = pointers_to(arguments)
        if status := self._library.cuLaunchKernelEx(ctypes.byref(config), ctypes.c_void_p(function), parameters, None):
            raise self.error("cuLaunchKernelEx", status)
