"""Orders that spread evenly. The scattered one: visit i is element i × prime mod length."""

import math
from functools import cache

from gpuchar.errors import GpucharError
from gpuchar.suites.memory.settings import is_prime

BYTES_PER_VISIT = 128  # a launch touches one element for each 128 bytes of a chunk
GOLDEN = (math.sqrt(5) - 1) / 2
CANDIDATES = 512


def in_turn(chunk_count: int, round_index: int) -> list[int]:
    """Each round starts at another chunk. Or a clock that sinks in the course of a round, as under the power limit,
    would always slow the same ones."""
    first = int(round_index * GOLDEN % 1 * chunk_count)
    return [*range(first, chunk_count), *range(first)]


def _largest_quotient(numerator: int, denominator: int) -> int:
    largest = 0
    while numerator:
        largest = max(largest, denominator // numerator)
        numerator, denominator = denominator % numerator, numerator
    return largest


@cache
def choose_prime(length: int) -> int:
    """A prime near the golden section of the length, from arithmetic alone.

    Neighbours are then over a third of the region apart. A large quotient in the continued fraction of prime ÷ length
    would bring visits that are close in time back to the same cache line, so the smallest quotients win.
    """
    first = int(length * GOLDEN) | 1
    candidates = (n for n in range(first, min(length, first + 2 * CANDIDATES), 2) if math.gcd(n, length) == 1)
    return next(n for n in sorted(candidates, key=lambda n: _largest_quotient(n, length)) if is_prime(n))


def check_prime(prime: int, length: int) -> int:
    if length % prime == 0:
        raise GpucharError(
            f"memory.prime: {prime} divides a chunk's {length:,} elements, so some would never be visited;"
            " choose another prime, or none"
        )
    return prime
