"""The manifest: what was measured, on what, and with which code."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from gpuchar.errors import GpucharError
from gpuchar.store import FORMAT_VERSION
from gpuchar.store.atomic import write_atomically
from gpuchar.store.cells import AXIS_NAME, Cell
from gpuchar.store.folder import RunFolder
from gpuchar.units import MIB

MAX_FILE_BYTES = 64 * MIB
UNKNOWN_SIZES = {"multiprocessors": 0, "memory_bytes": 0, "free_bytes": 0}
NODE_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"  # it names a folder
AMPERE, ADA, HOPPER = 80, 89, 90  # values of `Device.capability`
CPU_OF = "cpu of "
CELL_NAME = re.compile("/".join([AXIS_NAME] * len(Cell._fields)))


class PcieLink(NamedTuple):
    """The most that both ends of a link support. `address` is that of the end which is nearer to the GPU."""

    address: str
    generation: int
    width: int


class Device(BaseModel):
    """A device's identity and limits. None is "unknown"."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    host: str
    backend: Literal["cuda", "hip", "cpu", "unknown"]
    """Only an imported device can be "unknown": its file names no vendor."""
    model: str
    uuid: str
    pci_address: str | None = None
    serial: str | None = None
    firmware: str | None = None
    driver: str | None = None
    runtime: str | None = None
    architecture: str | None = None
    multiprocessors: int
    warp_size: int | None = None
    max_threads: int | None = None
    clock_hz: float | None = None
    memory_bytes: int
    free_bytes: int
    cache_bytes: int | None = None
    memory_clock_hz: float | None = None
    bus_width_bits: int | None = None
    peak_bandwidth: float | None = None
    shares_host_memory: bool = False
    ecc_enabled: bool | None = None
    power_limit_w: float | None = None
    pcie_generation: int | None = None
    pcie_width: int | None = None
    pcie_width_at_start: int | None = None
    """The lanes that were in use when the GPU was described."""
    pcie_path: tuple[PcieLink, ...] = ()
    """From the GPU's own link up to the root port."""
    peers: tuple[str, ...] = ()
    default_power_limit_w: float | None = None
    in_virtual_machine: bool | None = None
    application_clock_hz: float | None = None
    """The least clock that the GPU keeps under load by default, unless power or heat holds it."""
    top_memory_clock_hz: float | None = None
    """As the vendor's library counts it, which also gives the readings."""
    slowdown_temperature_c: float | None = None
    c2c_bandwidth: float | None = None
    """Each way, where C2C and not PCIe joins the GPU to its host."""
    nvswitch: bool | None = None
    """Whether the NVLinks that are up lead to switches."""
    iommu: str | None = None
    acs_enabled: bool | None = None
    inforom_corrupt: bool | None = None
    error: str | None = None
    """Why the GPU could not be used. Little but its identity is then known."""

    @property
    def identity(self) -> str | None:
        """What tells this device from all others. A GPU that the driver has lost, or an imported one, has nothing."""
        return CPU_OF + self.host if self.backend == "cpu" else None if self.uuid.startswith("unknown") else self.uuid

    @property
    def card(self) -> str:
        """What its records know it by: its UUID, or where it has none, its name in its host."""
        return self.uuid if self.identity and self.backend != "cpu" else self.name

    @property
    def capability(self) -> int:
        """CUDA's compute capability, such as 90 for an H100; 0 for other devices."""
        architecture = self.architecture or ""
        return int(architecture[3:]) if architecture.startswith("sm_") else 0

    @property
    def label(self) -> str:
        return f"cpu (the host's own memory, {self.model})" if self.backend == "cpu" else f"{self.name} ({self.model})"


def are_same_cards(some: Sequence[Device], others: Sequence[Device]) -> bool:
    """A GPU that the driver has lost shows no UUID, so it may be any GPU."""
    return len(some) == len(others) >= len({device.identity for device in (*some, *others) if device.identity})


def iso_time(time: datetime) -> str:
    """In a form that sorts as text."""
    return time.astimezone(UTC).isoformat(timespec="milliseconds")


