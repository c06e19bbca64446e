"""The copy of a run that is published. Only what gpuchar reads goes in, so no log and no stray file can leak."""

import json
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, get_args

import pandas as pd
import yaml

from gpuchar.analysis.columnar import write_columnar
from gpuchar.analysis.earlier import read_earlier, write_earlier
from gpuchar.analysis.summary import read_summary, write_summary
from gpuchar.config.layers import read_file, stored_text
from gpuchar.errors import GpucharError
from gpuchar.fields import fold_key
from gpuchar.findings import Finding
from gpuchar.judge.rules import lost_rows, own_findings, recorded_findings
from gpuchar.judge.runs import JudgedRun, open_run
from gpuchar.report.publish.aliases import Aliases, anywhere
from gpuchar.report.renaming import renamed
from gpuchar.store.atomic import write_atomically
from gpuchar.store.cells import AS_MEASURED, PART_ORDER, SORTED, Record, Sample, read_record, write_record
from gpuchar.store.counters import read_counters, store_counters
from gpuchar.store.findings import read_findings, write_findings
from gpuchar.store.folder import RunFolder, Shelf
from gpuchar.store.manifest import CPU_OF, Manifest, iso_time, write_manifest
from gpuchar.store.network import copy_network
from gpuchar.store.seal import raw_digest, stored_rows

# These hold gpuchar's own words, which a host's name may equal, and which the report reads.
OWN_FACTS = ("cell", "cards", "suspects", "failure", "awaited", "method", "code", "exclusive_use", PART_ORDER)
OWN_SECTIONS = ("suites", "health", "imported_from")
HEALTH_PATHS = ("baseline", "thresholds")
CLUSTER_AMOUNTS = ("time_limit", "start_within", "network_size")
LEFT_OUT = "(details that may name other hosts are left out)"
LONGEST_ROUND = timedelta(days=1)


def _shifted(time: str, shift: timedelta) -> str:
    with suppress(ValueError):
        return iso_time(datetime.fromisoformat(time) + shift) if shift else time
    return time


def _config(config: dict[str, Any], aliases: Aliases) -> dict[str, Any]:
    def hidden(value: Any) -> Any:
        if isinstance(value, list):
            return sorted(map(hidden, value), key=str)
        return aliases.of("name", value) if isinstance(value, str) else value

    if aliases.key is None:
        return config
    config = {key: value if key in OWN_SECTIONS else aliases.within(value) for key, value in config.items()}
    if health := config.get("health"):
        config["health"] = {key: hidden(value) if key in HEALTH_PATHS else value for key, value in health.items()}
    if cluster := config.get("cluster"):
        config["cluster"] = {key: value if key in CLUSTER_AMOUNTS else hidden(value) for key, value in cluster.items()}
    return config


def _manifest(run: JudgedRun, aliases: Aliases, shift: timedelta) -> Manifest:
    values: dict[str, Any] = run.manifest.model_dump(mode="json")
    values["created"] = _shifted(values["created"], shift)
    values["host"] = aliases.within(values["host"]) | {"name": aliases.of("host", values["host"].get("name", ""))}
    values["config"] = _config(values["config"], aliases)
    for device in values["devices"]:
        device |= {kind: aliases.of(kind, device[kind]) for kind in ("host", "uuid", "serial") if device[kind]}
        device["error"] = device["error"] and aliases.in_text(device["error"])
        device["peers"] = [aliases.of("uuid", peer) for peer in device["peers"]]
    for node in values["nodes"]:
        node |= {"name": aliases.of("host", node["name"]), "reason": aliases.in_text(node["reason"])}
    if aliases.key is not None and values["nodes"]:
        values["nodes"].sort(key=lambda node: node["name"])
        values["devices"].sort(key=lambda device: device["host"])
        values["host"]["name"] = aliases.of("host", "the fleet")  # a merged fleet has those of its first host
        values["measured_after_s"] = ()
    manifest = Manifest.model_validate(values)
    for word in aliases.words:
        if re.search(anywhere([word]), re.sub(r'"\w+":', "", manifest.model_dump_json())):
            raise GpucharError(f'"{word}" cannot be hidden in {run.path}: it is part of a model, a version or a cell')
    return manifest


