"""Evidence of a fault is never lost, and a damaged run never passes."""

import json
import shutil
from functools import partial

import pandas as pd
import pytest
from helpers import DATA, ROOT, in_this_process
from named_runs import stored_fleet
from stored_runs import CARD, READ, record_of, store_run

from gpuchar.analysis.summary import read_summary, write_summary
from gpuchar.judge.runs import aggregate
from gpuchar.report.publish import site
from gpuchar.store.cells import Cell, Record, read_record, write_record
from gpuchar.store.folder import RunFolder

CELL = Cell("gpu0", *READ.split("/"))
GOOD = record_of(3.2e12, limit=3.35e12)
WRONG = Record().fail("wrong_data", "3 words differ")
ECC = record_of(3.2e12, limit=3.35e12, readings=[{"ecc_uncorrected": 0}, {"ecc_uncorrected": 2}])


@pytest.fixture
def check(capsys):
    return partial(in_this_process, capsys, "check")


def measured_again(path, first):
    folder = store_run(path, {READ: first}).folder
    folder.keep(CELL)
    write_record(folder.raw(CELL), GOOD)
    aggregate(folder)
    return folder


def with_semicolons(path):
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    table.replace(r"^(\d+)\.(\d+(e.\d+)?)$", r"\1,\2", regex=True).to_csv(
        path, sep=";", index=False, encoding="utf-8-sig"
    )


def edit_manifest(path, **values):
    file = RunFolder(path).manifest
    file.write_text(json.dumps(json.loads(file.read_text()) | values))


def fails_with(code, outcome):
    return outcome[0] == 1 and f" {code}: " in outcome[1]


@pytest.mark.slow
@pytest.mark.parametrize(("first", "code"), [(ECC, "ecc_errors"), (WRONG, "wrong_data")])
def test_a_fault_outlasts_its_cell_and_even_the_raw_files(check, tmp_path, first, code):
    measured_again(tmp_path, first)
    assert fails_with(code, check(tmp_path))
    for name in ("attempts", "superseded", "raw"):
        shutil.rmtree(tmp_path / name, ignore_errors=True)
        assert fails_with(code, check(tmp_path)), name
    with_semicolons(tmp_path / "findings.csv")
    assert fails_with(code, check(tmp_path))


@pytest.mark.parametrize("resave", [with_semicolons, lambda path: path.write_text(path.read_text()[:-30])])
def test_an_attempt_that_was_saved_again_keeps_its_wrong_data(check, tmp_path, resave):
    folder = measured_again(tmp_path, WRONG)
    folder.findings.unlink()
    resave(folder.on_shelf(CELL, "attempts", 1))
    assert fails_with("wrong_data", check(tmp_path))


def test_an_attempt_that_cannot_be_read_does_not_pass(check, tmp_path):
    measured_again(tmp_path, Record().fail("error", "hung")).on_shelf(CELL, "attempts", 1).write_text("?")
    assert fails_with("damaged_run", check(tmp_path))


def test_a_damaged_cell_is_kept_once_and_passes_when_it_is_measured_again(check, tmp_path):
    folder = store_run(tmp_path, {READ: GOOD}).folder
    folder.raw(CELL).write_text("?")
    assert fails_with("failed_cell", check(tmp_path))
    for _ in range(2):
        folder.keep(CELL)
    write_record(folder.raw(CELL), GOOD)
    assert check(tmp_path)[0] == 0
    assert [path.read_text() for path in tmp_path.rglob("*.damaged")] == ["?"]


def test_a_cell_saved_by_a_spreadsheet_gives_the_same_figures(tmp_path):
    path = shutil.copy(next((ROOT / "results/reference-h200/raw").rglob("read/seq/int4.csv")), tmp_path / "cell.csv")
    before = read_record(path)
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    table.map(lambda text: f"{int(text):.5E}" if text.isdecimal() and len(text) > 11 else text).to_csv(
        path, index=False
    )
    assert "E+11" in path.read_text()
    with_semicolons(path)
    after = read_record(path)
    assert after.status == "ok"
    assert [s.value for s in after.samples["tuned"]] == [s.value for s in before.samples["tuned"]]


@pytest.mark.slow
@pytest.mark.parametrize("kept", [slice(1, None), slice(0, -1), slice(0, 0)], ids=["first", "last", "all"])
@pytest.mark.parametrize("kind", ["run", "fleet", "released fleet"])
def test_a_summary_that_lost_rows_does_not_pass(check, tmp_path, kind, kept):
    path = tmp_path / "run"
    if kind == "run":
        aggregate(RunFolder(shutil.copytree(DATA / "format-1", path)))
        shutil.rmtree(path / "raw")
    elif kind == "fleet":
        stored_fleet(path, ["n1", "n2"], {})
    else:
        shutil.copytree(DATA / "format-1-fleet", path)
    assert "damaged_run" not in check(path)[1]
    header, *rows = (path / "summary.csv").read_text().splitlines(keepends=True)
    (path / "summary.csv").write_text("".join([header, *rows[kept]]))
    assert fails_with("damaged_run", check(path, "--fail-on", "error"))


