"""Filling and checking buffers on a GPU: the host's half of kernels/words.cu and of the checks in common.cuh."""

from typing import NamedTuple

import numpy as np

from gpuchar.errors import WrongData
from gpuchar.gpu.card import Command, Gpu, launch
from gpuchar.gpu.kernels import Module

THREADS, BLOCKS_PER_SM = 256, 8
SUM_SLOTS, SLOT_WORDS = 128, 16
ALL_BITS = 2**32 - 1
WORDS = Module("words.cu", ("fill_words", "check_words"))


def full_grid_blocks(gpu: Gpu) -> int:
    """For kernels that loop over a buffer of any size."""
    return gpu.device.multiprocessors * BLOCKS_PER_SM


class Mismatches:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._address = gpu, gpu.allocate(24)

    def cleared(self) -> np.uint64:
        """The address for one checking launch's result. After it, `conclude`."""
        self._gpu.fill(self._address, 0, 24)
        return np.uint64(self._address)

    def conclude(self, what: str, count: int, element_bytes: int) -> None:
        checked, wrong, first = self._gpu.download(self._address, np.uint64, 3).tolist()
        if wrong:
            offset = (~first % 2**64) * element_bytes
            where = f"the {element_bytes} bytes at offset {offset:,} of {what}"
            raise WrongData(f"{where} are wrong; {wrong:,} wrong in all", offset, self._gpu.device.name)
        if checked != count:
            raise RuntimeError(f"the check of {what} covered {checked:,} of {count:,} elements")


class Sum:
    """The total that kernels build with `add_to_sum`."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.address = np.uint64(gpu.allocate(8 * SUM_SLOTS * SLOT_WORDS))
        self.take()

    def take(self) -> int:
        """The total modulo 2⁶⁴, which then starts again from zero."""
        total = int(self._gpu.download(int(self.address), np.uint64, SUM_SLOTS * SLOT_WORDS).sum())
        self._gpu.fill(int(self.address), 0, 8 * SUM_SLOTS * SLOT_WORDS)
        return total

    def require(self, what: str, expected: int) -> None:
        if (found := self.take()) != expected % 2**64:
            raise WrongData(f"{what} gave the checksum {found:#x}, not {expected % 2**64:#x}")


class Pattern(NamedTuple):
    key: int
    keep: int = ALL_BITS
    flip: int = 0


class Words:
    """For any memory that the GPU can address."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self._mismatches = gpu, Mismatches(gpu)
        self._kernels = gpu.load(WORDS)

    def _launch(self, name: str, address: int, size_bytes: int, pattern: Pattern, *more: object) -> Command:
        arguments = np.uint64(address), np.uint64(size_bytes // 4), *map(np.uint32, pattern), *more
        return launch(self._kernels[name], full_grid_blocks(self.gpu), THREADS, *arguments)

    def filling(self, address: int, size_bytes: int, pattern: Pattern) -> Command:
        return self._launch("fill_words", address, size_bytes, pattern)

    def fill(self, address: int, size_bytes: int, pattern: Pattern) -> None:
        self.gpu.run(self.filling(address, size_bytes, pattern))

    def checking(self, address: int, size_bytes: int, pattern: Pattern) -> Command:
        """Run it once, then `conclude`."""
        return self._launch("check_words", address, size_bytes, pattern, self._mismatches.cleared())

    def conclude(self, what: str, size_bytes: int) -> None:
        self._mismatches.conclude(what, size_bytes // 4, 4)

    def check(self, what: str, address: int, size_bytes: int, pattern: Pattern) -> None:
        self.gpu.run(self.checking(address, size_bytes, pattern))
        self.conclude(what, size_bytes)
