"""The rules for a GPU's state, on stored runs: each sick case beside the healthy ones that resemble it."""

from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from helpers import DATA, ROOT
from states import H100, card, codes, judge, record_of, state_of
from stored_runs import READ, store_run

from gpuchar import load
from gpuchar.findings import ranked, verdict
from gpuchar.gpu.models import gpus_shown
from gpuchar.store.cells import Reading, write_record
from gpuchar.store.manifest import PcieLink

T4, L4, L40S, V100, A100 = "Tesla T4", "NVIDIA L4", "NVIDIA L40S", "Tesla V100-SXM2-16GB", "NVIDIA A100-PCIE-40GB"
H100_PCIE, GH200, GB200, MIG = "NVIDIA H100 PCIe", "NVIDIA GH200 480GB", "NVIDIA GB200", f"{H100} MIG 1g.10gb"
COPY = "transfer/h2d/engine/pinned"
LOW, POWER_WARNING, POWER_NOTE = "low_clock:warning", "power_limit:warning", "power_limit:note"


def at(mhz, bits=0, **more):
    return {"clock_hz": mhz * 1e6, "throttle_reasons": bits, **more}


@pytest.mark.slow
@pytest.mark.parametrize("path", [DATA / "format-1-h100", *ROOT.glob("results/reference-*")], ids=lambda p: p.name)
def test_real_healthy_cards_get_notes_at_most(path):
    assert {finding.severity for finding in state_of(load(path))} == {"note"}


@pytest.mark.parametrize(
    ("device", "readings", "expected"),
    [
        (card(), at(990, 0x02), LOW),
        (card(), at(990), LOW),
        (card(), at(1800), LOW),
        (card(), at(1980, 0x02), ""),
        (card(), at(345, 0x01), ""),
        (card(), [at(345), at(1980)], ""),
        (card(), [at(1400, 0x04), at(1400)], POWER_NOTE),
        (card(), at(1980, memory_clock_hz=1.593e9), LOW),
        (card(), at(345, 0x01, memory_clock_hz=4e8), ""),
        (card("Other", top_memory_clock_hz=1.05e10), at(2000, memory_clock_hz=1.025e10), ""),
        (card("Other", top_memory_clock_hz=1.05e10), at(2000, memory_clock_hz=5e9), LOW),
        (card("Other"), at(1000), LOW),
        (card("Other", application_clock_hz=7e8), at(700, 0x02), ""),
        (card(V100), at(1312, 0x02), ""),
        (card(V100, application_clock_hz=1.312e9), at(1100, 0x02), LOW),
        (card(T4), at(585, 0x02), ""),
        (card(T4), at(300, 0x02), LOW),
        (card(A100), at(765, 0x02), ""),
        (card(L4, application_clock_hz=2.04e9), at(975, power_w=71), ""),
        (card(L4, application_clock_hz=2.04e9), at(975, power_w=40), LOW),
        (card("MI300X", backend="hip"), [at(132), at(132)], ""),
        (card(T4), at(450, 0x04), POWER_NOTE),
        (card(L4), at(975, 0x04), POWER_NOTE),
        (card(), at(900, 0x04), POWER_WARNING),
    ],
)
def test_clocks(tmp_path, device, readings, expected):
    readings = readings if isinstance(readings, list) else [readings]
    gauges = [{"pcie_generation": device.pcie_generation or 5} | state for state in readings]
    assert codes(f for f in judge(tmp_path, gauges, device) if f.code != "unknown_state") == expected


def test_a_low_clock_counts_only_under_load_and_in_more_than_a_stray_reading(tmp_path):
    assert codes(judge(tmp_path / "light", at(990), cell="launch/sync/host/all")) == ""

    def with_low(readings):
        cells = {READ: [at(1980)] * 100, "memory/copy/seq/int4": [at(990)] * readings}
        records = {name: record_of(3e12, readings=states) for name, states in cells.items()}
        return codes(state_of(store_run(tmp_path / str(readings), records, card())))

    assert (with_low(1), with_low(8)) == ("", LOW)


