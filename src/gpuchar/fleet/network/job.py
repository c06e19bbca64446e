"""One job, inside its allocation: an all-reduce of all GPUs, and for a pair of nodes also one on each rail."""

import os
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from gpuchar.errors import Skip
from gpuchar.gpu.infiniband import read_ports
from gpuchar.gpu.ranks.operations import bus_factor, usable_size
from gpuchar.gpu.ranks.team import RankFailure, Seat, Team
from gpuchar.paths import WORKFLOW
from gpuchar.store.network import ALL_CARDS, Failure, Figure, Port, Purpose, Result, Stored
from gpuchar.terminal import say
from gpuchar.units import show

TEST, SAMPLES = "all_reduce", 5
ORDERS = SAMPLES + 4  # that a team gets: also to start, to connect, to warm up and to end
MOST_HANGS = 3  # in a row, after which the other rails count as hung too: each would cost the whole time-out


class Order(Stored):
    round: int
    purpose: Purpose
    seats: tuple[Seat, ...]
    size_bytes: int
    timeout_s: float
    command: tuple[str, ...] | None
    folder: Path
    """For the ranks' own logs, which are kept if something fails."""
    hosts_at_once: int = 0
    """In all jobs of the round."""

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(seat.host for seat in self.seats))

    @property
    def srun(self) -> list[str]:
        """One task on each node, with all its CPUs and GPUs. A task that dies must not end the others unnamed, and
        a step that cannot be killed on a broken GPU must not keep the next step waiting."""
        tasks = [f"--nodes={len(self.hosts)}", f"--ntasks={len(self.hosts)}", "--ntasks-per-node=1", "--overlap"]
        return ["srun", *tasks, "--mpi=none", "--cpu-bind=none", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL"]

    @property
    def teams(self) -> dict[str, list[Seat]]:
        """By figure. With one rank on each node, NCCL uses only the network ports that are nearest to its GPU."""
        if self.purpose == "together":
            return {ALL_CARDS: list(self.seats)}
        rails = {seat.device: [s for s in self.seats if s.device == seat.device] for seat in self.seats}
        return rails if len(rails) == 1 else {ALL_CARDS: list(self.seats), **rails}


def print_ports() -> None:
    """A short line for each port, because srun may cut a long line and mix it with other nodes' output."""
    for name, port in read_ports().items():
        say(f"port {os.environ['SLURMD_NODENAME']} {name} {port.model_dump_json()}")


def _ports(order: Order) -> dict[str, dict[str, Port]]:
    command = [*order.srun, sys.executable, str(WORKFLOW / "scripts" / "read_ports.py")]
    try:
        lines = subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=order.timeout_s)
    except subprocess.SubprocessError as error:  # the tests will name a node that does not answer
        say(f"The network ports could not be read: {error}")
        return {}
    ports: dict[str, dict[str, Port]] = {host: {} for host in order.hosts}
    for host, name, values in re.findall(r"(?m)^port (\S+) (\S+) (\{.*\})$", lines):
        ports[host][name] = Port.model_validate_json(values)
    return ports


def _all_reduce(order: Order, name: str, seats: list[Seat]) -> tuple[Figure, dict[str, str]]:
    """With NCCL's facts."""
    team = Team(
        order.folder / name,
        seats,
        order.size_bytes,
        launcher=order.srun,
        command=order.command,
        timeout_s=order.timeout_s,
        start_s=order.timeout_s,
        environment={"NCCL_MNNVL_ENABLE": "0"},  # or NCCL would use the NVLinks between the nodes of a GB200 rack
        hosts_at_once=order.hosts_at_once,
    )
    try:
        with team:
            size_bytes = usable_size(TEST, team.capacity_bytes, len(seats))
            _, *seconds = (team.time(TEST, size_bytes) for _ in range(1 + SAMPLES))  # the first is the warm-up
            facts, used = team.facts(), team.ports()
    except RankFailure as error:
        blamed = tuple((seat.host, seat.device) for seat in error.seats)
        return Figure(bus_bandwidth=0, failure=Failure(kind=error.kind, message=str(error), blamed=blamed)), {}
    except Skip as reason:
        return Figure(bus_bandwidth=0, failure=Failure(kind="skipped", message=str(reason))), {}
    rate = bus_factor(TEST, len(seats)) * size_bytes / statistics.median(seconds)
    ports = {seat.host: tuple(names) for seat, names in used.items() if name != ALL_CARDS}
    return Figure(bus_bandwidth=rate, seconds=tuple(seconds), size_bytes=size_bytes, ports=ports), facts


def measure(order: Order) -> Result:
    before, figures, nccl, on_sockets = _ports(order), {}, dict[str, str](), set[str]()
    hung: list[Figure] = []
    for name, seats in order.teams.items():
        figure, facts = (hung[-1], {}) if len(hung) >= MOST_HANGS else _all_reduce(order, name, seats)
        hung = [*hung, figure] if figure.failure and figure.failure.kind == "timeout" else []
        on_sockets.update(facts.pop("sockets_despite", "").split())
        figures[name], nccl = figure, nccl or facts
        say(f"{name}: {figure.failure.message if figure.failure else show(figure.bus_bandwidth, 'B/s')}")
        if figure.has_wrong_data:
            break  # this must be stored before anything can cut the job off
    if not any(figure.failure for figure in figures.values()):
        shutil.rmtree(order.folder, ignore_errors=True)
    return Result(
        round=order.round,
        purpose=order.purpose,
        hosts=order.hosts,
        figures=figures,
        before=before,
        after=_ports(order),
        on_sockets=tuple(sorted(on_sockets)),
        nccl=nccl,
    )
