"""Merging hosts' runs into a fleet.

The fleet follows from the set of runs that it holds, and not from the order in which they came. Each host's latest run
is in nodes/, and the others are in history/. So a merge that was killed is finished by the next one.
"""

import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count as numbers
from itertools import pairwise
from pathlib import Path
from secrets import token_hex
from typing import Any

import yaml

from gpuchar.config.layers import read_file, stored_text
from gpuchar.errors import GpucharError
from gpuchar.fleet import history
from gpuchar.fleet.gathering import aggregate_fleet
from gpuchar.fleet.host_runs import HostRun, completed, copied, read_host_run, runs_in_fleet
from gpuchar.gpu.models import gpus_shown
from gpuchar.hosts import host_list
from gpuchar.judge.policy import parse_policy
from gpuchar.judge.runs import without_waivers
from gpuchar.report.notebook_edits import remove_unedited
from gpuchar.store.atomic import naming_the_disk, write_atomically
from gpuchar.store.folder import RunFolder
from gpuchar.store.locks import locked
from gpuchar.store.manifest import Manifest, Node, read_manifest, with_own_packages, write_manifest
from gpuchar.store.network import add_network
from gpuchar.store.seal import stored_rows
from gpuchar.units import count, first_few

OWN_KEYS = ("cluster", "health")  # sections of the config that change no figure
RUNS_AT_ONCE = 4  # read or copied, which is mostly waiting for the disk
Hosts = dict[str, list[HostRun]]
"""Each host's runs, oldest first."""


@dataclass(frozen=True)
class Merged:
    added: set[str]
    retested: set[str]
    older: int
    """New runs that went straight to the history."""
    known: int
    """Runs that the fleet had already."""
    warnings: list[str]


def _by_host(runs: Iterable[HostRun]) -> Hosts:
    hosts = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.order):
        hosts[run.host].append(run)
    return dict(sorted(hosts.items()))


def _is_out(runs: list[HostRun]) -> bool:
    """Whether their host was removed by name: from this fleet, or from every fleet that they came from."""
    return runs[-1].note.removed or all(run.note.removed_elsewhere for run in runs)


def _waivers_in(folder: RunFolder, manifest: Manifest) -> tuple[str, ...]:
    """Of its thresholds file."""
    if not folder.thresholds.exists():
        return ()
    return parse_policy(folder.thresholds, [*manifest.config.get("suites", ()), *manifest.titles]).waive or ()


def _present_manifest(fleet: RunFolder) -> Manifest | None:
    if path := next(filter(Path.exists, (fleet.manifest, fleet.before_merge)), None):
        if not (manifest := read_manifest(path)).nodes:
            raise GpucharError(f"--to: {fleet.path} is one host's run. Give a new folder, and this run as an input")
        return manifest
    if not (fleet.state / "merge").exists() and any(fleet.path.glob("[!.]*")):
        raise GpucharError(f"--to: {fleet.path} has files, and is not a fleet. Give a new folder")
    return None


def _require_runs(fleet: Path, nodes: Iterable[Node], runs: Iterable[HostRun], advice: str) -> None:
    if lost := {node.name for node in nodes if node.state != "missing"} - {run.host for run in runs}:
        raise GpucharError(f"{fleet / 'nodes'} lacks the runs of {host_list(lost)}. {advice}")


