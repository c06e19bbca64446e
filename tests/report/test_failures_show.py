"""A page never shows a failure as healthy, and shows the figure or the test that failed."""

import re
import shlex
import shutil

import pytest
from dated_runs import WRONG, dated_run
from helpers import in_this_process
from matplotlib.figure import Figure
from stored_runs import CARD, READ, record_of, store_run

from gpuchar import load
from gpuchar.findings import KINDS
from gpuchar.fleet.gathering import tell_nodes
from gpuchar.report import acceptance, fleet, overview, suite_page
from gpuchar.report.card_history import cards_in, on_page, sentence
from gpuchar.report.datasheet import entries
from gpuchar.report.last_lines import last_lines
from gpuchar.report.publish.aliases import alias
from gpuchar.store.cells import Record, Sample
from gpuchar.suites.hierarchy import plots as hierarchy_plots
from gpuchar.suites.integrity import report as integrity
from gpuchar.units import apart, show_share

CON, WRITE, LAUNCH = "memory/read/con/int4", "memory/write/seq/int4", "launch/batch/host/all"


def rate(value):
    return record_of(value, limit=3.35e12)


def crashed():
    return Record().fail("crash", "the cell's process was killed by SIGSEGV")


def shown(run):
    return {entry.line.label: (entry.state, entry.text, entry.remark) for entry in entries(run)}


def first_screen(run):
    return "".join(block for block in overview.health(run) if isinstance(block, str))


def merged(capsys, tmp_path, *runs):
    in_this_process(capsys, "merge", *runs, "--to", tmp_path / "fleet", "--no-report")
    return load(tmp_path / "fleet")


def test_each_figure_that_misses_a_threshold_is_red_with_its_bound(tmp_path):
    run = store_run(tmp_path, {READ: rate(3.2e12), CON: rate(3.0999e12), WRITE: rate(3e12)})
    run.folder.thresholds.write_text("thresholds:\n- {suite: memory, min: 3100 GB/s}\n")
    assert [(e.state, e.text, e.expected, e.line.cell) for e in entries(run)] == [
        ("error", "3,099.9 GB/s", "at least 3,100.0 GB/s", CON),
        ("error", "3,000 GB/s", "at least 3,100 GB/s", WRITE),
    ]


def test_a_tile_shows_its_slow_mode_and_links_to_its_row(tmp_path):
    run = store_run(tmp_path, {READ: rate(3.217e12), CON: rate(1e12)})
    [entry] = entries(run)
    assert (entry.state, entry.text, entry.line.cell) == ("warning", "1,000 GB/s", CON)
    assert f'id="{entry.link("row").partition("#")[2]}"' in "".join(suite_page.all_rows(run.of_suite("memory")))


def test_a_waived_figure_is_neither_red_nor_green(tmp_path):
    run = store_run(tmp_path, {READ: crashed()}, health={"waive": ["failed_cell"]})
    assert shown(run) == {"Memory read": ("warning", "Failed", "did not finish (waived)")}


def test_a_failed_test_keeps_its_tile_and_its_section(tmp_path, blocks_of):
    run = store_run(tmp_path, {READ: crashed(), LAUNCH: record_of(3e-6, "s")})
    assert shown(run)["Memory read"] == ("error", "Failed", "did not finish")
    assert re.search(r'tile error">\s*<a href="memory.html">Memory read</a>\s*<strong>Failed', first_screen(run))
    assert "Memory read" in "".join(overview.datasheet(run))
    assert any(marks.get("is_gap") and f"Failed ({READ})" in block for block, marks in blocks_of(tmp_path, "memory"))


def test_a_test_that_failed_in_one_mode_is_not_green_in_another(tmp_path):
    run = store_run(tmp_path, {READ: rate(3.2e12), CON: crashed(), WRITE: rate(3e12)})
    assert shown(run) == {
        "Memory read": ("error", "Failed", "did not finish"),
        "Memory write": ("pass", "3,000 GB/s", ""),
    }
    assert entries(run)[0].line.cell == CON


def test_a_gpu_that_needs_a_waiver_is_not_called_healthy(tmp_path):
    run = store_run(tmp_path, {READ: rate(3.2e12), WRITE: crashed()}, health={"waive": ["failed_cell"]})
    assert re.search("<strong>(.*?)</strong>", first_screen(run))[1] == "Passes"


def test_a_node_shows_the_figure_that_is_slow_only_beside_its_fleet(tmp_path, capsys):
    runs = [dated_run(tmp_path, host, 1, {host: 0.9 if host == "a" else 1}) for host in "abcd"]
    assert shown(load(runs[0]))["Memory read"][0] == "pass"
    tell_nodes(whole := merged(capsys, tmp_path, *runs))
    node = load(whole.folder.node("a").path)
    assert shown(node) == {"Memory read": ("error", "2,700 GB/s", "too slow")}
    assert "<td>too slow</td>" in "".join(overview.datasheet(node))
    copy = shutil.copytree(node.path, tmp_path / "copy")
    assert shown(load(copy)) == shown(node)


