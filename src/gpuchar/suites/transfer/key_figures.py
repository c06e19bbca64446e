"""Healthy H100s and H200s in virtual machines copied 40 to 55 GB/s over a host link of 63. Copies between peers reach
81% of their NVLinks or more (the source ml-engineering-links of models.toml)."""

from gpuchar.suite.key_figures import KeyFigure


def _pinned(name: str, test: str) -> KeyFigure:
    rows = {"test": test, "mode": "engine", "type": "pinned", "metric": "bandwidth"}
    return KeyFigure(name, "the host link", "slow_link", rows, 0.33, 0.5, sizes=("64MiB", "16GiB"), take="best")


PEER = {"test": "peer", "mode": "engine", "metric": "bandwidth"}
KEY_FIGURES = (
    _pinned("pinned copy to the device", "h2d"),
    _pinned("pinned copy to the host", "d2h"),
    KeyFigure("copy to a peer", "links between GPUs", "slow_link", PEER, 0.15, 0.67, settings=("max_size",)),
)
