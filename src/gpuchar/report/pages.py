"""An executed notebook as one self-contained page: no code and no request."""

import base64
import hashlib
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
import nbformat
from markdown_it import MarkdownIt
from markupsafe import Markup

from gpuchar.registry import shipped
from gpuchar.store.atomic import write_atomically
from gpuchar.store.folder import RunFolder
from gpuchar.store.manifest import Manifest, read_manifest
from gpuchar.units import count

DATA = "../summary.csv"
TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("gpuchar.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)


def page_titles(manifest: Manifest) -> dict[str, str]:
    if manifest.nodes:
        return {"fleet": "Fleet"}
    planned = [cell.suite for cell in manifest.planned()]
    titles = {name: suite.title for name, suite in shipped().items()} | manifest.titles
    return {"overview": "Overview"} | {name: titles.get(name, name) for name in (*titles, *planned) if name in planned}


def _blocks(notebook: Any) -> Iterator[dict[str, Any]]:
    markdown = MarkdownIt("js-default")
    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            yield {"html": Markup(markdown.render(cell.source))}
        for data in (output.get("data", {}) for output in cell.get("outputs", ())):
            if "image/png" in data:
                yield {"png": data["image/png"].strip(), "alt": data.get("text/plain", "")}
            elif "text/html" in data:
                yield {"html": Markup(data["text/html"])}


def _script(name: str) -> dict[str, str]:
    """The page's policy names the script by its digest, so no other script can run."""
    if not (file := Path(__file__).with_name("templates") / f"{name}.js").exists():
        return {}
    script = file.read_text(encoding="utf-8")
    return {
        "script": Markup(script),
        "script_digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }


def render_to(page: Path, notebook: Path, **header: object) -> None:
    """The page includes templates/NAME.css and NAME.js, where they exist. NAME is the notebook's."""
    blocks = _blocks(nbformat.read(notebook, as_version=4))
    groups = [(is_figure, list(group)) for is_figure, group in groupby(blocks, lambda block: "png" in block)]
    template, name = TEMPLATES.get_template("page.html"), notebook.stem
    write_atomically(page, template.render(groups=groups, name=name, **_script(name), **header))


def render(name: str, folder: RunFolder, data: str = DATA) -> None:
    """`data` is the address of the run's summary, as seen from the page."""
    manifest = read_manifest(folder.manifest)
    titles = page_titles(manifest)
    render_to(
        folder.page(name),
        folder.notebook(name),
        title=titles[name],
        run=folder.path.resolve().name,
        devices=[count(len(manifest.nodes), "node")] if manifest.nodes else [d.label for d in manifest.devices],
        links=[(folder.page(page).name, title, page == name) for page, title in titles.items()],
        data=data,
    )


def render_all(folder: RunFolder, data: str = DATA) -> None:
    """Without the workflow, which has a job for each notebook and each page."""
    from gpuchar.report.notebooks import execute  # here, because a page's job need not load papermill

    for name in page_titles(read_manifest(folder.manifest)):
        execute(name, folder)
        render(name, folder, data)
