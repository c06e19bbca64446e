"""What a case is, and whether `gpuchar check` gives it the right verdict."""

import io
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from catalogue.cards import FMA, READ, TO_DEVICE, Card, reference
from catalogue.runs import Planted
from gpuchar.cli import main
from gpuchar.errors import EXIT_FINDING

Finding = dict[str, Any]
"""As `gpuchar check --format json` gives it."""
FEW_CELLS = (READ, FMA, TO_DEVICE)


def _line(finding: Finding) -> str:
    return "{host} {device} {code} ({severity}): {message}".format(**finding)


@dataclass(frozen=True)
class Sick:
    """The run must fail. Each of `cards` has each of `codes`, and nothing else counts against any GPU or host."""

    codes: str
    """With spaces between them. a|b stands for either."""
    cards: tuple[str, ...] = ("gpu0",)
    """Device names, as host/device in a fleet. A finding of a whole host has the device ""."""
    also: str = ""
    """Codes that those GPUs may have too. So may any finding whose `cause` is one of `codes`."""
    words: str = ""
    """What one of their findings must say."""

    def mistakes(self, exit_code: int, findings: list[Finding]) -> Iterator[str]:
        def is_of(finding: Finding, *cards: str) -> bool:
            return finding["device"] in cards or "{host}/{device}".format(**finding) in cards

        failing, codes = [f for f in findings if f["fails"]], self.codes.replace("|", " ").split()
        if exit_code != EXIT_FINDING:
            yield "the run passes"
        for card in self.cards:
            found = {f["code"] for f in failing if is_of(f, card)}
            yield from (f"{card} lacks {code}" for code in self.codes.split() if found.isdisjoint(code.split("|")))
        for finding in failing:
            if not is_of(finding, *self.cards):
                yield f"another GPU is accused: {_line(finding)}"
            elif finding["code"] not in [*codes, *self.also.split()] and finding["cause"] not in codes:
                yield f"a wrong cause is given: {_line(finding)}"
        if failing and not any(self.words in f["message"] + f["next_step"] for f in failing):
            yield f'no finding says "{self.words}"'


@dataclass(frozen=True)
class Healthy:
    """The run must pass, with no warning."""

    note: str = ""
    """The code of a note, or of a waived finding, that it must have."""
    words: str = ""
    """What that one must say."""

    def mistakes(self, exit_code: int, findings: list[Finding]) -> Iterator[str]:
        if exit_code:
            yield "the run fails"
        yield from (_line(f) for f in findings if f["severity"] != "note" and not f["waived"])
        if self.note and not any(f["code"] == self.note and self.words in f["message"] for f in findings):
            yield f'it lacks the note {self.note} "{self.words}"'


@dataclass(frozen=True)
class Case:
    name: str
    plant: Callable[[Card], Planted]
    """Gets a reference GPU."""
    expected: Sick | Healthy
    cells: tuple[str, ...] = FEW_CELLS
    """The cells that the reference GPU keeps."""
    whole: bool = False
    """Whether the full form gives the GPU all its cells instead."""
    references: tuple[str, ...] = ("h100", "h200")
    quick: bool = True
    """Whether the quick form has it too."""

    def mistakes(self, reference_name: str, full: bool = False) -> list[str]:
        card = reference(reference_name)
        planted = self.plant(card if full and self.whole else card.only(*self.cells))
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
            run, verdict = Path(folder, "run"), Path(folder, "verdict.json")
            exit_code = main(["check", str(run), *planted.store(run), "--format", "json", "-o", str(verdict)])
            return list(self.expected.mistakes(exit_code, json.loads(verdict.read_bytes())["findings"]))
