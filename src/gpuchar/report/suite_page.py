"""What every suite's page begins and ends with."""

import math
from collections.abc import Iterator

import pandas as pd

from gpuchar.config.registry import part_of, shipped
from gpuchar.findings import Finding
from gpuchar.judge.runs import JudgedRun
from gpuchar.report.datasheet import entries
from gpuchar.report.display import Block, anchor, evidence_line, finding_box, reasons
from gpuchar.report.faults import misses
from gpuchar.report.headlines import headlines
from gpuchar.report.pages import PARTS
from gpuchar.report.provenance import not_measured, provenance
from gpuchar.suite.results import row_key
from gpuchar.units import count, show, show_range


def _suites(finding: Finding) -> set[str]:
    """Those of its cells, and the one that owns its code."""
    owners = {name for name in shipped() if finding.code in getattr(part_of(name, "report"), "FINDINGS", ())}
    return owners | {cell.partition("/")[0] for cell in finding.cells}


def findings(run: JudgedRun) -> list[Finding]:
    """The run's errors and warnings that are about this suite, or about a GPU as a whole."""
    serious = ((found, _suites(found)) for found in run.verdict.findings if found.severity != "note")
    return [found for found, suites in serious if run.only_suite in suites or (found.device and not suites)]


def _side_by_side(run: JudgedRun) -> Iterator[tuple[str, str]]:
    for entry in entries(run):
        yield entry.line.label, f"{entry.text} ({entry.remark})" if entry.remark else entry.text


def opening(run: JudgedRun) -> Iterator[Block]:
    """The findings first. Several devices then have their headline figures side by side."""
    own = findings(run)
    for found in own:
        yield finding_box(found, found.device * (len(run.devices) > 1))
    yield from evidence_line(run, own)
    if run.measured.empty:
        yield " ".join(["This suite has no figures in this run.", *reasons(run.cells, "skipped")])
    elif len(run.devices) > 1:
        figures = {one.device.name: dict(_side_by_side(one)) for one in run.per_device()}
        if (table := pd.DataFrame(figures).dropna(axis="columns", how="all")).shape[1] > 1:
            yield table.rename_axis("Figure").reset_index()


def all_rows(run: JudgedRun) -> Iterator[Block]:
    for one in (one for one in run.per_device() if len(one.measured)):
        lines = [*headlines(one), *(miss.line for miss in misses(one))]
        headed = {key for line in lines for key in line.rows[:1]}
        rows = [
            (
                (key := row_key(row)) in headed and anchor("row", one.device.name, " ".join(key)),
                (
                    *("/".join(key[:4]), row.variant, row.metric, show(row.median, row.unit)),
                    "" if math.isnan(row.ci_low + row.ci_high) else show_range(row.ci_low, row.ci_high, row.unit),
                    *(f"{row.n:,}", "" if math.isnan(row.share) else f"{row.share:.1%}", row.flags.replace("_", " ")),
                ),
            )
            for row in one.measured.itertuples()
        ]
        yield PARTS.rows(f"{one.device.name}: {count(len(rows), 'row')} of summary.csv", rows)


def closing(run: JudgedRun) -> Iterator[Block]:
    yield from all_rows(run)
    yield from not_measured(run)
    yield from provenance(run)
