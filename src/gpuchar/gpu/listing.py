"""Which GPUs there are. It makes no context on any GPU, and for NVIDIA's it needs no CuPy.

As a program, it takes the vendor and prints JSON.
"""

import json
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ConfigDict

from gpuchar.errors import GpucharError
from gpuchar.gpu import host, telemetry
from gpuchar.gpu.driver import Driver
from gpuchar.gpu.models import is_partition
from gpuchar.gpu.presence import COMPUTE_CAPABILITY
from gpuchar.store.manifest import UNKNOWN_SIZES, Device

VISIBLE = "CUDA_VISIBLE_DEVICES"
VISIBILITY_VARIABLES = (VISIBLE, "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
UNIDENTIFIED = "unidentified card"


class Listing(BaseModel):
    """The counts are as in `Manifest`."""

    model_config = ConfigDict(defer_build=True)

    devices: list[Device]
    whole_cards: int | None = None
    partitions: int | None = None


def version_name(number: int, is_hip: bool) -> str:
    if is_hip:
        return f"ROCm {number // 10_000_000}.{number // 100_000 % 100}"
    return f"CUDA {number // 1000}.{number % 1000 // 10}"


def is_unidentified(device: Device) -> bool:
    return device.model == UNIDENTIFIED


def showing_only(cards: Sequence[Device]) -> dict[str, str]:
    """The variables that let CUDA see only the working ones of these GPUs: a dead GPU can keep it from starting.

    CUDA has other names for MIG instances, and a GPU that shares the host's memory has no neighbours.
    """
    if any(card.backend != "cuda" or card.shares_host_memory or is_partition(card) for card in cards):
        return {}
    return {VISIBLE: ",".join(card.uuid for card in cards if not card.error)}


def _unidentified(place: int, error: str) -> dict[str, Any]:
    return {"model": UNIDENTIFIED, "uuid": f"unknown-{place}", "error": error}


def _nvml_cards(identify: Callable[[Any], dict[str, Any]]) -> dict[int, dict[str, Any]]:
    """By index, each GPU that NVML counts and that this process may use. One that it cannot reach has an `error`."""
    import pynvml as nvml

    cards = {}
    for index in range(nvml.nvmlDeviceGetCount()):
        try:
            cards[index] = identify(nvml.nvmlDeviceGetHandleByIndex(index))
        except (nvml.NVMLError_NoPermission, nvml.NVMLError_NotSupported):
            continue
        except nvml.NVMLError_FunctionNotFound:  # the driver is too old, which is no fault of the GPU's
            raise
        except nvml.NVMLError as error:
            cards[index] = _unidentified(index, f"NVMLError: {error} (nvidia-smi's GPU {index})")
    return cards


def _hide_lost_cards() -> dict[int, str]:
    """NVML's error for each GPU that it counts but cannot reach, by its index. CUDA leaves such a GPU out without a
    word, or fails. Where only some GPUs are visible, nobody knows whether a lost one is among them."""
    found = {}
    with suppress(Exception):  # no NVML
        import pynvml as nvml

        nvml.nvmlInit()
        cards, named = nvml.nvmlDeviceGetCount(), os.environ.get(VISIBLE)
        if named is not None and ("MIG" in named or len([name for name in named.split(",") if name]) < cards):
            return {}
        found = _nvml_cards(lambda card: {"uuid": nvml.nvmlDeviceGetUUID(card)})
    if lost := {index: card["error"] for index, card in found.items() if "error" in card}:
        os.environ[VISIBLE] = ",".join(card["uuid"] for index, card in found.items() if index not in lost)
    return lost


def _mig_counts() -> dict[str, int]:
    """CUDA shows a process only one MIG instance, but NVML shows all."""
    import pynvml as nvml

    def parts(card: Any) -> int:
        instances = 0
        with suppress(nvml.NVMLError):
            if nvml.nvmlDeviceGetMigMode(card)[0]:
                for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(card)):
                    with suppress(nvml.NVMLError_NotFound):
                        nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index)
                        instances += 1
        return instances or 1

    cards = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
    return {"whole_cards": len(cards), "partitions": sum(map(parts, cards))}


def _counts(devices: Sequence[Device]) -> dict[str, int]:
    if any(map(is_partition, devices)):
        return telemetry.read({"counts": _mig_counts})
    cards = {str(device.pci_address or device.uuid).partition(".")[0] for device in devices}
    is_split = len(cards) < len(devices)  # an AMD GPU's partitions are the functions of one PCI device
    return {"whole_cards": len(cards), "partitions": len(devices)} if is_split else {}


def _identify(driver: Driver, index: int) -> dict[str, Any]:
    try:
        place = driver.text("pci_address", index).lower()
        card = {"model": driver.text("device_name", index), "uuid": driver.device_uuid(index), "pci_address": place}
        if not driver.is_hip:
            major, minor = (driver.number("device_attribute", attribute, index) for attribute in COMPUTE_CAPABILITY)
            card["architecture"] = f"sm_{major}{minor}"
        return card
    except GpucharError as error:
        return _unidentified(index, str(error))


def _devices(cards: Iterable[tuple[int, dict[str, Any]]], is_hip: bool) -> list[Device]:
    shared: dict[str, Any] = {"host": host.host_name(), "backend": "hip" if is_hip else "cuda", **UNKNOWN_SIZES}
    shared["in_virtual_machine"] = host.in_virtual_machine()
    return [Device.model_validate({"name": f"gpu{index}", **shared, **card}) for index, card in cards]


def list_by_library(vendor: str) -> Listing:
    """The whole GPUs, as nvidia-smi or amd-smi numbers them. It starts neither CUDA nor HIP."""
    if is_hip := vendor == "amd":
        from gpuchar.gpu.sensors_hip import identify_all

        cards = dict(enumerate(identify_all()))
    else:
        import pynvml as nvml

        from gpuchar.gpu.sensors_cuda import identify

        nvml.nvmlInit()
        cards = _nvml_cards(identify)
    devices = _devices(cards.items(), is_hip)
    return Listing(devices=devices, **_counts(devices))


def list_cards(vendor: str) -> Listing:
    if is_hip := vendor == "amd":
        from gpuchar.gpu.card import driver

        lost = {}
    else:
        lost, driver = _hide_lost_cards(), Driver(is_hip=False)
    try:
        driver.call("init", 0)
    except GpucharError as error:
        if lost:
            raise GpucharError(next(iter(lost.values()))) from error
        raise
    cards = [_identify(driver, index) for index in range(driver.number("device_count"))]
    for index, message in lost.items():
        cards.insert(index, _unidentified(index, message))
    devices = _devices(enumerate(cards), is_hip)
    # The driver is the host's, so one GPU that answers is enough.
    queries = (telemetry.sensors(device).identity for device in devices if not device.error)
    versions = (telemetry.read({"driver": query["driver"]}) for query in queries if query)
    version = next(filter(None, versions), None) or {"driver": version_name(driver.number("version"), is_hip)}
    return Listing(devices=[device.model_copy(update=version) for device in devices], **_counts(devices))


def answer(work: Callable[[], dict[str, Any]]) -> None:
    """Print the result, or what went wrong, as one line of JSON."""
    try:
        result = work()
    except Exception as error:
        kind = "" if isinstance(error, GpucharError) else f"{type(error).__name__}: "
        result = {"failure": kind + " ".join(str(error).split())[:400]}
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    answer(lambda: list_cards(sys.argv[1]).model_dump())
