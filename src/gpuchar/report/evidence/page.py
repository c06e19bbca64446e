"""The pack's page, which needs no other file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import median
from typing import Any

import pandas as pd
from markupsafe import Markup

from gpuchar.analysis import metrics
from gpuchar.findings import verdict
from gpuchar.gpu.describe import describe_device
from gpuchar.judge.state.driver import HARDWARE_XIDS, SURVIVED_XIDS
from gpuchar.judge.state.history import History, growth, series, whole_history
from gpuchar.report.display import finding_box, table_html
from gpuchar.report.evidence.rerun import selector
from gpuchar.report.evidence.subjects import Subject
from gpuchar.report.pages import TEMPLATES
from gpuchar.report.provenance import GAUGES
from gpuchar.store.cells import Cell
from gpuchar.store.counters import read_counters
from gpuchar.store.manifest import Device, Manifest
from gpuchar.store.network import ALL_CARDS, Network
from gpuchar.suite.results import where
from gpuchar.units import apart, count, in_words, show, show_range, show_share
from gpuchar.version import __version__

MOST_ROWS = 8  # of figures and of failures, so that a GPU usually prints on one sheet
COUNTERS = {name: label for name, (label, unit) in GAUGES.items() if not unit and name != "foreign_processes"} | {
    "lifetime_corrected": "Corrected ECC errors, lifetime",
    "lifetime_uncorrected": "Uncorrected ECC errors, lifetime",
    "lifetime_sram_uncorrected": "Uncorrected SRAM errors, lifetime",
    "remap_pending": "Row remap pending",
    "remap_failed": "Row remap failed",
}


@dataclass(frozen=True)
class Case:
    """All that the page says about one subject."""

    subject: Subject
    manifest: Manifest
    failing: pd.DataFrame
    siblings: pd.DataFrame
    network: Network | None
    folder: str
    """Its host's, in the pack."""
    config: Mapping[str, Any] | None
    """That of `command`. An imported run has neither."""
    command: str


def _table(rows: Sequence[Mapping[str, object]]) -> Markup:
    """Without the columns that are None in every row."""
    return table_html(pd.DataFrame(rows).dropna(axis="columns", how="all").fillna("")) if rows else Markup()


def _identity(case: Case) -> dict[str, str]:
    manifest, device = case.manifest, case.subject.device
    measured = {"Imported" if manifest.imported_from else "Measured": f"{manifest.started:%Y-%m-%d %H:%M} UTC"}
    if device is None:
        facts = manifest.host.items() if not manifest.nodes else ()
        return {"Host": case.subject.host} | {key.capitalize(): text for key, text in facts if key != "name"} | measured
    first = {"Model": device.model, "Serial number": device.serial, "UUID": device.uuid}
    first |= {"Firmware (VBIOS)": device.firmware, "Driver": device.driver}
    first |= {"Host": device.host, "Slot (PCI address)": device.pci_address}
    wanted = ("PCIe link", "Host link", "ECC", "Power limit", "Runtime", "Cannot be used", "Kind")
    more = {label: text for label, text in describe_device(device).items() if label in wanted}
    return {label: text or "not recorded" for label, text in first.items()} | measured | more


def _figure(row: Any, name: str) -> dict[str, object]:
    measured, bound = apart(row.median, row.bound, row.unit)
    reference = f"{row.against}: {bound if row.expected == row.bound else show(row.expected, row.unit)}"
    healthy, spread = None, None
    if row.siblings > 0:
        healthy = f"{show(row.siblings_median, row.unit)} ({count(int(row.siblings), 'GPU')})"
        spread = show_range(row.siblings_lowest, row.siblings_highest, row.unit)
    return {
        "Figure": metrics.metric_name(row) + f" (from {row.device})" * (name not in ("", row.device)),
        "Measured": measured,
        "Healthy siblings": healthy,
        "Their range": spread,
        "Slower by": show_share(1 - row.speed, 0) if row.speed < 1 else None,
        "Reference": reference,
        "Bound": bound,
    }


def _failures(case: Case) -> list[dict[str, object]]:
    siblings = where(case.siblings, model=case.subject.device.model) if case.subject.device else case.siblings

    def passed(cell: Cell) -> int:
        rows = where(siblings, **dict(zip(Cell._fields[1:], cell[1:], strict=True)))
        return len(rows[["host", "device"]].drop_duplicates())

    attempts = {(cell, record.fact("started"), record.reason): None for cell, record in case.subject.failures}
    return [
        {
            "Test": cell.point,
            "Started (UTC)": _time(started),
            "What happened": reason,
            "Siblings that passed": passed(cell) if len(siblings) else None,
        }
        for cell, started, reason in attempts
    ]


def _time(started: str) -> str:
    return started[:19].replace("T", " ")


