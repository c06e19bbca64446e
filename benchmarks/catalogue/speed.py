"""GPUs that are slow in one kind of figure: alone, among seven healthy siblings, and against a baseline."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from synthetic_fleet import FIGURES, healthy_fleet, with_resampled_intervals

from catalogue.cards import FMA, POWER_LIMIT, PRODUCT, READ, TENSOR, TO_DEVICE, TO_HOST, Card, scaled
from catalogue.case import Case, Healthy, Sick
from catalogue.runs import Figures, Fleet, Host
from gpuchar.analysis import metrics
from gpuchar.store.cells import Record
from gpuchar.suite.results import axis
from gpuchar.units import parse_size

SICK_SIBLING, SEED = "gpu3", 1


@dataclass(frozen=True)
class Kind:
    """A kind of figure, and the code that names it when a lone GPU is slow in it."""

    code: str
    cells: tuple[str, ...]
    sizes: tuple[str, str] | None = None
    """The part of a sweep."""

    def slowed(self, card: Card, percent: float) -> pd.DataFrame:
        """The GPU's figures, where this kind's rates are so much lower, and its times so much longer."""
        rows = card.figures.copy()
        points = rows["suite"].str.cat(rows[["test", "mode", "type"]], sep="/")
        chosen = points.isin(list(card.only(*self.cells).records)) & rows["better"].isin(["higher", "lower"])
        if self.sizes:
            chosen &= axis(rows, "size_bytes").astype(float).between(*map(parse_size, self.sizes))
        factors = np.where(rows["better"] == "higher", 1 - percent / 100, 1 + percent / 100)
        rows.loc[chosen, FIGURES] = rows.loc[chosen, FIGURES].mul(factors[chosen], axis=0)
        return rows


# Where the reference GPUs' latency steps up.
LEVELS = {"L1": ("1KiB", "215KiB"), "L2": ("300KiB", "24MiB")}
BANDWIDTH, LATENCY = ("hierarchy/bandwidth/*",), ("hierarchy/latency/*",)
KINDS = {
    **{test: Kind("low_bandwidth", (f"memory/{test}/*",)) for test in ("read", "write", "copy")},
    "FMA": Kind("slow_arithmetic", ("compute/fma/*",)),
    "tensor cores": Kind("slow_arithmetic", ("compute/tensor/*",)),
    "bf16 matrix product": Kind("slow_arithmetic", (PRODUCT,)),
    **{f"{level} bandwidth": Kind("slow_cache", BANDWIDTH, sizes) for level, sizes in LEVELS.items()},
    **{f"{level} latency": Kind("slow_cache", LATENCY, sizes) for level, sizes in LEVELS.items()},
    "DRAM latency": Kind("high_latency", LATENCY, ("56MiB", "64GiB")),
    "pinned copies": Kind("slow_link", (TO_DEVICE, TO_HOST)),
}
PER_CYCLE = {
    "fma": ("fp32", "fp64", "fp16", "int32"),
    "tensor": ("bf16", "tf32", "fp8", "int8"),
    "gemm": ("bf16", "fp64", "fp32", "tf32", "fp8"),
}
MEMORY = Kind("low_bandwidth", ("memory/*",))


def among_healthy(card: Card, cards: int, rows: pd.DataFrame, host: str = "node0001") -> pd.DataFrame:
    """So many copies of the GPU, which differ as synthetic_fleet.py says. One of them has `rows` instead."""
    varies = metrics.can_be_judged(card.figures) | (card.figures["metric"] == "clock")
    fleet = healthy_fleet(with_resampled_intervals(card.figures[varies], card.samples), cards, SEED)
    fleet[FIGURES] = fleet[FIGURES].div(fleet["share"].clip(lower=1).fillna(1), axis=0)  # chance must not beat a limit
    rest = card.figures[~varies]
    others = fleet[["host", "device"]].drop_duplicates().merge(rest.drop(columns=["host", "device"]), how="cross")
    fleet = pd.concat([fleet, others])
    fleet = fleet[(fleet["host"] != host) | (fleet["device"] != SICK_SIBLING)]
    return pd.concat([fleet, rows.assign(host=host, device=SICK_SIBLING)]).sort_values(["host", "device"])


def alone(kind: Kind, percent: float, card: Card) -> Figures:
    return Figures(card, kind.slowed(card, percent))


def among_siblings(kind: Kind, percent: float, card: Card) -> Figures:
    return Figures(card, among_healthy(card, 8, kind.slowed(card, percent)))


def against_baseline(kind: Kind, percent: float, card: Card) -> Figures:
    return Figures(card, kind.slowed(card, percent), Figures(card, card.figures))


def in_a_fleet(kind: Kind, percent: float, card: Card) -> Fleet:
    return Fleet(card, among_healthy(card, 32, kind.slowed(card, percent), "node0002"))


Setting = Callable[[Kind, float, Card], Figures | Fleet]
SETTINGS: dict[Setting, tuple[str, str]] = {
    alone: ("alone", "gpu0"),
    among_siblings: ("among siblings", SICK_SIBLING),
    against_baseline: ("against a baseline", "gpu0"),
    in_a_fleet: ("in a fleet", f"node0002/{SICK_SIBLING}"),
}


def slow(name: str, kind: Kind, percent: float, setting: Setting = alone, quick: bool = True) -> Case:
    """Beside other GPUs, the finding may also be that the GPU is slower than they are."""
    where, card = SETTINGS[setting]
    expected = Sick(kind.code if setting is alone else f"{kind.code}|slow_card", (card,))
    plant = partial(setting, kind, percent)
    return Case(
        f"{name} {percent:g}% slow, {where}", plant, expected, kind.cells, setting is not in_a_fleet, quick=quick
    )


def _every_rate(card: Card) -> Figures:
    rows = card.figures.copy()
    rows.loc[rows["unit"].str.endswith("/s"), FIGURES] *= 0.65
    return Figures(card, rows)


def _at_share_of_link(cell: str, share: float, card: Card, is_virtual: bool = True) -> Figures:
    card = card.described(in_virtual_machine=is_virtual)
    return alone(Kind("slow_link", (cell,)), 100 * (1 - share / card.only(cell).figures["share"].max()), card)


def _host_links() -> Iterator[Case]:
    sick, noted = Sick("slow_link"), Healthy("slow_link", "PCIe 4 x16")
    for way, cell in {"to the device": TO_DEVICE, "to the host": TO_HOST}.items():
        plant, name = partial(_at_share_of_link, cell), f"pinned copies {way} at"
        yield Case(f"{name} 49% of the link", partial(plant, 0.49, is_virtual=False), sick, (cell,), whole=True)
        yield Case(f"{name} 39% of the link, in a virtual machine", partial(plant, 0.39), noted, (cell,), whole=True)
        yield Case(f"{name} 16% of the link, in a virtual machine", partial(plant, 0.16), sick, (cell,), whole=True)
    yield slow("pinned copies", KINDS["pinned copies"], 50, among_siblings)


def _at_clock(share: float, reasons: int, pattern: str, card: Card) -> Host:
    """At a share of the clock that it ran at, and so of the rate. Its power is not read."""

    def without_power(record: Record) -> Record:
        kept = {name: [sample for sample in of if sample.unit != "W"] for name, of in record.samples.items()}
        return replace(record, samples=kept)

    card = card.changed(pattern, lambda record: without_power(scaled(record, share, clock=share)))
    return Host(card.reading(pattern, throttle_reasons=reasons, clock_hz=None))


def _clocks() -> Iterator[Case]:
    low, cells = Sick("low_clock"), (FMA, PRODUCT, TENSOR)

    def beside_others(card: Card) -> Host:
        return Host(card, card, card, *_at_clock(0.9, POWER_LIMIT, "compute/*", card).cards)

    held = partial(_at_clock, 0.9, POWER_LIMIT, "compute/*")
    yield Case("rates and clocks 10% low, at the power limit", held, Healthy(), cells, whole=True)
    yield Case("rates and clocks 10% low at the power limit, beside three others", beside_others, Healthy(), cells)
    yield Case("multiply-adds at a clock 4% low, with no reason", partial(_at_clock, 0.96, 0, FMA), low, cells)
    yield Case("products at their usual clock, with no reason", partial(_at_clock, 1, 0, PRODUCT), low, cells)
    yield Case(
        "products at about 900 MHz, at the power limit", partial(_at_clock, 0.66, POWER_LIMIT, PRODUCT), low, cells
    )


def _slow_at_times(first: int, card: Card) -> Host:
    def every_other(record: Record) -> Record:
        wholes = [sample for sample in record.samples["tuned"] if sample.part is None][:1] * 7
        parts = [sample for sample in record.samples["tuned"] if sample.part is not None]
        slowed = [one._replace(value=one.value * (0.9 if n % 2 == first else 1)) for n, one in enumerate(wholes)]
        return replace(record, samples={"tuned": slowed + parts})

    return Host(card.changed("memory/write/*/int4", every_other).reading("memory/*", throttle_reasons=POWER_LIMIT))


def _other_library(percent: float, card: Card) -> Figures:
    manifest = card.manifest.model_copy(update={"packages": {"nvidia-cublas": "12.4.5.8"}})
    return alone(KINDS["bf16 matrix product"], percent, replace(card, manifest=manifest))


def _slow_peers(card: Card) -> Figures:
    """As in a real host of eight H100s, but for one GPU."""
    rates = ({b: (305e9 if 1 in (a, b) else 395e9, 450e9) for b in range(8) if b != a} for a in range(8))
    return Figures(card, pd.concat(card.numbered(a).with_peers(links).figures for a, links in enumerate(rates)))


def _all_slow(card: Card) -> Figures:
    """Siblings cannot show what they all share."""
    return Figures(card, pd.concat(KINDS["read"].slowed(card, 5).assign(device=f"gpu{n}") for n in range(8)))


def cases() -> Iterator[Case]:
    named = Sick("low_bandwidth slow_arithmetic slow_cache", also="slow_link")
    yield Case("every rate times 0.65", _every_rate, named, (READ, FMA, "hierarchy/shared/*"), whole=True)
    yield slow("arithmetic", Kind("slow_arithmetic", ("compute/*",)), 90)
    yield slow("the host link", Kind("slow_link", ("transfer/*",)), 90)
    doubled = partial(alone, Kind("", LATENCY), 100)
    yield Case("every latency doubled", doubled, Sick("high_latency slow_cache"), LATENCY, whole=True)

    for name in ("read", "write", "copy"):
        yield slow(name, KINDS[name], 5)
    for test, numbers in PER_CYCLE.items():
        for number in numbers:
            kind = Kind("slow_arithmetic", (f"compute/{test}/all/{number}",))
            yield slow(f"{test} in {number}", kind, 3, quick=number == numbers[0])
    yield slow("gemm in int8", Kind("slow_arithmetic", ("compute/gemm/all/int8",)), 25, quick=False)
    yield Case("products 10% slow with another library", partial(_other_library, 10), Healthy(), (PRODUCT,))
    yield Case(
        "products 25% slow with another library", partial(_other_library, 25), Sick("slow_arithmetic"), (PRODUCT,)
    )
    for name, kind in KINDS.items():
        if kind.code == "slow_cache":
            yield slow(name, kind, 20, quick=name in ("L1 latency", "L2 bandwidth"))
    yield slow("DRAM latency", KINDS["DRAM latency"], 25)
    yield slow("STREAM", Kind("low_bandwidth", ("hierarchy/stream/*",)), 5, quick=False)
    yield slow("scattered reads", Kind("low_bandwidth", ("memory/rread/*",)), 25, quick=False)
    yield slow("shared memory", Kind("slow_cache", ("hierarchy/shared/*",)), 20, quick=False)
    for first, samples in enumerate((4, 3)):
        name, plant = f"writes 10% slow in {samples} samples of 7, at the power limit", partial(_slow_at_times, first)
        yield Case(name, plant, Sick("low_bandwidth"), ("memory/write/*/int4",), whole=True, quick=samples == 3)
    yield from _host_links()
    yield from _clocks()
    yield Case("one GPU's peer copies at 305 GB/s against 395", _slow_peers, Sick("slow_card", ("gpu1",)), (TO_DEVICE,))

    sibling = Sick("slow_card", (SICK_SIBLING,), also="low_bandwidth slow_arithmetic")
    memory = partial(among_siblings, MEMORY, 3)
    yield Case("one GPU of eight 3% low on memory", memory, sibling, ("memory/*/con/int4",), whole=True)
    yield slow("tensor cores", KINDS["tensor cores"], 3, among_siblings)
    behind = partial(against_baseline, KINDS["read"], 5)
    reads = ("memory/read/*/int4",)
    yield Case("read 5% behind a baseline", behind, Sick("slow_card", also="low_bandwidth"), reads, whole=True)
    yield slow("read", KINDS["read"], 3, in_a_fleet)
    eight = tuple(f"gpu{number}" for number in range(8))
    yield Case("all eight GPUs 5% low on read", _all_slow, Sick("low_bandwidth", eight), (READ,))
    in_order = ("memory/*/seq/int4",)
    yield Case("only the mode seq, which swings at the power limit", Host, Healthy(), in_order, references=("h200",))
    yield slow("the mode seq", Kind("low_bandwidth", in_order), 20, quick=False)
    for setting, (where, _) in SETTINGS.items():
        unchanged = partial(setting, MEMORY, 0)
        yield Case(f"nothing planted, {where}", unchanged, Healthy(), whole=setting is not in_a_fleet)
