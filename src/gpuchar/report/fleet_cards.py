"""The fleet page's table of GPUs: the data from which templates/fleet.js draws it, and shows any host's figures."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from gpuchar.analysis import metrics
from gpuchar.analysis.run import Run
from gpuchar.analysis.tables import Table, listed, numbered, query
from gpuchar.findings import Finding
from gpuchar.judge.runs import JudgedFleet
from gpuchar.judge.speed.findings import failing_value
from gpuchar.report import commands
from gpuchar.report.display import Block
from gpuchar.report.faults import FAILURES, in_any_mode, place_of, remark_of
from gpuchar.report.headlines import headlines
from gpuchar.suite.results import ROW_KEY, row_key, where
from gpuchar.units import display_unit, show

CELL = ["suite", "test", "mode", "type"]
FIGURE = ["model", *metrics.METRIC_COLUMNS]
SHOWN_FINDINGS = 10  # of each GPU, and of each host
Numbers = dict[tuple[str, str], tuple[int, str]]
"""By host and name, each GPU's number in the table and its model."""
Mark = tuple[int, int, float | None, str]


@dataclass(frozen=True, repr=False)
class _OneCard(Run):
    """A GPU's rows of the fleet's summary, as a run."""

    own_rows: pd.DataFrame = field(default_factory=pd.DataFrame, compare=False)

    @property
    def suites(self) -> list[str]:
        return list(self.summary["suite"].unique())

    @cached_property
    def summary(self) -> pd.DataFrame:
        return where(self.own_rows, suite=self.only_suite) if self.only_suite else self.own_rows


