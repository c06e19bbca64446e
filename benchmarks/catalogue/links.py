"""Links to the host and between GPUs. The reference runs have one GPU each, so copies between peers are made up.

The healthy rates are the lowest in GitHub stas00/ml-engineering (network/README.md) and NVIDIA/nccl's issue 1264.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from catalogue.cards import PEER, TO_DEVICE, Card
from catalogue.case import Case, Healthy, Sick
from catalogue.models import H100_PCIE, in_slot
from catalogue.runs import Figures, Fleet, Host
from catalogue.state import FABRIC_READY, lone
from gpuchar.store.cells import Reading, Record

NVLINKS, NVLINK, SWITCHED = 18, 25e9, 363e9
BRIDGE, OVER_PCIE = (260e9, 300e9), (25e9, None)
CELLS = (TO_DEVICE,)


def switched(card: Card, cards: int, speed: Callable[[int, int], float] = lambda source, target: 1) -> list[Card]:
    """GPUs on an NVSwitch. `speed` gives each copy's share of the healthy rate."""
    card = card.described(nvswitch=True).reading(**FABRIC_READY)
    card = card.reading(nvlinks_up=NVLINKS, nvlink_errors=0, nvlink_severe_errors=0)
    return [
        card.numbered(a).with_peers({b: (SWITCHED * speed(a, b), NVLINKS * NVLINK) for b in range(cards) if b != a})
        for a in range(cards)
    ]


def figures_of(cards: list[Card]) -> Figures:
    return Figures(cards[0], pd.concat(card.figures for card in cards))


def slow_sender(card: Card, cards: int, percent: float) -> Figures:
    """The copies from gpu1 are so much slower than healthy ones."""
    return figures_of(switched(card, cards, lambda source, _: 1 - percent / 100 * (source == 1)))


def _under_the_limit(is_slow: Callable[[int, int], bool], card: Card) -> Figures:
    return figures_of(switched(card, 8, lambda *pair: 0.6 * NVLINKS * NVLINK / SWITCHED if is_slow(*pair) else 1))


def _links_up(up: int, card: Card) -> Host:
    """On gpu1. The copies to and from it lose as much, and so does their limit."""
    cards = switched(card, 4)
    for a, one in enumerate(cards):
        links = {b: up if 1 in (a, b) else NVLINKS for b in range(4) if b != a}
        rates = {b: (SWITCHED * n / NVLINKS, n * NVLINK) if n else OVER_PCIE for b, n in links.items()}
        cards[a] = one.with_peers(rates).reading(nvlinks_up=up if a == 1 else NVLINKS)
    return Host(*cards)


def _second_of_two(alter: Callable[[Card], Card], card: Card) -> Host:
    first, second = switched(card, 2)
    return Host(first, alter(second))


def _nvlinks() -> Iterator[Case]:
    def second(name: str, alter: Callable[[Card], Card], expected: Sick | Healthy, quick: bool = False) -> Case:
        return Case(name, partial(_second_of_two, alter), expected, CELLS, quick=quick)

    down, errors = (Sick(code, ("gpu1",)) for code in ("nvlink_down", "nvlink_errors"))
    slow = Sick("slow_link slow_card", ("gpu1",))
    yield Case("eight GPUs on a switch", lambda card: figures_of(switched(card, 8)), Healthy(), CELLS)
    for up in (17, 16, 0):
        yield Case(f"{up} of 18 NVLinks up", partial(_links_up, up), down, CELLS, quick=up == 16)
    yield second("an NVLink goes down during the run", lambda card: card.reading(PEER, nvlinks_up=17), down)
    sending, both = partial(_under_the_limit, lambda a, b: a == 1), partial(_under_the_limit, lambda *pair: 1 in pair)
    yield Case("copies from one GPU 40% under their links' limit", sending, slow, CELLS)
    yield Case("copies to and from one GPU 40% under their links' limit", both, slow, CELLS)

    def counting(name: str, each_s: float, card: Card) -> Card:
        return card.only(TO_DEVICE).counting(name, each_s)

    yield second("90 NVLink CRC errors a second", partial(counting, "nvlink_errors", 90), Healthy(), True)
    yield second("1,000 NVLink CRC errors a second", partial(counting, "nvlink_errors", 1000), errors)
    yield second("NVLink recoveries, or Blackwell's errors", partial(counting, "nvlink_severe_errors", 5), errors, True)
    yield second("an NVLink bit error rate of 1e-9", lambda card: card.reading(nvlink_error_rate=1e-9), errors)

    def guests(*up: int, **fields: Any) -> Callable[[Card], Host]:
        return lambda card: Host(*(card.described(in_virtual_machine=True, **fields).reading(nvlinks_up=n) for n in up))

    def training(card: Card) -> Card:
        return card.changed(TO_DEVICE, lambda r: replace(r, readings=[Reading("nvlinks_up", 16, 0), *r.readings]))

    yield second("two NVLinks are still training at the start", lambda card: training(card.only(TO_DEVICE)), Healthy())
    unread = Healthy("unknown_state", "NVLinks")
    yield second("one GPU gives no state of its NVLinks", lambda card: card.reading(nvlinks_up=None), unread)
    yield Case("NVLink is off in a virtual machine", guests(0, 0), Healthy("nvlink_down"), CELLS, quick=False)
    yield Case("links down in a virtual machine with a whole board", guests(18, 16, 18, nvswitch=False), down, CELLS)
    yield Case(
        "a virtual machine with a part of a board", guests(12, 15, nvswitch=False), Healthy(), CELLS, quick=False
    )
    alone = partial(Card.described, in_virtual_machine=True)
    yield lone(
        "no NVLink up, alone in a virtual machine", lambda c: alone(c).reading(nvlinks_up=0), Healthy(), quick=False
    )


