"""Creating a GPU's context while Python is still importing CuPy."""

import ctypes
import threading
from functools import cache
from uuid import UUID


def _create_context(uuid: str) -> None:
    """The primary context, which CuPy then finds. A failure is left for CuPy to meet and to name."""
    cuda, count, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_void_p()
    raw = ctypes.create_string_buffer(16)
    if not (cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count))):
        for index in range(count.value):
            if not cuda.cuDeviceGetUuid_v2(raw, index) and f"GPU-{UUID(bytes=raw.raw)}" == uuid:
                cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), index)


@cache
def start_context(uuid: str) -> None:
    threading.Thread(target=_create_context, args=(uuid,), daemon=True).start()
