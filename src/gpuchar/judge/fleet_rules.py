"""What only the fleet as a whole can show: absent nodes, and GPUs that are set up differently."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import multimode
from typing import Any

import pandas as pd

from gpuchar.findings import Finding, finding
from gpuchar.hosts import host_list
from gpuchar.judge.speed.key_rows import key_figures
from gpuchar.store.manifest import Manifest
from gpuchar.units import count, show

SLOW = {key.code for _, key in key_figures()} - {"low_clock"}
NETWORK = ("slow_network", "slow_switch", "network_failure", "network_port", "untested_network")
BAD_NODES = "Bad nodes"
SETUP = {"driver": "driver", "firmware": "firmware", "power_limit_w": "power limit", "ecc_enabled": "ECC"}


def _setting(key: str, value: Any) -> str:
    if key == "power_limit_w" or value is None:
        return show(value, "W")
    return {True: "on", False: "off"}.get(value, str(value))


def _mixed(manifest: Manifest) -> Iterator[Finding]:
    hosts: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for device in manifest.devices:
        for key, noun in SETUP.items():
            hosts[device.model, noun][_setting(key, getattr(device, key))].append(device.host)
    for (model, noun), by_value in hosts.items():
        if len(by_value) > 1:
            groups = sorted(by_value.items(), key=lambda group: -len(group[1]))
            listing = "; ".join(f"{value} on {count(len(of), 'GPU')} ({host_list(of)})" for value, of in groups)
            yield finding("mixed_fleet", model=model, setting=noun, listing=listing)


def _fewer_gpus(manifest: Manifest) -> Iterator[Finding]:
    """Than most hosts with that model have. A host whose number is declared was judged by that."""
    models = {device.host: device.model for device in manifest.devices if not device.error}
    numbers, found = Counter(device.host for device in manifest.devices), defaultdict(list)
    for node in manifest.nodes:
        if node.name in models:
            found[models[node.name]].append(node)
    for model, nodes in found.items():
        usual = max(multimode(node.shown_gpus or numbers[node.name] for node in nodes))
        for node in (node for node in nodes if 0 < node.shown_gpus < usual):
            yield finding("unexpected_cards-fleet", node.name, shown=node.shown_gpus, model=model, usual=usual)


def fleet_findings(manifest: Manifest, bounds: pd.DataFrame) -> Iterator[Finding]:
    for node in manifest.nodes:
        if node.state != "measured":
            yield finding(f"{node.state}_node", node.name, reason=node.reason)
    compared = set(
        map(tuple, bounds.loc[bounds["against"] != "model", ["host", "device"]].drop_duplicates().to_numpy())
    )
    alone = defaultdict(list)
    for device in (d for d in manifest.devices if not d.error and (d.host, d.name) not in compared):
        alone[device.model].append(device.host)
    for model, hosts in sorted(alone.items()):
        yield finding("unjudged_cards", count=count(len(hosts), "GPU"), model=model, hosts=host_list(hosts))
    yield from _mixed(manifest)
    yield from _fewer_gpus(manifest)


def bad_hosts(findings: Sequence[Finding]) -> dict[str, set[str]]:
    """The hosts that need attention, each under the first heading that fits it."""
    counted = [finding for finding in findings if finding.counts and finding.host]
    missing = {finding.host for finding in counted if finding.code == "missing_node"}
    bad = {finding.host for finding in counted if finding.severity == "error"} - missing
    warned = {finding.host for finding in counted} - missing - bad
    lists = {BAD_NODES: bad, "Nodes with a warning": warned, "Missing nodes": missing}
    return {label: hosts for label, hosts in lists.items() if hosts}


def slow_places(findings: Sequence[Finding]) -> dict[tuple[str, str], list[Finding]]:
    """The findings that call a GPU slow, by its host and its name. What a host's GPUs do together has no name."""
    places = defaultdict(list)
    for found in findings:
        if found.counts and found.host and found.code in SLOW:
            places[found.host, found.device].append(found)
    return dict(places)


def fleet_sentence(manifest: Manifest, findings: Sequence[Finding]) -> str:
    network = [f for f in findings if f.counts and f.code in NETWORK]
    of_cards = [f for f in findings if f.counts and f.device and f.code not in NETWORK]

    def cards(*codes: str) -> set[tuple[str, str]]:
        return {(f.host, f.device) for f in of_cards if not codes or f.code in codes}

    states = Counter(node.state for node in manifest.nodes)
    noun = "cpu device" if {device.backend for device in manifest.devices} == {"cpu"} else "GPU"
    measured = f"{len(manifest.nodes) - states['missing']:,} of {count(len(manifest.nodes), 'node')}"
    slow = slow_places(findings)
    tallies = {
        f"{noun}s that gave wrong data": len(cards("wrong_data")),
        f"slow {noun}s": sum(bool(device) for _, device in slow),
        f"hosts whose {noun}s are slow together": sum(not device for _, device in slow),
        f"{noun}s with other findings": len(cards() - cards("wrong_data", *SLOW)),
        "nodes with a bad network": len({f.host for f in network if f.host and f.severity == "error"}),
        "slow switches": sum(f.code == "slow_switch" for f in network),
        "incomplete nodes": states["incomplete"],
        "missing nodes": states["missing"],
    }
    problems = "; ".join(f"{label}: {number:,}" for label, number in tallies.items() if number)
    fine = "Nothing is wrong in what was judged"
    ending = problems[:1].upper() + problems[1:] or ("See the findings" if any(f.counts for f in findings) else fine)
    return f"{count(len(manifest.devices), noun)} measured on {measured}. {ending}."