@pytest.mark.parametrize("emptied", [["devices"], ["cells"], ["devices", "cells"]])
def test_an_emptied_manifest_does_not_pass(check, tmp_path, emptied):
    store_run(tmp_path, {READ: GOOD})
    edit_manifest(tmp_path, **dict.fromkeys(emptied, ()))
    assert check(tmp_path)[0] in (1, 2)


def test_a_bad_date_in_the_manifest_is_named(check, tmp_path):
    store_run(tmp_path, {READ: GOOD})
    edit_manifest(tmp_path, created="last Tuesday")
    code, text = check(tmp_path, "--format", "prometheus")
    assert code == 2 and "created" in text


@pytest.fixture
def downloaded(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(site, "_render", lambda run, folder: None)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))

    def published(path):
        assert in_this_process(capsys, "publish", path, "--to", tmp_path / "site")[0] == 0
        shutil.unpack_archive(next(tmp_path.glob("site/runs/*/data/run.zip")), tmp_path / "download")
        return next((tmp_path / "download").iterdir())

    return published


@pytest.mark.slow
@pytest.mark.parametrize("has_raw_files", [True, False])
def test_a_published_copy_fails_as_its_run_does(check, downloaded, tmp_path, has_raw_files):
    measured_again(tmp_path / "run", ECC)
    if not has_raw_files:
        shutil.rmtree(tmp_path / "run" / "raw")
    assert fails_with("ecc_errors", check(downloaded(tmp_path / "run")))


@pytest.mark.slow
def test_a_node_that_its_fleet_calls_slow_fails_alone_too(check, downloaded, tmp_path):
    hosts = ["n1", "n2", "n3", "n4", "n5"]
    folder = RunFolder(stored_fleet(tmp_path / "fleet", hosts, {}))
    rows = read_summary(folder.summary)
    rows.loc[(rows["host"] == "n3") & (rows["better"] == "higher"), ["median", "ci_low", "ci_high"]] *= 0.9
    write_summary(folder.summary, rows)
    assert "slow_card" not in check(folder.node("n2").path)[1]
    assert fails_with("slow_card", check(folder.node("n3").path))
    assert fails_with("slow_card", check(downloaded(folder.node("n3").path)))


def test_a_threshold_on_a_cell_of_all_cards_is_met_by_the_host(check, tmp_path):
    cards = [CARD.model_copy(update={"name": f"gpu{i}"}) for i in range(2)]
    together = [record_of(1e11, variant="2 cards"), Record("skipped", "measured with gpu0")]
    store_run(tmp_path / "run", {READ: GOOD, "transfer/all_cards/h2d/pinned": together}, *cards)
    for bound, code in (("90 GB/s", 0), ("110 GB/s", 1)):
        (tmp_path / "site.yaml").write_text(f"thresholds: {{test: all_cards, min: {bound}}}")
        outcome = check(tmp_path / "run", "--thresholds", tmp_path / "site.yaml")
        assert outcome[0] == code and "no figure to judge" not in outcome[1], outcome


def test_a_reference_run_is_found_from_any_folder(check, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, text = check("results/reference-h100")
    assert code == 0 and "PASS: reference-h100" in text


def test_an_xid_in_a_damaged_cell_is_not_forgotten(check, tmp_path):
    folder = store_run(tmp_path, {READ: record_of(3.2e12, readings=[{"xid": 48}])}).folder
    folder.raw(CELL).write_text("sep=,\n" + folder.raw(CELL).read_text())
    folder.keep(CELL)
    write_record(folder.raw(CELL), GOOD)
    assert fails_with("damaged_run", check(tmp_path))


def test_a_fleet_that_lost_a_nodes_cards_does_not_pass_and_is_not_published(check, capsys, tmp_path):
    folder = RunFolder(stored_fleet(tmp_path / "fleet", ["n1", "n2"], {}))
    write_summary(folder.summary, read_summary(folder.summary).query("host == 'n1'"))
    edit_manifest(folder.path, devices=json.loads(folder.manifest.read_text())["devices"][:1])
    assert fails_with("damaged_run", check(folder.path))
    code, text = in_this_process(capsys, "publish", folder.path, "--to", tmp_path / "site")
    assert code == 2 and "no GPUs of n2" in text


def test_a_summary_with_a_suite_that_the_manifest_lacks_does_not_pass(check, tmp_path):
    path = shutil.copytree(DATA / "format-2", tmp_path / "run", ignore=shutil.ignore_patterns("raw"))
    edit_manifest(
        path, cells=[c for c in json.loads((path / "manifest.json").read_text())["cells"] if "memory" not in c]
    )
    assert fails_with("damaged_run", check(path))


def test_a_copy_of_a_cells_file_is_no_cell(check, tmp_path):
    path = shutil.copytree(DATA / "format-2", tmp_path / "run")
    cell = path / "raw/gpu0/memory/read/con/int4.csv"
    shutil.copy(cell, cell.with_stem("int4_old"))
    assert "cells: 4 ok" in check(path)[1]


def test_a_summary_saved_with_semicolons_gives_the_same_rows(tmp_path):
    path = shutil.copy(DATA / "format-2" / "summary.csv", tmp_path / "summary.csv")
    with_semicolons(path)
    pd.testing.assert_frame_equal(read_summary(path), read_summary(DATA / "format-2" / "summary.csv"))
