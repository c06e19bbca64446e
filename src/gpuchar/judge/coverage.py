"""What each GPU was judged by, and what was not judged."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property

import pandas as pd

from gpuchar.analysis.run import Run
from gpuchar.analysis.summary import CELL_COLUMNS
from gpuchar.analysis.tables import Card as Card
from gpuchar.analysis.tables import grouped, listed, query
from gpuchar.config.plan import cells_of
from gpuchar.config.registry import shipped
from gpuchar.findings import Finding, finding
from gpuchar.hosts import host_list
from gpuchar.store.manifest import Device
from gpuchar.units import count, first_few, in_words

Test = tuple[str, str]
"""A suite and one of its tests."""
KEYS = ["host", "device", "suite", "test"]
TELLING = [*CELL_COLUMNS[2:], "status", "can_be_judged", "is_of_host", "yardstick", "subject"]


@cache
def _standard_cells(architecture: str | None) -> int:
    """Of a host with one GPU."""
    device = Device.model_construct(name="gpu0", architecture=architecture)  # type: ignore[call-arg]
    return sum(len(cells_of(suite, suite.settings(), device)) for suite in shipped().values())


@dataclass
class Coverage:
    yardsticks: dict[Test, list[str]] = field(default_factory=dict)
    """For each test that gave figures; none if it was not judged."""
    subjects: list[str] = field(default_factory=list)
    """What was judged, in words."""
    slow: set[str] = field(default_factory=set)
    """The subjects in which a figure is too slow, even if that is waived."""
    left_out: list[str] = field(default_factory=list)
    """Cells with no yardstick, of tests that have one for other cells."""
    skipped: set[Test] = field(default_factory=set)
    failed: set[Test] = field(default_factory=set)
    suites: set[str] = field(default_factory=set)
    """Those that gave figures."""
    cells: int = 0

    @cached_property
    def unjudged(self) -> list[str]:
        """A whole suite where it can be, and else its tests."""
        suites = {suite for (suite, _), names in self.yardsticks.items() if names}
        left = (test for test, names in self.yardsticks.items() if not names)
        return list(dict.fromkeys(f"{suite}/{test}" if suite in suites else suite for suite, test in left))

    @cached_property
    def sentence(self) -> str:
        skipped = (f"{suite}/{test}" if suite in self.suites else suite for suite, test in sorted(self.skipped))
        parts = [f"Not judged: the speed of {in_words(self.unjudged)}."] * bool(self.unjudged)
        if self.left_out:
            cells = f"{count(len(self.left_out), 'cell')} ({first_few(self.left_out)})"
            parts.append(f"In the other tests, {cells} have no key figure." if parts else f"Not judged: {cells}.")
        parts += [f"Failed: {in_words(map('/'.join, sorted(self.failed)))}."] * bool(self.failed)
        parts += [f"Skipped: {in_words(dict.fromkeys(skipped))}."] * bool(self.skipped)
        return " ".join(parts)

    def shortfall(self, standard: int) -> str:
        if self.cells >= standard:
            return ""
        tried = self.suites | {suite for suite, _ in self.skipped | self.failed}
        absent = [name for name in shipped() if name not in tried]
        less = f"The run was asked for {count(self.cells, 'cell')} of a standard run's {standard}"
        return less + f", and has no figures of {in_words(absent)}" * bool(absent) + "."


def _cells(rows: pd.DataFrame) -> set[tuple[str, ...]]:
    return set(rows[CELL_COLUMNS].drop_duplicates().itertuples(index=False, name=None))


def _distinct(rows: pd.DataFrame, *columns: str) -> Iterator[tuple[str, ...]]:
    yield from rows[[*KEYS, *columns]].drop_duplicates().itertuples(index=False, name=None)


def _of_cards(cells: pd.DataFrame, slow: pd.DataFrame, *judged: pd.DataFrame) -> dict[Card, Coverage]:
    cards: dict[Card, Coverage] = defaultdict(Coverage)
    with_figures = cells[cells["can_be_judged"]]
    for host, device, suite, test in with_figures[KEYS].drop_duplicates().to_numpy():
        cards[host, device].yardsticks[suite, test] = []
    for rows in judged:
        for host, device, suite, test, name, subject in _distinct(rows, "yardstick", "subject"):
            card = cards[host, device]
            card.yardsticks[suite, test] += [name] * (name not in card.yardsticks[suite, test])
            card.subjects += [subject] * (subject not in card.subjects)
    for host, device, _, _, subject in _distinct(slow, "subject"):
        cards[host, device].slow.add(subject)
    for host, device, suite, test, *rest in sorted(_cells(with_figures).difference(*map(_cells, judged))):
        if cards[host, device].yardsticks[suite, test]:
            cards[host, device].left_out.append("/".join((suite, test, *rest)))
    for host, device, suite, test, status, is_of_host in cells[[*KEYS, "status", "is_of_host"]].to_numpy():
        card = cards[host, device]
        card.cells += 1
        if status == "ok":
            card.suites.add(suite)
        elif status == "failed":
            card.failed.add((suite, test))
        elif (suite, test) not in card.yardsticks and not is_of_host:
            card.skipped.add((suite, test))
    return cards


def coverage(run: Run, judged: list[pd.DataFrame], slow: pd.DataFrame) -> dict[Card, Coverage]:
    """`judged` has summary rows, each with the name of a `yardstick`, and `slow` those of them that fell short. Most
    of a fleet's GPUs are alike in all this, so each kind of GPU is worked out once."""
    cells = run.cell_counts
    of_host = grouped(cells, ["host", "suite", "test"])["is_together"].transform("any")
    tables = {f"table{n}": rows for n, rows in enumerate([cells.assign(is_of_host=of_host), slow, *judged])}
    marks = " UNION ALL ".join(
        f"SELECT host, device, hash('{name}', {listed(c for c in TELLING if c in rows)}) AS mark FROM {name}"
        for name, rows in tables.items()
    )
    sums = query(f"SELECT host, device, sum(hash(mark))::VARCHAR FROM ({marks}) GROUP BY ALL", **tables)
    kinds = {(host, device): kind for host, device, kind in sums.to_numpy()}
    cards = [(device.host, device.name) for device in run.devices]
    examples = {kinds.get(card): card for card in reversed(cards)}
    hosts = {host for host, _ in examples.values()}
    found = _of_cards(*(rows[rows["host"].isin(hosts)] for rows in tables.values()))
    return {card: found[examples[kinds.get(card)]] for card in cards}


def coverage_findings(run: Run, cards: dict[Card, Coverage]) -> Iterator[Finding]:
    """A fleet's GPUs share one note where they can."""
    hosts, shortfalls = defaultdict(list), dict[str, str]()
    for device in sorted(run.devices, key=lambda device: -cards[device.host, device.name].cells):
        if device.host not in shortfalls:  # its fullest GPU has the cells that are planned once for a host
            standard = 0 if run.manifest.imported_from else _standard_cells(device.architecture)
            shortfalls[device.host] = cards[device.host, device.name].shortfall(standard)
    for card in ((device.host, device.name) for device in run.devices if not device.error):
        if (sentence := f"{cards[card].sentence} {shortfalls[card[0]]}".strip()) and not run.manifest.nodes:
            yield finding("not_judged", *card, what=sentence)
        elif sentence:
            hosts[sentence].append(card[0])
    for sentence, of in hosts.items():
        yield finding("not_judged", what=f"On {count(len(of), 'GPU')} ({host_list(of)}). {sentence}")