def test_an_amd_cards_clock_is_judged_in_arithmetic(tmp_path):
    record = record_of(1e13, "FLOP/s", readings=[at(1000), at(132)])
    run = store_run(tmp_path, {"compute/fma/all/fp32": record}, card("MI300X", backend="hip"))
    assert codes(state_of(run)) == LOW and "1,000 MHz" in state_of(run)[0].message


@pytest.mark.parametrize(
    ("limit_w", "declared_w", "expected"),
    [(700, None, ""), (350, None, POWER_WARNING), (350, 350, POWER_NOTE), (300, 350, POWER_WARNING), (700, 350, "")],
)
def test_a_lowered_power_limit_that_never_took_hold(tmp_path, limit_w, declared_w, expected):
    new, old = card(power_limit_w=limit_w, default_power_limit_w=700), card(power_limit_w=limit_w)
    assert codes(judge(tmp_path / "new", {}, new, health={"power_limit_w": declared_w})) == expected
    assert (
        codes(judge(tmp_path / "old", {"default_power_limit_w": 700}, old, health={"power_limit_w": declared_w}))
        == expected
    )


def test_a_declared_or_waived_limit_covers_what_it_does_to_the_clock(tmp_path):
    device, readings = card(power_limit_w=350, default_power_limit_w=700), at(800, 0x04)
    assert codes(judge(tmp_path / "declared", readings, device, health={"power_limit_w": 350})) == POWER_NOTE
    found = judge(tmp_path / "waived", readings, device)
    assert (verdict(found), verdict(ranked(found, ["power_limit"]))) == ("warning", "pass")


LIMITED, LIGHT = at(1700, 0x04), at(1980)


@pytest.mark.parametrize(
    ("readings", "severity"),
    [
        ([at(1500, 0x20)] * 146 + [LIMITED] * 267 + [LIGHT] * 200, "note"),  # 2.8%
        ([at(1470, 0x24)] * 146 + [LIMITED] * 267 + [LIGHT] * 200, "warning"),  # 3.2%
        ([at(1500, 0x20)] * 146 + [LIGHT] * 467, "warning"),
        ([at(1500, 0x20)] * 146 + [LIGHT] * 67 + [at(345, 0x01)] * 400, "warning"),
        ([at(1965, 0x20)] * 600, "note"),
        ([at(1900, 0x20)] * 600, "warning"),
        ([at(1980, 0x88)] * 20, "warning"),
        ([at(495, 0x88)] + [LIGHT] * 19, "note"),
        ([at(495, 0x88)] * 2 + [LIGHT] * 18, "warning"),
        ([{"throttle_reasons": 0x20}], "warning"),
    ],
)
def test_throttling_is_judged_by_what_it_costs(tmp_path, readings, severity):
    assert codes(f for f in judge(tmp_path, readings) if f.code == "throttled") == f"throttled:{severity}"


@pytest.mark.parametrize(("flags", "severity"), [(1, "note"), (8, "warning")])
def test_a_short_hot_cell_is_not_thinned_out_by_a_long_cool_one(tmp_path, flags, severity):
    cells = {READ: [LIGHT] * 600, "memory/copy/seq/int4": [at(1400, 0x20)] * flags}
    records = {name: record_of(3e12, readings=states) for name, states in cells.items()}
    assert codes(state_of(store_run(tmp_path, records, card()))) == f"throttled:{severity}"


