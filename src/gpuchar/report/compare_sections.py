"""A comparison in sentences and tables, which the terminal, Markdown and the notebook share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from gpuchar.analysis import metrics
from gpuchar.analysis.metrics import metric_name
from gpuchar.judge.compare.comparison import CARD, NO_CARD, Comparison, History
from gpuchar.judge.compare.environment import differences
from gpuchar.judge.compare.pairing import Pair
from gpuchar.judge.compare.ratios import ALL_HOSTS, VERDICTS
from gpuchar.judge.compare.selection import CELL
from gpuchar.units import count, first_few, in_words, show, show_number

Text: TypeAlias = str | pd.DataFrame
FEW_FIGURES, SHOWN_ROWS = 80, 30
FIGURE = [*CARD, "model", *metrics.METRIC_COLUMNS, "method"]
SIDES = {
    "GPU": "The GPU itself: its memory, caches and arithmetic",
    "link": "Links: copies to and from the host, and between GPUs",
    "host": "The host: launches and graphs, which depend on its CPU and the driver",
}


def _card(row: Any) -> str:
    return f"{ALL_HOSTS} ({row.model})" if row.host == ALL_HOSTS else f"{row.host} {row.device}"


def _ratio(value: float) -> str:
    return f"{value:.3f}" if 0.1 <= value < 10 else show_number(value)


def family_name(row: Any) -> str:
    return f"{row.cells} cells of {row.suite}: {', '.join(row.tests)}"


def other_state(status: str, reason: str) -> str:
    return f"{status}: {reason}" if status in ("failed", "skipped") else reason


def _is_on_cpu(comparison: Comparison) -> bool:
    return all(pair.card.backend == "cpu" for pair in comparison.pairs)


def _by_side(rows: pd.DataFrame, history: History) -> list[tuple[str, pd.DataFrame]]:
    """The rows under the titles of SIDES. The device cpu is its own host, so its figures are one group."""
    if _is_on_cpu(history.overall):
        return [("", rows)]
    later = history.runs[history.overall.after]
    links = later.rows(host=[device.host for device in later.devices[:1]], paced_by="link")
    ours, theirs = (pd.MultiIndex.from_frame(table[["suite", "test"]].astype(str)) for table in (rows, links))
    side = np.select([rows["by_host"].astype(bool), ours.isin(theirs)], ["host", "link"], "GPU")
    return [(title, rows[side == name]) for name, title in SIDES.items() if (side == name).any()]


def _on_the_host(comparison: Comparison) -> str:
    """Says so where a loss is the host's, which a reader would otherwise blame on the GPU."""
    figures = comparison.figures
    slower = pd.concat([figures[figures["verdict"] == "worse"], comparison.slower_families])
    by_host = slower[slower["by_host"].astype(bool)]
    if by_host.empty or _is_on_cpu(comparison):
        return ""
    suites = in_words(by_host["suite"].astype(str).unique())
    if len(by_host) == len(slower):
        text = f" Only timings that depend on the host's CPU and the driver got slower ({suites})."
    else:
        text = f" Some of the slower timings depend on the host's CPU and the driver ({suites})."
    if comparison.excuses_host:
        return text + " They do not count here, because the GPU models differ; --strict counts them."
    if not all(pair.is_same_card for pair in comparison.pairs):
        return text + " The runs used different GPUs, so their hosts may differ too."
    return text


def _named(rows: pd.DataFrame, comparison: Comparison) -> pd.DataFrame:
    names = pd.DataFrame({"Figure": map(metric_name, rows.itertuples()), "GPU": map(_card, rows.itertuples())})
    return names[["GPU", "Figure"] if len(comparison.pairs) > 1 else ["Figure"]]


def worst_first(figures: pd.DataFrame) -> pd.DataFrame:
    """By verdict, a fleet's medians before its GPUs, then the largest change first."""
    keyed = figures.assign(is_single=figures["cards"] == 1, size=-figures["change"].abs())
    return figures.loc[keyed.sort_values(["verdict", "is_single", "size"], kind="stable").index]


def overview_rows(comparison: Comparison) -> pd.DataFrame:
    """Every figure; of a fleet, its medians and only those figures of single GPUs that are better or worse."""
    figures = comparison.figures
    is_pooled = figures["host"] == ALL_HOSTS
    is_covered = figures["model"].isin(figures.loc[is_pooled, "model"].unique())
    return figures[is_pooled | ~is_covered | figures["verdict"].isin(["worse", "better"])]


