"""Choosing the fastest of several geometries on the device, once."""

import hashlib
import json
import statistics
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from gpuchar.paths import cache_dir
from gpuchar.store.atomic import write_atomically
from gpuchar.store.manifest import Device

T = TypeVar("T")
FIRST_ROUNDS, FINALISTS, FINAL_ROUNDS = 3, 3, 9
DISTURBANCE = 1.03  # a time that is so much longer than the same work can take shows that something else ran


def _timed(candidates: Sequence[T], seconds: Callable[[T], float], rounds: int) -> list[tuple[T, Sequence[float]]]:
    """Each with its times, the fastest first. Interleaved, so that a drift of the clocks favours none."""
    times = zip(*([seconds(candidate) for candidate in candidates] for _ in range(rounds)), strict=True)
    return sorted(zip(candidates, times, strict=True), key=lambda timed: statistics.median(timed[1]))


def fastest(device: Device, problem: object, candidates: Sequence[T], seconds: Callable[[T], float]) -> T:
    """Cached for this GPU, its driver, the candidates and `problem`, which names all else that matters.

    A choice is not kept if a disturbance during the search may have hidden a better one. A disturbance that lasted for
    the whole search shows later, when the choice runs faster than it did then. It is then searched again.
    """
    if len(candidates) == 1:
        return candidates[0]
    key = hashlib.sha256(repr((device.uuid, device.driver, device.runtime, problem, candidates)).encode()).hexdigest()
    path = cache_dir() / "tuning" / f"{key[:32]}.json"
    with suppress(OSError, ValueError, IndexError, TypeError):
        place, tuned_s = json.loads(path.read_text())
        if min(seconds(candidates[place]) for _ in range(FIRST_ROUNDS)) * DISTURBANCE >= tuned_s:
            return candidates[int(place)]
        path.unlink()
    first = _timed(candidates, seconds, FIRST_ROUNDS)
    final = _timed([candidate for candidate, _ in first[:FINALISTS]], seconds, FINAL_ROUNDS)
    best, best_s = final[0][0], statistics.median(final[0][1])
    if all(min(times) * DISTURBANCE >= statistics.median(times) for _, times in (*first, *final)):
        write_atomically(path, json.dumps([candidates.index(best), best_s]))
    return best
