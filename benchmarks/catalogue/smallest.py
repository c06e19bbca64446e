"""The smallest fault that is caught in each kind of figure."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from catalogue import links, speed
from catalogue.cards import Card
from catalogue.case import Case, Sick
from catalogue.runs import Figures

PERCENTS = (*range(1, 16), 17, 20, 25, 30, 35, 40, 45, 50, 60)
SETTINGS = (speed.alone, speed.among_siblings, speed.against_baseline)


def _slow_peer(setting: speed.Setting, percent: float) -> Case:
    """A copy to a peer needs two GPUs, so "alone" is a host of two."""

    def plant(card: Card) -> Figures:
        run = partial(links.slow_sender, card, 8 if setting is speed.among_siblings else 2)
        return replace(run(percent), baseline=run(0) if setting is speed.against_baseline else None)

    return Case("peer copies", plant, Sick("slow_link|slow_card", ("gpu1",)), links.CELLS)


def _on_bare_metal(setting: speed.Setting, percent: float) -> Case:
    case = speed.slow("pinned copies", speed.KINDS["pinned copies"], percent, setting)
    return replace(case, plant=lambda card: case.plant(card.described(in_virtual_machine=False)))


def _smallest(case_at: Callable[[float], Case], reference: str) -> str:
    """By bisection: a fault that is caught is taken to be caught at every larger size too."""
    place = bisect_left(PERCENTS, True, key=lambda percent: not case_at(percent).mistakes(reference))
    return f"{PERCENTS[place]}%" if place < len(PERCENTS) else f"over {PERCENTS[-1]}%"


def _slow(name: str, setting: speed.Setting, percent: float) -> Case:
    return speed.slow(name, speed.KINDS[name], percent, setting)


def table() -> Iterator[str]:
    """Lines of Markdown. Each entry is for the H100, and then for the H200."""
    kinds: dict[str, Callable[[speed.Setting, float], Case]] = {name: partial(_slow, name) for name in speed.KINDS}
    kinds |= {"pinned copies, on bare metal": _on_bare_metal, "peer copies": _slow_peer}
    yield f"| figure | {' | '.join(speed.SETTINGS[setting][0] for setting in SETTINGS)} |"
    yield "|---" * (1 + len(SETTINGS)) + "|"
    for name, case in kinds.items():
        entries = (", ".join(_smallest(partial(case, s), card) for card in ("h100", "h200")) for s in SETTINGS)
        yield f"| {name} | {' | '.join(entries)} |"