def _read_inputs(paths: Sequence[Path], fleet: RunFolder) -> tuple[list[HostRun], dict[Path, Manifest]]:
    """Every host's run in them, and the manifests of those that are fleets."""
    runs, single, fleets, target = [], [], {}, fleet.path.resolve()
    for place, path in {path.resolve(): path for path in paths}.items():
        if place == target:  # as results/* has it
            continue
        if any(place.is_relative_to(target / kept) for kept in ("nodes", "history")):
            raise GpucharError(f"{path} is among the fleet's own runs, which a merge moves. Give a folder outside it")
        if not (path / "nodes").exists():
            single.append(path)
            continue
        fleets[path] = read_manifest(RunFolder(path).manifest)
        found = list(runs_in_fleet(RunFolder(path), fleets[path].nodes, path))
        _require_runs(path, fleets[path].nodes, found, "Only a whole fleet can be merged")
        waivers = _waivers_in(RunFolder(path), fleets[path])
        for of_host in _by_host(found).values():
            is_out = _is_out(of_host)
            for run in of_host:
                own = tuple(sorted({*run.note.waivers, *waivers}))
                runs.append(run.with_note(removed=False, removed_elsewhere=is_out, waivers=own))
    folders = [(folder, path) for path in single for folder in (RunFolder(path), *RunFolder(path).earlier_runs())]
    with ThreadPoolExecutor(RUNS_AT_ONCE) as pool:
        alone = pool.map(lambda pair: read_host_run(pair[0], given_in=pair[1]), folders)
        runs += [run.with_note(removed=False, removed_elsewhere=False) for run in alone]
    return runs, fleets


def _preference(run: HostRun) -> tuple[bool, bool, bool, bool, Path]:
    """Of several copies of one run, the fleet takes the last by this key, whatever the order of the inputs."""
    has_samples, is_of_fleet = (run.folder.path / "raw").exists(), run.given_in != run.folder.path
    return not run.note.removed_elsewhere, bool(run.note.incomplete), has_samples, is_of_fleet, run.folder.path


def _change_of_cards(before: HostRun, after: HostRun) -> str:
    def only_in(run: HostRun, other: HostRun) -> str:
        cards = [f"{d.uuid} ({d.name})" for d in run.manifest.devices if d.identity not in other.cards]
        return f" Only {run.folder.path} has {first_few(cards)}." * bool(cards)

    return only_in(before, after) + only_in(after, before)


def _check_cards(hosts: Hosts, repair: bool) -> None:
    """A change of GPUs was accepted before if both sides are in one input, or if the fleet has both."""
    refused = {}
    for host, runs in hosts.items():
        for before, after in pairwise(runs):
            is_known = not after.given_in and any(not run.given_in and before.has_cards_of(run) for run in runs)
            was_out = before.note.removed or before.note.removed_elsewhere
            if before.has_cards_of(after) or before.given_in == after.given_in or was_out or is_known:
                continue
            measured = len(after.manifest.devices)
            if before.cards - after.cards and measured < min(len(before.cards), after.manifest.visible_gpus):
                raise GpucharError(
                    f"{after.folder.path} measured only {measured} of the {after.manifest.visible_gpus} GPUs of {host}."
                    " A host's latest run says which GPUs it has, so measure all of them"
                )
            refused[host] = _change_of_cards(before, after)
    if refused and not repair:
        host, *others = refused
        raise GpucharError(
            f"two runs have the host name {host} but different GPUs.{refused[host]}"
            + f" The same is true of {host_list(others)}." * bool(others)
            + " If GPUs were replaced, moved or taken out, add --repair. If these are two hosts, measure one of them"
            " again with another name in GPUCHAR_HOST"
        )


def _settled(fleet: RunFolder, runs: list[HostRun]) -> list[HostRun]:
    """One host's runs, each in its place."""
    node, present = fleet.node(runs[0].host).path, None if _is_out(runs) else runs[-1]
    settled = []
    for run in runs:
        if run is present and run.folder.path != node:
            if node.exists():  # what a SLURM job left that never came to measure
                node.rename(history.place_in_history(fleet, run))
            run = run.moved_to(node)
        elif run is not present and not run.folder.path.is_relative_to(fleet.history):
            run.folder.from_fleet.unlink(missing_ok=True)
            run = run.moved_to(history.place_in_history(fleet, run))
        settled.append(run)
    return settled