def figure_table(rows: pd.DataFrame, comparison: Comparison) -> pd.DataFrame:
    return _named(rows, comparison).assign(
        **{
            "Verdict": list(rows["verdict"]),
            "Ratio": list(map(_ratio, rows["ratio"])),
            "95% interval": [f"{_ratio(row.ci_low)}–{_ratio(row.ci_high)}" for row in rows.itertuples()],
            "Before": list(map(show, rows["before"], rows["unit"])),
            "After": list(map(show, rows["after"], rows["unit"])),
        }
    )


def sentence(comparison: Comparison) -> str:
    tally = comparison.tally
    counts = ", ".join(f"{n:,} {verdict}" for verdict, n in tally.items() if n) or "none in common"
    lead = "Regression" if comparison.regressed else "No regression"
    lead += " of the GPU" * (comparison.excuses_host and not comparison.regressed)
    text = f"{lead} from {comparison.before} to {comparison.after}. Figures: {counts}."
    faster = comparison.families.query("speed * (1 - detectable) >= 1")
    for word, families in (("Slower", comparison.slower_families), ("Faster", faster)):
        text += f" {word} over many cells: {', '.join(families['suite'].unique())}." if len(families) else ""
    text += _on_the_host(comparison)
    if failed := len(comparison.newly_failed):
        text += f" Failed only in {comparison.after}: {count(failed, 'cell')}."
    if not (gone := comparison.one_sided[comparison.one_sided["gone"]]).empty:
        text += f" Not measured in {comparison.after}: {count(len(gone), 'cell')}."
        gpus = _cards(gone[gone["reason"] == NO_CARD])
        text += (
            f" Gone: {gpus}. To leave GPUs out, name the others with --gpu."
            if gpus
            else " To leave cells out, name the others with --only."
        )
    if suites := list(comparison.of_other_methods["suite"].unique()):
        text += f" Measured by another method, and so not compared: {', '.join(suites)}."
    if comparison.strict and (vanished := len(comparison.vanished)):
        text += f" With --strict, {count(vanished, 'cell')} that could not be compared made it fail."
    return text


def by_side(history: History) -> Iterator[Text]:
    """What the GPU changed, apart from what its links and its host changed."""

    def largest(rows: pd.DataFrame) -> str:
        found = worst_first(rows)[:1].itertuples()
        return "".join(f"{np.expm1(row.change):+.0%} in {metric_name(row)}" for row in found)

    if len(sides := _by_side(history.overall.figures, history)) < 2:
        return
    table = []
    for title, rows in sides:
        worse, better = (rows[rows["verdict"] == verdict] for verdict in ("worse", "better"))
        counts = {"Worse": f"{len(worse):,}", "Better": f"{len(better):,}"}
        ends = {"Largest loss of speed": largest(worse), "Largest gain in speed": largest(better)}
        table.append({"Speed is set by": title.partition(":")[0]} | counts | ends)
    yield pd.DataFrame(table)


def by_suite(history: History) -> Iterator[Text]:
    yield pd.DataFrame(
        {"Suite": suite}
        | {verdict.capitalize(): f"{int(row[verdict]):,}" for verdict in VERDICTS}
        | {"Smallest detectable loss": " to ".join(dict.fromkeys(f"{row[end]:.0%}" for end in ("least", "most")))}
        for suite, row in history.overall.by_suite.iterrows()
    )
    if history.options.only:
        yield f"Only these cells are compared: {', '.join(history.options.only)}."
    if measured := [name for name in (history.overall.before, history.overall.after) if history.runs[name].has_repeats]:
        yield f"The spread between processes was measured in {' and '.join(measured)}."
    for step in history.deciding:
        if not (slower := step.slower_families).empty:
            yield f"Taken together, these cells are slower in {step.after} than in {step.before}."
            yield pd.DataFrame(
                {"GPU": _card(row), "Cells": family_name(row), "Median loss": f"{1 - row.speed:.0%}"}
                for row in slower[:SHOWN_ROWS].itertuples()
            )


def _from_each_suite(rows: pd.DataFrame, most: int) -> pd.DataFrame:
    """Or the hundreds of figures of one suite would crowd out the rest."""
    turn = rows.groupby(["suite", "verdict"], observed=True).cumcount() + len(rows) * (rows["verdict"] == "too noisy")
    return rows[turn.rank(method="first") <= most]


