"""What a suite declares."""

import pkgutil
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from gpuchar.errors import GpucharError
from gpuchar.fields import Section
from gpuchar.gpu.kernels import Module
from gpuchar.store.cells import AXIS_NAME, Cell
from gpuchar.store.figures import ExclusiveUse, Pace
from gpuchar.store.manifest import Device
from gpuchar.suite.bench import Bench, Trial
from gpuchar.suite.key_figures import KeyFigure

ALL = "all"  # the value of an axis that a suite does not use


def imported_later(name: str) -> Callable[..., Any]:
    """The function "module:name", for a module that loads CuPy, which only a worker may do."""
    return lambda *arguments: pkgutil.resolve_name(name)(*arguments)


@dataclass(frozen=True)
class Suite:
    name: str
    trials: Callable[[Cell, Any, Bench], Sequence[Trial]]
    """From a cell, the settings and the bench: how to set up, run and verify each of the cell's variants."""
    _: KW_ONLY
    title: str = ""
    method: int = 1
    """Raise it when new figures can no longer be compared with old ones."""
    settings: type[Section] = Section
    cells: Callable[[Any], Iterable[tuple[str, str, str]]] = lambda settings: [(ALL, ALL, ALL)]
    """From the settings, each cell's test, mode and type."""
    axes: frozenset[str] = frozenset()
    """The keys that only choose cells. Changing another key outdates the suite's finished cells."""
    sweep: Mapping[str, Sequence[object]] = field(default_factory=dict)
    """Of a plugin: the values that some keys take by default, each in a cell of its own."""
    presets: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    paced_by: Pace = "card"
    """Unless a trial says otherwise."""
    exclusive_use: Callable[[Cell], ExclusiveUse] = lambda cell: "card"
    once_per_host: Callable[[Cell], bool] = lambda cell: False
    """True for a cell that measures the host, or all its GPUs together. It is planned for the first GPU alone."""
    applies: Callable[[Cell, Any, Device], bool] = lambda cell, settings, device: True
    """Whether a cell is planned for a device, of which only the model and the architecture are known by then."""
    require: Callable[[Cell, Any, Bench], object] = lambda cell, settings, bench: None
    """Raises `Skip` for a cell that this machine cannot do. It must not use the GPU, which is then never opened."""
    kernels: Callable[[Cell, Any, Bench], Iterable[Module]] = lambda cell, settings, bench: ()
    """What a cell will load, so that it can be compiled beforehand."""
    libraries: Sequence[str] = ()
    """The modules of `cupy.cuda` that it loads, for `gpuchar doctor` to check."""
    check: Callable[[Any, Device], object] = lambda settings, device: None
    """Raises `GpucharError`, before anything runs, for settings that cannot work on a device."""
    on_cpu: Callable[[Cell], bool] = lambda cell: False
    """Whether the device `cpu` can do a cell. The others are skipped there, and `measure` is not imported."""
    in_process: Callable[[Cell], bool] = lambda cell: True
    """False for a cell that leaves the GPU to programs which it starts."""
    duration_s: Callable[[Cell, Any], float] = lambda cell, settings: 0
    """Time that the user asked a cell to take, which is added to its timeout."""
    repeats: Callable[[Cell], bool] = lambda cell: True
    """False for a cell that runs once, whatever `sampling.processes` is."""
    key_figures: Sequence[KeyFigure] = ()
    """Of a shipped suite."""
    command: str = ""
    """What a shipped suite's command does, if it has one."""
    source: str = ""
    """A digest of a plugin's files, which the registry fills in."""

    def points(self, settings: Section) -> list[tuple[str, str, str]]:
        points = list(dict.fromkeys((str(test), str(mode), str(kind)) for test, mode, kind in self.cells(settings)))
        if bad := [name for point in points for name in point if not re.fullmatch(AXIS_NAME, name)]:
            raise GpucharError(
                f'{self.name}: "{bad[0]}" cannot name a test, mode or type; use letters, digits and _.+-'
            )
        return points
