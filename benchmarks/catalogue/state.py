"""GPUs that are held back, that the driver reports on, or whose run is incomplete; and healthy ones that look so.

The readings are those of NVIDIA's nvml.h. The normal rates are from DCGM's modules/health/DcgmHealthWatch.cpp, and the
kinds of Xid from NVIDIA's catalogue of them.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from catalogue.cards import CLOCKS_SETTING, FMA, POWER_LIMIT, PRODUCT, READ, Card, with_facts, with_readings
from catalogue.case import Case, Healthy, Sick
from catalogue.runs import Host
from gpuchar.store.cells import Reading, Record

SOFTWARE_THERMAL, HARDWARE_THERMAL, POWER_BRAKE = 0x20, 0x48, 0x88
FABRIC_READY = {"fabric_state": 3, "fabric_status": 0, "fabric_health": 1, "fabric_health_mask": 0x1AA}
DRIVER_ERROR = "CUDA_ERROR_UNKNOWN: unknown error"
HOT_CELLS, LATENCY = (READ, FMA, PRODUCT), "hierarchy/latency/all/all"


def lone(name: str, alter: Callable[[Card], Card], expected: Sick | Healthy, **options: Any) -> Case:
    """Of a host with one GPU. `options` are the case's, and `health` for that section of the config."""
    health = options.pop("health", {})
    return Case(name, lambda card: Host(alter(card), **health), expected, **options)


def reporting(name: str, expected: Sick | Healthy, quick: bool = False, **readings: float) -> Case:
    """A GPU whose readings are these throughout."""
    return lone(name, lambda card: card.reading(**readings), expected, quick=quick)


def _flagged(flags: int, readings: int, bits: int, clock_share: float, card: Card) -> Card:
    """A cell at the power limit, in whose first readings these bits lower the clock further."""
    states = [(bits, clock_share)] * flags + [(POWER_LIMIT, 1)] * (readings - flags)
    added = [
        Reading(name, value, n / 2)
        for n, (reasons, share) in enumerate(states)
        for name, value in (("throttle_reasons", reasons), ("clock_hz", share * 1.8e9))
    ]
    unread = card.reading(FMA, throttle_reasons=None, clock_hz=None)
    return unread.changed(FMA, lambda record: replace(record, readings=record.readings + added))


def _held_back() -> Iterator[Case]:
    def held(name: str, alter: Callable[[Card], Card], expected: Sick | Healthy, **options: Any) -> Case:
        return lone(name, alter, expected, cells=HOT_CELLS, whole=True, **options)

    def halved(card: Card) -> Card:
        return card.limited_to(350)

    def halved_and_slow(card: Card) -> Card:
        """One thread's loads draw little power, so the limit does not hold that cell."""
        return card.limited_to(350).scaled(LATENCY, 0.5)

    locked, declared, waived = Sick("low_clock"), {"power_limit_w": 350}, {"waive": ["power_limit"]}
    yield held("locked at half the clock", lambda card: card.clocked(0.5, CLOCKS_SETTING), locked)
    yield held("at half the clock, with no reason given", lambda card: card.clocked(0.5, 0), locked)
    yield held("locked at 90% of the clock", lambda card: card.clocked(0.9, CLOCKS_SETTING), locked, quick=False)
    yield reporting("the memory clock at 1,593 MHz", locked, memory_clock_hz=1.593e9)
    yield reporting("bit 0x02 at the full clock", Healthy(), throttle_reasons=CLOCKS_SETTING)
    yield held("a power limit of 350 W", halved, Sick("power_limit"))
    yield held("a declared power limit of 350 W", halved, Healthy("power_limit"), health=declared)
    yield held("a waived power limit of 350 W", halved, Healthy("power_limit"), health=waived)
    for word, health in {"declared": declared, "waived": waived}.items():
        name, slow = f"a {word} power limit, and every latency doubled", Sick("high_latency slow_cache")
        yield lone(name, halved_and_slow, slow, cells=(LATENCY,), whole=True, health=health, quick=word == "declared")
    lower = partial(Card.limited_to, limit_w=250)
    yield held("250 W where 350 W are declared", lower, Sick("power_limit"), health=declared, quick=False)
    yield held(
        "too hot in arithmetic", lambda card: card.clocked(0.7, HARDWARE_THERMAL, "compute/*"), Sick("throttled")
    )
    yield held("the power brake", lambda card: card.clocked(0.25, POWER_BRAKE), Sick("throttled"), quick=False)
    noted, hot = Healthy("throttled"), Sick("throttled")
    yield lone("heat that costs 2.4% of the clock", partial(_flagged, 146, 613, SOFTWARE_THERMAL, 0.9), noted)
    yield lone("heat that costs 4.8% of the clock", partial(_flagged, 146, 613, SOFTWARE_THERMAL, 0.8), hot)
    yield lone("heat in all readings but one", partial(_flagged, 19, 20, SOFTWARE_THERMAL, 1), hot)
    yield lone("the power brake in 1 reading of 20", partial(_flagged, 1, 20, POWER_BRAKE, 0.25), noted, quick=False)
    yield lone("the power brake in 40 readings of 400", partial(_flagged, 40, 400, POWER_BRAKE, 0.25), hot, quick=False)
    shared = Sick("foreign_process")
    yield lone("another process", lambda card: card.reading(foreign_processes=1).scaled("*", 0.6), shared, quick=False)
    yield Case(
        "one GPU of four locked at half the clock",
        lambda card: Host(card, card, card.clocked(0.5, CLOCKS_SETTING), card),
        Sick("low_clock", ("gpu2",)),
        quick=False,
    )


