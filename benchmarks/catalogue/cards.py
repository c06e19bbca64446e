"""A GPU's raw cells, and the ways to alter them. Cells are chosen by patterns of suite/test/mode/type."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
from synthetic_fleet import ROOT

from gpuchar.analysis.summary import summary_rows, typed
from gpuchar.judge.runs import open_run
from gpuchar.store.cells import Cell, Reading, Record, Sample
from gpuchar.store.figures import WORK_PER_CYCLE
from gpuchar.store.manifest import Device, Manifest
from gpuchar.store.upgrade import upgraded_record
from gpuchar.suite.results import ROW_KEY

READ, FMA = "memory/read/con/int4", "compute/fma/all/fp32"
PRODUCT, TENSOR = "compute/gemm/all/bf16", "compute/tensor/all/bf16"
TO_DEVICE, TO_HOST, PEER = "transfer/h2d/engine/pinned", "transfer/d2h/engine/pinned", "transfer/peer/engine/all"
AT_MEASURED_CLOCK = ("compute/fma/", "hierarchy/shared/")  # cells whose limit is that of the clock which they ran at
BOUND_BY_MEMORY = r"memory/(read|write|copy)/\w+/int4|hierarchy/stream/.*"
CLOCKS_SETTING, POWER_LIMIT = 0x02, 0x04  # NVML's reasons for a lower clock


def scaled(record: Record, speed: float, limit: float = 1, clock: float = 1) -> Record:
    """With its rates, limits and clocks multiplied by these, and its times divided by `speed`."""

    def factor(unit: str) -> float:
        if unit.endswith("/cycle"):
            return speed / clock
        return speed if unit.endswith("/s") else {"s": 1 / speed, "cycles": clock / speed, "Hz": clock}.get(unit, 1)

    samples = {
        variant: [sample._replace(value=sample.value * factor(sample.unit)) for sample in taken]
        for variant, taken in record.samples.items()
    }
    of_cycle = limit / clock if limit != 1 else 1  # a limit that stays is at the top clock
    limits = {key: value * (of_cycle if key[1] == WORK_PER_CYCLE else limit) for key, value in record.limits.items()}
    return replace(record, samples=samples, limits=limits)


def with_readings(record: Record, **values: float | None) -> Record:
    """Each value is read whenever anything was. None takes a reading away."""
    times = sorted({reading.elapsed_s for reading in record.readings})
    kept = [reading for reading in record.readings if reading.name not in values]
    added = [Reading(name, value, time) for name, value in values.items() if value is not None for time in times]
    return replace(record, readings=sorted(kept + added, key=lambda reading: reading.elapsed_s))


def steadied(record: Record) -> Record:
    """Each sample is the median of its like, in all the chunks."""
    samples = {}
    for variant, taken in record.samples.items():
        alike = defaultdict(list)
        for sample in taken:
            alike[sample.metric, sample.part is None].append(sample.value)
        medians = {key: median(values) for key, values in alike.items()}
        samples[variant] = [sample._replace(value=medians[sample.metric, sample.part is None]) for sample in taken]
    return replace(record, samples=samples)


def with_facts(record: Record, variant: str = "", /, **facts: object) -> Record:
    copy = replace(record, facts=dict(record.facts))
    copy.note(variant, **facts)
    return copy


def read_values(record: Record, name: str) -> list[float]:
    return [reading.value for reading in record.readings if reading.name == name]


def met_power_limit(record: Record) -> bool:
    return any(int(bits) & POWER_LIMIT for bits in read_values(record, "throttle_reasons"))


@dataclass(frozen=True)
class Card:
    """Each method gives an altered copy."""

    manifest: Manifest
    device: Device
    records: dict[str, Record]

    @cached_property
    def figures(self) -> pd.DataFrame:
        """Its rows of summary.csv."""
        cells = ((cell := self.cell(point), upgraded_record(cell, record)) for point, record in self.records.items())
        return typed(pd.DataFrame([row for cell, record in cells for row in summary_rows(cell, self.device, record)]))

    @cached_property
    def samples(self) -> pd.DataFrame:
        rows = (
            (*point.split("/"), variant, sample.metric, sample.value, sample.part)
            for point, record in self.records.items()
            for variant, _, sample in record.numbered_samples()
        )
        return pd.DataFrame(rows, columns=[*ROW_KEY, "value", "part"])

    def cell(self, point: str) -> Cell:
        return Cell(self.device.name, *point.split("/"))

    def only(self, *patterns: str) -> "Card":
        kept = {point: r for point, r in self.records.items() if any(fnmatchcase(point, p) for p in patterns)}
        return self if len(kept) == len(self.records) else replace(self, records=kept)

    def described(self, **fields: Any) -> "Card":
        """With other values in the manifest."""
        return replace(self, device=Device.model_validate(self.device.model_dump() | fields))

    def numbered(self, number: int) -> "Card":
        return self.described(name=f"gpu{number}", uuid=f"GPU-{number}", pci_address=f"0000:{0x18 + number:02x}:00.0")

    def changed(self, pattern: str, change: Callable[[Record], Record]) -> "Card":
        """Skipped cells stay as they are."""
        chosen = {point: change(r) for point, r in self.only(pattern).records.items() if r.status != "skipped"}
        return replace(self, records=self.records | chosen)

    def scaled(self, pattern: str, speed: float, limit: float = 1) -> "Card":
        return self.changed(pattern, lambda record: scaled(record, speed, limit))

    def reading(self, pattern: str = "*", /, **values: float | None) -> "Card":
        return self.changed(pattern, lambda record: with_readings(record, **values))

    def skipping(self, pattern: str, reason: str) -> "Card":
        return self.changed(pattern, lambda record: Record("skipped", reason))

    def failing(self, pattern: str, failure: str, reason: str) -> "Card":
        return self.changed(pattern, lambda record: with_facts(record).fail(failure, reason))

    def counting(self, name: str, each_s: float) -> "Card":
        """With a counter that rises steadily through the run."""

        def started_s(record: Record) -> float:
            return datetime.fromisoformat(record.fact("started")).timestamp()

        first_s = min(map(started_s, self.records.values()))

        def count(record: Record) -> Record:
            offset_s = started_s(record) - first_s
            readings = with_readings(record, **{name: 0}).readings
            counted = [
                r._replace(value=int(each_s * (offset_s + r.elapsed_s))) if r.name == name else r for r in readings
            ]
            return replace(record, readings=counted)

        return self.changed("*", count)

    def clocked(self, share: float, reasons: int, pattern: str = "*") -> "Card":
        """At a share of its top clock. A cell slows down by as much, unless memory, a link or the host paces it."""
        card = self.reading(pattern, clock_hz=share * (self.device.clock_hz or 0), throttle_reasons=reasons)
        for point, record in self.only(pattern).records.items():
            if met_power_limit(record) and not reasons & POWER_LIMIT:  # the scatter that the limit caused goes with it
                card.records[point] = steadied(card.records[point])
            is_on_card = any(figure.paced_by not in ("link", "host") for figure in record.figures.values())
            if is_on_card and not re.fullmatch(BOUND_BY_MEMORY, point):
                limit = share if point.startswith(AT_MEASURED_CLOCK) else 1
                card.records[point] = scaled(card.records[point], share, limit, clock=share)
        return card

    def limited_to(self, limit_w: float) -> "Card":
        """Each cell that drew more is held by the limit, and its clock falls with the square root of the power."""
        card = self.described(power_limit_w=limit_w).reading(power_limit_w=limit_w)
        for point, record in self.records.items():
            drawn_w = (
                (self.device.power_limit_w or 0)
                if met_power_limit(record)
                else median(read_values(record, "power_w") or [0])  # the first readings include the cell before
            )
            if drawn_w > limit_w:
                card = card.clocked((limit_w / drawn_w) ** 0.5, POWER_LIMIT, point).reading(point, power_w=limit_w)
        return card

    def with_peers(self, links: Mapping[int, tuple[float, float | None]]) -> "Card":
        """`links` has the rate and the limit of a copy to each other GPU, by its number. PCIe has no limit."""
        record = replace(self.records[TO_DEVICE], samples={}, limits={}, facts=dict(self.records[TO_DEVICE].facts))
        for number, (rate, limit) in links.items():
            variant = f"to gpu{number}"
            record.samples[variant] = [Sample("bandwidth", rate * (1 + step / 5000), "B/s") for step in range(-3, 4)]
            record.limits |= {(variant, "bandwidth"): limit} if limit else {}
            record.note(variant, peer_link="NVLink" if limit else "PCIe")
        return replace(self, records=self.records | {PEER: record})


def read_card(path: Path) -> Card:
    run = open_run(path)
    return Card(run.manifest, run.device, {cell.point: record for cell, record in run.records.items()})


@cache
def reference(name: str) -> Card:
    return read_card(ROOT / "results" / f"reference-{name}")
