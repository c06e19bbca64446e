"""A site's thresholds against a run's figures. The findings and the acceptance sheet come from the same rows."""

import math
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from gpuchar.analysis import metrics
from gpuchar.analysis.run import Run
from gpuchar.analysis.summary import CELL_COLUMNS
from gpuchar.analysis.tables import as_categories, listed, numbered, query
from gpuchar.findings import Finding, finding
from gpuchar.judge.policy import Policy as Policy
from gpuchar.judge.policy import Threshold, folded, parse_policy
from gpuchar.store.upgrade import chosen_as_then
from gpuchar.suite.results import where
from gpuchar.units import apart, count, first_few, show_share

SELECTORS = ("suite", "test", "mode", "type", "variant", "metric")
KIND = [*SELECTORS, "unit", "axes", "has_limit", "model", "better"]
"""With `is_lent`, all that decides whether a threshold chooses a figure."""
POINT = listed(CELL_COLUMNS[2:])
NAMED_MISSES = 3
CLAUSE = [
    *("host", "device", "number", *metrics.METRIC_COLUMNS, "median", "share", "bound", "margin"),
    *("figures", "missed", "cells", "why", "passed"),
]
# A cell that loads all GPUs is stored as the first one's, and counts for each. A cell that is planned once for a host
# is lent to the others, for thresholds that choose none of theirs.
LOANS = f"""
WITH of_host AS (
    SELECT host, {POINT}, list(device) AS owners FROM cells WHERE needs_host GROUP BY ALL
    HAVING bool_or(is_together) OR count(DISTINCT device) < (SELECT count(*) FROM cards WHERE cards.host = cells.host))
SELECT DISTINCT host, owner AS device, {POINT}, card, cards.device NOT IN owners AS is_lacking
FROM (SELECT *, unnest(owners) AS owner FROM of_host) JOIN cards USING (host) WHERE cards.device != owner"""
FIGURES = f"""
WITH measured AS NOT MATERIALIZED (
    SELECT *, "limit" IS NOT NULL AS has_limit, {metrics.IS_TOGETHER} AS is_together FROM summary WHERE status = 'ok'
), figures AS (
    SELECT *, hash(hash({listed(KIND)}, is_lent)) AS kind FROM (
        SELECT measured.*, card, false AS is_borrowed, false AS is_lent FROM measured JOIN cards USING (host, device)
        UNION ALL
        SELECT measured.*, card, true, NOT is_together FROM measured JOIN loans USING ({listed(CELL_COLUMNS)})
        WHERE is_together OR is_lacking))"""
"""The start of a query: the `figures` of each `card`."""
WORST = f"""{FIGURES}, margins AS (
    SELECT *, min_share * "limit" AS floor,
        least((median - low) / low, (median - floor) / floor, (high - median) / high) AS nearest,
        coalesce(nullif(nearest, 'NaN'), 0) AS margin,
        CASE nearest WHEN (median - low) / low THEN low WHEN (median - floor) / floor THEN floor ELSE high END AS bound
    FROM figures JOIN alike USING (card) JOIN chosen USING (example, kind)
), clauses AS (
    SELECT card, number, count(*) AS figures, count(*) FILTER (margin < 0) AS missed,
        list(concat_ws('/', {POINT}) ORDER BY margin, row) FILTER (margin < 0) AS cells,
        min(struct_pack(margin, is_borrowed, row, kind, median, share, bound), {NAMED_MISSES}) AS worst
    FROM margins GROUP BY card, number)
SELECT card, number, figures, missed, cells, unnest(worst, recursive := true), generate_subscripts(worst, 1) AS place
FROM clauses ORDER BY card, number, place"""


def read_policy(path: Path, run: Run) -> Policy:
    return parse_policy(path, [*run.suites, *run.manifest.titles])


