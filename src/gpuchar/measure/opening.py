"""Starting or resuming a run."""

from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime

from gpuchar.config import plan
from gpuchar.config.layers import stored_text
from gpuchar.config.model import Config
from gpuchar.errors import GpucharError
from gpuchar.gpu.discover import discover
from gpuchar.gpu.host import describe_host
from gpuchar.gpu.listing import is_unidentified
from gpuchar.measure.provenance import code_version, package_versions
from gpuchar.store import FORMAT_VERSION
from gpuchar.store.atomic import write_atomically
from gpuchar.store.cells import Cell, Record, read_record
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import Device, Manifest, read_manifest, write_manifest
from gpuchar.terminal import say
from gpuchar.units import count

NEW_RUN = "name a new run with --config run=NAME"


def identities(devices: Iterable[Device]) -> list[str]:
    """What must stay the same throughout a run."""
    return sorted(
        f"cpu ({d.model} of {d.host})" if d.backend == "cpu" else f"{d.model} ({d.uuid}, driver {d.driver})"
        for d in devices
    )


def other_devices(folder: RunFolder, stored: Iterable[Device], found: Iterable[Device]) -> GpucharError:
    before, here = (", ".join(identities(cards)) for cards in (stored, found))
    return GpucharError(f"{folder.path} was measured on {before}, and cannot go on with {here}; {NEW_RUN}")


def _same_devices(folder: RunFolder, stored: Sequence[Device], found: Sequence[Device]) -> list[Device]:
    """The devices as they are now, under the names that the run gave them: their indices may have changed."""
    unmatched = {device.uuid: device for device in found}
    matches = [unmatched.pop(device.uuid, None) for device in stored]
    spare, devices = list(unmatched.values()), []
    for was, match in zip(stored, matches, strict=True):
        # A GPU that the driver has lost has no identity, so it stands for one that has gone or has come back.
        now = match or (spare.pop(0) if spare else None)
        if now and (is_unidentified(was) or is_unidentified(now) or identities([was]) == identities([now])):
            devices.append(was.model_copy(update={"error": now.error}) if now.error else now)
    if not len(devices) == len(stored) == len(found):
        raise other_devices(folder, stored, found)
    return [now.model_copy(update={"name": was.name}) for was, now in zip(stored, devices, strict=True)]


def new_manifest(config: Config) -> Manifest:
    """With no devices yet."""
    return Manifest(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        seed=config.seed,
        code=code_version(),
        packages=package_versions(),
        host=describe_host(),
        visible_gpus=0,
        devices=(),
        config=config.model_dump(mode="json"),
        cells=(),
        titles={name: config.known[name].title or name for name in config.suites},
    )


def require_current_format(manifest: Manifest, folder: RunFolder) -> None:
    if manifest.format_version < FORMAT_VERSION:
        raise GpucharError(
            f"{folder.path} was measured by an earlier release, so this one cannot add to it. `gpuchar run` moves it"
            f" to the run's history and measures again. To keep it where it is, {NEW_RUN}"
        )


def earlier_manifest(folder: RunFolder) -> Manifest | None:
    """Of a run that has results to go on from."""
    if (folder.path / "nodes").exists():
        raise GpucharError(f"{folder.path} is a fleet's run; add --profile slurm and its nodes, or {NEW_RUN}")
    has_history = folder.manifest.exists() and (folder.shelved("attempts") or folder.shelved("superseded"))
    if not (folder.summary.exists() or folder.stored_cells() or has_history):
        return None
    require_current_format(manifest := read_manifest(folder.manifest), folder)
    return manifest


def _require_same_cards(folder: RunFolder, devices: Sequence[Device]) -> None:
    """`--delete-all-output` can remove the manifest, and leaves the earlier attempts, whose faults still count."""
    uuids = {device.name: device.uuid for device in devices}
    for cell, _, path in (*folder.shelved("attempts"), *folder.shelved("superseded")):
        if (uuid := read_record(path).fact("uuid")) not in ("", uuids.get(cell.device)):
            raise GpucharError(f"{folder.path} has earlier results of another {cell.device} ({uuid}); {NEW_RUN}")


