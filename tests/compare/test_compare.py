"""`gpuchar compare`."""

import json
import re
import shutil
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from helpers import DATA, ROOT, check_page, in_this_process
from markdown_it import MarkdownIt
from stored_runs import CARD, READ, record_of, store_run

from gpuchar.analysis.metrics import METRIC_COLUMNS
from gpuchar.analysis.summary import write_summary
from gpuchar.cli import main
from gpuchar.judge.compare.comparison import load_history
from gpuchar.judge.compare.environment import differences
from gpuchar.judge.compare.pairing import pair_cards
from gpuchar.judge.runs import open_run
from gpuchar.store.cells import Record
from gpuchar.store.findings import write_findings
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import Node, write_manifest

COPY, LAUNCH = "memory/copy/seq/int4", "launch/sync/host/all"
REFERENCE = ROOT / "results" / "reference-h100"


@pytest.fixture
def compare(capsys):
    return partial(in_this_process, capsys, "compare")


@pytest.fixture
def stored(tmp_path):
    return lambda name, *arguments, **config: store_run(tmp_path / name, *arguments, **config).path


def card(name="gpu0", host="node1", uuid=None, **changes):
    return CARD.model_copy(update={"name": name, "host": host, "uuid": uuid or f"GPU-{host}-{name}", **changes})


def rate(value, **options):
    return record_of(value * 3e12, limit=3.35e12, **options)


def time(value, **options):
    return record_of(value * 9e-6, "s", **options)


SWAPPED = {"worse": "better", "better": "worse"}
THROTTLED = {"readings": [{"throttle_reasons": 4}]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cell", "before", "after", "verdict"),
    [
        (READ, rate(1), rate(0.995), "same"),
        (READ, rate(1), rate(1 / 1.03), "worse"),
        (READ, rate(1), rate(1.03), "better"),
        (READ, rate(1), rate(0.97, spread=0.05), "too noisy"),
        (READ, rate(1), rate(1, spread=0.05), "too noisy"),
        (READ, rate(1), rate(0.5, spread=0.05), "worse"),
        ("memory/read/seq/int8", rate(1, **THROTTLED), rate(0.956, **THROTTLED), "same"),  # bytes follow the clock
        (READ, rate(0.9, **THROTTLED), rate(0.86, **THROTTLED), "worse"),
        (READ, rate(1, n=1), rate(0.999, n=1), "same"),
        (READ, rate(1, n=1), rate(0.9), "worse"),
        ("transfer/h2d/engine/pinned", rate(0.6), rate(0.39), "worse"),  # though it fell below half of its limit
        ("transfer/both/engine/pinned", record_of(89e9, limit=126e9), record_of(48e9, limit=126e9), "worse"),
        ("transfer/h2d/engine/pinned", rate(0.6), rate(0.48), "too noisy"),
        ("memory/rread/seq/int4", rate(0.2), rate(0.168), "worse"),  # a key figure has its own tolerance
        ("memory/rcopy/seq/int4", rate(0.2), rate(0.168), "too noisy"),
        (LAUNCH, time(1), time(1.1), "same"),
        (LAUNCH, time(1), time(1.3), "too noisy"),
        (LAUNCH, time(1), time(2), "worse"),
        (LAUNCH, time(1), time(0.5), "better"),
    ],
)
def test_verdicts(stored, cell, before, after, verdict):
    runs = [stored("a", {cell: before}), stored("b", {cell: after})]
    history = load_history(runs)
    (row,) = history.overall.figures.itertuples()
    assert (row.verdict, history.regressed) == (verdict, verdict == "worse")
    assert row.ci_low < row.ratio == pytest.approx(row.after / row.before) and row.ratio < row.ci_high
    assert list(load_history(runs[::-1]).overall.figures["verdict"]) == [SWAPPED.get(verdict, verdict)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "runs",
    [
        (DATA / "format-1-h100", REFERENCE),
        (DATA / "format-2-h100", REFERENCE),
        (DATA / "format-2-h200", REFERENCE.with_name("reference-h200")),
    ],
    ids=lambda runs: runs[0].name,
)
def test_healthy_gpus_differ_only_in_their_hosts_and_in_either_order_alike(runs):
    forth, back = (load_history(pair).overall for pair in (runs, runs[::-1]))
    both = forth.figures.merge(back.figures, on=METRIC_COLUMNS, validate="1:1")
    assert len(both) == len(forth.figures) == len(back.figures) > 500
    assert [SWAPPED.get(verdict, verdict) for verdict in both["verdict_x"]] == list(both["verdict_y"])
    assert list(both["detectable_x"]) == pytest.approx(list(both["detectable_y"]))
    assert set(both.loc[both["verdict_x"].isin(SWAPPED), "suite"]) <= {"transfer", "launch", "graph", "storm"}
    assert forth.slower_families["by_host"].all() and back.slower_families["by_host"].all()