def _select(run: Run, rows: pd.DataFrame, threshold: Threshold, must_match: bool = True) -> tuple[pd.DataFrame, str]:
    """The figures that a threshold is about, and if there are none, why."""
    wanted = {column: getattr(threshold, column) for column in SELECTORS}
    wanted["unit"] = [bound.unit for bound in (threshold.min or threshold.max,) if bound]
    for column, patterns in wanted.items():
        present = list(rows[column].unique())
        for pattern in patterns:
            if must_match and not any(fnmatchcase(folded(value), folded(pattern)) for value in present):
                return rows[:0], f'none has the {column} "{pattern}"' + f" (there is {first_few(present)})" * bool(
                    present
                )
        if patterns:
            rows = rows[rows[column].isin([v for v in present for p in patterns if fnmatchcase(folded(v), folded(p))])]
    if not threshold.variant:
        rows = chosen_as_then(rows, run.manifest, {name: [*map(folded, wanted[name])] for name in ("test", "type")})
    rows = rows if threshold.min_share is None else rows[rows["has_limit"]]
    rows = rows if rows["is_lent"].all() else rows[~rows["is_lent"]]
    return rows, "nothing was measured" if threshold.min_share is None else "their theoretical limit is unknown"


def _is_bounded(run: Run, rows: pd.DataFrame, policy: Policy) -> pd.Series:
    rows = rows.assign(is_lent=False)
    found = pd.Series(False, rows.index)
    for threshold in policy.thresholds:
        models = list(filter(threshold.is_for, rows["model"].unique()))
        sides = ["higher"] * bool(threshold.min or threshold.min_share is not None) + ["lower"] * bool(threshold.max)
        found.loc[_select(run, where(rows, model=models, better=sides), threshold, must_match=False)[0].index] = True
    return found


def bounded_by_site(run: Run, rows: pd.DataFrame, policy: Policy) -> pd.Series:
    """Whether a threshold says how slow each figure may be."""
    return _is_bounded(run, rows.assign(has_limit=rows["limit"].notna()), policy)