def _counters(subject: Subject, history: History) -> list[dict[str, object]]:
    if subject.run and subject.run.summary_only:
        highest = read_counters(subject.run.folder, subject.run.manifest).get(subject.name, {})
        return [{"Counter": label, "Highest": f"{highest[n]:,}"} for n, label in COUNTERS.items() if n in highest]
    return [
        {"Counter": label, "First": f"{read[0]:,.0f}", "Last": f"{read[-1]:,.0f}", "Rise": f"{growth(history, name):,}"}
        for name, label in COUNTERS.items()
        if (read := series(history, name))
    ]


def _conditions(history: History) -> Iterator[str]:
    for name, (label, unit) in GAUGES.items():
        if unit and (read := series(history, name)):
            yield f"{label.lower()} {show_range(min(read), max(read), unit)}"


def _xids(history: History) -> list[dict[str, object]]:
    meanings = HARDWARE_XIDS | SURVIVED_XIDS
    return [
        {
            "Xid": int(reading.value),
            "Meaning": meanings.get(int(reading.value), "see NVIDIA's Xid catalogue"),
            "During the test": cell.point,
            "Started (UTC)": _time(record.fact("started")),
        }
        for cell, record in history
        for reading in record.readings
        if reading.name == "xid" and reading.value
    ]


def _network_figures(network: Network, subject: Subject) -> list[dict[str, str]]:
    """Its best result shows what the host can do, whichever partner it had."""
    pairs, rows = [result for result in network.results if len(result.hosts) == 2], []
    for name in dict.fromkeys(name for result in pairs if subject.host in result.hosts for name in result.figures):
        rates = [
            (subject.host in pair.hosts, pair.figures[name].bus_bandwidth) for pair in pairs if name in pair.figures
        ]
        own, others = ([rate for is_own, rate in rates if is_own == wanted] for wanted in (True, False))
        rows.append(
            {
                "Network test": "all GPUs" if name == ALL_CARDS else name,
                "Best bus bandwidth": f"{show(max(own), 'B/s')} ({count(len(own), 'test')})",
                "Median of the other pairs": show(median(others) if others else None, "B/s"),
            }
        )
    return [row for row in rows if subject.name in ("", row["Network test"])]


def _ports(network: Network, host: str) -> list[dict[str, object]]:
    states = [ports[host] for result in network.results for ports in (result.before, result.after) if host in ports]
    return [
        {
            "Port": name,
            "State": port.state,
            "Rate": f"{port.rate_bits / 1e9:g} Gbit/s",
            "Error counters, first to last": "; ".join(
                f"{key} {states[0].get(name, port).errors.get(key, 0):,} to {last:,}"
                for key, last in port.errors.items()
            )
            or "all 0",
        }
        for name, port in (states[-1] if states else {}).items()
    ]


def _scope(config: Mapping[str, Any], device: Device | None) -> str:
    suites = config["suites"]
    tests = [config.get(suite, {}).get("tests") for suite in suites]
    named = [f"{s} ({', '.join(of)})" if of and len(suites) <= 3 else s for s, of in zip(suites, tests, strict=True)]
    is_alone = device and config["devices"] == selector(device)
    return f"the {in_words(named)} tests on {'this GPU' if is_alone else 'all GPUs of the original run'}"


def _section(case: Case) -> dict[str, Any]:
    subject, history = case.subject, whole_history(case.subject.own_run) if case.subject.own_run else []
    figures = [_figure(row, subject.name) for row in case.failing.drop_duplicates(["suite", "test"]).itertuples()]
    failures, xids = _failures(case), _xids(history)
    counted = [found for found in subject.findings if found.counts]
    network = case.network if any("network" in found.code or "switch" in found.code for found in counted) else None
    return {
        "subject": subject,
        "tone": verdict(subject.findings),
        "codes": in_words(dict.fromkeys(found.code for found in counted)),
        "identity": _identity(case),
        "findings": [finding_box(found).block for found in subject.findings if found.code != "not_judged"],
        "figures": _table(figures[:MOST_ROWS]),
        "figure_counts": (min(len(figures), MOST_ROWS), len(case.failing)),
        "has_siblings": case.failing["siblings"].notna().any(),
        "failures": _table(failures[:MOST_ROWS]),
        "more_failures": max(0, len(failures) - MOST_ROWS),
        "counters": _table(_counters(subject, history)),
        "conditions": ", ".join(_conditions(history)),
        "xids": _table(list({row["Xid"]: row for row in reversed(xids)}.values())),
        "has_listened": bool(series(history, "xid")),
        "network": _table(_network_figures(network, subject)) + _table(_ports(network, subject.host))
        if network
        else "",
        "folder": case.folder,
        "command": case.command,
        "scope": _scope(case.config, subject.device) if case.config else "",
        "version": case.manifest.code.get("version", "unknown"),
        "imported_from": in_words(case.manifest.imported_from),
    }


def render(cases: Sequence[Case], file_count: int) -> str:
    return TEMPLATES.get_template("evidence.html").render(
        sections=[_section(case) for case in cases],
        made=f"{datetime.now(UTC):%Y-%m-%d}",
        version=__version__,
        file_count=file_count,
    )
