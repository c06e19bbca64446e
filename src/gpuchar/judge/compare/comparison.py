"""Two runs, figure by figure; and several, as a history."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuchar.analysis.tables import Card, as_text, grouped
from gpuchar.config.registry import shipped
from gpuchar.errors import GpucharError
from gpuchar.judge.compare import ratios
from gpuchar.judge.compare.matching import CARD as CARD
from gpuchar.judge.compare.matching import Matcher
from gpuchar.judge.compare.pairing import Pair, pair_cards
from gpuchar.judge.compare.selection import CELL, check_patterns, is_named, selected
from gpuchar.judge.compare.tally import Tally
from gpuchar.judge.runs import JudgedRun, open_run_or_reference
from gpuchar.store.cells import Cell
from gpuchar.store.manifest import Device
from gpuchar.suite.results import where

DEFAULT_THRESHOLD = 0.02
MAX_RUNS = 200
OTHER_METHOD, NO_CARD = "measured by another method", "no matching GPU"


class Options(NamedTuple):
    threshold: float
    only: list[str]
    """Patterns for the cells that are compared; none stands for all."""
    strict: bool
    """Whether every cell that vanished is a regression, and not only one that is gone."""
    gpus: list[str]
    """Only the GPUs with these UUIDs, serials or hosts can be gone; none stands for all."""


@dataclass(frozen=True)
class Comparison:
    before: str
    after: str
    pairs: list[Pair]
    figures: pd.DataFrame
    """One row a figure that both runs have, and in a fleet one for each figure's median over its GPUs. Of a large
    fleet's single GPUs it has only the figures that are better or worse, up to `tally.MOST_LISTED`."""
    by_suite: pd.DataFrame
    """For each suite, how many figures have each verdict, and the `least` and the `most` of their `detectable`."""
    one_sided: pd.DataFrame
    """One row for each GPU's cell with figures that only one run has. It has `vanished` if the earlier run has it,
    and none of its figures could be compared. It is `gone` if the later run did not even measure it."""
    families: pd.DataFrame
    """One row for each GPU's cells of one suite and tolerance. Of a large fleet, only those that are worse."""
    strict: bool

    @property
    def slower_families(self) -> pd.DataFrame:
        return self.families[self.families["worse"]].sort_values("speed", kind="stable")

    @property
    def newly_failed(self) -> pd.DataFrame:
        return self.one_sided[(self.one_sided["only_in"] == self.before) & (self.one_sided["status"] == "failed")]

    @property
    def vanished(self) -> pd.DataFrame:
        return self.one_sided[self.one_sided["vanished"] & (self.one_sided["status"] != "failed")]

    @property
    def lost(self) -> pd.DataFrame:
        """The cells that are a regression without being slower."""
        return self.one_sided[
            self.one_sided.index.isin(self.newly_failed.index) | self.one_sided["vanished" if self.strict else "gone"]
        ]

    @property
    def of_other_methods(self) -> pd.DataFrame:
        return self.vanished[self.vanished["reason"].str.startswith(OTHER_METHOD)]

    @property
    def tally(self) -> dict[str, int]:
        return {verdict: int(self.by_suite[verdict].sum()) for verdict in ratios.VERDICTS}

    @property
    def unlisted(self) -> int:
        """How many better or worse figures `figures` has no room for."""
        return self.tally["worse"] + self.tally["better"] - int(self.figures["verdict"].isin(["worse", "better"]).sum())

    @cached_property
    def excuses_host(self) -> bool:
        """Between GPUs of different models the question is the GPU. What the host paces is shown, but not counted."""
        cards = ((pair.card, partner) for pair in self.pairs for partner in pair.partners[:1])
        is_other = all(a.model != b.model and "cpu" not in (a.backend, b.backend) for a, b in cards)
        return is_other and not self.strict and not self.figures["by_host"].all()

    @property
    def regressed(self) -> bool:
        slower = (self.figures[self.figures["verdict"] == "worse"], self.slower_families)
        is_slower = any(len(rows[~rows["by_host"]] if self.excuses_host else rows) for rows in slower)
        return is_slower or not self.lost.empty