def _nodes(runs: Iterable[HostRun], present: list[HostRun], listed: dict[str, Node]) -> Iterator[Node]:
    """`runs` are all of them, oldest first. `listed` is what SLURM has said of the hosts."""
    last_seen = {card: run.host for run in runs for card in run.cards}
    has_gpus = any(device.backend != "cpu" for run in present for device in run.manifest.devices)
    for run in present:
        expected = listed[run.host].listed_gpus if run.host in listed else 0
        reason, on_cpu = run.note.incomplete, all(device.backend == "cpu" for device in run.manifest.devices)
        if gone := [d for d in run.manifest.devices if last_seen.get(d.identity or "", run.host) != run.host]:
            reason = (
                f"its {gone[0].name} was found in {last_seen[gone[0].identity or '']} later. Measure this host again"
                " and merge that run with --repair, or take the host out with --remove"
            )
        elif on_cpu and has_gpus:
            reason = "its run measured no GPU, only the host's own memory"
        elif not on_cpu and (shown := gpus_shown(run.manifest, expected)) < expected:
            reason = f"it shows {count(shown, 'GPU')}, and SLURM lists {expected}"
        state = "incomplete" if reason else "measured"
        is_declared = expected or run.manifest.config.get("health", {}).get("expect_cards")
        shown = 0 if is_declared or on_cpu else run.manifest.whole_cards or run.manifest.visible_gpus
        yield Node(name=run.host, state=state, reason=reason, listed_gpus=expected, shown_gpus=shown, plan=run.plan)


def _settings(run: HostRun) -> dict[str, str]:
    sections = {name: of for name, of in run.manifest.config.items() if name not in OWN_KEYS and isinstance(of, dict)}
    return {f"{name}.{key}": json.dumps(value) for name, of in sections.items() for key, value in of.items()}


def _typical(present: list[HostRun]) -> HostRun:
    """The oldest run with the settings that most hosts have."""
    runs = sorted(present, key=lambda run: run.order)
    kinds = [(run.plan, str(_settings(run))) for run in runs]
    return runs[kinds.index(Counter(kinds).most_common(1)[0][0])]


def _warnings(hosts: Hosts, present: list[HostRun]) -> Iterator[str]:
    typical, keys, unlike, fewer = _typical(present), dict[str, None](), [], defaultdict(list)
    usual = _settings(typical)
    for run in present:
        if differing := [key for key, value in _settings(run).items() if usual.get(key, value) != value]:
            keys |= dict.fromkeys(differing)
            unlike.append(run.host)
        if lacking := typical.suites.difference(*(each.suites for each in hosts[run.host])):
            fewer[", ".join(sorted(lacking))].append(run.host)
    for suites, names in fewer.items():
        yield f"The fleet has no results of {suites} for {host_list(names)}."
    if unlike:
        yield (
            f"{host_list(unlike)} used other settings than {typical.host} ({first_few(list(keys))}). Figures may differ"
            " for that reason alone, and the verdict does not allow for it."
        )


def _manifest(name: str, present: list[HostRun], nodes: Iterable[Node], earlier: Manifest | None) -> Manifest:
    """A waiver holds for the fleet if all of its hosts' runs have it."""
    typical = _typical(present).manifest
    config: dict[str, Any] = typical.config | {"run": name}
    if earlier and "cluster" in earlier.config:
        config["cluster"] = earlier.config["cluster"]
    own = ({*run.manifest.waivers, *run.note.waivers, *_waivers_in(run.folder, run.manifest)} for run in present)
    waived = sorted(set.intersection(*own))
    config["health"] = config.get("health", {}) | {"waive": waived or None}
    packages = {run.host: run.manifest.packages for run in present}
    nodes = (with_own_packages(node, packages.get(node.name, typical.packages), typical.packages) for node in nodes)
    update = {
        "format_version": max(run.manifest.format_version for run in present),
        "created": min(present, key=lambda run: run.order).manifest.created,
        "config": config,
        "nodes": tuple(sorted(nodes, key=lambda node: node.name)),
        "devices": tuple(device for run in present for device in run.manifest.devices),
        "visible_gpus": sum(run.manifest.visible_gpus for run in present),
    }
    of_one_host = {"resumed_with": (), "whole_cards": None, "partitions": None, "raw_digest": ""}
    return typical.model_copy(update=update | of_one_host)


