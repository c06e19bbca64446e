"""A cell's record, and the CSV that holds it."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Literal, NamedTuple, cast, get_args

from gpuchar.store.atomic import write_atomically
from gpuchar.store.figures import Better, Figure, Pace
from gpuchar.units import MIB, exact_size

COLUMNS = ("kind", "variant", "name", "part", "index", "value", "unit", "size_bytes", "elapsed_s", "text")
MAX_FILE_BYTES = 256 * MIB
MAX_REASON_LENGTH = 2000
SERIES_LENGTH = 1000
AXIS_NAME = r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,99}"  # of a suite, test, mode or type, each of which names a folder or file

# A cell whose parts are in an order that can identify its GPU has this fact, and a published copy sorts them.
PART_ORDER, AS_MEASURED, SORTED = "part_order", "as measured", "sorted"

# The fact `suspects` of a failed cell of several GPUs names those at fault, or is this if they are not known.
WHOLE_HOST = "host"

DECIMAL_COMMA = re.compile(r"^(-?\d+),(\d+(?:[eE][+-]?\d+)?)$")
Status = Literal["ok", "skipped", "failed"]


class Cell(NamedTuple):
    """One point of the matrix. An axis that a suite does not use, or sweeps inside the cell, is `all`."""

    device: str
    suite: str
    test: str
    mode: str
    type: str

    def __str__(self) -> str:
        return "/".join(self)

    @property
    def point(self) -> str:
        """The name without the device."""
        return "/".join(self[1:])


class Sample(NamedTuple):
    """One measured value in base units, of the whole variant or of a `part` of it, such as a chunk."""

    metric: str
    value: float
    unit: str
    part: int | None = None
    size_bytes: int | None = None
    elapsed_s: float | None = None


def bandwidth(size_bytes: int, elapsed_s: float, metric: str = "bandwidth", part: int | None = None) -> Sample:
    return Sample(metric, size_bytes / elapsed_s, "B/s", part, size_bytes, elapsed_s)


class Chunk(NamedTuple):
    """A range of memory, as the fact `chunks` lists them."""

    start_bytes: int
    size_bytes: int

    @property
    def end_bytes(self) -> int:
        return self.start_bytes + self.size_bytes

    def __str__(self) -> str:
        return f"{exact_size(self.start_bytes)}:{exact_size(self.size_bytes)}"


class Reading(NamedTuple):
    """One value from the vendor's library, `elapsed_s` after the first."""

    name: str
    value: float
    elapsed_s: float


@dataclass
class Record:
    """All that is known of one attempt at a cell. Facts of the whole cell have the variant ""."""

    status: Status = "ok"
    reason: str = ""
    facts: dict[tuple[str, str], str] = field(default_factory=dict)
    limits: dict[tuple[str, str], float] = field(default_factory=dict)
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    readings: list[Reading] = field(default_factory=list)
    figures: dict[tuple[str, str], Figure] = field(default_factory=dict)
    other_readings: dict[str, list[Reading]] = field(default_factory=dict)
    """By device, of the other GPUs of a cell that loads them all."""

    def fact(self, name: str, variant: str = "") -> str:
        return self.facts.get((variant, name), "")

    def note(self, variant: str = "", /, **facts: object) -> None:
        self.facts.update({(variant, name): str(value) for name, value in facts.items() if value is not None})

    def fail(self, failure: str, reason: str) -> "Record":
        self.status, self.reason = "failed", " ".join(reason.split())[:MAX_REASON_LENGTH]
        self.note(failure=failure)
        return self

    @property
    def method(self) -> int:
        """The version of its suite's method."""
        return int(self.fact("method") or 1)

    def numbered_samples(self) -> Iterator[tuple[str, int, Sample]]:
        """Each sample with its variant, and its place among the samples of the same metric and part."""
        for variant, samples in self.samples.items():
            seen: Counter[tuple[str, int | None]] = Counter()
            for sample in samples:
                yield variant, seen[sample.metric, sample.part], sample
                seen[sample.metric, sample.part] += 1


def _number(value: float | None) -> str:
    """Integers keep every digit, for 64-bit counters; eight digits of the rest are more than any timer resolves."""
    return "" if value is None else str(value) if isinstance(value, int) else f"{value:.8g}"


def _sample_rows(record: Record) -> Iterator[tuple[object, ...]]:
    """A thousand samples that differ in their values alone share a row, which makes a launch cell a fifth the size."""
    for (variant, like), group in groupby(record.numbered_samples(), lambda row: (row[0], row[2]._replace(value=0))):
        numbered = [(index, _number(sample.value)) for _, index, sample in group]
        head, tail = (variant, like.metric, like.part), (like.unit, like.size_bytes, _number(like.elapsed_s))
        packed = len(numbered) - len(numbered) % SERIES_LENGTH
        for first in range(0, packed, SERIES_LENGTH):
            values = " ".join(value for _, value in numbered[first : first + SERIES_LENGTH])
            yield "series", *head, numbered[first][0], "", *tail, values
        yield from (("sample", *head, index, value, *tail, "") for index, value in numbered[packed:])


