"""A power limit or a clock that was set low."""

from collections.abc import Iterator
from statistics import median

from gpuchar.findings import Finding, finding
from gpuchar.gpu.models import model_named
from gpuchar.judge.speed.measured import AT_THE_LIMIT, least_clock_hz, usual_clock_hz
from gpuchar.judge.state.history import History, Observed, moments, most, series
from gpuchar.judge.state.throttling import (
    CLOCKS_SETTING,
    IDLE,
    POWER_LIMIT,
    THROTTLING,
    Moments,
    all_moments,
    bits,
    held_by,
    held_sentence,
)
from gpuchar.store.cells import Cell, Record
from gpuchar.units import show

SAME_LIMIT = 0.99  # of a power limit
LOW_CLOCK, LOW_MEMORY_CLOCK = 0.95, 0.9  # of the usual one
SUSTAINED_READINGS = 8


def _does_arithmetic(record: Record) -> bool:
    """A cell whose figures are all paced by power counts too, whatever their unit."""
    units = [samples[0].unit for samples in record.samples.values() if samples]
    paces = {figure.paced_by for figure in record.figures.values()}
    return any(unit.endswith("OP/s") for unit in units) or paces == {"power"}


def _is_held_down(run: Observed, held: Moments) -> bool:
    """Whether even work without arithmetic ran at a clock that no healthy GPU falls to."""
    records = run.whole_host.records
    clocks = [state["clock_hz"] for cell, state in held if "clock_hz" in state and not _does_arithmetic(records[cell])]
    return bool(clocks) and median(clocks) < least_clock_hz(run.device)


def power_limit(run: Observed, history: History, declared_w: float | None) -> Iterator[Finding]:
    limit_w = min(filter(None, [run.device.power_limit_w, *series(history, "power_limit_w")]), default=0)
    default_w = max(run.device.default_power_limit_w or 0, most(history, "default_power_limit_w"))
    held = held_by(POWER_LIMIT, all_moments(history))
    effect = f" {held_sentence(POWER_LIMIT, held)}" if held else ""
    setting = f"The power limit is set to {limit_w:.0f} W, and"
    if declared_w and 0 < limit_w < SAME_LIMIT * declared_w:
        yield finding("power_limit-low", what=f"{setting} the site declares {declared_w:g} W.{effect}")
    elif 0 < limit_w < SAME_LIMIT * default_w:
        what = f"{setting} the GPU's default is {default_w:.0f} W.{effect}"
        yield finding("power_limit-declared" if declared_w else "power_limit-low", what=what, declared=declared_w)
    elif held:
        kind = "power_limit-held" if _is_held_down(run, held) else "power_limit"
        yield finding(kind, cells=[cell.point for cell, _ in held], what=effect.lstrip())


def _under_load(run: Observed, history: History) -> Iterator[tuple[Cell, list[dict[str, float]]]]:
    """Each cell that keeps the GPU itself busy, with its readings."""
    for cell, record in history:
        whole = run.whole_host.records[cell]
        states = [state for state in moments(record) if not bits(state) & IDLE]
        if run.device.backend == "hip":  # it has no bit for idle, and has slowed down by a cell's last reading
            states = states[:-1] if _does_arithmetic(whole) else []
        if states and any(figure.paced_by not in ("link", "host") for figure in whole.figures.values()):
            yield cell, states


def _low(cells: list[tuple[Cell, list[dict[str, float]]]], name: str, floor_hz: float) -> Moments:
    """The readings of the cells in which a clock never got to the floor, unless they are only a few of all."""
    judged = [[(cell, state) for state in states if name in state] for cell, states in cells]
    low = [moment for seen in judged if all(state[name] < floor_hz for _, state in seen) for moment in seen]
    return low if len(low) >= min(SUSTAINED_READINGS, sum(map(len, judged)) / 2) else []


def low_clocks(run: Observed, history: History) -> Iterator[Finding]:
    """NVML cannot tell whether clocks are locked, and nvml.h calls the bit for a clock setting unused."""
    device, loaded = run.device, list(_under_load(run, history))
    limit_w = AT_THE_LIMIT * (device.power_limit_w or float("inf"))
    unhindered = [
        (cell, states)
        for cell, states in loaded
        if not any(bits(state) & THROTTLING or state.get("power_w", 0) >= limit_w for state in states)
    ]
    # Some GPUs tell the runtime a wrong memory clock, so its word is taken only for the models that we know.
    memory_hz = device.top_memory_clock_hz or (device.memory_clock_hz if model_named(device.model).name else 0) or 0
    for clock, name, cells, usual_hz, share in (
        ("clock", "clock_hz", unhindered, usual_clock_hz(device), LOW_CLOCK),
        ("memory clock", "memory_clock_hz", loaded, memory_hz, LOW_MEMORY_CLOCK),
    ):
        if low := _low(cells, name, share * usual_hz):
            is_set = any(bits(state) & CLOCKS_SETTING for _, state in low)
            yield finding(
                "low_clock",
                clock=clock,
                found=show(median(state[name] for _, state in low), "Hz"),
                usual=show(usual_hz, "Hz"),
                cells=[cell.point for cell, _ in low],
                setting=" The driver says that a clock setting is the cause." * is_set,
            )
