"""The search for bad nodes on a synthetic network: python benchmarks/synthetic_network.py [--seeds 20] [--first-seed 0]

Only the jobs' figures are made up. The rounds and the findings come from the code that a fleet's run uses, and the
score is read from the findings. The exit code is 1 if a target is missed."""

import argparse
import random
import sys
import time
from collections import Counter
from dataclasses import dataclass, replace

from gpuchar.fleet.network.search import search
from gpuchar.judge.network.findings import findings_of
from gpuchar.store.network import ALL_CARDS, Figure, Job, Member, Network, Result
from gpuchar.terminal import say, table_text

# The widest spread among the 45 healthy pairs of ten nodes that xxrjun/nccl-tests-cluster publishes (send/receive, four
# GPUs a node): 26 pairs gave 40.1 to 41.7 GB/s and 19 gave 44.4 to 45.0, a standard deviation of 4.7%.
HEALTHY, HEALTHY_PAIRS = ((40.1e9, 41.7e9), (44.4e9, 45.0e9)), (26, 19)
CARDS = tuple(f"gpu{i}" for i in range(8))
REAL_ACROSS = 13 / 24, 21 / 24  # between the two groups of its other cluster, of 9 and 8 nodes (all-to-all, eight GPUs)
GROUP_ROUNDS = 20  # for the cases in which nodes are fast with some partners and slow with others
SWITCH_NODES, EXTRA_ROUNDS, SIZES = 16, 2, (128, 1280)


@dataclass(frozen=True)
class Case:
    name: str
    bad_nodes: tuple[int, ...] = (1, 2, 3, 4, 5, 6)
    """How many have one rail at half speed. The seeds take turns."""
    chance: float = 0.05
    slowed: str = "job"
    """What chance slows by 40%: a "job", each "rail" of a job on its own, or a "route", which is a pair for good."""
    rails_add_up: bool = False
    """Whether all GPUs together lose only the slow rail's share, instead of waiting for it."""
    switch: str = ""
    """What is at half speed in one switch: its "uplink", all its "ports", or the ports of one "rail"."""
    topology: bool = False
    names_in_order: bool = True
    switch_share: float = 0
    """Of the fleet, that is on the slow switch. By default it has 16 nodes."""
    across: tuple[float, float] = (0.5, 0.5)
    """The range of speeds through that switch."""
    partners: float = 1
    """The share of its partners with which a bad rail is slow."""
    least_named: float = 1
    most_rounds: int = 10


CASES = (
    Case("healthy", bad_nodes=(0,)),
    Case("1 to 6 bad rails"),
    Case("6 bad rails", bad_nodes=(6,)),
    Case("6 bad rails, slow routes", bad_nodes=(6,), slowed="route"),
    Case("6 bad rails, each rail congested on its own", bad_nodes=(6,), slowed="rail", most_rounds=12),
    Case("6 bad rails, hidden in the figure of all GPUs", bad_nodes=(6,), rails_add_up=True),
    Case("slow uplink and bad rails", switch="uplink", most_rounds=GROUP_ROUNDS),
    Case(
        "slow uplink and bad rails, names out of order", switch="uplink", names_in_order=False, most_rounds=GROUP_ROUNDS
    ),
    Case("slow switch and bad rails", switch="ports", most_rounds=12),
    Case("slow switch of one rail and bad rails, topology known", switch="rail", topology=True),
    Case("two halves", (0,), switch="uplink", switch_share=8 / 17, across=REAL_ACROSS, most_rounds=GROUP_ROUNDS),
    Case(
        "two halves, names out of order, and bad rails",
        switch="uplink",
        switch_share=8 / 17,
        across=REAL_ACROSS,
        names_in_order=False,
        most_rounds=GROUP_ROUNDS,
    ),
    Case("rails that are slow with three partners in four", partners=0.75, least_named=0.9, most_rounds=GROUP_ROUNDS),
)