def _fact(name: str, text: str, aliases: Aliases) -> str:
    if name in OWN_FACTS or aliases.key is None:
        return text
    with suppress(ValueError):
        if isinstance(value := json.loads(text), dict | list | int | float):
            return json.dumps(aliases.within(value), separators=(",", ":"))
    return aliases.in_text(text)


def _with_sorted_parts(samples: list[Sample]) -> list[Sample]:
    """Each metric's parts get new numbers in the order of their values, so that no two metrics can be matched up."""
    parts = defaultdict(list)
    for sample in samples:
        parts[sample.metric, sample.part].append(sample)
    found = [sample for sample in samples if sample.part is None]
    for metric in dict.fromkeys(sample.metric for sample in samples):
        of_metric = (taken for (name, part), taken in parts.items() if name == metric and part is not None)
        ranked = sorted(
            of_metric, key=lambda taken: (statistics.median(s.value for s in taken), [s.value for s in taken])
        )
        found += [sample._replace(part=rank) for rank, taken in enumerate(ranked) for sample in taken]
    return found


def _record(record: Record, aliases: Aliases, shift: timedelta) -> Record:
    if aliases.key is not None and record.fact(PART_ORDER) == AS_MEASURED:
        samples = {variant: _with_sorted_parts(taken) for variant, taken in record.samples.items()}
        record = replace(record, samples=samples, facts=record.facts | {("", PART_ORDER): SORTED})
    facts = {key: _fact(key[1], text, aliases) for key, text in record.facts.items()}
    if started := record.fact("started"):
        facts["", "started"] = _shifted(started, shift)
    return replace(record, reason=aliases.in_text(record.reason), facts=facts)


def _summary(summary: pd.DataFrame, aliases: Aliases) -> pd.DataFrame:
    if aliases.key is None:
        return summary
    hosts = {host: aliases.of("host", host) for host in summary["host"].unique()}
    reasons = {reason: aliases.in_text(reason) for reason in summary["reason"].unique()}
    shown = summary.assign(host=summary["host"].map(hosts), reason=summary["reason"].map(reasons))
    return shown.sort_values("host", kind="stable")


def _write_large_summary(fleet: JudgedRun, path: Path, aliases: Aliases) -> None:
    """`_summary` for rows that exceed the memory."""
    old = fleet.query("SELECT DISTINCT host, reason FROM summary")
    names = old.join(_summary(old, aliases).add_suffix("_shown"))
    rows = """SELECT summary.* REPLACE (host_shown AS host, reason_shown AS reason)
        FROM summary JOIN names USING (host, reason)"""
    with path.open("wb") as file:
        sql = "FROM summary ORDER BY row" if aliases.key is None else f"{rows} ORDER BY host_shown, row"
        write_columnar(file, sql, summary=fleet.table, names=names)


def _write_findings(path: Path, findings: Iterable[Finding], aliases: Aliases, date: Callable[[str], str]) -> None:
    hidden = (renamed(f, partial(aliases.of, "host"), aliases.in_text) for f in findings)
    hidden = (replace(f, cards=tuple(map(aliases.of_card, f.cards)), at=date(f.at)) for f in hidden)
    write_findings(path, sorted(hidden, key=lambda f: f.host if aliases.key else ""))


def _rounds(history: pd.DataFrame) -> dict[tuple[str, str], str]:
    """A new start for each host's run, by host and start. A loop over the hosts would show their order in its times, so
    runs share the start of their round. A round ends after a day, or when it comes to a GPU for the second time."""
    starts, start, seen = {}, "", set[str]()
    for (time, host), cards in history.groupby(["time", "host"])["card"].unique().items():
        is_late = not start or datetime.fromisoformat(time) - datetime.fromisoformat(start) > LONGEST_ROUND
        if is_late or not seen.isdisjoint(cards):
            start, seen = time, set()
        seen.update(cards)
        starts[host, time] = start
    return starts


