"""A stored run as DataFrames."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa

from gpuchar.analysis import summary as summaries
from gpuchar.analysis.earlier import latest, read_earlier
from gpuchar.analysis.machine import machine_of
from gpuchar.analysis.summary import CELL_COLUMNS, COLUMNS
from gpuchar.analysis.tables import Table, listed, numbered, query
from gpuchar.findings import Finding
from gpuchar.machine import Machine
from gpuchar.store.cells import Cell, Record, read_record
from gpuchar.store.findings import read_findings
from gpuchar.store.folder import RunFolder, Shelf
from gpuchar.store.manifest import Device, Manifest, iso_time
from gpuchar.store.upgrade import upgraded_record

PIECE_ROWS = 250_000
NOT_MEASURED = "not measured: the run ended before this cell"


@dataclass(frozen=True, repr=False)
class Run:
    """Public: `path`, `manifest`, and the tables `summary`, `samples`, `cells`, `facts`, `readings` and `attempts`.
    Each is derived from the raw files when it is first used."""

    path: Path
    manifest: Manifest
    only_device: str | None = None
    only_suite: str | None = None
    summary_only: bool = False
    """Take the summary from summary.csv, and leave the raw files unread."""
    since_repairs: bool = False
    """A GPU's attempts from before its last repair are left out."""
    _files: dict[Path, Record] = field(default_factory=dict, compare=False)
    _rows: dict[Cell, list[dict[str, Any]]] = field(default_factory=dict, compare=False)

    @classmethod
    def at(cls, folder: RunFolder, manifest: Manifest, summary_only: bool = False) -> Self:
        """Where the raw files are gone, the summary stands for them."""
        return cls(
            folder.path, manifest, summary_only=summary_only or (folder.summary.exists() and not folder.stored_cells())
        )

    def with_files_of(self, other: Run) -> Self:
        """What either has read of their folder, the other need not read again."""
        return replace(self, _files=other._files, _rows=other._rows)

    def __repr__(self) -> str:
        return f"<Run {self.path}: {', '.join(device.label for device in self.devices)}>"

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path)

    @property
    def devices(self) -> list[Device]:
        return [device for device in self.manifest.devices if self.only_device in (None, device.name)]

    @property
    def device(self) -> Device:
        (device,) = self.devices
        return device

    @property
    def suites(self) -> list[str]:
        return list(dict.fromkeys(cell.suite for cell in self._cells))

    def of_suite(self, suite: str | None) -> Self:
        """Kept, so that its tables are derived once."""
        if suite not in self._of_suite:
            self._of_suite[suite] = replace(self, only_suite=suite)
            vars(self._of_suite[suite])["_of_suite"] = self._of_suite
        return self._of_suite[suite]

    @cached_property
    def _of_suite(self) -> dict[str | None, Self]:
        return {self.only_suite: self}

    def per_device(self) -> list[Self]:
        return self._per_device

    @cached_property
    def _per_device(self) -> list[Self]:
        """Kept, so that each one's tables are derived once."""
        parts = [self] if len(self.devices) == 1 else [replace(self, only_device=d.name) for d in self.devices]
        for part in parts:
            vars(part).setdefault("whole_host", self.whole_host)
        return parts

    def _wanted(self, cell: Cell) -> bool:
        return self.only_suite in (None, cell.suite) and any(cell.device == device.name for device in self.devices)

    def _read(self, cell: Cell, path: Path) -> Record:
        if (name := path.relative_to(self.path)) not in self._files:
            self._files[name] = upgraded_record(cell, read_record(path))
        return self._files[name]

    @cached_property
    def _cells(self) -> list[Cell]:
        """A copy of a cell's file, such as int4_old.csv, is no cell: it names another inside."""
        planned = dict.fromkeys(filter(self._wanted, self.manifest.planned()))
        others = (cell for cell in self.folder.stored_cells() if self._wanted(cell) and cell not in planned)
        return [*planned, *(c for c in others if self._read(c, self.folder.raw(c)).fact("cell") in ("", str(c)))]

    def _shelved(self, shelf: Shelf) -> list[tuple[Cell, int, Record]]:
        return [
            (cell, number, self._read(cell, path))
            for cell, number, path in self.folder.shelved(shelf)
            if self._wanted(cell)
        ]

    @cached_property
    def failed_attempts(self) -> list[tuple[Cell, int, Record]]:
        return self._shelved("attempts")

    @cached_property
    def records(self) -> dict[Cell, Record]:
        """Each cell's present state: its file, or else its last failed attempt. It fails with any of its repeats."""
        if self.summary_only:
            return {}
        last_attempt = {cell: record for cell, _, record in self.failed_attempts}
        missing = Record().fail("not_measured", NOT_MEASURED)
        found = {
            cell: self._read(cell, path)
            if (path := self.folder.raw(cell)).exists()
            else last_attempt.get(cell) or upgraded_record(cell, missing)
            for cell in self._cells
        }
        return found | {cell: record for cell, _, record in self._shelved("repeats") if record.status == "failed"}

    @cached_property
    def repeats(self) -> dict[Cell, list[Record]]:
        """Of each cell that is ok, the records of its second and later processes."""
        found = defaultdict(list)
        for cell, _, record in self._shelved("repeats"):
            if record.status == "ok" and cell in self.records and self.records[cell].status == "ok":
                found[cell].append(record)
        return dict(found)

    @cached_property
    def whole_host(self) -> Self:
        return self if len(self.devices) == len(self.manifest.devices) else replace(self, only_device=None)

    @cached_property
    def earlier_failures(self) -> list[tuple[Cell, Record]]:
        return [(cell, record) for cell, _, record in self.failed_attempts if record != self.records.get(cell)]

    @cached_property
    def every_attempt(self) -> list[tuple[Cell, Record]]:
        """Whatever ran, also where a later attempt or a changed config has replaced it."""
        others = (*self._shelved("repeats"), *self.superseded)
        attempts = [
            *self.records.items(),
            *self.earlier_failures,
            *((c, r) for c, _, r in others if r != self.records.get(c)),
        ]
        if not self.since_repairs:
            return attempts
        repaired = {device.name: self.repairs.get(device.card, "") for device in self.manifest.devices}

        def since(cell: Cell, record: Record) -> Record:
            """A cell of several GPUs has readings of each."""
            kept = {name for name, at in repaired.items() if at < self._date(record)}
            theirs = {name: readings for name, readings in record.other_readings.items() if name in kept}
            own = record if cell.device in kept else replace(record, reason="", readings=[])
            return replace(own, other_readings=theirs)

        return [(cell, since(cell, record)) for cell, record in attempts]

    def _date(self, record: Record) -> str:
        with suppress(ValueError, TypeError):
            return iso_time(max(self.manifest.started, datetime.fromisoformat(record.fact("started"))))
        return iso_time(self.manifest.started)

    @cached_property
    def dates(self) -> dict[Cell, str]:
        """When each cell was last tried."""
        if not self.summary_only:
            return {cell: self._date(record) for cell, record in self.records.items()}
        after = dict(zip(self.manifest.planned(), self.manifest.measured_after_s, strict=False))
        start = self.manifest.started
        return {cell: iso_time(start + timedelta(seconds=after.get(cell, 0))) for cell in self.manifest.planned()}

    @cached_property
    def last_measured(self) -> str:
        return max(self.dates.values(), default=iso_time(self.manifest.started))

    @cached_property
    def events(self) -> list[Finding]:
        return read_findings(self.folder.events) if self.folder.events.exists() else []

    @cached_property
    def repairs(self) -> dict[str, str]:
        """The time of each GPU's last repair."""
        cards = {device.name: device.card for device in self.manifest.devices}
        repairs = sorted((event.at, card) for event in self.events if event.kind == "repaired" for card in event.cards)
        return {cards.get(card, card): at for at, card in repairs}

    @cached_property
    def own_rows(self) -> pd.DataFrame:
        """The figures, each with its `card` and when it was `measured`."""
        rows, start = self.measured, iso_time(self.manifest.started)
        cells = rows[CELL_COLUMNS[1:]].itertuples(index=False, name=None)
        cards = rows["device"].map({device.name: device.card for device in self.manifest.devices})
        dates = pd.Series([self.dates.get(Cell(*cell), start) for cell in cells], rows.index, str)
        return rows.assign(card=cards, measured=dates)

    @cached_property
    def earlier_rows(self) -> pd.DataFrame:
        """Those of earlier.csv that still count: no later measurement or repair has come after them."""
        if (rows := read_earlier(self.folder.earlier)).empty:
            return rows
        rows = latest([rows, self.whole_host.of_suite(None).own_rows], self.manifest.devices)
        repaired = rows["card"].map(lambda card: self.repairs.get(card, "")).astype(str)
        rows = rows[(rows["source"] == 0) & (rows["measured"] > repaired)]
        rows = rows[rows["device"].isin([device.name for device in self.devices])]
        return rows[rows["suite"] == self.only_suite] if self.only_suite else rows

    @cached_property
    def accumulated(self) -> Self:
        """What the verdict reads: the latest measurement of each cell of each GPU."""
        if self.manifest.nodes or not self.folder.earlier.exists() or self.earlier_rows.empty:
            return self
        whole, own, earlier = replace(self), self.summary, self.earlier_rows[COLUMNS]
        is_replaced = pd.MultiIndex.from_frame(own[CELL_COLUMNS]).isin(pd.MultiIndex.from_frame(earlier[CELL_COLUMNS]))
        vars(whole)["summary"] = pd.concat(
            [own[~is_replaced | (own["status"] == "failed")], earlier], ignore_index=True
        )
        return whole

    @cached_property
    def superseded(self) -> list[tuple[Cell, int, Record]]:
        return self._shelved("superseded")

    @cached_property
    def joined(self) -> list[tuple[Cell, Record]]:
        """Of one device: the attempts at other GPUs' cells that loaded it too, with its readings and no samples."""
        name = self.device.name
        return [
            (cell, Record(record.status, record.reason, record.facts, readings=record.other_readings.get(name, [])))
            for cell, record in self.whole_host.every_attempt
            if cell.device != name and name in record.fact("cards").split()
        ]

    def _table(self, rows: Iterator[tuple[Any, ...]], *columns: str) -> pd.DataFrame:
        """Each row starts with its cell."""
        hosts = {device.name: device.host for device in self.devices}
        return pd.DataFrame([(hosts[c.device], *c, *rest) for c, *rest in rows], columns=[*CELL_COLUMNS, *columns])

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row a metric, as in summary.csv."""
        if self.summary_only:
            stored = self.whole_host.of_suite(None).stored_summary
            return stored[stored["device"].isin([d.name for d in self.devices]) & stored["suite"].isin(self.suites)]
        for cell in self.records.keys() - self._rows.keys():
            self._rows[cell] = summaries.summary_rows(
                cell, self.manifest.device(cell.device), self.records[cell], self.repeats.get(cell, [])
            )
        return summaries.typed(pd.DataFrame([row for cell in self.records for row in self._rows[cell]]))

    @cached_property
    def stored_summary(self) -> pd.DataFrame:
        return summaries.read_summary(self.folder.summary)

    @property
    def is_large(self) -> bool:
        """Whether the summary is too large to be published or listed as text."""
        return False

    @cached_property
    def _arrow(self) -> pa.Table:
        return pa.Table.from_pandas(numbered(self.summary), preserve_index=False, nthreads=1)

    @property
    def table(self) -> Table:
        """The summary for queries, with each row's place as `row`. The methods below never load all of it."""
        return self._arrow

    def query(self, sql: str, /, **given: object) -> pd.DataFrame:
        """As `tables.query`, with the table `summary`."""
        return query(sql, summary=self.table, **given)

    def pieces(self, columns: Sequence[str] = COLUMNS) -> Iterator[pd.DataFrame]:
        """The summary in its order, as one table or more."""
        sql = f"SELECT {listed(columns)} FROM summary WHERE row >= $start AND row < $stop ORDER BY row"
        for start in range(0, self.query("SELECT coalesce(max(row), 0) FROM summary").iat[0, 0] + 1, PIECE_ROWS):
            yield self.query(sql, start=start, stop=start + PIECE_ROWS)

    def rows(self, **wanted: object) -> pd.DataFrame:
        """`where(summary, **wanted)`, for columns of text."""
        values = {name: list(value) if isinstance(value, list | tuple) else [value] for name, value in wanted.items()}
        fits = " AND ".join(f'"{name}" IN (SELECT unnest(${name}::VARCHAR[]))' for name in values) or "true"
        return self.query(f"FROM summary WHERE {fits} ORDER BY row", **values).set_index("row").rename_axis(None)

    @cached_property
    def cell_counts(self) -> pd.DataFrame:
        return summaries.cell_counts(self.table)

    @cached_property
    def has_repeats(self) -> bool:
        """Whether any figure was measured by more than one process."""
        return not self.query("SELECT row FROM summary WHERE processes > 1 LIMIT 1").empty

    @cached_property
    def measured(self) -> pd.DataFrame:
        return self.summary[self.summary["status"] == "ok"]

    @cached_property
    def machine(self) -> Machine:
        """Of one device, as in machine.json: from all suites."""
        return self.of_suite(None).machine if self.only_suite else machine_of(self)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """Every sample of the cells that are ok. `part` is a chunk's number, or empty for the whole."""
        rows = (
            (cell, variant, index, *sample, process)
            for cell, first in self.records.items()
            if first.status == "ok"
            for process, record in enumerate([first, *self.repeats.get(cell, [])], 1)
            for variant, index, sample in record.numbered_samples()
        )
        table = self._table(
            rows, "variant", "index", "metric", "value", "unit", "part", "size_bytes", "elapsed_s", "process"
        )
        return table.astype({"value": float, "part": "Int64", "size_bytes": "Int64", "elapsed_s": float})

    @cached_property
    def cells(self) -> pd.DataFrame:
        """One row a cell, with its status."""
        return self.summary[[*CELL_COLUMNS, "status", "reason"]].drop_duplicates().reset_index(drop=True)

    @cached_property
    def facts(self) -> pd.DataFrame:
        """How each cell was measured: settings, geometry, chunks."""
        rows = ((cell, *key, text) for cell, record in self.records.items() for key, text in record.facts.items())
        return self._table(rows, "variant", "name", "text")

    @cached_property
    def readings(self) -> pd.DataFrame:
        """Clocks, temperature, power and error counts during each cell."""
        names = {device.name for device in self.devices}
        rows = (
            (cell._replace(device=device), *reading)
            for cell, record in self.whole_host.records.items()
            for device, readings in {cell.device: record.readings, **record.other_readings}.items()
            for reading in (readings if device in names else ())
        )
        return self._table(rows, "name", "value", "elapsed_s")

    @cached_property
    def attempts(self) -> pd.DataFrame:
        """Every failed attempt that was set aside, also where a later one succeeded."""
        rows = ((cell, n, r.fact("started"), r.fact("failure"), r.reason) for cell, n, r in self.failed_attempts)
        return self._table(rows, "attempt", "started", "failure", "reason")
