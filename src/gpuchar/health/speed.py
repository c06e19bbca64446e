"""The active tests' figures against the expected values of their model, by the verdict's rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from gpuchar.analysis.run import Run
from gpuchar.findings import Finding
from gpuchar.health.snapshot import Snapshot
from gpuchar.judge.causes import DECLARED, declared_costs, with_causes
from gpuchar.judge.rating import below_rating
from gpuchar.judge.speed.bounds import bounds_of, cells_of, sure
from gpuchar.judge.speed.findings import narrow_links, slow_findings
from gpuchar.store.cells import Cell, Record
from gpuchar.units import apart


@dataclass(frozen=True, repr=False)
class Tested(Run):
    """A run that has no files."""

    taken: dict[Cell, Record] = field(default_factory=dict)

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Tested":
        taken = {cell: record for cell, record in snapshot.test_records.items() if record.samples}
        devices = tuple(device for device in snapshot.devices if any(cell.device == device.name for cell in taken))
        return cls(Path("health"), snapshot.manifest.model_copy(update={"devices": devices}), taken=taken)

    @cached_property
    def records(self) -> dict[Cell, Record]:
        return {cell: record for cell, record in self.taken.items() if self._wanted(cell)}

    def _shelved(self, shelf: object) -> list[tuple[Cell, int, Record]]:
        return []

    @cached_property
    def bounds(self) -> pd.DataFrame:
        """Against the model alone: the GPUs are tested side by side, with few samples."""
        return bounds_of(self, with_peers=False)

    def _missed(self, known: Sequence[Finding]) -> pd.DataFrame:
        return with_causes(self.bounds[self.bounds["speed"] < 1], self, known)

    def slow_cells(self, known: Sequence[Finding]) -> set[Cell]:
        """Left out are those that the site's declared power limit explains."""
        missed = self._missed(known)
        return cells_of(missed[missed["cause"] != DECLARED])

    def findings(self, known: Sequence[Finding]) -> Iterator[Finding]:
        """`known` are the findings of the GPUs' state, which may explain a slow figure."""
        missed = self._missed(known)
        yield from slow_findings(missed[missed["cause"] != DECLARED])
        yield from declared_costs(missed)
        yield from narrow_links(self.bounds)
        yield from below_rating(self)

    def lines(self) -> Iterator[str]:
        """Of a rate and its work per cycle, the one that is nearer to its bound."""
        nearest = self.bounds.sort_values("speed").drop_duplicates(["device", "figure"]).sort_index()
        for row in nearest.sort_values("device", kind="stable").itertuples():
            measured, bound = apart(row.value, row.bound, row.unit)
            yield f"{row.host} {row.device}: {row.figure} {measured}, must be at least {bound}"

    def subjects(self) -> dict[tuple[str, str], list[str]]:
        """What was judged, by host and device."""
        return {
            card: list(rows["subject"].unique())
            for card, rows in sure(self.bounds).groupby(["host", "device"], observed=True)
        }
