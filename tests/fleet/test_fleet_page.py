"""The fleet's page in a real browser, on a synthetic fleet."""

import re
import shlex
import sys
from types import SimpleNamespace

import pytest
from dated_runs import WRONG, dated_run
from helpers import ROOT, check_page, in_this_process
from stored_runs import READ

from gpuchar import load
from gpuchar.analysis.metrics import metric_name
from gpuchar.findings import Finding
from gpuchar.fleet.gathering import report_fleet
from gpuchar.report.commands import for_suspects, on_page
from gpuchar.report.publish.aliases import Aliases, alias
from gpuchar.report.publish.site import publish
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import Node, read_manifest, write_manifest
from gpuchar.suite.results import cell_names
from gpuchar.units import show

sys.path.insert(0, str(ROOT / "benchmarks"))
import synthetic_fleet

HOSTILE = "</div><script>document.title='owned'</script>&amp;"
HOSTS = [f"n{number}" for number in range(1, 13)]
CON = "memory/read/con/int4"
SLOW = [f"gpu{number}" for number in range(4)]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Twelve hosts of eight GPUs. Twelve GPUs are slow, each by its own amount, and one more host is missing."""
    folder = RunFolder(tmp_path_factory.mktemp("a path with spaces") / "results" / "fleet")
    rows = synthetic_fleet.card_rows().query("test in ('read', 'rread', 'copy') and mode == 'seq' or suite == 'launch'")
    summary = synthetic_fleet.healthy_fleet(rows.reset_index(drop=True), 8 * len(HOSTS), seed=0)
    summary["host"] = "n" + summary["host"].astype(str).str.lstrip("node0")
    for number, card in enumerate((host, device) for host in ("n2", "n3", "n10") for device in SLOW):
        slow = (summary["host"] == card[0]) & (summary["device"] == card[1]) & (summary["unit"] == "B/s")
        summary.loc[slow, synthetic_fleet.FIGURES] *= 0.94 - 0.06 * number
    absent = [Node(name="n13", state="missing", reason=HOSTILE)]
    synthetic_fleet.write_fleet(folder, summary, load(synthetic_fleet.REFERENCE).manifest, absent)
    for host in HOSTS:
        manifest = read_manifest(path := folder.node(host).manifest)
        names = ({"serial": f"SN-{host}-{d.name}", "pci_address": f"0000:{d.name[3:]}b:00.0"} for d in manifest.devices)
        devices = tuple(d.model_copy(update=own) for d, own in zip(manifest.devices, names, strict=True))
        planned = tuple(f"{device.name}/{name}" for device in devices for name in cell_names(rows))
        write_manifest(path, manifest.model_copy(update={"devices": devices, "cells": planned}))
    report_fleet(folder)
    return load(folder.path)


@pytest.fixture
def page(chromium, fleet):
    page, errors = check_page(chromium, fleet.folder.page("fleet"), 1280), []
    page.on("pageerror", errors.append)
    yield page
    assert errors == []
    page.close()


def cells(locator):
    return locator.locator("tbody tr:visible").evaluate_all(
        "rows => rows.map(r => [...r.cells].map(c => c.textContent))"
    )


def listed(page, search=None):
    if search is not None:
        page.get_by_label("Host, serial number").fill(search)
    return cells(page.locator("#cards > .table"))


def test_a_healthy_host_shows_the_figures_of_the_summary(page, fleet):
    assert [row[:3] for row in listed(page, " N1 ")] == [["n1", f"gpu{n}", "pass"] for n in range(8)]
    page.locator("#host details").evaluate_all("folds => folds.forEach(fold => fold.open = true)")
    stored = {(metric_name(r), r.device): show(r.median, r.unit) for r in fleet.rows(host="n1").itertuples()}
    rows = page.locator("#host tr:has(small)").evaluate_all(
        "rows => rows.map(r => [r.querySelector('small').textContent, ...[...r.cells].map(c => c.firstChild.data)])"
    )
    assert len(rows) > 10 and rows[0][1] == "Memory read (GB/s)"
    for name, label, *figures in rows:
        unit = label.rpartition("(")[2].rstrip(")")
        assert [f"{figure} {unit}" for figure in figures[:8]] == [stored[name, f"gpu{n}"] for n in range(8)]


def test_a_card_is_found_by_serial_or_uuid(page, fleet):
    card = next(device for device in fleet.devices if device.serial == "SN-n10-gpu2")
    for search in ("sn-n10-gpu2", card.uuid, "n10 gpu2"):
        assert [row[:4] for row in listed(page, search)] == [["n10", "gpu2", "error", card.serial]]
        assert "slow_card" in page.inner_text("#host") and "▼" in page.inner_text("#host .found >> nth=0")
    assert listed(page, "nobody") == [] and page.inner_text("#host") == ""


def test_cards_are_sorted_filtered_and_paged(page):
    assert [row[2] for row in listed(page)] == ["error"] * 12 + ["missing"] + ["pass"] * 3
    page.locator("#cards").get_by_role("button", name="Memory read").click()
    assert [row[:2] for row in listed(page)[:2]] == [["n10", "gpu3"], ["n10", "gpu2"]]
    page.get_by_label("Any result").select_option("pass")
    page.locator("#cards").get_by_role("button", name="Host", exact=True).click()
    page.get_by_role("button", name="Next").click()
    assert listed(page)[0][0] == "n4" and "17 to 32 of 84" in page.inner_text("#cards")
    columns = len(listed(page)[0])
    page.get_by_label("Add a column").select_option(label="memory copy seq int4")
    assert len(listed(page)[0]) == columns + 1


def test_other_tables_sort_filter_and_lead_to_the_host(page):
    table = page.locator("table:has-text('Deficit')")
    table.get_by_role("button", name="Deficit").click()
    deficits = [float(row[2].rstrip("%")) for row in cells(table)]
    assert deficits == sorted(deficits) and deficits[0] < 10 < deficits[-1]
    page.get_by_label("Filter this table").first.fill("n3")
    assert [row[0] for row in cells(table)] == ["n3"] * 4
    table.get_by_role("link", name="n3").first.click()
    assert page.inner_text("#host h3") == "n3"
    page.reload()
    assert page.inner_text("#host h3") == "n3"


def test_text_stays_text_on_a_phone(chromium, fleet):
    page = check_page(chromium, fleet.folder.page("fleet"), 360)
    assert [row[2] for row in listed(page, "n13")] == ["missing"]
    assert HOSTILE in page.inner_text("#host") and "owned" not in page.title()
    assert listed(page, "n2") and page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_commands_name_the_suspects_and_the_real_folder(page, fleet, monkeypatch):
    retest, merge, drain = (shlex.split(line) for line in for_suspects(fleet, on_page).values())
    assert retest[-3:] == ["run=fleet-retest", "cluster.nodes=n[2-3,10,13]", "health.baseline=results/fleet"]
    assert merge == ["gpuchar", "merge", "results/fleet-retest", "--to", "results/fleet"]
    assert drain == ["scontrol", "update", "NodeName=n[2-3,10]", "State=DRAIN", "Reason=gpuchar"]
    listed(page, "n1")
    _, name, folder = shlex.split(page.inner_text("#host p code"))
    monkeypatch.chdir(fleet.path.parents[1])
    assert name == "report" and {device.host for device in load(folder).devices} == {"n1"}


def test_a_retest_of_the_network_includes_healthy_partners(fleet):
    slow = Finding("slow_network", host="n2")
    run = SimpleNamespace(**{name: getattr(fleet, name) for name in ("path", "name", "folder", "manifest", "devices")})
    run.finding_list = [slow]
    (purpose, retest), *_ = for_suspects(run, on_page).items()
    assert "n[1,10-11] as healthy" in purpose and "'cluster.nodes=n[1-2,10-11]'" in retest


def test_a_published_fleet_is_searched_by_alias(chromium, fleet, tmp_path):
    publish([fleet], tmp_path, Aliases(key := b"sixteen letters!", [fleet]))
    [path] = tmp_path.glob("runs/*/index.html")
    assert not re.search(r'SN-n|"n1\d?"|GPU-0000|path with spaces|/tmp/', path.read_text())
    page = check_page(chromium, path, 1280)
    [row] = listed(page, serial := alias(key, "serial", "SN-n1-gpu3"))
    [stored] = fleet.rows(host="n1", device="gpu3", test="copy", type="int4", metric="bandwidth")["median"]
    assert row[:4] == [alias(key, "host", "n1"), "gpu3", "pass", serial]
    assert show(stored, "B/s").split()[0] in page.locator("#host .found").all_text_contents()


def test_hosts_are_found_by_a_list_a_domain_name_or_a_pci_address(page, fleet):
    def hosts(search):
        return {row[0] for row in listed(page, search)}

    assert hosts("n[1,11]") == hosts("n1,n11") == hosts("n1 n11") == {"n1", "n11"}
    assert hosts("n[10-12] gpu0") == {"n10", "n11", "n12"}
    assert hosts("N1.cluster.example.org") == {"n1"}
    assert hosts("n[20-99999999999]") == hosts("n[1-") == set()
    for address in ("00000000:3B:00.0", "3b:00.0", "PCI:0000:3b:00"):
        assert [row[:2] for row in listed(page, f"n1 {address}")] == [["n1", "gpu3"]]


def test_a_column_shows_the_figure_that_failed_and_a_host_links_to_its_history(chromium, tmp_path, capsys):
    cards, others = {"p": 1, "q": 1, "r": 1}, dated_run(tmp_path, "b", 1, {"x": 1, "y": 1}, [READ, CON])
    runs = dated_run(tmp_path, "a", 1, cards, [READ, CON]), dated_run(tmp_path, "a", 2, cards | {"q": 0.5}, [CON])
    in_this_process(capsys, "merge", others, *runs, "--to", tmp_path / "fleet")
    page = check_page(chromium, tmp_path / "fleet/report/index.html", 390)
    assert listed(page, "a gpu1")[0][-1] == "▼ 1,500memory read con int4 tuned bandwidth"
    page.locator("#host").get_by_role("link", name="gpu1").click()
    assert "50.0% lower than in the run before" in page.inner_text(":target .finding.error")

    publish([load(tmp_path / "fleet")], site := tmp_path / "site", Aliases(None))
    page.goto(f"{next(site.glob('runs/*/index.html')).as_uri()}#host=a")
    page.locator("#host").get_by_role("link", name="gpu1").click()
    assert "/gpu-history/" in page.url and "Worse in its last run" in page.inner_text("tr:target")
    page.goto(f"{next(site.glob('runs/*/index.html')).as_uri()}#host=b")
    page.locator("#host").get_by_role("link", name="gpu1").click()
    assert page.locator("tr:target td").all_inner_texts()[:3] == ["b gpu1", "Measured only once", "1"]


def test_a_failed_cell_and_a_waived_finding_show_in_the_table(chromium, tmp_path, capsys):
    waiver = {"health": {"waive": ["slow_card"]}}
    speeds = {"a": {"p": 1, "q": 1, "r": WRONG}, "b": {"x": 1, "y": 0.9, "z": 1}}
    runs = [dated_run(tmp_path, host, 1, cards, config=waiver) for host, cards in speeds.items()]
    in_this_process(capsys, "merge", *runs, "--to", tmp_path / "fleet")
    page = check_page(chromium, tmp_path / "fleet/report/index.html", 1280)
    assert listed(page, "a gpu2")[0][-1] == "▼ wrong data"
    assert listed(page, "b gpu1")[0][2] == "pass"
    assert page.locator("#host .finding").evaluate_all("all => all.map(box => box.className)") == ["finding waived"]
    assert page.locator("#host td.warning").first.inner_text() == "▼ 2,700"
