"""The findings about key figures, from the rows of `bounds`."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from gpuchar.analysis import metrics
from gpuchar.analysis.tables import grouped
from gpuchar.findings import Finding, finding
from gpuchar.gpu.host_link import LANE_BITS, pcie_bandwidth
from gpuchar.gpu.models import model_named
from gpuchar.judge.speed import model
from gpuchar.judge.speed.model import CARD
from gpuchar.store.manifest import PcieLink
from gpuchar.suite.results import row_key
from gpuchar.units import apart, count, first_few, show, show_range

USUAL_COPY = 0.8  # of a PCIe link's peak
WHOLE_HOST = "The host, with all its GPUs at once,"
WIDTHS = (16, 8, 4)


def yardstick(row: Any) -> str:
    """What a row's bound rests on."""
    if row.against != "model":
        return f"{count(int(row.cards), 'GPU')} of the {'run' if row.against == 'peers' else 'baseline'}"
    name, expected = model_named(row.model).name or row.model, show(row.expected, row.unit)
    if row.metric == "rate" and row.code == "slow_arithmetic":
        expected += " at the lowest clock that this test may have run at"
    elif row.basis == model.MEASURED:
        expected = show_range(row.low, row.high, row.unit)
    return {
        model.MEASURED: f"{row.cards:.0f} healthy GPUs of this model or chip gave {expected}",
        model.CHIP: f"by published figures, the {name} gives {expected}; gpuchar has not measured this",
        model.USUAL_CLOCK: f"the {name} keeps {expected}, and no reading explains a lower clock",
        model.LEAST_CLOCK: f"the least to which its power limit holds a healthy {name}",
    }.get(row.basis, f"{row.bound / row.expected:.0%} of its peak of {expected}; nothing closer is known")


def failing_value(row: Any) -> float:
    """Of a row that fails: its median, or where that would pass, what three quarters of its samples reach."""
    return float(row.median if (row.median < row.bound) == (row.better == "higher") else row.value)


def measured(row: Any) -> str:
    """A failing row's value, and its median too where that would pass."""
    text, median = apart(failing_value(row), row.bound, row.unit)[0], show(row.median, row.unit)
    if failing_value(row) == row.median or show(row.value, row.unit) == median:
        return text
    return f"{text} or worse in a quarter of its samples (median {median})"


def _cell(row: Any) -> str:
    return "/".join(row_key(row)[:4])


def _under_the_model(rows: pd.DataFrame) -> Iterator[Finding]:
    """The worst of each kind is named."""
    rows = metrics.together_as_host(rows).sort_values("speed", kind="stable")
    groups = defaultdict(list)
    for row in rows.itertuples():
        groups[row.host, row.device, row.code, row.cause].append(row)
    for (host, device, code, cause), slow in groups.items():
        exact = [row for row in slow if row.basis in (model.MEASURED, model.CHIP)]
        worst = (exact or slow)[0]
        side = "under" if worst.better == "higher" else "over"
        what = f'The figure "{worst.figure}" ({metrics.metric_name(worst)}) is {measured(worst)}, {side} the bound'
        what += f" of {apart(failing_value(worst), worst.bound, worst.unit)[1]} ({yardstick(worst)})."
        if others := [name for name in dict.fromkeys(row.figure for row in slow) if name != worst.figure]:
            what += f" Also too slow: {first_few(others)}."
        kind = "low_clock-figure" if code == "low_clock" else f"{code}-range" if exact else code
        yield finding(kind, host, device, cause, map(_cell, slow), what=what)


def slow_cards(missed: pd.DataFrame) -> pd.DataFrame:
    """Of the GPUs that are slower than others: each one's largest deficit, in how many `figures` it is slow, and in
    which `cells`. The worst comes first. What a host's GPUs do together has no device. Figures with a `cause` are
    kept apart."""
    slow = missed[missed["against"] != "model"].sort_values("deficit", ascending=False, kind="stable")
    slow, keys = metrics.together_as_host(slow), [*CARD, *{"cause"}.intersection(slow)]
    groups, cells = grouped(slow, keys), defaultdict(list)
    for group, row in zip(groups.ngroup(), slow.itertuples(), strict=True):
        cells[group].append(_cell(row))
    return groups.head(1).assign(figures=groups["figure"].nunique().to_numpy(), cells=list(cells.values()))


def _under_others(missed: pd.DataFrame) -> Iterator[Finding]:
    for row in slow_cards(missed).itertuples():
        yield finding(
            *("slow_card", row.host, row.device, row.cause, row.cells),
            subject="The GPU" if row.device else "This group of nodes" if '"nodes"' in row.axes else WHOLE_HOST,
            deficit=row.deficit,
            against="its peers" if row.against == "peers" else "the baseline",
            figure=metrics.metric_name(row),
            measured=measured(row),
            expected=show(row.expected, row.unit),
            figures=row.figures,
        )


def slow_findings(missed: pd.DataFrame) -> Iterator[Finding]:
    """From the rows that fail, each with its `cause`. A low clock that the readings show too is reported once."""
    missed = missed[(missed["code"] != "low_clock") | (missed["cause"] != "low_clock")]
    yield from _under_the_model(missed[missed["against"] == "model"])
    yield from _under_others(missed)


def _links_like(rate: float, own_peak: float) -> str:
    """The narrower PCIe links whose usual copies are nearest to this rate."""
    peaks = {f"PCIe {n} x{width}": pcie_bandwidth(PcieLink("", n, width)) for width in WIDTHS for n in LANE_BITS}
    misses = {name: abs(math.log(rate / (USUAL_COPY * peak))) for name, peak in peaks.items() if peak < 0.9 * own_peak}
    return " or ".join([name for name, miss in misses.items() if miss < min(misses.values()) + 0.1][:2])


def narrow_links(bounds: pd.DataFrame) -> Iterator[Finding]:
    rows = bounds[bounds["is_doubtful"] & (bounds["speed"] >= 1)]
    for row in rows.sort_values("value", kind="stable").drop_duplicates(CARD).sort_index().itertuples():
        evidence = {"links": _links_like(row.median, row.expected), "rate": row.median, "peak": row.expected}
        yield finding("slow_link-narrow", row.host, row.device, cells=[_cell(row)], **evidence)