def test_the_largest_changes_come_first(compare, stored):
    speeds = {"read": 0.99, "write": 0.9, "copy": 0.5, "rread": 0.95, "rcopy": 1.5, "rwrite": 2}
    before, after = ({f"memory/{test}/seq/int4": rate(s**power) for test, s in speeds.items()} for power in (0, 1))
    text = compare(stored("a", before), stored("b", after))[1]
    assert re.findall(r"^memory (\w+) seq", text, re.MULTILINE) == ["copy", "write", "rwrite", "rcopy", "rread", "read"]


@pytest.mark.slow
def test_the_threshold_decides_the_exit_code(compare, stored):
    runs = stored("a", {READ: rate(1)}), stored("b", {READ: rate(0.96)})
    codes = [compare(*runs, *options)[0] for options in ((), ("--threshold", "5%"), ("--threshold", "0.03"))]
    assert codes == [1, 0, 1]


def summary_run(path, summary, **manifest):
    """The reference run with other figures."""
    folder = RunFolder(path)
    write_manifest(folder.manifest, open_run(REFERENCE).manifest.model_copy(update=manifest))
    write_summary(folder.summary, summary)
    return path


def scaled(summary, factors):
    return summary.assign(**{name: summary[name] * factors for name in ("median", "ci_low", "ci_high", "share")})


def test_three_percent_in_one_cell_of_a_whole_real_run(tmp_path):
    summary = open_run(REFERENCE, summary_only=True).summary
    is_copy = (summary[["suite", "test", "mode", "type"]] == COPY.split("/")).all(axis=1)
    slowed = summary_run(tmp_path / "slowed", scaled(summary, np.where(is_copy, 1 / 1.03, 1)))
    figures = load_history([summary_run(tmp_path / "good", summary), slowed]).overall.figures
    assert figures.loc[figures["verdict"] == "worse", ["test", "mode", "type"]].to_numpy().tolist() == [
        ["copy", "seq", "int4"]
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "speed"),
    [
        ("suite == 'launch'", 1 / 1.7),
        ("suite == 'transfer'", 0.8),
        ("suite == 'compute' and metric == 'rate' and paced_by == 'power'", 0.88),
    ],
)
def test_a_loss_that_many_cells_share_and_none_could_show(compare, tmp_path, rows, speed):
    summary = open_run(REFERENCE, summary_only=True).summary
    factors = np.where(summary.eval(rows), np.where(summary["unit"].isin(["s", "cycles"]), 1 / speed, speed), 1)
    runs = summary_run(tmp_path / "good", summary), summary_run(tmp_path / "slowed", scaled(summary, factors))
    comparison = load_history(runs).overall
    assert not comparison.tally["worse"] and comparison.slower_families["speed"].min() == pytest.approx(speed)
    code, text = compare(*runs)
    assert code == 1 and f"Slower over many cells: {summary.query(rows)['suite'].iloc[0]}." in text
    assert f"Faster over many cells: {summary.query(rows)['suite'].iloc[0]}." in compare(*reversed(runs))[1]
    code, text = compare(*reversed(runs), "--format", "json")
    assert code == 0 and not any("cell" in family for family in json.loads(text)["comparisons"][0]["families"])


