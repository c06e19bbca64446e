"""Each GPU's history, as tables for the terminal and as charts for pages."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import pandas as pd
from markupsafe import Markup

from gpuchar.analysis.run import Run
from gpuchar.errors import GpucharError
from gpuchar.judge.compare.cards import SEEN, history_of, joined, seen_again
from gpuchar.judge.compare.drift import COUNTERS, drifts, falls
from gpuchar.report.pages import TEMPLATES
from gpuchar.units import count, show

LISTED_CARDS, DRAWN_CARDS = 30, 24
WIDTH, HEIGHT = 200, 50  # of a chart's plotting area
LEAST_SPAN = 0.1  # of a figure's value, so that a healthy GPU's noise looks flat


class Visit(NamedTuple):
    """One GPU in one run."""

    time: str
    host: str
    device: str
    driver: str
    findings: str
    values: dict[str, float]

    @property
    def day(self) -> str:
        return self.time[:10]

    @property
    def minute(self) -> str:
        return self.time[:16].replace("T", " ")


class Chart(NamedTuple):
    label: str
    first: str
    last: str
    low: str
    high: str
    points: list[str]
    tone: str


@dataclass
class Card:
    uuid: str
    serial: str
    model: str
    visits: list[Visit] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    drift: dict[str, str] = field(default_factory=dict)
    """The evidence, by the name of the figure or counter."""
    fall: dict[str, str] = field(default_factory=dict)
    """The same, of what got worse in its last run. A new finding goes by its code."""

    @property
    def tone(self) -> str:
        """Never that of a pass: a GPU that has always been faulty does not drift."""
        return "error" if self.fall else "warning" if self.drift else ""

    @property
    def host(self) -> str:
        return self.visits[-1].host

    @property
    def place(self) -> str:
        return f"{self.host} {self.visits[-1].device}"

    @property
    def earlier_hosts(self) -> list[str]:
        return [host for host in dict.fromkeys(visit.host for visit in self.visits) if host != self.host]

    @property
    def names(self) -> list[str]:
        """A count since the driver was loaded is left out where the count over the GPU's life is known."""
        repeated = {name.replace("lifetime_", "ecc_") for name in self.units if name.startswith("lifetime_")}
        figures = [name for name, unit in self.units.items() if unit]
        return [*figures, *(name for name in COUNTERS if name in self.units and name not in repeated)]

    @property
    def zero_counters(self) -> list[str]:
        return [name for name in self.names if name in COUNTERS and not any(v.values.get(name) for v in self.visits)]

    def text(self, name: str, value: float | None) -> str:
        return "" if value is None else show(value, self.units[name]) if self.units[name] else f"{value:,.0f}"

    def rows(self) -> list[list[str]]:
        """A table with a column for each run. The first row is its header."""
        rows = [
            ["Run started (UTC)", *(visit.minute for visit in self.visits)],
            ["Place", *(f"{visit.host} {visit.device}" for visit in self.visits)],
            ["Driver", *(visit.driver for visit in self.visits)],
            *([label(name), *(self.text(name, v.values.get(name)) for v in self.visits)] for name in self.names),
            ["Findings, apart from speed", *(visit.findings for visit in self.visits)],
        ]
        return [row for row in rows if any(row[1:])]

    def _across(self) -> list[float]:
        """Each run's place on the axis of time."""
        times = [datetime.fromisoformat(visit.time).timestamp() for visit in self.visits]
        times = times if times[-1] > times[0] else list(range(len(times)))
        return [WIDTH * (time - times[0]) / ((times[-1] - times[0]) or 1) for time in times]

    def _tone_of(self, name: str) -> str:
        return "error" if name in self.fall else "warning" if name in self.drift else ""

    def charts(self) -> Iterator[Chart]:
        across, zero = self._across(), self.zero_counters
        for name in (name for name in self.names if name not in zero):
            points = [(x, v.values[name]) for x, v in zip(across, self.visits, strict=True) if name in v.values]
            values = [value for _, value in points]
            low, high = min(values) if self.units[name] else 0, max(values)
            margin = max(0, LEAST_SPAN * high - (high - low)) / 2
            low, high = low - margin, high + margin
            first, last = self.text(name, values[0]), self.text(name, values[-1])
            unit = last.partition(" ")[2]  # which the caption has, and the axis has no room for
            bottom, top = (self.text(name, value).removesuffix(f" {unit}") for value in (low, high))
            drawn = [f"{x:.0f} {HEIGHT * (high - value) / (high - low):.1f}" for x, value in points]
            yield Chart(label(name), first, last, bottom, top, drawn, self._tone_of(name))

    def moves(self) -> list[str]:
        """The places on the axis of time of the first run in each new host."""
        hosts = [visit.host for visit in self.visits]
        return [
            f"{x:.0f}" for x, before, host in zip(self._across()[1:], hosts, hosts[1:], strict=False) if host != before
        ]


def label(name: str) -> str:
    return COUNTERS.get(name, name)


TEMPLATES.filters["counter_label"] = label


