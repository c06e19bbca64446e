"""From a cell's samples to one row a metric.

Where several processes measured a cell, each has one vote, for a disturbed process takes the most samples. The median,
and each end of its interval, is then the median of the processes' own. So the interval still shows how well the
samples fix a process's median, and `process_spread` shows how far the processes lie apart.
"""

import csv
import io
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from gpuchar.analysis.metrics import CAN_BE_JUDGED, IS_TOGETHER
from gpuchar.analysis.tables import Table, as_categories, listed, numbered, query
from gpuchar.errors import GpucharError
from gpuchar.gpu.telemetry import throttle_bits
from gpuchar.stats import Estimate, estimate, log_spread, median_estimate
from gpuchar.store.atomic import write_atomically
from gpuchar.store.cells import Cell, Record, read_rows
from gpuchar.store.figures import Figure, described_in_summary
from gpuchar.store.manifest import Device
from gpuchar.store.upgrade import upgraded_summary

CELL_COLUMNS = ["host", "device", "suite", "test", "mode", "type"]
NUMBER_COLUMNS = ["median", "ci_low", "ci_high", "limit", "share", "process_spread", "slow_quartile"]
MAIN_COLUMNS = [
    *CELL_COLUMNS,
    *("variant", "metric", "unit", "median", "ci_low", "ci_high", "n", "status", "reason", "limit", "share", "flags"),
    "model",
]
DESCRIBING_COLUMNS = [*Figure._fields, "exclusive_use", "method", "cell_rows"]
COLUMNS = [*MAIN_COLUMNS, *DESCRIBING_COLUMNS, "processes", "process_spread", "slow_quartile"]
WHOLE_TYPES = {"n": int, "method": int, "cell_rows": int, "processes": int}
TEXT_COLUMNS = [column for column in COLUMNS if column not in (*NUMBER_COLUMNS, *WHOLE_TYPES)]
HEADER = f"{','.join(COLUMNS)}\n".encode()
# For queries: a figure that no GPU can have measured.
IS_VOID = """(status = 'ok' AND (
    NOT isfinite(median) OR (unit IN ('B/s', 'FLOP/s', 'OP/s') AND better = 'higher' AND median <= 0)))"""
NO_FIGURE = {"n": 0, "processes": 0}
# A time's tail gets rows of its own once ten samples lie beyond it.
TAILS = {99: 1_000, 99.9: 10_000}


class _Result(NamedTuple):
    """What one process found for one row."""

    labels: dict[str, Any]
    estimate: Estimate
    n: int
    limit: float = math.nan
    precision: float | None = None
    """What the sampler aimed at, if it waited for this metric."""
    is_throttled: bool = False
    slow_quartile: float = math.nan


def _results(record: Record) -> Iterator[_Result]:
    precision, throttled = float(record.fact("precision") or 0), bool(throttle_bits(record))
    for variant, samples in record.samples.items():
        series = defaultdict(list)
        for sample in samples:
            if sample.part is None:
                series[sample.metric, sample.unit].append(sample.value)
        awaited = record.fact("awaited", variant).split() or [metric for metric, _ in series][:1]
        for (metric, unit), values in series.items():
            figure, labels = record.figures[variant, metric], {"variant": variant, "metric": metric, "unit": unit}
            yield _Result(
                labels | described_in_summary(figure),
                estimate(values),
                len(values),
                limit=record.limits.get((variant, metric), math.nan),
                precision=precision if metric in awaited else None,
                is_throttled=throttled,
                slow_quartile=estimate(values, 0.75 if figure.better == "lower" else 0.25).value,
            )
            for percentile, fewest in TAILS.items():
                if unit == "s" and len(values) >= fewest:
                    tail = (
                        labels
                        | {"metric": f"{metric}_p{percentile}"}
                        | described_in_summary(figure, percentile=percentile)
                    )
                    yield _Result(tail, estimate(values, round(percentile / 100, 3)), len(values))


def _metric_rows(records: Sequence[Record]) -> Iterator[dict[str, Any]]:
    by_row = defaultdict(list)
    for record in records:
        for result in _results(record):
            by_row[result.labels["variant"], result.labels["metric"], result.labels["unit"]].append(result)
    for results in by_row.values():
        first, median = results[0], median_estimate([result.estimate for result in results])
        flags = {
            "noisy": first.precision is not None and not median.within(first.precision),
            "above_limit": median.value > first.limit,
            "throttled": any(result.is_throttled for result in results),
        }
        yield first.labels | {
            "median": median.value,
            "ci_low": median.low,
            "ci_high": median.high,
            "n": sum(result.n for result in results),
            "limit": first.limit,
            "share": median.value / first.limit,
            "flags": " ".join(flag for flag, raised in flags.items() if raised),
            "processes": len(results),
            "process_spread": log_spread([result.estimate.value for result in results]),
            "slow_quartile": statistics.median(r.slow_quartile for r in results) / (median.value or math.nan),
        }