@pytest.mark.slow
def test_the_references_compare_in_any_folder_and_each_suite_is_shown(compare, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = compare("results/reference-h100", "results/reference-h200")[1].partition("RATIOS")[2]
    assert re.search(r"^memory .* better", text, re.MULTILINE) and re.search(
        r"^(launch|graph|storm) ", text, re.MULTILINE
    )


def test_a_gpu_against_the_device_cpu(stored):
    host = stored("cpu", {READ: rate(0.01, variant="cores")}, card("cpu", backend="cpu"))
    assert list(load_history([stored("gpu", {READ: rate(1)}), host]).overall.figures["variant"]) == ["best"]


@pytest.mark.slow
def test_one_sided_cells_and_the_environment(compare, stored):
    before = stored("a", {READ: rate(1), COPY: rate(1), LAUNCH: time(1), "memory/write/seq/int4": rate(1)})
    cells = {READ: rate(1), COPY: Record().fail("timeout", "hung"), LAUNCH: time(1, variant="other")}
    after = stored("b", cells, card(driver="590.2", uuid=CARD.uuid), memory={"chunk_size": "2GiB", "tests": "read"})
    code, text = compare(before, after, "--format", "json")
    document = json.loads(text)
    assert code == 1 and document["regression"]  # by the failed cell alone
    assert document["comparisons"][0]["counts"] == {"worse": 0, "better": 0, "too noisy": 0, "same": 1}
    assert document["environment"] == {
        "Findings": ["none", "failed_cell"],
        "Driver": ["580.1", "590.2"],
        "memory.chunk_size": ["auto", "2GiB"],
    }
    assert {(row["test"], row["only_in"], row["status"]) for row in document["comparisons"][0]["one_sided"]} == {
        ("copy", "a", "failed"),
        ("write", "a", "absent"),
        ("sync", "a", "ok"),
        ("sync", "b", "ok"),
    }
    assert compare(after, before)[0] == 0
    assert compare(before, stored("dead", {READ: cells[COPY]}))[0] == 1


@pytest.mark.parametrize(
    ("before", "after", "partners"),
    [
        ([card()], [card("gpu3", "other", model="H200")], ["node1/gpu0"]),
        (
            [card(), card("gpu1")],
            [card(uuid="GPU-node1-gpu1"), card("gpu1", uuid="GPU-node1-gpu0")],
            ["node1/gpu1", "node1/gpu0"],
        ),
        ([card(), card("gpu1")], [card(host="other"), card("gpu1", "other")], ["node1/gpu0", "node1/gpu1"]),
        ([card()], [card(host="a"), card("gpu1", "b")], ["node1/gpu0", "node1/gpu0"]),
        ([card(host="a"), card(host="b")], [card(host="b", uuid="new"), card(host="c")], ["b/gpu0", "a/gpu0 b/gpu0"]),
        ([card(host="a"), card(host="b", model="H200")], [card(host="c", model="A100")], [""]),
        ([card("cpu", h, "cpu") for h in "ab"], [card("cpu", h, "cpu") for h in "ba"], ["b/cpu", "a/cpu"]),
    ],
    ids=["one each", "renumbered", "two hosts", "reference", "replaced and new", "no such model", "no uuid"],
)
def test_pairing(before, after, partners):
    assert [" ".join(f"{d.host}/{d.name}" for d in pair.partners) for pair in pair_cards(before, after)] == partners


def test_eight_cards_together_are_not_set_against_one(stored):
    soak = "compute/soak/all/all"
    many = stored("many", {READ: rate(1), soak: [record_of(8e14, "FLOP/s"), Record("skipped")]}, card(), card("gpu1"))
    comparison = load_history([many, stored("one", {READ: rate(1), soak: record_of(4e14, "FLOP/s")}, card())]).overall
    assert list(comparison.figures["test"]) == ["read"] and not comparison.tally["worse"]
    assert comparison.lost[["device", "reason"]].to_numpy().tolist() == [["gpu1", "no matching GPU"]]


def fleet(path, one_card, speeds, driver):
    """`speeds` has a row a host, of one GPU, and a factor for each of `one_card`'s rows."""
    hosts = [f"n{number:02}" for number in range(len(speeds))]
    summary = pd.concat([scaled(one_card, row).assign(host=host) for host, row in zip(hosts, speeds, strict=True)])
    write_findings(RunFolder(path).findings, [])
    devices = tuple(card(host=host, driver=driver) for host in hosts)
    return summary_run(
        path, summary, devices=devices, cells=(), nodes=tuple(Node(name=h, state="measured") for h in hosts)
    )


@pytest.mark.slow
def test_a_fleet_shows_one_slow_card_and_what_slowed_them_all(compare, tmp_path):
    one_card = store_run(tmp_path / "card", {READ: rate(1), LAUNCH: time(1)}).summary
    random = np.random.default_rng(1)
    before, again, after = (np.exp(random.normal(0, [0.001, 0.07], (64, 2))) for _ in range(3))
    after[:, 1] *= 1.25
    after[7, 0] *= 0.96
    runs = [
        fleet(tmp_path / n, one_card, s, d)
        for n, s, d in (("a", before, "580"), ("b", again, "580"), ("c", after, "590"))
    ]
    assert compare(*runs[:2])[0] == 0
    code, text = compare(runs[0], runs[2], "--format", "json")
    (comparison,) = json.loads(text)["comparisons"]
    assert code == 1 and [(f["host"], f["suite"], f["verdict"], f["cards"]) for f in comparison["figures"]] == [
        ("all hosts", "memory", "same", 64),
        ("all hosts", "launch", "worse", 64),
        ("n07", "memory", "worse", 1),
    ]
    assert json.loads(text)["environment"]["Driver"] == ["580", "590"]
    lucky = store_run(tmp_path / "lucky", {READ: rate(1), LAUNCH: time(0.8)}).path
    assert compare(lucky, runs[1])[0] == 0  # 64 hosts do not make one GPU's figure more certain
    newcomer = store_run(tmp_path / "new", {READ: rate(0.9)}).path
    assert compare(runs[0], newcomer)[0] == 1 and "n07 gpu0" in compare(tmp_path / "card", runs[2])[1]


@pytest.mark.slow
def test_an_unchanged_fleet_passes_though_single_timings_stray_beyond_their_tolerance(tmp_path):
    one_card = store_run(tmp_path / "card", {f"launch/{test}/host/all": time(1) for test in "abcdefgh"}).summary
    before, after = np.exp(0.1 * np.random.default_rng(1).standard_t(8, (2, 300, 8)))
    after[7, 0] = 2.3 * before[7, 0]
    runs = fleet(tmp_path / "a", one_card, before, "580"), fleet(tmp_path / "b", one_card, after, "580")
    assert not load_history(runs).regressed


def test_half_of_a_fleet_cannot_hide_in_its_own_scatter(tmp_path):
    one_card = store_run(tmp_path / "card", {READ: rate(1)}).summary
    runs = fleet(tmp_path / "a", one_card, [[1]] * 8, "580"), fleet(tmp_path / "b", one_card, [[1], [0.9]] * 4, "580")
    worse = load_history(runs).overall.figures.query("verdict == 'worse'")
    assert list(worse["host"]) == ["all hosts", "n01", "n03", "n05", "n07"]


def test_imported_figures_stand_beside_ours(compare, tmp_path):
    peers = DATA / "peers"
    assert main(["import", str(peers / "o2.log"), str(peers / "nvbandwidth.json"), "--to", str(tmp_path / "old")]) == 0
    rows = load_history([tmp_path / "old", DATA / "format-1"]).overall.figures.set_index(["test", "mode"])
    assert list(rows["verdict"].sort_index()) == ["better"] * 4
    assert rows.loc[("copy", "seq"), ["variant", "before"]].tolist() == ["best", pytest.approx(2.92174e12)]
    code, text = compare(tmp_path / "old", tmp_path / "old")
    assert code == 0 and "from old (1) to old (2)" in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("speeds", "code", "row"),
    [
        ((1, 0.985, 0.97), 1, "0.985 | 0.970 worse"),
        ((1, 1.05, 1), 1, "1.050 better | 1.000"),
        ((1, 0.9, 1), 0, "0.900 worse | 1.000"),
    ],
    ids=["creeping", "a gain lost", "mended"],
)
def test_history(compare, stored, speeds, code, row):
    runs = [stored(f"{day}/run", {READ: rate(speed)}) for day, speed in enumerate(speeds)]
    found, text = compare(*runs, "--format", "markdown")
    assert found == code and "| Figure | 1/run | 2/run |" in text and f"bandwidth | {row} |" in text


