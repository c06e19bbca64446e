"""Does the GPU compute and store every bit rightly?"""

from typing import Annotated

from pydantic import Field

from gpuchar.fields import Seconds, list_of, one_of
from gpuchar.suite import ALL, Section, Suite
from gpuchar.suite.declaration import imported_later

TESTS = ("units", "memory")


class Integrity(Section):
    """Screens for wrong results in every SM's units, and for faults in memory."""

    tests: Annotated[tuple[str, ...], list_of(one_of("an integrity test", TESTS))] = Field(
        TESTS, description="units compares the SMs' results bit for bit. memory writes and checks test patterns."
    )
    rounds: int = Field(
        12, ge=1, le=10_000, description="Rounds for each kind of unit. A round takes about 20 ms, and has new inputs."
    )
    bit_fade: Annotated[Seconds, Field(ge=0, le=24 * 3600)] = Field(
        0, description="How long zeros, and then ones, lie in memory before they are checked. 0 leaves this test out."
    )


ROUND_S = 0.02
MOST_ROUND_S = 1  # of all units together, with their checks

SUITE = Suite(
    name="integrity",
    trials=imported_later(f"{__name__}.measure:trials"),
    kernels=imported_later(f"{__name__}.measure:kernels"),
    title="Integrity",
    settings=Integrity,
    cells=lambda settings: [(test, ALL, ALL) for test in settings.tests],
    axes=frozenset({"tests"}),
    presets={"quick": {"tests": ["units"], "rounds": 2}, "full": {"rounds": 100, "bit_fade": 60}},
    repeats=lambda cell: False,
    duration_s=lambda cell, settings: (
        2 * settings.bit_fade if cell.test == "memory" else MOST_ROUND_S * settings.rounds
    ),
)
