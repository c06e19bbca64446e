"""The Snakefile's view of a run on this machine: its cells, what each one needs, and what its folder holds."""

import atexit
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from gpuchar.config import plan
from gpuchar.config.model import Config
from gpuchar.config.registry import notebook_source
from gpuchar.errors import EXIT_FINDING, GpucharError, RunExit, exit_on_error
from gpuchar.fleet import jobs
from gpuchar.flow.command_line import arguments, run_folder
from gpuchar.flow.request import LocalRequest
from gpuchar.flow.session import IMAGE, Session, image
from gpuchar.gpu.discover import discover, find_gpus
from gpuchar.gpu.host import cpu_device
from gpuchar.judge.policy import thresholds_of
from gpuchar.measure.cell import failures_since
from gpuchar.measure.opening import earlier_manifest, identities, other_devices
from gpuchar.paths import FOLDER_VARIABLE
from gpuchar.store import FORMAT_VERSION
from gpuchar.store.atomic import write_atomically
from gpuchar.store.cells import Cell, read_record
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import Manifest, are_same_cards, read_manifest
from gpuchar.terminal import say

CARD_SLOTS = 16  # profiles/default gives the scheduler one resource for each


class Axes(NamedTuple):
    tests: list[str]
    modes: list[str]
    types: list[str]


def process_of(wildcards: Any) -> int:
    return int(wildcards.get("process", 1))


