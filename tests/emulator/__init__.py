"""A stand-in for a GPU: this folder, put on the path, shadows CuPy, NVML and the driver, and runs the real kernel
sources on the CPU. Its devices and their faults are set by the JSON in EMULATOR (see scenario.py)."""

import ctypes
import json
import os
import sys
from pathlib import Path

HERE = Path(__file__).parent


def _driver():
    sys.path.insert(0, str(HERE))
    try:
        from build_cache import driver_library
    finally:
        sys.path.pop(0)
    return driver_library()


def environment(**scenario):
    """The variables that put a child process on the emulator."""
    return {
        "PYTHONPATH": os.pathsep.join(map(str, (HERE, HERE.parents[1] / "src"))),
        "LD_LIBRARY_PATH": str(_driver().parent),
        "EMULATOR": json.dumps(scenario),
        "EMULATOR_GPUS": str(scenario.get("gpus", 1)),
        "EMULATOR_MAJOR": str(scenario.get("major", 9)),
        "EMULATOR_MODEL": scenario.get("model", "Emulated GPU"),
        **{f"EMULATOR_{fault.upper()}": str(card) for card, fault in scenario.get("dead", {}).items()},
    }


def cards(**scenario):
    """In a test's own process, which is on the emulator: sets another scenario, and gives its GPUs."""
    from gpuchar.gpu import listing, probe

    os.environ.update(environment(**scenario))
    listed = listing.list_cards("amd" if scenario.get("rocm") else "nvidia").devices
    place = {"in_virtual_machine": scenario.get("hypervisor", False)}
    return [probe.describe(card).model_copy(update=place) for card in listed]


def enter(**scenario):
    """Put this process on the emulator, for good."""
    os.environ.update(environment(**scenario))
    ctypes.CDLL(str(_driver()), ctypes.RTLD_GLOBAL)
    sys.path.insert(0, str(HERE))
    for name in [name for name in sys.modules if name.partition(".")[0] == "cuda"]:
        del sys.modules[name]  # the real pathfinder, which the compilers' tests import
