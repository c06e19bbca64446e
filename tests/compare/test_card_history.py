"""A GPU's history, its drift, and what a comparison lays at the host's door."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from dated_runs import dated_run, uuid_of
from helpers import DATA, ROOT, in_this_process
from stored_runs import CARD, READ, record_of, store_run

from gpuchar import load
from gpuchar.analysis.summary import write_summary
from gpuchar.judge.compare.cards import EARLIER_NAMES, history_of, joined, read_history
from gpuchar.judge.compare.drift import drifts
from gpuchar.report.card_history import cards_of
from gpuchar.store.cells import Record, write_record
from gpuchar.store.counters import read_counters
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import write_manifest

LAUNCH = "launch/sync/host/all"


@pytest.fixture
def run(tmp_path):
    return partial(dated_run, tmp_path)


@pytest.fixture
def compare(capsys):
    return partial(in_this_process, capsys, "compare")


def figures(speeds, card="x", setups=None, tolerance=0.025, direction=1):
    known = {"card": card, "model": "H100", "name": "Memory read", "unit": "B/s", "by_host": False, "host": "a"}
    values = {
        "time": [f"2026-{run % 12 + 1:02}-01T00:00:00+00:00" for run in range(len(speeds))],
        "value": speeds,
        "setup": list(setups or "a" * len(speeds)),
    }
    return pd.DataFrame(known | values | {"tolerance": tolerance, "direction": direction})


@pytest.mark.parametrize(
    ("speeds", "options", "is_drifting"),
    [
        ([1, 0.985, 0.97], {}, True),
        ([1, 0.995, 0.99, 0.985, 0.98, 0.975, 0.97], {}, True),
        ([1, 1, 1, 0.9, 0.9], {}, True),
        ([1, 0.9], {}, False),
        ([1, 1, 1, 0.9], {}, False),  # one bad run
        ([1, 0.9, 0.9, 1], {}, False),  # it recovered
        ([1.05, 1, 1, 1, 1], {}, False),  # one lucky run
        ([1, 0.995, 0.99], {}, False),
        ([1, 1.05, 1.1], {}, False),
        ([1, 0.93, 0.9], {"tolerance": 0.15}, False),
        ([1, 0.8, 0.7], {"tolerance": 0.33}, False),
        ([1, 1.05, 1.1], {"direction": -1}, True),  # a latency
        ([1, 0.9, 0.9], {"direction": -1}, False),
        ([1, 1, 0.9, 0.9], {"setups": "aabb"}, False),  # a new driver
        ([1, 1, 0.9, 0.88, 0.86], {"setups": "aabbb"}, True),
    ],
)
def test_when_a_figure_is_drifting(speeds, options, is_drifting):
    assert len(drifts(figures(speeds, **options))) == is_drifting


def test_a_drivers_cost_to_every_card_is_not_one_cards_drift():
    speeds = {card: [1, 0.95, 0.95] for card in "abcd"} | {"e": [1, 0.9, 0.9]}
    assert list(drifts(pd.concat(map(figures, speeds.values(), speeds, ["abb"] * 5), ignore_index=True))["card"]) == [
        "e"
    ]


def test_noise_with_heavy_tails_accuses_no_card_and_hides_no_drift():
    random, cards, runs = np.random.default_rng(1), 5000, 12
    speeds = np.exp(0.002 * random.standard_t(8, (cards, runs)))
    speeds[:50] *= np.linspace(1, 0.95, runs)
    table = figures(speeds.ravel()).assign(card=np.repeat(range(cards), runs))
    assert list(drifts(table)["card"]) == list(range(50))


@pytest.mark.parametrize(
    ("name", "counts", "is_drifting"),
    [
        ("remapped_rows", [2, 2, 2], False),
        ("remapped_rows", [2, 3], True),
        ("remapped_rows", [2, 3, 3, 3, 3, 3], False),  # four months ago
        ("lifetime_uncorrected", [0, 1, 1], True),
        ("lifetime_corrected", [0, 7, 7], False),
        ("lifetime_corrected", [0, 7, 90], True),
        ("ecc_uncorrected", [1, 0, 0], False),  # the driver was loaded again
        ("pcie_replays", [0, 5, 9], False),
    ],
)
def test_when_a_counter_is_drifting(name, counts, is_drifting):
    assert len(drifts(figures(counts, direction=0).assign(name=name, unit=""))) == is_drifting


@pytest.mark.slow
def test_a_card_is_followed_into_another_host_in_runs_and_in_a_merged_fleet(run, compare, capsys, tmp_path):
    worn = [{"x": {"remapped_rows": rows}} for rows in (0, 1, 4)]
    runs = [
        run("a", 1, {"x": 1, "y": 1}, readings=worn[0]),
        run("a", 2, {"y": 1.001, "x": 0.98}, readings=worn[1]),
        run("b", 3, {"x": 0.96, "y": 0.999}, readings=worn[2]),
    ]
    in_this_process(capsys, "merge", *runs, "--to", tmp_path / "fleet", "--no-report", "--no-samples")
    given = runs, [tmp_path / "fleet"], [runs[0], tmp_path / "fleet"]
    (x, y), *others = (json.loads(compare(*paths, "--format", "json")[1])["gpus"] for paths in given)
    assert others == [[x, y]] * 2
    assert (x["uuid"], x["drifting"], y["drifting"]) == (uuid_of("x"), True, False)
    assert [(r["host"], r["device"], r["values"]["remapped_rows"]) for r in x["runs"]] == [
        *(("a", "gpu0", 0), ("a", "gpu1", 1), ("b", "gpu0", 4))
    ]
    assert x["drift"] == {
        "Memory read": "Memory read is 4.0% lower than in the first runs: 2,880 GB/s against 3,000 GB/s.",
        "remapped_rows": "Remapped rows rose by 4 in recent runs, and are now at 4.",
    }
    text = compare(*runs, "--gpu", y["serial"])[1]
    assert "No drift was found" in text and "2,997 GB/s" in text and uuid_of("x") not in text.partition("HISTORY\n1")[2]
    assert compare(*runs, "--gpu", "nobody")[0] == 2


@pytest.mark.slow
def test_each_key_figure_is_one_series_and_a_rate_is_another():
    now, then = (history_of(load(path)) for path in (ROOT / "results/reference-h100", DATA / "format-1-h100"))
    now, then = (table.set_index("name") for table in (now, then))
    assert now.index.is_unique and then.index.is_unique
    columns = ["unit", "direction", "tolerance"]
    assert now.loc["Multiply-adds in fp32", columns].tolist() == ["FLOP/cycle", 1, 0.02]
    assert now.loc["DRAM latency", columns].tolist() == ["cycles", -1, 0.08]
    assert now.loc["Clock of the soak", columns].tolist() == ["Hz", 1, 0.15]
    assert then.loc["Multiply-adds in fp32 (rate)", "unit"] == "FLOP/s" and "Multiply-adds in fp32" not in then.index


@pytest.mark.slow
def test_a_latency_drifts_while_the_median_of_its_sweep_moves_between_sizes(tmp_path):
    reference, tables = load(ROOT / "results/reference-h100"), []
    summary = reference.summary.query("test == 'latency' and metric == 'cycles'")
    for day, factor in enumerate((1, 1.06, 1.12), 1):
        folder = RunFolder(tmp_path / str(day))
        write_manifest(folder.manifest, reference.manifest.model_copy(update={"created": f"2026-01-0{day}T09:00:00Z"}))
        wobble = np.random.default_rng(day).normal(1, 0.005, len(summary))
        write_summary(folder.summary, summary.assign(median=summary["median"] * factor * wobble))
        tables.append(history_of(load(folder.path)))
    assert list(drifts(joined(tables))["name"]) == ["L1 latency", "L2 latency", "DRAM latency"]


def test_a_history_of_an_earlier_release_goes_on(run, tmp_path):
    first, second, third = (history_of(load(run("a", day, {"x": 1.02 - 0.02 * day}))) for day in (1, 2, 3))
    stored = joined([first, second]).drop(columns=["direction", "tolerance"]).assign(noise=0.002, least_loss=0.0)
    products = stored.query("name == 'Memory read'").assign(name="bf16 matrix product", unit="FLOP/s", noise=0.03)
    pd.concat([stored, products]).to_parquet(tmp_path / "gpu-history.parquet")
    history = read_history(tmp_path / "gpu-history.parquet")
    assert history.query("direction == 1").groupby("name")["tolerance"].max().to_dict() == pytest.approx(
        {"Memory read": 0.02, "Matrix product in bf16 (rate)": 0.174}, abs=0.001
    )
    (card,) = cards_of(joined([history, third]))
    assert len(card.visits) == 3 and list(card.drift) == ["Memory read"]


def test_a_fleet_without_retests_has_no_history(run, compare, capsys, tmp_path):
    in_this_process(capsys, "merge", run("a", 1, {"x": 1}), "--to", tmp_path / "fleet", "--no-report")
    code, text = compare(tmp_path / "fleet")
    assert code == 2 and "was measured twice" in text


def test_counters_outlast_raw_files_and_are_found_without_their_file(run):
    one = load(run("a", 1, {"x": 1, "y": 1}, readings={"x": {"lifetime_corrected": 2**40 + 1}}))
    joint = Record(other_readings={"gpu1": record_of(1, readings=[{"remapped_rows": 3}]).readings}).fail("error", "no")
    write_record(one.folder.on_shelf(one.manifest.planned()[0], "attempts", 1), joint)
    assert read_counters(one.folder, one.manifest)["gpu0"]["lifetime_corrected"] == 2**40 + 1
    one.folder.counters.unlink()
    table = joined([history_of(one)]).set_index(["device", "name"])["value"]
    assert (table["gpu0", "lifetime_corrected"], table["gpu1", "remapped_rows"]) == (2**40 + 1, 3)


def test_the_history_of_figures_has_the_runs_of_other_hosts(run, compare):
    runs = run("a", 1, {"x": 1}), run("b", 2, {"y": 0.9}), run("c", 3, {"z": 0.8}, model="Test H200")
    assert "bandwidth | 0.900 worse | 0.800 worse |" in compare(*runs, "--format", "markdown")[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "read", "options", "code", "words"),
    [
        (
            {"model": "H200", "uuid": "GPU-2"},
            1.4,
            [],
            0,
            ["No regression of the GPU", "--strict counts them", "+40% in"],
        ),
        ({"model": "H200", "uuid": "GPU-2"}, 1.4, ["--strict"], 1, ["Only timings that depend on the host"]),
        ({"model": "H200", "uuid": "GPU-2"}, 0.7, [], 1, ["-30% in memory read", "Some of the slower timings"]),
        ({"uuid": "GPU-2"}, 1, [], 1, ["their hosts may differ too"]),
        ({"driver": "590"}, 1, [], 1, ["host's CPU and the driver got slower (launch)"]),
    ],
)
def test_what_the_host_changed_is_told_apart(tmp_path, compare, change, read, options, code, words):
    def stored(name, speed, launch_s, card):
        return store_run(tmp_path / name, {READ: record_of(speed * 2e12), LAUNCH: record_of(launch_s, "s")}, card).path

    runs = stored("a", 1, 3e-6, CARD), stored("b", read, 9e-6, CARD.model_copy(update=change))
    found, text = compare(*runs, *options)
    assert found == code and all(part in text for part in words)
    assert ("<failure" in compare(*runs, *options, "--format", "junit")[1]) == code


def test_each_series_of_an_earlier_release_goes_on_under_a_present_name():
    assert set(EARLIER_NAMES.values()) <= set(history_of(load(DATA / "format-2-h100"))["name"])
