"""The three forms in which a case is written to disk as a run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import pandas as pd
from synthetic_fleet import write_fleet

from catalogue.cards import Card
from gpuchar.analysis.summary import CELL_COLUMNS, write_summary
from gpuchar.fleet.gathering import aggregate_fleet, write_fleet_manifest
from gpuchar.store.cells import write_record
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import read_manifest, write_manifest


class Planted(Protocol):
    def store(self, path: Path) -> list[str]:
        """Writes the run, and gives the options that `gpuchar check` needs for it."""


def _write_manifest(folder: RunFolder, cards: Sequence[Card], cells: Sequence[str], health: dict[str, Any]) -> None:
    config = cards[0].manifest.config
    update = {
        "devices": tuple(card.device for card in cards),
        "visible_gpus": len(cards),
        "cells": tuple(cells),
        "config": config | {"health": config.get("health", {}) | health},
    }
    write_manifest(folder.manifest, cards[0].manifest.model_copy(update=update))


class Host:
    """A run with its raw cells. The GPUs are numbered in their order, and `health` is that section of the config."""

    def __init__(self, *cards: Card, **health: Any) -> None:
        self.cards, self.health = [card.numbered(number) for number, card in enumerate(cards)], health

    def store(self, path: Path) -> list[str]:
        folder = RunFolder(path)
        records = {card.cell(point): record for card in self.cards for point, record in card.records.items()}
        for cell, record in records.items():
            write_record(folder.raw(cell), record)
        _write_manifest(folder, self.cards, list(map(str, records)), self.health)
        return []


@dataclass(frozen=True)
class Figures:
    """A run that has only its summary, as a published copy does. Each of its devices is described as `card` is."""

    card: Card
    rows: pd.DataFrame
    baseline: "Figures | None" = None

    def store(self, path: Path) -> list[str]:
        folder, rows = RunFolder(path), self.rows.assign(host=self.card.device.host)
        cards = [self.card.numbered(int(name.removeprefix("gpu"))) for name in rows["device"].unique()]
        cells = ["/".join(cell) for cell in rows[CELL_COLUMNS[1:]].drop_duplicates().to_numpy()]
        _write_manifest(folder, cards, cells, {})
        write_summary(folder.summary, rows)
        if not self.baseline:
            return []
        self.baseline.store(good := path.with_name("good"))
        return ["--baseline", str(good)]


@dataclass(frozen=True)
class Fleet:
    """Nodes with summaries, gathered as the workflow does it."""

    card: Card
    rows: pd.DataFrame
    listed_gpus: dict[str, int] = field(default_factory=dict)
    """By host, where SLURM lists another number of GPUs than the node's run has."""

    def store(self, path: Path) -> list[str]:
        folder = RunFolder(path)
        write_fleet(folder, self.rows, self.card.manifest.model_copy(update={"devices": (self.card.device,)}))
        plan = read_manifest(folder.fleet_plan)
        nodes = [n.model_copy(update={"listed_gpus": self.listed_gpus.get(n.name, n.listed_gpus)}) for n in plan.nodes]
        write_fleet_manifest(folder, plan.model_copy(update={"nodes": tuple(nodes)}))
        aggregate_fleet(folder)
        return []
