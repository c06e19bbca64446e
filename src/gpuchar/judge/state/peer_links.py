"""The links between GPUs: NVLink, its fabric of switches, and what can spoil copies over PCIe."""

from collections.abc import Iterator
from itertools import chain, pairwise

from gpuchar.findings import Finding, finding
from gpuchar.gpu.models import is_partition, model_named
from gpuchar.judge.state.history import History, Observed, growth, most, series, siblings, sittings, values
from gpuchar.store.manifest import Device
from gpuchar.units import count, show

CRC_ERRORS_A_SECOND, ERROR_RATE = 100, 1e-12  # DCGM's limits

NO_FABRIC, FABRIC_NOT_STARTED, FABRIC_IN_PROGRESS, UNHEALTHY, LIMITED = 0, 1, 2, 2, 3
JOINING_S = 600  # after boot, in which the fabric's manager may still be starting
LINKS_WITH_FABRIC = 18  # Hopper's and Blackwell's. An A100 has 12, and no fabric state even on switches.
# The health mask has two bits for each of these, by their shift, where 1 is true and 2 is false.
FABRIC_FLAGS = {
    0: "its bandwidth is degraded",
    2: "its routes are being recovered",
    4: "a route is unhealthy",
    6: "it is recovering from an access timeout",
}
CONFIGURATION_SHIFT, CORRECT = 8, 1  # of four bits; a higher value is a kind of mistake
TRANSLATING = ("DMA", "DMA-FQ")


def _is_alone(run: Observed) -> bool:
    """Whether the GPU has no use for its NVLinks. MIG turns them off."""
    return is_partition(run.device) or run.manifest.visible_gpus == 1


def needs_fabric(device: Device) -> bool:
    return bool(device.nvswitch) and (model_named(device.model).nvlinks or 0) >= LINKS_WITH_FABRIC


def _links_expected(run: Observed, up: int, best_sibling: int) -> int:
    """0 where any number may be right."""
    device, model = run.device, model_named(run.device.model)
    if not up:
        return 0 if model.nvlink_bridge or _is_alone(run) else model.nvlinks or 0
    # A virtual machine may get a part of a board without switches, whose links to the other GPUs are off. Its GPUs
    # need not lose equally many. If one of them has all its links, the board is whole.
    if device.in_virtual_machine and device.nvswitch is False and not model.nvlink_bridge:
        return best_sibling if best_sibling == model.nvlinks else 0
    return model.nvlinks or best_sibling


def _nvlinks_down(run: Observed, history: History) -> Iterator[Finding]:
    """Links that are up by the end of the first cell were only training."""
    if not (cells := [[int(up) for up in seen] for _, record in history if (seen := values(record, "nvlinks_up"))]):
        return
    if falls := [(before, after) for before, after in pairwise(chain(*cells)) if after < before]:
        yield finding("nvlink_down-during", before=falls[0][0], after=min(after for _, after in falls))
        return
    up, best_sibling = cells[0][-1], max((most(theirs, "nvlinks_up") for theirs in siblings(run)), default=0)
    if up < (expected := _links_expected(run, up, best_sibling)):
        is_off = run.device.in_virtual_machine and not (up or best_sibling)
        yield finding("nvlink_down-off" if is_off else "nvlink_down", up=up, links=expected)


def _nvlink_errors(history: History) -> Iterator[Finding]:
    if severe := growth(history, "nvlink_severe_errors"):
        yield finding(
            "nvlink_errors", count=count(severe, "new error"), detail="of kinds that a healthy link never has"
        )
    elif (rate := max(series(history, "nvlink_error_rate"), default=0)) > ERROR_RATE:
        yield finding("nvlink_errors-rate", rate=rate, allowed=ERROR_RATE)
    elif growth(history, "nvlink_errors"):
        parts = [(growth(part, "nvlink_errors"), max(seconds, 1)) for part, seconds in sittings(history)]
        errors, seconds = max(parts, key=lambda part: part[0] / part[1])
        detail = f"in {show(seconds, 's')}, where {CRC_ERRORS_A_SECOND} CRC errors a second are normal"
        detail += "" if series(history, "nvlink_severe_errors") else " (this run did not record their kinds)"
        kind = "nvlink_errors" if errors > CRC_ERRORS_A_SECOND * seconds else "nvlink_errors-few"
        if errors:
            yield finding(kind, count=count(errors, "new error"), detail=detail)


