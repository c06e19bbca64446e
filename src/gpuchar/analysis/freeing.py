"""Giving memory back to the system. After work on a large fleet, the allocators keep up to a gigabyte that is free."""

import ctypes
import gc

import pyarrow as pa


def release_free_memory() -> None:
    gc.collect()
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # only glibc has it
        trim(0)
