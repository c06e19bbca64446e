"""What a merged fleet is judged by, and what a retest does not clear."""

from functools import partial

import pytest
from dated_runs import WRONG, dated_run
from helpers import contents, in_this_process
from stored_runs import READ

from gpuchar import load
from gpuchar.findings import finding
from gpuchar.report import acceptance
from gpuchar.store.cells import WHOLE_HOST, Cell, Record, write_record
from gpuchar.store.findings import write_findings
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import Node, write_manifest
from gpuchar.verdict.runs import aggregate


@pytest.fixture
def run(tmp_path):
    return partial(dated_run, tmp_path / "runs")


@pytest.fixture
def fleet(tmp_path):
    return tmp_path / "the fleet"


@pytest.fixture
def merge(capsys, fleet):
    def merged(*arguments, to=fleet, code=0):
        found, text = in_this_process(capsys, "merge", *arguments, "--to", to, "--no-report")
        assert found == code, text
        return text

    return merged


def errors(path):
    return sorted((f.code, f.host, f.device) for f in load(path).finding_list if f.severity == "error")


def test_wrong_data_of_an_unknown_card_stays_until_one_of_the_suspects_is_replaced(run, merge, fleet):
    folder, record = RunFolder(run("a", 1, {"x": 1, "y": 1})), Record().fail("wrong_data", "the sums differ")
    record.note(suspects=WHOLE_HOST)
    write_record(folder.raw(Cell("gpu0", *READ.split("/"))), record)
    aggregate(folder)
    merge(folder.path)
    for day in (2, 3):
        merge(run("a", day, {"y": 1, "x": 1}))
        assert errors(fleet) == errors(fleet / "nodes/a") == [("wrong_data", "a", "")]
        assert "on 2026-01-01" in (message := load(fleet).finding_list[0].message) and "the sums differ" in message
    merge(run("a", 4, {"x": 1, "new": 1}), "--repair")
    assert errors(fleet) == []


def test_inherited_wrong_data_counts_beside_a_plain_copy_of_the_run_and_names_no_host(run, merge, fleet, tmp_path):
    retest = run("b", 2, {"x": 1})
    merge(run("former-host", 1, {"x": WRONG}), retest, "--remove", "former-host")
    node, message = fleet / "nodes/b", load(fleet).finding_list[0].message
    assert not any(b"former-host" in data for data in contents(node).values())
    for number, merges in enumerate([[(retest, node)], [(node, retest)], [(retest,), (node,)]]):
        for inputs in merges:
            merge(*inputs, to=(other := tmp_path / str(number)))
        assert errors(other) == [("wrong_data", "b", "gpu0")]
        merge(run("b", 3 + number, {"x": 1}), to=other)
        assert load(other).finding_list[0].message == message


def test_a_node_without_its_fleet_keeps_the_wrong_data_of_the_tests_between_nodes(run, merge, fleet):
    node = RunFolder(run("a", 1, {"x": 1, "y": 1}))
    write_findings(node.from_fleet, [finding("wrong_data", "a", "gpu1", cells="Between a,partner: word 7 differs")])
    merge(node.path)
    assert errors(fleet) == errors(node.path) == [("wrong_data", "a", "gpu1")]
    merge(run("a", 2, {"y": 1, "x": 1}))
    assert errors(fleet) == [("wrong_data", "a", "gpu0")] and "partner" not in load(fleet).finding_list[0].message


def test_of_two_copies_of_a_run_the_same_one_is_taken_in_either_order(run, merge, fleet, tmp_path):
    inputs = [run("a", 1, {"x": 1}), run("b", 1, {"y": 1})]
    merge(*inputs, "--remove", "b", "--no-samples")
    for number, order in enumerate([(fleet, *inputs), (*inputs, fleet)]):
        merge(*order, to=(other := tmp_path / str(number)))
        assert [path.parent.name for path in sorted(other.glob("nodes/*/raw"))] == ["a", "b"]