NAME = "<script>a|b*c*[d](e)_f_"


def test_names_stay_text(compare, stored):
    runs = stored("a", {READ: rate(1)}), stored(NAME, {READ: rate(1)}, card(model=f"{NAME}\n\x1b[2J"))
    html = MarkdownIt("js-default", {"html": True}).render(compare(*runs, "--format", "markdown")[1])
    escaped = NAME.replace("<", "&lt;").replace(">", "&gt;")
    assert f"<th>{escaped}</th>" in html and f"<td>{escaped} ?[2J</td>" in html
    assert "\x1b" not in compare(*runs)[1]


def test_bad_input(compare, stored, tmp_path):
    run, other = stored("a", {READ: rate(1)}), stored("b", {LAUNCH: time(1)})
    (tmp_path / "index.html").write_text("mine")
    for arguments, words in (
        ((run,), "give from 2"),
        ((run, tmp_path / "none"), "is not a run"),
        ((run, other), "no figure in common (a has memory; b has launch)"),
        ((stored("empty", {}), run), "empty has no figure"),
        ((run, tmp_path / "empty"), "empty has no figure"),
        ((run, run, "--threshold", "5"), "write it like 5%"),
        ((run, run, "--threshold", "100%"), "less than 100%"),
        ((run, run, "--report", tmp_path), "holds another page"),
    ):
        code, text = compare(*arguments)
        assert code == 2 and words in text, text


