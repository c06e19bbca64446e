"""The classic test patterns over a GPU's memory: the host's half of kernels/patterns.cu."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuchar.errors import Skip, WrongData
from gpuchar.gpu.amd import last_cache_bytes
from gpuchar.gpu.card import Command, Gpu, launch
from gpuchar.gpu.kernels import Module
from gpuchar.gpu.screens.screen import Array, bit_names
from gpuchar.gpu.words import ALL_BITS, Sum
from gpuchar.units import GIB, count

THREADS, QUAD_BYTES, TILE_BYTES = 256, 16, 16384
MODULUS, KEPT, MOST_COUNTED = 20, 64, 2**20
SLAB_BYTES = 8 * GIB  # one huge allocation can time the driver out
CACHE_TURNS = 4  # of the last cache, read to push all else out of it
FIXED, WALKING, OWN_ADDRESS, RANDOM, MODULO = range(5)
ACTIONS = WRITE, CHECK, CHECK_AND_INVERT, WRITE_AROUND = "WRITE", "CHECK", "CHECK_AND_INVERT", "WRITE_AROUND"
TRAFFIC = {WRITE: 1, CHECK: 1, CHECK_AND_INVERT: 2, WRITE_AROUND: 1 - 1 / MODULUS}
FIXED_WORDS = (0, 0x55555555, 0x33333333, 0x0F0F0F0F, 0x00FF00FF, 0x0000FFFF)
PATTERNS = Module("patterns.cu", (*(f"pattern_pass<{action}>" for action in ACTIONS), "move_quads"))

PATTERN = np.dtype([("displacement", "i8"), *((name, "u4") for name in ("kind", "key", "flip", "turn"))])
WRONG_QUAD = np.dtype([("index", "u8"), ("right", "u4", 4), ("found", "u4", 4)])
ERRORS = np.dtype([("quads", "u8"), ("first", "u8"), ("rose", "u4"), ("fell", "u4"), ("kept", WRONG_QUAD, KEPT)])


class Pattern(NamedTuple):
    kind: int
    key: int = 0
    flip: int = 0
    turn: int = 0

    @property
    def inverse(self) -> "Pattern":
        return self._replace(flip=self.flip ^ ALL_BITS)


class Pass(NamedTuple):
    commands: list[Command]
    moved_bytes: float
    checked_tiles: int = 0


def _other_address(kept: Array) -> tuple[int, int] | None:
    """The indices of a quad and of the other one whose own-address pattern it holds."""
    for index, _, found in kept:
        for low, high, check, inverse in (found.tolist(), (~found).tolist()):
            is_whole = (low * 0x9E3779B1 + high) & ALL_BITS == check and inverse == low ^ ALL_BITS
            if is_whole and (other := high << 32 | low) != index:
                return int(index), other
    return None


def _likely_cause(errors: Array, is_own_address: bool) -> tuple[str, str]:
    """A short name, and the evidence for it."""
    kept, bits = errors["kept"][: min(KEPT, int(errors["quads"]))], int(errors["rose"] | errors["fell"])
    if is_own_address and (pair := _other_address(kept)):
        here, there = (QUAD_BYTES * index for index in pair)
        return "an address fault", f"offset {here:,} holds the data of offset {there:,}"
    flipped = np.bitwise_or.reduce(kept["right"] ^ kept["found"])
    if len(set(kept["index"])) == 1 and np.bitwise_count(flipped).sum() == 1:  # several passes may have read it
        return "one cell", "only that bit is wrong"
    if bits.bit_count() == 1:
        return "one bit lane", f"{bit_names(bits)} of a word is wrong at several addresses, and no other bit is"
    return "no single cell, bit lane or address fault", f"the errors are in {count(bits.bit_count(), 'bit')} of a word"


class MemoryScreen:
    def __init__(self, gpu: Gpu, share: float, file: str | Path = PATTERNS.file) -> None:
        """Takes that share of the memory that is still free, in an even number of equal slabs."""
        self.gpu, self._kernels = gpu, gpu.load(PATTERNS._replace(file=file))
        self.errors_address, self._tiles = gpu.upload(np.zeros(1, ERRORS)), Sum(gpu)
        self.free_bytes = gpu.free_bytes()
        slabs = 2 * math.ceil(share * self.free_bytes / SLAB_BYTES / 2)
        self._slab_tiles = int(share * self.free_bytes) // max(slabs, 1) // TILE_BYTES
        if not self._slab_tiles:
            raise Skip("too little of the GPU's memory is free")
        self.slab_bytes = self._slab_tiles * TILE_BYTES
        self.slabs = [gpu.allocate(self.slab_bytes) for _ in range(slabs)]
        self.size_bytes = slabs * self.slab_bytes
        self._cache_tiles = min(
            self._slab_tiles, math.ceil(CACHE_TURNS * last_cache_bytes(gpu.device) / TILE_BYTES) or 1
        )

    def _launch(self, action: str, pattern: Pattern, slab: int, tiles: range, moved_by: int = 0) -> Command:
        start_bytes = min(tiles[0], tiles[-1]) * TILE_BYTES
        return launch(
            self._kernels[f"pattern_pass<{action}>"],
            len(tiles),
            THREADS,
            np.uint64(self.slabs[slab] + start_bytes),
            np.uint64((slab * self.slab_bytes + start_bytes) // QUAD_BYTES),
            np.uint32(tiles.step < 0),
            np.array([(-moved_by * self.slab_bytes // QUAD_BYTES, *pattern)], PATTERN),
            np.uint64(self.errors_address),
            self._tiles.address,
        )

    def _pass(self, action: str, pattern: Pattern, slabs: range | None = None, moved_by: int = 0) -> Pass:
        """In the order of `slabs`, which have the pattern of those `moved_by` before them."""
        slabs = slabs or range(len(self.slabs))
        tiles = range(self._slab_tiles)[:: slabs.step]
        commands = [self._launch(action, pattern, slab, tiles, moved_by) for slab in slabs]
        total = len(slabs) * len(tiles)
        return Pass(commands, TRAFFIC[action] * total * TILE_BYTES, total * (action in (CHECK, CHECK_AND_INVERT)))

    def _turn_round(self, pattern: Pattern, far_end: int) -> Pass:
        """A pass that begins where the last one ended would find its data in the cache. So read the far end first."""
        tiles = range(self._slab_tiles)[-self._cache_tiles :] if far_end else range(self._cache_tiles)
        return Pass([self._launch(CHECK, pattern, far_end, tiles)], len(tiles) * TILE_BYTES, len(tiles))

    def written_and_checked(self, pattern: Pattern) -> list[Pass]:
        return [self._pass(WRITE, pattern), self._pass(CHECK, pattern)]

    def inversions(self, pattern: Pattern) -> list[Pass]:
        last = len(self.slabs) - 1
        return [
            self._pass(WRITE, pattern),
            self._pass(CHECK_AND_INVERT, pattern),
            self._turn_round(pattern.inverse, 0),
            self._pass(CHECK_AND_INVERT, pattern.inverse, range(last, -1, -1)),
            self._turn_round(pattern, last),
            self._pass(CHECK, pattern),
        ]

    def block_move(self, key: int, is_upwards: bool) -> list[Pass]:
        """From one half of the memory to the other. The inverse follows, so that each bit arrives as 0 and as 1."""
        half, random = len(self.slabs) // 2, Pattern(RANDOM, key)
        sources, targets = (range(half), range(half, 2 * half))[:: 1 if is_upwards else -1]
        blocks = self.slab_bytes // QUAD_BYTES // THREADS
        moves = [
            launch(self._kernels["move_quads"], blocks, THREADS, *(np.uint64(self.slabs[slab]) for slab in pair))
            for pair in zip(targets, sources, strict=True)
        ]
        passes = []
        for pattern in (random, random.inverse):
            passes += [
                self._pass(WRITE, pattern, sources),
                Pass(moves, self.size_bytes),
                self._pass(CHECK, pattern, targets, targets[0] - sources[0]),
            ]
        return passes

    def modulo(self, key: int, turn: int) -> list[Pass]:
        pattern = Pattern(MODULO, key, turn=turn % MODULUS)
        return [self._pass(action, pattern) for action in (WRITE, WRITE_AROUND, CHECK)]

    def check(self, name: str, passes: Sequence[Pass]) -> None:
        """After these passes of the test of that name."""
        errors, card = self.gpu.download(self.errors_address, ERRORS, 1)[0], self.gpu.device.name
        tiles, planned = self._tiles.take(), sum(each.checked_tiles for each in passes)
        if errors["quads"]:
            self.gpu.fill(self.errors_address, 0, ERRORS.itemsize)
            raise self._diagnosis(name, errors)
        if tiles != planned:
            raise WrongData(f"the {name} test checked {tiles:,} of {planned:,} tiles of {card}'s memory", device=card)

    def _diagnosis(self, name: str, errors: Array) -> WrongData:
        quads, card = int(errors["quads"]), self.gpu.device.name
        index, right, found = np.sort(errors["kept"][: min(KEPT, quads)], order="index")[0]
        word = int(np.argmax(right != found))
        offset, was, now = QUAD_BYTES * int(index) + 4 * word, int(right[word]), int(found[word])
        rose, fell = now & ~was, was & ~now
        changes = [f"{bit_names(bits)} went from {a} to {b}" for bits, a, b in ((rose, 0, 1), (fell, 1, 0)) if bits]
        cause, evidence = _likely_cause(errors, name == "own address")
        total = "at least " * (quads >= MOST_COUNTED) + count(quads, "read")
        return WrongData(
            f"in the {name} test, the word at offset {offset:,} of {card}'s memory is {now:#010x} instead of"
            f" {was:#010x} ({' and '.join(changes)}); {total} of 16 bytes went wrong in all; this looks like {cause}:"
            f" {evidence}",
            offset,
            card,
            bits_risen=hex(rose),
            bits_fallen=hex(fell),
            looks_like=cause,
        )


class Test(NamedTuple):
    turns: int
    passes: Callable[[MemoryScreen, int, int], list[Pass]]
    """From the screen, the number of the turn and a random key. The first pass only writes."""


def _walking(flip: int) -> Test:
    return Test(32, lambda screen, turn, key: screen.written_and_checked(Pattern(WALKING, 0, flip, turn)))


# Own address comes first, because only it can tell an address fault.
TESTS = {
    "own address": Test(6, lambda s, turn, key: s.written_and_checked(Pattern(OWN_ADDRESS, flip=turn % 2 * ALL_BITS))),
    "walking ones": _walking(0),
    "walking zeros": _walking(ALL_BITS),
    "fixed inversions": Test(6, lambda s, turn, key: s.inversions(Pattern(FIXED, FIXED_WORDS[turn % 6]))),
    "random inversions": Test(6, lambda s, turn, key: s.inversions(Pattern(RANDOM, key))),
    "block moves": Test(6, lambda s, turn, key: s.block_move(key, turn % 2 == 0)),
    "modulo 20": Test(MODULUS, lambda s, turn, key: s.modulo(key, turn)),
}
BIT_FADE = Test(2, lambda s, turn, key: s.written_and_checked(Pattern(FIXED, turn % 2 * ALL_BITS)))
"""With a wait between its passes."""
