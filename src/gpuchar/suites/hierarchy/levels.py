"""Reading the levels of memory from the latency curve."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

FLAT = 0.05  # the most that latency rises along a plateau
SHORTEST = 1.18  # the least ratio of a plateau's last size to its first
SLOWEST_HOST_CACHE_S = 70e-9
DISTINCT = 1.15  # the least ratio of one level's latency to the last one's


@dataclass(frozen=True)
class Level:
    first_bytes: float
    last_bytes: float
    latency: float
    capacity_bytes: float = math.nan
    """Where the curve is halfway up to the next level."""


def _plateaus(sizes: Sequence[float], latencies: Sequence[float]) -> list[range]:
    found: list[range] = []
    start = 0
    while start < len(sizes):
        end = start + 1
        while end < len(sizes) and abs(latencies[end] / latencies[start] - 1) <= FLAT:
            end += 1
        if sizes[end - 1] < SHORTEST * sizes[start]:
            start += 1
            continue
        if found and latencies[start] < DISTINCT * statistics.median(latencies[i] for i in found[-1]):
            start = found.pop().start  # the same level, drifting as pages miss the TLB
        found.append(range(start, end))
        start = end
    return found


def find_levels(sizes: Sequence[float], latencies: Sequence[float]) -> list[Level]:
    """Sizes ascend. The last level has no capacity: nothing was seen beyond it."""
    plateaus = _plateaus(sizes, latencies)
    heights = [statistics.median(latencies[i] for i in plateau) for plateau in plateaus]
    levels = []
    for plateau, height, next_height in zip(plateaus, heights, [*heights[1:], math.inf], strict=False):
        halfway, capacity = (height + next_height) / 2, math.nan
        for i in range(plateau[-1], len(sizes) - 1):
            if latencies[i] <= halfway < latencies[i + 1]:
                part = (halfway - latencies[i]) / (latencies[i + 1] - latencies[i])
                capacity = sizes[i] * (sizes[i + 1] / sizes[i]) ** part
                break
        levels.append(Level(sizes[plateau[0]], sizes[plateau[-1]], height, capacity))
    return levels


def name_levels(levels: Sequence[Level], last_cache_bytes: int | None, backend: str) -> list[str]:
    """An NVIDIA GPU has no L3: two plateaus within its L2 are the half next to the SM and the half across the chip."""
    reaches_memory = bool(levels) and levels[-1].last_bytes >= 2 * (last_cache_bytes or 0)
    caches = len(levels) - reaches_memory
    names = ["L1", "near L2", "far L2"] if backend == "cuda" and caches == 3 else [f"L{i + 1}" for i in range(caches)]
    return names + ["DRAM"] * reaches_memory


def host_levels(levels: Sequence[Level], last_cache_bytes: int | None) -> dict[str, Level]:
    """Latencies are in seconds. A virtual machine states the whole L3, of which its neighbours leave it a part, and
    misses of the TLB add plateaus to memory's. So memory is the first plateau too slow or large for a cache."""
    named: dict[str, Level] = {}
    for number, level in enumerate(levels, 1):
        if level.latency > SLOWEST_HOST_CACHE_S or level.last_bytes >= 2 * (last_cache_bytes or math.inf):
            return named | {"DRAM": replace(level, capacity_bytes=math.nan)}
        if number <= 3:
            named[f"L{number}"] = level
    return named