class Fabric:
    def __init__(self, case: Case, nodes: int, seed: int) -> None:
        self.case, self.seed, self.random = case, seed, random.Random(f"{case.name} {nodes} {seed}")
        self.hosts = [f"node{i:04}" for i in range(nodes)]
        cabled = self.hosts if case.names_in_order else self.random.sample(self.hosts, nodes)
        size = round(case.switch_share * nodes) or SWITCH_NODES
        self.switch_of = {host: f"leaf{i // size}" for i, host in enumerate(cabled)}
        slow_switch = f"leaf{self.random.randrange(nodes // size)}" if case.switch else ""
        self.behind = {host for host in self.hosts if self.switch_of[host] == slow_switch}
        self.switch_rails = [self.random.choice(CARDS)] if case.switch == "rail" else CARDS
        bad = self.random.sample(self.hosts, case.bad_nodes[seed % len(case.bad_nodes)])
        self.bad = {host: self.random.choice(CARDS) for host in bad}

    def members(self) -> tuple[Member, ...]:
        return tuple(
            Member(name=host, cards=CARDS, pool=0, switch=self.switch_of[host] * self.case.topology)
            for host in self.hosts
        )

    def _speed(self, hosts: tuple[str, ...], card: str, route: float) -> float:
        """`route` is from 0 to 1, and always the same for a pair."""
        behind = len(self.behind.intersection(hosts)) if card in self.switch_rails else 0
        through_switch = 0 < behind < len(hosts) if self.case.switch == "uplink" else behind > 0
        is_bad = route < self.case.partners and any(self.bad.get(host) == card for host in hosts)
        (low, high) = self.case.across if through_switch else (1, 1)
        return (low + route * (high - low)) * (0.5 if is_bad else 1)

    def _result(self, number: int, job: Job) -> Result:
        case, draw = self.case, self.random
        of_pair = random.Random(f"{self.seed} {sorted(job.hosts)}")
        luck, route = (of_pair if case.slowed == "route" else draw).random(), of_pair.random()
        speeds = {card: self._speed(job.hosts, card, route) for card in CARDS}
        speeds[ALL_CARDS] = sum(speeds.values()) if case.rails_add_up else len(CARDS) * min(speeds.values())
        figures = {}
        for name in [ALL_CARDS] if job.purpose == "together" else speeds:
            is_slowed = (draw.random() if case.slowed == "rail" else luck) < case.chance
            healthy = draw.uniform(*draw.choices(HEALTHY, HEALTHY_PAIRS)[0])
            ports = dict.fromkeys(job.hosts, (f"mlx5_{name[3:]}:1",)) if name != ALL_CARDS else {}
            figures[name] = Figure(bus_bandwidth=healthy * speeds[name] * (0.6 if is_slowed else 1), ports=ports)
        return Result(round=number, purpose=job.purpose, hosts=job.hosts, figures=figures)

    def run(self, number: int, jobs: list[Job]) -> list[Result]:
        hosts = [host for job in jobs for host in job.hosts]
        assert len(hosts) == len(set(hosts)), "a node is in two jobs of one round"
        return [self._result(number, job) for job in jobs]

    def searched(self) -> Network:
        *_, network = search(Network(members=self.members()), self.run)
        return network

    def score(self, network: Network) -> Counter[str]:
        counted = [f for f in findings_of(network) if f.counts]
        slow = (f for f in counted if f.code == "slow_network" and f.device)
        named = {(f.host, f.device) for f in slow if f.evidence["ports"] == [f"mlx5_{f.device[3:]}:1"]}
        groups = [f.evidence for f in counted if f.code == "slow_switch"]
        sides = [set(group[key]) - self.bad.keys() for group in groups for key in ("hosts", "others") if key in group]
        is_switch = len(groups) == 1 and self.behind - self.bad.keys() in sides
        rightly_slow = sum(f.kind == "slow_network-together" for f in counted if self.bad.items() - named)
        return Counter(
            planted=len(self.bad),
            named=len(named & self.bad.items()),
            accused=len({(f.host, f.device) for f in counted if f.host} - self.bad.items()),
            switches=bool(self.behind),
            grouped=is_switch,
            other=sum(not f.host for f in counted) - is_switch - rightly_slow,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--nodes", type=int, nargs="+", default=SIZES)
    parser.add_argument("--chance", type=float, default=Case.chance, help="that a pair is slowed by 40%%")
    parser.add_argument("--case", default="", help="only the cases whose names hold this text")
    given = parser.parse_args()
    rows, missed = [], False
    for case in (replace(case, chance=given.chance) for case in CASES if given.case in case.name):
        allowed = case.most_rounds
        for nodes in given.nodes:
            total, rounds, jobs = Counter[str](), [], 0
            for seed in range(given.first_seed, given.first_seed + given.seeds):
                fabric = Fabric(case, nodes, seed)
                network = fabric.searched()
                total.update(fabric.score(network))
                rounds.append(network.rounds)
                jobs = max(jobs, len(network.results))
            is_met = total["named"] >= case.least_named * total["planted"] and total["grouped"] == total["switches"]
            is_met &= not total["accused"] and not total["other"] and max(rounds) <= allowed
            allowed, missed = max(case.most_rounds, max(rounds) + EXTRA_ROUNDS), missed or not is_met
            found = [f"{total['named']} of {total['planted']}", f"{total['grouped']} of {total['switches']}"]
            cost = [f"{min(rounds)} to {max(rounds)}", jobs]
            rows.append(
                [case.name, nodes, *found, total["accused"], total["other"], *cost, "met" if is_met else "MISSED"]
            )
    header = ["case", "nodes", "rails named", "switches as a group", "accused", "other findings", "rounds", "most jobs"]
    say(table_text([*header, "targets"], rows))
    say(f"{given.seeds} seeds from {given.first_seed}, in {time.process_time():.0f} s of CPU time")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