def test_the_rendered_history(compare, stored, tmp_path, chromium):
    runs = [stored(n, {READ: rate(s), LAUNCH: time(1)}) for n, s in (("a", 1), (NAME, 1), ("c 'x'", 0.9))]
    assert compare(*runs, "--report", tmp_path / "out")[0] == 1
    assert str(tmp_path) not in (tmp_path / "out" / "compare.ipynb").read_text()
    shutil.copy(tmp_path / "out" / "index.html", tmp_path / "alone.html")
    page = check_page(chromium, tmp_path / "alone.html", 390)
    assert page.locator(".verdict.error").first.inner_text().startswith("Regression from a to c 'x'. Figures: 1 worse")
    assert NAME in page.inner_text("main") and page.locator("img").count() == 3


PINNED, PAGEABLE = "transfer/h2d/engine/pinned", "transfer/d2h/engine/pageable"


def of_method(record, method=2):
    record.note(method=method)
    return record


@pytest.mark.slow
@pytest.mark.parametrize(
    ("patterns", "code", "tests"),
    [
        (["launch"], 0, ["sync"]),
        (["transfer/h2d/*"], 0, ["h2d"]),
        (["transfer/"], 1, ["h2d"]),  # by its failed cell
        (["*/pinned", "memory/read"], 1, ["read", "h2d"]),
        ([LAUNCH], 0, ["sync"]),
    ],
)
def test_only_some_cells(compare, stored, patterns, code, tests):
    cells = {READ: rate(1), LAUNCH: time(1), PINNED: rate(1), PAGEABLE: rate(1)}
    runs = stored("a", cells), stored("b", cells | {READ: rate(0.9), PAGEABLE: Record().fail("timeout", "hung")})
    found, text = compare(runs[0], *runs, *(f"--only={pattern}" for pattern in patterns), "--format", "json")
    document = json.loads(text)
    assert (found, document["only"]) == (code, patterns)
    assert [figure["test"] for figure in document["comparisons"][-1]["figures"]] == tests


def test_a_filter_that_matches_nothing_says_what_there_is(compare, stored):
    runs = stored("a", {READ: rate(1), PINNED: rate(1), PAGEABLE: rate(1)}), stored("b", {READ: rate(1)})
    for pattern, words in (
        ("mem", "they have memory, transfer\n"),
        ("", "they have memory, transfer\n"),
        ("transfer/h2x/*", "they have transfer/h2d, transfer/d2h\n"),
        (f"{PINNED}/4B", f"they have {PINNED}\n"),
    ):
        code, text = compare(*runs, "--only", "memory", "--only", pattern)
        assert code == 2 and f'"{pattern}" matches no' in text and words in text, text
    code, text = compare(*runs, "--only", "transfer")
    assert code == 2 and "among the cells of --only (a has transfer; b has no figure)" in text


