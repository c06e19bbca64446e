"""What a finding is, how it is put into words, and the verdict that findings add up to.

The .toml files of this folder have every kind of finding. A finding's code is its kind's name up to the hyphen.

waivable = false     No waiver covers it. Waiving a known retired page, say, must not hide a failed remap.
of_fleet = true      It has a section of its own on a fleet's page.
for_vendor = true    Its next step may lead to the vendor, so reports give the command that packs the evidence.
from_summary = true  It is worked out anew whenever a run is read. The others need raw files, and are in findings.csv.
ends = "reading"     Every cell reads this state, so the next measurement of the GPU ends it.
ends = "repair"      It is an event. No measurement ends it, but a repair that names the GPU does.
ends = "never"       It lasts for as long as the GPU is there.
Any other finding ends when its cells are measured again on that GPU.

The gaps in a kind's text name its evidence. Besides Python's formats there are: {cells} for the first few of a list,
{hosts:hosts} for a host list, {errors:#new error} for a number (or a list's length) with its noun, and {clock:@Hz} for
a value with its unit.
"""

import json
import string
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

from gpuchar.hosts import host_list
from gpuchar.units import count, first_few, show

Severity = Literal["error", "warning", "note"]
FOR_VENDOR = " `gpuchar evidence` packs a run for the vendor."
KINDS = {
    name: kind | {"next_step": kind["next_step"] + FOR_VENDOR} if kind.get("for_vendor") else kind
    for topic in ("run", "speed", "state", "driver", "network")
    for name, kind in tomllib.loads(Path(__file__).with_name(f"{topic}.toml").read_text(encoding="utf-8")).items()
}
CODES = tuple(dict.fromkeys(name.partition("-")[0] for name in KINDS))
WAIVABLE = {(name.partition("-")[0], kind["severity"]) for name, kind in KINDS.items() if kind.get("waivable", True)}
DATED = " This is from "
COLUMNS = (
    *("code", "severity", "message", "next_step", "host", "device", "waived", "cause"),
    *("kind", "cards", "cells", "at", "evidence"),
)


class _Wording(string.Formatter):
    def format_field(self, value: Any, spec: str) -> str:
        if spec == "hosts":
            return host_list(value)
        if spec.startswith("#"):
            return count(len(value) if isinstance(value, list | tuple) else value, spec[1:])
        if spec.startswith("@"):
            return show(value, spec[1:])
        return first_few(value) if isinstance(value, list | tuple) else format(value, spec)


@dataclass(frozen=True)
class Finding:
    kind: str
    evidence: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Values that JSON can hold. Of a finding that was stored only in words, its `message` and `next_step`."""
    host: str = ""
    device: str = ""
    cause: str = ""
    """The code of another finding that explains this one, and whose waiver covers it too."""
    cells: tuple[str, ...] = ()
    """Without their device, as memory/read/seq/int4. A whole test is memory/read."""
    cards: tuple[str, ...] = ()
    """The UUIDs of the GPUs that it is about."""
    at: str = ""
    """When it was measured, if it comes from the table of events."""
    waived: bool = False

    @cached_property
    def code(self) -> str:
        return self.kind.partition("-")[0]

    @property
    def severity(self) -> Severity:
        severity: Severity = KINDS[self.kind]["severity"]
        return severity

    @property
    def counts(self) -> bool:
        return self.severity != "note" and not self.waived

    @property
    def ends(self) -> str:
        return str(KINDS[self.kind].get("ends", "measurement"))

    def _filled(self, key: str) -> str:
        return _Wording().vformat(KINDS[self.kind][key], (), {"cells": self.cells, **self.evidence})

    @cached_property
    def message(self) -> str:
        cause = f" The finding {self.cause} may explain it." if self.cause else ""
        text = str(self.evidence["message"]) if "message" in self.evidence else self._filled("text") + cause
        return f"{text}{DATED}{self.at[:10]}." if self.at else text

    @cached_property
    def next_step(self) -> str:
        return str(self.evidence["next_step"]) if "message" in self.evidence else self._filled("next_step")

    @property
    def content(self) -> tuple[str, ...]:
        """What it says, apart from where. Findings that have the same can be shown once."""
        return self.kind, self.cause, self.at, json.dumps(self.evidence, sort_keys=True), *self.cells

    def as_row(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in COLUMNS}


def _plain(value: Any) -> Any:
    """As JSON holds it. NumPy's numbers have `item`."""
    if isinstance(value, list | tuple | set):
        return list(map(_plain, sorted(value) if isinstance(value, set) else value))
    if hasattr(value, "item"):
        return value.item()
    return value if isinstance(value, str | int | float | None) else str(value)


def finding(
    kind: str, /, host: str = "", device: str = "", cause: str = "", cells: Iterable[str] = (), **evidence: object
) -> Finding:
    """`evidence` fills the gaps in the kind's text."""
    if isinstance(cells, str):
        cells, evidence = (), evidence | {"cells": cells}
    evidence = {name: _plain(value) for name, value in evidence.items()}
    return Finding(kind, evidence, host, device, cause, tuple(dict.fromkeys(cells)))


def has_property(found: Finding, name: str) -> bool:
    """One of those at the top of this file."""
    return bool(KINDS[found.kind].get(name))


def ranked(findings: Iterable[Finding], waivers: Collection[str]) -> list[Finding]:
    """The findings with a site's waivers applied, gravest first."""
    found = (
        replace(f, waived=(f.code in waivers or f.cause in waivers) and (f.code, f.severity) in WAIVABLE)
        for f in findings
    )
    return sorted(found, key=lambda f: (f.code != "wrong_data", f.waived, get_args(Severity).index(f.severity)))


def verdict(findings: Iterable[Finding]) -> Literal["pass", "warning", "error"]:
    counted = {finding.severity for finding in findings if finding.counts}
    return "error" if "error" in counted else "warning" if counted else "pass"