def _raising(xid: int, card: Card) -> Card:
    return card.reading(xid=0).reading(FMA, xid=xid)


def _driver_reports() -> Iterator[Case]:
    yield reporting("the driver asks for a reset", Sick("needs_reset", words="reset"), True, recovery_action=1)
    yield reporting("the driver asks for a reboot", Sick("needs_reset", words="reboot"), True, recovery_action=2)
    yield reporting("the driver asks for a drain and a reset", Sick("needs_reset"), recovery_action=4)
    for xid in (48, 62, 64, 74, 79, 95, 109, 119, 120, 140):
        yield lone(f"Xid {xid}", partial(_raising, xid), Sick("xid", words=f"Xid {xid}"), quick=xid == 48)
    for xid in (13, 31, 43, 45):
        yield lone(f"Xid {xid}, which a program causes", partial(_raising, xid), Healthy("xid"), quick=xid == 13)
    for xid in (63, 92, 94, 121):
        yield lone(f"Xid {xid}, which needs no action", partial(_raising, xid), Healthy("xid"), quick=xid == 94)
    yield lone("a corrupt InfoROM", lambda card: card.described(inforom_corrupt=True), Sick("inforom"), quick=False)


def _memory_errors() -> Iterator[Case]:
    def after_a_reboot(card: Card) -> Card:
        return card.reading(lifetime_uncorrected=2)

    damage, noted = Sick("memory_damage"), Healthy("memory_damage")
    waived = {"waive": ["memory_damage"]}
    mended = {"lifetime_uncorrected": 2, "remapped_rows": 1, "remapped_rows_uncorrected": 1}
    yield lone("uncorrected errors before a reboot", after_a_reboot, damage)
    yield lone("uncorrected errors before a reboot, waived", after_a_reboot, noted, health=waived)
    yield reporting("uncorrected errors before a reboot, with the rows remapped", noted, True, **mended)
    yield reporting("an old uncorrected error, with its page retired", noted, lifetime_uncorrected=1, retired_pages=1)
    yield reporting(
        "one old uncorrected error in SRAM", noted, True, lifetime_uncorrected=1, lifetime_sram_uncorrected=1
    )
    yield reporting("59 retired pages", noted, retired_pages=59)
    yield reporting("60 retired pages", damage, retired_pages=60)
    for name in ("remap_pending", "ecc_uncorrected"):
        alter = partial(Card.reading, lifetime_uncorrected=2, **{name: 1})
        yield lone(f"old damage is waived, and the driver reports {name}", alter, damage, health=waived, quick=False)
    for name in ("remap_pending", "remap_failed", "repair_pending", "unrepairable_memory", "sram_threshold_exceeded"):
        yield reporting(f"the driver reports {name}", damage, False, **{name: 1})
    yield reporting("a few corrected errors in the GPU's life", Healthy(), lifetime_corrected=12)
    yield lone("new uncorrected errors", lambda card: card.counting("ecc_uncorrected", 0.1), Sick("ecc_errors"))
    wrong = partial(Card.failing, pattern=READ, failure="wrong_data", reason="a wrong byte")
    yield lone("wrong data", wrong, Sick("wrong_data"), quick=False)


