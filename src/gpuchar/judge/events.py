"""events.csv: a host's dated findings and repairs, which stay with its GPUs from run to run.

A finding from a GPU's own measurements ends only when its cells are measured again on that GPU, or a repair names the
GPU. An event, such as an uncorrected error, needs the repair. Wrong data does not end.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pandas as pd

from gpuchar.analysis.earlier import ALL_CARDS, POINT, owners
from gpuchar.analysis.run import Run
from gpuchar.findings import Finding
from gpuchar.store.manifest import Device

Dates = dict[tuple[str, str], str]
"""When a GPU last measured a cell, any cell of a test, or any cell at all ("")."""


def dates_of(rows: pd.DataFrame, devices: Sequence[Device]) -> Dates:
    dates: Dates = {}
    if rows.empty:
        return dates
    cells = rows.assign(owner=owners(rows)).sort_values("measured")[["owner", "measured", *POINT]].drop_duplicates()
    for owner, measured, *point in cells.to_numpy():
        for card in [device.card for device in devices] if owner == ALL_CARDS else [owner]:
            dates |= {(card, "/".join(point[:parts])): measured for parts in (0, 2, 4)}
    return dates


def with_cards(found: Finding, devices: Iterable[Device]) -> Finding:
    """A finding of the whole host is about all of its GPUs."""
    return replace(found, cards=tuple(device.card for device in devices if found.device in ("", device.name)))


def dated(found: Finding, run: Run) -> Finding:
    """A finding of this run as an event. If it names no cells, it rests on all the tests of its GPUs."""
    if found.at:
        return replace(with_cards(found, run.devices), host="")
    cells = found.cells
    if found.ends == "measurement" and not cells:
        rows = run.own_rows[run.own_rows["paced_by"] != "host"]
        rows = rows[rows["device"] == found.device] if found.device else rows
        cells = tuple(sorted({f"{suite}/{test}" for suite, test in rows[["suite", "test"]].to_numpy()}))
    times = [at for cell, at in run.dates.items() if cell.point in cells and found.device in ("", cell.device)]
    if found.ends == "reading":
        times = list(run.own_rows.loc[run.own_rows["device"].str.fullmatch(found.device or ".*"), "measured"])
    at = max(times) if times and found.ends in ("measurement", "reading") else run.last_measured
    return replace(with_cards(found, run.devices), host="", cells=cells, at=at, waived=False)


def is_repaired(found: Finding, run: Run) -> bool:
    at = found.at or run.last_measured
    return found.ends != "never" and any(run.repairs.get(card, "") >= at for card in found.cards)


def is_measured_again(found: Finding, dates: Dates, at_the_same_time: bool = False) -> bool:
    def is_later(at: str) -> bool:
        return at > found.at or (at_the_same_time and at == found.at)

    cells = found.cells if found.ends == "measurement" and found.cells else [""]
    return found.ends in ("measurement", "reading") and all(
        any(is_later(dates.get((card, cell), "")) for card in found.cards) for cell in cells
    )


def standing(run: Run) -> Iterator[Finding]:
    """The events that have not ended, under the present names of their GPUs. A finding that is as old as this run's
    own cells came from those, and they give it again."""
    if not run.events:
        return
    devices = run.manifest.devices
    names = {key: device.name for device in devices for key in (device.name, device.card)}
    own, earlier = dates_of(run.own_rows, devices), dates_of(run.earlier_rows, devices)
    either = own | {key: at for key, at in earlier.items() if at > own.get(key, "")}
    for event in run.events:
        if not names.keys() >= set(event.cards):
            continue
        here = replace(event, host=devices[0].host, device=event.device and names[event.cards[0]])
        here = with_cards(here, devices) if here.device else here
        has_ended = is_measured_again(here, own, at_the_same_time=True) or is_measured_again(here, either)
        if event.kind == "repaired" or not (has_ended or is_repaired(here, run)):
            yield here


def without_repeats(findings: Iterable[Finding]) -> list[Finding]:
    """A dated finding is left out if a present one, or an older one, says the same of the same GPU."""

    def sense(found: Finding) -> tuple[object, ...]:
        return found.code, found.severity, found.device, found.cause, found.ends, found.evidence.get("xid")

    findings = list(findings)
    said = {(found.host, *sense(found)) for found in findings if not found.at}
    kept = [found for found in findings if not found.at]
    for found in sorted((found for found in findings if found.at), key=lambda found: found.at):
        if said.isdisjoint((host, *sense(found)) for host in ("", found.host)):
            said.add((found.host, *sense(found)))
            kept.append(found)
    return kept
