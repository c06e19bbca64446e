"""NVML's view of a GPU's NVLinks and fabric, and of the C2C link that joins a Grace CPU to its GPU."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from ctypes import byref
from typing import Any

import pynvml as nvml

from gpuchar.gpu import host
from gpuchar.gpu.host_link import plain_address
from gpuchar.gpu.telemetry import SWITCH

# Fields go by their numbers in nvml.h, because an older pynvml lacks the newer names.
NVLINK_COUNT, NVLINK_SPEED, NVLINK_COMMON_SPEED, NVLINK_STATE = 91, 164, 90, 165
NVLINK_REPLAYS, NVLINK_RECOVERIES, NVLINK_CRC = 161, 162, 163
# Blackwell's. Left out are discarded packets (212), and the sum of 213 and 214 (215).
NVLINK_5_ERRORS = (206, 207, 208, 209, 210, 211, 213, 214, 219, 221)
NVLINK_5_ERROR_RATE = 220
C2C_COUNT, C2C_STATE, C2C_SPEED, C2C_ERRORS = 170, 171, 172, (231, 232, 233)
VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by nvmlValueType_t
REMOTE_SWITCH = 2  # nvmlIntNvLinkDeviceType_t
NO_ERRORS_RATE = 0xFFF


def fields(card: Any, numbers: Iterable[int], links: Iterable[int] = (0,)) -> dict[tuple[int, int], int]:
    """By field and link, those that the GPU gives. All in one call."""
    asked = [(number, link) for link in links for number in numbers]
    answers = nvml.nvmlDeviceGetFieldValues(card, asked) if asked else ()
    return {
        key: getattr(answer.value, VALUE_MEMBERS[answer.valueType])
        for key, answer in zip(asked, answers, strict=True)
        if answer.nvmlReturn == nvml.NVML_SUCCESS
    }


def field(card: Any, number: int, link: int = 0) -> int | None:
    return fields(card, [number], [link]).get((number, link))


def _nvlink_states(card: Any) -> dict[int, int]:
    """Only the field tells a link that is asleep from one that is down. GPUs before Hopper lack it."""
    present = field(card, NVLINK_COUNT)
    states = {link: state for (_, link), state in fields(card, [NVLINK_STATE], range(present or 0)).items()}
    for link in () if states else range(present or nvml.NVML_NVLINK_MAX_LINKS):
        with suppress(nvml.NVMLError):
            states[link] = nvml.nvmlDeviceGetNvLinkState(card, link)
    return states


def _up(states: dict[int, int]) -> list[int]:
    return [link for link, state in states.items() if state]


def _nvlink_errors(card: Any, links: list[int]) -> dict[str, float]:
    """All errors, and those of the kinds that a healthy link never has: every kind but CRC."""
    if found := fields(card, (NVLINK_REPLAYS, NVLINK_RECOVERIES, NVLINK_CRC), links):
        counts = [(count, number != NVLINK_CRC) for (number, _), count in found.items()]
    elif found := fields(card, NVLINK_5_ERRORS, links):
        counts = [(count, True) for count in found.values()]
    else:
        counts = []
        for link in links:
            with suppress(nvml.NVMLError):
                counts += [
                    (nvml.nvmlDeviceGetNvLinkErrorCounter(card, link, kind), kind < nvml.NVML_NVLINK_ERROR_DL_CRC_FLIT)
                    for kind in range(nvml.NVML_NVLINK_ERROR_DL_CRC_DATA + 1)
                ]
    if not counts:
        return {}
    severe = sum(count for count, is_severe in counts if is_severe)
    return {"nvlink_errors": sum(count for count, _ in counts), "nvlink_severe_errors": severe}


def nvlink_state(card: Any) -> dict[str, float]:
    if not (states := _nvlink_states(card)):
        return {}
    links = _up(states)
    state = {"nvlinks": len(states), "nvlinks_up": len(links)} | _nvlink_errors(card, links)
    # The mantissa is in bits 8 to 11, and the negative exponent below it.
    if packed := fields(card, [NVLINK_5_ERROR_RATE], links).values():
        state["nvlink_error_rate"] = max(
            0 if rate == NO_ERRORS_RATE else (rate >> 8 & 0xF) * 10.0 ** -(rate & 0xFF) for rate in packed
        )
    return state


def nvlink_ends(card: Any) -> Counter[str]:
    """How many links lead to each PCI address, and to switches."""
    ends = Counter[str]()
    for link in _up(_nvlink_states(card)):
        with suppress(nvml.NVMLError):
            is_switch = nvml.nvmlDeviceGetNvLinkRemoteDeviceType(card, link) == REMOTE_SWITCH
            ends[SWITCH if is_switch else plain_address(nvml.nvmlDeviceGetNvLinkRemotePciInfo(card, link).busId)] += 1
    return ends


def nvlink_signalling_rate(card: Any) -> float | None:
    """Of one link, each way, in B/s."""
    speeds = fields(card, (NVLINK_SPEED, NVLINK_COMMON_SPEED), _up(_nvlink_states(card))[:1]).values()
    return 1e6 * max(speeds, default=0) or None


def fabric_state(card: Any) -> dict[str, float]:
    """The status, the mask and the summary mean something only once the GPU has joined."""
    for version in (3, 2):  # an older driver, or an older pynvml, has only version 2
        with suppress(nvml.NVMLError, AttributeError):
            info = getattr(nvml, f"c_nvmlGpuFabricInfo_v{version}_t")()
            nvml.nvmlDeviceGetGpuFabricInfoV(card, byref(info))
            if info.state != nvml.NVML_GPU_FABRIC_STATE_COMPLETED:
                return {"fabric_state": info.state} | ({"uptime_s": host.uptime_s()} if info.state else {})
            state = {"fabric_state": info.state, "fabric_status": info.status, "fabric_health_mask": info.healthMask}
            return state | ({"fabric_health": info.healthSummary} if version == 3 else {})
    return {}


def _c2c_links(card: Any) -> dict[int, int]:
    states = fields(card, [C2C_STATE], range(field(card, C2C_COUNT) or 0))
    return {link: state for (_, link), state in states.items()}


def c2c_state(card: Any) -> dict[str, int]:
    if not (links := _c2c_links(card)):
        return {}
    errors = fields(card, C2C_ERRORS, links).values()
    state = {"c2c_links": len(links), "c2c_links_up": sum(map(bool, links.values()))}
    return state | ({"c2c_errors": sum(errors)} if errors else {})


def c2c_bandwidth(card: Any) -> float | None:
    """Of the links that are up, each way, in B/s."""
    return 1e6 * sum(fields(card, [C2C_SPEED], _up(_c2c_links(card))).values()) or None
