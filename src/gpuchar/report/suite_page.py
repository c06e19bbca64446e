"""What every suite's page begins and ends with."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from gpuchar.findings import Finding
from gpuchar.registry import part_of
from gpuchar.report.display import Block, anchor, finding_box, reasons
from gpuchar.report.headlines import headlines
from gpuchar.report.pages import PARTS
from gpuchar.report.provenance import not_measured, provenance
from gpuchar.suite.results import row_key
from gpuchar.units import count, show, show_range
from gpuchar.verdict.runs import JudgedRun


def _is_about_others(finding: Finding, run: JudgedRun) -> bool:
    """findings.csv and the thresholds are of the whole run, so their findings may be about other suites alone."""
    suites = run.of_suite(None).suites
    named = {suite for suite in suites if re.search(rf"(?<![\w/]){re.escape(suite)}/", finding.message)}
    named |= {suite for suite in suites if finding.code in getattr(part_of(suite, "report"), "FINDINGS", ())}
    return bool(named) and run.only_suite not in named


def findings(run: JudgedRun) -> list[Finding]:
    """The errors and warnings that this suite's cells give, and that the verdict on the whole run confirms.

    A suite alone is judged much faster than the whole run, which a healthy suite's page therefore never judges.
    """
    suspected = [f for f in run.judged_by().findings if f.severity != "note" and f.code != "nothing_measured"]
    if not (suspected := [f for f in suspected if not _is_about_others(f, run)]):
        return []
    confirmed = {(f.code, f.severity, f.device): f for f in run.verdict.findings}
    return [
        replace(f, waived=same.waived) for f in suspected if (same := confirmed.get((f.code, f.severity, f.device)))
    ]


def opening(run: JudgedRun) -> Iterator[Block]:
    """The findings first. Several devices then have their headline figures side by side."""
    for found in findings(run):
        yield finding_box(found, found.device * (len(run.devices) > 1))
    if run.measured.empty:
        yield " ".join(["This suite has no figures in this run.", *reasons(run.cells, "skipped")])
    elif len(run.devices) > 1:
        figures = {one.device.name: {line.label: line.text for line in headlines(one)} for one in run.per_device()}
        yield pd.DataFrame(figures).rename_axis("Figure").reset_index()


def all_rows(run: JudgedRun) -> Iterator[Block]:
    for one in (one for one in run.per_device() if len(one.measured)):
        headed = {key for line in headlines(one) for key in line.rows[:1]}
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
