"""The site: index.html, and for each run a folder under runs/ that says all that the index needs."""

import hashlib
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel, ValidationError

from gpuchar.errors import GpucharError
from gpuchar.findings import verdict
from gpuchar.judge.compare.cards import EARLIER_NAMES, history_of
from gpuchar.judge.runs import JudgedRun, open_run
from gpuchar.report.commands import on_page
from gpuchar.report.export import export
from gpuchar.report.headlines import headlines
from gpuchar.report.pages import TEMPLATES, models_in_words, render_all
from gpuchar.report.publish.aliases import Aliases
from gpuchar.report.publish.card_pages import HISTORY_FILE, HISTORY_FOLDER, write_card_pages
from gpuchar.report.publish.copies import copy_run
from gpuchar.store.atomic import write_atomically
from gpuchar.store.locks import locked
from gpuchar.terminal import say
from gpuchar.units import MIB, first_few, show
from gpuchar.version import __version__

OURS = '<meta name="generator" content="gpuchar">'
BACK_LINK = '<nav><a href="../../index.html">All runs</a>'
HISTORY_LINK = f'<a id="history" href="../../{HISTORY_FOLDER}/index.html">GPU history</a>'
DATA_LINK = r'(?<=<a href=")(?:\.\./)?(summary\.\w+)(?=" download>)'
MAX_ENTRY_BYTES = MIB
INDEX_FIGURES = ("Memory read", "Memory copy", "STREAM triad", "Host to device")
ARRIVING = ".publish-"
MOST_MARKS = 20_000  # which fit in MAX_ENTRY_BYTES
# 1,000 GPUs of benchmarks/scale.py took 84 MB, with 42 MB in the largest file. So about 2,000 fit.
GITHUB_FILE_BYTES, GITHUB_SITE_BYTES = 100 * MIB, 10**9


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
    marks: list[str] = []
    """One for each host's run in it. They stay the same when the run is resumed or a retest is merged into it."""
    download: str = ""
    """The folder in run.zip. Earlier releases gave it the run's own name."""


def read_entries(site: Path) -> dict[Path, Entry]:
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


def _digest(text: str, length: int = 8) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def _id(run: JudgedRun, history: pd.DataFrame) -> str:
    """It is the same with and without aliases, and depends on nothing that they hide. A fleet's first figure would
    tell which alias is its first host."""
    if run.manifest.nodes:
        return _digest(f"{run.manifest.created} {len(run.manifest.nodes)} {sorted(history['value'])}")
    rows = next(iter(run.pieces(["status", "median"])))
    first_figure = "".join(f"{median:.8g}" for median in rows.loc[rows["status"] == "ok", "median"].iloc[:1])
    return _digest(f"{run.manifest.created} {first_figure or run.name} False")


def _marks(run: JudgedRun, history: pd.DataFrame) -> list[str]:
    """A host that is measured again has a new run, so its earlier runs give it no marks."""
    starts = (
        history[["time", "host"]].drop_duplicates().sort_values("time")[-MOST_MARKS if run.manifest.nodes else -1 :]
    )
    return [_digest(f"{time} {host} {bool(run.manifest.nodes)}", 12) for time, host in starts.to_numpy()]


def _earlier_entries(run: JudgedRun, new: Entry, marks: list[str], entries: dict[Path, Entry]) -> Iterator[Path]:
    """Those of the same run: unchanged under any name, or changed under the same name. `marks` are without aliases."""
    known = {*marks, *new.marks}
    for path, old in entries.items():
        if not (marks and old.marks and old.aliases in (None, new.aliases)):
            is_same = old.id == new.id
        else:
            is_same = not known.isdisjoint(old.marks) and (old.id == new.id or old.name in (run.name, new.name))
        if is_same:
            yield path