@pytest.mark.parametrize(
    ("cards", "up", "is_down"),
    [
        ([card(), card(number=1)], 18, False),
        ([card(), card(number=1)], 16, True),
        ([card(), card(number=1)], 0, True),
        ([card(in_virtual_machine=True, nvswitch=True)], 16, True),
        ([card(in_virtual_machine=True)], 0, False),
        ([card(number=i, in_virtual_machine=True, nvswitch=False) for i in (0, 1)], 6, False),
        ([card()], 0, False),
        ([card(MIG), card(MIG, 1)], 0, False),
        ([card(H100_PCIE), card(H100_PCIE, 1)], 12, False),
        ([card(H100_PCIE), card(H100_PCIE, 1)], 8, True),
        ([card(H100_PCIE), card(H100_PCIE, 1)], 0, False),
    ],
)
def test_nvlinks_up(tmp_path, cards, up, is_down):
    assert codes(judge(tmp_path, {"nvlinks_up": up, "fabric_state": 3}, *cards)) == "nvlink_down:error" * is_down


@pytest.mark.parametrize(("up", "is_down"), [(8, False), (6, True), (0, False)])
def test_an_unlisted_models_links_are_judged_by_its_siblings(tmp_path, up, is_down):
    records = [record_of(3e12, readings=[{"nvlinks_up": links}]) for links in (8, 8, 8, up)]
    run = store_run(tmp_path, {READ: records}, *(card("NVIDIA A800-SXM4-80GB", i) for i in range(4)))
    assert codes(state_of(run)) == "nvlink_down:error" * is_down


@pytest.mark.parametrize(
    ("device", "severity"),
    [(card(), "error"), (card(H100_PCIE), "note"), (card(MIG), "note"), (card(in_virtual_machine=True), "note")],
)
def test_a_fabric_matters_only_to_a_card_that_can_use_it(tmp_path, device, severity):
    assert codes(judge(tmp_path, {"fabric_state": 1}, device)) == f"fabric:{severity}"


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        ([{"nvlinks_up": 16}, {"nvlinks_up": 18}], ""),
        ([{"nvlinks_up": 16}, {"nvlinks_up": 17}], "nvlink_down:error"),
        ([{"fabric_state": 2}, {"fabric_state": 3}], ""),
        ([{"fabric_state": 3}, {"fabric_state": 2}], "fabric:warning"),
    ],
)
def test_a_state_that_passed_within_a_cell_does_not_count(tmp_path, readings, expected):
    assert codes(judge(tmp_path, readings)) == expected


def counting(name, before, after, start_s, seconds, **facts):
    record = record_of(3e12, readings=[{name: before}])
    record.readings.append(Reading(name, after, seconds))
    record.note(started=(datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=start_s)).isoformat(), **facts)
    return record


@pytest.mark.parametrize(
    ("model", "name", "rise", "severity"),
    [
        (H100, "pcie_replays", 31 * 4, "note"),
        (H100, "pcie_replays", 31 * 4 + 1, "warning"),
        (A100, "pcie_replays", 16 * 4, "note"),
        (A100, "pcie_replays", 16 * 4 + 1, "warning"),
        (H100, "nvlink_errors", 100 * 240, "note"),
        (H100, "nvlink_errors", 100 * 240 + 1, "warning"),
    ],
)
def test_link_errors_are_judged_by_their_rate_over_four_minutes(tmp_path, model, name, rise, severity):
    records = {READ: counting(name, 0, 1, 0, 2), "memory/copy/seq/int4": counting(name, 1, rise, 238, 2)}
    assert codes(state_of(store_run(tmp_path, records, card(model)))) == f"{name}:{severity}"


@pytest.mark.parametrize(("start_s", "settings"), [(86400, "a"), (70, "b")], ids=["a pause", "another config"])
def test_a_later_part_of_the_run_does_not_thin_out_a_rate(tmp_path, start_s, settings):
    first, later = (
        counting("pcie_replays", 0, 100, 0, 60, settings="a"),
        counting("pcie_replays", 100, 100, start_s, 600, settings=settings),
    )
    assert codes(state_of(store_run(tmp_path, {READ: first, "memory/copy/seq/int4": later}))) == "pcie_replays:warning"


