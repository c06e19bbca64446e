"""What is inside the chip? Instructions, caches, TLBs, barriers, clusters, copies, and how the tensor cores round."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from gpuchar.fields import list_of, one_of
from gpuchar.store.manifest import AMPERE, HOPPER
from gpuchar.suite import ALL, Bench, Cell, Section, Skip, Suite
from gpuchar.suite.declaration import imported_later

TESTS = ("instructions", "caches", "tlb", "sync", "clusters", "async_copy", "rounding")
NVIDIA_ONLY = {"clusters": HOPPER, "async_copy": AMPERE}  # and the first compute capability that has the feature
MILLION = 2**20


class Chip(Section):
    """The figures of an architecture paper, in cycles: instructions, caches, TLBs, barriers, clusters and copies."""

    tests: Annotated[tuple[str, ...], list_of(one_of("a chip test", TESTS))] = Field(
        TESTS, description="The tests to run."
    )
    sums: int = Field(
        2**16,
        ge=2**14,
        le=16 * MILLION,
        description="The test rounding checks its model of each tensor type against at least this many sums.",
    )
    precision: float = Field(
        0.01, gt=0, lt=1, description="Replaces sampling.precision in this suite, which has hundreds of figures."
    )


def _require(cell: Cell, settings: Chip, bench: Bench) -> None:
    if bench.device.capability < (first := NVIDIA_ONLY.get(cell.test, 0)):
        raise Skip(f"{cell.test} needs an NVIDIA GPU of sm_{first} or later, and this is {bench.device.architecture}")


FOLDER = Path(__file__).parent
SUITE = Suite(
    name="chip",
    trials=imported_later(f"{__name__}.measure:trials"),
    kernels=imported_later(f"{__name__}.measure:kernels"),
    title="Chip",
    settings=Chip,
    cells=lambda settings: [(test, ALL, ALL) for test in settings.tests],
    axes=frozenset({"tests"}),
    presets={"quick": {"tests": ("instructions", "caches", "rounding")}, "full": {"sums": MILLION}},
    require=_require,
    repeats=lambda cell: cell.test != "rounding",
)