def _index_figures(run: JudgedRun, history: pd.DataFrame) -> dict[str, str]:
    if len(run.devices) == 1 and not run.manifest.nodes:
        return {line.label: line.text for line in headlines(run) if line.label in INDEX_FIGURES}
    if len({device.model for device in run.devices}) != 1:
        return {}
    labels = {EARLIER_NAMES.get(label, label): label for label in INDEX_FIGURES}
    rows = history[history["card"].isin([d.identity for d in run.devices]) & history["name"].isin(labels)]
    rows = rows[rows["time"] == rows.groupby("card")["time"].transform("last")]
    medians = rows.groupby(["name", "unit"], sort=False)["value"].median()
    return {f"{labels[name]} (median)": show(value, unit) for (name, unit), value in medians.items()}


def _render(copy: JudgedRun, folder: Path) -> None:
    """Anew from the copy, for a plot's labels cannot be edited, and stored pages may be stale."""
    render_all(copy)
    for page in (copy.path / "report").glob("*.html"):
        text = page.read_text(encoding="utf-8").replace("<nav>", BACK_LINK, 1)
        write_atomically(folder / page.name, re.sub(DATA_LINK, r"data/\1", text, count=1))
    shutil.copytree(copy.path / "notebooks", folder / "notebooks")


def _write_data(copy: JudgedRun, history: pd.DataFrame, data: Path) -> None:
    """As CSV or JSON, a large fleet's summary would be too large for a web host."""
    export(copy, data, ["devices", "findings"], ["csv"])
    if copy.is_large:
        shutil.copyfile(copy.folder.columnar_summary, data / "summary.parquet")
    else:
        export(copy, data, ["summary"], ["csv", "json", "parquet"])
    if not copy.summary_only:
        export(copy, data, ["samples"], ["parquet"])
    if len(history):
        history.to_parquet(data / HISTORY_FILE, compression="zstd")
    with zipfile.ZipFile(data / "run.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(copy.path.rglob("*")):
            is_packed = path.suffix == ".parquet"
            archive.write(path, path.relative_to(copy.path.parent), zipfile.ZIP_STORED if is_packed else None)


def _build(run: JudgedRun, scratch: Path, aliases: Aliases, entries: dict[Path, Entry]) -> tuple[Entry, list[Path]]:
    """The run's folder of the site, as `scratch`/new. Returns its entry, and the folders that it replaces."""
    history, folder = history_of(run), scratch / "new"
    aliases = aliases.with_history(history)
    name = aliases.in_text(run.name)
    run_id, marks = _id(run, history), _marks(run, history)
    download = "-".join([*re.findall("[a-z0-9]+", name.lower()[:60]), run_id])  # no reader has a run of this name
    copy, history = copy_run(run, history, scratch / "results" / download, aliases)
    _render(copy, folder)
    _write_data(copy, history, folder / "data")
    entry = Entry(
        id=run_id,
        name=name,
        download=download,
        created=copy.manifest.created,
        devices=models_in_words(copy.devices),
        hosts=first_few(list(dict.fromkeys(device.host for device in copy.devices))),
        verdict="imported" if copy.manifest.imported_from else verdict(copy.finding_list),
        figures=_index_figures(copy, history),
        aliases=aliases.fingerprint,
        version=__version__,
        marks=sorted(aliases.of("run", mark) for mark in marks),
    )
    write_atomically(folder / "run.json", entry.model_dump_json(indent=1) + "\n")
    return entry, list(_earlier_entries(run, entry, marks, entries))


def _take_down(folder: Path) -> None:
    """run.json goes last, so that what a kill leaves is still listed, and is replaced the next time."""
    for path in set(folder.iterdir()) - {folder / "run.json"}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    shutil.rmtree(folder)


def _add(run: JudgedRun, site: Path, aliases: Aliases, entries: dict[Path, Entry]) -> None:
    """The work is done outside the site, which gets finished files only. A run keeps its address with its name."""
    with tempfile.TemporaryDirectory(prefix="gpuchar-") as scratch, _arriving(site) as arriving:
        entry, replaced = _build(run, Path(scratch), aliases, entries)
        built = Path(shutil.move(Path(scratch, "new"), arriving))
        places = (site / "runs" / (entry.download + f"-{n}" * (n > 1)) for n in range(1, len(entries) + 2))
        same_name = [path for path in replaced if entries[path].name == entry.name]
        for path in replaced:
            _take_down(path)
            del entries[path]
        target = next(path for path in (*same_name, *places) if path not in entries)
        shutil.rmtree(target, ignore_errors=True)  # what is left of a folder that lost its run.json
        entries[built.rename(target)] = entry


def _arriving(site: Path) -> tempfile.TemporaryDirectory[str]:
    """A folder on the site's own disk, from which a rename puts files in their place."""
    return tempfile.TemporaryDirectory(prefix=ARRIVING, dir=site)


def _write_index(site: Path, entries: dict[Path, Entry], history: str = "") -> None:
    def files(folder: Path) -> list[tuple[str, str]]:
        return [(path.name, show(path.stat().st_size, "B")) for path in sorted(folder.glob("[!.]*"))]

    runs = sorted(entries.items(), key=lambda item: item[1].created, reverse=True)
    page = TEMPLATES.get_template("site.html").render(runs=runs, files=files, command=on_page, history=history)
    write_atomically(site / "index.html", page)


def _link_to_history(runs: Iterable[Path], has_history: bool) -> None:
    """From each run's first page. The history begins with a GPU's second run, when the first is published already."""
    for page in (page for run in runs if (page := run / "index.html").exists()):
        old = page.read_text(encoding="utf-8")
        new = old.replace(HISTORY_LINK, "")
        new = new.replace(BACK_LINK, BACK_LINK + HISTORY_LINK, 1) if has_history else new
        if new != old:
            write_atomically(page, new)


def too_large_for_github(site: Path) -> Iterator[str]:
    sizes = {path: path.stat().st_size for top in site.glob("[!.]*/") for path in top.rglob("*") if path.is_file()}
    if large := [path for path, size in sizes.items() if size > GITHUB_FILE_BYTES]:
        yield f"GitHub refuses files above 100 MiB: {first_few(large)}"
    if sum(sizes.values()) > GITHUB_SITE_BYTES:
        yield f"GitHub Pages serves sites of at most 1 GB, and this one has {sum(sizes.values()) / 1e9:.1f} GB"


def publish(runs: Sequence[JudgedRun], site: Path, aliases: Aliases) -> dict[Path, Entry]:
    """Every run that the site then holds. A run that it has already is replaced, also under another name."""
    if (index := site / "index.html").exists() and OURS.encode() not in index.read_bytes():
        raise GpucharError(
            f"{index} is not gpuchar's page, and would be lost. Give another folder, such as {site}/gpus"
        )
    if (site / "manifest.json").exists():
        raise GpucharError(f"{site} is a run; give a folder for the site, such as site")
    (site / "runs").mkdir(parents=True, exist_ok=True)
    with locked(site / ".nojekyll", waiting_for=str(site)):  # a file that GitHub Pages wants anyway
        entries = read_entries(site)
        if aliases.key is None and any(entry.aliases for entry in entries.values()):
            raise GpucharError(f"{site} has aliases, so real names must not be added; give --anonymize")
        for left_by_a_kill in site.glob(f"{ARRIVING}*/"):
            shutil.rmtree(left_by_a_kill)
        for run in runs:
            say(f"Publishing {run.path}")
            # A run of its own, so that the tables of one run at a time are in memory.
            _add(open_run(run.path), site, aliases, entries)
            _write_index(site, entries)
        with _arriving(site) as arriving:
            history = write_card_pages(sorted(entries), pages := Path(arriving, HISTORY_FOLDER))
            shutil.rmtree(site / HISTORY_FOLDER, ignore_errors=True)
            if history:
                pages.rename(site / HISTORY_FOLDER)
        _link_to_history(entries, bool(history))
        _write_index(site, entries, history)
    return entries
