"""NVML for a healthy GPU, except where the scenario says otherwise. Names are checked against the real package."""

import ctypes
import os
import sys
import threading
import time
from collections import Counter
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import scenario

from gpuchar.gpu import host

_found = PathFinder.find_spec("pynvml", [entry for entry in sys.path if Path(entry) != Path(__file__).parent])
_spec = spec_from_file_location("real_pynvml", _found.origin)
_real = sys.modules[_spec.name] = module_from_spec(_spec)  # where it looks for itself, to add its classes of errors
_spec.loader.exec_module(_real)
_calls, all_xids_told = Counter(), threading.Event()
FIRST_BUS, WEDGED_S = 0xA0, 30
# The verdict on an emulated GPU must not depend on the machine that runs the tests.
host.in_virtual_machine, host.uptime_s = lambda: scenario.get("hypervisor"), lambda: scenario.get("uptime_s")

HEALTHY = {
    "Serial": "1234567",
    "VbiosVersion": "96.00",
    "EnforcedPowerLimit": 700_000,
    "PowerManagementDefaultLimit": 700_000,
    "MaxPcieLinkGeneration": 5,
    "MaxPcieLinkWidth": 16,
    "CurrPcieLinkGeneration": 5,
    "CurrPcieLinkWidth": 16,
    "ClockInfo": 1000,
    "Temperature": 40,
    "TemperatureThreshold": 89,
    "PowerUsage": 300_000,
    "CurrentClocksEventReasons": 0,
    "PerformanceState": 0,
    "VirtualizationMode": 0,
    "UsedBytes": 0,
    "TotalEccErrors": 0,
    "RemappedRows": [0, 0, 0, 0],
    "PcieReplayCounter": 1,
    "Field230": 0,
    "Events": True,
    "MaxMigDeviceCount": 7,
}


def _misbehave(answer):
    if answer == "hang":
        time.sleep(600)
    if answer == "wedge":  # as if it survived SIGKILL: a copy of this process keeps its files open for a while
        if os.fork():
            time.sleep(600)
        time.sleep(WEDGED_S)
        os._exit(0)
    if isinstance(answer, dict) and "error" in answer:
        raise _real.NVMLError(getattr(_real, f"NVML_ERROR_{answer['error']}"))


def nvmlInit():
    if scenario.get("nvml") is None:
        raise _real.NVMLError(_real.NVML_ERROR_LIBRARY_NOT_FOUND)
    _misbehave(scenario.get("nvml").get("Init"))


def nvmlSystemGetDriverVersion():
    return scenario.get("driver")


def nvmlDeviceGetCount():
    return scenario.get("gpus")


def nvmlDeviceGetHandleByIndex(index):
    if scenario.is_lost(index):
        raise _real.NVMLError(_real.NVML_ERROR_GPU_IS_LOST)
    return FIRST_BUS + index


def nvmlDeviceGetHandleByPciBusId(address):
    return int(address.split(":")[1], 16)


def nvmlDeviceGetUUID(card):
    return f"GPU-{card:02x}00eeee-eeee-eeee-eeee-eeeeeeeeeeee"


def nvmlDeviceGetName(card):
    return scenario.get("model")


def nvmlDeviceGetPciInfo(card):
    return _real.nvmlPciInfo_t(bus=card)


def nvmlDeviceGetMemoryInfo(card, version):
    return _real.c_nvmlMemory_v2_t(used=_answer(card, "UsedBytes", ()))


def _answer(card, name, arguments):
    own = {"ComputeRunningProcesses": ["this one"] * bool(scenario.contexts)}
    answers = HEALTHY | own | scenario.get("nvml") | scenario.get("nvml_of").get(str(card - FIRST_BUS), {})
    answer = answers.get(f"{name}{list(arguments)}", answers.get(name))
    _misbehave(answer)
    if answer is None:
        raise _real.NVMLError(_real.NVML_ERROR_NOT_SUPPORTED)
    if isinstance(answer, dict) and "each" in answer:
        _calls[card, name, arguments] += 1
        return answer["each"][min(_calls[card, name, arguments], len(answer["each"])) - 1]
    return answer


def nvmlDeviceGetTotalEnergyConsumption(card):
    """In mJ. It moves in ticks, as a real one does."""
    return int(time.monotonic() * 200) * _answer(card, "PowerUsage", ()) // 200


def nvmlDeviceGetFieldValues(card, fields):
    """The scenario calls them "Field165", or "Field165[3]" for one link. A small value leaves the rest of its union
    as it was."""
    values = (_real.c_nvmlFieldValue_t * len(fields))()
    for value, (number, link) in zip(values, fields, strict=True):
        try:
            answer = _answer(card, f"Field{number}", (link,))
        except _real.NVMLError as error:
            value.nvmlReturn = error.value
        else:
            is_small = answer < 2**32
            value.valueType = (
                _real.NVML_VALUE_TYPE_UNSIGNED_INT if is_small else _real.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG
            )
            value.value.ullVal = answer | (0xDEAD << 32) * is_small
    return values


def _filling(name):
    """For a function that fills a struct, whose members the scenario gives."""

    def query(card, pointer):
        members = _answer(card, name, ())
        assert set(members) <= {member for member, _ in pointer._obj._fields_}
        for member, value in members.items():
            setattr(pointer._obj, member, value)

    return query


nvmlDeviceGetGpuFabricInfoV = _filling("GpuFabricInfoV")
nvmlDeviceGetSramEccErrorStatus = _filling("SramEccErrorStatus")


def nvmlDeviceGetNvLinkRemotePciInfo(card, link):
    return _real.nvmlPciInfo_t(busId=f"00000000:{FIRST_BUS + _answer(card, 'FarCard', (link,)):02X}:00.0".encode())


def nvmlDeviceValidateInforom(card):
    if _answer(card, "InforomCorrupt", ()):
        raise _real.NVMLError(_real.NVML_ERROR_CORRUPTED_INFOROM)


def nvmlDeviceGetMigMode(card):
    return [int(bool(scenario.get("mig_instances")))] * 2


def nvmlDeviceGetMigDeviceHandleByIndex(card, index):
    if index >= scenario.get("mig_instances"):
        raise _real.NVMLError(_real.NVML_ERROR_NOT_FOUND)


def nvmlEventSetCreate():
    _calls["event sets"] += 1
    if scenario.get("one_event_set") and _calls["event sets"] > 1:
        os.abort()
    return []


def nvmlDeviceRegisterEvents(card, kinds, events):
    assert kinds == _real.nvmlEventTypeXidCriticalError
    _answer(card, "Events", ())
    events += [(card, xid) for xid in scenario.get("xids").get(str(card - FIRST_BUS), ())]


def nvmlEventSetWait_v2(events, timeout_ms):
    if not events:
        all_xids_told.set()
        time.sleep(timeout_ms / 1e3)
        raise _real.NVMLError(_real.NVML_ERROR_TIMEOUT)
    card, xid = events.pop(0)
    return _real.c_nvmlEventData_t(device=ctypes.cast(card, _real.c_nvmlDevice_t), eventData=xid)


def __getattr__(name):
    real = getattr(_real, name)
    if not name.startswith("nvmlDeviceGet"):
        return real
    return lambda card, *arguments: _answer(card, name.removeprefix("nvmlDeviceGet"), arguments)
