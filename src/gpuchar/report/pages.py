"""An executed notebook as one self-contained page: no code and no request.

An output's metadata may have these marks, under the key "gpuchar":

ids     link targets; the first output that has an id keeps it
fold    a device's name: neighbouring outputs with the same name fold away under the first of them
unfold  devices whose folds start open, as the first device's do
is_gap  the output only says why there is nothing to show
"""

import asyncio
import base64
import hashlib
import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from gpuchar.analysis.summary import summary_text
from gpuchar.config.registry import notebook_source, shipped
from gpuchar.judge.runs import JudgedRun, open_run, sharing
from gpuchar.measure.worker import call_once
from gpuchar.report.examples import REFERENCE, example_page, has_example, needs_a_gpu
from gpuchar.report.spreadsheets import without_formulas
from gpuchar.store.atomic import write_atomically
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import Device, Manifest, read_manifest
from gpuchar.units import count

MOST_AT_ONCE = 4  # notebooks, each with a process of its own
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("gpuchar.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
PARTS: Any = TEMPLATES.get_template("parts.html").module
"""Its macros, as functions that return `Markup`."""


def page_titles(manifest: Manifest) -> dict[str, str]:
    if manifest.nodes:
        return {"fleet": "Fleet"}
    planned = [cell.suite for cell in manifest.planned()]
    titles = {name: suite.title for name, suite in shipped().items()} | manifest.titles
    return {"overview": "Overview"} | {name: titles.get(name, name) for name in (*titles, *planned) if name in planned}


def _outputs(cell: Any) -> Iterator[dict[str, Any]]:
    for output in cell.get("outputs", ()):
        data = {kind: "".join(lines) for kind, lines in output.get("data", {}).items()}
        marks = output.get("metadata", {}).get("gpuchar", {})
        if "image/png" in data:
            yield {"png": data["image/png"].strip(), "alt": data.get("text/plain", ""), **marks}
        elif "text/html" in data:
            yield {"html": Markup(data["text/html"]), **marks}


def _blocks(notebook: Any) -> Iterator[dict[str, Any]]:
    """A text introduces the code after it. If that shows nothing, the text is left out; if only a gap, all but its
    heading is."""
    sections: list[tuple[str, list[dict[str, Any]]]] = [("", [])]
    for cell in notebook["cells"]:
        if cell["cell_type"] == "markdown":
            sections.append(("".join(cell["source"]), []))
        sections[-1][1].extend(_outputs(cell))
    for text, outputs in sections:
        if not text.startswith("# ") and all(output.get("is_gap") for output in outputs):
            text = text.partition("\n")[0] if outputs and text.startswith("#") else ""
        yield {"html": Markup(MarkdownIt("js-default").render(text))}
        yield from outputs


def _script(name: str) -> dict[str, str]:
    """The page's policy names the script by its digest, so no other script can run."""
    if not (file := Path(__file__).with_name("templates") / f"{name}.js").exists():
        return {}
    script = file.read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return {"script": Markup(script), "script_digest": digest}


def render_to(page: Path, notebook: Path, **header: object) -> None:
    """The page includes templates/NAME.css and NAME.js, where they exist. NAME is the notebook's."""
    blocks, taken = list(_blocks(json.loads(notebook.read_bytes()))), set[str]()
    for block in blocks:
        block["ids"] = sorted(set(block.get("ids", ())) - taken)
        taken.update(block["ids"])
    unfolded = [name for block in blocks for name in block.get("unfold", ())]
    unfolded = unfolded or [block["fold"] for block in blocks if "fold" in block][:1]
    parts = [(fold, list(part)) for fold, part in groupby(blocks, lambda block: block.get("fold"))]
    template, name = TEMPLATES.get_template("page.html"), notebook.stem
    content = {"parts": parts, "unfolded": unfolded, "by_kind": lambda part: groupby(part, lambda b: "png" in b)}
    write_atomically(page, template.render(name=name, **content, **_script(name), **header))


def _render_example(name: str, title: str, folder: RunFolder) -> None:
    from gpuchar.report.notebooks import execute_to

    with tempfile.TemporaryDirectory() as scratch:  # the notebook names this machine's path, so it is not kept
        execute_to(
            notebook := Path(scratch, f"{name}.ipynb"), notebook_source(name), {"run_folder": str(REFERENCE.path)}
        )
        render_to(
            folder.page(name).with_name(example_page(name)),
            notebook,
            title=title,
            run=REFERENCE.path.name,
            devices=[device.label for device in read_manifest(REFERENCE.manifest).devices],
            links=[(folder.page(name).name, "Back to your run", False)],
            notice="This is an example from gpuchar's reference run. These figures were not measured on your machine.",
        )


def render(name: str, folder: RunFolder, data: str = "../summary.csv") -> None:
    """`data` is the address of the page's figures. The workflow has just written the run's summary from them."""
    from gpuchar.report.notebooks import for_page

    manifest = read_manifest(folder.manifest)
    titles = page_titles(manifest)
    if needs_a_gpu(manifest, name) and has_example(name):
        _render_example(name, titles[name], folder)
    with for_page(name, folder) as notebook:
        render_to(
            folder.page(name),
            notebook,
            title=titles[name],
            run=folder.path.resolve().name,
            devices=[count(len(manifest.nodes), "node")] if manifest.nodes else [devices_in_words(manifest.devices)],
            links=[(folder.page(page).name, title, page == name) for page, title in titles.items()],
            data=data,
        )


def models_in_words(devices: Sequence[Device]) -> str:
    models = Counter("the host's own memory (cpu)" if d.backend == "cpu" else d.model for d in devices)
    return ", ".join(f"{n:,} × {model}" for model, n in models.items())


def devices_in_words(devices: Sequence[Device]) -> str:
    return devices[0].label if len(devices) == 1 else models_in_words(devices)


def _data(run: JudgedRun) -> str:
    """The address of the figures that the pages show. The run's summary.csv may be older than its raw files, and the
    last copy of some figures, so it stays as it is, and the pages get a file of their own."""
    stored, own = run.folder.summary, run.folder.page("overview").with_name("summary.csv")
    own.unlink(missing_ok=True)
    if run.manifest.nodes:
        return f"../{stored.name if stored.exists() else run.folder.columnar_summary.name}"
    shown = summary_text(run.summary).encode()
    if stored.exists() and (run.summary_only or stored.read_bytes() == shown):
        return f"../{stored.name}"
    write_atomically(own, without_formulas(shown))
    return own.name


def _make(name: str, folder: RunFolder, data: str) -> None:
    from gpuchar.report.notebooks import execute

    execute(name, folder)
    render(name, folder, data)


@contextmanager
def ready_for_notebooks(run: JudgedRun) -> Iterator[None]:
    """Does once what each notebook would do: the imports, reading the run and judging it."""
    from gpuchar.report.notebook_kernel import import_for_notebooks  # here, because a notebook need not load Jupyter

    import_for_notebooks()
    has_examples = any(needs_a_gpu(run.manifest, name) and has_example(name) for name in page_titles(run.manifest))
    with ExitStack() as shared:
        for each in filter(None, (run, run.own_fleet, open_run(REFERENCE.path) if has_examples else None)):
            _ = shared.enter_context(sharing(each)).verdict
        yield


def render_all(run: JudgedRun) -> None:
    """Without the workflow, which has a job for each notebook and each page."""
    names, data = iter(page_titles(run.manifest)), _data(run)

    async def make_next() -> None:
        for name in names:
            await call_once(_make, name, run.folder, data)

    async def make_all() -> None:
        await asyncio.gather(*(make_next() for _ in range(min(MOST_AT_ONCE, len(os.sched_getaffinity(0))))))

    with ready_for_notebooks(run):
        asyncio.run(make_all())
