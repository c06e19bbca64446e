"""What ROCm does not report about a GPU, by its architecture. The sizes are from AMD's GPU specifications."""

from gpuchar.store.manifest import Device
from gpuchar.units import MIB

# For each tick of the memory clock that ROCm reports: 1300 MHz for MI300X's 5.3 TB/s. A Radeon's depends on its memory.
TRANSFERS_A_CLOCK = {"gfx90": 2, "gfx94": 4, "gfx95": 4}
INFINITY_CACHE_BYTES = {"gfx94": 256 * MIB, "gfx95": 256 * MIB, "gfx1": 128 * MIB}  # the largest of each family
NO_CYCLE_COUNTER = "gfx11"


def _look_up(table: dict[str, int], architecture: str | None) -> int:
    return next((value for family, value in table.items() if (architecture or "").startswith(family)), 0)


def transfers_a_clock(architecture: str) -> int:
    """0 if unknown."""
    return _look_up(TRANSFERS_A_CLOCK, architecture)


def last_cache_bytes(device: Device) -> int:
    """Of any device; 0 if unknown. ROCm states the L2 alone, though an Infinity Cache may lie beyond it."""
    return max(device.cache_bytes or 0, _look_up(INFINITY_CACHE_BYTES, device.architecture))


def counts_cycles(device: Device) -> bool:
    """On RDNA 3, `clock64` has 20 bits, so it wraps within a millisecond."""
    return not (device.architecture or "").startswith(NO_CYCLE_COUNTER)
