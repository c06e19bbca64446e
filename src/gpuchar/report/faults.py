"""Which of a GPU's figures and cells its findings are about, for the pages that show them beside the healthy ones."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pandas as pd

from gpuchar.analysis.metrics import metric_name
from gpuchar.findings import Finding
from gpuchar.judge.causes import DECLARED
from gpuchar.judge.policy import Threshold
from gpuchar.judge.runs import JudgedRun
from gpuchar.judge.speed.findings import failing_value
from gpuchar.judge.thresholds import bounded_by_site
from gpuchar.suite.results import Headline, row_key, where
from gpuchar.units import apart

FAILURES = {"wrong_data": "wrong data", "failed_cell": "did not finish", "slow_region": "a region is slow"}
OF_A_FLEET = {"slow_card": "too slow", "threshold": "misses a threshold"}
"""A node's copy that has left its fleet has these findings, but not their bounds."""


class Miss(NamedTuple):
    """A figure on the wrong side of a bound."""

    line: Headline
    bound: float
    state: str
    remark: str
    is_key_figure: bool

    @property
    def expected(self) -> str:
        side = "least" if self.line.value < self.bound else "most"
        return f"at {side} {apart(self.line.value, self.bound, self.line.unit)[1]}"

    def fits(self, unit: str) -> bool:
        """A slow clock or work per cycle is a fault of the rate too, but not of the energy."""
        return unit == self.line.unit or (self.is_key_figure and unit.endswith("s"))


class Failure(NamedTuple):
    cell: str
    state: str
    remark: str


def place_of(key: tuple[str, ...]) -> tuple[str, ...]:
    """A headline is judged by the key figures of its test, type and variant, whatever their mode and metric."""
    suite, test, _, number, variant, _ = key
    return suite, test, number, variant


def in_any_mode(cell: str) -> tuple[str, ...]:
    """Its suite, test and type."""
    words = cell.split("/")
    return *words[:2], *words[3:]


def _state(findings: Iterable[Finding]) -> str:
    """What is waived is not red, and not green either."""
    return "error" if any(found.counts and found.severity == "error" for found in findings) else "warning"


class _Rows:
    """A GPU's latest measurement of each figure, which an earlier run may have made."""

    def __init__(self, run: JudgedRun) -> None:
        self.table: pd.DataFrame = run.accumulated.measured
        self._limits = {row_key(row): row.limit for row in self.table.itertuples()}
        earlier = run.earlier_rows.itertuples() if run.accumulated is not run else ()
        self._days = {row_key(row): row.measured[:10] for row in earlier}

    def line(self, label: str, row: Any, value: float) -> Headline:
        label, key = label[:1].upper() + label[1:], row_key(row)
        limit = self._limits.get(key, math.nan)
        return Headline(label, value, row.unit, limit=limit, source=(row.suite, row.test), rows=(key,))

    def when(self, row: Any) -> str:
        return f" on {day}" if (day := self._days.get(row_key(row))) else ""


def _slow(run: JudgedRun, slow: pd.DataFrame, rows: _Rows) -> Iterator[Miss]:
    declared = set(map(row_key, where(run.verdict.missed, device=run.device.name, cause=DECLARED).itertuples()))
    findings = run.finding_list
    for row in slow.sort_values("speed", kind="stable").itertuples():
        line = rows.line(row.figure, row, failing_value(row))
        about = [f for f in findings if line.cell in f.cells and f.code in (row.code, "slow_card")]
        remark = f"too slow{rows.when(row)}"
        if row_key(row) in declared:
            remark += " (declared power limit)"
        elif about and all(found.waived for found in about):
            remark += " (waived)"
        yield Miss(line, row.bound, _state(about), remark, True)


def _missed_bound(threshold: Threshold, value: float, limit: float) -> float | None:
    floors = [threshold.min.value if threshold.min else math.nan, (threshold.min_share or math.nan) * limit]
    if threshold.max and value > threshold.max.value:
        return threshold.max.value
    return max((floor for floor in floors if value < floor), default=None)


def _beyond_thresholds(run: JudgedRun, clauses: pd.DataFrame, rows: _Rows) -> Iterator[Miss]:
    """A clause has only its worst figure, so the others of its cells are looked up. All have that figure's label."""
    policy = run.verdict.policy
    for clause in clauses.itertuples():
        threshold, label = policy.thresholds[clause.number - 1], metric_name(clause)
        remark, worst = f"misses threshold {clause.number}", rows.line(label, clause, clause.median)
        yield Miss(worst, clause.bound, "error", remark + rows.when(clause), False)
        alone = policy.model_copy(update={"thresholds": (threshold,)})
        for row in rows.table[bounded_by_site(run, rows.table, alone)].itertuples():
            line, missed = rows.line(label, row, row.median), _missed_bound(threshold, row.median, row.limit)
            if missed is not None and line.cell in clause.cells:
                yield Miss(line, missed, "error", remark + rows.when(row), False)


def applied_bounds(run: JudgedRun) -> pd.DataFrame:
    """Of one device. A node that is slower than its fleet has the bounds that it missed there too."""
    own, fleet = where(run.verdict.bounds, device=run.device.name), run.whole_host.of_suite(None).own_fleet
    if not (fleet and any(found.code == "slow_card" for found in run.finding_list)):
        return own
    rows = where(fleet.verdict.bounds, host=run.device.host, device=run.device.name, against=["peers", "baseline"])
    return pd.concat([own, rows[rows["speed"] < 1]], ignore_index=True)


def misses(run: JudgedRun) -> list[Miss]:
    """Of one device. The errors come first, and of those the missed thresholds, and then the worst."""
    own: dict[str, Any] = {"device": run.device.name} | ({"suite": run.only_suite} if run.only_suite else {})
    bounds, clauses = applied_bounds(run), run.verdict.clauses
    slow, clauses = where(bounds[bounds["speed"] < 1], **own), where(clauses[clauses["missed"] > 0], **own)
    if slow.empty and clauses.empty:
        return []
    rows = _Rows(run)
    found = [*_beyond_thresholds(run, clauses, rows), *_slow(run, slow, rows)]
    return sorted(found, key=lambda miss: miss.state != "error")


def failures(run: JudgedRun) -> list[Failure]:
    """Of one device, the gravest first: the cells that are faulty whatever their figures are, also in earlier runs."""
    whole = run.whole_host.of_suite(None)
    codes = {*FAILURES, *(() if whole.own_fleet else OF_A_FLEET.keys() & {found.code for found in whole.from_fleet})}
    return [
        Failure(cell, _state([found]), remark_of(found))
        for found in run.finding_list
        if found.code in codes and found.severity != "note"
        for cell in found.cells
        if run.only_suite in (None, cell.partition("/")[0])
    ]


def remark_of(found: Finding) -> str:
    when = f" on {found.at[:10]}" if found.at else ""
    return (FAILURES | OF_A_FLEET)[found.code] + when + (" (waived)" if found.waived else "")
