"""The network's part of a verdict."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf, isfinite
from statistics import median, mode
from typing import Any

from gpuchar.analysis.run import Run
from gpuchar.errors import GpucharError
from gpuchar.findings import Finding, finding
from gpuchar.hosts import host_list
from gpuchar.judge.network.diagnosis import Group, Pool, failures, pools, without_all_cards
from gpuchar.judge.network.ports import port_findings, rail_limit, used_ports
from gpuchar.judge.network.sides import SLOW
from gpuchar.store.manifest import Device
from gpuchar.store.network import ALL_CARDS, Network, read_network
from gpuchar.units import count, first_few, in_words

PORT_SHARE = 0.6
"""Of its port's rate, which a rail must reach. A 400 Gb/s port gives 46 to 48 GB/s, which is 92% or more."""
TOGETHER_SHARE = 0.5
MANY_PAIRS, FEWEST_PAIRS = 1 / 3, 10  # the share of slow pairs that congestion does not excuse, among at least so many
LIKE_SIZE = 3  # a group that is up to so many times as large as the other is named too


def _subject(pool: Pool, names: Collection[str], ports: Sequence[str] = ()) -> dict[str, Any]:
    """The evidence that says which figures a finding is about."""
    rails = [rail for rail in pool.rails if rail in names]
    if not rails:
        subject = in_words("all GPUs" if name == ALL_CARDS else name for name in sorted(names))
    elif len(rails) == 1:
        subject = f"the rail of {rails[0]}" + (f" (network port {in_words(ports)})" if ports else "")
    else:
        subject = "every rail" if len(rails) == len(pool.rails) else f"the rails of {in_words(rails)}"
    return {"subject": subject, "figures": sorted(names), "ports": list(ports)}


def _bad_node(pool: Pool, host: str, names: set[str]) -> Finding:
    """With the evidence of its worst figure."""
    name = min(sorted(names), key=lambda name: pool.reached(host, name) / pool.figures[name].usual)
    one, device = pool.figures[name], name if names == {name} and name in pool.rails else ""
    pairs = one.pairs(host, one.peers(host))
    slow = sum(map(one.is_slow, pairs.values()))
    reasons = [figure.failure.message for figure in pairs.values() if figure.failure]
    ports = sorted({port for figure in pairs.values() for port in figure.ports.get(host, ())}) if device else []
    evidence: dict[str, Any] = _subject(pool, names, ports) | {"partners": sorted(pairs)}
    often = "-often" if slow < len(pairs) else ""
    if 2 * len(reasons) > slow:
        return finding(f"network_failure{often}", host, device, failed=len(reasons), reason=reasons[-1], **evidence)
    evidence |= {
        "reached": pool.reached(host, name),
        "usual": one.usual,
        "slow": slow if often else slow - len(reasons),
    }
    return finding(f"slow_network{often}", host, device, **evidence)


def _bad_nodes(pool: Pool) -> Iterator[Finding]:
    """A finding for each rail, or one for the node if all its rails are slow."""
    for host, names in sorted(pool.blame[1].items()):
        for some in [names] if names == set(pool.rails) else ({name} for name in sorted(names)):
            yield _bad_node(pool, host, some)


def _group(pool: Pool, group: Group) -> Finding:
    one = pool.figures[min(without_all_cards(group.figures))]
    partners = group.others or one.trusted
    across = [f for host in group.hosts & one.figures.keys() for f in one.pairs(host, partners).values()]
    rates = [figure.bus_bandwidth for figure in across if not figure.failure]
    switch, *more = {pool.members[host].switch for host in group.hosts}
    evidence: dict[str, Any] = _subject(pool, group.figures) | {"hosts": sorted(group.hosts), "usual": one.usual}
    evidence["reached"] = median(rates or [0])
    evidence["where"] = f" SLURM has {host_list(group.hosts)} on the switch {switch}." if switch and not more else ""
    if not group.others:
        return finding("slow_switch", **evidence)
    if rates and len(group.others) > LIKE_SIZE * len(group.hosts):
        return finding("slow_switch-uplink", **evidence)
    return finding(
        "slow_switch-between" if rates else "network_failure-between", others=sorted(group.others), **evidence
    )


def _wrong_data(network: Network, of_pools: list[Pool]) -> Iterator[Finding]:
    """From every result, also those with a partner that has since left the fleet."""
    first: dict[tuple[str, str], str] = {}
    wrong = [(result, failure) for result, failure in failures(network.results) if failure.kind == "wrong_data"]
    for result, failure in wrong:
        if failure.host:
            place = failure.blamed[0] if len(failure.blamed) == 1 else (failure.host, "")
            first.setdefault(place, f"Between {host_list(result.hosts)}: {failure.message}")
    yield from (finding("wrong_data", *place, reasons=[text]) for place, text in sorted(first.items()))
    named = {host for host, _ in first}
    for host, partners in (item for pool in of_pools for item in pool.wrong_with.items() if item[0] not in named):
        named.add(host)
        what = f"With each of {count(len(partners), 'good partner')} ({host_list(partners)})"
        yield finding("wrong_data-network", host, cells=f"{what}: {partners[min(partners)].message}")
    # An imported pair has this finding already, from its cell.
    if unexplained := [(r, f) for r, f in wrong if named.isdisjoint(r.hosts) and not r.device]:
        where = first_few([host_list(result.hosts) for result, _ in unexplained])
        yield finding("wrong_data-network", cells=f"Between {where}: {unexplained[0][1].message}")


