"""What differs between runs, besides their figures."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from gpuchar.config.registry import shipped
from gpuchar.findings import ranked
from gpuchar.gpu.describe import describe_device
from gpuchar.judge.rules import recorded_findings
from gpuchar.judge.runs import JudgedRun
from gpuchar.store.manifest import Device
from gpuchar.units import first_few, show

UNKNOWN = "unknown"
MOST_JUDGED_CARDS = 2000  # judging each run takes longer than comparing them
SHARED_SECTIONS = ("sampling", "limits")


def _of_all(values: Iterable[str]) -> str:
    """Several GPUs' values, whatever their order, without those that were not recorded."""
    counts = Counter(value for value in values if value != UNKNOWN)
    if len(counts) in (1, counts.total()):
        return first_few(sorted(counts))
    return first_few([f"{value} (×{n})" for value, n in sorted(counts.items(), key=lambda item: (-item[1], item[0]))])


def _setting(value: Any) -> str:
    return "auto" if value is None else ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _card(device: Device) -> dict[str, str]:
    """A size that was not recorded is stored as 0. Free memory changes from run to run."""
    facts = {name: text for name, text in describe_device(device).items() if text != "0"}
    return facts | {"Memory": show(device.memory_bytes or None, "B")}


def _findings(run: JudgedRun, only_recorded: bool) -> dict[str, str]:
    """Most rest on the raw files or on findings.csv, so a summary alone does not show that there were none."""
    if run.summary_only and not run.folder.findings.exists():
        return {"Findings": UNKNOWN}
    found = ranked(recorded_findings(run), run.manifest.waivers) if only_recorded else run.finding_list
    codes = ", ".join(sorted({finding.code for finding in found if finding.counts})) or "none"
    return {"Findings, other than of speed" if only_recorded else "Findings": codes}


def _describe(run: JudgedRun, suites: Iterable[str], is_huge: bool) -> dict[str, str]:
    manifest = run.manifest
    cards = list(map(_card, run.devices))
    facts = {"Devices": str(len(cards)), "Host": _of_all({device.host for device in run.devices})}
    for name in dict.fromkeys(name for card in cards for name in card):
        facts[name] = _of_all(card.get(name, UNKNOWN) for card in cards)
    if tools := manifest.imported_from:
        return {"Measured by": ", ".join(tools)} | facts
    facts |= {f"Host's {name}": value for name, value in manifest.host.items() if name != "name"}
    facts |= {f"gpuchar's {name.replace('_', ' ')}": value for name, value in manifest.code.items()}
    methods = run.cell_counts[run.cell_counts["status"] == "ok"].groupby("suite", observed=True)["method"].max()
    facts |= {f"{suite}'s method": str(method) for suite, method in methods.items()}
    facts |= manifest.packages | {"seed": str(manifest.seed)}
    for section in (*SHARED_SECTIONS, *suites):
        # A key that only chooses cells shows in the cells that one side lacks.
        axes = shipped()[section].axes if section in shipped() else ()
        settings = manifest.config.get(section) or {}
        facts |= {f"{section}.{key}": _setting(value) for key, value in settings.items() if key not in axes}
    return {"Measured by": "gpuchar"} | _findings(run, only_recorded=is_huge) | facts


def differences(runs: Mapping[str, JudgedRun]) -> dict[str, list[str]]:
    """Each fact's value in each run, where two runs that know it disagree."""
    shared = [suite for suite, n in Counter(suite for run in runs.values() for suite in run.suites).items() if n > 1]
    is_huge = any(len(run.devices) > MOST_JUDGED_CARDS for run in runs.values())
    described = [_describe(run, shared, is_huge) for run in runs.values()]
    names = dict.fromkeys(name for facts in described for name in facts)
    table = {name: [facts.get(name) or UNKNOWN for facts in described] for name in names}
    return {name: values for name, values in table.items() if len(set(values) - {UNKNOWN}) > 1}