def junit_cases(text):
    """By test suite, class and name: the outcome and its text."""
    root = ElementTree.fromstring(text)
    cases = {
        (suite.get("name"), case.get("classname"), case.get("name")): (case[0].tag, case[0].text) if len(case) else None
        for suite in root
        for case in suite
    }
    assert int(root.get("tests")) == len(cases)
    assert int(root.get("failures")) == sum(found is not None and found[0] == "failure" for found in cases.values())
    return cases


@pytest.mark.slow
@pytest.mark.parametrize(
    ("later", "is_gone", "reason"),
    [
        ({}, True, "not in the run"),
        ({LAUNCH: Record("skipped", "no gate")}, True, "skipped: no gate"),
        ({LAUNCH: of_method(time(3))}, False, "measured by another method (version 2, not 1)"),
        ({LAUNCH: time(1, variant="other")}, False, "other variants"),
    ],
)
def test_a_cell_that_is_gone_fails_and_strict_fails_any_that_vanished(compare, stored, later, is_gone, reason):
    runs = stored("a", {READ: rate(1), LAUNCH: time(1)}), stored("b", {READ: rate(1)} | later)
    for options, code in (((), is_gone), (("--strict",), 1)):
        found, text = compare(*runs, *options, "--format", "junit")
        tag, words = junit_cases(text)["a to b", "gpuchar.node1.gpu0", LAUNCH]
        assert (found, tag) == (code, "failure" if code else "skipped") and reason in words
    assert compare(*runs, "--strict", "--only", "memory")[0] == 0
    code, text = compare(*runs, "--strict", "--only", "launch")
    assert code == 1 and "With --strict, 1 cell that could not be compared" in text


@pytest.mark.slow
def test_strict_passes_new_cells_and_fewer_variants_and_sees_the_last_step(compare, stored):
    both = rate(1)
    both.samples |= rate(1, variant="more").samples
    first, fuller = stored("a", {READ: both}), stored("b", {READ: rate(1), LAUNCH: time(1)})
    assert compare(first, fuller, "--strict")[0] == 0
    code, text = compare(first, fuller, stored("c", {READ: rate(1)}), "--strict")
    assert code == 1 and "Regression from b to c" in text and "launch: sync/host/all" in text


@pytest.mark.slow
def test_a_new_card_does_not_hide_one_that_left_the_fleet(compare, tmp_path):
    one_card = store_run(tmp_path / "card", {READ: rate(1), LAUNCH: time(1)}).summary
    before = fleet(tmp_path / "a", one_card, np.ones((4, 2)), "580")
    after = fleet(tmp_path / "b", one_card, np.ones((4, 2)), "580")
    for file in after.iterdir():
        file.write_text(file.read_text().replace("n03", "n04"))
    assert [load_history([before, after], gpus=[host]).regressed for host in ("n01", "n03")] == [False, True]
    assert compare(tmp_path / "card", after, "--strict")[0] == 0
    assert "Gone: n03 gpu0" in compare(before, after)[1]
    code, text = compare(before, after, "--only", "launch", "--format", "junit")
    cases = {key[1:]: found and found[0] for key, found in junit_cases(text).items()}
    assert code == 1 and cases == {
        ("gpuchar", "verdict"): "failure",
        ("gpuchar.all hosts", LAUNCH): None,
        ("gpuchar.n03.gpu0", LAUNCH): "failure",
    }


@pytest.mark.slow
def test_a_cell_that_a_host_has_once_is_not_gone_from_its_other_gpus(stored):
    reference, cards = stored("a", {READ: rate(1), LAUNCH: time(1)}), (card(host="b"), card("gpu1", "b"))
    whole = stored("b", {READ: rate(1), LAUNCH: [time(1), Record("skipped")]}, *cards)
    assert not load_history([reference, whole]).regressed
    part = stored("c", {READ: [rate(1), Record("skipped")], LAUNCH: time(1)}, *cards)
    assert load_history([reference, part]).overall.lost[["device", "test"]].to_numpy().tolist() == [["gpu1", "read"]]