def test_a_failed_test_of_one_gpu_stands_in_the_others_column(tmp_path):
    page = first_screen(load(dated_run(tmp_path, "a", 1, {"x": 1, "y": WRONG})))
    assert re.findall(r"<th>(.*?)</th>", page) == ["GPU", "Verdict", "Memory read"]
    assert re.findall(r'<td class="(\w*)" title.*?html[^>]*>(.*?)</a>', page) == [
        ("", "3,000 GB/s"),
        ("error", "Failed"),
    ]


@pytest.mark.parametrize("status", ["ok", "failed"])
def test_ecc_errors_are_shown_on_their_pattern(tmp_path, status):
    record = Record(samples=dict.fromkeys(("zeros", "random"), rate(3e12).samples["tuned"]))
    record.note(tested_bytes=2**35, free_bytes=2**36)
    record.note("zeros", ecc_corrected=0, ecc_uncorrected=0)
    record.note("random", ecc_corrected=3, ecc_uncorrected=0)
    record = record.fail("wrong_data", "a bit flipped") if status == "failed" else record
    run = store_run(tmp_path, {"integrity/memory/all/all": record})
    assert next(integrity.describe(run)) == 'The memory had 3 corrected ECC errors in the pattern "random".'
    last = {"ok": "3 corrected ECC errors", "failed": "FAILED, with 3 corrected ECC errors"}[status]
    assert list(list(integrity.pattern_table(run))[-1]["Result"]) == ["right data", last]


@pytest.mark.parametrize("has_counters", [False, True])
def test_a_pattern_that_fails_at_once_is_not_laid_on_the_one_before(tmp_path, has_counters):
    record = Record(samples={"zeros": rate(3e12).samples["tuned"], "random": []}).fail("wrong_data", "a bit flipped")
    record.note("zeros", awaited="none")
    record.note("random", ecc_corrected=0 if has_counters else None)
    [table] = integrity.pattern_table(store_run(tmp_path, {"integrity/memory/all/all": record}))
    assert list(table["Result"]) == (["right data", "FAILED"] if has_counters else ["right data"])


def test_a_failed_soak_is_drawn_up_to_the_failure(tmp_path, blocks_of):
    units = {"temperature": "°C", "power": "W", "clock": "Hz"}
    samples = [Sample(name, 60 + s, unit, 0, None, s) for s in (1, 2, 3) for name, unit in units.items()]
    record = Record(samples={"fp16": samples}).fail("wrong_data", "a product is wrong")
    record.note(cards="gpu0")
    store_run(tmp_path, {"compute/soak/all/all": record})
    figures = {f.get_suptitle(): f.axes[0] for f, _ in blocks_of(tmp_path, "compute") if isinstance(f, Figure)}
    assert list(figures) == [f"Soak: {name}" for name in units]
    assert list(figures["Soak: temperature"].lines[0].get_ydata()) == [61, 62, 63]


def test_every_fault_that_leads_to_the_vendor_names_the_command():
    for name, kind in KINDS.items():
        assert kind.get("for_vendor", False) == ("`gpuchar evidence`" in kind["next_step"]), name
        assert kind.get("for_vendor") or kind["severity"] == "note" or "vendor" not in kind["next_step"], name


@pytest.mark.slow
def test_the_command_for_the_vendor_runs(tmp_path, capsys, monkeypatch):
    assert "evidence" not in first_screen(load(dated_run(tmp_path / "results", "a", 1, {"x": 1})))
    run = load(dated_run(tmp_path / "results", "a", 2, {"x": WRONG}))
    command = re.search("<code>(gpuchar evidence .*?)</code>", first_screen(run))[1]
    monkeypatch.chdir(tmp_path)
    assert in_this_process(capsys, *shlex.split(command)[1:])[0] == 0 and (tmp_path / "evidence.zip").exists()
    assert f"evidence {run.path} --to" in last_lines(run)


@pytest.mark.parametrize(
    ("speeds", "fall"),
    [
        ([1, 1, 1, 0.5], ["Memory read"]),
        ([1, 0.5], ["Memory read"]),
        ([1, WRONG], ["wrong_data", "nothing_measured"]),
        ([1, 1, 1.05, 1], []),  # one lucky run
        ([1, 0.99], []),
    ],
)
def test_a_gpu_that_got_worse_in_its_last_run_comes_first(tmp_path, speeds, fall):
    runs = [load(dated_run(tmp_path, "a", day, {"x": 1, "y": speed})) for day, speed in enumerate(speeds, 1)]
    cards = cards_in(runs)
    assert (cards[0].place, list(cards[0].fall)) == ("a gpu1" if fall else "a gpu0", fall)
    assert ("No drift" in sentence(cards)) == (not fall)


def test_a_gpu_that_stays_faulty_has_no_green_history(tmp_path):
    [page] = on_page(cards_in(load(dated_run(tmp_path, "a", day, {"x": 1, "y": WRONG})) for day in (1, 2)))
    assert "finding pass" not in page
    assert re.findall(r'<td class="warning">.*?(\w+_\w+)', page) == ["wrong_data"]
    assert re.findall(r'x="-6".*?>(.*?)<', page) == ["3,150", "2,850"]  # with a unit, an axis label is cut off


