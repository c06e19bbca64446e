"""NVML's view of a GPU."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from ctypes import byref
from functools import partial
from typing import Any

import pynvml as nvml

from gpuchar.gpu import faults, host, nvml_links
from gpuchar.gpu.models import is_partition, model_named
from gpuchar.gpu.telemetry import SWITCH, Queries, Sensors, settled
from gpuchar.store.manifest import Device

RECOVERY_ACTION = 230  # a field of nvml.h
JOINING = nvml.NVML_GPU_FABRIC_STATE_IN_PROGRESS
GUEST_MODES = (nvml.NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH, nvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU)


def _remapped_rows(card: Any) -> dict[str, int]:
    corrected, uncorrected, pending, failed = map(int, nvml.nvmlDeviceGetRemappedRows(card))
    rows = {"remapped_rows": corrected + uncorrected, "remapped_rows_uncorrected": uncorrected}
    return rows | {"remap_pending": pending, "remap_failed": failed}


def _lifetime_errors(card: Any, name: str, kind: int) -> dict[str, int]:
    """Those in the caches and registers (SRAM) are a part of the total, which no remapped row mends."""
    counts = {f"lifetime_{name}": (total := nvml.nvmlDeviceGetTotalEccErrors(card, kind, nvml.NVML_AGGREGATE_ECC))}
    with suppress(nvml.NVMLError):
        place = nvml.NVML_AGGREGATE_ECC, nvml.NVML_MEMORY_LOCATION_SRAM
        counts[f"lifetime_sram_{name}"] = total and nvml.nvmlDeviceGetMemoryErrorCounter(card, kind, *place)
    return counts


def _sram_threshold_exceeded(card: Any) -> int:
    nvml.nvmlDeviceGetSramEccErrorStatus(card, byref(status := nvml.c_nvmlEccSramErrorStatus_v1_t()))
    return int(status.bThresholdExceeded)


def _inforom_corrupt(card: Any) -> bool:
    try:
        nvml.nvmlDeviceValidateInforom(card)
    except nvml.NVMLError_CorruptedInforom:
        return True
    return False


def _in_virtual_machine(card: Any) -> bool:
    """The driver knows it on ARM hosts too, whose processors do not say."""
    return nvml.nvmlDeviceGetVirtualizationMode(card) in GUEST_MODES or bool(host.in_virtual_machine())


def _lacks_nvlinks(device: Device, state: Mapping[str, float]) -> bool:
    """It is normal to have none at all under MIG, or without the optional bridge."""
    model, up = model_named(device.model), state["nvlinks_up"]
    is_unlinked = not up and (model.nvlink_bridge or is_partition(device) or not model.nvlinks)
    return not is_unlinked and up < (model.nvlinks or state["nvlinks"])


def _query_failed(card: Any) -> int | None:
    """Whether NVML gives an unknown error, which is not how it says that a reading is unsupported or forbidden."""
    try:
        nvml.nvmlDeviceGetPerformanceState(card)
    except nvml.NVMLError_Unknown:
        return 1
    return None


def identify(card: Any) -> dict[str, Any]:
    """Fields of `Device`. As in CUDA's names, the model of a split GPU has the word MIG."""
    place = nvml.nvmlDeviceGetPciInfo(card)
    found = {
        "model": nvml.nvmlDeviceGetName(card),
        "uuid": nvml.nvmlDeviceGetUUID(card),
        "pci_address": f"{place.domain:04x}:{place.bus:02x}:{place.device:02x}.0",
    }
    try:
        nvml.nvmlDeviceGetPerformanceState(card)  # the driver remembers a name, but must ask the GPU for this
    except nvml.NVMLError as error:
        if faults.is_of_hardware(type(error).__name__):
            return found | {"error": f"NVMLError: {error}"}
    with suppress(nvml.NVMLError):
        found["model"] += " MIG" * nvml.nvmlDeviceGetMigMode(card)[0]
    return found


