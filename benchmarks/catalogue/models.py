"""GPUs of other models. They are made up: a reference run is rescaled to a model's rated values in models.toml.

The shares and rates are the lowest that are published for a healthy GPU of that model, or of its nearest relative:
- memory: GitHub RRZE-HPC/gpu-benches (gpu-stream), krrishnarraj/clpeak, ProjectPhysX/OpenCL-Benchmark and FluidX3D;
- matrix products: GitHub zzc0721/torch-performance-test-data, mag-/gpu_benchmark and stas00/ml-engineering;
- pinned copies: GitHub Azure/azurehpc-health-checks, router-gao/cuda-demo, and NVIDIA/nvbandwidth's issue 23.
A narrower link keeps the share of a wide one. Shared memory keeps the reference GPU's share.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd

from catalogue.cards import (
    FMA,
    POWER_LIMIT,
    PRODUCT,
    READ,
    TENSOR,
    TO_DEVICE,
    TO_HOST,
    Card,
    reference,
    scaled,
    with_facts,
)
from catalogue.case import Case, Healthy, Sick
from catalogue.runs import Fleet, Host
from gpuchar.gpu import peaks
from gpuchar.gpu.host_link import LANE_BITS
from gpuchar.gpu.models import model_named
from gpuchar.store.cells import Record
from gpuchar.store.figures import WORK_PER_CYCLE
from gpuchar.store.manifest import Device

CELLS = (
    "memory/copy/con/int4",
    "memory/write/con/int4",
    READ,
    FMA,
    PRODUCT,
    TENSOR,
    TO_DEVICE,
    TO_HOST,
)
REACHED = {"fma": 0.985, "tensor": 0.995, "gemm": 0.85}  # of the work per cycle that models.toml gives the chip
PINNED_SHARES = {3: 0.61, 4: 0.67, 5: 0.62}  # by PCIe generation
C2C_SHARE, C2C_LINK = 0.67, 44.712e9
MEMORY_CELLS = {
    "read": ("memory/*read/*", "hierarchy/bandwidth/*", "hierarchy/strides/*", "hierarchy/occupancy/*"),
    "write": ("memory/*write/*",),
    "copy": ("memory/*copy/*", "hierarchy/stream/*", "integrity/memory/*"),
}


def _fastest(pattern: str) -> float:
    """On the reference H100."""
    rows = reference("h100").only(pattern).figures
    return float(rows.loc[rows["better"] == "higher", "median"].max())


def with_host_link(card: Card, limit: float, share: float) -> Card:
    """Its fastest pinned copies get this share of the limit, and other transfers keep their proportion to them."""
    old_limit = LANE_BITS[5] * 2
    to_host, others = (share * limit / _fastest(cell) for cell in (TO_HOST, TO_DEVICE))
    return card.scaled("transfer/*", others, limit / old_limit).scaled("transfer/d2h/*", to_host / others)


def in_slot(card: Card, generation: int, width: int) -> Card:
    card = with_host_link(card, LANE_BITS[generation] * width / 8, PINNED_SHARES[generation])
    link = {"pcie_generation": generation, "pcie_width": width}
    return card.described(**link, pcie_width_at_start=width).reading(**link)


@dataclass(frozen=True)
class MadeUp:
    name: str
    architecture: str
    memory_shares: tuple[float, float, float]
    """Of read, write and copy."""
    product_tflops: float
    """In 16 bits."""
    lanes: int = 16
    c2c_links: int = 0
    held_at_mhz: float | None = None
    """The clock to which its power limit holds it in the compute and memory suites."""
    rated: dict[str, Any] = field(default_factory=dict)
    """Values that replace those of models.toml."""

    def _described(self, card: Card) -> Card:
        model = replace(model_named(self.name), **self.rated)
        memory_bytes, clock_hz = int(1e9 * (model.memory_gb or 0)), 1e6 * (model.boost_clock_mhz or 0)
        card = card.changed("memory/*", partial(with_facts, working_set_bytes=int(0.93 * memory_bytes)))
        limits = dict.fromkeys(("power_limit_w", "default_power_limit_w"), model.power_w)
        card = card.reading(clock_hz=clock_hz, power_w=None, **limits)
        return card.reading("compute/gemm/*", throttle_reasons=POWER_LIMIT).described(
            model=self.name,
            backend="hip" if self.architecture.startswith("gfx") else "cuda",
            architecture=self.architecture,
            multiprocessors=model.multiprocessors,
            clock_hz=clock_hz,
            memory_bytes=memory_bytes,
            free_bytes=memory_bytes,
            peak_bandwidth=1e9 * (model.memory_bandwidth_gb_s or 0),
            application_clock_hz=clock_hz,
            pcie_generation=model.pcie_generation,
            **limits,
        )

    def _with_memory(self, card: Card) -> Card:
        peak, old_peak = (one.device.peak_bandwidth or 0 for one in (card, reference("h100")))
        for (test, patterns), share in zip(MEMORY_CELLS.items(), self.memory_shares, strict=True):
            for pattern in patterns:
                card = card.scaled(pattern, share * peak / _fastest(f"memory/{test}/con/int4"), peak / old_peak)
        return card

    def _arithmetic(self, device: Device, point: str, record: Record) -> Record:
        """A product runs at the clock that its published rate implies, and so do the tensor cores."""
        _, test, _, number = point.split("/")
        peak = (peaks.fma_per_cycle if test == "fma" else peaks.matrix_per_cycle)(device, number)
        rates = model_named(self.name).work_per_cycle
        if not (per_cycle := REACHED[test] * rates.get((test, number), peak * (test != "tensor"))):
            return Record("skipped", "it has no such arithmetic") if test != "fma" else replace(record, limits={})
        top_hz, sms = device.clock_hz or 0, device.multiprocessors
        of_product = REACHED["gemm"] * max(rates.get(("gemm", name), 0) for name in ("fp16", "bf16"))
        loaded_hz = min(top_hz, 1e12 * self.product_tflops / sms / (of_product or math.inf)) or top_hz
        clock_hz = 1e6 * (self.held_at_mhz or 0) or (top_hz if test == "fma" else loaded_hz)
        values = {"rate": sms * per_cycle * clock_hz, WORK_PER_CYCLE: per_cycle, "clock": clock_hz}
        samples = {
            variant: [sample._replace(value=values[sample.metric]) for sample in taken if sample.metric in values]
            for variant, taken in record.samples.items()
        }
        limits = {"rate": sms * peak * top_hz, WORK_PER_CYCLE: peak} if peak else {}
        return replace(record, samples=samples, limits={(v, m): limits[m] for v in samples for m in limits})

    def _with_arithmetic(self, card: Card) -> Card:
        old, new = reference("h100").device, card.device
        clock = (new.clock_hz or 0) / (old.clock_hz or 1)
        size = clock * new.multiprocessors / old.multiprocessors
        records = dict(card.records)
        if self.architecture in ("sm_70", "sm_75") and PRODUCT in records:
            records["compute/gemm/all/fp16"] = records[PRODUCT]
        for point, record in records.items():
            if (test := point.split("/")[1]) in REACHED:
                records[point] = self._arithmetic(new, point, record)
            elif test in ("soak", "roofline", "shared"):
                records[point] = scaled(record, size, size, clock)
        card = replace(card, records=records)
        if self.held_at_mhz:
            card = card.reading("[cm]*", clock_hz=1e6 * self.held_at_mhz, throttle_reasons=POWER_LIMIT)
        return card

    def __call__(self, card: Card) -> Card:
        """From the reference H100."""
        card = self._with_arithmetic(self._with_memory(self._described(card)))
        if not self.c2c_links:
            return in_slot(card, card.device.pcie_generation or 5, self.lanes)
        # Such a GPU also reports a PCIe x1 link, which carries no data.
        card = with_host_link(card, limit := self.c2c_links * C2C_LINK, C2C_SHARE)
        card = card.reading(c2c_links=self.c2c_links, c2c_links_up=self.c2c_links, pcie_generation=4, pcie_width=1)
        return card.described(c2c_bandwidth=limit, pcie_generation=4, pcie_width=1)


GH200 = MadeUp("NVIDIA GH200 480GB", "sm_90", (0.90, 0.93, 0.79), 829, c2c_links=10)
GB200 = MadeUp("NVIDIA GB200", "sm_100", (0.83, 0.81, 0.71), 1822, c2c_links=5)
T4 = MadeUp("Tesla T4", "sm_75", (0.82, 0.75, 0.75), 24, lanes=8, held_at_mhz=585)
L40S = MadeUp("NVIDIA L40S", "sm_89", (0.98, 0.98, 0.90), 252, lanes=8)
H100_PCIE = MadeUp("NVIDIA H100 PCIe", "sm_90", (0.95, 0.99, 0.84), 458)
B200 = MadeUp("NVIDIA B200", "sm_100", (0.83, 0.81, 0.71), 1628)
A100 = MadeUp("NVIDIA A100-SXM4-80GB", "sm_80", (0.86, 0.93, 0.79), 228)
RTX_4090 = MadeUp("NVIDIA GeForce RTX 4090", "sm_89", (0.91, 0.88, 0.88), 159)
L4 = MadeUp("NVIDIA L4", "sm_89", (0.76, 0.76, 0.76), 52, held_at_mhz=975)
H20 = MadeUp("NVIDIA H20", "sm_90", (0.90, 0.93, 0.79), 142)
H800 = MadeUp("NVIDIA H800", "sm_90", (0.95, 0.98, 0.87), 650)
MI300X = MadeUp("AMD Instinct MI300X", "gfx942", (0.79, 0.91, 0.75), 668)
# An eighth of the H100's memory, and 16 of its SMs.
MIG_PART = {"multiprocessors": 16, "memory_gb": 10, "memory_bandwidth_gb_s": 3350 / 8}
MIG = MadeUp("NVIDIA H100 80GB HBM3 MIG 1g.10gb", "sm_90", (0.95, 0.98, 0.87), 703 * 16 / 132, rated=MIG_PART)
UNLISTED = MadeUp("A GPU that is not listed", "sm_86", (0.74, 0.74, 0.74), 100, rated=vars(model_named("NVIDIA A40")))
HEALTHY = {
    "a GH200": GH200,
    "a GB200": GB200,
    "a GB300": MadeUp("NVIDIA GB300", "sm_103", (0.82, 0.86, 0.71), 1628, c2c_links=5),
    "a T4 in an x8 slot, at its power limit": T4,
    "an L4 at its power limit": L4,
    "an H20": H20,
    "an H800": H800,
    "an L40S in an x8 slot": L40S,
    "a MIG instance": MIG,
    "an MI300X": MI300X,
    "a GPU that is not listed": UNLISTED,
}
MORE_HEALTHY = {
    "a V100": MadeUp("Tesla V100-SXM2-32GB", "sm_70", (0.90, 0.99, 0.88), 94),
    "an A100": A100,
    "an H100 PCIe": H100_PCIE,
    "a B200": B200,
    "an RTX 4090": RTX_4090,
    "an MI300A": MadeUp("AMD Instinct MI300A", "gfx942", (0.51, 0.58, 0.56), 668 * 228 / 304),
}


def _case(name: str, model: MadeUp, expected: Sick | Healthy, alter: Callable[[Card], Card], quick: bool) -> Case:
    whole = isinstance(expected, Healthy)
    return Case(name, lambda card: Host(alter(model(card))), expected, CELLS, whole, ("h100",), quick)


def _as_released(card: Card) -> Card:
    """Release 0.1.0 knew nothing of C2C, and stored the limit of the PCIe link."""
    card = card.scaled("transfer/*", 1, LANE_BITS[4] / 8 / (card.device.c2c_bandwidth or 1))
    return card.described(c2c_bandwidth=None).reading(c2c_links=None, c2c_links_up=None)


def _told_16_lanes(card: Card) -> Card:
    """A driver may give 16 lanes as the most for a GPU that is wired x8."""
    return card.described(pcie_width=16).scaled("transfer/*", 1, limit=2)


def _mig_nodes(listed_gpus: int, card: Card) -> Fleet:
    """CUDA shows a process one instance, whatever SLURM lists."""
    card, hosts = MIG(card), [f"node{number}" for number in range(4)]
    return Fleet(card, pd.concat(card.figures.assign(host=host) for host in hosts), dict.fromkeys(hosts, listed_gpus))


def _slowed(pattern: str, speed: float) -> Callable[[Card], Card]:
    return lambda card: card.scaled(pattern, speed)


def _as_an_h100s(card: Card) -> Card:
    """Older formats stored the limits of the architecture, and no work per cycle."""
    limits = reference("h100").records

    def older(point: str, record: Record) -> Record:
        samples = {name: [s for s in of if s.metric != WORK_PER_CYCLE] for name, of in record.samples.items()}
        return replace(record, samples=samples, limits=limits[point].limits)

    return replace(card, records=card.records | {p: older(p, r) for p, r in card.only("compute/*").records.items()})


def _arithmetic() -> Iterator[Case]:
    slow = Sick("slow_arithmetic")
    for name, model in {"an A100": A100, "an RTX 4090": RTX_4090, "a B200": B200, "an L4": L4, "an H20": H20}.items():
        for test, percent in (("fma", 15), ("tensor", 15), ("gemm", 30)):
            alter = _slowed(f"compute/{test}/*", (1 - percent / 100) / REACHED[test])
            yield _case(f"{name} whose {test} is {percent}% under its chip's", model, slow, alter, model is B200)
    for name, model in {"an H20": H20, "an H800": H800}.items():
        yield _case(f"{name}, as an older format stored it", model, Healthy(), _as_an_h100s, model is H20)

    def at_a_third(card: Card) -> Card:
        rates = _as_an_h100s(card).scaled("compute/gemm/*", 0.3 * 312 / A100.product_tflops)
        return rates.changed("compute/*", lambda record: replace(record, limits={}))

    yield _case("an A100 at 30% of its matrix peak, stored without cycles", A100, slow, at_a_third, True)
    lowered = partial(Card.clocked, share=0.45, reasons=POWER_LIMIT, pattern="compute/[gt]*")
    yield _case("an A100 that its power limit holds under its floor", A100, Sick("low_clock"), lowered, False)


def cases() -> Iterator[Case]:
    for name, model in (HEALTHY | MORE_HEALTHY).items():
        yield _case(name, model, Healthy(), lambda card: card, name in HEALTHY)
    yield _case("a GH200, as release 0.1.0 stored it", GH200, Healthy(), _as_released, False)
    yield _case("a GB200, as release 0.1.0 stored it", GB200, Healthy(), _as_released, False)
    yield _case("an L40S in an x8 slot, whose driver says x16", L40S, Healthy(), _told_16_lanes, False)
    yield _case("an AMD hot spot at 90 °C", MI300X, Healthy(), lambda card: card.reading(temperature_c=90), False)
    for listed in (8, 56):
        plant = partial(_mig_nodes, listed)
        yield Case(
            f"MIG nodes, where SLURM lists {listed} GPUs", plant, Healthy(), references=("h100",), quick=listed == 8
        )

    yield from _arithmetic()
    for name, model in {"a B200": B200, "a T4": T4, "an MI300X": MI300X, "a GPU that is not listed": UNLISTED}.items():
        slow_memory, slow_fma = _slowed("memory/*", 0.5), _slowed("compute/fma/*", 0.5)
        yield _case(f"{name} with its memory at half", model, Sick("low_bandwidth"), slow_memory, model is UNLISTED)
        yield _case(f"{name} with its FMA at half", model, Sick("slow_arithmetic"), slow_fma, False)
    yield _case(
        "a B200 with its matrix products at a tenth", B200, Sick("slow_arithmetic"), _slowed("*/gemm/*", 0.1), False
    )
    yield _case(
        "a MIG instance with its memory at a tenth", MIG, Sick("low_bandwidth"), _slowed("memory/*", 0.1), False
    )
    yield _case("a GH200 with its host link at half", GH200, Sick("slow_link"), _slowed("transfer/*", 0.5), True)
    yield _case(
        "a GH200 with 8 of 10 C2C links up", GH200, Sick("c2c_link"), lambda c: c.reading(c2c_links_up=8), False
    )
    yield _case("a T4 at x4", T4, Sick("pcie_link"), lambda c: c.reading(pcie_width=4).scaled("transfer/*", 0.5), False)