def _failed_pairs(pool: Pool) -> Iterator[Finding]:
    """Those that no bad node and no group explains."""
    reasons: dict[str, dict[str, str]] = defaultdict(dict)
    dead = [name for name, one in pool.figures.items() if one.best and not isfinite(one.usual)]
    cut_off = [group for group in pool.blame[0] if _group(pool, group).code == "network_failure"]
    for result in pool.pairs:
        for name, figure in result.figures.items():
            if (failure := figure.failure) and not figure.has_wrong_data and name not in dead:
                is_across = any(len(g.hosts.intersection(result.hosts)) == 1 for g in cut_off)
                if not is_across and pool.slow.keys().isdisjoint(failure.hosts or result.hosts):
                    reasons[failure.host].setdefault(host_list(result.hosts), failure.message)
    for host, of_pairs in sorted(reasons.items()):
        yield finding("network_failure-once", host, pairs=sorted(of_pairs), reason=of_pairs[min(of_pairs)])
    if dead:
        failed = [failure for _, failure in failures(pool.pairs)]
        host, *more = {failure.host for failure in failed} or {""}
        evidence: dict[str, Any] = {
            "hosts": sorted(pool.figures[dead[0]].best),
            "reason": failed[0].message if failed else "no data moved",
        }
        yield finding("network_failure-all", "" if more else host, **evidence | _subject(pool, dead))


def _slow_pairs(pool: Pool) -> Iterator[Finding]:
    kinds = {frozenset(result.hosts): "slow_pair" for result in pool.pairs if pool.slow_by_chance(result)}
    for result in (result for result in pool.pairs if result.purpose == "alone"):
        kinds[frozenset(result.hosts)] = "slow_pair-routing" if pool.slow_in(result) else "slow_pair-congestion"
    for kind in sorted(set(kinds.values())):
        yield finding(kind, pairs=sorted(host_list(pair) for pair in kinds if kinds[pair] == kind))


def _undecided(pool: Pool, wrong: set[str]) -> Iterator[Finding]:
    """What is slow or untested, and is charged to no node or group."""
    tangled = {name: one.background for name, one in pool.figures.items() if one.background.tested >= FEWEST_PAIRS}
    tangled = {name: record for name, record in tangled.items() if record.slow >= MANY_PAIRS * record.tested}
    for name in sorted(without_all_cards(tangled))[:1]:
        evidence = _subject(pool, tangled) | tangled[name]._asdict()
        yield finding("slow_network-pairs", usual=pool.figures[name].usual, **evidence)
    lost = {host: result.lost for result in pool.results if result.lost for host in result.absent or result.hosts}
    for host in sorted(pool.undecided.keys() - wrong):
        if not pool.pairs_of[host] or (host in lost and host in pool.given_up):
            why = lost.get(host, "no other measured node with the same GPUs and partition was left")
            yield finding("untested_network", host, why=why)
        for name in sorted(pool.undecided[host] - tangled.keys()):
            one = pool.figures[name]
            if host not in one.trusted and (slow := one.record(host, one.peers(host)).slow):
                partners = sorted(one.pairs(host, one.peers(host)))
                yield finding("untested_network-suspect", host, slow=slow, partners=partners, **_subject(pool, [name]))
                break
    for result in (result for result in pool.pairs if pool.slow.keys().isdisjoint(result.hosts)):
        names = [n for n in pool.slow_in(result) - tangled.keys() if pool.figures[n].trusted.isdisjoint(result.hosts)]
        for name in sorted(without_all_cards(names))[:1]:
            evidence = _subject(pool, names) | {"reached": result.figures[name].bus_bandwidth}
            yield finding(
                "slow_pair-unexplained", hosts=sorted(result.hosts), usual=pool.figures[name].usual, **evidence
            )


def _against_ports(pool: Pool) -> Iterator[Finding]:
    """Pairs cannot show what all of them share, so the usual figure is set against the ports' rate."""
    usual = {rail: pool.figures[rail].usual for rail in pool.rails}
    limits, hosts = {rail: rail_limit(pool, rail) for rail in pool.rails if isfinite(usual[rail])}, sorted(pool.members)
    if slow := [
        rail for rail, limit in limits.items() if isinstance(limit, float) and usual[rail] < PORT_SHARE * limit
    ]:
        yield finding(
            "slow_network-ports", hosts=hosts, usual=usual[slow[0]], limit=limits[slow[0]], **_subject(pool, slow)
        )
    for why in sorted({why for why in limits.values() if isinstance(why, str)}):
        rails = [rail for rail in limits if limits[rail] == why]
        yield finding("untested_network-ports", hosts=hosts, why=why, **_subject(pool, rails))


