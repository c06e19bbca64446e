"""The overview's parts: the verdict with the main figures, and the datasheet."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import pandas as pd
from markupsafe import Markup

from gpuchar.analysis.metrics import metric_name
from gpuchar.analysis.run import Run
from gpuchar.config.registry import part_of
from gpuchar.findings import Finding, verdict
from gpuchar.judge.runs import JudgedRun, references
from gpuchar.judge.speed.findings import yardstick
from gpuchar.report.datasheet import by_label, entries, main_labels
from gpuchar.report.display import Block, evidence_line, finding_box, table_html
from gpuchar.report.faults import applied_bounds
from gpuchar.report.headlines import headlines, reporting, verdict_sentence
from gpuchar.report.pages import PARTS, models_in_words, page_titles
from gpuchar.report.provenance import not_measured, provenance
from gpuchar.units import apart, count, in_words

__all__ = ["datasheet", "health", "not_measured", "notes", "plots", "provenance", "title"]

WORDS = {"error": "Does not pass", "warning": "Needs a look", "pass": "Healthy", "imported": "Not verified"}
VERBS = {  # gravest first
    "Does not pass": ("does not pass", "do not pass"),
    "Needs a look": ("needs a look", "need a look"),
    "Not verified": ("has figures from another tool", "have figures from another tool"),
    "Passes": ("passes", "pass"),
    "Healthy": ("is healthy", "are healthy"),
}


def title(run: Run) -> Iterator[Block]:
    first = run.devices[0] if run.devices else None
    name = first.model if first and len(run.devices) == 1 else models_in_words(run.devices) or run.name
    facts = [
        "the host's own CPU and memory; no GPU was measured" if first and first.backend == "cpu" else "",
        run.manifest.host.get("name"),
        f"driver {first.driver}" if first and first.driver else "",
        run.manifest.created[:10],
    ]
    yield Markup("<h1>{} <small>{}</small></h1>").format(name, " · ".join(filter(None, facts)))


def _standing(run: JudgedRun) -> tuple[str, str]:
    """Of one device: a colour and a word. A healthy one's speed was judged and is good, and it needs no waiver."""
    state: str = verdict(run.finding_list)
    state = "imported" if run.manifest.imported_from and state == "pass" else state
    covered = run.verdict.coverage[run.device.host, run.device.name]
    has_waived = any(found.severity != "note" for found in run.finding_list)
    return state, "Passes" if state == "pass" and (has_waived or covered.slow or not covered.subjects) else WORDS[state]


def _host_banner(run: JudgedRun) -> Markup:
    """The gravest word of any GPU, and the GPUs that have each word."""
    names: dict[tuple[str, str], list[str]] = {}
    for one in run.per_device():
        names.setdefault(_standing(one), []).append(one.device.name)
    order = sorted(names, key=lambda standing: list(VERBS).index(standing[1]))
    parts = [
        f"{in_words(names[standing]) if len(order) > 1 else f'All {len(run.devices)} GPUs'}"
        f" {VERBS[standing[1]][len(names[standing]) > 1]}."
        for standing in order
    ]
    return Markup(PARTS.banner(*order[0], " ".join(parts)))


def health(run: JudgedRun) -> Iterator[Block]:
    """The verdict, the findings that count with the gravest first, and the main figures."""
    cards, several = run.per_device(), len(run.devices) > 1
    if cards:
        yield _host_banner(run) if several else PARTS.banner(*_standing(cards[0]), verdict_sentence(cards[0]))
    for found in (found for found in run.finding_list if found.severity != "note"):
        yield finding_box(found, found.device * several)
    yield from evidence_line(run, run.finding_list)
    sheets = [entries(one) for one in cards]
    if not (labels := main_labels(sheets)):
        return
    lines = {entry.line.label: entry.line for sheet in sheets for entry in sheet if entry.has_figure}
    columns = [by_label(sheet, lines) for sheet in sheets]
    if several:
        rows = [(one.device, *_standing(one), figures) for one, figures in zip(cards, columns, strict=True)]
        yield PARTS.matrix(labels, rows, [entry for sheet in sheets for entry in sheet])
    else:
        yield PARTS.tiles([columns[0][label] for label in labels])


def notes(run: JudgedRun) -> Iterator[Block]:
    """Notes that several GPUs have in the same words are shown once."""
    if run.summary_only and not run.manifest.imported_from:
        yield "This copy has no raw/ folder. " + (
            "Findings that need the raw samples, such as slow_region, were read from findings.csv."
            if run.folder.findings.exists()
            else "It has no findings.csv either, so slow memory regions, slow SMs and error counters were not checked."
        )
    alike: dict[tuple[str, ...], list[Finding]] = {}
    for found in (found for found in run.finding_list if found.severity == "note"):
        alike.setdefault(found.content, []).append(found)
    for same in sorted(alike.values(), key=lambda same: same[0].code != "not_judged"):
        names = [found.device for found in same if found.device]
        yield finding_box(same[0], "" if len(names) == len(run.devices) else ", ".join(names))


def plots(run: Run) -> Iterator[Block]:
    for name in run.suites:
        if (overview := getattr(part_of(name, "plots"), "overview", None)) and not run.of_suite(name).measured.empty:
            yield from overview(run.of_suite(name))


def _beside_bound(row: Any) -> dict[str, str]:
    measured, bound = apart(row.value, row.bound, row.unit)
    return {
        "Check": row.figure,
        "Nearest result": metric_name(row),
        "Measured": measured,
        "Must be": f"at {'least' if row.better == 'higher' else 'most'} {bound}",
        "Based on": yardstick(row),
        "Result": "too slow" if row.speed < 1 else "not judged" if row.is_doubtful else "passes",
    }


def _bounds(run: JudgedRun) -> Iterator[Block]:
    """For each key figure, the row that came nearest to its bound."""
    rows = applied_bounds(run)
    nearest = rows.loc[rows.groupby("figure", sort=False, observed=True)["speed"].idxmin()]
    table = pd.DataFrame(map(_beside_bound, nearest.itertuples()))
    if len(table):
        yield Markup("<details><summary>The key figures and their bounds ({})</summary>{}</details>").format(
            count(len(table), "check"), table_html(table)
        )


@cache
def _reference_figures(other_than: str) -> dict[str, dict[str, str]]:
    others = (run for run in references() if run.manifest.created != other_than)
    return {run.device.model: {line.label: line.text for line in headlines(run)} for run in others}


def datasheet(run: JudgedRun) -> Iterator[Block]:
    titles, sheet, measured = page_titles(run.manifest), entries(run), set(run.measured["suite"])
    titles |= {
        entry.line.source[0]: f"{entry.line.source[0]}, in an earlier run" for entry in sheet if not entry.has_page
    }
    subjects = [
        (name, title, list(reporting(name).describe(run.of_suite(name))) if name in measured else [], own)
        for name, title in titles.items()
        if (own := [entry for entry in sheet if entry.line.source[0] == name])
    ]
    if len(run.manifest.devices) > 1:
        yield verdict_sentence(run)
    yield PARTS.sheet(run.device, subjects, _reference_figures(run.manifest.created))
    yield from _bounds(run)
