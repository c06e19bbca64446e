"""What goes wrong around a run, through no fault of the GPU: pipes, Ctrl-C, disks, and stray or deleted files."""

import errno
import fcntl
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import emulator
import psutil
import pytest
from helpers import (
    ROOT,
    SUMMARY,
    TINY,
    contents,
    gpuchar,
    in_this_process,
    measure_run,
    measured_cells,
    servers_of,
    snakemake,
    tiny_config,
    wait_until,
)

from gpuchar import load
from gpuchar.errors import GpucharError
from gpuchar.flow.session import RESUME
from gpuchar.store.locks import locked

pytestmark = pytest.mark.slow

BOTH = "memory.tests=read,write"
READ, WRITE, COPY = (f"gpu0/memory/{test}/seq/int4" for test in ("read", "write", "copy"))
PROGRAMS = {
    "gpuchar": [sys.executable, "-m", "gpuchar", "run"],
    "snakemake": [sys.executable, "-m", "snakemake", "--snakefile", ROOT / "Snakefile", "--cores", "1"],
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_cell_that_fails_after_the_reader_has_left_stays_failed_and_is_tried_again(tmp_path, program):
    start = [*PROGRAMS[program], SUMMARY, "--configfile", tiny_config(tmp_path, BOTH)]
    env = os.environ | emulator.environment(faults={WRITE: "crash"})
    with subprocess.Popen(start, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
        assert any(line.startswith(b"[1/2]") for line in run.stdout)
        run.stdout.close()
    assert run.returncode != 0
    if program == "gpuchar":  # Snakemake itself stops at the first line that it cannot print
        assert run.returncode == 1 and "failed" in (tmp_path / SUMMARY).read_text()
    assert measured_cells(measure_run(tmp_path, BOTH, env=emulator.environment())) == [WRITE]


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.parametrize("during", ["a cell", "a notebook"])
def test_ctrl_c_says_how_to_resume_and_nothing_else(measured, tmp_path, program, during):
    tests, busy = ("read,write,copy", "/measuring") if during == "a cell" else ("read,write", "/reading")
    start = [*PROGRAMS[program], "--configfile", tiny_config(tmp_path, f"memory.tests={tests}")]
    env, output = os.environ | emulator.environment(faults={COPY: "hang"}), tmp_path / "output"
    finished = contents(measured / "raw")

    def working():
        """A worker, and a notebook's kernel, is a fork of its server."""
        try:
            children = [*run.children(recursive=True), *servers_of(run)]
            is_due = during == "a notebook" or (measured / "logs" / f"{COPY}.log").exists()
            forks = sum(busy in " ".join(child.cmdline()) for child in children)
            return is_due and forks > 1 + (during == "a notebook") and children
        except psutil.Error:
            return None

    with output.open("w") as file:
        options = {"stdout": file, "stderr": file, "start_new_session": True}
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # ignored in background jobs
        run = psutil.Popen(start, cwd=tmp_path, env=env, **options)
    try:
        children = wait_until(working)
        said = len(output.read_text())
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(120) == 130
    finally:
        if run.poll() is None:
            run.kill()
    assert [line for line in output.read_text()[said:].splitlines() if not line.startswith("Rendering")] == [RESUME]
    wait_until(lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children), timeout_s=30)
    assert contents(measured / "raw") == finished and not (measured / "attempts").exists()
    if (program, during) == ("gpuchar", "a cell"):
        assert measured_cells(measure_run(tmp_path, f"memory.tests={tests}", env=emulator.environment())) == [COPY]


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if not shutil.which("mount") or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk]).returncode:
        pytest.skip("cannot mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


FILLS_THE_DISK = """
from contextlib import suppress
from pathlib import Path
from gpuchar.suite import Sample, Suite, Trial

def trials(cell, settings, bench):
    if cell.test == "second" and not (filler := Path({filler!r})).exists():
        with suppress({suppressed}):
            filler.write_bytes(bytes(2**22))
    return [Trial("v", lambda index: [Sample("time", 1.0, "s")], lambda index: None)]

cells = [(test, "all", "all") for test in ("first", "second", "third")]
SUITE = Suite("filling", trials, cells=lambda settings: cells, on_cpu=lambda cell: True)
"""


@pytest.mark.parametrize("holds", ["the working folder", "results", "a cell's own files"])
def test_a_full_disk_is_named_and_the_card_is_not_blamed(tmp_path, small_disk, holds, capsys):
    folder, filler = small_disk if holds == "the working folder" else tmp_path, small_disk / "filler"
    if holds == "results":
        (tmp_path / "results").symlink_to(small_disk)
    suppressed = "" if holds == "a cell's own files" else "OSError"
    (tmp_path / "filling.py").write_text(FILLS_THE_DISK.format(filler=str(filler), suppressed=suppressed))
    entries = (f"plugins={tmp_path / 'filling.py'}", "suites=filling", "devices=cpu")
    results = [snakemake(SUMMARY, "-c1", "--configfile", tiny_config(tmp_path, *entries), cwd=folder)]
    if holds == "the working folder":
        results.append(measure_run(folder, *entries))  # now it is full from the start
    for result in results:
        assert result.returncode == 2 and "the disk that holds" in result.stdout, result.stdout
        assert "FAILED" not in result.stdout
    filler.write_bytes(b"")
    result = measure_run(folder, *entries)
    assert result.returncode == 0 and "cpu/filling/first/all/all" not in measured_cells(result), result.stdout
    assert load(folder / "results/default").attempts.empty
    assert in_this_process(capsys, "check", folder / "results/default")[0] == 0


NO_FLOCK_IN_RESULTS = """
import errno, fcntl, os
flock = fcntl.flock

def as_on_lustre(file, mode):
    if "/results/" in os.readlink(f"/proc/self/fd/{file if isinstance(file, int) else file.fileno()}"):
        open("refused", "w").close()
        raise OSError(errno.ENOSYS, "Function not implemented")
    flock(file, mode)

fcntl.flock = as_on_lustre
"""


def test_a_run_works_where_results_has_no_flock(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NO_FLOCK_IN_RESULTS)
    result = measure_run(tmp_path, "devices=cpu", env={"PYTHONPATH": str(tmp_path)})
    assert result.returncode == 0 and (tmp_path / "refused").exists(), result.stdout


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_without_flock_a_run_is_still_locked_or_the_setting_is_named(tmp_path, monkeypatch, code):
    flock, lacking = fcntl.flock, str(tmp_path)

    def refusing(file, mode):
        if Path(f"/proc/self/fd/{file.fileno()}").readlink().is_relative_to(lacking):
            raise OSError(code, os.strerror(code))
        flock(file, mode)

    monkeypatch.setattr(fcntl, "flock", refusing)
    with locked(tmp_path / "lock"), pytest.raises(BlockingIOError), locked(tmp_path / "lock"):
        pass
    monkeypatch.setenv("GPUCHAR_LOCK_DIR", lacking)
    with pytest.raises(GpucharError, match="set GPUCHAR_LOCK_DIR"), locked(tmp_path / "lock"):
        pass


def test_what_editors_leave_beside_a_cell_is_ignored_and_left_alone(measured, tmp_path, capsys):
    names = ("~$int4.csv", ".~lock.int4.csv#", "._int4.csv", "int4 (1).csv", "int4.csv~", "#int4.csv#", "Thumbs.db")
    strays = [measured / "raw" / Path(READ).parent / name for name in names]
    strays += [
        measured / shelf / READ / name for shelf in ("attempts", "superseded") for name in ("~$1.csv", "1 copy.csv")
    ]
    strays += [measured / "raw" / Path(READ).parent / ".ipynb_checkpoints" / "int4-checkpoint.csv"]
    for path in strays:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"\x05owner\xff")
    assert in_this_process(capsys, "check", measured)[0] == 0
    assert measure_run(tmp_path, "seed=2", env=emulator.environment()).returncode == 0
    assert all(path.exists() for path in strays) and load(measured).attempts.empty