def test_another_method_is_named_and_is_no_regression(compare, stored):
    before = stored("a", {READ: rate(1), LAUNCH: time(1)})
    code, text = compare(before, stored("b", {READ: rate(1), LAUNCH: of_method(time(3))}))
    assert code == 0 and "Measured by another method, and so not compared: launch." in text
    code, text = compare(before, stored("c", {LAUNCH: of_method(time(3))}))
    assert code == 2 and "different methods (a has launch version 1; c has launch version 2)" in text


def test_a_fleet_of_two_methods_pools_each_apart(tmp_path):
    one_card = store_run(tmp_path / "card", {READ: rate(1)}).summary
    runs = [fleet(tmp_path / name, one_card, [[1]] * 4 + [[0.5]] * 3, "580") for name in "ab"]
    for run, methods in zip(runs, ([1, 1, 1, 1, 2, 2, 2], [1, 1, 1, 2, 2, 2, 2]), strict=True):
        write_summary(run / "summary.csv", open_run(run).summary.assign(method=methods))
    comparison = load_history(runs).overall
    pooled = comparison.figures.query("host == 'all hosts'")
    assert pooled[["method", "cards", "before"]].to_numpy().tolist() == [[1, 3, 3e12], [2, 3, 1.5e12]]
    assert list(comparison.of_other_methods["host"]) == ["n03"] and not comparison.regressed


def test_junit_has_a_case_for_each_cell_of_the_deciding_steps(compare, stored):
    cells = {READ: rate(1), COPY: rate(1), LAUNCH: time(1), PINNED: rate(1)}
    last = {READ: rate(0.9), COPY: Record().fail("timeout", "hung <&\x1b>"), LAUNCH: time(1.3)}
    code, text = compare(stored("a", cells), stored("b", cells), stored("c", cells | last), "--format", "junit")
    cases = junit_cases(text)
    assert code == 1 and {suite for suite, _, _ in cases} == {"a to c", "b to c"}
    found = {name: outcome for (suite, _, name), outcome in cases.items() if suite == "a to c"}
    assert found[READ][0] == found["verdict"][0] == "failure" and "worse, ratio 0.900" in found[READ][1]
    assert found[COPY] == ("failure", "In c: failed: hung <&?>")
    assert found[LAUNCH][0] == "system-out" and found[PINNED] is None


def test_junit_fails_a_slower_family(compare, stored):
    cells = [f"launch/{test}/host/all" for test in "abcde"]
    runs = (stored(name, dict.fromkeys(cells, time(factor))) for name, factor in (("a", 1), ("b", 1.5)))
    cases = junit_cases(compare(*runs, "--format", "junit")[1])
    name = "taken together, 5 cells of launch: a, b, c, d, e"
    assert cases["a to b", "gpuchar.node1.gpu0", name] == ("failure", "Median loss 33%")


def test_what_a_run_did_not_record_is_no_difference(stored):
    shared = DATA / "format-1-shared-card"
    assert differences({"raw": open_run(shared), "summary": open_run(shared, summary_only=True)}) == {}
    known = card(firmware="1"), card("gpu1", firmware="1")
    unknown = card(firmware="1", multiprocessors=0), card("gpu1", driver=None, multiprocessors=0)
    runs = stored("a", {READ: rate(1)}, *known), stored("b", {READ: rate(1)}, *unknown)
    assert differences(load_history(runs).runs) == {}


@pytest.mark.slow
def test_the_page_follows_the_options(compare, stored, tmp_path):
    runs = stored("a", {READ: rate(1), LAUNCH: time(1)}), stored("b", {READ: rate(0.5)})
    assert compare(*runs, "--only", "launch", "--strict", "--report", tmp_path / "out")[0] == 1
    page = (tmp_path / "out" / "index.html").read_text()
    assert (
        "With --strict, 1 cell" in page and "Only these cells are compared: launch." in page and "1 worse" not in page
    )