def _ratios(history: History, comparison: Comparison, rows: pd.DataFrame, everything: bool) -> Iterator[Text]:
    is_whole = everything or len(rows) <= FEW_FIGURES
    listed = worst_first(rows if is_whole else rows[rows["verdict"] != "same"])
    sides, shown = _by_side(listed, history) if len(listed) else [], 0
    if sides:
        yield f"Each ratio is {comparison.after} divided by {comparison.before}. For a time, below 1 is faster."
    for title, part in sides:
        part = part if is_whole else _from_each_suite(part, SHOWN_ROWS // len(sides))
        shown += len(part)
        if len(sides) > 1:
            yield f"{title}."
        yield figure_table(part, comparison)
    if shown < len(rows):
        yield f"{count(len(rows) - shown, 'figure')} left out: --all, the JSON and the notebook list each one."
    if comparison.unlisted:
        yield f"{count(comparison.unlisted, 'more figure')} of single GPUs changed, but are too many to list."


def ratios(history: History, everything: bool = False) -> Iterator[Text]:
    yield from _ratios(history, history.overall, overview_rows(history.overall), everything)
    for step in history.deciding[1:]:
        yield from _ratios(history, step, step.figures[step.figures["verdict"] == "worse"], everything)


def environment(history: History) -> Iterator[Text]:
    if not (found := differences(history.runs)):
        yield "The runs recorded no difference."
        return
    yield pd.DataFrame([(name, *values) for name, values in found.items()], columns=["", *history.runs])


def _cards(rows: pd.DataFrame) -> str:
    return first_few([" ".join(card) for card in rows[CARD].drop_duplicates().to_numpy()])


def one_sided(history: History) -> Iterator[Text]:
    rows = pd.concat([*(step.lost for step in history.deciding), history.overall.one_sided]).drop_duplicates()
    if rows.empty:
        yield "None: both runs have the same figures."
        return
    groups = rows.groupby(["only_in", "status", "reason", "suite"], sort=False)
    yield pd.DataFrame(
        {
            "Only in": only_in,
            "Cells": f"{suite}: " + first_few(["/".join(cell) for cell in part[CELL[1:]].drop_duplicates().to_numpy()]),
            "GPUs": _cards(part),
            "Figures": f"{part['figures'].sum():,}",
            "In the other run": other_state(status, reason),
        }
        for (only_in, status, reason, suite), part in groups
    )


def followed(step: Comparison, pairs: Sequence[Pair] = ()) -> pd.DataFrame:
    """A step's figures under the names that their GPUs' partners have, so that a figure can be followed from step to
    step when its GPU has moved or was replaced. GPUs that share a partner keep their own names."""
    alone = [pair for pair in pairs or step.pairs if len(pair.partners) == 1]
    uses = Counter((pair.partners[0].host, pair.partners[0].name) for pair in alone)
    names = [
        (pair.card.host, pair.card.name, was.host, was.name, was.model)
        for pair in alone
        if uses[(was := pair.partners[0]).host, was.name] == 1
    ]
    figures = step.figures.astype(dict.fromkeys([*CARD, "model"], str))
    new = figures[CARD].merge(pd.DataFrame(names, columns=[*CARD, 0, 1, 2], dtype=str), how="left", on=CARD)
    new.index = figures.index
    return figures.assign(**{name: new[i].fillna(figures[name]) for i, name in enumerate([*CARD, "model"])})


def moved(history: History) -> pd.DataFrame:
    """The figures that were better or worse in any run, the largest change first."""
    tables = [followed(step) for step in history.against_first]
    tables.append(followed(history.last_step, history.overall.pairs))  # its own earlier run may not be the first
    rows = pd.concat([table[table["verdict"].isin(["worse", "better"])] for table in tables], ignore_index=True)
    return worst_first(rows).drop_duplicates(FIGURE)[FIGURE]


def over_time(history: History, everything: bool = False) -> Iterator[Text]:
    if len(history.runs) < 3:
        return
    first, *_ = history.runs
    tallies = [{}, *(step.tally for step in history.against_first)]
    yield f"Each run is compared with {first}."
    yield pd.DataFrame(
        {"Run": name, "Started": run.manifest.created[:16].replace("T", " ")}
        | {verdict.capitalize(): f"{tally[verdict]:,}" if tally else "" for verdict in VERDICTS}
        for (name, run), tally in zip(history.runs.items(), tallies, strict=True)
    )
    figures = moved(history)
    shown = figures[: None if everything else SHOWN_ROWS]
    columns = [_named(shown, history.overall)]
    for step in history.against_first:
        rows = shown.merge(followed(step), how="left", on=FIGURE).itertuples()
        texts = ["" if pd.isna(r.ratio) else f"{_ratio(r.ratio)} {r.verdict}".removesuffix(" same") for r in rows]
        columns.append(pd.DataFrame({step.after: texts}))
    yield pd.concat(columns, axis=1)
    if len(shown) < len(figures):
        yield f"{count(len(figures) - len(shown), 'more figure')} moved: --all and the JSON list each one."
