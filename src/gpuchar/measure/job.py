"""A cell, with all that a worker must know to measure it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from gpuchar.config import plan
from gpuchar.config.model import Config
from gpuchar.config.registry import shipped, with_plugins
from gpuchar.errors import Skip
from gpuchar.gpu.xids import Heard
from gpuchar.measure.provenance import source_version
from gpuchar.store.cells import Cell, Reading, Record
from gpuchar.store.manifest import Device
from gpuchar.suite import Bench, Suite

NEEDS_A_GPU = "needs a GPU"


@dataclass(frozen=True)
class Job:
    cell: Cell
    devices: Sequence[Device]
    """Those that it has to itself. The cell's own comes first."""
    settings: str
    """As `plan.cell_settings` gives them."""
    timeout_s: float
    plugins: tuple[str, ...] = ()
    process: int = 1
    last_variant_only: bool = False

    @classmethod
    def of(cls, config: Config, cell: Cell, devices: Sequence[Device], process: int = 1) -> Self:
        """`devices` are the run's."""
        suite = config.known[cell.suite]
        timeout_s = config.sampling.timeout_s + suite.duration_s(cell, config.section(cell.suite))
        held, settings = plan.holding(suite, cell, devices).devices, plan.cell_settings(config, cell.suite)
        return cls(cell, held, settings, timeout_s, config.plugins or (), process)

    @property
    def suite(self) -> Suite:
        return shipped().get(self.cell.suite) or with_plugins(self.plugins)[self.cell.suite]

    @property
    def holds_host(self) -> bool:
        return plan.holding(self.suite, self.cell, self.devices).whole_host

    @property
    def needs_new_process(self) -> bool:
        return self.process > 1 or plan.needs_new_process(self.suite, self.cell)

    def open(self) -> tuple[plan.CellSettings, Bench]:
        """This does not touch the GPU."""
        settings, (device, *others) = plan.CellSettings.parse(self.suite, self.settings), self.devices
        device = device.model_copy(update={"peak_bandwidth": settings.peak_bandwidth or device.peak_bandwidth})
        return settings, Bench(
            device, settings.seed, [card for card in others if not card.error], settings.sampling.gate
        )

    def new_record(self) -> Record:
        record, started = Record(), datetime.now(UTC).isoformat(timespec="milliseconds")
        record.note(cell=self.cell, uuid=self.devices[0].uuid, started=started, settings=self.settings)
        record.note(code=" ".join(source_version().values()), method=self.suite.method)
        record.note(exclusive_use=self.suite.exclusive_use(self.cell))
        return record

    def known_record(self) -> Record | None:
        """Of a cell for which no worker need start: its GPU is dead, or this machine must skip it."""
        record, (settings, bench) = self.new_record(), self.open()
        if bench.device.error:
            return record.fail("dead_card", f"not tried: {bench.device.error}")
        try:
            if bench.on_cpu and not self.suite.on_cpu(self.cell):
                raise Skip(NEEDS_A_GPU)
            self.suite.require(self.cell, settings.suite, bench)
        except Skip as reason:
            record.status, record.reason = "skipped", str(reason)
            return record
        return None

    def note_xids(self, record: Record, heard: Sequence[Heard]) -> None:
        names = {device.uuid: device.name for device in self.devices}
        for card, xid in ((names[uuid], xid) for uuid, xid in heard):
            readings = record.readings if card == self.cell.device else record.other_readings.setdefault(card, [])
            readings.append(Reading("xid", xid, 0))