def leading(spread: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """Of each group of figures in `Fleet.spread`, the highest rate or the shortest time in the group's first unit."""
    groups = [spread[column] for column in ("model", *by)]
    in_first_unit = spread["unit"] == spread["unit"].groupby(groups, observed=True).transform("first")
    speed = (spread["median"] * metrics.direction(spread))[in_first_unit]
    return spread.loc[speed.groupby(groups, sort=False, observed=True).idxmax()]


def _headline_rows(fleet: JudgedFleet, spread: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """The figures that the report of each model's median GPU would lead with. A healthy GPU lends it its rows."""
    suspects = {finding.host for finding in fleet.finding_list if finding.counts}
    devices = sorted(fleet.devices, key=lambda device: device.host not in suspects)
    for device in {device.model: device for device in devices}.values():
        own = fleet.rows(host=device.host, device=device.name)
        rows = own.drop(columns="median").merge(spread[[*FIGURE, "median"]].drop_duplicates(FIGURE))
        manifest = fleet.manifest.model_copy(update={"devices": (device,), "nodes": ()})
        for line in headlines(_OneCard(fleet.path, manifest, summary_only=True, own_rows=rows)):
            key = dict(zip(ROW_KEY, line.rows[0], strict=True)) if line.rows else {}
            for row in where(rows, **key, median=line.value)[FIGURE][:1].to_dict("records"):
                yield row | {"label": line.label, "group": "", "main": line.main, "among": line.rows}


def _figures(fleet: JudgedFleet) -> pd.DataFrame:
    """For each model, the headline figures and each cell's best one. Those of one label share a `column`."""
    spread = fleet.spread
    cells = leading(spread, CELL)
    labels = [" ".join(word for word in cell if word != "all") for cell in cells[CELL].to_numpy()]
    chosen = pd.DataFrame(_headline_rows(fleet, spread), columns=[*FIGURE, "label", "group", "main", "among"])
    figures = pd.concat([chosen.merge(spread), cells.assign(label=labels, group=cells["suite"], main=False)])
    column = figures.groupby(["group", "label", "unit"], sort=False).ngroup().to_numpy()
    return figures.assign(column=column).drop_duplicates(["model", "column"], ignore_index=True)


def _placed(rows: Table, figures: pd.DataFrame, cards: pd.DataFrame) -> pd.DataFrame:
    """For each row that holds one of the figures: its `median`, and its `card` and `column` in the table."""
    sql = (
        f'SELECT card, "column", median FROM rows JOIN figures USING ({listed(FIGURE)}) JOIN cards USING (host, device)'
    )
    return query(sql, rows=rows, figures=figures[[*FIGURE, "column"]].drop_duplicates(), cards=cards)


def _failed(fleet: JudgedFleet, figures: pd.DataFrame, cards: Numbers) -> Iterator[Mark]:
    """For each figure that failed and each column that stands for it: the GPU, the column, the value if it is in the
    column's unit, and its name if it is not the column's own figure. The worst come last."""
    columns = defaultdict(list)
    for figure in figures.itertuples():
        places = [row_key(figure)[:4]] if figure.group else dict.fromkeys(map(place_of, figure.among))
        for place in places:
            columns[figure.model, bool(figure.group), place].append(figure)
    bounds, clauses = fleet.verdict.bounds, fleet.verdict.clauses
    slow = bounds[bounds["speed"] < 1].sort_values("speed", ascending=False, kind="stable").itertuples()
    missed = [(row, row.median) for row in clauses[clauses["missed"] > 0].itertuples()]
    for row, value in (*missed, *((row, failing_value(row)) for row in slow)):
        (card, model), key = cards.get((row.host, row.device), (0, None)), row_key(row)
        for figure in (*columns[model, False, place_of(key)], *columns[model, True, key[:4]]):
            name = "" if row_key(figure) == key else metrics.metric_name(row)
            if figure.unit == row.unit:
                yield card, figure.column, value, name
            elif figure.unit.endswith("s") and (not figure.group or figure.variant == row.variant):
                yield card, figure.column, None, f"{row.metric.replace('_', ' ')}: {show(value, row.unit)}"


def _failed_cells(fleet: JudgedFleet, figures: pd.DataFrame, cards: Numbers) -> Iterator[Mark]:
    """As `_failed`, for the cells that are faulty whatever their figures are. Another mode's figure is taken away."""
    columns = defaultdict(list)
    for figure in figures.itertuples():
        cell = "/".join(row_key(figure)[:4])
        columns[figure.model, cell if figure.group else in_any_mode(cell)].append((figure.column, cell))
    for found in (f for f in reversed(fleet.finding_list) if f.code in FAILURES and f.severity != "note"):
        card, model = cards.get((found.host, found.device), (0, None))
        for cell in found.cells:
            for column, own in (*columns[model, cell], *columns[model, in_any_mode(cell)]):
                yield card, column, None if own in found.cells else np.nan, remark_of(found)


def _columns(figures: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for _, rows in figures.groupby("column"):
        first = rows.iloc[0]
        unit, scale = display_unit(first["unit"], first["median"])
        by_model = {row.model: [metrics.metric_name(row), row.min, row.median, row.max] for row in rows.itertuples()}
        yield {key: first[key] for key in ("label", "group")} | {
            "main": bool(first["main"]),
            "unit": unit,
            "scale": scale,
            "models": by_model,
        }


def _findings(findings: list[Finding]) -> dict[str, Any]:
    """A text that many GPUs share is kept once."""
    texts: dict[tuple[str, str, str], int] = {}
    places: dict[str, list[int]] = defaultdict(list)
    for found in (found for found in findings if found.severity != "note"):
        if found.host and len(place := places[f"{found.host}/{found.device}"]) < SHOWN_FINDINGS:
            kind = "waived" if found.waived else found.severity
            place.append(texts.setdefault((kind, found.code, f"{found.message} {found.next_step}"), len(texts)))
    return {"findings": list(texts), "places": places}


def _data(fleet: JudgedFleet) -> dict[str, Any]:
    figures, slow = _figures(fleet), {}
    cards = numbered(pd.DataFrame([(d.host, d.name) for d in fleet.devices], columns=["host", "device"]), "card")
    values = np.full((len(cards), figures["column"].nunique()), np.nan, "<f4")
    found = _placed(fleet.table, figures, cards)
    values[found["card"], found["column"]] = found["median"]
    numbers = {(device.host, device.name): (number, device.model) for number, device in enumerate(fleet.devices)}
    for card, column, value, name in (*_failed(fleet, figures, numbers), *_failed_cells(fleet, figures, numbers)):
        slow[int(card * values.shape[1] + column)] = name
        if value is not None:
            values[card, column] = value
    names = {name: number for number, name in enumerate(dict.fromkeys(slow.values()))}
    folders = {node.name: fleet.folder.node(node.name) for node in fleet.manifest.nodes}
    return {
        "hosts": [
            [host, commands.on_page("report", folder.path) if folder.manifest.exists() else ""]
            for host, folder in folders.items()
        ],
        "cards": [
            [d.host, d.name, d.model, d.serial, d.uuid, d.pci_address, d.driver, d.firmware] for d in fleet.devices
        ],
        "columns": list(_columns(figures)),
        "values": base64.b64encode(values.tobytes()).decode(),
        "slow": [[place, names[name]] for place, name in slow.items()],
        "names": list(names),
        **_findings(fleet.finding_list),
    }


def table(fleet: JudgedFleet) -> Iterator[Block]:
    data = escape(json.dumps(_data(fleet), separators=(",", ":")), quote=False)
    yield Markup(
        f'<div id="cards"><p class="muted">This table needs JavaScript, and works in report/index.html.</p>'
        f"<div hidden>{data}</div></div>"
    )
