"""cuBLASLt and hipBLASLt through ctypes, for CuPy wraps neither. The numbers are those of their headers."""

import ctypes
from ctypes import byref, c_int, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuchar.errors import GpucharError, Skip
from gpuchar.gpu.card import Command, Gpu, Stream, driver, runtime
from gpuchar.gpu.numbers import Numbers
from gpuchar.units import MIB

DATA_TYPES = {"fp32": 0, "tf32": 0, "fp64": 1, "fp16": 2, "int8": 3, "int32": 10, "bf16": 14, "fp8": 28}
AMDS_FP8 = 1000
# As machine learning uses them. The other types give their own.
RESULT_TYPES = {"tf32": "fp32", "fp8": "bf16", "int8": "int32"}
SCALE_TYPES = {"fp64": ("fp64", "f8"), "int8": ("int32", "i4")}
WORKSPACE_BYTES = 32 * MIB
MOST_WORKSPACE, REDUCTIONS, IN_COMPUTE_TYPE = 1, 3, 2  # attributes of a preference, and a value of the second


class Vendor(NamedTuple):
    prefix: str
    compute_types: dict[str, int]
    transpose_a: int
    transposed: int
    algorithm_bytes: int
    """Of an entry in the list that the heuristic gives, which begins with the algorithm."""
    unsupported: tuple[int, ...]
    """The statuses of a type or shape that the GPU cannot do: invalid value, wrong architecture, not supported."""


CUDA = Vendor("cublasLt", {"fp32": 68, "fp64": 70, "int8": 72, "tf32": 77}, 3, 1, 96, (7, 8, 15))
HIP = Vendor("hipblasLt", {"fp32": 2, "fp64": 7, "int8": 9, "tf32": 6}, 0, 112, 56, (3, 8, 7))


class Shape(NamedTuple):
    """C is m × n, and each of its elements is a sum of k products."""

    m: int
    n: int
    k: int

    @property
    def operations(self) -> int:
        return 2 * self.m * self.n * self.k

    def __str__(self) -> str:
        return " × ".join(map(str, self))


class Unsupported(GpucharError):
    """The library refuses the GPU, a type or a shape."""


def _open_library() -> Any:
    try:
        if runtime.is_hip:
            return ctypes.CDLL(str(Path(driver.library_path).with_name("libhipblaslt.so")))
        return ctypes.CDLL(import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublasLt").abs_path)
    except (OSError, RuntimeError) as error:
        remedy = "install ROCm's hipBLASLt" if runtime.is_hip else 'python -m pip install "cuda-toolkit[cublas]"'
        raise Skip(f"{'hip' if runtime.is_hip else 'cu'}BLASLt is missing ({error}): {remedy}") from None


class BlasLt:
    """Products C = AᵀB of one type. Each column of A and B has its k numbers side by side, which fp8 and int8 need."""

    def __init__(self, gpu: Gpu, numbers: Numbers) -> None:
        gpu.use()
        self._owned = gpu.owned
        self._library, self._vendor = _open_library(), HIP if runtime.is_hip else CUDA
        self._input_type = AMDS_FP8 if numbers.has_own_fp8 else DATA_TYPES[numbers.name]
        self.result_type = RESULT_TYPES.get(numbers.name, numbers.name)
        scale_type, scale_dtype = SCALE_TYPES.get(numbers.name, ("fp32", "f4"))
        self._one_and_zero = np.array([1, 0], scale_dtype)
        self._workspace_bytes = min(WORKSPACE_BYTES, gpu.free_bytes() // 8)
        self._handle, self._workspace = self._create(""), c_void_p(gpu.allocate(self._workspace_bytes))
        compute_type = self._vendor.compute_types.get(numbers.name, self._vendor.compute_types["fp32"])
        self._operation = self._create("MatmulDesc", compute_type, DATA_TYPES[scale_type])
        self._set("MatmulDesc", self._operation, self._vendor.transpose_a, c_int32(self._vendor.transposed))
        self._preference = self._create("MatmulPreference")
        self._set("MatmulPreference", self._preference, MOST_WORKSPACE, c_uint64(self._workspace_bytes))
        if not runtime.is_hip:  # or parts of a sum could be rounded to the result's type
            self._set("MatmulPreference", self._preference, REDUCTIONS, c_uint32(IN_COMPUTE_TYPE))

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, self._vendor.prefix + name)(*arguments):
            kind = Unsupported if status in self._vendor.unsupported else GpucharError
            raise kind(f"{self._vendor.prefix}{name} failed with status {status}")

    def _create(self, kind: str, *arguments: object) -> c_void_p:
        self._call(f"{kind}Create", byref(made := c_void_p()), *arguments)
        self._owned.callback(self._call, f"{kind}Destroy", made)
        return made

    def _set(self, kind: str, target: c_void_p, attribute: int, value: Any) -> None:
        self._call(f"{kind}SetAttribute", target, attribute, byref(value), c_size_t(ctypes.sizeof(value)))

    def _layout(self, data_type: int, rows: int, columns: int) -> c_void_p:
        return self._create("MatrixLayout", data_type, c_uint64(rows), c_uint64(columns), c_int64(rows))

    def products(self, shape: Shape, a: int, b: int, c: int, most: int) -> list[Command]:
        """One for each algorithm that the library suggests, its favourite first. None if the GPU cannot do it."""
        found, size = c_int(), self._vendor.algorithm_bytes
        algorithms = (c_uint64 * (most * size // 8))()
        try:
            of_a, of_b = (self._layout(self._input_type, shape.k, columns) for columns in (shape.m, shape.n))
            of_c = self._layout(DATA_TYPES[self.result_type], shape.m, shape.n)
            problem = self._handle, self._operation, of_a, of_b, of_c, of_c
            self._call("MatmulAlgoGetHeuristic", *problem, self._preference, most, algorithms, byref(found))
        except Unsupported:
            return []
        one, zero = (c_void_p(self._one_and_zero[place:].ctypes.data) for place in (0, 1))

        def product(place: int) -> Command:
            def queue(stream: Stream) -> None:
                self._call(
                    *("Matmul", self._handle, self._operation, one, c_void_p(a), of_a, c_void_p(b), of_b),
                    *(zero, c_void_p(c), of_c, c_void_p(c), of_c, byref(algorithms, place * size)),
                    *(self._workspace, c_size_t(self._workspace_bytes), c_void_p(stream.ptr)),
                )

            return queue

        return [product(place) for place in range(found.value)]
