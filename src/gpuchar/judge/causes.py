"""Which GPU a slow figure is charged to, and which finding of that GPU's state explains it. A site that waives such a
finding is not failed for what it costs."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from gpuchar.analysis.metrics import is_together
from gpuchar.analysis.run import Run
from gpuchar.findings import Finding, finding
from gpuchar.gpu.models import model_named
from gpuchar.judge.speed.model import FLOOR, HIDDEN
from gpuchar.store.figures import WORK_PER_CYCLE
from gpuchar.suite.results import axis
from gpuchar.units import first_few

DECLARED = "declared"
# The most that a cause is taken to cost. Slower figures have another cause too.
LOWEST_CLOCK, SHARED_BY_FOUR = 0.1, 0.25


def _at_the_shared_end(slow: pd.DataFrame) -> pd.DataFrame:
    """A slow copy between two GPUs is charged to the one with a part in more slow copies, or else to the sender."""
    slow = slow.astype(dict.fromkeys(("host", "device", "variant"), str))
    copies = slow.assign(peer=axis(slow, "peer")).dropna(subset="peer")
    senders, receivers = (list(zip(copies["host"], copies[end], strict=True)) for end in ("device", "peer"))
    parts = Counter(senders + receivers)
    moved = copies[np.array([parts[b] > parts[a] for a, b in zip(senders, receivers, strict=True)], bool)]
    if len(moved):
        slow.loc[moved.index, ["device", "variant"]] = np.column_stack([moved["peer"], "from " + moved["device"]])
    return slow


def with_causes(slow: pd.DataFrame, run: Run, findings: Sequence[Finding]) -> pd.DataFrame:
    """Rows of `bounds_of`, each with its `cause`. It is DECLARED where the site's declared power limit explains it."""
    slow = _at_the_shared_end(slow)
    speed = slow["speed"].where(slow["basis"].isin([FLOOR, HIDDEN]), 1 - slow["deficit"])
    cards = list(zip(slow["host"], slow["device"], strict=True))
    warned = {(f.host, f.device, f.code) for f in findings if f.severity != "note"}

    # A figure of all GPUs together may be explained by any of them.
    warned |= {(host, "", code) for host, _, code in warned}
    places = [(host, "" if of_all else name) for (host, name), of_all in zip(cards, is_together(slow), strict=True)]

    def has(code: str) -> pd.Series:
        return pd.Series([(*place, code) in warned for place in places], slow.index, bool)

    declared, powers = run.manifest.config.get("health", {}).get("power_limit_w"), {}
    for device in run.devices:
        usual_w = device.default_power_limit_w or model_named(device.model).power_w
        powers[device.host, device.name] = (
            device.power_limit_w / usual_w if device.power_limit_w and usual_w else np.nan
        )
    power = pd.Series([powers.get(card) for card in cards], slow.index, float)
    by_clock = (slow["metric"] != WORK_PER_CYCLE) & (slow["paced_by"] != "link")
    # The limit may have held a rate between two readings. Timing single loads draws too little power for that.
    is_rate = slow["paced_by"].isin(["card", "power"]) & (slow["better"] == "higher")
    is_held = by_clock & (slow["is_throttled"].astype(bool) | is_rate)
    # Speed falls more slowly than power, until the idle power is most of the limit. The exponent allows for that.
    by_power = is_held & ~(speed < power.where(power < 1) ** 1.5)
    causes = {
        "power_limit": has("power_limit") & by_power,
        DECLARED: bool(declared) & (power < 1) & by_power,
        "low_clock": has("low_clock") & by_clock & (speed >= LOWEST_CLOCK),
        "throttled": has("throttled") & is_held & (speed >= LOWEST_CLOCK),
        "pcie_link": has("pcie_link") & (slow["paced_by"] == "link"),
        "nvlink_down": has("nvlink_down") & (slow["paced_by"] == "link"),
        "foreign_process": has("foreign_process") & (speed >= SHARED_BY_FOUR),
    }
    return slow.assign(cause=np.select(list(causes.values()), list(causes), ""))


def declared_costs(slow: pd.DataFrame) -> Iterator[Finding]:
    for card, rows in slow[slow["cause"] == DECLARED].groupby(["host", "device"]):
        tests = (rows["suite"].astype(str) + "/" + rows["test"].astype(str)).unique().tolist()
        yield finding("declared_limit", *card, tests=first_few(tests))
