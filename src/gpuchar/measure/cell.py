"""A run's cell: storing it, and one line that says how it went."""

from datetime import datetime

from gpuchar.errors import GpucharError
from gpuchar.gpu.discover import find_gpus
from gpuchar.measure.job import Job
from gpuchar.stats import estimate
from gpuchar.store.cells import Record, read_record, write_record
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import Device
from gpuchar.units import count, show


def _figure(record: Record, variant: str) -> tuple[float, str]:
    """The share of its limit, or 0, and the text of a variant's first metric."""
    samples = record.samples[variant]
    metric, unit = samples[0].metric, samples[0].unit
    median = estimate([sample.value for sample in samples if sample.metric == metric and sample.part is None]).value
    limit = record.limits.get((variant, metric))
    return (median / limit, f"{show(median, unit)} ({median / limit:.0%})") if limit else (0, show(median, unit))


def outcome(record: Record) -> str:
    """Of the variant nearest its limit, or else the first."""
    if record.status != "ok":
        return f"{'FAILED' if record.status == 'failed' else 'skipped'}: {record.reason}"
    variant = max(record.samples, key=lambda variant: _figure(record, variant)[0])
    text = _figure(record, variant)[1]
    others = len(record.samples) - 1
    return f"{text} for {variant}, and {count(others, 'more variant')}" if others else text


def require_visible(card: Device) -> None:
    """No `discover` comes before a forced cell, and a missing GPU must not replace good figures with a failure."""
    if card.backend != "cpu" and card.uuid not in {gpu.uuid for gpu in find_gpus(only_list=True)}:
        raise GpucharError(f"{card.label} is not visible here, so its cells cannot be measured again")


def progress_line(folder: RunFolder, job: Job, record: Record, total: int) -> str:
    done = f"{len({job.cell, *folder.stored_cells()}):>{len(str(total))}}/{total}"
    return f"[{done if job.process == 1 else f'process {job.process}'}] {job.cell!s:<40} {outcome(record)}"


def store(folder: RunFolder, job: Job, record: Record) -> None:
    folder.keep(job.cell, job.process)
    if record.status == "failed":
        write_record(folder.next_on_shelf(job.cell, "attempts"), record)
    write_record(folder.raw(job.cell, job.process), record)


def failures_since(folder: RunFolder, start: datetime) -> str:
    """A sentence on the cells that are failed now, and were tried since then; "" if there are none."""
    tried = {cell for cell, _, _ in folder.shelved("attempts")}
    files = [*map(folder.raw, tried), *(path for cell, _, path in folder.shelved("repeats") if cell in tried)]
    records = (read_record(file) for file in files if file.exists())
    since = start.isoformat(timespec="milliseconds")
    failed = sum(record.status == "failed" and record.fact("started") >= since for record in records)
    return f"{count(failed, 'cell')} failed; see {folder.path / 'attempts'}. The same command tries again." * bool(
        failed
    )
