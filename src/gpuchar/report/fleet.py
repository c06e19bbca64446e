"""The parts of the fleet's notebook."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd
import seaborn as sns
from markupsafe import Markup
from matplotlib.figure import Figure

from gpuchar.analysis.metrics import metric_name, together_as_host
from gpuchar.analysis.tables import Card
from gpuchar.findings import Finding, has_property, verdict
from gpuchar.hosts import host_list
from gpuchar.judge.fleet_rules import bad_hosts, fleet_sentence, slow_places
from gpuchar.judge.runs import JudgedFleet
from gpuchar.judge.speed.findings import failing_value, measured
from gpuchar.judge.speed.model import FLOOR, HIDDEN
from gpuchar.report import commands
from gpuchar.report.display import Block, finding_box
from gpuchar.report.fleet_cards import leading
from gpuchar.report.provenance import run_facts
from gpuchar.suite import theme
from gpuchar.suite.results import row_key, where
from gpuchar.units import apart, count, show

LISTED_ROWS = 1000
MAPPED_HOSTS, HOSTS_A_PANEL = 144, 48
TOP_SCORE = 2
UNJUDGED = "No GPU could be compared with others. That needs three GPUs of one model, or a baseline."


def _capped(fleet: JudgedFleet, rows: Iterable[Mapping[str, object]]) -> Iterator[Block]:
    yield (table := pd.DataFrame(rows)).head(LISTED_ROWS)
    if len(table) > LISTED_ROWS:
        yield Markup("<p>These are the first {:,} of {:,} rows. To list them all: <code>{}</code></p>").format(
            LISTED_ROWS, len(table), commands.on_page("check", fleet.path)
        )


def health(fleet: JudgedFleet) -> Iterator[Block]:
    findings = fleet.finding_list
    yield Markup('<p class="verdict {}">{}</p>').format(verdict(findings), fleet_sentence(fleet.manifest, findings))
    lists = bad_hosts(findings)
    for label, hosts in lists.items():
        yield Markup("<p><b>{}</b> ({}): <code>{}</code></p>").format(label, len(hosts), host_list(hosts))
    suggested = commands.for_suspects(fleet, commands.on_page)
    suggested |= commands.for_vendor(fleet, findings, commands.on_page)
    for purpose, command in suggested.items():
        yield Markup("<p>{}: <code>{}</code></p>").format(purpose, command)
    if suggested:
        yield Markup('<p class="muted">{}</p>').format(commands.WHERE_TO_RUN)
    yield from (finding_box(finding) for finding in findings if finding.code in ("unjudged_cards", "not_judged"))


def _compared(fleet: JudgedFleet) -> pd.DataFrame:
    return where(fleet.verdict.bounds, against=["peers", "baseline"])


def _worst_rows(fleet: JudgedFleet, places: Mapping[Card, list[Finding]]) -> dict[Card, tuple[Any, int]]:
    """For each slow GPU its worst figure, and in how many it is slow. The other GPUs are the better reference."""
    missed = together_as_host(fleet.verdict.missed)
    missed = missed.assign(by_model=missed["against"] == "model")
    cells = {place: {cell for found in findings for cell in found.cells} for place, findings in places.items()}
    rows = defaultdict(list)
    for row in missed.sort_values(["by_model", "deficit"], ascending=[True, False], kind="stable").itertuples():
        if "/".join(row_key(row)[:4]) in cells.get((row.host, row.device), ()):
            rows[row.host, row.device].append(row)
    return {place: (own[0], len({row.figure for row in own})) for place, own in rows.items()}


def _slow_figure(row: Any, figures: int) -> dict[str, object]:
    reference = "peak" if row.basis in (FLOOR, HIDDEN) else row.against
    return {
        "Deficit": f"{row.deficit:.1%}",
        "Key figure": metric_name(row),
        "Measured": measured(row),
        "Bound": apart(failing_value(row), row.bound, row.unit)[1],
        "Expected": f"{show(row.expected, row.unit)} ({reference})",
        "Slow figures": figures,
    }


def ranking(fleet: JudgedFleet) -> Iterator[Block]:
    """A row for each GPU and host that the verdict's sentence counts as slow."""
    places, devices = slow_places(fleet.finding_list), {(d.host, d.name): d for d in fleet.devices}
    if not places:
        yield UNJUDGED if _compared(fleet).empty else "No GPU fails as slow."
    worst = _worst_rows(fleet, places)

    def row_of(host: str, name: str) -> dict[str, object]:
        device, found = devices.get((host, name)), worst.get((host, name))
        return {
            "Host": host,
            "GPU": name or "all together",
            **(_slow_figure(*found) if found else {"Key figure": places[host, name][0].message}),
            "PCI address": (device.pci_address or "unknown") if device else "",
            "UUID": device.uuid if device else "",
        }

    order = sorted(places, key=lambda place: -worst[place][0].deficit if place in worst else 0)
    yield from _capped(fleet, (row_of(*place) for place in order))


def absent(fleet: JudgedFleet) -> Iterator[Block]:
    hosts = defaultdict(list)
    for node in fleet.manifest.nodes:
        if node.state != "measured":
            hosts[node.state, node.reason].append(node.name)
    if not hosts:
        yield "Every node was measured, and none lacks a GPU."
    rows = ({"Nodes": host_list(of), "State": state, "Reason": why} for (state, why), of in hosts.items())
    yield from _capped(fleet, rows)


