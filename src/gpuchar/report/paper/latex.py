"""The datasheet, the table of instructions and a paragraph on the method, as LaTeX."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import jinja2

from gpuchar.analysis.run import Run
from gpuchar.report.headlines import headlines
from gpuchar.suite.results import cell_names
from gpuchar.units import show_interval, show_number

ROWS_A_TABLE = 48  # which fit a page of the class article, with its wide margins
SPECIAL = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*`"},  # they have a meaning after \\, ? or !
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "µ": r"$\mu$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "°": r"$^\circ$",
}
Rows = Mapping[str, Mapping[str, Sequence[str]]]
"""By row and GPU, the texts of that GPU's columns."""


def escaped(text: object) -> str:
    """ASCII, which every TeX engine reads. A letter loses its accent, and one of another script becomes "?"."""

    def plain(letter: str) -> str:
        base = unicodedata.normalize("NFD", letter)[0]
        return SPECIAL.get(base, base if " " <= base <= "~" else "?")

    return "".join(map(plain, " ".join(str(text).split())))


TEMPLATES = jinja2.Environment(
    "<%", "%>", "<<", ">>", "<#", "#>",
    loader=jinja2.PackageLoader("gpuchar.report.paper"),
    finalize=escaped,
    trim_blocks=True,
    keep_trailing_newline=True,
)  # fmt: skip


def _datasheet(gpus: Mapping[str, Run]) -> Rows:
    rows: dict[str, dict[str, Sequence[str]]] = defaultdict(dict)
    for gpu, run in gpus.items():
        for line in headlines(run):
            share = "" if math.isnan(line.limit) or line.unit == "B" else f"{line.share:.0%}"
            rows[line.label][gpu] = line.text, show_interval(line.value, line.low, line.high), share
    return rows


def _instructions(gpus: Mapping[str, Run]) -> Rows:
    rows: dict[str, dict[str, Sequence[str]]] = defaultdict(dict)
    for gpu, run in gpus.items():
        for name, metrics in run.machine.instructions.items():
            values = (metrics.get(metric) for metric in ("latency", "throughput"))
            rows[name][gpu] = [show_number(value.value) if value else "" for value in values]
    return rows


def _noisy_cells(run: Run) -> int:
    rows = run.measured
    return len(cell_names(rows[rows["flags"].str.contains("noisy")]))


def latex(gpus: Mapping[str, Run]) -> Iterator[tuple[str, str]]:
    """The files, by name. Each run has one device. A table without rows is left out."""
    tables = {"datasheet": _datasheet(gpus), "instructions": _instructions(gpus)}
    present = [name for name, rows in tables.items() if rows]
    context = {"gpus": gpus, "tables": tables, "parts": ["method", *present], "most_rows": ROWS_A_TABLE}
    noisy = {gpu: _noisy_cells(run) for gpu, run in gpus.items()}
    for name in ("method", *present, "example"):
        yield f"latex/{name}.tex", TEMPLATES.get_template(f"{name}.tex").render(context, noisy=noisy)
