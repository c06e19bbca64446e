"""A stand-in for NCCL. Ranks in any processes of this machine pass their data through files, and time is simulated.

The scenario's "nccl" may have these keys. A rank is named by a pattern for HOST/CARD, such as "node2/*" or "*/1".

bandwidth   the bus bandwidth of healthy ranks, in B/s
slow        by rank: its share of that speed. A collective runs at the speed of its slowest rank.
slow_port   the same, but only in a collective across hosts
corrupt     ranks that flip a bit in all they send          spoil   ranks that flip a bit in their own result
die, stop   ranks that get SIGKILL or SIGSTOP               hang    ranks whose GPU stops answering
error       ranks whose GPU reports an error                cut     ranks whose data never arrives
network     "IB" or "Socket": the transport across hosts    local   the transport within a host
nvls        whether NCCL can sum in the switches            missing true if NCCL is not installed

Faults strike in the first collective of more than one word, so a barrier works.
"""

import ctypes
import json
import os
import pickle
import signal
import threading
import time
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path

import numpy as np
import scenario
from build_cache import CACHE

from . import runtime

NCCL_SUM, NCCL_FLOAT32 = 0, 7
LATENCY_S = 2e-6
SCENARIO = {"bandwidth": 20e9, "network": "IB", "local": "P2P/CUMEM"} | json.loads(os.environ["EMULATOR"]).get(
    "nccl", {}
)
available = not SCENARIO.get("missing")
_group = None


def get_version():
    return 22809


def get_unique_id():
    return os.urandom(128)


def groupStart():
    global _group
    _group = []


def groupEnd():
    global _group
    calls, _group = _group, None
    sends, receives = ([call[2:] for call in calls if call[1] == kind] for kind in ("send", "recv"))
    self = calls[0][0]

    def work():
        got = self._exchange({peer: _array(at, n) for at, n, peer in sends}, [peer for _, _, peer in receives])
        for (address, n, _), data in zip(receives, got, strict=True):
            self._store(address, n, data)

    self._call(calls, work, sum(n for _, n, peer in sends if peer != self.rank))


def _array(address, words):
    return np.frombuffer((ctypes.c_char * (4 * words)).from_address(address), np.float32)


