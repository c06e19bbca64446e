"""The tensor cores at their peak: the host's half of kernels/tensor.cu."""

import math
from collections.abc import Sequence
from pathlib import Path

import ml_dtypes
import numpy as np
from numpy.random import Generator

from gpuchar.errors import Skip
from gpuchar.gpu.card import Gpu, cuda
from gpuchar.gpu.kernels import Module, matrix_module
from gpuchar.gpu.numbers import Numbers
from gpuchar.gpu.screens import TENSOR_TYPES
from gpuchar.gpu.screens.rounding import Rounding, verified_model
from gpuchar.gpu.screens.screen import Array, Screen
from gpuchar.store.manifest import ADA, AMPERE, HOPPER

THREADS, ROWS, ROW_BYTES = 256, 16, 128
COLUMNS = {"wgmma": 256, "mma.sync": 64, "MFMA": 128}
# How often a step adds the product up. The tensor cores wait while a step's sums are checked, which takes as long as
# two passes, so the peak needs many. The screen needs few: large sums round small products away, most of all in fp8.
PEAK_PASSES, SCREEN_PASSES, EXACT_PASSES, MODEL_PASSES = 1024, 8, 3, 2
LARGEST_EXACT = 2
FIRST_NVRTC_WITH_FP8_MMA = 12, 4
WITH_TCGEN05 = range(100, 120)
MFMA_TYPES = {"gfx90a": ("fp16", "bf16", "int8"), "gfx942": TENSOR_TYPES, "gfx950": ("fp16", "bf16", "fp8", "int8")}


def why_no_kernel(gpu: Gpu, number: str) -> str:
    """Empty if there is one."""
    device = gpu.device
    none = f"gpuchar has no {number} tensor kernel for {device.architecture}"
    if number in MFMA_TYPES.get(device.architecture or "", ()) or device.capability == HOPPER:
        return ""
    if device.capability < (ADA if number == "fp8" else AMPERE):
        return none
    if number == "fp8" and device.capability in WITH_TCGEN05:
        return f"{none}, where mma.sync runs fp8 as fp16"
    if number == "fp8" and cuda.nvrtc.getVersion() < FIRST_NVRTC_WITH_FP8_MMA:
        return "{} before CUDA {}.{}".format(none, *FIRST_NVRTC_WITH_FP8_MMA)
    return ""


def instruction_for(gpu: Gpu, number: str) -> str | None:
    if why_no_kernel(gpu, number):
        return None
    return "MFMA" if gpu.device.backend == "hip" else "wgmma" if gpu.device.capability == HOPPER else "mma.sync"


def has_faster_instruction(gpu: Gpu, instruction: str) -> bool:
    is_newer = gpu.device.capability == HOPPER or gpu.device.capability in WITH_TCGEN05
    return (instruction == "mma.sync" and is_newer) or gpu.device.architecture == "gfx950"


def module(number: str, instruction: str, file: str | Path = "tensor.cu") -> Module:
    return matrix_module(file, "tensor_screen", number, instruction, COLUMNS[instruction])


def tensor_modules(gpu: Gpu, numbers: Sequence[str] = TENSOR_TYPES) -> list[Module]:
    return [module(number, instruction) for number in numbers if (instruction := instruction_for(gpu, number))]


