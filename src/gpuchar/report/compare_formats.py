"""A comparison for the terminal, as Markdown, as JSON and as JUnit XML."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import pandas as pd

from gpuchar.analysis.metrics import metric_name
from gpuchar.errors import GpucharError
from gpuchar.judge.compare.comparison import CARD, Comparison, History
from gpuchar.judge.compare.environment import differences
from gpuchar.judge.compare.selection import CELL
from gpuchar.report import compare_sections as sections
from gpuchar.report import junit
from gpuchar.report.card_history import Card, as_records, in_tables
from gpuchar.report.compare_sections import Text, family_name, other_state, overview_rows, sentence
from gpuchar.terminal import printable, table_text

MARKUP = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])")  # an underscore within a word is plain
GRAVEST_FIRST: tuple[junit.Outcome, ...] = ("failure", "skipped", "system-out", "")


@dataclass(frozen=True)
class Outcome:
    """What `gpuchar compare` prints. One merged fleet has the history of its GPUs, and no comparison."""

    history: History | None
    cards: Sequence[Card]
    shown_cards: Sequence[Card]
    """Those whose every run is listed."""
    everything: bool

    @property
    def sentences(self) -> list[str]:
        return list(map(sentence, self.history.deciding)) if self.history else []

    def parts(self) -> Iterator[tuple[str, list[Text]]]:
        """Each title with its sentences and tables, unless it has none."""
        parts: dict[str, Iterable[Text]] = {}
        if history := self.history:
            parts = {
                "History": sections.over_time(history, self.everything),
                "What differs in the environment": sections.environment(history),
                "Cells that only one run has": sections.one_sided(history),
                "Ratios": sections.ratios(history, self.everything),
                "By suite": sections.by_suite(history),
                "GPU, links and host": sections.by_side(history),
            }
        parts["Each GPU's history"] = in_tables(self.cards, self.shown_cards, self.everything)
        return ((title, shown) for title, blocks in parts.items() if (shown := list(filter(len, blocks))))


def as_table(outcome: Outcome) -> str:
    parts = []
    for title, blocks in outcome.parts():
        texts = (block if isinstance(block, str) else table_text(list(block), block.to_numpy()) for block in blocks)
        parts.append(f"{title.upper()}\n" + "\n\n".join(text.rstrip() for text in texts))
    return printable("\n\n".join([*parts, "\n".join(outcome.sentences)]).rstrip() + "\n")


def _escaped(text: object) -> str:
    return MARKUP.sub(r"\\\g<0>", " ".join(printable(str(text)).split()))


def _markdown_table(table: pd.DataFrame) -> str:
    rows = [list(table), ["---"] * len(table.columns), *table.to_numpy()]
    return "\n".join(f"| {' | '.join(map(_escaped, row))} |" for row in rows)


def as_markdown(outcome: Outcome) -> str:
    parts = [f"**{_escaped(text)}**" for text in outcome.sentences]
    for title, blocks in outcome.parts():
        parts += [f"## {title}", *(_escaped(b) if isinstance(b, str) else _markdown_table(b) for b in blocks)]
    return "\n\n".join(parts) + "\n"


def _comparison(comparison: Comparison) -> dict[str, Any]:
    return {
        "before": comparison.before,
        "after": comparison.after,
        "regression": comparison.regressed,
        "host_counts": not comparison.excuses_host,
        "counts": comparison.tally,
        "figures": overview_rows(comparison).drop(columns="change").to_dict("records"),
        "families": comparison.families.to_dict("records"),
        "one_sided": comparison.one_sided.to_dict("records"),
    }


def _history(history: History) -> dict[str, Any]:
    return {
        "regression": history.regressed,
        "threshold": history.options.threshold,
        "only": history.options.only,
        "strict": history.overall.strict,
        "runs": [{"name": name, "started": run.manifest.created} for name, run in history.runs.items()],
        "environment": differences(history.runs),
        "comparisons": list(map(_comparison, history.steps)),
    }


def as_json(outcome: Outcome) -> str:
    document = (_history(outcome.history) if outcome.history else {}) | {"gpus": as_records(outcome.cards)}
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _cell_cases(comparison: Comparison) -> Iterator[junit.Case]:
    """One for each GPU's cell, with a line for each figure that is not the same."""
    lines: dict[tuple[str, ...], list[tuple[junit.Outcome, str]]] = defaultdict(list)
    key, excused, lost = attrgetter(*CARD, *CELL), comparison.excuses_host, comparison.lost.index
    for row in overview_rows(comparison).itertuples():
        text = f"{metric_name(row)}: {row.verdict}, ratio {row.ratio:.3f} ({row.ci_low:.3f} to {row.ci_high:.3f})"
        outcome: junit.Outcome = "failure" if row.verdict == "worse" and not (row.by_host and excused) else "system-out"
        lines[key(row)] += [] if row.verdict == "same" else [(outcome, text)]
    for row in comparison.one_sided[comparison.one_sided["only_in"] == comparison.before].itertuples():
        outcome = "failure" if row.Index in lost else "skipped" if row.vanished else "system-out"
        lines[key(row)].append((outcome, f"In {comparison.after}: {other_state(row.status, row.reason)}"))
    for (host, device, *cell), found in lines.items():
        gravest = min((outcome for outcome, _ in found), key=GRAVEST_FIRST.index, default=GRAVEST_FIRST[-1])
        yield junit.Case((host, device), "/".join(cell), gravest, "\n".join(text for _, text in found))


def _test_cases(comparison: Comparison) -> Iterator[junit.Case]:
    yield junit.Case((), "verdict", "failure" if comparison.regressed else "system-out", sentence(comparison))
    yield from _cell_cases(comparison)
    slower = comparison.slower_families
    for row in slower[~(slower["by_host"].astype(bool) & comparison.excuses_host)].itertuples():
        text = f"Median loss {1 - row.speed:.0%}"
        yield junit.Case((row.host, row.device), f"taken together, {family_name(row)}", "failure", text)


def as_junit(outcome: Outcome) -> str:
    """A test suite for each comparison that sets the exit code."""
    if not (history := outcome.history):
        raise GpucharError("--format junit needs two or more runs to compare")
    steps = history.steps[len(history.against_first) - 1 :]
    return junit.document("gpuchar compare", ((f"{step.before} to {step.after}", _test_cases(step)) for step in steps))


FORMATS: dict[str, Callable[[Outcome], str]] = {
    "table": as_table,
    "markdown": as_markdown,
    "json": as_json,
    "junit": as_junit,
}