class Node(BaseModel):
    """One node of a fleet. Unless it is missing, nodes/<name>/ is a run of its own."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str = Field(pattern=f"^{NODE_NAME}$")
    state: Literal["measured", "incomplete", "missing"]
    reason: str = ""
    listed_gpus: int = 0
    shown_gpus: int = 0
    """How many GPUs it shows, if neither SLURM nor `health.expect_cards` says how many it should."""
    plan: str = ""
    """Nodes with the same plan have the same cells. Only a merged fleet has several."""
    packages: dict[str, str] | None = None
    """Its own, where they are not the fleet's."""


def with_own_packages(node: Node, own: dict[str, str], of_fleet: dict[str, str]) -> Node:
    return node.model_copy(update={"packages": None if own == of_fleet else own})


class Manifest(BaseModel):
    """A fleet's has `nodes` and every node's devices, whose names repeat from host to host, and no cells."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format_version: int = FORMAT_VERSION
    created: str
    seed: int
    code: dict[str, str]
    packages: dict[str, str]
    host: dict[str, str]
    visible_gpus: int
    devices: tuple[Device, ...]
    config: dict[str, Any]
    cells: tuple[str, ...]
    nodes: tuple[Node, ...] = ()
    titles: dict[str, str] = {}
    """Of the suites' pages."""
    resumed_with: tuple[dict[str, str], ...] = ()
    """Each later version of the code and the packages that went on with the run."""
    whole_cards: int | None = None
    partitions: int | None = None
    """Where GPUs are split, as by MIG: the host's GPUs, and their parts. A GPU that is not split is one part."""
    stored_rows: dict[str, int] = {}
    """How many rows events.csv and earlier.csv have, and how many errors and warnings findings.csv has."""
    raw_digest: str = ""
    """Of the raw files that gave the summary and the findings."""
    measured_after_s: tuple[float, ...] = ()
    """For each of `cells`, how long after `created` it was measured."""

    @field_validator("created")
    @classmethod
    def _dated(cls, text: str) -> str:
        datetime.fromisoformat(text)
        return text

    @property
    def started(self) -> datetime:
        start = datetime.fromisoformat(self.created)
        return start.astimezone(UTC) if start.tzinfo else start.replace(tzinfo=UTC)

    def versions_of(self, package: str) -> dict[str, str | None]:
        """By host."""
        own = {node.name: node.packages for node in self.nodes if node.packages is not None}
        return {device.host: own.get(device.host, self.packages).get(package) for device in self.devices}

    @property
    def imported_from(self) -> list[str]:
        """The tools whose output the run holds; none if gpuchar measured it."""
        return list(self.config.get("imported_from", ()))

    @property
    def waivers(self) -> list[str]:
        return list(self.config.get("health", {}).get("waive") or ())

    def planned(self) -> list[Cell]:
        return [Cell(*name.split("/")) for name in self.cells]

    def device(self, name: str) -> Device:
        for device in self.devices:
            if device.name == name:
                return device
        raise GpucharError(f'this run has no device "{name}"; it has {", ".join(d.name for d in self.devices)}')


def write_manifest(path: Path, manifest: Manifest) -> None:
    write_atomically(path, manifest.model_dump_json(indent=1) + "\n")


def read_manifest(path: Path) -> Manifest:
    if not path.is_file():
        if RunFolder(path.parent).before_merge.exists():
            raise GpucharError(f"a merge into {path.parent} has not finished. If it was stopped, run it again")
        raise GpucharError(f"{path.parent} is not a run: it has no {path.name}. Give a folder such as results/default")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise GpucharError(f"{path} is above the limit of 64 MiB")
    try:
        values = json.loads(path.read_bytes())
        if values["format_version"] > FORMAT_VERSION:
            raise GpucharError(
                f"{path} has format version {values['format_version']}, and this gpuchar reads up to"
                f" {FORMAT_VERSION}; upgrade gpuchar"
            )
        manifest = Manifest.model_validate(values)
        names = {device.name for device in manifest.devices}
        for cell in manifest.cells:
            if cell.partition("/")[0] not in names or not CELL_NAME.fullmatch(cell):
                raise ValueError(f'"{cell}" is not a cell of this run\'s devices')
    except ValidationError as error:
        first = error.errors()[0]
        raise GpucharError(f"{path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise GpucharError(f"{path} is damaged: {type(error).__name__}: {error}") from None
    return manifest
