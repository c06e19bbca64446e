"""The storm's eight phases, as data."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Phase:
    number: int
    iterations_at_100: int
    kernels: tuple[tuple[int, int], ...]
    """The (n, m) of each launch of an iteration. The kernel k<n, m> adds i × m for every i below n."""
    query: Literal["kernel", "device"] | None = None
    """Whose attribute is asked for before each launch."""
    own_stream: bool = False
    copies: bool = False

    def iterations(self, scale: float) -> int:
        return max(1, round(self.iterations_at_100 * scale / 100))

    def launches(self, scale: float) -> int:
        return self.iterations(scale) * len(self.kernels)

    def added(self, scale: float) -> int:
        """To each element, by the whole phase."""
        return self.iterations(scale) * sum(m * n * (n - 1) // 2 for n, m in self.kernels)


def _family(n: int, count: int) -> tuple[tuple[int, int], ...]:
    return tuple((n, m) for m in range(1, count + 1))


PHASES = (
    Phase(1, 2_500, tuple(sorted((*_family(1, 40), (1, 20), (1, 30)))), copies=True),
    Phase(2, 20_000, ((10, 1),), query="kernel", own_stream=True),
    Phase(3, 3_000, ((8, 1),) * 7, query="kernel"),
    Phase(4, 10_000, _family(7, 5)),
    Phase(5, 10_000, _family(7, 5)),
    Phase(6, 5_000, _family(6, 8)),
    Phase(7, 5_000, ((4000, 1),), query="device"),
    Phase(8, 5_000, ((5000, 1),)),
)
KERNEL_NAMES = {(n, m): f"k<{n}, {m}>" for phase in PHASES for n, m in phase.kernels}
