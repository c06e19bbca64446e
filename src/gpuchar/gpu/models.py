"""The models that gpuchar knows, from models.toml."""

import re
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from gpuchar.store.manifest import Device, Manifest

CHIP_TESTS = "fma", "tensor", "gemm"
# A vGPU's name ends in its memory in GB and, mostly, the letters of its series: "GRID T4-4Q", "NVIDIA A10G-12". One on
# a MIG instance also has its slices: "GRID A100D-2-20C". "A100-SXM4-40GB", "A100-PG509-200" and "H20-3e" are whole.
VGPU_NAME = re.compile(r"(?:GRID |NVIDIA )?(?P<board>.+?)(-\d)?-(\d+([ABCQ]|B4|CME)|\d\d?)( MIG .*)?")


@dataclass(frozen=True)
class Model:
    """Rated values. None is unknown."""

    name: str = ""
    chip: str = ""
    work_per_cycle: dict[tuple[str, str], float] = field(default_factory=dict, hash=False)
    """What one healthy SM reaches, by test and number type. A multiply-add is two operations."""
    multiprocessors: int | None = None
    boost_clock_mhz: float | None = None
    base_clock_mhz: float | None = None
    least_clock_mhz: float | None = None
    """The floor of its clock. Given only where the default power limit holds it far under its base clock."""
    power_w: float | None = None
    """The default limit."""
    memory_gb: float | None = None
    memory_bandwidth_gb_s: float | None = None
    pcie_generation: int | None = None
    pcie_width: int | None = None
    host_link: str = "pcie"
    host_link_gb_s: float | None = None
    nvlinks: int | None = None
    nvlink_gb_s: float | None = None
    nvlink_bridge: bool = False
    """Its links go over a bridge, which may be left out."""


@cache
def _listing() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def listed_models() -> dict[str, str]:
    """Each one's chip, by its name."""
    return {entry["name"]: entry["chip"] for entry in _listing()["model"]}


def chip_rates(chip: str) -> dict[tuple[str, str], float]:
    """The operations of one SM in one cycle, by the chip's table and the number type."""
    entry = _listing()["chip"].get(chip, {})
    tables = {name: table for name, table in entry.items() if isinstance(table, dict)}
    own = {(name, number): value for name, table in tables.items() for number, (value, _) in table.items()}
    return chip_rates(entry["like"]) | own if "like" in entry else own


def chip_of_architecture(architecture: str | None) -> str:
    """The chip whose peaks hold for a GPU that is not listed; "" if there is none."""
    return next(
        (name for name, chip in _listing()["chip"].items() if architecture in chip.get("architectures", ())), ""
    )


@cache
def model_named(name: str) -> Model:
    """Of the whole GPU, also for a partition's name. A GPU that is not listed gets a model with no name."""
    vgpu = VGPU_NAME.fullmatch(name)
    for entry in _listing()["model"]:
        if entry.get("vgpu") == vgpu["board"] if vgpu else re.search(entry["match"], name, re.IGNORECASE):
            rated = {key: value[0] for key, value in entry.items() if isinstance(value, list)}
            work = {key: value for key, value in chip_rates(entry["chip"]).items() if key[0] in CHIP_TESTS}
            return Model(entry["name"], entry["chip"], work, **rated)
    return Model()


def is_vgpu(device: Device) -> bool:
    return bool(VGPU_NAME.fullmatch(device.model))


def is_partition(device: Device) -> bool:
    """A MIG instance, a vGPU or a part of an AMD GPU, which has only a part of the GPU's rated values."""
    if device.backend == "hip":
        return 0 < device.multiprocessors <= (model_named(device.model).multiprocessors or 0) / 2
    return "MIG" in device.model.split() or is_vgpu(device)


def gpus_shown(manifest: Manifest, expected: int) -> int:
    """The host's number of GPUs, to compare with one that SLURM or a site expects.

    Where GPUs are split, a site may count the GPUs or their parts, so this is the nearer of the two. CUDA shows a
    process only one MIG instance: a run that recorded neither number is taken to have the expected one. It shows all
    of a virtual machine's vGPUs.
    """
    if counts := [count for count in (manifest.whole_cards, manifest.partitions) if count]:
        return min(counts, key=lambda count: abs(count - expected))
    may_hide_parts = any(is_partition(device) and not is_vgpu(device) for device in manifest.devices)
    return expected if may_hide_parts else manifest.visible_gpus
