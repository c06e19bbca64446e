"""counters.csv: the highest value that each of a GPU's error counters showed in a run. It outlasts the raw files."""

import csv
import re
from collections import defaultdict
from contextlib import suppress

from gpuchar.errors import GpucharError
from gpuchar.store.atomic import write_atomically
from gpuchar.store.cells import read_rows
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import Manifest

COUNTERS = (
    *("remapped_rows", "retired_pages", "lifetime_uncorrected", "lifetime_corrected"),
    *("ecc_uncorrected", "ecc_corrected", "pcie_replays"),
)
HEADER = ["device", "name", "value"]
# Searching the bytes is many times faster than parsing the samples around them.
READING = re.compile(rf'reading"?[,;\t]"?(\w*)"?[,;\t]"?({"|".join(COUNTERS)})[",;\t]+([\d.Ee+]+)'.encode())

Counters = dict[str, dict[str, int]]
"""By device and name. A counter that the GPU does not have is absent."""


def _from_raw_files(folder: RunFolder, devices: list[str]) -> Counters:
    found: Counters = defaultdict(dict)
    for device in devices:
        for shelf in ("raw", "repeats", "attempts", "superseded"):
            for path in (folder.path / shelf / device).rglob("*.csv"):
                for other, name, value in set(READING.findall(path.read_bytes())):
                    of_card = found[other.decode() or device]
                    with suppress(ValueError, OverflowError):  # the verdict names a damaged cell
                        of_card[name.decode()] = max(of_card.get(name.decode(), 0), int(float(value)))
    return dict(found)


def _stored(folder: RunFolder) -> Counters:
    found: Counters = defaultdict(dict)
    try:
        header, *rows = read_rows(folder.counters) or [[]]
        if [name.strip().lower() for name in header] != HEADER:
            raise ValueError(f"its first line is not {','.join(HEADER)}")
        for device, name, value in rows:
            found[device][name] = int(float(value))
    except (ValueError, OverflowError, csv.Error) as error:
        raise GpucharError(f"{folder.counters} is damaged ({error}); restore it, or remove it") from None
    return dict(found)


def read_counters(folder: RunFolder, manifest: Manifest) -> Counters:
    """Of one host's run. Earlier releases wrote no counters.csv, and it is out of date while a run has no summary."""
    stored = _stored(folder) if folder.counters.exists() else {}
    if folder.counters.exists() and folder.summary.exists():
        return stored
    return stored | _from_raw_files(folder, [device.name for device in manifest.devices])


def store_counters(folder: RunFolder, counters: Counters) -> None:
    rows = [(device, name, str(of[name])) for device, of in sorted(counters.items()) for name in COUNTERS if name in of]
    write_atomically(folder.counters, "".join(f"{','.join(row)}\n" for row in (HEADER, *rows)))


def write_counters(folder: RunFolder, manifest: Manifest) -> None:
    """From the raw files. Where those are gone, the stored counters stay."""
    if (found := _from_raw_files(folder, [device.name for device in manifest.devices])) or not folder.counters.exists():
        store_counters(folder, found)
