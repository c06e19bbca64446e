"""Findings from what the vendor's library said of a GPU. A value that it did not give yields none."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from gpuchar.findings import Finding, finding
from gpuchar.gpu.host_link import has_c2c
from gpuchar.gpu.models import gpus_shown
from gpuchar.judge.state import clocks
from gpuchar.judge.state.driver import driver_reports
from gpuchar.judge.state.history import History, Observed, most, present_cells, siblings, values, whole_history
from gpuchar.judge.state.host_link import host_link
from gpuchar.judge.state.memory import memory_errors
from gpuchar.judge.state.peer_links import cause_of_wrong_data, needs_fabric, peer_links
from gpuchar.judge.state.throttling import throttling

if TYPE_CHECKING:  # `gpuchar health` has no time to load pandas
    from gpuchar.analysis.run import Run

# What is judged, and the readings of which it needs one. Most GPUs have no NVLink, so its absence is no news.
NEEDS = {
    "throttling": ("throttle_reasons",),
    "other processes": ("foreign_processes", "processes"),
    "ECC errors": ("ecc_corrected", "ecc_uncorrected"),
    "remapped rows or retired pages": ("remapped_rows", "retired_pages"),
    "PCIe replays": ("pcie_replays",),
}
NEEDS_OF_NVIDIA = {
    "ECC errors before the driver was loaded": ("lifetime_uncorrected",),
    "Xids": ("xid",),
    "whether the driver asks for a reset": ("recovery_action",),
}
NEEDS_OF_LINKED = {"the NVLinks": ("nvlinks_up",), "the NVLink fabric": ("fabric_state",)}
BASIC_READINGS = {"temperature_c", "power_w", "power_limit_w", "throttle_reasons", "ecc_corrected"}


def _names_read(*histories: History) -> set[str]:
    return {reading.name for history in histories for _, record in history for reading in record.readings}


def _silence(run: Observed, history: History) -> Iterator[Finding]:
    """A container or a vGPU may hide every reading, but it does so for all GPUs alike, and not with errors."""
    if not any(record.status == "ok" for _, record in history) or BASIC_READINGS & _names_read(history):
        return
    if BASIC_READINGS & _names_read(*siblings(run)):
        error = "it gives no temperature, power or error counts, though another GPU of this model in the host does"
        yield finding("dead_card", error=error)
    elif most(history, "query_failed"):
        yield finding("not_checked-silent")


def _foreign_processes(history: History) -> Iterator[Finding]:
    if shared := [cell.point for cell, record in history if any(values(record, "foreign_processes"))]:
        others = most(history, "foreign_processes")
        yield finding("foreign_process", count=f"{others} other process{'es' * (others != 1)}", cells=shared)


def unknown_state(run: Observed, kind: str = "unknown_state") -> Iterator[Finding]:
    device = run.device
    needs = NEEDS | (NEEDS_OF_NVIDIA if device.backend == "cuda" else {})
    if has_c2c(device):
        needs["the C2C link"] = ("c2c_links_up",)
    else:
        needs["the PCIe link"] = tuple(name for name in ("pcie_generation", "pcie_width") if getattr(device, name))
    if needs_fabric(device):
        needs |= NEEDS_OF_LINKED
    known, theirs = _names_read(list(run.records.items())), _names_read(*siblings(run))
    lacking = {subject: names for subject, names in (needs | NEEDS_OF_LINKED).items() if known.isdisjoint(names)}
    if alone := [subject for subject, names in lacking.items() if known and not theirs.isdisjoint(names)]:
        yield finding("unknown_state-alone", subjects=", ".join(alone))
    if subjects := [subject for subject in lacking if subject in needs and subject not in alone]:
        yield finding(kind, subjects=", ".join(subjects))


def wrong_results(run: Observed, suspect: str, kind: str, **evidence: str) -> Iterator[Finding]:
    """The wrong data that is charged to a device, or to the whole host."""
    wrong = dict.fromkeys(
        (cell.point, record.reason)
        for cell, record in run.whole_host.every_attempt
        if record.fact("failure") == "wrong_data" and suspect in (record.fact("suspects") or cell.device).split()
    )
    if wrong:
        reasons = [f"{point}: {reason}" for point, reason in wrong]
        yield finding(kind, "", "", "", [point for point, _ in wrong], reasons=reasons, **evidence)


def wrong_data(run: Observed) -> Iterator[Finding]:
    """Of a run of one device."""
    cause = cause_of_wrong_data(run)
    yield from wrong_results(run, run.device.name, "wrong_data-peers" if cause else "wrong_data", likely=cause)


def unexpected_cards(run: Observed) -> Iterator[Finding]:
    """Of a whole host."""
    health = run.manifest.config.get("health", {})
    cards, model = health.get("expect_cards"), health.get("expect_model")
    if cards and (visible := gpus_shown(run.manifest, cards)) != cards:
        kind = "unexpected_cards-fewer" if visible < cards else "unexpected_cards-more"
        yield finding(kind, run.manifest.host["name"], shown=visible, expected=cards, setting="health.expect_cards")
    for device in run.devices:
        if model and not device.error and model.lower() not in device.model.lower():
            evidence: dict[str, Any] = {"model": device.model, "expected": model, "setting": "health.expect_model"}
            yield finding("unexpected_cards-model", device.host, device.name, **evidence)


def state_findings(run: Observed) -> Iterator[Finding]:
    """Of a run of one device.

    What only spoils figures is judged by the present cells, and evidence of a fault by every attempt.
    """
    declared_w = run.manifest.config.get("health", {}).get("power_limit_w")
    present, history = present_cells(run), whole_history(run)
    yield from driver_reports(run, history)
    yield from _silence(run, history)
    yield from throttling(present, run.device.clock_hz)
    yield from clocks.power_limit(run, present, declared_w)
    yield from clocks.low_clocks(run, present)
    yield from _foreign_processes(present)
    yield from memory_errors(history)
    yield from host_link(run, history)
    yield from peer_links(run, present, history)


def card_findings(run: Run) -> Iterator[Finding]:
    """Of a stored run of one device."""
    yield from state_findings(run)
    if not (run.device.backend == "cpu" or run.measured.empty or run.manifest.imported_from):
        yield from unknown_state(run, "unknown_state-no_raw" if run.summary_only else "unknown_state")