def _bridged(card: Card, joined: set[int], bridge: tuple[float, float | None] = BRIDGE) -> list[Card]:
    """Four PCIe GPUs, of which those in `joined` have bridges."""
    card = H100_PCIE(card)
    return [
        card.numbered(a)
        .with_peers({b: bridge if {a, b} <= joined else OVER_PCIE for b in range(4) if b != a})
        .reading(nvlinks_up=12 if a in joined and bridge[1] else 0)
        for a in range(4)
    ]


def _fleet(usual: list[Card], seventh: list[Card]) -> Fleet:
    rows, other = figures_of(usual).rows, figures_of(seventh).rows
    return Fleet(usual[0], pd.concat((other if n == 7 else rows).assign(host=f"node{n}") for n in range(32)))


def _bridges() -> Iterator[Case]:
    def bridged(name: str, plant: Callable[[Card], Host | Fleet], expected: Sick | Healthy, quick: bool = True) -> Case:
        return Case(name, plant, expected, CELLS, references=("h100",), quick=quick)

    three, pair, slow = {0, 1, 2}, {0, 1}, (OVER_PCIE[0], BRIDGE[1])
    yield bridged("three bridged GPUs and one alone", lambda card: Host(*_bridged(card, three)), Healthy(), False)
    yield bridged(
        "32 hosts of three bridged GPUs and one alone", lambda c: _fleet(*[_bridged(c, three)] * 2), Healthy()
    )
    yield bridged(
        "a bridge down from 260 to 25 GB/s, whose links are up",
        lambda card: Host(*_bridged(card, pair, slow)),
        Sick("slow_link", ("gpu0", "gpu1")),
    )
    yield bridged(
        "a bridge whose links are down, on one of 32 hosts",
        lambda card: _fleet(_bridged(card, pair), _bridged(card, pair, OVER_PCIE)),
        Sick("slow_card|slow_link", ("node7/gpu0", "node7/gpu1")),
    )
    for name, fields, words in (
        ("the IOMMU", {"iommu": "DMA-FQ"}, "IOMMU"),
        ("ACS", {"iommu": "identity", "acs_enabled": True}, "ACS on"),
    ):
        expected = Sick("wrong_data", ("gpu0", "gpu1"), words=words)
        yield bridged(
            f"wrong data between peers, with {name} on", partial(_wrong_peers, fields), expected, "ACS" not in name
        )


def _wrong_peers(fields: Any, card: Card) -> Host:
    def wrong(record: Record) -> Record:
        return Record(facts=dict(record.facts)).fail("wrong_data", "a wrong byte in the copy")

    card = H100_PCIE(card).described(**fields)
    return Host(*(card.with_peers({other: OVER_PCIE}).changed(PEER, wrong) for other in (1, 0)))


def _behind(card: Card, *links: tuple[int, int]) -> Card:
    """On bare metal. The generation and width of each link, from the GPU's own up to the root port."""
    return card.described(
        in_virtual_machine=False, pcie_path=[(f"0000:0{n}:00.0", *link) for n, link in enumerate(links)]
    )


def _at_x8(card: Card) -> Card:
    return card.described(pcie_width_at_start=8).reading(pcie_width=8).scaled("transfer/*", 0.5, limit=0.5)


def _pcie() -> Iterator[Case]:
    def degraded(speed: float, card: Card, **link: int) -> Card:
        return card.reading(**link).scaled("transfer/*", speed)

    def replaying(each_minute: float, card: Card) -> Card:
        return card.counting("pcie_replays", each_minute / 60)

    yield lone(
        "a PCIe 5 GPU in a PCIe 3 slot", lambda card: in_slot(card, 3, 16), Healthy("pcie_link", "slot"), whole=True
    )
    yield lone("a link that fell to x8", lambda c: degraded(0.5, _behind(c, (5, 16)), pcie_width=8), Sick("pcie_link"))
    noted = Healthy("pcie_link", "x8")
    yield Case("all GPUs at x8 in a virtual machine", lambda card: Host(*[_at_x8(card)] * 2), noted, CELLS)
    yield Case(
        "all GPUs in x8 slots", lambda card: Host(*[_behind(_at_x8(card), (5, 8))] * 2), noted, CELLS, quick=False
    )
    narrow = Sick("pcie_link", ("gpu2",))
    yield Case("one GPU at x8 beside two at x16", lambda card: Host(card, card, _at_x8(card)), narrow, CELLS)
    yield lone("x4 in a virtual machine", partial(degraded, 0.25, pcie_width=4), Sick("pcie_link"), quick=False)
    yield lone(
        "a PCIe 5 GPU behind a PCIe 4 switch",
        lambda card: _behind(card, (5, 16), (4, 16)).scaled("transfer/*", 0.5, limit=0.5),
        Healthy("pcie_link", "generation 4"),
    )
    yield lone(
        "a switch whose link fell to x8",
        lambda card: degraded(0.5, _behind(card, (5, 16), (5, 16)), pcie_width_1=8),
        Sick("pcie_link", words="0000:01:00.0"),
    )
    yield lone("a link that fell to PCIe 3", partial(degraded, 0.25, pcie_generation=3), Sick("pcie_link"), quick=False)
    yield lone("a link that idles at PCIe 1", lambda c: c.reading("[mc]*", pcie_generation=1), Healthy(), quick=False)
    yield lone("30 PCIe replays a minute", partial(replaying, 30), Healthy())
    yield lone("300 PCIe replays a minute", partial(replaying, 300), Sick("pcie_replays"), quick=False)


def cases() -> Iterator[Case]:
    for subject in (_nvlinks, _bridges, _pcie):
        yield from subject()
