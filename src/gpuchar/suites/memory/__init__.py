"""Is every region of the GPU's memory equally fast, alone and under load, for each width of access?"""

from itertools import product
from pathlib import Path

from gpuchar.suite import Suite
from gpuchar.suite.declaration import imported_later
from gpuchar.suites.memory.chunks import check
from gpuchar.suites.memory.key_figures import KEY_FIGURES
from gpuchar.suites.memory.settings import IN_ORDER, POOLS, Memory

FOLDER = Path(__file__).parent
SUITE = Suite(
    name="memory",
    trials=imported_later(f"{__name__}.measure:trials"),
    kernels=imported_later(f"{__name__}.measure:kernels"),
    paced_by="memory",
    title="Memory",
    key_figures=KEY_FIGURES,
    settings=Memory,
    cells=lambda settings: product(settings.tests, settings.modes, settings.types),
    axes=frozenset({"tests", "modes", "types"}),
    presets={
        "quick": {
            "tests": ["read", "write", "copy", "rread"],
            "modes": ["seq", "con"],
            "types": "int4",
            "max_chunks": 4,
        },
        "full": {"pools": list(POOLS)},
    },
    check=check,
    command="measure memory bandwidth without storing a run; takes the flags of ALICE O2's benchmark",
    on_cpu=lambda cell: cell.mode == "seq" and cell.test in IN_ORDER,
)
