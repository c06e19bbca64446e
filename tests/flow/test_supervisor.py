"""The resident worker: when it is kept, when it is replaced, and what a cell finds in it."""

import asyncio
import os
import time
from dataclasses import replace
from types import SimpleNamespace

import emulator
import psutil
import pytest
from helpers import BRIEF
from small_suites import SMALL, shorten
from stored_runs import CARD

from gpuchar.config import plan
from gpuchar.config.layers import resolve
from gpuchar.measure import runner, supervisor, worker
from gpuchar.measure.job import Job
from gpuchar.measure.supervisor import Supervisor
from gpuchar.store import locks
from gpuchar.store.cells import Cell, Record

CARDS = [CARD.model_copy(update={"name": f"gpu{i}", "uuid": f"GPU-{i}"}) for i in range(3)]
READ, WRITE = "memory/read/seq/int4", "memory/write/seq/int4"
TINY = SMALL | {
    "sampling": BRIEF,
    "memory": {"types": "int4", "modes": "seq", "chunk_size": "128k", "max_chunks": 2, "threads": 128},
    "compute": SMALL["compute"] | {"types": "fp32,bf16"},
}


def job(point, device="gpu0", devices=CARDS, **changes):
    return replace(Job.of(resolve(TINY), Cell(device, *point.split("/")), devices), **changes)


def acting(job, tell_xid):
    """In place of the runner: a cell's mode says what it does."""
    if job.cell.mode == "hang":
        time.sleep(600)
    if job.cell.mode == "crash":
        os.kill(os.getpid(), 9)
    if job.cell.mode == "xid":
        tell_xid(("GPU-0", 13))
    record = Record().fail("wrong_data", "a wrong byte") if job.cell.mode == "wrong" else Record()
    record.note(process=os.getpid(), cards=" ".join(card.name for card in job.devices))
    return record


@pytest.fixture
def measure(monkeypatch):
    monkeypatch.setattr(supervisor, "measure", acting)
    before = set(psutil.Process().children())
    with asyncio.Runner() as loop:
        boss = Supervisor()

        def measure(job):
            return loop.run(boss.measure(job))

        measure.rest = lambda *arguments: loop.run(boss.rest(*arguments))
        yield measure
        loop.run(boss.close())
    assert set(psutil.Process().children()) <= before


def test_each_card_keeps_one_worker_from_cell_to_cell(measure):
    processes = [measure(job(point, card)).fact("process") for point in (READ, WRITE) for card in ("gpu0", "gpu1")]
    assert processes[:2] == processes[2:] and len(set(processes)) == 2


@pytest.mark.parametrize(
    ("mode", "failure"), [("hang", "timeout"), ("crash", "crash"), ("wrong", "wrong_data"), ("xid", "")]
)
def test_trouble_costs_one_cell_and_its_worker(measure, mode, failure):
    first = measure(job(READ)).fact("process")
    assert measure(job(f"memory/read/{mode}/int4", timeout_s=0.3 if mode == "hang" else 60)).fact("failure") == failure
    assert not psutil.pid_exists(int(first))
    assert (after := measure(job(READ))).status == "ok" and after.fact("process") != first


@pytest.mark.parametrize("fresh", [job("launch/sync/host/all"), job("storm/bare/all/all"), job(READ, process=2)])
def test_cells_that_time_the_host_and_repeats_get_a_process_of_their_own(measure, fresh):
    assert len({measure(each).fact("process") for each in (job(READ), fresh, fresh, job(READ))}) == 4


def test_a_cell_that_the_machine_must_skip_starts_no_process(measure, monkeypatch):
    monkeypatch.setattr(supervisor, "Worker", None)
    assert measure(job("collective/all_reduce/all/float32", devices=CARDS[:1])).reason == "needs a second GPU"


def test_an_idle_worker_gives_its_card_to_whoever_asks(measure):
    process = int(measure(job(READ)).fact("process"))
    measure.rest()
    with pytest.raises(BlockingIOError), locks.card_lock("GPU-0"):
        pass
    with locks.asking_for(["GPU-0"]):
        measure.rest()
    with locks.card_lock("GPU-0"):
        assert not psutil.pid_exists(process)


