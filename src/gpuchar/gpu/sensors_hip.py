"""AMD SMI's view of a GPU. Its Python package comes with ROCm, and gives "N/A" for what a GPU lacks."""

import os
from typing import Any

import amdsmi as smi
import psutil

from gpuchar.gpu.host_link import GENERATIONS
from gpuchar.gpu.telemetry import Sensors, read
from gpuchar.store.manifest import Device
from gpuchar.units import MIB

# Where the firmware counts the time spent under each limit. Throttling is stored in NVML's bits.
THROTTLE_BITS = {
    "ppt_residency_acc": 0x04,
    "prochot_residency_acc": 0x08,
    "socket_thm_residency_acc": 0x40,
    "vr_thm_residency_acc": 0x40,
    "hbm_thm_residency_acc": 0x40,
}
POWER_FIELDS = ("current_socket_power", "average_socket_power")
IN_USE_BYTES = 16 * MIB  # AMD SMI may list a process on every GPU, so only one that holds this much of it counts


def _is_a_cell(pid: int) -> bool:
    """Whether a process runs the same program as this one. If so, the locks keep it off this GPU."""
    try:
        return psutil.Process(pid).cmdline()[:2] == psutil.Process().cmdline()[:2]
    except psutil.Error:
        return False


def _processes(card: Any) -> tuple[list[int], list[int]]:
    """Those that are listed, and those of them that use this GPU."""
    listed = {entry["pid"]: entry["memory_usage"]["vram_mem"] for entry in smi.amdsmi_get_gpu_process_list(card)}
    return list(listed), [pid for pid, held in listed.items() if isinstance(held, int) and held >= IN_USE_BYTES]


def _other_processes(card: Any) -> int | None:
    listed, users = _processes(card)
    if os.getpid() in listed:
        return sum(not _is_a_cell(pid) for pid in users)
    return len(users) - 1 if users else None  # in a container the ids are the host's, and one of them is ours


def identify_all() -> list[dict[str, Any]]:
    """Fields of `Device`, for each GPU or partition."""
    smi.amdsmi_init()
    return [
        {
            "model": smi.amdsmi_get_gpu_asic_info(card)["market_name"],
            "uuid": smi.amdsmi_get_gpu_device_uuid(card),
            "pci_address": smi.amdsmi_get_gpu_device_bdf(card).lower(),
        }
        for card in smi.amdsmi_get_processor_handles()
    ]


def connect(device: Device) -> Sensors:
    smi.amdsmi_init()
    card = smi.amdsmi_get_processor_handle_from_bdf(device.pci_address)

    def clock_hz(kind: Any) -> Any:
        return lambda: int(smi.amdsmi_get_clock_info(card, kind)["clk"]) * 10**6

    def pcie(group: str, name: str) -> Any:
        return smi.amdsmi_get_pcie_info(card)[group][name]

    def residencies() -> dict[str, int]:
        metrics = smi.amdsmi_get_gpu_metrics_info(card)
        return {name: metrics[name] for name in THROTTLE_BITS if isinstance(metrics.get(name), int)}

    earlier = read({"residencies": residencies})

    def throttle_reasons() -> int | None:
        """Since the reading before."""
        now = residencies()
        bits = {THROTTLE_BITS[name] * (now[name] > earlier[name]) for name in now if name in earlier}
        earlier.update(now)
        return sum(bits) if bits else None

    def power_w() -> Any:
        power = smi.amdsmi_get_power_info(card)  # a GPU gives one of the two
        return next(filter(None, (watts for name in POWER_FIELDS if (watts := power[name]) != "N/A")), None)

    def energy_j() -> Any:
        counted = smi.amdsmi_get_energy_count(card)
        return counted["energy_accumulator"] * counted["counter_resolution"] / 1e6  # the resolution is in µJ

    def power_cap_w(name: str) -> Any:
        return lambda: smi.amdsmi_get_power_cap_info(card)[name] / 1e6 or None  # zero where it could not be read

    def ecc(name: str) -> Any:
        # The total is a sum over the blocks that have ECC, so it is zero on a GPU with none.
        return lambda: smi.amdsmi_get_gpu_total_ecc_count(card)[name] if smi.amdsmi_get_gpu_ecc_enabled(card) else None

    def bad_pages(status: Any) -> Any:
        return lambda: sum(page["status"] == status for page in smi.amdsmi_get_gpu_bad_page_info(card))

    def hot_spot_c(metric: Any) -> Any:
        return lambda: smi.amdsmi_get_temp_metric(card, smi.AmdSmiTemperatureType.HOTSPOT, metric) or None

    power_limits = {
        "power_limit_w": power_cap_w("power_cap"),
        "default_power_limit_w": power_cap_w("default_power_cap"),
    }
    identity = {
        "driver": lambda: smi.amdsmi_get_gpu_driver_info(card)["driver_version"],
        "serial": lambda: smi.amdsmi_get_gpu_asic_info(card)["asic_serial"],
        "firmware": lambda: smi.amdsmi_get_gpu_vbios_info(card)["version"],
        **power_limits,
        "slowdown_temperature_c": hot_spot_c(smi.AmdSmiTemperatureMetric.CRITICAL),
        "pcie_generation": lambda: GENERATIONS[pcie("pcie_static", "max_pcie_speed") / 1000],
        "pcie_width": lambda: pcie("pcie_static", "max_pcie_width") or None,
    }
    gauges = {
        "clock_hz": clock_hz(smi.AmdSmiClkType.GFX),
        "memory_clock_hz": clock_hz(smi.AmdSmiClkType.MEM),
        "temperature_c": hot_spot_c(smi.AmdSmiTemperatureMetric.CURRENT),
        "power_w": power_w,
        "throttle_reasons": throttle_reasons,
        "pcie_generation": lambda: GENERATIONS[pcie("pcie_metric", "pcie_speed") / 1000],
        "pcie_width": lambda: pcie("pcie_metric", "pcie_width") or None,
        "foreign_processes": lambda: _other_processes(card),
    }
    counters = {
        "ecc_corrected": ecc("correctable_count"),
        "ecc_uncorrected": ecc("uncorrectable_count"),
        "retired_pages": bad_pages(smi.AmdSmiMemoryPageStatus.RESERVED),
        "retirement_pending": bad_pages(smi.AmdSmiMemoryPageStatus.PENDING),
        "retirement_failed": bad_pages(smi.AmdSmiMemoryPageStatus.UNRESERVABLE),
        "pcie_replays": lambda: pcie("pcie_metric", "pcie_replay_count"),
    }
    use = {"processes": lambda: len(_processes(card)[1])}
    return Sensors(identity, gauges, counters, power_limits, energy={"energy_j": energy_j}, use=use)
