"""Tries one GPU, and describes it as JSON. It runs as a process of its own, because a GPU's errors stick to the
process that met them, and because a GPU may hang.

Its arguments are the libraries to load. It reads the GPU from stdin, so it can load CuPy before the GPU is known.
"""

import json
import sys
from contextlib import suppress
from typing import Any

from gpuchar.gpu import amd, host, host_link, telemetry
from gpuchar.gpu.listing import answer, version_name
from gpuchar.store.manifest import Device

TRANSFERS_PER_CLOCK = 2


def _peers(index: int) -> tuple[str, ...]:
    from gpuchar.gpu.card import driver, runtime

    peers = []
    for uuid, other in driver.device_indices(runtime.getDeviceCount()).items():
        with suppress(runtime.CUDARuntimeError):  # the other GPU's fault
            peers += [uuid] if other != index and runtime.deviceCanAccessPeer(index, other) else []
    return tuple(peers)


def describe(listed: Device) -> Device:
    """All that is known of a GPU of the listing. It makes a context on that GPU alone."""
    from gpuchar.gpu.card import attribute_number, free_bytes, index_of, runtime

    index = index_of(listed)

    def attribute(name: str) -> Any:
        try:
            return runtime.deviceGetAttribute(attribute_number(name), index)
        except (runtime.CUDARuntimeError, AttributeError):
            return None

    runtime.setDevice(index)
    is_hip, properties = runtime.is_hip, runtime.getDeviceProperties(index)
    if is_hip:
        architecture = properties["gcnArchName"].decode().partition(":")[0]
    else:
        architecture = f"sm_{properties['major']}{properties['minor']}"
    # CUDA 13 dropped the clocks from the properties.
    clock_hz, memory_clock_hz = (1e3 * (attribute(name) or 0) or None for name in ("ClockRate", "MemoryClockRate"))
    bus_width_bits = attribute("GlobalMemoryBusWidth") or None
    transfers = amd.transfers_a_clock(architecture) if is_hip else TRANSFERS_PER_CLOCK
    integrated = bool(attribute("Integrated"))
    ecc = None if is_hip else attribute("EccEnabled")  # HIP answers "off" for every GPU
    # An integrated GPU's clock and bus describe no memory of its own.
    peak = (memory_clock_hz or 0) * transfers * (bus_width_bits or 0) / 8 or None
    pci_address = runtime.deviceGetPCIBusId(index).lower()
    device = Device(
        name=listed.name,
        host=host.host_name(),
        backend="hip" if is_hip else "cuda",
        model=properties["name"].decode(),
        uuid=listed.uuid,
        pci_address=pci_address,
        driver=version_name(runtime.driverGetVersion(), is_hip),
        runtime=version_name(runtime.runtimeGetVersion(), is_hip),
        architecture=architecture,
        multiprocessors=properties["multiProcessorCount"],
        warp_size=properties["warpSize"],
        max_threads=properties["maxThreadsPerBlock"],
        clock_hz=clock_hz,
        memory_bytes=properties["totalGlobalMem"],
        free_bytes=free_bytes(index, integrated),
        cache_bytes=properties["l2CacheSize"] or None,
        memory_clock_hz=memory_clock_hz,
        bus_width_bits=bus_width_bits,
        peak_bandwidth=None if integrated else peak,
        shares_host_memory=integrated,
        ecc_enabled=None if ecc is None else bool(ecc),
        peers=_peers(index),
        in_virtual_machine=host.in_virtual_machine(),
        iommu=host_link.iommu_mode(pci_address),
        acs_enabled=host_link.acs_enabled(pci_address),
    )
    return device.model_copy(update=telemetry.identity(device))


def _try(libraries: list[str]) -> dict[str, Any]:
    from gpuchar.gpu.card import Gpu, cuda, launch

    device = describe(Device.model_validate(json.load(sys.stdin)))
    gpu = Gpu(device)  # a kernel proves the compiler, and that the driver takes its code
    gpu.run(launch(gpu.compile("gate.cu", ["nothing"])["nothing"], 1, 1))
    for library in libraries:
        module = getattr(cuda, library)
        if hasattr(module, "create"):  # CuPy may load the library only at its first call
            module.create()
    return device.model_dump()


if __name__ == "__main__":
    answer(lambda: _try(sys.argv[1:]))