def _fabric_problems(history: History, state: float) -> Iterator[tuple[str, str]]:
    summaries = series(history, "fabric_health")
    masks = set(map(int, series(history, "fabric_health_mask")))
    if state == FABRIC_NOT_STARTED:
        yield "fabric", "the GPU has not begun to join it"
    if status := most(history, "fabric_status"):
        yield "fabric", f"the GPU failed to join it, with NVML's error {status}"
    for shift, words in FABRIC_FLAGS.items():
        if any(mask >> shift & 3 == 1 for mask in masks):
            yield "fabric", words
    if any(mask >> CONFIGURATION_SHIFT & 0xF > CORRECT for mask in masks):
        yield "fabric", "it is configured wrongly"
    if UNHEALTHY in summaries:
        yield "fabric", "the driver reports that it is unhealthy"
    if LIMITED in summaries:
        yield "fabric-limited", "its capacity is limited"
    if state == FABRIC_IN_PROGRESS:
        yield "fabric-limited", "the GPU has not finished joining it"


def _fabric(run: Observed, present: History) -> Iterator[Finding]:
    """Joining is a state that passes, so only the last reading says whether the GPU has joined."""
    device, model = run.device, model_named(run.device.model)
    history = sorted(present, key=lambda attempt: attempt[1].fact("started"))
    if not (states := series(history, "fabric_state")):
        return
    if states[-1] == NO_FABRIC and needs_fabric(device):
        yield finding("fabric-missing")
    elif problems := list(_fabric_problems(history, states[-1])):
        has_no_switch = model.nvlink_bridge or (model.name and not model.nvlinks)
        is_unused = has_no_switch or is_partition(device) or (device.in_virtual_machine and _is_alone(run))
        kind = "fabric-unused" if is_unused and not device.nvswitch else problems[0][0]
        uptime_s = [JOINING_S, *series(history, "uptime_s")][-1]
        if kind != "fabric-unused" and states[-1] in (FABRIC_NOT_STARTED, FABRIC_IN_PROGRESS) and uptime_s < JOINING_S:
            yield finding("not_checked-joining", uptime=show(uptime_s, "s"), allowed=JOINING_S // 60)
        else:
            yield finding(kind, problems="; ".join(words for _, words in problems))


def peer_links(run: Observed, present: History, history: History) -> Iterator[Finding]:
    fabric = list(_fabric(run, present))
    if not any(found.code == "not_checked" for found in fabric):  # until then, its links need not be up
        yield from _nvlinks_down(run, history)
    yield from _nvlink_errors(history)
    yield from fabric


def cause_of_wrong_data(run: Observed) -> str:
    """A sentence on the host's settings, if the only wrong data of this host was between peers over PCIe. Else ""."""
    wrong = [record for _, record in run.whole_host.every_attempt if record.fact("failure") == "wrong_data"]
    # A cell ends at its first wrong byte, so its last variant has it.
    links = [[text for (_, name), text in record.facts.items() if name == "peer_link"][-1:] for record in wrong]
    if not links or any(link != ["PCIe"] for link in links):
        return ""
    cards, only = run.manifest.devices, "Only copies between peers over PCIe were wrong"
    causes = {
        "the IOMMU translates addresses (boot with iommu=pt)": any(card.iommu in TRANSLATING for card in cards),
        "a PCIe bridge has ACS on (turn it off in the BIOS)": any(card.acs_enabled for card in cards),
    }
    if found := [cause for cause, holds in causes.items() if holds]:
        return f"{only}. The likely cause is not the GPU, but that {' and that '.join(found)}."
    if any(card.acs_enabled is None for card in cards):
        return f"{only}. ACS can cause that, and only root can read it: look for SrcValid+ in `sudo lspci -vvv`."
    return ""
