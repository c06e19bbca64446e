"""How a figure describes itself."""

import json
from typing import Any, Literal, NamedTuple

Better = Literal["higher", "lower", "neither"]
Pace = Literal["memory", "card", "power", "link", "host"]
"""What sets a figure: the GPU's memory, the rest of the GPU, its power limit, a link, or the host."""
ExclusiveUse = Literal["card", "host", "all cards"]
"""What a cell must have to itself: its GPU; also the host's CPUs and links; or also every other GPU of the run."""
WORK_PER_CYCLE = "work_per_cycle"  # of one SM: a metric that is stored beside each arithmetic rate


class Figure(NamedTuple):
    better: Better
    paced_by: Pace
    axes: dict[str, Any]
    """The variant as fields, such as {"size_bytes": 4096}."""


def usually_better(unit: str) -> Better | None:
    known: dict[str, Better] = {"s": "lower", "cycles": "lower", "Hz": "neither", "W": "neither", "°C": "neither"}
    return "higher" if unit.endswith(("/s", "/cycle")) else known.get(unit)


def described_in_summary(figure: Figure, **more_axes: object) -> dict[str, Any]:
    axes = figure.axes | more_axes
    return figure._asdict() | {"axes": json.dumps(axes, separators=(",", ":"), sort_keys=True) if axes else ""}