def _adopt_files(fleet: RunFolder, sources: Sequence[Path]) -> None:
    """Those that the fleet is judged by. One that it has stays. An input's waivers are only for its own hosts."""
    for source in map(RunFolder, sources):
        if source.baseline.exists() and not fleet.baseline.exists():
            write_atomically(fleet.baseline, source.baseline.read_bytes())
        if not fleet.thresholds.exists() and (demands := without_waivers(source.thresholds)):
            is_whole = demands == read_file(source.thresholds)
            text = source.thresholds.read_bytes() if is_whole else yaml.safe_dump(demands, sort_keys=False).encode()
            write_atomically(fleet.thresholds, text)


def _keep_own_verdicts(fleet: RunFolder, runs: Iterable[HostRun], given: Iterable[HostRun]) -> None:
    """A host that fails by the baseline or the thresholds of its input also fails in the fleet."""
    kept, copies = {run.note.digest: run for run in runs}, defaultdict[Path, dict[str, HostRun]](dict)
    for run in given:
        if run.given_in and not run.folder.path.is_relative_to(RunFolder(run.given_in).history):
            for path in {run.given_in, run.folder.path}:
                copies[path][run.host] = kept[run.note.digest]
    for path, of_hosts in copies.items():
        if history.has_other_terms(RunFolder(path), fleet):
            history.keep_own_verdict(RunFolder(path), of_hosts)


def _other_thresholds(fleet: RunFolder, runs: Iterable[HostRun]) -> Iterator[str]:
    own = without_waivers(fleet.thresholds)
    if hosts := [run.host for run in runs if without_waivers(run.folder.thresholds) not in ({}, own)]:
        yield f"{host_list(hosts)} must meet both {fleet.thresholds} and the other thresholds of their own runs."


def _absorbed(
    fleet: RunFolder, earlier: Manifest | None, stored: Sequence[HostRun], given: Sequence[HostRun]
) -> set[tuple[str, str]]:
    """The runs in the history that their host's present run has taken over, for all GPUs that can matter now."""
    was_merged = earlier and any(node.plan for node in earlier.nodes[:1])
    if not (earlier and was_merged and earlier.stored_rows and fleet.manifest.exists()):
        return set()
    coming, digests = _by_host(given), {run.note.digest for run in given}
    return {
        (host, run.note.digest)
        for host, runs in _by_host(stored).items()
        if not _is_out(runs) and all(run.cards <= runs[-1].cards for run in coming.get(host, ()))
        for run in runs[:-1]
        if run.note.digest not in digests
    }


