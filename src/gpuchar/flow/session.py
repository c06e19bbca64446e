"""One invocation of the workflow, on a machine or on a cluster: its request, its servers, its lock, and how it ends."""

import atexit
import logging
import os
import shlex
import shutil
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from secrets import token_hex
from threading import Event

import psutil

from gpuchar.config.model import Config
from gpuchar.errors import ERROR_PREFIX, EXIT_BAD_INPUT, EXIT_FINDING, EXIT_INTERRUPTED, GpucharError, RunExit
from gpuchar.flow.command_line import arguments, is_plain_run
from gpuchar.flow.request import Request
from gpuchar.flow.server import stop_servers
from gpuchar.measure.opening import NEW_RUN
from gpuchar.paths import WORKFLOW, python_environment
from gpuchar.store.atomic import require_room, write_atomically
from gpuchar.store.folder import RunFolder
from gpuchar.store.locks import locked
from gpuchar.store.manifest import read_manifest
from gpuchar.terminal import say
from gpuchar.units import count, show_age

RESUME = "Interrupted. The same command resumes the run, and keeps the finished cells."
BY_COMMAND = Event()
"""Set by `gpuchar run`, which measures a finished run again. Plain Snakemake leaves it as it is."""
IMAGE = "gpuchar.sif"
# The conda environment and the image set these variables to their own. A job takes 20 ms without Python's `site`.
JOB = 'exec "$GPUCHAR_PYTHON" -S "$GPUCHAR_SCRIPTS/job.py"'
_failed_earlier = Event()


def image() -> str:
    """The one that gpuchar.def builds, in the checkout or in the working folder."""
    return str(WORKFLOW / IMAGE) if (WORKFLOW / IMAGE).exists() and not Path(IMAGE).exists() else IMAGE


def _exit_by_verdict() -> None:
    """Where Snakemake has nothing to do, it calls no hook."""
    if _failed_earlier.is_set():
        sys.stdout.flush()
        os._exit(EXIT_FINDING)


@cache
def _prepare_jobs() -> None:
    """In the environment, not in params: moving the checkout or the interpreter must not outdate the cells."""
    sockets = Path("/tmp", f"gpuchar-{token_hex(8)}")  # a socket's path must be short, which TMPDIR need not be
    os.environ.update(python_environment(), GPUCHAR_PYTHON=sys.executable, GPUCHAR_SCRIPTS=str(WORKFLOW / "scripts"))
    os.environ["GPUCHAR_SERVERS"] = f"{os.getpid()} {sockets}"
    atexit.register(_exit_by_verdict)
    atexit.register(stop_servers, sockets)


def _name_a_full_disk() -> None:
    """When Snakemake cannot write its own records, it calls no hook and exits with 1, which would mean a finding."""
    try:
        require_room(Path(".snakemake"))
    except OSError as error:
        say(f"{ERROR_PREFIX}{error}", aside=True)
        os._exit(EXIT_BAD_INPUT)


class Session:
    def __init__(self, config: Config, folder: Path) -> None:
        self.config, self.folder = config, RunFolder(folder)
        self.started, self.is_interrupted, self._has_begun = datetime.now(UTC), False, False
        self._held, self._made = ExitStack(), [path for path in (folder, *folder.parents) if not path.exists()]
        with suppress(OSError):  # a run that cannot be written to can still be looked at
            self.folder.undo_future_dates()
        _prepare_jobs()

    def make_request(self) -> Request:
        raise NotImplementedError

    @cached_property
    def request(self) -> Path:
        """In Snakemake's own folder, so that a dry run leaves the results as they are."""
        path = Path(".snakemake", "gpuchar", f"{token_hex(8)}.json").absolute()
        atexit.register(path.unlink, missing_ok=True)
        write_atomically(path, self.make_request().model_dump_json())
        return path

    def say_plan(self, suites: Sequence[str], whose: str) -> None:
        """`suites` has each cell's."""
        listing = ", ".join(f"{name} {number}" for name, number in Counter(suites).items())
        cells = f"{count(len(suites), 'cell')} {whose} ({listing})"
        say(f"Plan for {self.folder.path} ({self.config.preset}): {cells}", aside=True)

    @property
    def may_start_over(self) -> bool:
        return BY_COMMAND.is_set() and is_plain_run() and self.folder.manifest.exists()

    def say_it_is_measured(self, part: str = "", has_exit_code: bool = True) -> None:
        """When the workflow has ended without measuring. The stored verdict then gives the exit code."""
        started = read_manifest(self.folder.manifest).started
        age = f"on {started:%Y-%m-%d}, {show_age(datetime.now(UTC) - started)} ago"
        again = NEW_RUN if BY_COMMAND.is_set() else f"use `gpuchar run`, or {NEW_RUN}"
        say(f"{self.folder.path} is fully measured{part}. It began {age}. To measure again, {again}.", aside=True)
        if (report := self.folder.page("overview")).exists():
            say(f"Report: {report.resolve()}", aside=True)
        if has_exit_code and not self._has_begun and is_plain_run() and not arguments().dryrun:
            from gpuchar.judge.runs import fails_workflow, open_run  # only now: it loads pandas

            if fails_workflow(open_run(self.folder.path, summary_only=self.folder.summary.exists())):
                say(f"It does not pass. To see why: gpuchar check {shlex.quote(str(self.folder.path))}", aside=True)
                _failed_earlier.set()

    def begin(self) -> None:
        """Our own lock replaces Snakemake's, which `kill -9` would leave behind."""
        self._has_begun = True
        require_room(self.folder.path)
        self.folder.state.mkdir(parents=True, exist_ok=True)
        try:
            self._held.enter_context(locked(self.folder.state / "lock"))
        except BlockingIOError:
            raise GpucharError(f"another workflow is working on {self.folder.path}; wait, or {NEW_RUN}") from None
        signal.signal(signal.SIGINT, self._interrupt)
        logging.raiseExceptions = False  # or a full disk gives a traceback for each line of Snakemake's log
        atexit.register(_name_a_full_disk)

    def _interrupt(self, *_: object) -> None:
        self.is_interrupted = True
        logging.disable()  # or Snakemake would report each job that it stops as an error
        for job in psutil.Process().children():  # Snakemake would wait for them, unless a terminal has told them too
            with suppress(psutil.NoSuchProcess):
                job.send_signal(signal.SIGINT)
        raise KeyboardInterrupt

    def explain_stop(self) -> RunExit:
        """A job failed, which a cell's job never does because of its GPU."""
        atexit.unregister(_name_a_full_disk)
        if self.is_interrupted:
            say(RESUME, aside=True)
            return RunExit(EXIT_INTERRUPTED)
        require_room(self.folder.path)
        logs = [
            log for log in self.folder.path.glob("logs/**/*.log") if log.stat().st_mtime >= self.started.timestamp()
        ]
        ends = {line: log for log in logs for line in log.read_text(errors="replace").strip().splitlines()[-1:]}
        for line, log in ends.items():
            say(line if line.startswith(ERROR_PREFIX) else f"{log}: {line}", aside=True)
        if any(NEW_RUN in line for line in ends):
            return RunExit(EXIT_BAD_INPUT)
        if self.folder.manifest.exists() or not any(line.startswith(ERROR_PREFIX) for line in ends):
            say(
                f"The workflow stopped early; see {self.folder.path / 'logs'}. The same command resumes it.", aside=True
            )
        elif self._made:  # bad input leaves nothing behind
            shutil.rmtree(self.folder.path)
            for parent in self._made[1:]:
                if not any(parent.iterdir()):
                    parent.rmdir()
        return RunExit(EXIT_BAD_INPUT)