def test_replays_during_a_pause_are_not_the_runs(tmp_path):
    first, later = counting("pcie_replays", 0, 0, 0, 2), counting("pcie_replays", 5000, 5000, 86400, 2)
    assert codes(state_of(store_run(tmp_path, {READ: first, "memory/copy/seq/int4": later}))) == ""


def test_attempts_count_once_and_in_the_order_of_time(tmp_path):
    run = store_run(tmp_path, {READ: counting("ecc_corrected", 3, 4, 100, 2)})
    for number in (1, 2):
        earlier = counting("ecc_corrected", 0, 3, 0, 2).fail("error", "no")
        write_record(tmp_path / "attempts" / "gpu0" / READ / f"{number}.csv", earlier)
    assert [finding.message for finding in state_of(run)] == ["4 new corrected ECC errors occurred during the run."]


def test_a_superseded_soak_keeps_its_errors_and_not_its_throttling(tmp_path):
    run = store_run(tmp_path, {READ: counting("ecc_corrected", 2, 2, 100, 2)}, card(), card(number=1))
    soak = counting("ecc_corrected", 0, 2, 0, 2, cards="gpu0 gpu1")
    soak.other_readings["gpu1"] = [*soak.readings, Reading("throttle_reasons", 0x84, 1), Reading("clock_hz", 3e8, 1)]
    write_record(tmp_path / "superseded" / "gpu0/compute/soak/all/all/1.csv", soak)
    assert codes(state_of(load(run.path))) == "ecc_errors:warning"


@pytest.mark.parametrize(
    ("readings", "severities"),
    [
        ({}, ["warning"]),
        ({"remapped_rows": 1}, ["note", "note"]),
        ({"remapped_rows": 1, "remapped_rows_uncorrected": 0}, ["note", "warning"]),
        ({"remapped_rows": 512, "remapped_rows_uncorrected": 512}, ["note", "note", "warning"]),
        ({"retired_pages": 59}, ["note", "note"]),
        ({"retired_pages": 60}, ["note", "note", "warning"]),
        ({"lifetime_sram_uncorrected": 2}, ["note"]),
        ({"lifetime_sram_uncorrected": 1}, ["note", "warning"]),
        ({"lifetime_uncorrected": 5, "lifetime_sram_uncorrected": 5}, ["warning"]),
        ({"lifetime_uncorrected": 5, "lifetime_sram_uncorrected": 5, "sram_threshold_exceeded": 0}, ["note"]),
    ],
)
def test_old_damage_can_be_waived(tmp_path, readings, severities):
    found = judge(tmp_path, {"lifetime_uncorrected": 2} | readings)
    assert codes(found).split() == [f"memory_damage:{severity}" for severity in severities]
    assert verdict(ranked(found, ["memory_damage"])) == "pass"


@pytest.mark.parametrize(
    "readings",
    [
        *({name: 1} for name in ("remap_pending", "retirement_pending", "repair_pending", "ecc_uncorrected")),
        [{"retired_pages": 1}, {"retired_pages": 2}],
    ],
    ids=str,
)
def test_new_damage_cannot(tmp_path, readings):
    assert codes(f for f in ranked(judge(tmp_path, readings), ["memory_damage"]) if f.counts) == "memory_damage:error"


def behind(*links, in_virtual_machine=False, **changes):
    """The generation and width of each link, from the GPU's own up to the root port."""
    path = tuple(PcieLink(f"0000:0{place}:00.0", *link) for place, link in enumerate(links))
    return card(in_virtual_machine=in_virtual_machine, pcie_path=path, **changes)


