"""How fast do bytes cross the links, to the host and to other GPUs?"""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from gpuchar.fields import Auto, Bandwidth, list_of, one_of
from gpuchar.gpu import host
from gpuchar.suite import ALL, Bench, Cell, Size, Skip, Suite
from gpuchar.suite.declaration import imported_later
from gpuchar.suite.settings import HostPacedSettings
from gpuchar.suite.sizes import within
from gpuchar.suites.transfer.key_figures import KEY_FIGURES
from gpuchar.units import GIB, KIB

MODES = ("engine", "kernel")
MEMORIES = ("pinned", "pageable", "pinned_far")
ONE_WAY = [("engine", memory) for memory in MEMORIES] + [("kernel", "pinned")]  # a kernel cannot reach pageable memory
BETWEEN_CARDS = ("peer", "all_cards")
CELLS = {
    "h2d": ONE_WAY,
    "d2h": ONE_WAY,
    "both": [(mode, "pinned") for mode in MODES],
    "latency": [("kernel", "pinned")],
    "peer": [(mode, ALL) for mode in MODES],
    "all_cards": [("engine", "pinned")],
}


class Transfer(HostPacedSettings):
    """Copies between host and GPU, and between GPUs."""

    tests: Annotated[tuple[str, ...], list_of(one_of("a transfer test", CELLS))] = Field(
        tuple(CELLS),
        description="h2d: host to GPU. d2h: GPU to host. both: both at once. latency: of host memory, seen from the "
        "GPU. peer: between GPUs. all_cards: between the host and all GPUs at once.",
    )
    modes: Annotated[tuple[str, ...], list_of(one_of("a transfer mode", MODES))] = Field(
        MODES, description="What moves the data: the GPU's copy engine, or a kernel."
    )
    memories: Annotated[tuple[str, ...], list_of(one_of("a kind of host memory", MEMORIES))] = Field(
        MEMORIES,
        description="The kinds of host memory. pinned_far is pinned memory on the NUMA node farthest from the GPU.",
    )
    max_size: Annotated[Size, within(64 * KIB, 16 * GIB)] = Field(
        GIB,
        description="The largest copy, if memory allows. Sizes start at 4 bytes, and each is 4 times the one before.",
    )
    link_bandwidth: Annotated[Bandwidth | None, Auto] = Field(
        None,
        description="The theoretical peak of the link to the host in one direction, such as 450 GB/s. If unset, it "
        "follows from the PCIe generation and width.",
    )


def _require(cell: Cell, settings: Transfer, bench: Bench) -> None:
    if cell.test in BETWEEN_CARDS and not bench.others:
        raise Skip("needs a second GPU")
    if cell.type == "pinned_far" and bench.device.backend == "hip":
        raise Skip("ROCm pins memory on the NUMA node nearest to the GPU, whichever CPU asks")
    if cell.type == "pinned_far" and not host.far_cpus(bench.device, bench.allowed_cpus):
        raise Skip("no NUMA node is known to be far from the GPU")


FOLDER = Path(__file__).parent
SUITE = Suite(
    name="transfer",
    trials=imported_later(f"{__name__}.measure:trials"),
    kernels=imported_later(f"{__name__}.measure:kernels"),
    paced_by="link",
    title="Links",
    key_figures=KEY_FIGURES,
    settings=Transfer,
    cells=lambda settings: [
        (test, mode, memory)
        for test in settings.tests
        for mode, memory in CELLS[test]
        if mode in settings.modes and memory in (ALL, *settings.memories)
    ],
    axes=frozenset({"tests", "modes", "memories"}),
    presets={"quick": {"tests": ["h2d", "d2h", "peer"], "modes": "engine", "memories": "pinned", "max_size": "256m"}},
    exclusive_use=lambda cell: "all cards" if cell.test in BETWEEN_CARDS else "host",
    once_per_host=lambda cell: cell.test == "all_cards" or cell.type == "pageable",  # which the host's CPU copies
    require=_require,
)