def connect(device: Device) -> Sensors:
    nvml.nvmlInit()
    card = nvml.nvmlDeviceGetHandleByPciBusId(device.pci_address)
    # Under MIG the GPU at this address is shared, and its other processes are no intruders.
    whole_card = nvml.nvmlDeviceGetUUID(card) == device.uuid

    def ecc(kind: int) -> Any:
        return lambda: nvml.nvmlDeviceGetTotalEccErrors(card, kind, nvml.NVML_VOLATILE_ECC)

    def other_processes() -> int | None:
        # Counted, not matched by id: in a container NVML gives the host's ids. One of them is this process.
        running = len(nvml.nvmlDeviceGetComputeRunningProcesses(card))
        return running - 1 if running and whole_card else None

    def throttle_reasons() -> Any:
        try:
            return nvml.nvmlDeviceGetCurrentClocksEventReasons(card)
        except nvml.NVMLError:  # an older driver has only the older name
            return nvml.nvmlDeviceGetCurrentClocksThrottleReasons(card)

    def once_settled(name: str, query: Callable[[Any], Any], may_pass: Callable[[Any], bool]) -> Queries:
        return {name: partial(settled, device, name, partial(query, card), may_pass)}

    power_limits = {
        "power_limit_w": lambda: nvml.nvmlDeviceGetEnforcedPowerLimit(card) / 1e3,
        "default_power_limit_w": lambda: nvml.nvmlDeviceGetPowerManagementDefaultLimit(card) / 1e3,
    }
    identity = {
        "driver": nvml.nvmlSystemGetDriverVersion,
        "serial": lambda: nvml.nvmlDeviceGetSerial(card),
        "firmware": lambda: nvml.nvmlDeviceGetVbiosVersion(card),
        **power_limits,
        "application_clock_hz": lambda: nvml.nvmlDeviceGetDefaultApplicationsClock(card, nvml.NVML_CLOCK_SM) * 1e6,
        "top_memory_clock_hz": lambda: nvml.nvmlDeviceGetMaxClockInfo(card, nvml.NVML_CLOCK_MEM) * 1e6,
        # The generation is the most that the GPU and its slot can do together, but the width is the GPU's alone.
        "pcie_generation": lambda: nvml.nvmlDeviceGetMaxPcieLinkGeneration(card) or None,
        "pcie_width": lambda: nvml.nvmlDeviceGetMaxPcieLinkWidth(card) or None,
        "c2c_bandwidth": partial(nvml_links.c2c_bandwidth, card),
        "nvswitch": lambda: SWITCH in ends if (ends := nvml_links.nvlink_ends(card)) else None,
        "inforom_corrupt": partial(_inforom_corrupt, card),
        "in_virtual_machine": partial(_in_virtual_machine, card),
    }
    gauges = {
        "clock_hz": lambda: nvml.nvmlDeviceGetClockInfo(card, nvml.NVML_CLOCK_SM) * 10**6,
        "memory_clock_hz": lambda: nvml.nvmlDeviceGetClockInfo(card, nvml.NVML_CLOCK_MEM) * 10**6,
        "temperature_c": lambda: nvml.nvmlDeviceGetTemperature(card, nvml.NVML_TEMPERATURE_GPU),
        "power_w": lambda: nvml.nvmlDeviceGetPowerUsage(card) / 1e3,
        "throttle_reasons": throttle_reasons,
        "pcie_generation": lambda: nvml.nvmlDeviceGetCurrPcieLinkGeneration(card) or None,
        "pcie_width": lambda: nvml.nvmlDeviceGetCurrPcieLinkWidth(card) or None,
        "foreign_processes": other_processes,
    }
    counters = {
        "ecc_corrected": ecc(nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
        "ecc_uncorrected": ecc(nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
        "remapped_rows": partial(_remapped_rows, card),
        "retired_pages": lambda: sum(len(nvml.nvmlDeviceGetRetiredPages(card, cause)) for cause in (0, 1)),
        "retirement_pending": lambda: nvml.nvmlDeviceGetRetiredPagesPendingStatus(card),
        "pcie_replays": lambda: nvml.nvmlDeviceGetPcieReplayCounter(card),
        **once_settled("nvlinks_up", nvml_links.nvlink_state, partial(_lacks_nvlinks, device)),
        **once_settled("c2c_links_up", nvml_links.c2c_state, lambda now: now["c2c_links_up"] < now["c2c_links"]),
    }
    status: Queries = {
        **power_limits,
        "lifetime_corrected": partial(_lifetime_errors, card, "corrected", nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED),
        "lifetime_uncorrected": partial(_lifetime_errors, card, "uncorrected", nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED),
        "sram_threshold_exceeded": partial(_sram_threshold_exceeded, card),
        "repair_pending": lambda: int(any(nvml.nvmlDeviceGetRepairStatus(card))),
        "unrepairable_memory": lambda: int(nvml.nvmlDeviceGetUnrepairableMemoryFlag_v1(card)),
        "recovery_action": partial(nvml_links.field, card, RECOVERY_ACTION),
        **once_settled("fabric_state", nvml_links.fabric_state, lambda now: now["fabric_state"] == JOINING),
        "query_failed": partial(_query_failed, card),
    }
    nvlinks: Queries = {
        "ends": partial(nvml_links.nvlink_ends, card),
        "signalling_rate": partial(nvml_links.nvlink_signalling_rate, card),
    }
    # A MIG instance cannot be charged with the energy of the whole GPU.
    energy = {"energy_j": lambda: nvml.nvmlDeviceGetTotalEnergyConsumption(card) / 1e3 if whole_card else None}
    use = {
        "processes": lambda: len(nvml.nvmlDeviceGetComputeRunningProcesses(card)),
        "used_bytes": lambda: nvml.nvmlDeviceGetMemoryInfo(card, nvml.nvmlMemory_v2).used,  # without the driver's own
    }
    return Sensors(identity, gauges, counters, status, nvlinks, energy, use)