def merge(paths: Sequence[Path], fleet: RunFolder, repair: bool, remove: Collection[str], samples: bool) -> Merged:
    """To be called within `holding`."""
    earlier, staging = _present_manifest(fleet), fleet.state / "merge"
    earlier_nodes = earlier.nodes if earlier else ()
    stored, (given, fleets) = list(runs_in_fleet(fleet, earlier_nodes)), _read_inputs(paths, fleet)
    digests, wanted = (
        {run.note.digest for run in stored},
        {r.note.digest for r in given if not r.note.removed_elsewhere},
    )
    stored = [run.with_note(removed_elsewhere=False) if run.note.digest in wanted else run for run in stored]
    absorbed = _absorbed(fleet, earlier, stored, given)
    new = list(
        {run.note.digest: run for run in sorted(given, key=_preference) if run.note.digest not in digests}.values()
    )
    staying = [node for node in earlier_nodes if node.name not in remove]
    _require_runs(fleet.path, staying, [*stored, *new], "Merge runs of these hosts, or take them out with --remove")
    oldest_first = sorted(fleets, key=lambda path: (fleets[path].started, path))
    listings = [*(node for path in oldest_first for node in fleets[path].nodes), *earlier_nodes]
    listed = {node.name: node for node in sorted(listings, key=lambda node: node.listed_gpus)}  # only SLURM lists any
    hosts = _by_host([*stored, *new])
    if strangers := set(remove) - {*hosts, *listed}:
        raise GpucharError(f"--remove: the fleet has no host {first_few(sorted(strangers))}")
    if all(host in remove or _is_out(runs) for host, runs in hosts.items()):
        raise GpucharError(f"{fleet.path} would have no measured host. Give the runs to merge")
    _check_cards(hosts, repair)
    latest = {host for host, runs in hosts.items() if runs[-1].given_in and not _is_out(runs)}

    # Copying takes long and may fail, so it is over before anything of the fleet changes.
    try:
        shutil.rmtree(staging / "new", ignore_errors=True)
        with ThreadPoolExecutor(RUNS_AT_ONCE) as pool:
            staged = list(pool.map(lambda run, n: copied(run, staging / "new" / str(n), samples), new, numbers()))
        hosts = _by_host([*(completed(run, run.folder) for run in stored), *staged])
        history.take_from_copies((run for runs in hosts.values() for run in runs), given)
        if fleet.manifest.exists():
            fleet.manifest.replace(fleet.before_merge)
        for host in hosts.keys() & set(remove):
            hosts[host][-1] = hosts[host][-1].noted(removed=True)
        hosts = {host: _settled(fleet, runs) for host, runs in hosts.items()}
    finally:
        shutil.rmtree(staging / "new", ignore_errors=True)
    shutil.rmtree(fleet.path / "report", ignore_errors=True)
    remove_unedited(fleet.path / "notebooks")
    fleet.card_history.unlink(missing_ok=True)

    runs = sorted((run for of_host in hosts.values() for run in of_host), key=lambda run: run.order)
    present = [of_host[-1] for of_host in hosts.values() if not _is_out(of_host)]
    of_inputs = sorted((run for run in present if run.note.digest in wanted), key=lambda run: run.order)
    _adopt_files(fleet, [*oldest_first, *(run.folder.path for run in of_inputs)])
    _keep_own_verdicts(fleet, runs, given)
    history.take_from_earlier(present, runs, absorbed)
    nodes = {name: node for name, node in listed.items() if node.state == "missing" and name not in remove}
    nodes |= {node.name: node for node in _nodes(runs, present, listed)}
    manifest = _manifest(fleet.path.resolve().name, present, nodes.values(), earlier)
    for path in oldest_first:
        add_network(RunFolder(path), fleet)
    write_atomically(fleet.config, stored_text(manifest.config))
    aggregate_fleet(fleet, manifest)
    write_manifest(fleet.manifest, manifest.model_copy(update={"stored_rows": stored_rows(fleet)}))
    fleet.before_merge.unlink(missing_ok=True)
    had = {run.host for run in stored}
    return Merged(
        added=latest - had,
        retested=latest & had,
        older=len(new) - len(latest),
        known=len(given) - len(new),
        warnings=[*_warnings(hosts, present), *_other_thresholds(fleet, of_inputs)],
    )


@contextmanager
def holding(fleet: RunFolder, paths: Sequence[Path]) -> Iterator[None]:
    """Takes the fleet's lock. A first merge that is refused leaves no folder behind."""
    if inside := [path for path in paths if path.resolve() in fleet.path.resolve().parents]:
        read_manifest(RunFolder(inside[0]).manifest)
        raise GpucharError(f"--to: {fleet.path} is inside the input {inside[0]}, which must not change")
    if fleet.path.is_file():
        raise GpucharError(f"--to: {fleet.path} is a file. Give a folder")
    _present_manifest(fleet)
    is_new, held = not fleet.path.exists(), ExitStack()
    while True:
        with suppress(FileNotFoundError):  # a refused merge has taken the folder away meanwhile
            (fleet.state / "merge").mkdir(parents=True, exist_ok=True)
            held.enter_context(locked(fleet.state / "lock", waiting_for=str(fleet.path)))
            break
    with held:
        try:
            (fleet.state / "merge").mkdir(exist_ok=True)
            yield
        except OSError as error:
            raise naming_the_disk(error, fleet.path) from None
        finally:
            if is_new and not any(fleet.path.glob("[!.]*")):  # in one step, as others may be about to lock it
                shutil.rmtree(fleet.path.rename(fleet.path.resolve().with_name(f".gpuchar-{token_hex(8)}")))