def _history(history: pd.DataFrame, starts: dict[tuple[str, str], str], aliases: Aliases) -> pd.DataFrame:
    def new_name(column: str, name: str) -> str:
        if name.startswith(CPU_OF) and column == "card":
            return CPU_OF + aliases.of("host", name.removeprefix(CPU_OF))
        return aliases.of("uuid" if column == "card" else column, name)

    if aliases.key is None:
        return history
    columns = {
        column: history[column].map({name: new_name(column, name) for name in history[column].unique()})
        for column in ("card", "serial", "host", "visit")
    }
    times = [starts.get(run, run[1]) for run in zip(history["host"], history["time"], strict=True)]
    return history.assign(**columns, time=times).sort_values(["card", "time"], kind="stable", ignore_index=True)


def _copy_fleets_thresholds(node: JudgedRun, copy: RunFolder) -> None:
    """A node in a fleet is judged by the fleet's file, apart from its number of GPUs."""
    if not node.own_fleet or node.has_own_thresholds or not (path := node.own_fleet.folder.thresholds).exists():
        return
    values = {fold_key(key): value for key, value in read_file(path).items()}
    required, policy = values.pop("require", None) or {}, node.own_fleet.verdict.policy
    if demands := {key: value for key, value in required.items() if value and fold_key(key) != "cards"}:
        values["require"] = demands
    if demands or policy.thresholds or policy.waive:
        write_atomically(copy.thresholds, yaml.safe_dump(values, sort_keys=False))
    else:  # a file that sets nothing is refused
        copy.thresholds.unlink(missing_ok=True)


def _copy_terms(run: JudgedRun, copy: RunFolder, aliases: Aliases) -> None:
    """What the run is judged against."""
    if run.folder.baseline.exists():
        write_summary(copy.baseline, _summary(read_summary(run.folder.baseline), aliases))
    if run.folder.thresholds.exists():
        text = run.folder.thresholds.read_bytes()
        if aliases.key is not None:  # without its comments
            text = yaml.safe_dump(read_file(run.folder.thresholds), sort_keys=False, encoding="utf-8")
        write_atomically(copy.thresholds, text)


def _finish(run: JudgedRun, copy: RunFolder, manifest: Manifest) -> None:
    if lost := lost_rows(run):  # the new numbers of rows would hide it
        raise GpucharError(f"{run.path} cannot be published. {lost[0].message}")
    sealed = {"stored_rows": stored_rows(copy), "raw_digest": raw_digest(copy)}
    write_manifest(copy.manifest, manifest.model_copy(update=sealed))
    if run.folder.config.exists():
        write_atomically(copy.config, stored_text(manifest.config))


def _copy_records(run: JudgedRun, copy: RunFolder, aliases: Aliases, shift: timedelta) -> None:
    """A host's files, apart from its summary. All its times move by `shift`, so they keep their order."""
    folder, date = run.folder, partial(_shifted, shift=shift)
    cells = [(copy.raw(cell), folder.raw(cell)) for cell in run.records if folder.raw(cell).exists()]
    for shelf in get_args(Shelf)[: 1 if run.summary_only else None]:
        cells += [(copy.on_shelf(cell, shelf, number), file) for cell, number, file in folder.shelved(shelf)]
    for path, source in cells:
        write_record(path, _record(read_record(source), aliases, shift))
    if not run.summary_only or folder.findings.exists():
        found = read_findings(folder.findings) if run.summary_only else own_findings(run)
        _write_findings(copy.findings, found, aliases, date)
    if run.events:
        _write_findings(copy.events, run.events, aliases, date)
    if folder.earlier.exists():
        rows = _summary(read_earlier(folder.earlier), aliases)
        rows = rows.assign(card=rows["card"].map(aliases.of_card), measured=rows["measured"].map(date))
        write_earlier(copy.earlier, rows)
    if copy.summary.exists():  # a large fleet has its GPUs' counters in its history
        store_counters(copy, read_counters(folder, run.manifest))


