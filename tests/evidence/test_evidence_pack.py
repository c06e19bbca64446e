"""`gpuchar evidence`."""

import html
import re
import shlex
import shutil
import subprocess

import emulator
import pandas as pd
import pytest
import yaml
from dated_runs import WRONG, dated_run, uuid_of
from helpers import DATA, check_page, contents, gpuchar, in_this_process, write_plugin
from stored_runs import CARD, READ, record_of, store_run

from gpuchar import load
from gpuchar.cli import main
from gpuchar.report.evidence.subjects import Secrecy
from gpuchar.store import network
from gpuchar.store.cells import Record, read_rows
from gpuchar.store.folder import RunFolder
from gpuchar.units import show


@pytest.fixture
def pack(tmp_path, capsys):
    """Packs a run's evidence, unpacks it, verifies it, and gives its folder."""

    def of(run, *options, name="my case.zip"):
        (tmp_path / name).unlink(missing_ok=True)
        code, said = in_this_process(capsys, "evidence", run, "--to", tmp_path / name, *options)
        assert code == 0, said
        shutil.rmtree(tmp_path / "unpacked", ignore_errors=True)
        shutil.unpack_archive(tmp_path / name, tmp_path / "unpacked")
        (top,) = (tmp_path / "unpacked").iterdir()
        checked = subprocess.run(
            ["sha256sum", "--strict", "-c", "SHA256SUMS"], cwd=top, capture_output=True, check=True
        )
        assert checked.stdout.count(b": OK") == len(contents(top)) - 1
        return top

    return of


def text_of(top):
    body = (top / "index.html").read_text().partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", body)).split())


def commands_of(top):
    return [
        shlex.split(html.unescape(line)) for line in re.findall("<pre>(.*?)</pre>", (top / "index.html").read_text())
    ]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """rack1-b has a slow GPU. rack1-c has one with errors, and one that gave wrong data when it was in rack1-d."""
    folder = tmp_path_factory.mktemp("evidence")
    errors = {"c1": {"ecc_uncorrected": 2, "xid": 79}}
    site = {"cluster": {"nodes": "rack1-a,rack1-b", "account": "secret-project"}}
    runs = (
        dated_run(folder, "rack1-d", 1, {"moved": WRONG}),
        dated_run(folder, "rack1-a", 2, {"a0": 1, "a1": 1.001, "a2": 0.999}),
        dated_run(
            folder, "rack1-b", 2, {"b0": 1, "b1": 0.9}, config=site, firmware="96.00.74", pci_address="0000:1b:00.0"
        ),
        dated_run(folder, "rack1-c", 2, {"moved": 1, "c1": 1}, readings=errors),
        dated_run(folder, "rack1-d", 2, {"d0": 1}, config={"health": {"expect_cards": 1}}),
    )
    assert main(["merge", *map(str, runs), "--to", str(folder / "fleet"), "--repair"]) in (0, 1)
    return folder / "fleet"


def test_one_slow_gpu(fleet, pack):
    before, card = contents(fleet), next(d for d in load(fleet).devices if d.uuid == uuid_of("b1"))
    top = pack(fleet, "--device", "rack1-b:gpu1")
    for expected in (card.serial, card.uuid, "96.00.74", "580.1", "0000:1b:00.0", "slow_card", "raised no Xid"):
        assert expected in text_of(top)
    assert "2,700 GB/s 3,000 GB/s (5 GPUs) 2,997 to 3,003 GB/s 10.0%" in text_of(top)
    raw = "raw/gpu1/memory/read/seq/int4.csv"
    assert {name for name in contents(top) if "/raw/" in name} == {f"hosts/rack1-b/{raw}"}
    assert (top / "hosts/rack1-b" / raw).read_bytes() == before[f"nodes/rack1-b/{raw}"]
    assert pd.read_csv(top / "hosts/rack1-b/failing-figures.csv")["siblings_median"].item() == 3e12
    assert contents(fleet) == before


def test_by_default_it_has_the_gpus_with_findings(fleet, pack):
    top = pack(fleet, name="all.tar.gz")
    assert re.findall("<h2>(.*?)</h2>", (top / "index.html").read_text()) == [
        "gpu1 of rack1-b",
        "gpu0 of rack1-c",
        "gpu1 of rack1-c",
    ]
    assert "Uncorrected ECC errors 2 2 0" in text_of(top)
    assert "79 the GPU fell off the bus memory/read/seq/int4" in text_of(top).replace("GPU fell", "GPU fell")
    assert "a bit flipped at offset 4096 5" in text_of(top)
    assert b"wrong_data" in next(top.glob("hosts/rack1-c/earlier/*/raw/gpu0/memory/read/seq/int4.csv")).read_bytes()


def test_the_page_stands_alone_and_one_gpu_prints_on_one_sheet(fleet, pack, chromium, tmp_path):
    alone = (pack(fleet, "--device", "rack1-b:gpu1") / "index.html").rename(tmp_path / "alone.html")
    check_page(chromium, alone, 380).close()
    sheets = check_page(chromium, alone, 1200).pdf(format="A4")
    assert len(re.findall(rb"/Type /Page\b", sheets)) == 1