def _cells_of(rows: pd.DataFrame) -> pd.DataFrame:
    """One row for each GPU's cell, with its number of `figures`."""
    groups = grouped(rows, [*CARD, *CELL])["method"]
    cells = rows[[*CARD, *CELL]].assign(figures=groups.transform("size"), method=groups.transform("max"))
    return cells.drop_duplicates([*CARD, *CELL])


def _is_among(rows: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """Whether each row's GPU and cell are in `others`."""
    if rows.empty:  # as is usual, which saves numbering a fleet's figures
        return np.zeros(0, bool)
    own, theirs = (pd.MultiIndex.from_frame(table[[*CARD, *CELL]]) for table in (rows, others))
    return np.asarray(own.isin(theirs))


def _unmatched(cells: pd.DataFrame, only_in: str, other: JudgedRun, in_other: dict[Card, Card]) -> pd.DataFrame:
    """From `_cells_of`. `in_other` gives each GPU's host and device in the run that lacks the figures."""
    states = {}
    if len(cells) and in_other:
        theirs = where(other.cell_counts, **{name: list(cells[name].unique()) for name in CELL})
        hosts = {in_other[card][0] for card in zip(cells["host"], cells["device"], strict=True) if card in in_other}
        theirs = theirs[theirs["host"].isin(hosts)]
        states = {tuple(row[:-3]): row[-3:] for row in theirs[[*CARD, *CELL, "status", "reason", "method"]].to_numpy()}

    def state(host: str, device: str, *cell: str, method: int) -> tuple[str, str]:
        if (host, device) not in in_other:
            return "absent", NO_CARD
        status, reason, their_method = states.get(
            (*in_other[host, device], *cell), ("absent", "not in the run", method)
        )
        if status == "ok" and their_method != method:
            return status, f"{OTHER_METHOD} (version {their_method}, not {method}), and so not comparable"
        return status, "other variants, or another number of GPUs" if status == "ok" else reason

    found = [state(*names, method=method) for *names, method in cells[[*CARD, *CELL, "method"]].to_numpy()]
    return as_text(cells[[*CARD, *CELL]]).assign(
        only_in=only_in,
        figures=cells["figures"].to_numpy(),
        status=pd.array([status for status, _ in found], str),
        reason=pd.array([reason for _, reason in found], str),
        vanished=cells["vanished"].to_numpy(bool),
    )


def _is_gone(one_sided: pd.DataFrame, devices: Sequence[Device], later: JudgedRun, gpus: Sequence[str]) -> pd.Series:
    """A cell that is planned once for a host is not gone while any of the host's GPUs has it."""
    is_gone = one_sided["vanished"] & one_sided["status"].isin(["absent", "skipped"])
    if gpus:
        named = [(device.host, device.name) for device in devices if is_named(device, gpus)]
        is_gone &= pd.MultiIndex.from_frame(one_sided[CARD]).isin(named)
    for point in one_sided.loc[is_gone, CELL].drop_duplicates().to_numpy():
        if point[0] in shipped() and shipped()[point[0]].once_per_host(Cell("", *point)):
            names = dict(zip(CELL, point, strict=True))
            hosts = where(later.cell_counts, **names, status="ok")["host"].unique()
            rows = where(one_sided, **names, host=list(hosts))
            is_gone[rows.index[rows["reason"] != NO_CARD]] = False
    return is_gone


def compare(runs: dict[str, JudgedRun], before: str, after: str, options: Options) -> Comparison:
    first, second, (threshold, only, strict, gpus) = runs[before], runs[after], options
    pairs = pair_cards(first.devices, second.devices)
    is_large = first.is_large or second.is_large
    tally = Tally(threshold, is_large)
    cells, lost, gone, new = [], [], [], []
    for both, left in Matcher(first, second, pairs, only).parts():
        gone.append(_cells_of(left))
        changes = ratios.changes(both[both["before"].notna() & both["after"].notna()])
        tally.add(changes)
        cells.append(ratios.cell_medians(changes))
        missed = _cells_of(both[both["after"].isna()])
        lost.append(missed.assign(vanished=~_is_among(missed, changes)))
        new.append(_cells_of(both[both["before"].isna()]))
        del both, changes  # before the next part is read

    partner = {(p.card.host, p.card.name): (p.partners[0].host, p.partners[0].name) for p in pairs if p.partners}
    unmatched = [
        _unmatched(pd.concat(lost).sort_values([*CARD, *CELL]), before, second, {card: card for card in partner}),
        _unmatched(pd.concat(gone).sort_index().assign(vanished=True), before, second, {}),
        _unmatched(pd.concat(new).sort_index().assign(vanished=False), after, first, partner),
    ]
    one_sided = pd.concat(unmatched, ignore_index=True)
    one_sided["gone"] = _is_gone(one_sided, [*first.devices, *second.devices], second, gpus)
    families = ratios.families(pd.concat(cells).sort_index(), threshold, only_worse=is_large)
    return Comparison(before, after, pairs, *tally.result(), one_sided, families, strict)


@dataclass(frozen=True)
class History:
    runs: dict[str, JudgedRun]
    """By name, in the order given."""
    options: Options
    against_first: list[Comparison]
    last_step: Comparison
    """The last run against the one before it."""

    @property
    def overall(self) -> Comparison:
        return self.against_first[-1]

    @property
    def steps(self) -> list[Comparison]:
        return self.against_first + [self.last_step] * (self.last_step is not self.overall)

    @property
    def deciding(self) -> list[Comparison]:
        """The last step is worth a word only if it lost something."""
        return [self.overall, *(step for step in self.steps[len(self.against_first) :] if step.regressed)]

    @property
    def regressed(self) -> bool:
        return self.overall.regressed or self.last_step.regressed


def _names(runs: Sequence[JudgedRun]) -> list[str]:
    """The folders' names, with as many of their parents as tell them apart."""
    paths = [run.path.resolve() for run in runs]
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    names = ["/".join(path.parts[-depth:]) for path in paths]
    return [f"{name} ({i + 1})" if names.count(name) > 1 else name for i, name in enumerate(names)]


def _nothing_in_common(history: History) -> str:
    def has(name: str, suites: pd.Series) -> str:
        return f"{name} has {', '.join(suites.unique()) or 'no figure'}"

    step = history.overall
    cells = {name: history.runs[name].cell_counts for name in (step.before, step.after)}
    sides = {
        name: selected(as_text(where(rows, status="ok")[[*CELL, "method"]].drop_duplicates()), history.options.only)
        for name, rows in cells.items()
    }
    if not step.of_other_methods.empty:
        apart = {name: rows[rows["suite"].isin(step.of_other_methods["suite"])] for name, rows in sides.items()}
        versions = (has(name, rows["suite"] + " version " + rows["method"].astype(str)) for name, rows in apart.items())
        return (
            f"the runs were measured by different methods ({'; '.join(versions)}), so their figures cannot be"
            " compared. Measure both with the same version of gpuchar"
        )
    return (
        f"the runs have no figure in common{' among the cells of --only' * bool(history.options.only)}"
        f" ({'; '.join(has(name, rows['suite']) for name, rows in sides.items())}). A figure needs the same suite,"
        " test, mode, type, variant and metric in both summaries"
    )


def load_history(
    folders: Sequence[str | PathLike[str]],
    threshold: float = DEFAULT_THRESHOLD,
    only: Sequence[str] = (),
    strict: bool = False,
    gpus: Sequence[str] = (),
) -> History:
    if not 2 <= len(folders) <= MAX_RUNS:
        raise GpucharError(f"give from 2 to {MAX_RUNS} runs, the earliest first; these are {len(folders)}")
    opened = [open_run_or_reference(folder) for folder in folders]
    runs = dict(zip(_names(opened), opened, strict=True))
    first, *later = runs
    check_patterns(only, opened)
    options = Options(threshold, list(only), strict, list(gpus))
    steps = [compare(runs, first, name, options) for name in later]
    history = History(runs, options, steps, compare(runs, later[-2], later[-1], options) if later[1:] else steps[0])
    has_failed = strict or not history.overall.newly_failed.empty
    if history.overall.figures.empty and not (history.regressed and has_failed):
        raise GpucharError(_nothing_in_common(history))
    return history