@pytest.mark.parametrize(
    ("make", "widths", "expected"),
    [
        (partial(card, L4), (8, 8), "pcie_link:note"),
        (partial(card, "Other", in_virtual_machine=True), (8, 8), "pcie_link:note"),
        (partial(card, L4), (16, 8), "pcie_link:warning"),
        (partial(card, L4), (8, 16), ""),
        (partial(card, L4), (4, 4), "pcie_link:warning"),
        (partial(behind, (5, 8)), (8, 8), "pcie_link:note"),
        (partial(behind, (5, 8)), (16, 8), "pcie_link:warning"),
        (partial(behind, (5, 16)), (8, 8), "pcie_link:warning"),
    ],
)
def test_the_width_of_the_second_of_two_idle_gpus(tmp_path, make, widths, expected):
    records = [record_of(3e12, readings=[{"pcie_width": width}]) for width in widths]
    assert codes(state_of(store_run(tmp_path, {READ: records}, make(number=0), make(number=1)))) == expected


def test_a_wider_gpu_of_another_model_accuses_nobody(tmp_path):
    records = [record_of(3e12, readings=[{"pcie_width": width}]) for width in (16, 8)]
    assert codes(state_of(store_run(tmp_path, {READ: records}, card(), card(L4, 1)))) == "pcie_link:note"


@pytest.mark.parametrize(
    ("device", "cell", "now", "expected"),
    [
        (behind((5, 16), (5, 16)), COPY, (5, 16), ""),
        (behind((5, 16), (5, 16)), COPY, (5, 8), "pcie_link:warning"),
        (behind((5, 16), (5, 16)), COPY, (4, 16), "pcie_link:warning"),
        (behind((5, 16), (5, 16)), READ, (1, 16), ""),
        (behind((5, 16), (4, 16)), COPY, (4, 16), "pcie_link:note"),
        (behind((5, 16), (4, 16), in_virtual_machine=True), COPY, (1, 1), ""),
    ],
)
def test_a_bridge(tmp_path, device, cell, now, expected):
    assert codes(judge(tmp_path, {"pcie_generation_1": now[0], "pcie_width_1": now[1]}, device, cell=cell)) == expected


@pytest.mark.parametrize(
    ("device", "generation", "width", "expected"),
    [
        (card(T4), 3, 8, "pcie_link:note"),
        (card(T4, pcie_width=8), 3, 8, "pcie_link:note"),
        (card(T4), 3, 16, ""),
        (card(T4), 3, 4, "pcie_link:warning"),
        (card(L40S), 4, 8, "pcie_link:note"),
        (card(in_virtual_machine=False), 5, 8, "pcie_link:warning"),
        (card(in_virtual_machine=True, pcie_width_at_start=16), 5, 8, "pcie_link:warning"),
        (card(pcie_generation=3), 3, 16, "pcie_link:note"),
        (behind((4, 16), model="Other", backend="hip", pcie_generation=5), 4, 16, "pcie_link:note"),
        (card(GH200, pcie_generation=5), 4, 1, ""),
        (card(GB200, pcie_generation=6), 4, 1, ""),
        (card(GB200, c2c_bandwidth=223.56e9), 4, 1, ""),
    ],
)
def test_the_host_link(tmp_path, device, generation, width, expected):
    record = record_of(5e9, readings=[{"pcie_generation": generation, "pcie_width": width}])
    run = store_run(tmp_path, {COPY: record}, device)
    assert codes(f for f in state_of(run) if f.code != "unknown_state") == expected


@pytest.mark.parametrize(
    ("model", "counts", "expected", "shown"),
    [
        (H100, {}, 8, 1),
        (MIG, {}, 8, 8),
        (MIG, {"whole_cards": 8, "partitions": 56}, 8, 8),
        (MIG, {"whole_cards": 8, "partitions": 56}, 56, 56),
        (MIG, {"whole_cards": 7, "partitions": 49}, 8, 7),
        (MIG, {"whole_cards": 7, "partitions": 49}, 56, 49),
    ],
)
def test_a_site_may_count_cards_or_their_parts(tmp_path, model, counts, expected, shown):
    manifest = store_run(tmp_path, {READ: None}, card(model)).manifest
    assert gpus_shown(manifest.model_copy(update=counts), expected) == shown
