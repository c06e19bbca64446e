"""GPUs that cannot be used, the GPUs beside them, and Xids."""

import json
import re

import emulator
import pytest
from helpers import contents, gpuchar, measure_run, measured_cells
from states import codes, state_of

from gpuchar import load
from gpuchar.gpu import discover, presence

pytestmark = pytest.mark.slow

PEERS = "suites=memory,transfer", "transfer={tests: peer, modes: engine, max_size: 64k}"


@pytest.fixture
def machine(monkeypatch):
    """Puts this process's children on the emulator."""

    def set_up(**scenario):
        monkeypatch.setattr(presence, "vendor", lambda: "nvidia")
        for name, value in emulator.environment(**scenario).items():
            monkeypatch.setenv(name, value)

    return set_up


@pytest.mark.parametrize(
    ("fault", "error"), [("fails", "cudaErrorECCUncorrectable"), ("lost", "GPU is lost"), ("blocks", "GPU is lost")]
)
def test_one_dead_card_of_three_keeps_its_place_and_its_error(machine, fault, error):
    machine(gpus=3, dead={1: fault})
    (first, dead, last), counts = discover.discover(["auto"])
    assert (dead.name, counts["visible_gpus"]) == ("gpu1", 3) and error in dead.error
    assert (first.error, last.error, last.name, last.uuid[:6]) == (None, None, "gpu2", "GPU-a2")
    assert last.free_bytes and last.uuid in first.peers and first.default_power_limit_w == 700


def test_a_card_that_hangs_costs_the_others_nothing(machine, monkeypatch):
    machine(gpus=2)
    discover.find_gpus()  # the emulator compiles its kernel
    machine(gpus=2, dead={0: "hangs"})
    monkeypatch.setattr(discover, "PROBE_TIMEOUT_S", 15)
    assert [card.error for card in discover.discover(["auto"])[0]] == ["the GPU driver did not answer in 15 s", None]


def test_a_lost_card_that_the_user_has_hidden_is_not_the_runs(machine, monkeypatch):
    machine(gpus=3, dead={1: "blocks"})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    assert [card.uuid[:6] for card in discover.find_gpus()] == ["GPU-a2"]


@pytest.mark.parametrize(
    ("scenario", "variables", "words"),
    [
        ({"dead": {0: "fails"}}, {}, "cudaErrorECCUncorrectable.*kernel's log"),
        ({"dead": {0: "lost"}}, {}, "GPU is lost.*kernel's log"),
        ({}, {"EMULATOR_INIT_ERROR": "999"}, "CUDA_ERROR_UNKNOWN.*kernel's log"),
        ({}, {"EMULATOR_INIT_ERROR": "802"}, "nvidia-fabricmanager"),
    ],
)
def test_with_no_working_card_the_advice_fits_the_cause(tmp_path, scenario, variables, words):
    result = measure_run(tmp_path, env=emulator.environment(**scenario) | variables)
    assert result.returncode == 2 and re.search(words, result.stdout), result.stdout
    assert "CuPy" not in result.stdout and not (tmp_path / "results").exists()


def test_devices_and_doctor_name_the_dead_card():
    env = emulator.environment(gpus=2, dead={1: "fails"})
    listed, doctor = gpuchar("devices", "--json", env=env), gpuchar("doctor", env=env)
    assert listed.returncode == 1 and [bool(card["error"]) for card in json.loads(listed.stdout)] == [False, True]
    assert "cudaErrorECCUncorrectable" in gpuchar("devices", env=env).stdout
    assert doctor.returncode == 2 and "gpu1 (Emulated GPU) cannot be used" in doctor.stdout


def test_no_context_is_made_on_a_card_that_was_not_chosen(tmp_path):
    contexts = tmp_path / "contexts"
    env = emulator.environment(gpus=4, dead={2: "blocks"}) | {"EMULATOR_CONTEXTS": str(contexts)}
    result = measure_run(tmp_path, "devices=1", env=env)
    assert result.returncode == 0, result.stdout
    assert gpuchar("storm", "--scale", "0.01", "-d", "1", env=env).returncode == 0
    assert set(contexts.read_text().split()) == {"1"}