class LocalRun(Session):
    source_of = staticmethod(notebook_source)

    def __init__(self, config: Config, folder: Path, is_module: bool) -> None:
        super().__init__(config, folder)
        self._named = set(() if is_module else arguments().targets or ())
        self.targets = [
            s for s in config.suites if s in self._named or not self._named or self._named - {*config.suites}
        ]
        """The suites that are targets, or all of them if anything else is."""
        self.settings = {suite: plan.cell_settings(config, suite) for suite in config.suites}
        self._is_module = is_module
        with exit_on_error():
            self._starts_over = self.may_start_over and self._is_due_again()
            self._earlier = None if self._starts_over else earlier_manifest(self.folder)
            self._devices = self._earlier.devices if self._earlier else discover(config.devices, only_list=True)[0]
            self._cells = plan.plan(config, self._devices, self._earlier.planned() if self._earlier else ())
        self._places = {cell: place for place, cell in enumerate(plan.in_order(config, self._cells))}
        self.names = [device.name for device in self._devices]
        self.matrix = {
            suite: Axes(*([*dict.fromkeys(c[axis] for c in self._cells if c.suite == suite)] for axis in (2, 3, 4)))
            for suite in config.suites
        }
        had = {cell.suite for cell in self._earlier.planned()} if self._earlier else set()
        self.suites = [suite for suite in config.suites if suite in self.targets or suite in had]
        """A suite as a target adds to those that the run has."""
        self.asked_for = [
            (cell, process)
            for cell in self._cells
            if cell.suite in self.targets
            for process in plan.processes(config, cell)
        ]

    def _is_finished(self, stored: Manifest) -> bool:
        """Whether it has all that is asked for and nothing else, under this very config, and got to its report."""
        cells = plan.plan(self.config, stored.devices, stored.planned())
        wanted = [(cell, n) for cell in cells if cell.suite in self.targets for n in plan.processes(self.config, cell)]
        is_same = self._has_config(stored) and {cell.suite for cell in stored.planned()} <= {*self.targets}
        has_report = self.folder.last_lines.exists() or all(
            self.folder.page(name).exists() for name in ("overview", *self.targets)
        )
        return is_same and has_report and all(self._holds_result(*job) for job in wanted)

    def _is_due_again(self) -> bool:
        """A finished run is, and one that cannot go on because of a new release or driver."""
        folder = self.folder
        if (folder.path / "nodes").exists() or not (folder.summary.exists() or folder.stored_cells()):
            return False
        stored, found = read_manifest(folder.manifest), discover(self.config.devices, only_list=True)[0]
        drivers = {device.uuid: device.driver for device in stored.devices}
        has_new_driver = any(len({d.driver, drivers.get(d.uuid)} - {None}) > 1 for d in found)
        if not (stored.format_version < FORMAT_VERSION or has_new_driver or self._is_finished(stored)):
            return False
        if stored.imported_from or not are_same_cards(stored.devices, found):
            raise other_devices(folder, stored.devices, found)
        return True

    def _has_config(self, stored: Manifest) -> bool:
        with suppress(ValueError):
            return self.config.model_validate(stored.config) == self.config
        return False

    def where_planned(self, *axes: Iterable[tuple[str, str]]) -> Iterator[tuple[tuple[str, str], ...]]:
        """For `expand`: the product of the axes, less what a suite does not have, such as a kernel's pageable copy."""
        return (values for values in product(*axes) if Cell(**dict(values)) in self._places)

    def cell(self, wildcards: Any) -> Cell:
        with exit_on_error():
            if (cell := Cell(*(wildcards[axis] for axis in Cell._fields))) not in self._places:
                raise GpucharError(
                    f"{cell} is not a cell of this config; add -n, and leave out the target, to list them"
                )
        return cell

    def priority(self, wildcards: Any) -> int:
        """A cell's processes are a whole plan apart."""
        rounds_left = self.config.sampling.processes - process_of(wildcards) + 1
        return rounds_left * len(self._places) - self._places[self.cell(wildcards)]

    def holding(self, cell: Cell) -> plan.Holding:
        return plan.holding(self.config.known[cell.suite], cell, self._devices)

    def slots(self, cell: Cell | None = None) -> list[str]:
        """The scheduler's resources for a cell's GPUs, or for all."""
        cards = [
            device.name for device in (self.holding(cell).devices if cell else self._devices) if device.name != "cpu"
        ]
        return sorted({f"card{int(name.removeprefix('gpu')) % CARD_SLOTS}" for name in cards})

    def _is_on_other_devices(self) -> bool:
        """A machine with no usable GPU may still render a finished run of GPUs."""
        with suppress(GpucharError):
            gpus = [device for device in self._devices if device.backend != "cpu"]
            present = find_gpus(only_list=True) if gpus else [cpu_device()]
            return bool(present) and not {*identities(gpus or self._devices)} <= {*identities(present)}
        return False

    def _holds_result(self, cell: Cell, process: int) -> bool:
        path, suite = self.folder.raw(cell, process), self.config.known[cell.suite]
        return path.exists() and plan.is_current(read_record(path), suite, self.settings[cell.suite])

    def _may_lapse(self, cell: Cell) -> bool:
        """`discover` sets the cells of all GPUs aside if a dead GPU works again."""
        is_of_all = self.config.known[cell.suite].exclusive_use(cell) == "all cards"
        return is_of_all and any(device.error for device in self._devices)

    def summarised(self) -> list[str]:
        """The files of the cells that are asked for, and those that the run holds of its other suites."""
        others = (cell for cell in self._cells if cell.suite not in self.targets and cell.suite in self.suites)
        held = [(cell, 1) for cell in others if self._holds_result(cell, 1) and not self._may_lapse(cell)]
        return [str(RunFolder(Path(run_folder(self.config))).raw(*job)) for job in (*self.asked_for, *held)]

    @cached_property
    def _lacking(self) -> set[tuple[Cell, int]]:
        """The cells that are missing, failed, damaged, or of other settings or another method. On other devices all
        are, and `discover` then refuses to go on."""
        has_moved = self._starts_over or (self._earlier and self._is_on_other_devices())
        lacking = {
            job for job in self.asked_for if has_moved or not self._holds_result(*job) or self._may_lapse(job[0])
        }
        if not lacking:
            atexit.register(self._say_if_untouched)
        elif not arguments().delete_all_output:
            self.say_plan(
                [cell.suite for cell, process in self.asked_for if process == 1], f"on {', '.join(self.names)}"
            )
        return lacking

    def holds_result(self, wildcards: Any) -> bool:
        return (self.cell(wildcards), process_of(wildcards)) not in self._lacking

    @cached_property
    def is_measured(self) -> bool:
        """Whether the folder has all cells, under the manifest of this very config."""
        if self._lacking or not self._earlier or any(device.error for device in self._devices):
            return False
        return self._has_config(self._earlier)

    def _say_if_untouched(self) -> None:
        files = [self.folder.raw(*job) for job in self.asked_for]
        is_forced = arguments().forcerun or arguments().forceall
        if not (self.is_interrupted or is_forced) and all(
            file.exists() and file.stat().st_mtime < self.started.timestamp() for file in files
        ):
            part = "" if len(self.targets) == len(self.config.suites) else f" for {', '.join(self.targets)}"
            with suppress(GpucharError):  # as after --delete-all-output
                self.say_it_is_measured(part, has_exit_code=not self._is_module)

    def make_request(self) -> LocalRequest:
        def named_in(targets: Iterable[str]) -> list[Cell]:
            return [cell for cell in self._cells if any(target.endswith(f"{cell}.csv") for target in targets)]

        forcing = arguments().forcerun or ()
        forced = self._cells if arguments().forceall or "measure" in forcing else named_in(forcing)
        return LocalRequest(
            path=self.folder.path,
            values=self.config.model_dump(mode="json"),
            cells=[cell for cell in self._cells if cell.suite in self.suites],
            lacking=self._lacking
            - {(cell, 1) for cell in forced if self._may_lapse(cell) and self._holds_result(cell, 1)},
            is_measured=self.is_measured,
            starts_over=self._starts_over,
            wants_pages=not all(target.endswith(".csv") for target in self._named or ["all"]),
            compile_for=named_in(self._named) or [cell for cell in self._cells if (cell, 1) in self._lacking],
        )

    def start(self) -> None:
        with exit_on_error():
            if jobs.PACE:
                raise GpucharError(
                    "on a cluster, name the nodes: set cluster.nodes (gpu[001-128]) or cluster.partition"
                )
            in_container = "apptainer" in map(str, arguments().software_deployment_method or ())
            if (in_container or arguments().use_apptainer) and not Path(image()).exists():
                raise GpucharError(
                    f"there is no {IMAGE}; build it in the checkout: apptainer build {IMAGE} gpuchar.def"
                )
            thresholds = None if self.is_measured or FOLDER_VARIABLE in os.environ else thresholds_of(self.config)
            self.begin()
            request = self.make_request().model_copy(update={"ends_with_hook": True, "thresholds": thresholds})
            write_atomically(self.request, request.model_dump_json())

    def _has_concluded(self) -> bool:
        return self.folder.last_lines.exists() and self.folder.last_lines.stat().st_mtime >= self.started.timestamp()

    def finish(self, jobs_succeeded: bool) -> None:
        with exit_on_error():
            if not jobs_succeeded:
                raise self.explain_stop()
            if failures := failures_since(self.folder, self.started):
                say(failures, aside=True)
            if (
                failures
                or (self._has_concluded() and self.folder.failure_mark.exists())
                or any(device.error for device in read_manifest(self.folder.manifest).devices)
            ):
                raise RunExit(EXIT_FINDING)