def survey(config: Config, folder: RunFolder, cells: Sequence[Cell]) -> Manifest:
    """The manifest that this run would have here and now. It writes nothing, and refuses what cannot work."""
    earlier, manifest = earlier_manifest(folder), new_manifest(config)
    devices, counts = discover(config.devices)
    if earlier:
        devices = _same_devices(folder, earlier.devices, devices)
        versions = [earlier.code | earlier.packages, *earlier.resumed_with]
        versions += [now for now in [manifest.code | manifest.packages] if now not in versions]
        began = earlier.model_dump(include={"created", "code", "packages"})
        manifest = manifest.model_copy(update=began | {"resumed_with": tuple(versions[1:])})
    else:
        _require_same_cards(folder, devices)
    suites = dict.fromkeys(cell.suite for cell in cells)
    for device in devices:
        for suite in () if device.error else suites:
            config.known[suite].check(config.section(suite), device)
    if peak := config.limits.memory_bandwidth:
        devices = [device.model_copy(update={"peak_bandwidth": peak}) for device in devices]
    return manifest.model_copy(update=counts | {"devices": tuple(devices), "cells": tuple(map(str, cells))})


def open_folder(
    config: Config, folder: RunFolder, cells: Sequence[Cell], due: Collection[Cell], keeps_summary: bool
) -> None:
    """Record the devices and the config, and set aside the cells that this config would not have made."""
    earlier, manifest = earlier_manifest(folder), survey(config, folder, cells)
    stand_ins = sorted({str(other) for cell in due if (other := plan.stand_in(config, cell, manifest.devices))})
    manifest = manifest.model_copy(update={"cells": (*manifest.cells, *stand_ins)})
    planned = set(manifest.planned())
    were_dead = [device.name for device in (earlier.devices if earlier else ()) if device.error]
    if any(not manifest.device(name).error for name in were_dead):
        # A GPU works again, and the cells that use all GPUs were measured without it.
        stale = {cell for cell in planned if config.known[cell.suite].exclusive_use(cell) == "all cards"}
    else:
        stale = set()

    def is_current(cell: Cell, record: Record) -> bool:
        return cell in planned and plan.is_current(
            record, config.known[cell.suite], plan.cell_settings(config, cell.suite)
        )

    if not keeps_summary:
        folder.set_summary_aside()
    for leftover in folder.path.rglob(".*.partial"):
        leftover.unlink()
    outdated = 0
    repeats = ((cell, process) for cell, process, _ in folder.shelved("repeats"))
    for cell, process in (*((cell, 1) for cell in folder.stored_cells()), *repeats):
        record = read_record(path := folder.raw(cell, process))
        if record.status == "failed" and cell in planned and cell not in due and process == 1:
            continue  # as when it was forced a moment ago, and the summary waits for its file
        if cell in stale or not (is_current(cell, record) and process in plan.processes(config, cell)):
            folder.keep(cell, process)
            path.unlink()
            outdated += record.status != "failed" and cell not in stale
            if record.fact("failure") == "damaged_file":
                say(f"{path} is damaged, and will be measured again")
    if outdated:
        say(f"The config or a suite has changed: {outdated} earlier cells are kept in {folder.path / 'superseded'}")
        say(f"To keep two reports side by side, {NEW_RUN}.")
    named_again = planned - set(earlier.planned()) if earlier else set()
    newest = {cell: path for cell, _, path in folder.shelved("superseded") if cell in named_again}
    if restored := [cell for cell, path in newest.items() if is_current(cell, read_record(path))]:
        say(f"Measured with these settings before, and taken back from superseded/: {count(len(restored), 'cell')}")
    for cell in restored:
        write_atomically(folder.raw(cell), newest[cell].read_bytes())
    write_atomically(folder.config, stored_text(manifest.config))
    write_manifest(folder.manifest, manifest)
    say(f"Measuring {', '.join(device.label for device in manifest.devices if not device.error)}")
    for device in manifest.devices:
        if device.error:
            say(f"{device.label} cannot be used, so its cells will fail: {device.error}")
    if skipped := sum(cell.device == "cpu" and not config.known[cell.suite].on_cpu(cell) for cell in planned):
        say(f"Skipped on cpu, because they need a GPU: {count(skipped, 'cell')}")