@pytest.mark.parametrize("fault", ["fails", "blocks"])
def test_a_run_measures_the_other_cards_and_takes_the_dead_one_back(tmp_path, fault):
    folder, sick = tmp_path / "results" / "default", emulator.environment(gpus=3, dead={0: fault})

    def peers_of_gpu1():
        return set(load(folder).measured.query("device == 'gpu1' and test == 'peer'")["variant"])

    result = measure_run(tmp_path, *PEERS, env=sick)
    assert result.returncode == 1 and "CuPy" not in result.stdout, result.stdout
    run = load(folder)
    assert dict(run.cells.groupby("device")["status"].agg(set)) == {"gpu0": {"failed"}, "gpu1": {"ok"}, "gpu2": {"ok"}}
    (dead,) = (finding for finding in run.finding_list if finding.code == "dead_card")
    assert (dead.device, dead.severity, run.manifest.visible_gpus) == ("gpu0", "error", 3)
    assert run.devices[0].error in dead.message and peers_of_gpu1() == {"to gpu2"}

    finished = contents(folder / "raw" / "gpu1")
    assert measure_run(tmp_path, *PEERS, env=sick).returncode == 1
    assert contents(folder / "raw" / "gpu1") == finished

    result = measure_run(tmp_path, *PEERS, env=emulator.environment(gpus=3))
    assert result.returncode == 0, result.stdout
    assert set(load(folder).cells["status"]) == {"ok"} and peers_of_gpu1() == {"to gpu0", "to gpu2"}
    assert "dead_card" not in set(load(folder).findings["code"])
    assert all(
        content == finished[name] for name, content in contents(folder / "raw" / "gpu1").items() if "read" in name
    )


def test_a_card_that_is_lost_between_two_parts_of_a_run_keeps_its_identity_and_its_cells(tmp_path):
    assert measure_run(tmp_path, env=emulator.environment(gpus=2)).returncode == 0
    result = measure_run(tmp_path, "memory.tests=read,write", env=emulator.environment(gpus=2, dead={1: "lost"}))
    assert result.returncode == 1, result.stdout
    run = load(tmp_path / "results" / "default")
    assert run.devices[1].uuid[:6] == "GPU-a1" and "GPU is lost" in run.devices[1].error
    assert list(run.cells["status"]) == ["ok", "ok", "ok", "failed"]


def test_a_mig_hosts_cards_and_instances_are_counted(machine, monkeypatch):
    machine(gpus=8, mig_instances=3, model="NVIDIA H100 80GB HBM3 MIG 2g.20gb")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    counts = discover.discover(["auto"], only_list=True)[1]
    assert counts == {"visible_gpus": 1, "whole_cards": 8, "partitions": 24}


@pytest.mark.parametrize("fault", ["no_memory", "crash", "hang"])
def test_xids_outlast_the_cell_that_they_end(tmp_path, fault):
    env = emulator.environment(xids={0: [13, 79, 79, 94]}, faults={"gpu0/memory/read/seq/int4": fault})
    assert measure_run(tmp_path, f"sampling.timeout_s={10 if fault == 'hang' else 180}", env=env).returncode == 1
    assert measure_run(tmp_path, env=emulator.environment()).returncode == 0
    found = state_of(load(tmp_path / "results" / "default"))
    assert codes(found) == "xid:note xid:error xid:note" and "Xid 79 (the GPU fell off the bus)" in found[1].message


def test_a_cell_that_fails_in_its_set_up_still_has_the_cards_state(tmp_path):
    env = emulator.environment(nvml={"Field230": 1}, faults={"gpu0/memory/read/seq/int4": "no_memory"})
    assert measure_run(tmp_path, env=env).returncode == 1
    assert codes(state_of(load(tmp_path / "results" / "default"))) == "needs_reset:error"


def test_an_xid_goes_to_the_card_that_raised_it(tmp_path):
    target = "results/default/raw/gpu0/transfer/peer/engine/all.csv"
    env = emulator.environment(gpus=2, xids={1: [74]}, faults={"gpu0/transfer/peer/engine/all": "no_memory"})
    gpuchar("run", target, "--config", "suites=transfer", PEERS[1], cwd=tmp_path, env=env)
    found = load(tmp_path / "results" / "default").finding_list
    assert [finding.device for finding in found if finding.code == "xid"] == ["gpu1"]


def test_the_hosts_cells_go_to_a_card_that_works_and_stay_there(tmp_path):
    entries = ("suites=launch", "launch={tests: gated, arguments: 16, iterations: 2}")
    result = measure_run(tmp_path, *entries, env=emulator.environment(gpus=2, dead={0: "fails"}))
    run = tmp_path / "results" / "default"
    assert result.returncode == 1 and list(load(run).measured["device"].unique()) == ["gpu1"], result.stdout
    finished = contents(run / "raw" / "gpu1")
    for _ in range(2):
        assert measure_run(tmp_path, *entries, env=emulator.environment(gpus=2)).returncode == 0
        assert contents(run / "raw" / "gpu1") == finished and list(load(run).cells["device"]) == ["gpu1"]


def test_a_cell_of_all_cards_can_be_forced_while_one_is_dead(tmp_path):
    sick, cell = emulator.environment(gpus=3, dead={2: "fails"}), "gpu0/transfer/all_cards/engine/pinned"
    entries = ("suites=transfer", "transfer={tests: all_cards, max_size: 64k}")
    measure_run(tmp_path, *entries, env=sick)
    forcing = ("--forcerun", f"results/default/raw/{cell}.csv")
    assert measured_cells(measure_run(tmp_path, *entries, options=forcing, env=sick)) == [cell]