def summary_rows(cell: Cell, device: Device, record: Record, repeats: Sequence[Record] = ()) -> list[dict[str, Any]]:
    """A cell that is not ok has one row and no figure: samples taken before a wrong byte prove nothing."""
    shared = {
        "host": device.host,
        **cell._asdict(),
        "model": device.model,
        "status": record.status,
        "reason": record.reason,
        "exclusive_use": record.fact("exclusive_use"),
        "method": record.method,
    }
    alike = [repeat for repeat in repeats if repeat.method == record.method]
    rows = list(_metric_rows([record, *alike])) if record.status == "ok" else [NO_FIGURE]
    return [shared | row | {"cell_rows": len(rows)} for row in rows]


def typed(summary: pd.DataFrame) -> pd.DataFrame:
    text = TEXT_COLUMNS
    summary = summary.reindex(columns=COLUMNS)
    summary = summary.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, ""))
    return summary.astype(dict.fromkeys(text, str) | dict.fromkeys(NUMBER_COLUMNS, float) | WHOLE_TYPES)


def summary_text(summary: pd.DataFrame) -> str:
    return str(summary.to_csv(index=False, float_format="%.8g", lineterminator="\n"))


def write_summary(path: Path, summary: pd.DataFrame) -> None:
    write_atomically(path, summary_text(summary))


def _with_commas(path: Path) -> Path | io.StringIO:
    """The file itself, unless a spreadsheet has saved it in another way."""
    with path.open("rb") as file:
        if file.readline().startswith(b"host,device,"):
            return path
    header, *rows = read_rows(path) or [[]]
    text = io.StringIO()
    csv.writer(text).writerows([[name.strip().lower() for name in header], *rows])
    return io.StringIO(text.getvalue())


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, csv.Error) as error:
        if "out of memory" in str(error):  # as pandas's parser reports it
            raise MemoryError from None
        raise GpucharError(f"{path} is damaged: {error}") from None


def check_rows(path: Path, summary: Table) -> None:
    wrong = query(
        """SELECT row, status FROM summary
        WHERE status IS NULL OR status NOT IN ('ok', 'skipped', 'failed')
            OR (status = 'ok' AND coalesce(isnan(median), true))
        ORDER BY row LIMIT 1""",
        summary=summary,
    )
    for row, status in wrong.to_numpy():
        why = f"row {row + 2} is ok, but has no median" if status == "ok" else "a row is truncated, or has no status"
        raise GpucharError(f"{path} is damaged: {why}")


def read_compact_summary(path: Path) -> pd.DataFrame:
    """With categories for text: a fleet's summary has millions of rows, and few different words."""
    with _reading(path):
        kinds = dict.fromkeys(TEXT_COLUMNS, "category") | dict.fromkeys([*NUMBER_COLUMNS, "n"], "float64")
        blank_is_missing = {column: [""] for column in (*NUMBER_COLUMNS, "n")}
        summary = pd.read_csv(_with_commas(path), dtype=kinds, keep_default_na=False, na_values=blank_is_missing)
        needed = [*MAIN_COLUMNS, *DESCRIBING_COLUMNS * ("method" in summary)]
        if missing := [column for column in needed if column not in summary]:
            raise ValueError(f"its first line is not a header with the column {missing[0]}")
        check_rows(path, numbered(summary[["status", "median"]]))
        return upgraded_summary(summary)[COLUMNS].astype(WHOLE_TYPES)


def cell_counts(summary: Table) -> pd.DataFrame:
    """One row a cell: its status and method, how many `rows` it has, and how many it should have (`cell_rows`).
    `can_be_judged`, `is_together` and `is_void` are true if they are true of any of its figures."""
    sql = f"""
        SELECT {listed(CELL_COLUMNS)}, status, reason, method, min(row) AS row,
            count(*) AS rows,
            max(cell_rows) AS cell_rows,
            bool_or({CAN_BE_JUDGED}) AS can_be_judged,
            bool_or({IS_TOGETHER}) AS is_together,
            bool_or({IS_VOID}) AS is_void,
            bool_or(exclusive_use != 'card') AS needs_host
        FROM summary GROUP BY ALL"""
    return as_categories(query(sql, summary=summary)).sort_values("row", ignore_index=True)


def expanded(compact: pd.DataFrame) -> pd.DataFrame:
    return compact.astype(dict.fromkeys(TEXT_COLUMNS, str))


def read_summary(path: Path) -> pd.DataFrame:
    return expanded(read_compact_summary(path))
