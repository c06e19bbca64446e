"""From a config and devices to cells, their settings and what they hold. Pure: it reads and writes nothing."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, get_args

from gpuchar.config.common import Sampling
from gpuchar.config.model import Config
from gpuchar.store.cells import Cell, Record
from gpuchar.store.figures import ExclusiveUse
from gpuchar.store.manifest import Device
from gpuchar.suite import Suite


@dataclass(frozen=True)
class CellSettings:
    """Everything that a cell's figures depend on, besides the device and the suite's method."""

    seed: int
    sampling: Sampling
    peak_bandwidth: float | None
    suite: Any
    source: str

    @classmethod
    def parse(cls, suite: Suite, text: str) -> "CellSettings":
        values = json.loads(text)
        sampling, section = (
            Sampling.model_validate(values["sampling"]),
            suite.settings.model_validate(values[suite.name]),
        )
        return cls(values["seed"], sampling, values["peak_bandwidth"], section, values.get("plugins", ""))


def cell_settings(config: Config, name: str) -> str:
    """A suite's settings as JSON. Raising the timeout or the number of processes must not outdate finished cells."""
    suite = config.known[name]
    values = {
        "seed": config.seed,
        "sampling": config.sampling.model_dump(mode="json", exclude={"timeout_s", "processes"}),
        "peak_bandwidth": config.limits.memory_bandwidth,
        name: config.section(name).model_dump(mode="json", exclude=set(suite.axes)),
    }
    return json.dumps(values | ({"plugins": suite.source} if suite.source else {}), separators=(",", ":"))


def is_current(record: Record, suite: Suite, settings: str) -> bool:
    """Whether a stored cell need not be measured again."""
    if record.status == "failed" or record.method != suite.method:
        return False
    try:
        return CellSettings.parse(suite, record.fact("settings")) == CellSettings.parse(suite, settings)
    except (ValueError, KeyError, TypeError):
        return False


def cells_of(suite: Suite, settings: Any, device: Device, is_first: bool = True) -> list[Cell]:
    cells = (Cell(device.name, suite.name, *point) for point in suite.points(settings))
    return [c for c in cells if suite.applies(c, settings, device) and (is_first or not suite.once_per_host(c))]


def host_card(config: Config, devices: Sequence[Device], earlier: Iterable[Cell] = ()) -> Device | None:
    """The one that has the cells which are planned once for a host: its first GPU that works, unless another that
    works has them already among the `earlier` cells."""
    had = {c.device for c in earlier if c.suite in config.known and config.known[c.suite].once_per_host(c)}
    return min(devices, key=lambda d: (d.backend == "cpu", bool(d.error), d.name not in had), default=None)


def plan(config: Config, devices: Sequence[Device], earlier: Iterable[Cell] = ()) -> list[Cell]:
    """The cells of one host."""
    first = host_card(config, devices, earlier)
    return [
        cell
        for device, name in product(devices, config.suites)
        for cell in cells_of(config.known[name], config.section(name), device, device is first)
    ]


def stand_in(config: Config, cell: Cell, devices: Sequence[Device]) -> Cell | None:
    """For a cell of the host that was planned for a GPU which then proved dead: the same on a GPU that works."""
    card = host_card(config, devices)
    is_lost = any(device.name == cell.device and device.error for device in devices)
    is_needed = is_lost and config.known[cell.suite].once_per_host(cell)
    return cell._replace(device=card.name) if is_needed and card and not card.error and card.backend != "cpu" else None


def processes(config: Config, cell: Cell) -> range:
    """The numbers of the processes that each measure the cell."""
    return range(1, 1 + (config.sampling.processes if config.known[cell.suite].repeats(cell) else 1))


class Holding(NamedTuple):
    devices: list[Device]
    """The cell's own comes first. Each knows its host."""
    whole_host: bool


def holding(suite: Suite, cell: Cell, devices: Sequence[Device]) -> Holding:
    """What a cell has to itself, among a run's devices. The scheduler's resources and the locks both follow from it."""
    own, use = next(device for device in devices if device.name == cell.device), suite.exclusive_use(cell)
    if own.backend == "cpu":
        return Holding([own], whole_host=suite.on_cpu(cell))
    others = [device for device in devices if use == "all cards" and device is not own and device.backend != "cpu"]
    return Holding([own, *others], whole_host=use != "card")


def needs_new_process(suite: Suite, cell: Cell) -> bool:
    """A plugin may leave anything behind, and the host's timing depends on what a process did before. Programs that a
    cell starts would find a resident worker's memory on the GPU."""
    return bool(suite.source) or suite.paced_by == "host" or not suite.in_process(cell)


def in_order(config: Config, cells: Sequence[Cell]) -> list[Cell]:
    """First the cells that GPUs can do side by side, each on all GPUs before the next. Last come those that end the
    GPUs' workers."""
    points = {point: place for place, point in enumerate(dict.fromkeys(cell[1:] for cell in cells))}

    def sort_key(cell: Cell) -> tuple[int, ...]:
        suite = config.known[cell.suite]
        return needs_new_process(suite, cell), get_args(ExclusiveUse).index(suite.exclusive_use(cell)), points[cell[1:]]

    return sorted(cells, key=sort_key)


def digest(config: Config) -> str:
    """Names a config and its suites' methods. Left out are the run's name and its nodes, which change no cell."""
    methods = [(config.known[name].method, config.known[name].source) for name in config.suites]
    return hashlib.sha256(f"{config.model_dump_json(exclude={'run', 'cluster'})}{methods}".encode()).hexdigest()[:12]
