"""A thresholds file as a contract: its demands on the run, and the acceptance sheet."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from stored_runs import CARD, READ, record_of, store_run

from gpuchar.cli import main
from gpuchar.judge.runs import open_run, sharing
from gpuchar.report import acceptance
from gpuchar.store.cells import Record
from gpuchar.store.manifest import write_manifest

SECOND = CARD.model_copy(update={"name": "gpu1", "uuid": "GPU-2", "serial": "<b>7"})
CPU = CARD.model_copy(update={"name": "cpu", "backend": "cpu", "uuid": "cpu"})
MIG = {"model": "NVIDIA H100 80GB HBM3 MIG 3g.40gb", "pci_address": "0000:1b:00.0"}
CONTRACT = """require: {cards: 2, model: h100, suites: [Memory], max-age: 7 Days}
thresholds: [{test: read, min: 3000 GB/s}, {test: read, min_share: 80%}, {model: B200, min: 1 GB/s}]"""


def run_of(path, *devices, days=1, medians=(3.3e12, 3.15e12), more=None, contract=CONTRACT):
    cells = {READ: [record_of(median, limit=3.35e12) for median in medians]} | (more or {})
    created = (datetime.now(UTC) - timedelta(days=days)).isoformat()
    run = store_run(path, cells, *(devices or (CARD, SECOND)), created=created)
    run.folder.thresholds.write_text(contract)
    return run


def unmet(run):
    return " ".join(f.message for f in run.finding_list if f.code == "contract")


def sheet_text(run):
    return " ".join(re.sub(r"(?s)<style>.*</style>|<[^>]*>", " ", "".join(acceptance.sheet(run))).split())


def test_the_real_run_is_accepted(tmp_path):
    run = run_of(tmp_path)
    assert main(["check", str(tmp_path)]) == 0
    text = sheet_text(run)
    assert "Accepted. Every clause that applies is met on 2 GPUs. Clauses that apply to no GPU: T3." in text
    assert (
        "3,150 GB/s memory read seq int4 tuned bandwidth, on node1 gpu1 +5.0% 2 of 2" in text
        and "pass T1 at least" in text
    )
    assert "node1 gpu0 GPU-1 +10.0% +23.1% pass" in text and "does not apply" in text and "&lt;b&gt;7" in text


def test_the_sheet_and_the_findings_name_the_same_card(tmp_path):
    run = run_of(tmp_path, medians=(3.3e12, 2.94e12))
    assert [(f.device, f.message[:11]) for f in run.finding_list if f.counts] == [("gpu1", "Threshold 1")]
    text = sheet_text(run)
    assert "Not accepted. Clauses that fail: T1. GPUs that fail: 1 of 2." in text and re.search(
        r"FAIL \(T1\) node1 gpu1 [^%]+ −2.0% \+9.7%", text
    )


def test_a_card_that_keeps_every_bound_but_gave_wrong_data_is_not_accepted(tmp_path):
    wrong = {"memory/write/seq/int4": [Record().fail("wrong_data", "one bit"), record_of(3.2e12)]}
    assert "Not accepted. Clauses that fail: H. GPUs that fail: 1 of 2." in sheet_text(run_of(tmp_path, more=wrong))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("devices", "options", "words"),
    [
        ((), {"days": 8}, "at most 7 days old, but the run started on"),
        ((), {"days": -3}, "in the future"),
        ((CARD,), {}, "demands 2 GPUs, but the run has 1 working GPU"),
        ((CARD, SECOND.model_copy(update={"uuid": "GPU-1"})), {}, "the run has 1 working GPU"),
        ([card.model_copy(update=MIG) for card in (CARD, SECOND)], {}, "the run has 1 working GPU"),
        ((CARD, SECOND.model_copy(update={"model": "A100"})), {}, "the model h100, but the run has 1 × A100"),
        ((), {"contract": "require: {suites: memory compute}"}, "the suite compute, but it has no figures on 2 GPUs"),
        ((CPU,), {"contract": "require: {max_age: 1w}"}, "the run measured the CPU of node1"),
    ],
)
def test_another_run_cannot_pass_for_the_real_one(tmp_path, devices, options, words):
    run = run_of(tmp_path, *devices, **options)
    assert words in unmet(run) and "Not accepted" in sheet_text(run)


def test_imported_figures_meet_no_demand(tmp_path):
    run = run_of(tmp_path)
    config = run.manifest.config | {"imported_from": ["BabelStream"]}
    write_manifest(run.folder.manifest, run.manifest.model_copy(update={"config": config}))
    assert "imported from BabelStream" in unmet(open_run(tmp_path))


def test_a_given_file_replaces_the_stored_one(tmp_path):
    run = run_of(tmp_path / "run", days=8)
    (tmp_path / "site.yaml").write_text("require: {max_age: 2 weeks}")
    assert main(["check", str(run.path)]) == 1
    assert main(["check", str(run.path), "--thresholds", str(tmp_path / "site.yaml")]) == 0


@pytest.mark.parametrize(
    ("contract", "words"),
    [
        ("require: {max_age: 7}", "is not an age"),
        ("require: {}", "demands nothing"),
        ("require: {suites: memry}", 'did you mean "memory"'),
        ("max_age: 7d", 'did you mean "require.max_age"'),
    ],
)
def test_a_bad_demand_is_bad_input(tmp_path, capsys, contract, words):
    run_of(tmp_path, contract=contract)
    with pytest.raises(SystemExit) as ended:
        main(["check", str(tmp_path)])
    assert ended.value.code == 2 and words in capsys.readouterr().err


def test_without_a_file_there_is_no_sheet(tmp_path):
    assert not list(acceptance.sheet(store_run(tmp_path, {READ: record_of(3.2e12)})))


@pytest.mark.slow
def test_a_shared_verdict_is_used_for_its_own_run_only(tmp_path):
    run, other = run_of(tmp_path / "stale", days=8), run_of(tmp_path / "fresh")
    with sharing(run):
        assert unmet(run)
        run.folder.thresholds.unlink()
        assert unmet(open_run(run.path)) and not unmet(other)
    assert unmet(run) and not unmet(open_run(run.path))


@pytest.mark.parametrize(
    ("model", "parts", "wanted", "is_met"),
    [
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", [(16, 10)], "H100", False),
        ("NVIDIA H100 80GB HBM3 MIG 1g.10gb", [(16, 10)], "H100 80GB HBM3 MIG 1g.10gb", True),
        ("NVIDIA H100 80GB HBM3 MIG 3g.40gb", [(60, 42), (60, 42)], "H100", True),
        ("NVIDIA H100 80GB HBM3 MIG 7g.80gb", [(132, 84)], "H100", True),
        ("NVIDIA L4-6Q", [(58, 6)], "L4", False),
        ("NVIDIA L4-6Q", [(58, 6)], "L4-6Q", True),
        ("NVIDIA L4-24Q", [(58, 24)], "L4", True),
    ],
)
def test_a_partition_is_not_a_whole_gpu_unless_the_parts_cover_it(tmp_path, model, parts, wanted, is_met):
    sizes = [{"multiprocessors": sms, "memory_bytes": gb * 10**9} for sms, gb in parts]
    cards = [
        card.model_copy(update=MIG | {"model": model} | size) for card, size in zip((CARD, SECOND), sizes, strict=False)
    ]
    for number, demands in enumerate((f"cards: 1, model: {wanted}", f"model: {wanted}")):
        assert (unmet(run_of(tmp_path / str(number), *cards, contract=f"require: {{{demands}}}")) == "") == is_met