def test_nothing_in_it_names_another_host_or_its_gpus(fleet, pack):
    files = contents(pack(fleet))
    everything = " ".join(files) + b" ".join(files.values()).decode()
    strangers = [d for d in load(fleet).devices if d.host in ("rack1-a", "rack1-d")]
    assert len(strangers) == 4
    for secret in ("secret-project", *(word for d in strangers for word in (d.host, d.uuid, d.serial))):
        assert secret not in everything


def test_host_lists_in_a_text_are_hidden_too():
    hide = Secrecy({"n03"}, {"n01", "n02"})
    assert hide("n03 is slow with n01.site.org, n[01-02] and n010; a[7] differs.") == (
        "n03 is slow with another host, several hosts and n010; a[7] differs."
    )


@pytest.mark.parametrize(
    "options", [("--device", uuid_of("b1").upper()), ("--host", "RACK1-B", "--device", "1"), ()], ids=str
)
def test_ways_to_name_a_gpu(fleet, pack, options):
    top = pack(fleet if options else fleet / "nodes" / "rack1-b", *options)
    assert "Evidence for gpu1 of rack1-b" in text_of(top) and "(5 GPUs)" in text_of(top)


def test_a_host_comes_with_all_its_gpus(fleet, pack):
    assert len(list(pack(fleet, "--host", "rack1-a").glob("hosts/rack1-a/raw/gpu*"))) == 3


def test_a_host_with_a_failing_port(fleet, pack, tmp_path):
    def pair(hosts, rate, state="ACTIVE", errors=0):
        port = network.Port(state="ACTIVE", link_layer="InfiniBand", rate_bits=4e11)
        before = {host: {"mlx5_0:1": port} for host in hosts}
        after = before | {
            hosts[0]: {"mlx5_0:1": port.model_copy(update={"state": state, "errors": {"link_downed": errors}})}
        }
        figures = {network.ALL_CARDS: network.Figure(bus_bandwidth=rate)}
        return network.Result(round=1, purpose="first", hosts=hosts, figures=figures, before=before, after=after)

    folder = RunFolder(shutil.copytree(fleet, tmp_path / "fleet"))
    members = [network.Member(name=f"rack1-{letter}", cards=("gpu0",), pool=0) for letter in "abcd"]
    results = pair(("rack1-d", "rack1-a"), 20e9, "DOWN", 3), pair(("rack1-b", "rack1-c"), 45e9)
    network.write_stored(network.network_file(folder), network.Network(members=members, results=results, finished=True))
    top = pack(folder.path, "--host", "rack1-d")
    assert "all GPUs 20.0 GB/s (1 test) 45.0 GB/s" in text_of(top)
    assert "mlx5_0:1 DOWN 400 Gbit/s link_downed 0 to 3" in text_of(top)
    assert not re.search(rb"rack1-[abc\[]", b" ".join(contents(top).values()))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_missed_threshold(fleet, pack, tmp_path, encoding):
    bounds = "thresholds:\n- {suite: memory, min: 2998 GB/s}\n"
    (tmp_path / "contract.yaml").write_text(f"# the price\nRequire: {{cards: 8}}\n{bounds}", encoding)
    top = pack(fleet, "--thresholds", tmp_path / "contract.yaml", "--device", "rack1-a:gpu2")
    assert "2,997 GB/s 3,000 GB/s (4 GPUs)" in text_of(top) and "a threshold: 2,998 GB/s" in text_of(top)
    config = yaml.safe_load((top / commands_of(top)[0][-1]).read_text())
    assert (top / config["health"]["thresholds"]).read_text() == bounds


def test_the_command_expects_the_hosts_gpus_only_where_they_are_the_fault(pack, tmp_path):
    for day, expected, kept in ((1, 2, None), (2, 3, 3)):
        top = pack(dated_run(tmp_path, "a", day, {"x": WRONG, "y": 1}, config={"health": {"expect_cards": expected}}))
        assert yaml.safe_load((top / commands_of(top)[0][-1]).read_text())["health"]["expect_cards"] == kept


def test_a_gpu_that_has_left_the_fleet_is_packed_from_the_run_that_the_refusal_names(pack, tmp_path, capsys):
    runs = dated_run(tmp_path, "a", 1, {"x": WRONG}), dated_run(tmp_path, "a", 2, {"y": 1})
    in_this_process(capsys, "merge", *runs, "--repair", "--no-report", "--to", tmp_path / "fleet")
    options = "--device", uuid_of("x")
    code, said = in_this_process(capsys, "evidence", tmp_path / "fleet", "--to", tmp_path / "case.zip", *options)
    assert code == 2 and "offset 4096" in text_of(pack(said.strip().rpartition("its runs: ")[2], *options))