def write_record(path: Path, record: Record) -> None:
    rows: list[tuple[object, ...]] = []
    for (variant, name), text in record.facts.items():
        rows.append(("fact", variant, name, "", "", "", "", "", "", text))
    for (variant, metric), limit in record.limits.items():
        rows.append(("limit", variant, metric, "", "", _number(limit), "", "", "", ""))
    for (variant, metric), figure in record.figures.items():
        rows.append(("figure", variant, metric, "", "", "", "", "", "", json.dumps(figure._asdict())))
    rows += _sample_rows(record)
    for device, readings in {"": record.readings, **record.other_readings}.items():
        for name, reading, elapsed_s in readings:
            rows.append(("reading", device, name, "", "", _number(reading), "", "", f"{elapsed_s:.3f}", ""))
    rows.append(("status", "", record.status, "", len(rows), "", "", "", "", record.reason))
    write_rows(path, [COLUMNS, *rows])


def write_rows(path: Path, rows: Sequence[Sequence[object]]) -> None:
    buffer = io.StringIO()
    # Before Python 3.13, csv leaves a carriage return unquoted.
    has_return = any(isinstance(text, str) and "\r" in text for row in rows for text in row)
    csv.writer(buffer, lineterminator="\n", quoting=csv.QUOTE_ALL if has_return else csv.QUOTE_MINIMAL).writerows(rows)
    write_atomically(path, buffer.getvalue())


def read_rows(path: Path) -> list[list[str]]:
    """Without the empty ones. A spreadsheet may have saved them with semicolons and decimal commas, or with tabs."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        separator = max(",;\t", key=file.readline().count)
        file.seek(0)
        rows = [row for row in csv.reader(file, delimiter=separator) if any(map(str.strip, row))]
    return rows if separator == "," else [[DECIMAL_COMMA.sub(r"\1.\2", text) for text in row] for row in rows]


def read_record(path: Path) -> Record:
    """A damaged file is a failed cell: it costs that cell alone, and the next run measures it again."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError("it is above the limit of 256 MiB")
        return _parse(read_rows(path))
    except (ValueError, csv.Error) as error:
        with path.open("rb") as file:
            if b"wrong_data" in file.read(MAX_FILE_BYTES):
                return Record().fail("wrong_data", f"the cell's CSV names wrong data, and is damaged: {error}")
        return Record().fail("damaged_file", f"the cell's CSV is damaged: {error}")


def _parse(rows: list[list[str]]) -> Record:
    if rows and tuple(name.strip().lower() for name in rows[0]) != COLUMNS:
        raise ValueError(f"its first line is not the header {','.join(COLUMNS)}")
    if len(rows) < 2 or rows[-1][0] != "status" or len(rows[-1]) != len(COLUMNS):
        raise ValueError("it is truncated, for its last row is not the status")
    _, _, status, _, row_count, *_, reason = rows[-1]
    if status not in get_args(Status):
        raise ValueError(f'"{status}" is not a status')
    if float(row_count) != len(rows) - 2:
        raise ValueError(f"it has {len(rows) - 2} rows of the {row_count} that were written")
    record = Record(cast(Status, status), reason)
    for line, row in enumerate(rows[1:-1], start=2):
        try:
            _parse_row(record, *row)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            cause = error if len(row) == len(COLUMNS) else f"{len(row)} fields, not {len(COLUMNS)}"
            raise ValueError(f"row {line}: {cause}") from None
    if status == "ok" and not record.samples:
        raise ValueError("it has no samples")
    if not (record.fact("method") or "1").isdecimal():
        raise ValueError("its method is not a whole number")
    return record


def _whole(text: str) -> int | None:
    """A spreadsheet saves a large one as 1.41734E+11."""
    return int(text) if text.isdecimal() else round(float(text)) if text else None


def _parse_row(record: Record, *row: str) -> None:
    kind, variant, name, part, _, value, unit, size, elapsed, text = row
    if kind == "fact":
        record.facts[variant, name] = text
    elif kind == "figure":
        record.figures[variant, name] = figure = Figure(*itemgetter(*Figure._fields)(json.loads(text)))
        if figure.better not in get_args(Better) or figure.paced_by not in get_args(Pace):
            raise ValueError(f"{text} does not describe a figure")
    elif kind == "series":
        for each in text.split():
            _parse_row(record, "sample", variant, name, part, "", each, unit, size, elapsed, "")
    elif not math.isfinite(float(value)):
        raise ValueError(f'"{value}" is not a finite number')
    elif kind == "sample":
        extras = _whole(part), _whole(size), float(elapsed) if elapsed else None
        record.samples.setdefault(variant, []).append(Sample(name, float(value), unit, *extras))
    elif kind == "limit":
        record.limits[variant, name] = float(value)
    elif kind == "reading":
        readings = record.other_readings.setdefault(variant, []) if variant else record.readings
        readings.append(Reading(name, int(value) if value.isdigit() else float(value), float(elapsed)))
    else:
        raise ValueError(f'"{kind}" is not a kind of row')