@pytest.mark.parametrize("left", ["an empty raw/", "an attempt", "one cell"])
def test_commands_that_read_keep_the_last_copy_of_the_figures(measured, tmp_path, capsys, monkeypatch, left):
    monkeypatch.setattr("gpuchar.cli.report.render_all", lambda run: None)
    read, write = (measured / "raw" / f"{cell}.csv" for cell in (READ, WRITE))
    if left == "an attempt":
        (measured / "attempts" / READ).mkdir(parents=True)
        (measured / "attempts" / READ / "1.csv").write_bytes(read.read_bytes()[:100])
    for path in (read,) if left == "one cell" else (read, write):
        path.unlink()
    before = contents(measured)
    for name, *more in (["report"], ["check"], ["compare", measured], ["export", "--to", tmp_path / "tables"]):
        assert in_this_process(capsys, name, measured, *more)[0] in (0, 1)
    in_this_process(capsys, "publish", measured, "--to", tmp_path / "site")
    assert contents(measured) == before


def test_measuring_deleted_cells_again_keeps_their_summary(measured, tmp_path):
    summary = (tmp_path / SUMMARY).read_bytes()
    shutil.rmtree(measured / "raw")
    result = gpuchar("run", SUMMARY, "--config", *TINY, cwd=tmp_path, env=emulator.environment())
    assert result.returncode == 0 and summary in contents(measured / "superseded").values()