def _flipped(data):
    data = data.copy()
    data.view(np.uint32)[-1] ^= 1 << 30
    return data


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        assert isinstance(commId, bytes) and len(commId) == 128 and 0 <= rank < ndev
        self.size, self.rank, self._stem = ndev, rank, CACHE / f"nccl-{commId[:8].hex()}"
        host, card = os.environ.get("SLURMD_NODENAME", "localhost"), runtime._current.card
        self._name, self._numbers = f"{host}/{card}", {}
        self._speed = self._slowest = 1
        self._now_s, self._last = 0, None
        seats = self._exchange(dict.fromkeys(range(ndev), (host, card)), range(ndev))
        assert len(set(seats)) == ndev, "Duplicate GPU detected"
        across = len({host for host, _ in seats}) > 1
        shares = [*SCENARIO.get("slow", {}).items(), *(SCENARIO.get("slow_port", {}).items() if across else ())]
        self._speed = min((share for pattern, share in shares if fnmatchcase(self._name, pattern)), default=1)
        self._log(card, f"NET/{SCENARIO['network']}/{card}" if across else SCENARIO["local"])
        events = {}

        def record(event, stream):
            events[event], self._last = self._now_s, None

        runtime.eventRecord = record
        runtime.eventElapsedTime = lambda start, end: 1e3 * (events[end] - events[start])

    def _log(self, card, transport):
        adapters = " ".join(f"[{n}]mlx5_{n}:1/IB" for n in range(scenario.get("gpus")))
        way = "[receive] " * transport.startswith("NET")
        lines = [
            f"NET/IB : Using {adapters} [RO]; OOB lo:127.0.0.1<0>",
            f"4 coll channels, 4 collnet channels, {16 * SCENARIO.get('nvls', 0)} nvls channels, 4 p2p channels",
            f"Channel 00/0 : {(self.rank - 1) % self.size}[0] -> {self.rank}[{card}] {way}via {transport}",
        ]
        text = "".join(f"host:1:1 [{card}] NCCL INFO {line}\n" for line in lines)
        Path(os.environ["NCCL_DEBUG_FILE"].replace("%%", "%")).write_text(text)

    def _has(self, fault):
        return any(fnmatchcase(self._name, pattern) for pattern in SCENARIO.get(fault, ()))

    def _strike(self):
        for fault, number in (("die", signal.SIGKILL), ("stop", signal.SIGSTOP)):
            if self._has(fault):
                os.kill(os.getpid(), number)
        if self._has("error"):
            raise runtime.CUDARuntimeError(214, "cudaErrorECCUncorrectable: uncorrectable ECC error encountered")
        if self._has("hang"):
            runtime.streamSynchronize = lambda stream: threading.Event().wait()
        if self._has("hang") or self._has("cut"):
            threading.Event().wait()

    def _file(self, source, target, end):
        number = next(self._numbers.setdefault((source, target, end), count()))
        return Path(f"{self._stem}-{source}-{target}-{number}")

    def _exchange(self, sent, sources):
        for peer, data in sent.items():
            if isinstance(data, np.ndarray) and data.size > 1:
                self._strike()
                data = _flipped(data) if self._has("corrupt") else data
            path = self._file(self.rank, peer, "send")
            path.with_suffix(".partial").write_bytes(pickle.dumps((self._speed, data)))
            path.with_suffix(".partial").rename(path)
        got = []
        for path in [self._file(peer, self.rank, "receive") for peer in sources]:
            while not path.exists():
                time.sleep(0.002)
            got.append(pickle.loads(path.read_bytes()))
            path.unlink()
        self._slowest = min(self._speed, *(speed for speed, _ in got))
        return [data for _, data in got]

    def _store(self, address, words, data):
        _array(address, words)[:] = _flipped(data) if words > 1 and self._has("spoil") else data

    def _call(self, what, work, bus_words):
        """A call that repeats the one before it gives the same result, so it only takes time."""
        if what != self._last:
            work()
        self._last = what
        self._now_s += (LATENCY_S + 4 * bus_words / SCENARIO["bandwidth"]) / self._slowest

    def _collective(self, source, target, sent_words, result_words, datatype, bus_words, combine):
        assert datatype == NCCL_FLOAT32

        def work():
            inputs = self._exchange(dict.fromkeys(range(self.size), _array(source, sent_words)), range(self.size))
            with np.errstate(all="ignore"):
                self._store(target, result_words, combine(inputs))

        self._call((source, target, sent_words, result_words), work, bus_words)

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        self._collective(sendbuf, recvbuf, count, count, datatype, 2 * count * (self.size - 1) / self.size, sum)

    def reduceScatter(self, sendbuf, recvbuf, recvcount, datatype, op, stream):
        def own_part(inputs):
            return sum(inputs).reshape(self.size, -1)[self.rank]

        whole = recvcount * self.size
        self._collective(sendbuf, recvbuf, whole, recvcount, datatype, whole - recvcount, own_part)

    def allGather(self, sendbuf, recvbuf, count, datatype, stream):
        self._collective(sendbuf, recvbuf, count, count * self.size, datatype, count * (self.size - 1), np.concatenate)

    def broadcast(self, sendbuff, recvbuff, count, datatype, root, stream):
        self._collective(sendbuff, recvbuff, count, count, datatype, count, lambda inputs: inputs[root])

    def send(self, sendbuf, count, datatype, peer, stream):
        _group.append((self, "send", sendbuf, count, peer))

    def recv(self, recvbuf, count, datatype, peer, stream):
        _group.append((self, "recv", recvbuf, count, peer))
