"""The part of CuPy that gpuchar uses."""

import ctypes
import json
import re
from pathlib import Path

import numpy as np
import scenario
from build_cache import build

from gpuchar.errors import Skip

from . import cuda

__all__ = ["RawModule", "cuda"]
MAX_PARAMETERS = 32


class Function:
    def __init__(self, name, entry):
        self.name, self.kernel, self.num_regs = name, self, 8
        self.max_dynamic_shared_size_bytes = 2**16 if cuda.runtime.is_hip else 48 * 2**10
        self.ptr = ctypes.cast(entry, ctypes.c_void_p).value
        sizes = (ctypes.c_size_t * MAX_PARAMETERS)()
        entry(None, None, sizes)
        self._sizes = [size for size in sizes if size]

    def __call__(self, grid, block, arguments, stream=None, shared_mem=0):
        values = [np.array(argument) for argument in arguments]
        assert [value.nbytes for value in values] == self._sizes, f"{self.name} takes {self._sizes} bytes"
        assert shared_mem <= self.max_dynamic_shared_size_bytes
        if self.name == "gate" and stream is not None:
            return  # work runs at once, so nothing could open it
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        shape = *(*grid, 1, 1)[:3], *block, 1, 1, shared_mem
        cuda.runtime.call("cuLaunchKernel", self.ptr, *shape, stream.ptr if stream else 0, pointers, 0)


class RawModule:
    def __init__(self, code=None, options=(), name_expressions=(), path=None):
        if path:
            cubin, _ = Path(path).read_text().split("\0")
            code, options = json.loads(cubin).values()
            name_expressions = re.findall(r'extern "C" __global__ void (?:__launch_bounds__\(.*?\) )?(\w+)', code)
        assert f"-DLANES={scenario.get('warp_size')}" in options
        assert path or "-DINSTRUCTION=WGMMA" not in options  # CuPy's own target lacks it
        if '"timing.cuh"' in code and not cuda.runtime.is_hip:  # as an AMD GPU, it runs their portable part
            raise Skip("the emulator cannot run the PTX of the suite chip")
        self._names = list(name_expressions)
        entries = "".join(
            f'extern "C" void entry{i}(const unsigned* s, void** a, size_t* z) {{ shim::launch(&{name}, s, a, z); }}\n'
            for i, name in enumerate(self._names)
        )
        defines, code = [option for option in options if option.startswith("-D")], code.replace('extern "C" ', "")
        self._library = ctypes.CDLL(str(build(f'#include "shim.h"\n{code}\n{entries}', "kernels.so", *defines)))

    def get_function(self, name):
        return Function(name, getattr(self._library, f"entry{self._names.index(name)}"))