def cards_of(history: pd.DataFrame) -> list[Card]:
    """Those that have more than one run. Those that got worse come first, and then the drifting ones."""
    history = seen_again(history)
    cards: dict[str, Card] = {}
    values: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for row in history.drop_duplicates(["card", "visit"]).itertuples():
        card = cards.setdefault(row.card, Card(row.card, row.serial, row.model))
        card.visits.append(Visit(row.time, row.host, row.device, row.driver, row.findings, values[row.card, row.visit]))
    columns = (
        history.loc[history["name"] != SEEN, name].tolist() for name in ("card", "visit", "name", "value", "unit")
    )
    for uuid, visit, name, value, unit in zip(*columns, strict=True):
        values[uuid, visit][name], cards[uuid].units[name] = value, unit
    for uuid, name, text in drifts(history).to_numpy():
        cards[uuid].drift[name] = text
    for uuid, name, text in falls(history).to_numpy():
        cards[uuid].fall[name] = text
    for card in cards.values():
        before, last = (visit.findings.replace(",", " ").split() for visit in card.visits[-2:])
        card.fall |= {code: f"The finding {code} is new." for code in last if code not in before}
    return sorted(cards.values(), key=lambda card: (not card.fall, not card.drift, card.place))


def cards_in(runs: Iterable[Run]) -> list[Card]:
    runs = list(runs)
    uses = Counter(device.identity for run in runs for device in run.devices if device.identity)
    is_merged = any(run.folder.history.exists() or run.folder.card_history.exists() for run in runs)
    return cards_of(joined(map(history_of, runs))) if is_merged or len(uses) < uses.total() else []


def chosen(cards: Sequence[Card], wanted: Sequence[str]) -> list[Card]:
    """By UUID or its beginning, by serial, or by a host that has had the GPU."""

    def fits(card: Card, name: str) -> bool:
        by_uuid = card.uuid.lower().removeprefix("gpu-").startswith(name.lower().removeprefix("gpu-"))
        return by_uuid or name in (card.serial, card.host, *card.earlier_hosts)

    for name in wanted:
        if not any(fits(card, name) for card in cards):
            raise GpucharError(f'--gpu: "{name}" is not the UUID, serial or host of a GPU that is in two of these runs')
    return [card for card in cards if any(fits(card, name) for name in wanted)]


def sentence(cards: Sequence[Card]) -> str:
    drifting, moved = sum(bool(card.drift) for card in cards), sum(bool(card.earlier_hosts) for card in cards)
    text = f"{count(len(cards), 'GPU')} {'was' if len(cards) == 1 else 'were'} measured more than once."
    if fallen := sum(bool(card.fall) for card in cards):
        text = f"{count(fallen, 'GPU')} got worse in {'its' if fallen == 1 else 'their'} last run. {text}"
    if drifting:
        text += f" {drifting:,} {'is' if drifting == 1 else 'are'} drifting."
    elif not fallen:
        text += " No drift was found."
    text += f" {moved:,} moved to another host." * bool(moved)
    return text + " Drift in speed shows from the third run on." * all(len(card.visits) < 3 for card in cards)


def _evidence(title: str, cards: list[tuple[Card, dict[str, str]]], everything: bool) -> Iterator[str | pd.DataFrame]:
    yield pd.DataFrame(
        {title: card.uuid, "Now in": card.place, "Evidence": text}
        for card, evidence in cards[: None if everything else LISTED_CARDS]
        for text in evidence.values()
    )
    if len(cards) > LISTED_CARDS and not everything:
        yield f"These are the first {LISTED_CARDS}. --all and the JSON list all of them."


def in_tables(cards: Sequence[Card], shown: Sequence[Card], everything: bool) -> Iterator[str | pd.DataFrame]:
    """Those of `cards` that got worse or are drifting, and every run of those that are `shown`."""
    if not cards:
        return
    yield sentence(cards)
    yield from _evidence("Worse in its last run", [(card, card.fall) for card in cards if card.fall], everything)
    yield from _evidence("Drifting GPU", [(card, card.drift) for card in cards if card.drift], everything)
    for card in shown:
        header, *rows = card.rows()
        yield f"{card.uuid}, {card.model}" + f", serial {card.serial}" * bool(card.serial)
        yield pd.DataFrame(rows, columns=header) if len(header) <= 7 else _by_run(header, rows)
    if not shown:
        yield "To see one GPU's figures and error counts in each run, add --gpu with its UUID, serial or host."


def _by_run(header: list[str], rows: list[list[str]]) -> pd.DataFrame:
    """Many runs do not fit side by side."""
    return pd.DataFrame({row[0]: row[1:] for row in (header, *rows)})


def as_records(cards: Sequence[Card]) -> list[dict[str, Any]]:
    return [
        {
            "uuid": card.uuid,
            "serial": card.serial,
            "model": card.model,
            "drifting": bool(card.drift),
            "drift": card.drift,
            "worse_in_last_run": card.fall,
            "units": card.units,
            "runs": [visit._asdict() for visit in card.visits],
        }
        for card in cards
    ]


def on_page(cards: Sequence[Card]) -> Iterator[Markup]:
    if cards:
        part = TEMPLATES.get_template("card_history.html").module
        yield Markup(part.section(sentence(cards), cards, DRAWN_CARDS))  # type: ignore[attr-defined]


def of_fleet(fleet: Run) -> Iterator[Markup]:
    """Of the retests that were merged into it."""
    return on_page(cards_in([fleet]))