def _together(pool: Pool) -> Iterator[Finding]:
    for result in [result for result in pool.results if result.purpose == "together"][-1:]:
        # Two nodes can exceed their rails' sum, because most of their traffic stays inside a node. Many cannot.
        # GPUs that use the same network port share its rate.
        ports = {rail: mode([names for _, names, _ in used_ports(pool, rail)] or [()]) for rail in pool.rails}
        of_rails = sum({ports[rail] or rail: pool.figures[rail].usual for rail in pool.rails}.values())
        usual = min(of_rails, pool.figures[ALL_CARDS].usual if ALL_CARDS in pool.figures else inf)
        is_split, nodes = any(group.others for group in pool.blame[0]), len(result.hosts)
        if not (figure := result.figures.get(ALL_CARDS)):
            yield finding("untested_network-together", nodes=nodes, why=result.lost)
        elif figure.failure and not figure.has_wrong_data:
            yield finding("network_failure-together", figure.failure.host, nodes=nodes, reason=figure.failure.message)
        elif not figure.failure and not is_split and figure.bus_bandwidth < TOGETHER_SHARE * usual:
            yield finding("slow_network-together", nodes=nodes, reached=figure.bus_bandwidth, usual=usual)


def _retested(pool: Pool, later: Iterable[Pool]) -> set[str]:
    """The nodes that a later run has judged. Its peers may all be slow, so it must also reach this run's figures."""
    hosts = set()
    floors = {name: SLOW * one.usual for name, one in pool.figures.items() if isfinite(one.usual)}
    for new in (new for new in later if new.rails == pool.rails):
        good = {h for h in new.good if all(new.figures[name].best[h] >= floor for name, floor in floors.items())}
        for group in pool.blame[0]:  # nodes behind a slow uplink are fast with each other
            outside = group.others or new.members.keys() - group.hosts
            records = [
                new.figures[name].figures[host][partner].bus_bandwidth >= floors[name]
                for name in group.figures
                for host in group.hosts & new.members.keys()
                for partner in outside & new.figures[name].figures[host].keys()
            ]
            if 2 * sum(records) <= len(records):
                good -= group.hosts
        hosts |= good | new.slow.keys()
    return hosts


def _of_one_run(network: Network, own: list[Pool], later: list[Pool]) -> Iterator[Finding]:
    yield from (wrong := list(_wrong_data(network, own)))
    is_all_retested = bool(later)
    for pool in own:
        retested = _retested(pool, later)
        yield from (_group(pool, group) for group in pool.blame[0] if not group.hosts <= retested)
        found = [
            *_bad_nodes(pool),
            *port_findings(pool),
            *_failed_pairs(pool),
            *_against_ports(pool),
            *_slow_pairs(pool),
        ]
        found += [*_together(pool), *_undecided(pool, {f.host for f in wrong})] if network.finished else []
        sockets = sorted({host for result in pool.results for host in result.on_sockets})
        found += [finding("socket_fallback", host, where="the tests between nodes") for host in sockets]
        if not pool.members.keys() <= retested:
            is_all_retested = False
            yield from (f for f in found if f.host not in retested)
    if not network.finished and not is_all_retested:
        yield finding("untested_network-unfinished", why=f"they stopped after {count(network.rounds, 'round')}")


def findings_of(network: Network, devices: Sequence[Device] = ()) -> list[Finding]:
    """Wrong data belongs to a GPU. It follows the GPU among `devices`, and leaves the fleet with it."""
    runs, found = [(run, pools(run)) for run in (network, *network.retests)], []
    for number, (run, own) in enumerate(runs, 1):
        uuids = {(m.name, card): uuid for m in run.members for card, uuid in zip(m.cards, m.uuids, strict=False)}
        for f in _of_one_run(run, own, [pool for _, later in runs[number:] for pool in later]):
            if f.code == "wrong_data" and devices and (uuid := uuids.get((f.host, f.device))):
                now = sorted((d.host != f.host, d.host, d.name) for d in devices if d.uuid == uuid)
                found += [replace(f, host=host, device=name) for _, host, name in now[:1]]
            else:
                found.append(f)
    return list(dict.fromkeys(found))


def network_findings(run: Run) -> list[Finding]:
    cluster = run.manifest.config.get("cluster") or {}
    try:
        network = read_network(run.folder)
    except GpucharError as error:
        return [finding("damaged_run", what=str(error).replace(f"{run.folder.path}/", ""))]
    if network is not None:
        hosts = {"", *(node.name for node in run.manifest.nodes or network.members)}
        return [found for found in findings_of(network, run.devices) if found.host in hosts]
    is_expected = cluster.get("network") and (cluster.get("nodes") or cluster.get("partition"))
    return [finding("untested_network-unfinished", why="there is no network.json")] if is_expected else []


def imported_pairs(run: Run) -> list[str]:
    """The devices that stand for two nodes. The diagnosis compares these with each other, so no other rule does."""
    with suppress(GpucharError):
        if run.manifest.imported_from and (network := read_network(run.folder)):
            return [result.device for result in network.results]
    return []
