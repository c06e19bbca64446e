"""A route is two buffers, and a way to move bytes from one to the other and to check them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpuchar.gpu import host
from gpuchar.gpu.card import Command, Gpu, copying, launch
from gpuchar.gpu.kernels import Module
from gpuchar.gpu.words import ALL_BITS, Pattern, Words
from gpuchar.suites.transfer import FOLDER

KERNEL_THREADS = 512  # one such block an SM leaves room for the other direction's
KERNELS = {4: "copy_over_link<u32>", 16: "copy_over_link<uint4>"}
COPIES = Module(FOLDER / "transfer.cu", tuple(KERNELS.values()))


@dataclass(frozen=True)
class End:
    """A buffer, which a GPU fills and checks."""

    name: str
    words: Words
    address: int
    on_host: bool = False
    staging: int | None = None
    """Device memory through which pageable memory is reached."""

    @classmethod
    def allocate(cls, memory: str, words: Words, size_bytes: int) -> Self:
        gpu = words.gpu
        if memory == "device":
            return cls(f"{gpu.device.name}'s buffer", words, gpu.allocate(size_bytes))
        if memory == "pageable":
            return cls("the host's buffer", words, host.allocate(size_bytes), True, gpu.allocate(size_bytes))
        return cls("the host's buffer", words, gpu.allocate_pinned(size_bytes).ctypes.data, True)

    def fill(self, size_bytes: int, pattern: Pattern) -> None:
        self.words.fill(self.staging or self.address, size_bytes, pattern)
        if self.staging:
            self.words.gpu.copy(self.address, self.staging, size_bytes)

    def check(self, size_bytes: int, pattern: Pattern) -> None:
        if self.staging:
            self.words.gpu.copy(self.staging, self.address, size_bytes)
        self.words.check(f"{self.name} after a transfer", self.staging or self.address, size_bytes, pattern)


class Route:
    def __init__(self, source: End, target: End, size_bytes: int, key: int, by_kernel_on: Gpu | None = None) -> None:
        self.source, self.target, self._pattern, self._gpu = source, target, Pattern(key), by_kernel_on
        self._kernels = by_kernel_on.load(COPIES) if by_kernel_on else {}
        if source.on_host:
            source.fill(size_bytes, self._pattern)

    def prepare(self, size_bytes: int) -> None:
        """Only the end on a GPU is written, which is quick. A new pattern in the source makes the target's old bytes
        its poison."""
        if self.source.on_host:
            self.target.fill(size_bytes, self._pattern._replace(flip=ALL_BITS))
        else:
            self._pattern = Pattern((self._pattern.key + 1) % 2**32)
            self.source.fill(size_bytes, self._pattern)

    def moving(self, size_bytes: int) -> Command:
        if not self._gpu:
            return copying(self.target.address, self.source.address, size_bytes)
        width = 4 if size_bytes % 16 else 16
        count = size_bytes // width
        blocks = min(self._gpu.device.multiprocessors, -(-count // KERNEL_THREADS))
        arguments = map(np.uint64, (self.target.address, self.source.address, count))
        return launch(self._kernels[KERNELS[width]], blocks, KERNEL_THREADS, *arguments)

    def check(self, size_bytes: int) -> None:
        self.target.check(size_bytes, self._pattern)