def own_findings(fleet: JudgedFleet) -> Iterator[Block]:
    findings = [finding for finding in fleet.finding_list if not has_property(finding, "of_fleet")]
    devices = {(device.host, device.name): device.pci_address for device in fleet.devices}
    if not (counted := [finding for finding in findings if finding.counts]):
        yield "There are no other warnings or errors."
    rows = (
        {
            "Host": f.host,
            "GPU": f"{f.device} {devices.get((f.host, f.device)) or ''}",
            "Finding": f"{f.severity}: {f.code}",
            "Details": f"{f.message} {f.next_step}",
        }
        for f in counted
    )
    yield from _capped(fleet, rows)
    quiet = pd.Series([f.code for f in findings if not f.counts]).value_counts()
    if not quiet.empty:
        yield f"Notes and waived findings: {', '.join(f'{code} ({n:,})' for code, n in quiet.items())}."


def _heat_panel(title: str, scores: pd.DataFrame, slow: pd.DataFrame) -> Figure:
    figure, axes = theme.panel(title, height_in=2.3 + 0.115 * len(scores))
    scale = {"label": "slower than expected (1 is the tolerance)", "location": "bottom", "aspect": 40, "pad": 0.01}
    look = {"cmap": f"{theme.HEAT}_r", "vmin": 0, "vmax": TOP_SCORE, "xticklabels": True, "yticklabels": True}
    sns.heatmap(scores, **look, cbar_kws=scale | {"fraction": 0.4 / figure.get_figheight()}, ax=axes)
    rows, columns = slow.to_numpy().nonzero()
    axes.scatter(columns + 0.5, rows + 0.5, s=14, marker="x", color="white", linewidths=1)
    axes.set(xlabel="", ylabel="")
    axes.grid(visible=False)
    axes.xaxis.tick_top()
    axes.tick_params(length=0, labelsize=7)
    axes.tick_params(axis="x", labelrotation=90)
    axes.tick_params(axis="y", labelrotation=0)
    for label, is_slow in zip(axes.get_yticklabels(), slow.any(axis=1), strict=True):
        if is_slow:
            label.set(color=theme.ALERT, fontweight="bold")
    return figure


def heat_maps(fleet: JudgedFleet) -> Iterator[Block]:
    rows = _compared(fleet)
    rows = rows.assign(score=rows["deficit"] / rows["tolerance"], outlier=rows["speed"] < 1, metric=rows["figure"])
    groups = rows.groupby(["model", "host", "metric"], sort=False, observed=True)
    if (worst := groups[["score", "outlier"]].max().reset_index().astype({"metric": str})).empty:
        yield UNJUDGED
    for model, rows in worst.groupby("model", observed=True):
        hosts = rows.groupby("host", sort=False, observed=True)["score"].max()
        if len(hosts) > MAPPED_HOSTS:
            yield f"{model}: the {MAPPED_HOSTS} worst of {len(hosts):,} hosts."
            hosts = hosts[hosts.index.isin(hosts.nlargest(MAPPED_HOSTS).index)]
        grid = rows.pivot(index="host", columns="metric")
        scores, slow = (grid[name].loc[hosts.index, rows["metric"].unique()] for name in ("score", "outlier"))
        for first in range(0, len(hosts), HOSTS_A_PANEL):
            part = slice(first, first + HOSTS_A_PANEL)
            yield _heat_panel(str(model), scores[part].astype(float), slow[part].eq(True))


def groups(fleet: JudgedFleet) -> Iterator[Block]:
    yield from (finding_box(finding) for finding in fleet.finding_list if finding.code == "mixed_fleet")
    for model in dict.fromkeys(device.model for device in fleet.devices):
        hosts = [device.host for device in fleet.devices if device.model == model]
        yield Markup("<h3>{}: {} on {}</h3>").format(model, count(len(hosts), "device"), count(len(set(hosts)), "node"))
        yield _spread(fleet, model)


def _spread(fleet: JudgedFleet, model: str) -> pd.DataFrame:
    """For each test, its highest rate or its shortest time."""
    spread = fleet.spread
    return pd.DataFrame(
        {
            "Metric": metric_name(row),
            "Median GPU": show(row.median, row.unit),
            "Lowest": show(row.min, row.unit),
            "Highest": show(row.max, row.unit),
        }
        for row in leading(spread[spread["model"] == model], ["suite", "test"]).itertuples()
    )


def provenance(fleet: JudgedFleet) -> Iterator[Block]:
    manifest, statuses = fleet.manifest, fleet.verdict.statuses
    facts = run_facts(manifest) | {
        "Nodes": host_list(node.name for node in manifest.nodes),
        "Cells": ", ".join(f"{n:,} {status}" for status, n in statuses.items()) or "none",
        "Drivers": ", ".join(sorted({device.driver for device in fleet.devices if device.driver})) or "none",
        "Baseline": "baseline.csv" if fleet.folder.baseline.exists() else "none",
    }
    yield pd.DataFrame(facts.items(), columns=["Run", fleet.name])
