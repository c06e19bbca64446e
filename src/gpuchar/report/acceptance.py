"""The acceptance sheet: each clause of the thresholds file, and which GPUs meet it."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pandas as pd
from markupsafe import Markup

from gpuchar.analysis.metrics import metric_name
from gpuchar.analysis.tables import Card
from gpuchar.hosts import host_list
from gpuchar.judge.check import nothing_judged
from gpuchar.judge.judgement import Verdict
from gpuchar.judge.policy import Threshold
from gpuchar.judge.runs import JudgedRun
from gpuchar.judge.thresholds import SELECTORS, figure_and_share
from gpuchar.report.pages import TEMPLATES, models_in_words
from gpuchar.store.manifest import Device
from gpuchar.units import count, first_few, show_share

ALL_CARDS, FAILING_CARDS = 64, 1000
"""Up to so many GPUs each has a row. A larger fleet has rows for the GPUs that fail."""
MARGINS_A_TABLE = 8


class Clause(NamedTuple):
    label: str
    text: str
    found: str
    passed: bool | None
    """None if it applies to no GPU."""
    failed_by: frozenset[Card] = frozenset()
    bound: str = ""
    where: str = ""
    margin: str = ""
    cards: int = 0


class Row(NamedTuple):
    device: Device
    margins: dict[str, tuple[str, bool]]
    failed: list[str]


def _margin(row: Any) -> str:
    return ("−" if row.margin < 0 else "+") + show_share(abs(row.margin), 0) if row.figures else "no figure"


def _threshold(number: int, threshold: Threshold, rows: pd.DataFrame) -> Clause:
    chosen = [f"{key} {', '.join(values)}" for key in SELECTORS if (values := getattr(threshold, key))]
    text = "; ".join([f"model {threshold.model}"] * bool(threshold.model) + chosen) or "every figure"
    if rows.empty:
        return Clause(f"T{number}", text, "no GPU is of this model", None, bound=str(threshold))
    worst = next(rows.sort_values("margin", kind="stable").itertuples())
    figure, share = figure_and_share(worst)
    figure += f" ({share} of the limit)" if threshold.min_share is not None else ""
    failing = rows[~rows["passed"]]
    return Clause(
        f"T{number}",
        text,
        figure if worst.figures else f"no figure: {worst.why}",
        failing.empty,
        frozenset(zip(failing["host"], failing["device"], strict=True)),
        bound=str(threshold),
        where=f"{metric_name(worst)}, on {worst.host} {worst.device}" * bool(worst.figures),
        margin=_margin(worst) * bool(worst.figures),
        cards=len(rows),
    )


def _other_findings(run: JudgedRun, verdict: Verdict) -> Clause:
    """A GPU that keeps every bound must not be accepted if it gave wrong data, or misses a threshold of its fleet."""
    missed = verdict.clauses[~verdict.clauses["passed"]]
    own = {("contract", "", ""), *(("threshold", row.host, row.device) for row in missed.itertuples())}
    findings = (*verdict.findings, *nothing_judged(run, verdict))
    others = [f for f in findings if f.counts and (f.code, f.host, f.device) not in own]
    places, codes = {(f.host, f.device) for f in others}, list(dict.fromkeys(f.code for f in others))
    found = f"{count(len(others), 'finding')}: {first_few(codes)}" if others else "there is none"
    if waived := list(dict.fromkeys(f.code for f in verdict.findings if f.waived and f.severity != "note")):
        found += f" (waived: {', '.join(waived)})"
    cards = frozenset(card for card in verdict.coverage if card in places or (card[0], "") in places)
    return Clause("H", "no other error or warning", found, not others, cards)


def _rows(run: JudgedRun, clauses: list[Clause]) -> list[Row]:
    failed = defaultdict(list)
    for clause in clauses:
        for card in clause.failed_by:
            failed[card].append(clause.label)
    rows = {(d.host, d.name): Row(d, {}, failed[d.host, d.name]) for d in run.devices}
    for row in run.verdict.clauses.itertuples():
        rows[row.host, row.device].margins[f"T{row.number}"] = _margin(row), row.passed
    return list(rows.values())


def sheet(run: JudgedRun) -> Iterator[Markup]:
    verdict = run.verdict
    if not (run.has_own_thresholds and (verdict.policy.thresholds or verdict.demands)):
        return
    demands = [Clause(f"R{n}", d.wanted, d.found, d.met, d.failed_by) for n, d in enumerate(verdict.demands, 1)]
    demands.append(_other_findings(run, verdict))
    thresholds = [
        _threshold(number, threshold, verdict.clauses[verdict.clauses["number"] == number])
        for number, threshold in enumerate(verdict.policy.thresholds, 1)
    ]
    rows, labels = _rows(run, [*demands, *thresholds]), [clause.label for clause in thresholds]
    failing = [row for row in rows if row.failed]
    hosts = {device.host for device in run.devices}
    yield Markup(
        TEMPLATES.get_template("acceptance.html").render(
            run=run,
            now=datetime.now(UTC),
            count=count,
            hosts=host_list(hosts),
            models=models_in_words(run.devices),
            demands=demands,
            thresholds=thresholds,
            missed=[clause.label for clause in (*demands, *thresholds) if clause.passed is False],
            unused=[clause.label for clause in thresholds if clause.passed is None],
            failing=len(failing),
            rows=rows if len(rows) <= ALL_CARDS else failing[:FAILING_CARDS],
            passing_hosts=host_list(hosts - {row.device.host for row in failing}),
            columns=[labels[at : at + MARGINS_A_TABLE] for at in range(0, len(labels) or 1, MARGINS_A_TABLE)],
        )
    )