def test_a_fleet_lists_as_many_slow_gpus_as_it_counts(tmp_path, capsys):
    alone = dated_run(tmp_path, "a", 1, {"x": 0.5}, model="Another model")
    run = merged(capsys, tmp_path, alone, dated_run(tmp_path, "b", 1, {"p": 1, "q": 1, "r": 1, "s": 0.9}))
    [table] = fleet.ranking(run)
    assert "Slow GPUs: 2." in next(fleet.health(run))
    assert table[["Host", "GPU", "Measured"]].to_numpy().tolist() == [
        ["a", "gpu0", "1,500 GB/s"],
        ["b", "gpu3", "2,700 GB/s"],
    ]


def test_a_figure_and_its_bound_never_read_alike(tmp_path):
    assert apart(722.96e12, 723.01e12, "FLOP/s") == ("722.96 TFLOP/s", "723.01 TFLOP/s")
    assert apart(700e12, 723.01e12, "FLOP/s") == ("700 TFLOP/s", "723 TFLOP/s")
    bound = store_run(tmp_path / "a", {READ: rate(3e12)}).verdict.bounds["bound"].item()
    [found] = (f for f in store_run(tmp_path / "b", {READ: rate(bound - 2e8)}).finding_list if f.counts)
    assert re.findall(r"([\d,.]+) GB/s", found.message)[:2] == [f"{value / 1e9:,.1f}" for value in (bound - 2e8, bound)]


@pytest.mark.parametrize(
    ("bound", "value", "figure", "margin"),
    [
        ("min: 3100 GB/s", 3099.96e9, "3,099.96 GB/s", "−0.001%"),
        ("max: 3100 GB/s", 3100.3e9, "3,100.3 GB/s", "−0.01%"),
        ("min: 1000 GB/s, max: 3100 GB/s", 3100.3e9, "3,100.3 GB/s", "−0.01%"),
        ("min_share: 90%", 3014e9, "3,014 GB/s (89.97% of the limit)", "−0.03%"),
    ],
)
def test_a_figure_and_its_threshold_never_read_alike(tmp_path, bound, value, figure, margin):
    run = store_run(tmp_path, {READ: rate(value)})
    run.folder.thresholds.write_text(f"thresholds:\n- {{suite: memory, {bound}}}\n")
    [found] = (f for f in run.finding_list if f.code == "threshold")
    [sheet] = acceptance.sheet(run)
    assert f" is {figure.replace(' of the limit', '')}" in found.message
    assert f"<td>{figure}<small>" in sheet and f">{margin}<" in sheet


def test_a_share_has_more_decimals_only_near_its_bound():
    assert [show_share(share, 0.9) for share in (0.8, 0.89996, 0.9)] == ["80.0%", "89.996%", "90.0%"]


def test_the_terminal_has_no_command_that_names_an_alias(tmp_path, capsys):
    host = alias(b"sixteen letters!", "host", "a")
    lines = last_lines(merged(capsys, tmp_path, dated_run(tmp_path, host, 1, {"x": WRONG})))
    assert f"Bad nodes: {host}" in lines and host not in lines.partition(f"Bad nodes: {host}")[2]
    assert "--to evidence.zip" not in lines


@pytest.mark.parametrize(("slowest", "scale"), [(0.997, (-10, 10)), (0.7, (-30, 10))])
def test_the_sm_maps_scale_reaches_to_where_an_sm_is_slow(tmp_path, slowest, scale):
    samples = [Sample("cycles", 200, "cycles", sm) for sm in (None, *range(24))]
    samples += [Sample("rate", slowest if sm == 3 else 1, "FLOP/s", sm) for sm in (None, *range(24))]
    run = store_run(tmp_path, {"hierarchy/map/all/all": Record(samples={"all": samples})}, CARD)
    scales = [figure.axes[0].images[0].get_clim() for figure in hierarchy_plots.chip(run)]
    assert scales == [(160, 250), pytest.approx(scale)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("speed", "retested", "expected"),
    [
        (WRONG, READ, ("error", "3,000 GB/s", "wrong data on 2026-01-01")),
        (0.5, CON, ("warning", "1,500 GB/s", "too slow on 2026-01-01")),
        (0.5, LAUNCH, ("warning", "1,500 GB/s", "too slow on 2026-01-01")),
        (0.5, READ, ("pass", "3,000 GB/s", "")),
    ],
)
def test_what_an_earlier_run_found_stays_on_the_page(tmp_path, capsys, blocks_of, speed, retested, expected):
    runs = dated_run(tmp_path, "a", 1, {"x": speed}), dated_run(tmp_path, "a", 2, {"x": 1}, [retested])
    whole = merged(capsys, tmp_path, *runs)
    node = load(whole.folder.node("a").path)
    assert shown(node)["Memory read"] == expected
    page = "".join(block for block, _ in blocks_of(node.path, "overview") if isinstance(block, str))
    assert ("banner pass" in page) == (expected[0] == "pass")
    assert ("memory.html" in page) == (retested != LAUNCH)
    assert ("verdict pass" in blocks_of(whole.path, "fleet")[0][0]) == (expected[0] == "pass")