def _copy_fleet(fleet: JudgedRun, copy: RunFolder, aliases: Aliases, starts: dict[tuple[str, str], str]) -> None:
    """Without its nodes' raw files, which take megabytes a GPU. A large fleet's summary stands for those of its nodes,
    unless it has their earlier rows too."""
    manifest = _manifest(fleet, aliases, timedelta())
    copy.path.mkdir(parents=True)
    if fleet.is_large:
        _write_large_summary(fleet, copy.columnar_summary, aliases)
    else:
        write_summary(copy.summary, _summary(fleet.summary, aliases))
    _write_findings(copy.findings, recorded_findings(fleet), aliases, _day)
    _copy_terms(fleet, copy, aliases)
    _finish(fleet, copy, manifest)
    names = {aliases.of("host", node.name): node.name for node in fleet.manifest.nodes if node.state != "missing"}
    first_start = fleet.manifest.started.isoformat()
    for new_name, name in sorted(names.items()):
        if not (folder := fleet.folder.node(name)).manifest.exists():
            continue
        node, target = open_run(folder.path, summary_only=folder.summary.exists()), copy.node(new_name)
        start = starts.get((name, node.manifest.started.isoformat(timespec="seconds")), first_start)
        shift = datetime.fromisoformat(start) - node.manifest.started if aliases.key else timedelta()
        if not (fleet.is_large and node.summary_only) or node.folder.earlier.exists():
            write_summary(target.summary, _summary(node.summary, aliases))
        if node.folder.from_fleet.exists():
            _write_findings(target.from_fleet, read_findings(node.folder.from_fleet), aliases, _day)
        _copy_records(node, target, aliases, shift)
        _copy_terms(node, target, aliases)
        _finish(node, target, _manifest(node, aliases, shift))


def _day(time: str) -> str:
    """A finding shows no more of its time, and more would show the order of the hosts."""
    return time[:10]


def _copy_host(run: JudgedRun, copy: RunFolder, aliases: Aliases) -> None:
    """A node keeps what its fleet found and waives. It cannot look for the other hosts' names in a text."""
    manifest = _manifest(run, aliases, timedelta())
    write_summary(copy.summary, _summary(run.summary, aliases))
    _copy_records(run, copy, aliases, timedelta())
    _copy_terms(run, copy, aliases)
    _copy_fleets_thresholds(run, copy)
    if found := [renamed(f, str, lambda _: LEFT_OUT) if aliases.key else f for f in run.from_fleet]:
        _write_findings(copy.from_fleet, found, aliases, _day)
    if run.own_fleet and (waivers := run.own_fleet.manifest.waivers):
        manifest.config.setdefault("health", {})["waive"] = sorted({*waivers, *manifest.waivers})
    _finish(run, copy, manifest)


def _check_verdict(run: JudgedRun, copy: JudgedRun, aliases: Aliases) -> None:
    """A hidden name may be a part of a word that a rule reads."""
    kept = {(f.code, f.severity, f.host, f.device) for f in copy.finding_list if f.counts}
    for f in run.finding_list:
        if f.counts and (f.code, f.severity, aliases.of("host", f.host), f.device) not in kept:
            raise GpucharError(f"{run.path} cannot be published, because its copy would lose the finding {f.code}")


def copy_run(run: JudgedRun, history: pd.DataFrame, path: Path, aliases: Aliases) -> tuple[JudgedRun, pd.DataFrame]:
    """The run without its pages, and its GPUs' history, which takes the place of history/. With aliases, nothing is
    left in the order of the hosts."""
    if run.damage:  # the copy would be consistent, and so hide it
        raise GpucharError(f"{run.path} cannot be published. {run.damage[0].message}")
    folder, starts = RunFolder(path), _rounds(history) if run.manifest.nodes else {}
    history = _history(history, starts, aliases)
    if run.manifest.nodes:
        _copy_fleet(run, folder, aliases, starts)
    else:
        _copy_host(run, folder, aliases)
    copy_network(run.folder, folder, partial(aliases.of, "host"), aliases.in_text, partial(aliases.of, "uuid"))
    if run.manifest.nodes or history["time"].nunique() > 1:
        history.to_parquet(folder.card_history, compression="zstd")
    copy = open_run(path)
    if not run.is_large:  # which would take long to judge twice
        _check_verdict(run, copy, aliases)
    return copy, history