@pytest.fixture
def surviving(monkeypatch):
    """Workers survive SIGKILL until the test is over."""
    survivors, kill = [], worker.Worker._kill
    monkeypatch.setattr(worker, "KILL_WAIT_S", 0.05)
    monkeypatch.setattr(worker.Worker, "_kill", lambda self: survivors.append(self))
    yield lambda: monkeypatch.setattr(worker.Worker, "_kill", kill)
    for survivor in survivors:
        kill(survivor)
        os.waitpid(survivor._pid, 0)


def test_a_wedged_card_costs_its_own_cells_and_no_more_time(measure, surviving):
    first = measure(job("memory/read/hang/int4", "gpu1", timeout_s=0.1))
    surviving()
    worker.KILL_WAIT_S = 15
    assert first.fact("failure") == "wedged" and "survived SIGKILL" in first.reason
    assert measure(job(WRITE, "gpu1")).reason == "not tried: the GPU stopped answering in gpu1/memory/read/hang/int4"
    assert measure(job("transfer/peer/engine/all")).fact("cards") == "gpu0 gpu2"


def test_after_a_hang_on_several_cards_each_is_still_tried_alone(measure, surviving):
    measure(job("transfer/peer/hang/all", timeout_s=0.1))
    surviving()
    worker.KILL_WAIT_S = 15
    reason = "not tried: one of the GPUs stopped answering in gpu0/transfer/peer/hang/all"
    assert measure(job("transfer/peer/engine/all")).reason == reason
    assert measure(job("transfer/h2d/engine/pinned")).status == "ok"


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["memory", "hierarchy", "transfer", "compute", "integrity"])
def test_cells_in_one_process_leave_nothing_behind_and_compile_nothing_late(emulated, monkeypatch, suite):
    (device,) = emulator.cards()
    shorten(monkeypatch, device)
    from cupy.cuda import runtime

    from gpuchar.gpu import card

    config = resolve(TINY, {"suites": suite})
    jobs = [Job.of(config, cell, [device]) for cell in plan.plan(config, [device])]
    runner.compile_kernels([each for each in jobs if not each.known_record()])
    compiled, limit = set(card._loaded), runtime.deviceGetLimit(runtime.cudaLimitMaxL2FetchGranularity)
    for each in jobs:
        assert (record := runner.measure(each)).status != "failed", record.reason
        kept = {address for scratch in card._scratch.values() for _, address in scratch.unused}
        assert set(runtime.mappings) == kept and not runtime.events, each.cell
        assert runtime.deviceGetLimit(runtime.cudaLimitMaxL2FetchGranularity) == limit
        assert set(card._loaded) == compiled, each.cell


def test_kept_memory_is_poisoned_again(device):
    import numpy as np

    from gpuchar.gpu.card import POISON, Gpu

    first = Gpu(device)
    first.fill(address := first.allocate_scratch(4096), 7, 4096)
    first.release()
    second = Gpu(device)
    assert second.allocate_scratch(4096) == address
    assert set(second.download(address, np.uint8, 4096)) == {POISON}


def test_a_cell_does_not_get_a_worker_that_is_being_ended(monkeypatch):
    monkeypatch.setattr(supervisor, "measure", acting)

    async def play():
        boss = Supervisor()
        first = await boss.measure(job(READ))
        async with boss._dismissing:  # as while another GPU's worker is ending
            resting = asyncio.create_task(boss.rest(0))
            await asyncio.sleep(0.01)
            measuring = asyncio.create_task(boss.measure(job(WRITE)))
            await asyncio.sleep(0.05)
        second, _ = await asyncio.gather(measuring, resting)
        await boss.close()
        assert second.status == "ok" and second.fact("process") != first.fact("process")

    asyncio.run(play())


def test_sampling_waits_until_the_driver_has_cleared_an_earlier_cells_memory(emulated, monkeypatch):
    from gpuchar.gpu import card

    waits, device = [], emulated.model_copy(update={"peak_bandwidth": 2**19 / card.CLEARING_SHARE})
    monkeypatch.setattr(card, "time", SimpleNamespace(monotonic=lambda: 100, sleep=waits.append))
    (earlier := card.Gpu(device)).allocate(2**20)
    earlier.release()
    assert runner.measure(job(READ, devices=[device])).status == "ok" and waits == [2]
