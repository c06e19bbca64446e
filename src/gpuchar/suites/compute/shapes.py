"""The search for the shape, and the library's algorithm, at which a matrix product is fastest."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

from gpuchar.gpu.card import Command
from gpuchar.suite import Bench
from gpuchar.suites.compute.blas_lt import Shape

ALIGNMENT = 16  # fp8 and int8 need it of each side
# Each round times the best so many of the last one, for so many seconds each. A short time shows how well a shape fills
# the SMs, and only a longer one what it gives under the power limit. For bf16 on an H200, the choice reached 99.2% of
# the best shape's rate (`benchmarks/tensor_targets.py grid`).
SHAPE_ROUNDS = ((None, 0.012), (16, 0.05), (5, 0.4))
ALGORITHM_ROUNDS = ((None, 0.01), (3, 0.06))
TURNS = 2  # forwards and then backwards, so that a drift of the clock favours none
MOST_SEARCH_S = 4.4
# A short timing cannot tell how much power an algorithm draws: on an H100, two winners of it were 5% apart when
# sustained. So the library's first suggestion stays, unless another is clearly faster.
ALGORITHM_HEAD_START = 1.1


class Candidate(NamedTuple):
    shape: Shape
    multiply: Command


def grid(size: int, multiprocessors: int) -> list[Shape]:
    """Around the square. Some have rows in proportion to the SMs, so that the last wave of tiles is full."""

    def scaled(*factors: float) -> list[int]:
        return sorted({max(1, round(size * factor / ALIGNMENT)) * ALIGNMENT for factor in factors})

    waves = multiprocessors / 2 ** round(math.log2(multiprocessors))
    sides, depths = (1 / 4, 1 / 2, 1), (1 / 2, 1, 3 / 2, 2)
    return [Shape(m, n, k) for k in scaled(*depths) for m in scaled(*sides, waves / 2, waves) for n in scaled(*sides)]


def rate_of(bench: Bench, candidate: Candidate, seconds: float, usual_rate: float) -> float:
    """Over about so many seconds. An untimed product comes first, which hides the loading and the queueing."""
    repeats, multiply = max(1, round(seconds * usual_rate / candidate.shape.operations)), candidate.multiply
    _, elapsed_s = bench.stopwatch.one_by_one([[multiply], [multiply] * repeats])
    return repeats * candidate.shape.operations / elapsed_s


def fastest(
    bench: Bench,
    candidates: Sequence[Candidate],
    rounds: Sequence[tuple[int | None, float]],
    usual_rate: float,
    head_start: float = 1,
) -> Candidate:
    """The first candidate's rate counts `head_start` times. When time runs out, the result is the best so far."""
    deadline, ranked = time.monotonic() + MOST_SEARCH_S, list(candidates)
    for most, seconds in rounds:
        ranked = ranked[:most]
        rates: dict[int, list[float]] = {}
        for turn in range(TURNS if most else 1):
            for place in range(len(ranked))[:: -1 if turn % 2 else 1]:
                if len(ranked) > 1 and time.monotonic() < deadline:
                    rate = rate_of(bench, ranked[place], seconds / (TURNS if most else 1), usual_rate)
                    rates.setdefault(place, []).append(rate * (head_start if ranked[place] is candidates[0] else 1))
        means = {place: sum(found) / len(found) for place, found in rates.items()}
        ranked = [ranked[place] for place in sorted(range(len(ranked)), key=lambda place: -means.get(place, 0))]
    return ranked[0]
