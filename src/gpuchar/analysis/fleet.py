"""A fleet as one run. Its summary comes from its own file, and its other tables from its nodes'."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from gpuchar.analysis.columnar import Columnar, convert, is_current, open_columnar
from gpuchar.analysis.metrics import CAN_BE_JUDGED, METRIC_COLUMNS
from gpuchar.analysis.run import Run
from gpuchar.analysis.summary import CELL_COLUMNS
from gpuchar.analysis.tables import listed
from gpuchar.store.atomic import replacing
from gpuchar.store.manifest import read_manifest
from gpuchar.units import MIB

LARGE_BYTES = 32 * MIB  # of summary.csv: about 70 GPUs of a standard run


@dataclass(frozen=True, repr=False)
class Fleet(Run):
    """A GPU is known by its host and its name together, so `records`, whose keys hold no host, is empty."""

    def __repr__(self) -> str:
        return f"<Run {self.path}: {len(self.manifest.nodes)} nodes, {len(self.devices)} devices>"

    @cached_property
    def nodes(self) -> list[Run]:
        """The run of each node that has one."""
        folders = (self.folder.node(node.name) for node in self.manifest.nodes if node.state != "missing")
        runs = (Run.at(folder, read_manifest(folder.manifest)) for folder in folders if folder.manifest.exists())
        return [replace(run, only_suite=self.only_suite) for run in runs]

    @property
    def suites(self) -> list[str]:
        return list(self.cell_counts["suite"].unique())

    @cached_property
    def is_large(self) -> bool:
        csv = self.folder.summary
        return csv.stat().st_size > LARGE_BYTES if csv.exists() else self.folder.columnar_summary.exists()

    @cached_property
    def _opened(self) -> dict[int, Columnar]:
        """By process, because a fork may have lost its parent's open files."""
        return {}

    @property
    def table(self) -> Columnar:
        if (process := os.getpid()) not in self._opened:
            self._opened[process] = open_columnar(self.folder.summary, self.folder.columnar_summary, self.only_suite)
        return self._opened[process]

    def store_columnar(self) -> None:
        """Write summary.parquet if the fleet is large, so that later commands need not parse summary.csv."""
        csv, stored = self.folder.summary, self.folder.columnar_summary
        if not self.is_large:
            stored.unlink(missing_ok=True)
        elif csv.exists() and not is_current(stored, csv):
            with replacing(stored) as partial, partial.open("wb") as file:
                convert(csv, file)

    @cached_property
    def summary(self) -> pd.DataFrame:
        return pd.concat(self.pieces(), ignore_index=True)

    @cached_property
    def cells(self) -> pd.DataFrame:
        return self.cell_counts[[*CELL_COLUMNS, "status", "reason"]].drop_duplicates(ignore_index=True).astype(str)

    @cached_property
    def spread(self) -> pd.DataFrame:
        """The `min`, the `median` and the `max` of the GPUs in each figure of each model."""
        figure = listed(["model", *METRIC_COLUMNS, "better"])
        return self.query(f"""
            SELECT {figure}, min(median) AS min, median(median) AS median, max(median) AS max
            FROM summary WHERE {CAN_BE_JUDGED} GROUP BY {figure} ORDER BY min(row)""")

    def _of_nodes(self, table: str) -> pd.DataFrame:
        nodes = self.nodes or [Run(self.path, self.manifest, summary_only=True)]  # for the columns
        return pd.concat([getattr(node, table) for node in nodes], ignore_index=True)

    @cached_property
    def samples(self) -> pd.DataFrame:
        return self._of_nodes("samples")

    @cached_property
    def facts(self) -> pd.DataFrame:
        return self._of_nodes("facts")

    @cached_property
    def readings(self) -> pd.DataFrame:
        return self._of_nodes("readings")

    @cached_property
    def attempts(self) -> pd.DataFrame:
        return self._of_nodes("attempts")
