"""Which kernels there are, and how their blocks are laid over chunks: the host's half of memory.cu."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuchar.suites.memory.settings import SCATTERED, WIDTH_BYTES
from gpuchar.units import KIB, MIB

ELEMENT = {"int8": "u8", "int32": "u32", "uint64": "u64", "int4": "uint4"}
# Bytes in flight a thread that the search tries. The untuned pools take the last.
BYTES_IN_FLIGHT = {"read": (32, 128, 64), "write": (32, 64, 16), "copy": (16, 32, 64)}
MAX_UNROLL = {"read": 64, "write": 32, "copy": 32}
SCATTERED_BYTES_IN_FLIGHT, MAX_SCATTERED_UNROLL = 64, 16
# Each of these pays in one test only.
PREFETCH_BYTES = (0, MIB, 2 * MIB, 3 * MIB)  # a copy of bytes
SHARED_BYTES = (0, 32 * KIB)  # a write of bytes
FETCH_BYTES = (0, 32)  # a scattered read; on an H100, 32 makes a scattered copy 5% slower

TALLIES = 128
SPAN = np.dtype(
    [(name, "u8") for name in ("source", "target", "length", "visits", "prime", "ratio")]
    + [(name, "u4") for name in ("key", "chunk", "first_block", "blocks")]
)
LAUNCH = np.dtype(
    [("only", SPAN), ("table", "u8"), ("table_rows", "u4"), ("salt", "u4")]
    + [(name, "u8") for name in ("subset", "tallies", "prefetch_bytes")]
)
COUNTS = ("sum_read", "sum_expected", "tiles_checked", "wrong_elements")
TALLY = np.dtype([(name, "u4") for name in COUNTS] + [("first_wrong", "u8"), ("padding", "u8", 13)])
ROWS_PER_CHUNK = 8  # of a table over unequal chunks; CUDA allows a grid 65,535 rows
MAX_GRID_THREADS = 2**32 - 1  # along one axis, on HIP

Spans = NDArray[Any]


class Geometry(NamedTuple):
    threads: int
    unroll: int
    blocks: int | None = None
    """None gives every warp one tile, which beats any loop over tiles."""
    prefetch_bytes: int = 0
    """How far ahead the L2 is asked for the source."""
    shared_bytes: int = 0
    """Shared memory that a block holds and never uses, so that fewer blocks run at once."""
    fetch_bytes: int = 0
    """The most that the L2 fetches on a miss, if not as usual."""


def kernel_name(action: str, scattered: bool, unroll: int) -> str:
    return f"{action}_chunks<{str(scattered).lower()}, {unroll}>"


def unrolls(test: str, chunk_type: str) -> list[int]:
    if test in SCATTERED:
        deepest = min(MAX_SCATTERED_UNROLL, SCATTERED_BYTES_IN_FLIGHT // WIDTH_BYTES[chunk_type])
        return list(dict.fromkeys((1, deepest, 4)))
    return list(dict.fromkeys(min(MAX_UNROLL[test], size // WIDTH_BYTES[chunk_type]) for size in BYTES_IN_FLIGHT[test]))


def blocks_for(spans: Spans, geometry: Geometry) -> list[int]:
    """Each chunk's blocks, when it has a kernel to itself."""
    tile = geometry.threads * geometry.unroll
    most = min(MAX_GRID_THREADS // geometry.threads, 2**31 - 1)
    return [min(geometry.blocks or -(-int(visits) // tile), most) for visits in spans["visits"]]


def share_out(blocks: int, sizes: Sequence[int]) -> list[int]:
    """In proportion to size, at least one each."""
    exact = [blocks * size / sum(sizes) for size in sizes]
    shares = [max(1, math.floor(share)) for share in exact]
    while sum(shares) > max(blocks, len(sizes)):
        shares[shares.index(max(shares))] -= 1
    for i in sorted(range(len(sizes)), key=lambda i: shares[i] - exact[i])[: max(0, blocks - sum(shares))]:
        shares[i] += 1
    return shares


def spread(spans: Spans, geometry: Geometry) -> tuple[Spans, tuple[int, int]]:
    """The table and the grid of one kernel over all chunks. Each row of the grid works on one chunk."""
    shares = share_out(geometry.blocks, spans["visits"].tolist()) if geometry.blocks else blocks_for(spans, geometry)
    width = max(math.gcd(*shares), -(-sum(shares) // (ROWS_PER_CHUNK * len(shares))))
    rows = [(chunk, first) for chunk, share in enumerate(shares) for first in range(0, share, width)]
    table = spans[[chunk for chunk, _ in rows]]
    table["first_block"] = [first for _, first in rows]
    table["blocks"] = [shares[chunk] for chunk, _ in rows]
    # With fewer blocks than chunks, each block takes several chunks in turn.
    return table, (width, min(len(rows), geometry.blocks or len(rows)))
