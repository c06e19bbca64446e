"""Each headline figure beside what the verdict expected of it, and each figure or test that failed."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from gpuchar.judge.runs import JudgedRun
from gpuchar.judge.speed.model import MEASURED
from gpuchar.judge.thresholds import bounded_by_site
from gpuchar.report.display import anchor
from gpuchar.report.faults import Failure, Miss, failures, in_any_mode, misses, place_of
from gpuchar.report.headlines import headlines
from gpuchar.suite.results import Headline, row_key, where
from gpuchar.units import apart, count, show, show_interval, show_range

TILES = 8


@dataclass(frozen=True)
class Entry:
    line: Headline
    device: str
    expected: str = ""
    bound: float = math.nan
    """Beyond it the figure is too slow."""
    state: str = ""
    """pass, warning or error; empty if the figure was not judged."""
    remark: str = ""
    has_page: bool = True
    """A suite that only an earlier run measured has none."""

    @property
    def has_figure(self) -> bool:
        return not math.isnan(self.line.value)

    @property
    def text(self) -> str:
        if not self.has_figure:
            return "Failed"
        return apart(self.line.value, self.bound, self.line.unit)[0] if self.remark else self.line.text

    def link(self, kind: str) -> str:
        if not self.has_page:
            return f"#sheet-{quote(self.device)}"
        if not self.has_figure:
            return f"{quote(self.line.source[0])}.html"
        name = self.line.cell if kind == "plot" else " ".join(self.line.rows[0] if self.line.rows else ())
        return f"{quote(self.line.source[0])}.html#{quote(anchor(kind, self.device, name))}"

    @property
    def interval(self) -> str:
        return show_interval(self.line.value, self.line.low, self.line.high)

    @property
    def share(self) -> str:
        line, kind = self.line, "stated" if self.line.unit == "B" else "peak"
        return "" if math.isnan(line.limit) else f"{line.share:.0%} of {kind} {show(line.limit, line.unit)}"

    @property
    def meter(self) -> tuple[float, float] | None:
        """The figure and its bound, in percent of the theoretical peak."""
        if math.isnan(self.line.limit) or self.line.unit == "B":
            return None
        return min(100, 100 * self.line.share), 100 * self.bound / self.line.limit


def _expected(line: Headline, rows: list[Any]) -> tuple[str, float]:
    """In words, and the bound if it is in the headline's unit."""
    row = min(rows, key=lambda row: (row.against != "model", row.code == "low_clock", row.metric == "rate", row.speed))
    bound = row.bound if row.unit == line.unit else math.nan
    if row.against != "model":
        return f"about {show(row.expected, row.unit)} ({row.against})", math.nan
    if row.basis != MEASURED or row.unit != line.unit or row.metric == "rate":
        return f"at {'least' if row.better == 'higher' else 'most'} {show(row.bound, row.unit)}", bound
    text = show_range(row.low, row.high, row.unit)
    is_in_margin = min(bound, row.expected) <= line.value <= max(bound, row.expected)
    is_in_margin &= line.text != show(row.expected, row.unit)
    return "about " * (" to " not in text) + text + f"; {show(bound, row.unit)} still passes" * int(is_in_margin), bound


def _entry(line: Headline, device: str, rows: list[Any]) -> Entry:
    if all(row.code == "low_clock" for row in rows):  # a good clock says nothing of the rate
        return Entry(line, device)
    return Entry(line, device, *_expected(line, rows), "" if any(row.is_doubtful for row in rows) else "pass")


def _places(line: Headline) -> list[tuple[str, ...]]:
    """A cache's size is only inferred from its rows."""
    return list(dict.fromkeys(map(place_of, () if line.unit == "B" else line.rows)))


def _with_miss(entry: Entry, miss: Miss) -> Entry:
    """It shows the figure that failed. A rate stays where its own clock or work per cycle failed."""
    line, remark = entry.line, miss.remark
    if miss.line.unit != line.unit and miss.line.rows[0][:-1] == line.rows[0][:-1]:
        remark += f": {apart(miss.line.value, miss.bound, miss.line.unit)[0]}"
        return replace(entry, expected=miss.expected, bound=math.nan, state=miss.state, remark=remark)
    if (miss.line.rows[0], miss.line.value) != (line.rows[0], line.value):
        line = replace(miss.line, label=line.label, main=line.main, rows=miss.line.rows + line.rows)
    return Entry(line, entry.device, miss.expected, miss.bound, miss.state, remark)