def test_a_host_needs_the_gpus_that_slurm_listed_in_any_input(run, merge, tmp_path):
    merge(run("a", 1, {"x": 1, "y": 1}), to=(slurm := tmp_path / "slurm"))
    listed = {"nodes": (Node(name="a", state="measured", listed_gpus=2),)}
    write_manifest(RunFolder(slurm).manifest, load(slurm).manifest.model_copy(update=listed))
    merge(run("a", 2, {"x": 1}), to=(later := tmp_path / "later"))
    for *inputs, fleet in [(slurm, later, tmp_path / "1"), (later, slurm, tmp_path / "2"), (slurm, later)]:
        merge(*inputs, "--repair", to=fleet)
        assert errors(fleet) == [("incomplete_node", "a", "")]


def test_an_input_among_the_fleets_own_runs_is_refused(run, merge, fleet):
    merge(run("a", 1, {"x": 1}))
    before = contents(copied_back := run("b", 1, {"y": WRONG}).rename(fleet / "nodes/b"))
    assert "among the fleet's own runs" in merge(copied_back, code=2) and contents(copied_back) == before


def test_hosts_are_removed_by_a_host_list(run, merge, fleet):
    merge(*(run(f"n0{number}", 1, {str(number): 1}) for number in range(4)))
    assert "Removed 3 hosts" in merge("--remove", "n[01-02]", "--remove", "n02,n03")
    assert [node.name for node in load(fleet).manifest.nodes] == ["n00"]


def test_a_retest_with_the_fleets_copies_has_no_other_settings(run, merge, fleet):
    merge(run("a", 1, {"x": 1}), run("b", 1, {"y": 1}))
    copies = {"health": {"thresholds": str(fleet / "thresholds.yaml")}, "cluster": {"baseline": str(fleet)}}
    assert "Warning" not in merge(run("b", 2, {"y": 1}, config=copies))


def with_thresholds(path, text):
    RunFolder(path).thresholds.write_text(text)
    return path


def test_the_thresholds_of_any_input_are_taken_and_those_that_are_not_are_named(run, merge, fleet):
    merge(run("a", 1, {"x": 1}), with_thresholds(run("b", 2, {"y": 1.1}), "thresholds: {min: 3100 GB/s}"))
    assert errors(fleet) == [("threshold", "a", "gpu0")]
    lenient = with_thresholds(run("a", 3, {"x": 1}), "thresholds: {min: 1 GB/s}")
    assert "not by the other thresholds of a." in merge(lenient)
    assert errors(fleet) == errors(fleet / "nodes/a") == [("threshold", "a", "gpu0")]
    assert "Not accepted. Clauses that fail: H." in "".join(acceptance.sheet(load(fleet / "nodes/a")))
    RunFolder(fleet).thresholds.unlink()
    merge(run("c", 4, {"z": 1}))
    assert not RunFolder(fleet).thresholds.exists()


@pytest.mark.parametrize("has_copies", [False, True])
def test_a_node_has_the_verdict_that_its_fleet_gives_it(run, merge, fleet, has_copies):
    contract = "{require: {cards: 2}, thresholds: {test: read, min: 1500 GB/s}, waive: pcie_link}"
    narrow = {"x": {"pcie_width": 8}}
    runs = [run("a", 1, {"x": 0.55}, readings=narrow), run("b", 1, {"y": 0.45})]
    assert {f.code for f in load(runs[0]).finding_list if f.counts} == {"low_bandwidth", "pcie_link"}
    merge(*(with_thresholds(path, contract) if has_copies else path for path in runs))
    with_thresholds(fleet, contract)
    for path, codes in ((fleet, ["threshold"]), (fleet / "nodes/a", []), (fleet / "nodes/b", ["threshold"])):
        assert [f.code for f in load(path).finding_list if f.counts] == codes
        assert bool(list(acceptance.sheet(load(path)))) == (path == fleet)
    with_thresholds(fleet, "require: {max_age: 1h}")
    RunFolder(fleet).node("a").thresholds.unlink(missing_ok=True)
    assert errors(fleet / "nodes/a") == [("contract", "", "")]
