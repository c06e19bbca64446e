"""One resident worker for each GPU. It is replaced after any trouble, so that one cell cannot spoil the next."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpuchar.errors import GpucharError
from gpuchar.gpu.listing import showing_only
from gpuchar.gpu.xids import NO_XID, Heard
from gpuchar.measure.job import Job
from gpuchar.measure.runner import compile_kernels, measure
from gpuchar.measure.worker import Died, Worker, tell
from gpuchar.store import locks
from gpuchar.store.cells import Record
from gpuchar.store.manifest import Device
from gpuchar.terminal import say

POLL_S = 0.05
LONGEST_IDLE_S = 30
COMPILE_TIMEOUT_S = 600

Cards = frozenset[str]
"""Their UUIDs."""
Say = Callable[[str], object]


@dataclass
class _Resident:
    """While it lives it holds its GPUs' locks, also between cells: it has a context and memory on those GPUs."""

    worker: Worker
    held: ExitStack
    last_work: str = ""
    idle_since_s: float = field(default_factory=time.monotonic)


def _cards(devices: Iterable[Device]) -> Cards:
    return frozenset(device.uuid for device in devices)


def _gpus(cards: Cards) -> list[str]:
    return sorted(cards - {"cpu"})


class Supervisor:
    """Its calls may run side by side. Those that share a GPU take turns."""

    def __init__(self, takes_locks: bool = True, streams: Sequence[int] = ()) -> None:
        """Without `takes_locks`, the caller holds them. `streams` are the workers' stdout and stderr."""
        self._takes_locks, self._streams = takes_locks, streams
        self._residents: dict[Cards, _Resident] = {}
        self._turns = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._dismissing = asyncio.Lock()
        self._early_xids: list[Heard] = []
        self._wedged: dict[Cards, str] = {}
        """The work after which a worker on these GPUs could not be ended."""

    async def _dismiss(self, cards: Cards, wait_s: float | None = None) -> None:
        """End each worker that has any of these GPUs."""

        async def end(key: Cards, resident: _Resident) -> None:
            with resident.held:
                if not await resident.worker.end(wait_s):
                    self._wedged[key] = resident.last_work

        # At once, or a cell could take one of them meanwhile. That cell then waits here until they have ended.
        leaving = {key: self._residents.pop(key) for key in list(self._residents) if key & cards}
        await asyncio.shield(self._in_turn(map(end, leaving, leaving.values())))

    async def _in_turn(self, endings: Iterable[Awaitable[None]]) -> None:
        async with self._dismissing:
            await asyncio.gather(*endings)

    async def rest(self, longest_idle_s: float = LONGEST_IDLE_S) -> None:
        """End the workers that have been idle for so long, or whose GPUs another program waits for."""
        for cards in list(self._residents):
            if (resident := self._residents.get(cards)) and not any(self._turns[uuid].locked() for uuid in cards):
                is_idle = time.monotonic() - resident.idle_since_s >= longest_idle_s
                if is_idle or locks.is_asked_for(_gpus(cards)):
                    await self._dismiss(cards)

    async def close(self, wait_s: float | None = None) -> None:
        await self._dismiss(frozenset(self._turns), wait_s)

    def _try_locks(self, cards: Cards, whole_host: bool, of_host: ExitStack, of_cards: ExitStack) -> str:
        """Takes all or none. Returns what is in use."""
        wanted = "the host"
        try:
            of_host.enter_context(locks.host_lock(whole_host))
            for wanted in () if cards in self._residents else _gpus(cards):
                of_cards.enter_context(locks.card_lock(wanted))
        except BlockingIOError:
            of_host.close()
            of_cards.close()
            return wanted
        return ""

    async def _lock(self, cards: Cards, whole_host: bool, of_host: ExitStack, of_cards: ExitStack, say: Say) -> None:
        if locks.is_asked_for(_gpus(cards)):  # by another program, which goes first
            await self._dismiss(cards)
            await asyncio.sleep(4 * POLL_S)
        if in_use := self._try_locks(cards, whole_host, of_host, of_cards):
            say(locks.WAITING.format(in_use))
            await self._dismiss(cards)
            with locks.asking_for(_gpus(cards)):
                while self._try_locks(cards, whole_host, of_host, of_cards):
                    await asyncio.sleep(POLL_S)

    @asynccontextmanager
    async def worker_on(
        self, devices: Sequence[Device], work: str, whole_host: bool = False, is_new: bool = False, say: Say = say
    ) -> AsyncIterator[Worker]:
        """With `is_new`, one that has done nothing before and does nothing after. An error ends it too."""
        cards = _cards(devices)
        async with AsyncExitStack() as stack:
            for uuid in sorted(cards):
                await stack.enter_async_context(self._turns[uuid])
            if is_new or cards not in self._residents or not self._residents[cards].worker.is_usable:
                await self._dismiss(cards)
            of_host, of_cards = stack.enter_context(ExitStack()), stack.enter_context(ExitStack())
            if self._takes_locks:
                await self._lock(cards, whole_host, of_host, of_cards, say)
            if cards not in self._residents:
                self._residents[cards] = _Resident(Worker(showing_only(devices), self._streams), of_cards.pop_all())
            resident = self._residents[cards]
            resident.last_work = work
            try:
                yield resident.worker
            except Exception:
                await self._dismiss(cards)
                raise
            except BaseException:  # cancelled: the caller may have no time to wait
                await resident.worker.end(0)
                raise
            if is_new or not resident.worker.is_usable:
                await self._dismiss(cards)
            resident.idle_since_s = time.monotonic()

    async def compile(self, jobs: Sequence[Job], say: Say = say, hear: Callable[[Heard], object] | None = None) -> None:
        """The kernels of one GPU's cells, into the cache that all GPUs share. It holds that GPU and a share of the
        host, so no cell times the host meanwhile. What goes wrong here is left for a cell to meet and to report.
        Xids go to `hear`, or else into the GPU's next record."""
        if jobs := [job for job in jobs if job.devices[0].backend != "cpu" and not job.known_record()]:
            with suppress(GpucharError, ImportError, MemoryError, OSError):
                async with self.worker_on(jobs[0].devices[:1], "compiling", say=say) as worker:
                    await asyncio.wait_for(
                        worker.call(compile_kernels, jobs, tell, hear=hear or self._early_xids.append),
                        COMPILE_TIMEOUT_S,
                    )

    def _why_not(self, job: Job) -> str:
        """Nobody knows which of several GPUs hangs, so each one's own cells are still tried."""
        for cards, work in self._wedged.items():
            if cards == _cards(job.devices[:1]) or (len(cards) > 1 and len(job.devices) > 1):
                return f"not tried: {'one of the GPUs' if len(cards) > 1 else 'the GPU'} stopped answering in {work}"
        return ""

    async def measure(self, job: Job, log: Path | None = None, say: Say = say) -> Record:
        """A hang or a crash gives a record too. Time spent waiting for the locks does not count as the cell's."""
        if why := self._why_not(job):
            return job.new_record().fail("wedged", why)
        own, *others = job.devices
        job = replace(job, devices=[own, *(c for c in others if not c.error and _cards([c]) not in self._wedged)])
        if known := job.known_record():
            return known
        early = [heard for heard in self._early_xids if heard[0] == own.uuid and heard[1] != NO_XID]
        self._early_xids[:], xids = [heard for heard in self._early_xids if heard[0] != own.uuid], list[Heard]()
        async with self.worker_on(job.devices, str(job.cell), job.holds_host, job.needs_new_process, say) as worker:
            record = job.new_record()
            try:
                record = await asyncio.wait_for(
                    worker.call(measure, job, tell, hear=xids.append, log=log), job.timeout_s
                )
            except TimeoutError:
                record.fail("timeout", f"hung: killed after {job.timeout_s:g} s (sampling.timeout_s)")
            except Died as how:
                record.fail("crash", f"the cell's process {how}")
            if record.status == "failed" or any(xid != NO_XID for _, xid in xids):
                await worker.end()
        if _cards(job.devices) in self._wedged and record.fact("failure") != "wrong_data":
            what = "one of the GPUs" if len(job.devices) > 1 else "the GPU"
            record.fail("wedged", f"{what} stopped answering, and the cell's process survived SIGKILL")
        job.note_xids(record, [*early, *xids])
        return record
