"""The variants of the vendor library's matrix product."""

import math
import time
from collections.abc import Callable

from gpuchar.gpu import peaks
from gpuchar.gpu.kernels import Module
from gpuchar.gpu.numbers import Numbers
from gpuchar.suite import Bench, Cell, Skip, Trial
from gpuchar.suite.sustained import Load, Timing
from gpuchar.suites.compute import Compute, shapes, whole_product
from gpuchar.suites.compute.blas_lt import BlasLt, Shape, Unsupported
from gpuchar.suites.compute.normal_product import Matrices, NormalProduct, matrices_module
from gpuchar.suites.compute.shapes import Candidate

ALGORITHMS = 8
PROBE_SHARE = 4  # of the square's side
LONGEST_PRODUCT_S = 0.1  # or no burst would hold one. fp64 on a consumer GPU takes seconds
MEMORY_SHARE, ELEMENTS_A_SQUARE = 0.5, 8  # A, B and C of the largest shape take fewer squares than this
SMALLEST_SIZE = 64


class Products:
    """Those of one type, on normally distributed inputs."""

    def __init__(self, bench: Bench, number: str, size: int | None, searches: bool) -> None:
        self._bench, self.numbers = bench, Numbers(number, bench.device.architecture)
        lacking = Skip(f"the library has no {number} product for {bench.device.architecture}")
        try:
            library, sms = BlasLt(bench.gpu, self.numbers), bench.device.multiprocessors
        except Unsupported:
            raise lacking from None
        room = MEMORY_SHARE * bench.gpu.free_bytes() / ELEMENTS_A_SQUARE / max(2, self.numbers.dtype.itemsize)
        side = size or min(whole_product.DEFAULT_SIZE, 2 ** int(math.log2(room) / 2))
        self.matrices = Matrices(
            bench, library, self.numbers, shapes.grid(side, sms) if searches else [Shape(*[side] * 3)]
        )
        if not (probes := self.candidates(Shape(*[max(SMALLEST_SIZE, side // PROBE_SHARE)] * 3), 1)):
            raise lacking
        self.usual_rate = shapes.rate_of(bench, probes[0], 0, 0)
        while not size and side > SMALLEST_SIZE and 2 * side**3 / self.usual_rate > LONGEST_PRODUCT_S:
            side //= 2
        self.square, self.grid = Shape(side, side, side), shapes.grid(side, sms)

    def candidates(self, shape: Shape, most: int) -> list[Candidate]:
        return [Candidate(shape, multiply) for multiply in self.matrices.products(shape, most)]

    def best_algorithm(self, shape: Shape) -> Candidate:
        algorithms, rounds = self.candidates(shape, ALGORITHMS), shapes.ALGORITHM_ROUNDS
        best = shapes.fastest(self._bench, algorithms, rounds, self.usual_rate, shapes.ALGORITHM_HEAD_START)
        self.usual_rate = shapes.rate_of(self._bench, best, 0, 0)
        return best

    def best_shape(self) -> Candidate:
        favourites = [candidate for shape in self.grid for candidate in self.candidates(shape, 1)]
        return self.best_algorithm(shapes.fastest(self._bench, favourites, shapes.SHAPE_ROUNDS, self.usual_rate).shape)

    def timing(self, choose: Callable[[], Candidate]) -> Timing:
        facts: dict[str, object] = {}

        def open_load() -> tuple[Load, float]:
            start = time.monotonic()
            shape, multiply = choose()
            facts.update(shape=shape, search_s=round(time.monotonic() - start, 2))
            return NormalProduct(self.matrices, shape, multiply), shape.operations

        limits = peaks.dense_peaks(self._bench.device, self.numbers.name)
        return Timing(self._bench, open_load, self.numbers.rate_unit, limits, facts=facts)


def kernels(cell: Cell, bench: Bench) -> list[Module]:
    return [matrices_module(Numbers(cell.type, bench.device.architecture))]


def trials(cell: Cell, settings: Compute, bench: Bench) -> list[Trial]:
    products = Products(bench, cell.type, settings.matrix_size, cell.type in settings.search)
    timings = {"": products.timing(lambda: products.best_algorithm(products.square))}
    if cell.type in settings.search:
        timings["best shape "] = products.timing(products.best_shape)
    return [getattr(timing, load)(prefix) for prefix, timing in timings.items() for load in settings.loads(cell)]