@pytest.mark.parametrize(
    ("run", "options", "message"),
    [
        ("nodes/rack1-a", (), "has an error or a warning"),
        ("", ("--device", "gpu1"), "several hosts have"),
        ("", ("--device", "gpu9"), "is not the name, UUID or serial number"),
        ("", ("--host", "rack9"), "has no host rack9"),
        ("", ("--to", "case.pdf"), "must name a file that ends in"),
        ("", ("--baseline", DATA / "format-2"), "has no GPU of this run's model"),
        ("nodes", (), "is not a run"),
    ],
)
def test_refusals(fleet, tmp_path, capsys, monkeypatch, run, options, message):
    monkeypatch.chdir(tmp_path)
    code, said = in_this_process(capsys, "evidence", fleet / run, "--to", "case.zip", *options)
    assert (code, message in said, contents(tmp_path)) == (2, True, {}), said


def test_an_existing_file_is_kept(fleet, tmp_path, capsys):
    (tmp_path / "case.zip").write_text("sent last week")
    code, _ = in_this_process(capsys, "evidence", fleet, "--to", tmp_path / "case.zip")
    assert (code, contents(tmp_path)) == (2, {"case.zip": b"sent last week"})


def test_a_single_gpu_has_a_reference_and_a_bound_and_no_siblings(pack, tmp_path):
    records = {READ: record_of(2e12, limit=3.35e12), "memory/copy/seq/int4": Record().fail("crash", "it crashed")}
    run = store_run(tmp_path / "run", records, load(DATA / "format-2").device.model_copy(update={"host": "node1"}))
    ((expected, bound),) = run.verdict.missed[["expected", "bound"]].to_numpy()
    text = text_of(top := pack(run.path))
    assert f"2,000 GB/s {1 - 2e12 / expected:.1%} the model: {show(expected, 'B/s')} {show(bound, 'B/s')}" in text
    assert "it crashed" in text and "sibling" not in text.lower()
    assert pd.read_csv(top / "hosts/node1/failing-figures.csv")["bound"].item() == pytest.approx(bound)


def test_no_table_of_the_pack_holds_a_formula(pack, tmp_path):
    records = {READ: record_of(-2.0, "°C"), "memory/copy/seq/int4": Record().fail("crash", "=cmd|'/c calc'!A0")}
    run = store_run(tmp_path / "run", records, CARD.model_copy(update={"model": "@SUM(1)", "host": "+a"}))
    top = pack(run.path)
    fields = {field for path in top.rglob("*.csv") for row in read_rows(path) for field in row}
    assert {"'=cmd|'/c calc'!A0", "'@SUM(1)", "'+a", "-2"} <= fields
    assert [field for field in fields if field.startswith(("=", "@", "+"))] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format-1-h100", "format-1-fleet", "format-2"])
def test_runs_of_earlier_releases(pack, name):
    card = load(DATA / name).devices[0]
    top = pack(DATA / name, "--host", card.host)
    assert ".Conditions" not in text_of(top)
    assert card.uuid in text_of(top) and list(top.glob("hosts/*/raw/**/*.csv"))


def test_an_imported_run_with_markup_in_its_names(pack, tmp_path, capsys):
    text = (DATA / "peers" / "babelstream.txt").read_text() + "Validation failed on a[]. <script>\n"
    (tmp_path / "output").write_text(text)
    in_this_process(capsys, "import", tmp_path / "output", "--to", tmp_path / "run", "--host", "../<b>x")
    top = pack(tmp_path / "run")
    assert "has not verified" in text_of(top) and not commands_of(top)
    assert "<script>" not in (top / "index.html").read_text() and "<b>x" not in (top / "index.html").read_text()
    assert [folder.name for folder in top.glob("hosts/*")] == ["b-x"]


# The faults follow the GPU's UUID, and not its index.
FAULTY = """\
from gpuchar.suite import Sample, Suite, Trial, WrongData

def trials(cell, settings, bench):
    def verify(index):
        if bench.device.uuid.startswith("GPU-a1"):
            raise WrongData("word 7 differs")

    rate = 1e11 if bench.device.uuid.startswith("GPU-a2") else 2e11
    return [Trial("plain", lambda index: [Sample("bandwidth", rate, "B/s")], verify, gated=False)]

SUITE = Suite("mine", trials)
"""


@pytest.mark.slow
def test_the_printed_commands_show_each_fault_again(pack, tmp_path):
    machine = emulator.environment(gpus=4)
    entries = f"plugins={write_plugin(tmp_path / 'faulty.py', FAULTY)}", "suites=mine"
    gpuchar("run", "results/default/summary.csv", "--config", *entries, cwd=tmp_path, env=machine)
    top, cards = pack(tmp_path / "results/default"), load(tmp_path / "results/default").devices
    # On one GPU alone, a plugin's wrong result fails its cell.
    for (_, *words), card, code in zip(commands_of(top), cards[1:3], ("failed_cell", "slow_card"), strict=True):
        again = f"results/{yaml.safe_load((top / words[-1]).read_text())['run']}"
        gpuchar(words[0], f"{again}/summary.csv", *words[1:], cwd=top, env=machine)  # the target saves the rendering
        assert [device.uuid for device in load(top / again).devices] == [card.uuid]
        assert code in set(load(top / again).findings["code"])
