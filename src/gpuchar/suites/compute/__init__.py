"""How fast does the GPU compute, and does it stay right and cool under load?"""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from gpuchar.fields import Auto, Seconds, list_of, one_of
from gpuchar.gpu.screens import TENSOR_TYPES
from gpuchar.store.manifest import AMPERE, Device
from gpuchar.suite import ALL, Bench, Cell, Section, Skip, Suite
from gpuchar.suite.declaration import imported_later
from gpuchar.suites.compute.key_figures import KEY_FIGURES

TYPES = {
    "fma": ("fp64", "fp32", "fp16", "int32"),
    "tensor": TENSOR_TYPES,
    "gemm": ("fp64", "fp32", *TENSOR_TYPES),
    "roofline": ("fp64", "fp32"),
    "soak": (ALL,),
}
ALL_TYPES = ("fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8", "int32")
LOADS = ("burst", "sustained")
WITH_LOADS = ("tensor", "gemm")
TEMPERATURE_LIMIT_C = 90


class Compute(Section):
    """Arithmetic peaks, the roofline and the soak."""

    tests: Annotated[tuple[str, ...], list_of(one_of("a compute test", TYPES))] = Field(
        tuple(TYPES),
        description="fma: peak of multiply-adds. tensor: peak of the tensor cores. gemm: the vendor library's matrix "
        "product. roofline: speed against arithmetic intensity. soak: a stress test.",
    )
    types: Annotated[Annotated[tuple[str, ...], list_of(one_of("a number type", ALL_TYPES))] | None, Auto] = Field(
        None,
        description="The number types; each test uses those that it supports. If unset, all of them, but tensor and "
        "gemm leave fp16 out on a GPU that has bf16.",
    )
    matrix_size: Annotated[Annotated[int, Field(ge=64, le=16384, multiple_of=64)] | None, Auto] = Field(
        None, description="Rows and columns of a matrix. By default 8192 where that fits, or 2048 on cpu."
    )
    gemm_variants: Annotated[tuple[str, ...], list_of(one_of("a gemm variant", LOADS))] = Field(
        LOADS, description="burst is the rate in the first 0.1 s of load, and sustained the rate after 2 s."
    )
    sustained_types: Annotated[tuple[str, ...], list_of(one_of("a gemm type", TYPES["gemm"]))] = Field(
        ("fp16", "bf16"),
        description="The types for which tensor and gemm measure the sustained rate as well as the burst.",
    )
    search: Annotated[tuple[str, ...], list_of(one_of("a gemm type", (*TYPES["gemm"], "none")))] = Field(
        ("none",), description="The types for which gemm also searches for the fastest shape, or none."
    )
    soak: Annotated[Seconds, Field(gt=0, le=7 * 24 * 3600)] = Field(
        3, description="How long the stress test runs: a number of seconds, or a time such as 30min or 2h."
    )
    temperature_limit_c: float = Field(
        TEMPERATURE_LIMIT_C,
        gt=0,
        description="The stress test stops when a GPU reaches this temperature. AMD GPUs report their hottest spot, "
        "so with the default they stop at their own limit instead.",
    )

    def loads(self, cell: Cell) -> list[str]:
        """A type without a sustained rate gets one all the same if no burst is wanted."""
        wanted = self.gemm_variants if cell.test == "gemm" else LOADS
        is_burst_only = "burst" in wanted and cell.type not in self.sustained_types
        return ["burst"] if is_burst_only else [load for load in LOADS if load in wanted]


def _cells(settings: Compute) -> list[tuple[str, str, str]]:
    wanted = (ALL, *(settings.types or ALL_TYPES))
    return [(test, ALL, number) for test in settings.tests for number in TYPES[test] if number in wanted]


def _is_before_ampere(device: Device) -> bool:
    return 0 < device.capability < AMPERE


def _applies(cell: Cell, settings: Compute, device: Device) -> bool:
    """fp16 and bf16 run on the same units, at the same work per cycle."""
    repeats_bf16 = cell.test in WITH_LOADS and cell.type == "fp16" and not _is_before_ampere(device)
    return bool(settings.types) or not repeats_bf16


def _require(cell: Cell, settings: Compute, bench: Bench) -> None:
    """Where the GPU lacks a type, the library would use the fp32 units."""
    if cell.test in WITH_LOADS and cell.type in ("tf32", "bf16") and _is_before_ampere(bench.device):
        raise Skip(f"{bench.device.architecture} has no {cell.type} arithmetic")


FOLDER = Path(__file__).parent
SUITE = Suite(
    name="compute",
    trials=imported_later(f"{__name__}.measure:trials"),
    kernels=imported_later(f"{__name__}.measure:kernels"),
    libraries=("cublas",),
    title="Compute",
    key_figures=KEY_FIGURES,
    settings=Compute,
    cells=_cells,
    applies=_applies,
    require=_require,
    axes=frozenset({"tests", "types"}),
    presets={
        "quick": {"tests": ["fma", "tensor", "gemm"], "types": ["fp32", "bf16"], "gemm_variants": ["burst"]},
        "full": {"types": list(ALL_TYPES), "soak": 60} | dict.fromkeys(("sustained_types", "search"), TYPES["gemm"]),
    },
    exclusive_use=lambda cell: "all cards" if cell.test == "soak" else "card",
    once_per_host=lambda cell: cell.test == "soak",
    on_cpu=lambda cell: cell.test == "gemm" and cell.type in ("fp64", "fp32"),
    repeats=lambda cell: cell.test != "soak",
    duration_s=lambda cell, settings: settings.soak if cell.test == "soak" else 0,
)