def _kinds(run: Run, tables: dict[str, pd.DataFrame]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each GPU's `example`, which is the first GPU with the same kinds of figure; and the examples' kinds."""
    sql = f"""{FIGURES}, sums AS (SELECT card, sum(kind) AS kinds FROM figures GROUP BY card)
        SELECT card, min(card) OVER (PARTITION BY kinds, name) AS example FROM cards LEFT JOIN sums USING (card)"""
    alike = run.query(sql, **tables)
    examples = {name: rows[rows["card"].isin(alike["example"])] for name, rows in tables.items()}
    sql = f"{FIGURES} SELECT card, kind, {listed(KIND)}, is_lent FROM figures ORDER BY is_lent, is_borrowed, row"
    return alike, run.query(sql, **examples)


def _choices(run: Run, policy: Policy, examples: list[int], kinds: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """For each example and each threshold that is for it: `why` it may have no figure, and the kinds it chooses."""
    clauses, chosen, devices = [], [], run.devices
    for example in examples:
        own = kinds[kinds["card"] == example]
        for number, threshold in enumerate(policy.thresholds, 1):
            if threshold.is_for(devices[example].model):
                rows, why = _select(run, own, threshold)
                bounds = [bound and bound.value for bound in (threshold.min, threshold.max)]
                clauses.append((example, number, why))
                chosen += [(example, number, kind, *bounds, threshold.min_share) for kind in rows["kind"].unique()]
    types = {"example": int, "number": int, "kind": "uint64", "low": float, "high": float, "min_share": float}
    return (
        pd.DataFrame(clauses, columns=["example", "number", "why"]).astype({"example": int, "number": int, "why": str}),
        pd.DataFrame(chosen, columns=list(types), dtype=object).astype(types),
    )


def figure_and_share(row: Any) -> tuple[str, str]:
    """Of a clause: its worst figure, and that one's share of the limit. Neither reads like the bound."""
    share_at_bound = row.share * row.bound / (row.median or math.nan)
    return apart(row.median, row.bound, row.unit)[0], show_share(row.share, share_at_bound)


def _misses(worst: pd.DataFrame) -> dict[tuple[int, int], str]:
    """By GPU and threshold, the worst of the figures that miss it."""
    named = defaultdict(list)
    for row in worst[worst["margin"] < 0].itertuples():
        figure, share = figure_and_share(row)
        share = f" ({share})" if row.share > 0 else ""
        named[row.card, row.number].append(f"{metrics.metric_name(row)} is {figure}{share}")
    return {clause: ", ".join(texts) for clause, texts in named.items()}


def _bounded_cells(run: Run, policy: Policy, kinds: pd.DataFrame) -> pd.DataFrame:
    kinds = kinds[KIND].drop_duplicates()
    sql = f"""
        SELECT DISTINCT {listed(CELL_COLUMNS)} FROM (SELECT *, "limit" IS NOT NULL AS has_limit FROM summary)
        SEMI JOIN bounded USING ({listed(KIND)}) WHERE {metrics.CAN_BE_JUDGED} ORDER BY ALL"""
    return as_categories(run.query(sql, bounded=kinds[_is_bounded(run, kinds, policy)]))


def apply_thresholds(run: Run, policy: Policy) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The clauses, and the cells whose speed a threshold bounds.

    There is a clause's row for each threshold (`number`, from 1) and each GPU that it is for. It has the worst of the
    chosen `figures`, and that figure's `margin`: how far it is from its nearest `bound`, as a share of that bound. It
    also says how many `missed` and in which `cells`, whether the GPU `passed`, and if not, `why`.
    """
    if not (policy.thresholds and run.devices):
        return pd.DataFrame(columns=CLAUSE).astype({"passed": bool}), pd.DataFrame(columns=CELL_COLUMNS, dtype="string")
    cards = pd.DataFrame([(d.host, d.name, d.model) for d in run.devices], columns=["host", "device", "name"])
    cards = numbered(cards, "card")
    tables = {"cards": cards, "loans": query(LOANS, cells=run.cell_counts, cards=cards)}
    alike, kinds = _kinds(run, tables)
    clauses, chosen = _choices(run, policy, alike["example"].unique().tolist(), kinds)
    worst = run.query(WORST, **tables, alike=alike, chosen=chosen)
    worst = worst.merge(kinds[["kind", *metrics.METRIC_COLUMNS]].drop_duplicates("kind"), how="left")
    rows = cards.merge(alike).merge(clauses).merge(worst[worst["place"] == 1], how="left")
    rows = rows.fillna(dict.fromkeys(metrics.METRIC_COLUMNS, "") | {"figures": 0, "missed": 0})
    rows, misses = rows.astype({"figures": int, "missed": int}), _misses(worst)
    rows["why"] = [misses.get((row.card, row.number), "" if row.figures else row.why) for row in rows.itertuples()]
    rows["passed"] = (rows["figures"] > 0) & (rows["missed"] == 0)
    return rows.sort_values(["card", "number"], ignore_index=True)[CLAUSE], _bounded_cells(run, policy, kinds)


def threshold_findings(run: Run, policy: Policy, clauses: pd.DataFrame | None = None) -> Iterator[Finding]:
    clauses = apply_thresholds(run, policy)[0] if clauses is None else clauses
    for row in clauses[~clauses["passed"]].itertuples():
        threshold = str(policy.thresholds[row.number - 1])
        found = partial(finding, host=row.host, device=row.device, number=row.number, threshold=threshold)
        if row.figures:
            more = f" and {row.missed - NAMED_MISSES} more" * (row.missed > NAMED_MISSES)
            missed = f"{row.missed} of {count(row.figures, 'figure')}"
            yield found("threshold", cells=row.cells, count=missed, figures=row.why + more)
        else:
            yield found("threshold-no_figure", why=row.why)
    named = {model for model in {device.model for device in run.devices} for t in policy.thresholds if t.is_for(model)}
    for device in run.devices if policy.thresholds else ():
        if device.model not in named:
            yield finding("threshold-no_model", device.host, device.name, model=device.model)
    for number, model in policy.unknown_models({device.model for device in run.devices}).items():
        yield finding("threshold-unknown_model", number=number, model=model)
