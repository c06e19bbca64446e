"""`gpuchar memory`: the memory suite with the flags of O2's benchmark."""

import argparse
import csv
import io
import os
from collections.abc import Iterator
from pathlib import Path

from gpuchar.cli import parser_for
from gpuchar.cli.devices import print_devices
from gpuchar.cli.standalone import measure_cells
from gpuchar.config.layers import resolve
from gpuchar.config.model import Config
from gpuchar.errors import EXIT_BAD_INPUT, EXIT_FINDING, GpucharError
from gpuchar.gpu.discover import discover
from gpuchar.stats import estimate
from gpuchar.store.atomic import write_atomically
from gpuchar.store.cells import Cell, Record, Sample
from gpuchar.terminal import say
from gpuchar.units import GIB, parse_size, show, show_interval
from gpuchar.version import __version__

# O2's short and long flag, our config key, whether it takes a list, and its meaning.
FLAGS = (
    ("-t", "--test", "tests", True, "read write copy rread rwrite rcopy"),
    ("-m", "--mode", "modes", True, "seq (one chunk at a time), con (all chunks at once), dis (one kernel for all)"),
    ("-k", "--kind", "types", True, "int8_t int32_t uint64_t int4"),
    ("-b", "--blockPool", "pools", True, "blocks: tuned (default), sb (1), mb (SMs ÷ chunks), ab (1 per SM), cb (-g)"),
    ("-a", "--arbitrary", "chunks", True, "chunks as start:size"),
    ("-c", "--chunkSize", "chunk_size", False, "1 GiB by default; a bare number is GiB"),
    ("-f", "--freeMemFraction", "fraction", False, "share of free memory to allocate (0.95)"),
    ("-g", "--blocks", "blocks", False, "blocks of the pool cb"),
    ("-j", "--threads", "threads", False, "threads in each block (1024, or searched in the pool tuned)"),
    ("-e", "--threadPool", "thread_fraction", False, "share of those threads to use"),
    ("-l", "--launches", "launches", False, "launches in a sample (4 for a tuned 1 GiB chunk)"),
    ("-s", "--streams", "streams", False, "streams of the mode con (8)"),
    ("-p", "--prime", "prime", False, "stride of the scattered order (chosen for you)"),
)
O2_UNSET = {"blocks": "-1", "threads": "-1", "prime": "0"}
TIMEOUT_S = 3600  # one block over a whole GPU, ten launches a sample, takes many minutes


def _parser() -> argparse.ArgumentParser:
    parser = parser_for("memory")
    for short, long, key, is_list, meaning in FLAGS:
        many = {"nargs": "+", "action": "extend"} if is_list else {}
        parser.add_argument(short, long, dest=key, help=meaning, **many)  # type: ignore[arg-type]
    parser.add_argument(
        "-d", "--device", default="auto", help="an index, UUID, PCI address or cpu (default: the first)"
    )
    parser.add_argument("-n", "--nruns", help="take exactly this many samples (default: until stable)")
    parser.add_argument("-o", "--outfile", type=Path, help="write every sample to this CSV")
    parser.add_argument(
        "-r", "--raw", action="store_true", help="print run, chunk, GiB/s, GiB and ms as tab-separated rows"
    )
    parser.add_argument("-i", "--inspect", action="store_true", help="print the chunks' addresses")
    parser.add_argument("-x", "--extra", action="store_true", help="print the devices and their peers, and stop")
    parser.add_argument("-v", "--version", action="version", version=f"gpuchar {__version__}")
    parser.add_argument("--no-gate", action="store_true", help="queue no waiting kernel; needed under a profiler")
    return parser


def _config(options: argparse.Namespace) -> Config:
    memory = {
        key: value for _, _, key, _, _ in FLAGS if (value := getattr(options, key)) not in (None, O2_UNSET.get(key))
    }
    sampling = {"gate": not options.no_gate, "timeout_s": TIMEOUT_S}
    if options.nruns is not None:
        sampling |= {"min_samples": options.nruns, "max_samples": options.nruns}
    return resolve({"devices": options.device, "suites": "memory", "memory": memory, "sampling": sampling})


def _chunk_sizes(record: Record) -> list[int]:
    return [parse_size(chunk.split(":")[1]) for chunk in record.fact("chunks").split()]


def _raw_rows(cell: Cell, record: Record) -> Iterator[str]:
    """In O2's units, whose GB is 2³⁰ bytes. The mode dis has only a total, which stands as chunk 0."""
    sizes = _chunk_sizes(record)
    for _, index, sample in record.numbered_samples():
        if sample.part is not None or cell.mode == "dis":
            size = sum(sizes) if sample.part is None else sizes[sample.part]
            numbers = index, sample.part or 0, sample.value / GIB, size / GIB, 1e3 * (sample.elapsed_s or 0)
            yield "\t".join(f"{number:.6g}" for number in numbers)


def _readable_rows(cell: Cell, record: Record) -> Iterator[str]:
    for pool, samples in record.samples.items():
        by_part: dict[int | None, list[float]] = {}
        for sample in samples:
            by_part.setdefault(sample.part, []).append(sample.value)
        totals = by_part.pop(None)
        total, limit = estimate(totals), record.limits.get((pool, "bandwidth"))
        text = f"{cell.test:<7}{cell.mode:<4}{cell.type:<7}{pool:<6}{show(total.value, 'B/s'):>12}"
        text += f"  {show_interval(total.value, total.low, total.high)}" if total.low > 0 else ""
        text += f"  {total.value / limit:.1%} of peak" if limit else ""
        text += f"  n={len(totals)}"
        if cell.mode == "seq" and len(by_part) > 1:
            rate, chunk = min((estimate(values).value, part) for part, values in by_part.items())
            text += f"  slowest of {len(by_part)} chunks: {chunk}, {show(rate, 'B/s')}"
        yield text


def _print(cell: Cell, record: Record, options: argparse.Namespace) -> None:
    aside = options.raw
    if options.inspect:
        for number, (chunk, address) in enumerate(
            zip(*(record.fact(n).split() for n in ("chunks", "addresses")), strict=True)
        ):
            say(f"chunk {number}: {chunk} at {address}", aside=aside)
    if record.status == "ok":
        say("\n".join((_raw_rows if options.raw else _readable_rows)(cell, record)))
    else:
        say(f"{cell.test:<7}{cell.mode:<4}{cell.type:<7}{record.status}: {record.reason}", aside=aside)


def _write(path: Path, results: list[tuple[Cell, Record]]) -> None:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow([*Cell._fields, "status", "variant", "index", *Sample._fields])
    for cell, record in results:
        rows = [(variant, index, *sample) for variant, index, sample in record.numbered_samples()]
        empty = ("",) * (2 + len(Sample._fields))
        writer.writerows((*cell, record.status, *row) for row in (rows if record.status == "ok" else [empty]))
    write_atomically(path, buffer.getvalue())


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    if options.extra:
        print_devices(discover(["auto"])[0])
        return 0
    config = _config(options)
    if options.outfile and (options.outfile.is_dir() or not os.access(options.outfile.parent, os.W_OK)):
        raise GpucharError(f"-o: cannot write {options.outfile}; give a file in a folder that exists")
    results: list[tuple[Cell, Record]] = []
    for device, cell, record in measure_cells(config):
        if not results:
            say(device.label, aside=options.raw)
        results.append((cell, record))
        _print(cell, record, options)
        if options.outfile:
            _write(options.outfile, results)
    statuses = {record.status for _, record in results}
    return EXIT_FINDING if "failed" in statuses else 0 if "ok" in statuses else EXIT_BAD_INPUT
