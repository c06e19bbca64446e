"""A subject's failing figures, and the same figures of healthy GPUs."""

import math
from collections.abc import Sequence

import pandas as pd

from gpuchar.analysis import metrics
from gpuchar.analysis.run import Run
from gpuchar.analysis.summary import COLUMNS, expanded
from gpuchar.judge.judgement import Verdict
from gpuchar.report.evidence.subjects import Subject
from gpuchar.suite.results import axis, where

CARD = ["host", "device"]
FIGURE = [*CARD, *metrics.METRIC_COLUMNS]
REFERENCES = {"model": "the model", "baseline": "the baseline", "peers": "its siblings"}
MOST_SIBLINGS, FEW_HOSTS = 32, 4


def sibling_rows(run: Run, verdict: Verdict, subjects: Sequence[Subject]) -> pd.DataFrame:
    """The summary's rows of the GPUs that have no finding and are of a subject's model. Of a large fleet, those of an
    even sample of its hosts, and of the subjects' own hosts if these are few."""
    sick = {(found.host, found.device) for found in verdict.findings if found.counts}
    own_hosts, chosen = {subject.host for subject in subjects}, set[tuple[str, str]]()
    for model in {subject.device.model for subject in subjects if subject.device}:
        cards = [(d.host, d.name) for d in run.devices if d.model == model]
        cards = [card for card in cards if sick.isdisjoint({card, (card[0], "")})]
        hosts = list(dict(cards))[:: math.ceil(len(cards) / MOST_SIBLINGS) or 1]
        chosen |= {card for card in cards if card[0] in hosts or (card[0] in own_hosts and len(own_hosts) <= FEW_HOSTS)}
    rows = expanded(run.rows(host=sorted({host for host, _ in chosen})).reindex(columns=COLUMNS))
    return rows[pd.MultiIndex.from_frame(rows[CARD]).isin(chosen) & (rows["status"] == "ok")]


def _missed(verdict: Verdict, host: str) -> pd.DataFrame:
    """Each figure of the host that failed: what it was judged `against`, what that `expected`, and the `bound`."""
    missed, clauses = where(verdict.bounds[verdict.bounds["speed"] < 1], host=host), verdict.clauses
    parts = [where(missed, against=against).assign(against=name) for against, name in REFERENCES.items()]
    if len(clauses):
        rows = where(clauses[~clauses["passed"]], host=host)
        parts.append(rows.assign(against="a threshold", expected=rows["bound"]))
    columns = dict.fromkeys([*FIGURE, "against"], str) | {"expected": float, "bound": float}
    return pd.concat(rows[list(columns)].astype(columns) for rows in parts).drop_duplicates(FIGURE)


def failing_figures(subject: Subject, rows: pd.DataFrame, verdict: Verdict, siblings: pd.DataFrame) -> pd.DataFrame:
    """`rows` are its host's. The result has the columns of the summary, those of `_missed`, and the number, the
    median and the range of the siblings. The worst figure comes first."""
    rows = rows.merge(_missed(verdict, subject.host), on=FIGURE)
    is_own = (rows["device"] == subject.name) | (axis(rows, "peer") == subject.name)
    rows = rows[metrics.is_together(rows) if subject.device is None else is_own & ~metrics.is_together(rows)]
    keys = ["model", *metrics.METRIC_COLUMNS]
    like = (
        where(siblings, test=list(rows["test"].unique()))
        .groupby(keys)["median"]
        .agg(siblings="size", siblings_lowest="min", siblings_median="median", siblings_highest="max")
    )
    rows = rows.merge(like.reset_index(), how="left", on=keys)
    speed = (rows["median"] / rows["siblings_median"].fillna(rows["expected"])) ** metrics.direction(rows)
    return rows.assign(speed=speed).sort_values("speed", kind="stable")


def anonymous(*tables: pd.DataFrame) -> pd.DataFrame:
    """The tables as one. Hosts are numbered by their figures, so that not even their order shows."""
    rows = pd.concat([rows.assign(host=f"{n}/" + rows["host"]) for n, rows in enumerate(tables)], ignore_index=True)
    rank = rows.groupby("host")["median"].transform("sum").rank(method="dense").astype(int)
    rows = rows.assign(host="sibling" + rank.astype(str))
    return rows.loc[rank.sort_values(kind="stable").index]