def _fabric() -> Iterator[Case]:
    def second_card(name: str, expected: Sick | Healthy, quick: bool = False, **readings: float) -> Case:
        def plant(card: Card) -> Host:
            card = card.described(nvswitch=True).reading(nvlinks_up=18)
            return Host(card.reading(**FABRIC_READY), card.reading(**readings))

        return Case(name, plant, expected, quick=quick)

    sick = Sick("fabric", ("gpu1",))
    yield second_card("the fabric is ready", Healthy(), True, **FABRIC_READY)
    yield second_card("the fabric has not started", sick, True, fabric_state=1)
    yield second_card("the fabric is still starting", sick, fabric_state=2)
    yield second_card("switches, and no fabric", sick, fabric_state=0)
    booting = Sick("not_checked", ("gpu1",))
    yield second_card("the fabric is still starting, just after boot", booting, fabric_state=2, uptime_s=90)
    yield second_card("the GPU failed to join the fabric", sick, False, **FABRIC_READY | {"fabric_status": 999})
    yield second_card("the fabric is degraded", sick, False, **FABRIC_READY | {"fabric_health_mask": 0x1A9})


def _five_cells_left(card: Card) -> Card:
    kept = card.only("compute/gemm/*").records
    return replace(card, records=card.skipping("*", "the driver refused the allocation").records | kept)


def _tested(share: float, card: Card) -> Card:
    return card.changed("memory/*", partial(with_facts, working_set_bytes=int(share * card.device.memory_bytes)))


def _one_dead_of_eight(card: Card) -> Host:
    dead = card.changed("*", lambda record: Record().fail("error", DRIVER_ERROR)).described(error=DRIVER_ERROR)
    return Host(*[card] * 5, dead, *[card] * 2)


def _no_readings(card: Card) -> Card:
    return card.changed("*", lambda r: with_readings(r, **dict.fromkeys(reading.name for reading in r.readings)))


def _incomplete() -> Iterator[Case]:
    yield lone("112 of 117 cells skipped", _five_cells_left, Sick("skipped_cells"), cells=("*",))
    skipped = partial(Card.skipping, pattern="memory/*", reason="the driver refused the allocation")
    yield lone("the memory suite skipped", skipped, Sick("skipped_cells"), quick=False)
    yield lone("22% of the memory tested", partial(_tested, 0.22), Sick("untested_memory", words="22%"), whole=True)
    yield lone("a run that was asked for less", lambda card: card, Healthy("not_judged", "asked for 3 cells"))
    yield lone("a container that gives no readings", _no_readings, Healthy("unknown_state"), quick=False)
    dead = Sick("dead_card", ("gpu5",), also="failed_cell nothing_measured", words=DRIVER_ERROR)
    yield Case("one dead GPU of eight", _one_dead_of_eight, dead, (READ,))
    silent = Sick("dead_card", ("gpu1",))
    yield Case("one GPU answers no query", lambda card: Host(card, _no_readings(card)), silent, (READ,), quick=False)
    missing = Sick("unexpected_cards", ("",))
    yield Case("seven GPUs of eight", lambda card: Host(*[card] * 7, expect_cards=8), missing, (FMA,), quick=False)
    less = Sick("below_rating")
    yield lone("114 of 132 SMs", lambda card: card.described(multiprocessors=114), less, quick=False)
    yield lone("40 GB of memory", lambda card: card.described(memory_bytes=40 * 10**9), less, quick=False)


def cases() -> Iterator[Case]:
    for subject in (_held_back, _driver_reports, _memory_errors, _fabric, _incomplete):
        yield from subject()
