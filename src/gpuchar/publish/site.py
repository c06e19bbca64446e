"""The site: index.html, and for each run a folder under runs/ that says all that the index needs."""

import hashlib
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from gpuchar.errors import GpucharError
from gpuchar.export import export
from gpuchar.findings import verdict
from gpuchar.publish.aliases import Aliases
from gpuchar.publish.copies import copy_run
from gpuchar.report.headlines import headlines
from gpuchar.report.pages import TEMPLATES, render_all
from gpuchar.store.atomic import write_atomically
from gpuchar.store.locks import locked
from gpuchar.terminal import say
from gpuchar.units import MIB, first_few, show
from gpuchar.verdict.runs import JudgedRun
from gpuchar.version import __version__

OURS = '<meta name="generator" content="gpuchar">'
BACK_LINK = '<nav><a href="../../index.html">All runs</a>'
MAX_ENTRY_BYTES = MIB
INDEX_FIGURES = ("Memory read", "Memory copy", "STREAM triad", "Host to device")


class Entry(BaseModel):
    """run.json. Keys that are added later need defaults, for old sites must stay readable."""

    id: str
    name: str
    created: str
    devices: str
    hosts: str
    verdict: Literal["pass", "warning", "error", "imported"]
    figures: dict[str, str]
    aliases: str | None
    version: str


def _read_entries(site: Path) -> dict[Path, Entry]:
    entries = {}
    for path in sorted(site.glob("runs/*/run.json")):
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_ENTRY_BYTES)
        try:
            entries[path.parent] = Entry.model_validate_json(text)
        except ValidationError as error:
            cause = f"{' '.join(map(str, error.errors()[0]['loc']))} {error.errors()[0]['msg']}".strip()
            raise GpucharError(
                f"{path} is damaged or above 1 MiB ({cause}); restore it, or remove its folder"
            ) from None
    return entries


def _entry(run: JudgedRun, aliases: Aliases) -> Entry:
    """The id is the same with and without aliases, and depends on nothing that they hide."""
    first_figure = "".join(f"{median:.8g}" for median in run.measured["median"].iloc[:1])
    identity = f"{run.manifest.created} {first_figure or run.name} {bool(run.manifest.nodes)}"
    cards = Counter("the host's own memory (cpu)" if d.backend == "cpu" else d.model for d in run.devices)
    lines = headlines(run) if len(run.devices) == 1 and not run.manifest.nodes else []
    return Entry(
        id=hashlib.sha256(identity.encode()).hexdigest()[:8],
        name=run.name,
        created=run.manifest.created,
        devices=", ".join(f"{n} × {model}" for model, n in cards.items()),
        hosts=first_few(list(dict.fromkeys(device.host for device in run.devices))),
        verdict="imported" if run.manifest.imported_from else verdict(run.finding_list),
        figures={line.label: line.text for line in lines if line.label in INDEX_FIGURES},
        aliases=aliases.fingerprint,
        version=__version__,
    )


def _render(copy: JudgedRun, folder: Path) -> None:
    """Anew from the copy, for a plot's labels cannot be edited, and stored pages may be stale."""
    render_all(copy.folder)
    for page in (copy.path / "report").iterdir():
        write_atomically(folder / page.name, page.read_text(encoding="utf-8").replace("<nav>", BACK_LINK, 1))
    shutil.copytree(copy.path / "notebooks", folder / "notebooks")


def _build(run: JudgedRun, scratch: Path, aliases: Aliases) -> tuple[Path, Entry]:
    copy, folder = copy_run(run, scratch / "results" / aliases.in_text(run.name), aliases), scratch / "new"
    _render(copy, folder)
    export(copy, folder / "data", ["summary"], ["csv", "json", "parquet"])
    export(copy, folder / "data", ["devices", "findings"], ["csv"])
    if not copy.summary_only:
        export(copy, folder / "data", ["samples"], ["parquet"])
    shutil.make_archive(str(folder / "data" / "run"), "zip", copy.path.parent, copy.path.name)
    entry = _entry(copy, aliases)
    write_atomically(folder / "run.json", entry.model_dump_json(indent=1) + "\n")
    return folder, entry


def _write_index(site: Path, entries: dict[Path, Entry]) -> None:
    def files(folder: Path) -> list[tuple[str, str]]:
        return [(path.name, show(path.stat().st_size, "B")) for path in sorted(folder.glob("[!.]*"))]

    newest_first = sorted(entries.items(), key=lambda item: item[1].created, reverse=True)
    runs = [(path.name, entry, files(path / "data"), files(path / "notebooks")) for path, entry in newest_first]
    write_atomically(site / "index.html", TEMPLATES.get_template("site.html").render(runs=runs))


def publish(runs: Sequence[JudgedRun], site: Path, aliases: Aliases) -> dict[Path, Entry]:
    """Every run that the site then holds. A run that it has already is replaced, also under another name."""
    if (index := site / "index.html").exists() and OURS.encode() not in index.read_bytes():
        raise GpucharError(f"{index} is not gpuchar's, and must stay; give a folder of its own, such as {site}/gpus")
    if (site / "manifest.json").exists():
        raise GpucharError(f"{site} is a run; give a folder for the site, such as site")
    (site / "runs").mkdir(parents=True, exist_ok=True)
    with locked(site / ".nojekyll", waiting_for=str(site)):  # a file that GitHub Pages wants anyway
        entries = _read_entries(site)
        if aliases.key is None and any(entry.aliases for entry in entries.values()):
            raise GpucharError(f"{site} hides names, and this would show them; give --anonymize, or another folder")
        for run in runs:
            say(f"Publishing {run.path}")
            with tempfile.TemporaryDirectory(prefix=".publish-", dir=site) as scratch:
                built, entry = _build(run, Path(scratch), aliases)
                target = site / "runs" / "-".join([*re.findall("[a-z0-9]+", entry.name.lower()[:60]), entry.id])
                for old in [path for path, earlier in entries.items() if earlier.id == entry.id]:
                    old.rename(Path(scratch, f"old-{old.name}"))
                    del entries[old]
                shutil.rmtree(target, ignore_errors=True)  # what is left of a folder that lost its run.json
                entries[built.rename(target)] = entry
                _write_index(site, entries)
    return entries
