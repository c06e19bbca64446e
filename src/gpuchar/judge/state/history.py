"""A GPU's readings over the cells of a run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from typing import Protocol

from gpuchar.store.cells import Cell, Record
from gpuchar.store.manifest import Device, Manifest

LONGEST_PAUSE_S = 600  # after a longer one, the run was resumed

History = list[tuple[Cell, Record]]


class Observed(Protocol):
    """What the rules need of a run, as in `analysis.run.Run`. A health check offers the same without pandas."""

    @property
    def manifest(self) -> Manifest: ...
    @property
    def devices(self) -> list[Device]: ...
    @property
    def device(self) -> Device: ...
    @property
    def records(self) -> Mapping[Cell, Record]: ...
    @property
    def repeats(self) -> Mapping[Cell, list[Record]]: ...
    @property
    def every_attempt(self) -> History: ...
    @property
    def joined(self) -> History: ...
    @property
    def whole_host(self) -> "Observed": ...
    def per_device(self) -> Sequence["Observed"]: ...


def present_cells(run: Observed) -> History:
    """Those that the run's figures come from."""
    repeats = [(cell, record) for cell, records in run.repeats.items() for record in records]
    host = run.whole_host
    current = {
        (cell, r.fact("started")) for cell, first in host.records.items() for r in (first, *host.repeats.get(cell, ()))
    }
    joined = [(cell, r) for cell, r in run.joined if r.status == "ok" and (cell, r.fact("started")) in current]
    return [*run.records.items(), *repeats, *joined]


def whole_history(run: Observed) -> History:
    """Every attempt in the order of time, and once, though it may be stored in two places."""
    attempts = {(cell, r.fact("started"), *r.readings): (cell, r) for cell, r in run.every_attempt + run.joined}
    return sorted(attempts.values(), key=lambda attempt: attempt[1].fact("started"))


def siblings(run: Observed) -> list[History]:
    """The cells of each other GPU of this model in the host."""
    own = run.device
    alike = (one for one in run.whole_host.per_device() if one.device.model == own.model)
    return [[*one.records.items(), *one.joined] for one in alike if one.device.name != own.name]


def values(record: Record, name: str) -> list[float]:
    return [reading.value for reading in record.readings if reading.name == name]


def series(history: History, name: str) -> list[float]:
    return [value for _, record in history for value in values(record, name)]


def most(history: History, name: str) -> int:
    return int(max(series(history, name), default=0))


def growth(history: History, name: str) -> int:
    """Only rises count: a counter starts again when the driver is reloaded between two parts of a run."""
    return sum(max(0, int(after) - int(before)) for before, after in pairwise(series(history, name)))


def moments(record: Record) -> list[dict[str, float]]:
    """Each time that the reasons for throttling were read, with all that was read then."""
    states: dict[float, dict[str, float]] = {}
    for name, value, elapsed_s in record.readings:
        states.setdefault(elapsed_s, {})[name] = value
    return [state for state in states.values() if "throttle_reasons" in state]


def _watched_s(record: Record) -> float:
    return max((reading.elapsed_s for reading in record.readings), default=0)


def _started_s(record: Record) -> float | None:
    with suppress(ValueError):
        return datetime.fromisoformat(record.fact("started")).timestamp()
    return None


def sittings(history: History) -> Iterator[tuple[History, float]]:
    """The parts of a run that were measured in one go, each with its seconds.

    Rates are judged in each, so that neither a pause nor a later, better part thins them out.
    """
    parts: list[History] = []
    settings: dict[str, str] = {}
    end_s = None
    for cell, record in (attempt for attempt in history if attempt[1].readings):
        start_s, own = _started_s(record), record.fact("settings")
        has_paused = start_s and end_s and start_s - end_s > LONGEST_PAUSE_S
        if not parts or has_paused or settings.get(cell.suite, own) != own:
            parts.append([])
            settings.clear()
        parts[-1].append((cell, record))
        settings[cell.suite], end_s = own, start_s and start_s + _watched_s(record)
    for part in parts:
        first_s, last_s = _started_s(part[0][1]), _started_s(part[-1][1])
        by_dates_s = last_s - first_s + _watched_s(part[-1][1]) if first_s and last_s else 0
        yield part, max(by_dates_s, sum(_watched_s(record) for _, record in part))
