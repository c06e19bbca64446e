"""Measuring one cell in this process: warm up, then sample each variant until it is stable."""

import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path

from gpuchar.config.common import Sampling
from gpuchar.config.plan import CellSettings
from gpuchar.errors import GpucharError, Skip, WrongData
from gpuchar.gpu import host, telemetry
from gpuchar.gpu.head_start import start_context
from gpuchar.gpu.kernels import CYCLES, GATE
from gpuchar.gpu.ranks.blame import RankFailure
from gpuchar.gpu.xids import Heard, XidListener, listener_of
from gpuchar.measure.job import Job
from gpuchar.paths import cache_dir
from gpuchar.stats import estimate
from gpuchar.store.atomic import DISK_FULL, naming_the_disk
from gpuchar.store.cells import WHOLE_HOST, Reading, Record, Sample
from gpuchar.store.figures import Figure, Pace, usually_better
from gpuchar.suite.bench import Bench, Trial
from gpuchar.units import first_few

CPU_PRECISION_FACTOR = 10


def _round(trial: Trial, index: int) -> Sequence[Sample]:
    trial.prepare(index)
    samples = trial.run(index)
    trial.verify(index)
    return samples


def sample(trial: Trial, bench: Bench, rules: Sampling, deadline: float, samples: list[Sample]) -> None:
    """Appends to `samples`, so that those taken before a failure are kept."""
    bench.set_gated(False)
    if not trial.until:
        _round(trial, 0)
        bench.set_gated(trial.gated)
    leading: list[float] = []
    for index in count(1):
        taken = _round(trial, index)
        samples += taken
        if not (samples if trial.until else taken):  # a round of long work may have nothing to tell
            raise GpucharError(f"{trial.variant} gave no samples")
        leading += [s.value for s in taken if (s.metric, s.part) == (taken[0].metric, taken[0].part)]
        if trial.until:
            if trial.until(index):
                return
        elif index >= rules.min_samples and (
            index >= rules.max_samples or time.monotonic() >= deadline or estimate(leading).within(rules.precision)
        ):
            return


def _describe(trial: Trial, samples: Sequence[Sample], usual_pace: Pace) -> dict[tuple[str, str], Figure]:
    figures = {}
    for metric, unit in {sample.metric: sample.unit for sample in samples}.items():
        if not (better := trial.better.get(metric) or usually_better(unit)):
            raise GpucharError(
                f'is more {unit} better? Say so in the trial: better={{"{metric}": "higher"}}, or "lower"'
            )
        figures[trial.variant, metric] = Figure(better, trial.paced_by or usual_pace, trial.axes)
    return figures


def _set_up(job: Job, bench: Bench, settings: CellSettings, record: Record) -> Sequence[Trial]:
    try:
        return job.suite.trials(job.cell, settings.suite, bench)
    except Skip:
        raise
    except Exception:
        card = telemetry.sensors(bench.device)  # its state may say why
        record.readings += [Reading(*item, 0) for item in telemetry.read({**card.counters, **card.status}).items()]
        raise


def _measure(job: Job, bench: Bench, settings: CellSettings, record: Record, xids: XidListener) -> None:
    record.note(cpus=host.bind_near(bench.device))
    if bench.device.backend == "cuda" and job.suite.in_process(job.cell):
        start_context(bench.device.uuid)
    if not (trials := _set_up(job, bench, settings, record)[-job.last_variant_only :]):
        raise Skip("no variant fits this device")
    xids.wait_until_started()
    bench.wait_until_quiet()
    end = time.monotonic() + settings.sampling.budget_s
    with ExitStack() as watched:
        watched.enter_context(telemetry.watching(telemetry.sensors(bench.device), record.readings))
        for card in bench.others if "cards" in bench.facts else ():
            readings = record.other_readings.setdefault(card.name, [])
            watched.enter_context(telemetry.watching(telemetry.sensors(card), readings))
        for done, trial in enumerate(trials):
            now = time.monotonic()
            # What earlier trials left over is shared out; what they overdrew is not taken from the others.
            deadline = now + max((end - now) / (len(trials) - done), settings.sampling.budget_s / len(trials))
            samples = record.samples.setdefault(trial.variant, [])
            earlier = len(samples)
            try:
                sample(trial, bench, settings.sampling, deadline, samples)
            finally:
                record.note(trial.variant, **trial.facts)
                record.figures |= _describe(trial, samples[earlier:], "host" if bench.on_cpu else job.suite.paced_by)
            if trial.until:
                record.note(trial.variant, awaited="none")
            elif earlier:  # trials that share a variant each waited for a metric of their own
                awaited = record.fact("awaited", trial.variant) or samples[0].metric
                record.note(trial.variant, awaited=f"{awaited} {samples[earlier].metric}")
            record.limits |= {(trial.variant, metric): peak for metric, peak in trial.limits.items() if peak}


def measure(job: Job, tell_xid: Callable[[Heard], object] = lambda heard: None) -> Record:
    """Whatever goes wrong is the record's status and reason. Only a full disk, no fault of the GPU's, raises."""
    if known := job.known_record():
        return known
    start, record, (settings, bench) = time.monotonic(), job.new_record(), job.open()
    device, xids = bench.device, listener_of([bench.device, *bench.others])
    # Work that the host paces is far less steady, so it has a target of its own.
    usual = settings.sampling.precision * (CPU_PRECISION_FACTOR if bench.on_cpu else 1)
    precision = getattr(settings.suite, "precision", None) or usual
    settings = replace(settings, sampling=settings.sampling.model_copy(update={"precision": precision}))
    try:
        try:
            with xids.telling(tell_xid), bench.cleanup:
                _measure(job, bench, settings, record, xids)
        except Skip as reason:
            record.status, record.reason = "skipped", str(reason)
        bench.release()  # not after a failure, which ends the process
    except WrongData as error:
        if bench.is_plugin:  # its own bug, unless other GPUs get it right
            record.fail("wrong_result", f"wrong result from {first_few(bench.last_kernels) or job.suite.name}: {error}")
        else:
            record.fail("wrong_data", str(error))
        record.note(offset_bytes=error.offset_bytes, **error.facts)
        if error.device not in ("", device.name):  # of a copy between two GPUs, either may have spoilt it
            record.note(suspects=error.device if "cards" in bench.facts else f"{device.name} {error.device}")
    except RankFailure as failure:
        suspects = " ".join(seat.device for seat in failure.seats) or WHOLE_HOST
        record.fail(failure.kind, str(failure)).note(suspects=suspects, offset_bytes=failure.offset_bytes)
    except MemoryError as error:
        record.fail("out_of_memory", f"out of memory: {error}")
    except GpucharError as error:
        record.fail("error", str(error))
    except Exception as error:
        if isinstance(error, OSError) and error.errno in DISK_FULL:
            raise naming_the_disk(error, Path(error.filename or cache_dir())) from None
        traceback.print_exc()  # into the cell's log
        record.fail("error", f"{type(error).__name__}: {error}")
    record.note(**bench.facts, precision=settings.sampling.precision, duration_s=round(time.monotonic() - start, 2))
    return record


def compile_kernels(jobs: Sequence[Job], tell_xid: Callable[[Heard], object] = lambda heard: None) -> None:
    """Of cells that have the same GPU."""
    _, bench = jobs[0].open()
    if bench.device.backend == "cuda":
        start_context(bench.device.uuid)
    with listener_of([bench.device]).telling(tell_xid):
        modules = [module for job in jobs for module in job.suite.kernels(job.cell, job.open()[0].suite, bench)]
        bench.gpu.load_all([*modules, GATE, CYCLES])
        bench.release()
