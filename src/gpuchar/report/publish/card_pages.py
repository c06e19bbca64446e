"""The site's pages on each GPU's history, over all of its runs: a list, and a page for each host."""

import hashlib
import re
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from gpuchar.errors import GpucharError
from gpuchar.judge.compare.cards import history_of, joined, read_history
from gpuchar.judge.runs import open_run
from gpuchar.report import card_history
from gpuchar.report.pages import TEMPLATES

HISTORY_FILE, HISTORY_FOLDER = "gpu-history.parquet", "gpu-history"


def _history(folder: Path) -> pd.DataFrame:
    """A run that an earlier release published has no such file, so it is made from the run's download."""
    if not (path := folder / "data" / HISTORY_FILE).exists():
        if not (download := path.with_name("run.zip")).exists():
            return joined([])
        with tempfile.TemporaryDirectory(prefix="gpuchar-") as unpacked:
            try:
                with zipfile.ZipFile(download) as archive:
                    archive.extractall(unpacked)
            except zipfile.BadZipFile as error:
                raise GpucharError(f"{download} is damaged ({error}); publish that run again") from None
            history = joined(history_of(open_run(file.parent)) for file in Path(unpacked).glob("*/manifest.json"))
        if history.empty:
            return history
        history.to_parquet(path, compression="zstd")
    return read_history(path)


def _page_name(host: str) -> str:
    words = re.findall("[a-z0-9]+", host.lower()[:60])
    return "-".join([*words, hashlib.sha256(host.encode()).hexdigest()[:6]]) + ".html"


def write_card_pages(runs: Sequence[Path], folder: Path) -> str:
    """`runs` are the site's folders. Returns a sentence for its index, or nothing if no GPU has two runs."""
    history = joined(map(_history, runs))
    if not (cards := card_history.cards_of(history)):
        return ""
    folder.mkdir()
    by_host, template = defaultdict(list), TEMPLATES.get_template("site_history.html")
    for card in cards:
        by_host[card.host].append(card)
    pages, sentence = {host: _page_name(host) for host in by_host}, card_history.sentence(cards)
    for host, of_host in by_host.items():
        (folder / pages[host]).write_text(template.render(host=host, cards=of_host), encoding="utf-8")
    visits = history.drop_duplicates(["card", "visit"])
    once = visits.drop_duplicates("card", keep=False).sort_values(["host", "device"])  # a fleet's page links to all
    index = template.render(cards=cards, pages=pages, once=once.itertuples(), sentence=sentence)
    (folder / "index.html").write_text(index, encoding="utf-8")
    return sentence
