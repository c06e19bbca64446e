"""The theoretical peaks of arithmetic, from the chips in models.toml. Each is 0 if unknown."""

from gpuchar.gpu.models import chip_of_architecture, chip_rates, model_named
from gpuchar.store.figures import WORK_PER_CYCLE
from gpuchar.store.manifest import Device


def _highest(device: Device, number: str, *tables: str) -> float:
    rates = chip_rates(model_named(device.model).chip or chip_of_architecture(device.architecture))
    return max(rates.get((table, number), 0) for table in tables)


def fma_per_cycle(device: Device, number: str) -> float:
    """The operations of one SM's ordinary units, with a multiply-add as two."""
    return _highest(device, number, "fma", "fma_peak")


def matrix_per_cycle(device: Device, number: str) -> float:
    """The operations of one SM in a dense matrix product."""
    if number == "fp32":  # no chip's matrix units are faster in it
        return fma_per_cycle(device, number)
    return _highest(device, number, "tensor", "gemm", "matrix_peak")


def dense_peaks(device: Device, number: str) -> dict[str, float | None]:
    """Of a matrix product, by metric. The rate is at the GPU's highest clock."""
    per_cycle = matrix_per_cycle(device, number)
    return {"rate": per_cycle * device.multiprocessors * (device.clock_hz or 0), WORK_PER_CYCLE: per_cycle}