def _with_misses(found: list[Entry], missed: list[Miss], device: str) -> Iterator[Entry]:
    """`missed` has the gravest first. What no headline stands for gets an entry of its own."""
    shown = set[str]()
    for entry in found:
        line, places = entry.line, _places(entry.line)
        own = [m for m in missed if place_of(m.line.rows[0]) in places and m.fits(line.unit)]
        shown.update(miss.line.label for miss in own)
        yield _with_miss(entry, own[0]) if own else entry
    labels = {entry.line.label for entry in found}
    for miss in missed:
        if (label := miss.line.label) not in shown:
            shown.add(label)
            line = replace(miss.line, label=f"{label}, {miss.line.cell}" if label in labels else label)
            yield _with_miss(Entry(line, device), miss)


def _failed(label: str, failure: Failure, device: str) -> Entry:
    cell = tuple(failure.cell.split("/"))
    line = Headline(label, math.nan, "", source=(cell[0], cell[:2][-1]), rows=(cell,))
    return Entry(line, device, state=failure.state, remark=failure.remark)


def _with_failures(found: list[Entry], failed: list[Failure], device: str) -> Iterator[Entry]:
    """A headline stands for every mode of its cells. The other cells that failed get one entry for each test."""
    left, tests = {failure.cell: failure for failure in reversed(failed)}, defaultdict(list)
    for entry in found:
        cells = {"/".join(key[:4]) for key in entry.line.rows}
        kinds = set(map(in_any_mode, cells))
        own = [failure for failure in failed if in_any_mode(failure.cell) in kinds]
        for failure in own:
            left.pop(failure.cell, None)
        if not own or entry.state == "error":
            yield entry
        elif own[0].cell in cells:
            yield replace(entry, state=own[0].state, remark=own[0].remark)
        else:
            yield _failed(entry.line.label, own[0], device)
    for failure in (failure for failure in failed if left.get(failure.cell) is failure):
        tests[tuple(failure.cell.split("/")[:2])].append(failure)
    for source, of_test in tests.items():
        label = " ".join(source).capitalize()
        if any(entry.line.source == source for entry in found):
            label += f", {count(len(of_test), 'cell')}"
        yield _failed(label, of_test[0], device)


def _with_thresholds(found: list[Entry], run: JudgedRun) -> Iterator[Entry]:
    bounded = set(map(row_key, run.measured[bounded_by_site(run, run.measured, run.verdict.policy)].itertuples()))
    for entry in found:
        is_bounded = entry.line.unit != "B" and bounded.intersection(entry.line.rows)
        yield replace(entry, expected="by your thresholds") if is_bounded and not entry.expected else entry


def entries(run: JudgedRun) -> list[Entry]:
    """Of one device. A headline is judged by its own row and by the rows that it was chosen from."""
    name, verdict = run.device.name, run.verdict
    judged = defaultdict(list)
    for row in where(verdict.bounds, device=name).itertuples():
        judged[place_of(row_key(row))].append(row)

    def rows_of(line: Headline) -> list[Any]:
        """Energy is not judged."""
        return [row for place in _places(line) if line.unit.endswith("s") for row in judged[place]]

    found = [_entry(line, name, rows_of(line)) for line in headlines(run)]
    found = list(_with_thresholds(found, run)) if verdict.policy.thresholds else found
    found = list(_with_failures(list(_with_misses(found, misses(run), name)), failures(run), name))
    suites = run.whole_host.of_suite(None).suites
    return [replace(entry, has_page=entry.line.source[0] in suites) for entry in found]


def main_labels(cards: list[list[Entry]]) -> list[str]:
    """The figures of the first screen: those that suites call main, and then others, first those with a peak. What
    failed is added, the errors first."""
    every = [entry for card in cards for entry in card if entry.line.unit != "B"]
    lines = {entry.line.label: entry.line for entry in every if entry.has_figure}
    ranked = sorted(lines.values(), key=lambda line: (not line.main, math.isnan(line.limit)))
    chosen = {line.label for place, line in enumerate(ranked) if place < TILES or line.main}
    labels = [label for label in lines if label in chosen]
    columns = [by_label(card, lines) for card in cards]
    shown = {id(column.get(label)) for column in columns for label in labels}
    faults = sorted((e for e in every if e.remark and id(e) not in shown), key=lambda e: e.state != "error")
    return [*list(dict.fromkeys(e.line.label for e in faults if e.line.label not in chosen))[:TILES], *labels]


def by_label(card: list[Entry], lines: Mapping[str, Headline]) -> dict[str, Entry]:
    """A GPU's entries. A failed test also stands for those of the other GPUs' `lines` that it should have given."""
    failed = {entry.line.source: entry for entry in card if not entry.has_figure}
    lacking = {label: failed[line.source] for label, line in lines.items() if line.source in failed}
    return lacking | {entry.line.label: entry for entry in card}