class TensorScreen(Screen):
    def __init__(self, gpu: Gpu, number: str, file: str | Path = "tensor.cu", instruction: str | None = None) -> None:
        if not (instruction := instruction or instruction_for(gpu, number)):
            raise Skip(why_no_kernel(gpu, number))
        self.instruction, self.numbers = instruction, Numbers(number, gpu.device.architecture)
        self._columns, self._depth = COLUMNS[instruction], ROW_BYTES // self.numbers.dtype.itemsize
        kernel = gpu.load(module(number, instruction, file))["tensor_screen"]
        super().__init__(gpu, f"{number} tensor", kernel, THREADS, 0, ROWS * self._columns // gpu.lanes)
        self._address = gpu.allocate((ROWS + self._columns) * ROW_BYTES)
        self.model = verified_model(gpu.device.architecture, number, instruction)
        self.operands: Array = np.empty(0)
        """The rows of A, and then the columns of B."""

    @property
    def operations_a_step(self) -> int:
        return 2 * self.results_a_step * self._depth * self._passes

    def _arguments(self) -> Sequence[object]:
        return np.uint64(self._address), np.uint32(self._passes)

    def _element(self, result: Array, lane: Array) -> tuple[Array, Array]:
        """The row and column of a lane's sum, as the vendors lay them out."""
        if self.instruction == "MFMA":
            return lane // 16 * 4 + result % 4, result // 4 * 16 + lane % 16
        return lane // 4 + result // 2 % 2 * 8, result // 4 * 8 + lane % 4 * 2 + result % 2

    def _describe(self, result: int, lane: int, inputs: Array) -> str:
        row, column = self._element(np.asarray(result), np.asarray(lane))
        a, b = (self.operands[place].tobytes().hex() for place in (row, ROWS + column))
        return f"{self._passes} times the dot product of the bytes {a} and {b}"

    def _use(self, operands: Array, passes: int) -> None:
        self.operands, self._passes = np.ascontiguousarray(operands), passes
        self.gpu.copy(self._address, self.operands.ctypes.data, self.operands.nbytes)

    def use_normal_inputs(self, random: Generator) -> None:
        """For the peak: they draw the power that a real product does."""
        self._use(self.numbers.normal(random, ROWS + self._columns, self._depth), PEAK_PASSES)

    def _exponents(self) -> Array:
        about = ml_dtypes.finfo(self.numbers.dtype)
        return np.arange(about.minexp - min(about.nmant, 10), about.maxexp)  # tf32 has 10 bits, as fp16 has

    def new_inputs(self, random: Generator, turn: int) -> None:
        """A goes through all exponents, turn by turn. B's are opposite to A's, so that the products in one sum are of
        about one size and none is rounded away."""
        shape = ROWS + self._columns, self._depth
        if self.numbers.is_whole:
            self._use(self.numbers.nearest(random.integers(-128, 128, shape)), SCREEN_PASSES)
            return
        about, exponents = ml_dtypes.finfo(self.numbers.dtype), self._exponents()
        of_a = exponents.take(np.arange(self._depth) + turn * self._depth, mode="wrap")
        of_sums = (random.uniform(-0.75, 0.75, (self._columns, 1)) * about.maxexp).astype(int)
        both = np.vstack([np.tile(of_a, (ROWS, 1)), (of_sums - of_a).clip(exponents[0], exponents[-1])])
        values = np.ldexp(random.uniform(1, 2, shape) * random.choice([-1, 1], shape), both)
        self._use(self.numbers.nearest(values), SCREEN_PASSES)

    def check_against_host(self, random: Generator) -> None:
        """On small whole numbers, whose sums are exact. Where it is known how the chip rounds, also on random numbers
        of every exponent."""
        self._check_whole_numbers(random)
        if self.model:
            for turn in range(math.ceil(len(self._exponents()) / self._depth)):
                self.new_inputs(random, turn)
                self._check_against_model(self.model)

    def _check_against_model(self, model: Rounding) -> None:
        self._passes = MODEL_PASSES
        inputs, results = self._agreed_trace()
        a, b = np.split(np.tile(self.operands, MODEL_PASSES), [ROWS])
        sums = model.multiply_add(a, b, np.zeros((ROWS, self._columns), np.float32))
        self._require_as_host(inputs, results, self._as_traced(sums, results))

    def _as_traced(self, sums: Array, results: Array) -> Array:
        """The bits of a matrix, in the shape of a trace's results."""
        return np.broadcast_to(sums[self._element(*np.indices(results.shape[1:]))].view("u4"), results.shape)

    def _check_whole_numbers(self, random: Generator) -> None:
        whole = random.integers(-LARGEST_EXACT, LARGEST_EXACT + 1, (ROWS + self._columns, self._depth))
        self._use(self.numbers.nearest(whole), EXACT_PASSES)
        inputs, results = self._agreed_trace()
        product = (EXACT_PASSES * whole[:ROWS] @ whole[ROWS:].T).astype("i4" if self.numbers.is_whole else "f4")
        expected = self._as_traced(product, results)
        is_same = results.astype("u4").view(product.dtype) == expected.view(product.dtype)  # zero may have either sign
        self._require_as_host(inputs, results, np.where(is_same, results, expected))


def tensor_screens(gpu: Gpu, file: str | Path = "tensor.cu") -> list[TensorScreen]:
    """Of the types that the GPU has."""
    return [TensorScreen(gpu, number, file) for number in TENSOR_TYPES if instruction_for(gpu, number)]
