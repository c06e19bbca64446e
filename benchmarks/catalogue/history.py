"""The real GPUs of all reference runs, from git's history: alone, as siblings, and as one another's baseline."""

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import cycle, islice, permutations
from pathlib import Path

import pandas as pd
from synthetic_fleet import ROOT

from catalogue.cards import Card, read_card
from catalogue.case import Case, Healthy
from catalogue.runs import Figures, Host

# Its kernels were older than any release's, and read `int8` 20% slower. So it says nothing of how GPUs differ.
ONLY_ALONE = "d4ab2a0"
COMMITS = {
    "h100": ("7f867fe", "cab5a31", "6c33172", "aea8232", "3b8f69a"),
    "h200": ("dd840bf", "4f94a8e", "b88cb25", "3b8f69a", "3ee568b"),
}


@cache
def _card(model: str, commit: str) -> Card:
    archive = subprocess.check_output(["git", "archive", f"{commit}:results/reference-{model}"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        return read_card(Path(folder))


def _alone(model: str, commit: str, _: Card) -> Host:
    return Host(_card(model, commit))


def _siblings(model: str, commits: Sequence[str], card: Card) -> Figures:
    return Figures(card, pd.concat(_card(model, c).figures.assign(device=f"gpu{n}") for n, c in enumerate(commits)))


def _against(model: str, commit: str, good: str, _: Card) -> Figures:
    card, baseline = _card(model, commit), _card(model, good)
    return Figures(card, card.figures, Figures(baseline, baseline.figures))


def cases() -> Iterator[Case]:
    yield Case(
        f"the GPU of {ONLY_ALONE}", partial(_alone, "h100", ONLY_ALONE), Healthy(), references=("h100",), quick=False
    )
    for model, commits in COMMITS.items():
        real = partial(Case, expected=Healthy(), references=(model,), quick=False)
        yield real("all the real GPUs in one host", partial(_siblings, model, [*islice(cycle(commits), 8)]))
        for commit in commits:
            others = islice(cycle(other for other in commits if other != commit), 7)
            yield real(f"the GPU of {commit}", partial(_alone, model, commit))
            yield real(f"the GPU of {commit} among seven others", partial(_siblings, model, [commit, *others]))
        for commit, good in permutations(commits, 2):
            yield real(f"the GPU of {commit} against that of {good}", partial(_against, model, commit, good))
