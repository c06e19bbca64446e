"""The commands that gpuchar prints for its user to copy, written so that a shell runs them as they stand."""

import re
import shlex
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path
from typing import TypeAlias

from gpuchar.analysis.run import Run
from gpuchar.findings import Finding, has_property
from gpuchar.hosts import host_list
from gpuchar.judge.fleet_rules import BAD_NODES, NETWORK, bad_hosts
from gpuchar.judge.runs import JudgedRun
from gpuchar.report.publish.aliases import has_aliases

Word: TypeAlias = str | Path | tuple[str, Path]
"""The pair is one entry of --config: a key and a path."""

WHERE_TO_RUN = "Run these commands in the folder that contains results/."
PARTNERS = 3
OF_A_CUT_OFF_JOB = ("incomplete_node", "failed_cell", "nothing_measured")


def _line(program: list[str], words: Iterable[Word], place: Callable[[Path], Path]) -> str:
    def text(word: Word) -> str:
        if isinstance(word, tuple):
            return f"{word[0]}={text(word[1])}"
        return str(place(word.resolve())) if isinstance(word, Path) else word

    return shlex.join([*program, *map(text, words)])


def in_terminal(*words: Word) -> str:
    """`gpuchar WORDS`, for any working folder. After `make run`, gpuchar is not on the PATH."""
    return _line(["gpuchar"] if shutil.which("gpuchar") else [sys.executable, "-m", "gpuchar"], words, Path)


def _from_results(path: Path) -> Path:
    inside = re.search(r"/(results/[^/]+(?:/nodes/[^/]+)?(?:/\w+\.(?:yaml|csv))?)$", str(path))
    return Path(inside[1]) if inside else path


def on_page(*words: Word) -> str:
    """`gpuchar WORDS`. Pages are shared and results/ is moved, so a path starts at results/ where it can."""
    return _line(["gpuchar"], words, _from_results)


def _unused_name(run: Run, purpose: str) -> str:
    stem = re.sub(r"[^A-Za-z0-9]+", "-", run.name)[:80].strip("-") or "run"
    names = (f"{stem}-{purpose}" + f"-{number}" * (number > 1) for number in count(1))
    return next(name for name in names if not any(run.path.resolve().parent.glob(f"{name}*")))


def again(run: Run, purpose: str = "again") -> list[Word]:
    """The words that measure a run's config once more, under a name that no run beside it has. More entries of
    --config may follow them."""
    stored: list[Word] = ["--configfile", run.folder.config] if run.folder.config.exists() else []
    # The files that the config names may have moved since. The run has its own copies.
    copies = {"health.baseline": run.folder.baseline, "health.thresholds": run.folder.thresholds}
    entries = (entry for entry in copies.items() if entry[1].exists())
    used = run.manifest.config.get("plugins")  # a stored config does not load them
    plugins = [f"plugins={','.join(used)}"] if used else []
    return ["run", *stored, "--config", *plugins, f"run={_unused_name(run, purpose)}", *entries]


def for_vendor(run: Run, findings: Iterable[Finding], write: Callable[..., str]) -> dict[str, str]:
    """The command that packs the evidence, if one of the findings is a matter for the vendor. A copy with
    aliases has none, because a vendor needs the real serial numbers."""
    if not any(found.counts and has_property(found, "for_vendor") for found in findings):
        return {}
    command = write("evidence", run.path, "--to", "evidence.zip")
    names = [command, *{device.host for device in run.devices}]
    return {} if has_aliases(names) else {"To pack the evidence for the vendor": command}


def _only_cut_off(fleet: JudgedRun) -> set[str]:
    """Nodes whose job ended early, as by preemption, with all their GPUs there and nothing else against them."""
    cards = Counter(device.host for device in fleet.devices)
    errors = (f for f in fleet.finding_list if f.counts and f.severity == "error")
    accused = {f.host for f in errors if f.code not in OF_A_CUT_OFF_JOB}
    nodes = fleet.manifest.nodes
    return {
        node.name for node in nodes if node.state == "incomplete" and cards[node.name] >= node.listed_gpus
    } - accused


def _for_merged(fleet: JudgedRun, hosts: set[str], write: Callable[..., str]) -> dict[str, str]:
    """The shell puts in each host's name, so that their runs do not collide on a shared file system."""
    stem = _unused_name(fleet, "retest")
    measure = write(*again(fleet, "retest")).replace(f" run={stem}", f' run={stem}-"$(hostname -s)"', 1)
    return {
        f"To test a host again, on each of {host_list(hosts)}": measure,
        "To add those retests to this fleet": f"{write('merge', '--to', fleet.path)} results/{stem}-*",
    }


def for_suspects(fleet: JudgedRun, write: Callable[..., str]) -> dict[str, str]:
    """What to do about a fleet's suspect nodes, and the command for it. `write` is `in_terminal` or `on_page`.
    There are none for hosts that have aliases."""
    lists, cluster = bad_hosts(fleet.finding_list), fleet.manifest.config.get("cluster") or {}
    hosts = set[str]().union(*lists.values())
    if not hosts or fleet.manifest.imported_from or has_aliases(hosts):
        return {}
    if not (cluster.get("nodes") or cluster.get("partition")):
        return _for_merged(fleet, hosts, write)
    healthy = [node.name for node in fleet.manifest.nodes if node.state == "measured" and node.name not in hosts]
    partners = healthy[:PARTNERS] if any(f.counts and f.code in NETWORK for f in fleet.finding_list) else []
    purpose = "To test these nodes again" + f", with {host_list(partners)} as healthy network partners" * bool(partners)
    retest = [*again(fleet, "retest")[1:], f"cluster.nodes={host_list([*hosts, *partners])}"]
    # A few suspects cannot be judged against each other, so the rest of the fleet is their baseline.
    if not fleet.folder.baseline.exists() and healthy:
        retest.append(("health.baseline", fleet.path))
    found = {
        purpose: write("run", "--profile", "slurm", *retest),
        "To add that retest to this fleet": write(
            "merge", f"results/{_unused_name(fleet, 'retest')}", "--to", fleet.path
        ),
    }
    if bad := lists.get(BAD_NODES, set()) - _only_cut_off(fleet):
        drain = ["scontrol", "update", f"NodeName={host_list(bad)}", "State=DRAIN", "Reason=gpuchar"]
        found["To drain the faulty nodes, as a SLURM administrator"] = shlex.join(drain)
    return found
