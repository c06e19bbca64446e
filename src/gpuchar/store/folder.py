"""The layout of a run's folder."""

import os
import re
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Literal

from gpuchar.store.atomic import write_atomically
from gpuchar.store.cells import AXIS_NAME, Cell, read_record, write_record

Shelf = Literal["attempts", "superseded", "repeats"]


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def manifest(self) -> Path:
        return self.path / "manifest.json"

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def summary(self) -> Path:
        return self.path / "summary.csv"

    @property
    def columnar_summary(self) -> Path:
        """A large fleet's summary, in a form that is quick to read."""
        return self.path / "summary.parquet"

    @property
    def thresholds(self) -> Path:
        """The contract that the run is held to."""
        return self.path / "thresholds.yaml"

    @property
    def counters(self) -> Path:
        return self.path / "counters.csv"

    @property
    def findings(self) -> Path:
        """What the raw files gave, for a verdict that does not read them."""
        return self.path / "findings.csv"

    @property
    def events(self) -> Path:
        """Dated findings and repairs, which stay with the GPUs from run to run."""
        return self.path / "events.csv"

    @property
    def earlier(self) -> Path:
        """The figures of cells that these GPUs measured before, and not since."""
        return self.path / "earlier.csv"

    @property
    def from_fleet(self) -> Path:
        """What its fleet found about a node."""
        return self.path / "from_fleet.csv"

    @property
    def baseline(self) -> Path:
        """The summary that the GPUs are set against."""
        return self.path / "baseline.csv"

    def store_baseline(self, text: str | None) -> None:
        """A copy, so that the run's verdict stays the same wherever it is read."""
        self.baseline.unlink(missing_ok=True)
        if text:
            write_atomically(self.baseline, text)

    def store_thresholds(self, content: bytes | None) -> Path | None:
        """A copy, for the same reason. Returns where the contract that it replaces is kept."""
        kept = None
        if content and self.thresholds.exists() and (earlier := self.thresholds.read_bytes()) != content:
            places = (self.path / "superseded" / f"thresholds-{number}.yaml" for number in count(1))
            write_atomically(kept := next(place for place in places if not place.exists()), earlier)
        if content:
            write_atomically(self.thresholds, content)
        return kept

    def node(self, name: str) -> "RunFolder":
        return RunFolder(self.path / "nodes" / name)

    @property
    def history(self) -> Path:
        """The runs that a later run of their host has replaced, as <host>/<start>/."""
        return self.path / "history"

    @property
    def card_history(self) -> Path:
        """Of a published fleet, in place of history/: its GPUs' main figures and counters in all of its runs."""
        return self.path / "gpu-history.parquet"

    def earlier_runs(self) -> list["RunFolder"]:
        return [RunFolder(path.parent) for path in sorted(self.history.glob("*/*/manifest.json"))]

    @property
    def before_merge(self) -> Path:
        """Where a fleet's manifest waits while a merge changes its other files."""
        return self.state / "before-merge.json"

    def node_log(self, name: str) -> Path:
        return self.path / "logs" / "nodes" / f"{name}.log"

    @property
    def fleet_plan(self) -> Path:
        """A fleet's manifest as it was before any node was measured."""
        return self.state / "fleet.json"

    @property
    def state(self) -> Path:
        """The workflow's bookkeeping, which is no part of the results."""
        return self.path / ".state"

    @property
    def last_lines(self) -> Path:
        """The verdict, as the workflow prints it when it ends."""
        return self.state / "last-lines.txt"

    @property
    def failure_mark(self) -> Path:
        """It exists if the verdict of `last_lines` is not a pass."""
        return self.state / "failed"

    def store_last_lines(self, lines: str, has_failed: bool) -> None:
        self.failure_mark.unlink(missing_ok=True)
        if has_failed:
            write_atomically(self.failure_mark, "")
        write_atomically(self.last_lines, lines)

    def notebook(self, name: str) -> Path:
        return self.path / "notebooks" / f"{name}.ipynb"

    def page(self, name: str) -> Path:
        return self.path / "report" / f"{'index' if name in ('overview', 'fleet') else name}.html"

    def raw(self, cell: Cell, process: int = 1) -> Path:
        return self.path / "raw" / f"{cell}.csv" if process == 1 else self.on_shelf(cell, "repeats", process)

    def stored_cells(self) -> list[Cell]:
        """Without what editors and file managers leave there, such as ~$int4.csv or "int4 (1).csv"."""
        names = (file.with_suffix("").parts[-5:] for file in (self.path / "raw").glob("*/*/*/*/*.csv"))
        return sorted(Cell(*parts) for parts in names if all(re.fullmatch(AXIS_NAME, part) for part in parts))

    def shelved(self, shelf: Shelf) -> list[tuple[Cell, int, Path]]:
        """Each file on a shelf with its cell and its number, oldest first."""
        files = (self.path / shelf).glob("*/*/*/*/*/*.csv")
        return sorted((Cell(*file.parts[-6:-1]), int(file.stem), file) for file in files if file.stem.isdecimal())

    def on_shelf(self, cell: Cell, shelf: Shelf, number: int) -> Path:
        return self.path / shelf / str(cell) / f"{number}.csv"

    def next_on_shelf(self, cell: Cell, shelf: Shelf) -> Path:
        return next(path for n in count(1) if not (path := self.on_shelf(cell, shelf, n)).exists())

    def keep(self, cell: Cell, process: int = 1) -> None:
        """Copy a cell's file to where it outlasts the next attempt: attempts/ if it failed, and else superseded/."""
        if not (path := self.raw(cell, process)).exists():
            return
        record, content = read_record(path), path.read_bytes()
        shelf: Shelf = "attempts" if record.status == "failed" else "superseded"
        if any(kept.read_bytes() == content for kept in (self.path / shelf / str(cell)).glob("[0-9]*.*")):
            return
        place = self.next_on_shelf(cell, shelf)
        # The next attempt reads the GPU's counters again, but not an Xid. Such a file stays a damaged attempt.
        if record.fact("failure") == "damaged_file" and not re.search(rb"(?i)\bxid\W+[1-9]", content):
            record.note(original=place.with_suffix(".damaged").name)
            write_atomically(place.with_suffix(".damaged"), content)
            write_record(place, record)
        else:
            write_atomically(place, content)

    def undo_future_dates(self) -> None:
        """Snakemake fails a job whose input is dated later than its output, and trusts a stale output that is."""
        files = (path for part in self.path.glob("*") if part.name != "nodes" for path in (part, *part.rglob("*")))
        dates = {path: path.stat().st_mtime for path in files if path.is_file()}
        for path in sorted(dates, key=dates.__getitem__):
            if dates[path] > time.time():
                os.utime(path, ns=(time.time_ns(),) * 2)

    def set_summary_aside(self) -> None:
        """Where raw files were deleted, it is the last copy of their figures."""
        if self.summary.exists():
            (self.path / "superseded").mkdir(exist_ok=True)
            places = (self.path / "superseded" / f"summary-{number}.csv" for number in count(1))
            self.summary.rename(next(place for place in places if not place.exists()))
