"""How far a figure may move with nothing wrong: its tolerance, and the noise that its run shows."""

import numpy as np
import pandas as pd

from gpuchar.analysis import metrics
from gpuchar.analysis.run import Run
from gpuchar.analysis.tables import grouped
from gpuchar.judge.speed.key_rows import AT_THE_POWER_LIMIT, BY_THE_HOST, key_rows_of

# For each kind of figure: its tolerance unless it is a key figure, and the least that repeats can narrow it to. Both
# are shares of the speed. docs/comparing.md gives the measurements behind the first. The second is our own choice,
# and is tested only on simulated noise.
STEADY, ON_GPU, POWER, LINK, HOST, TAIL = range(6)
TOLERANCES = {
    STEADY: (0.025, 0.0),
    ON_GPU: (0.17, 0.04),
    POWER: (AT_THE_POWER_LIMIT, 0.1),
    LINK: (0.33, 0.07),
    HOST: (BY_THE_HOST, 0.1),
    TAIL: (0.7, 0.3),
}
NEAR_PEAK = 0.5  # below this share of the theoretical peak, latency sets the pace
FAR_FROM_PEAK = {STEADY: ON_GPU, LINK: HOST}
NARROW_TYPES = ["int8", "int32", "uint64"]  # of the memory suite: so many instructions move them that the clock matters
NO_INTERVAL = 0.005  # assumed of fewer than six samples: the precision that the preset `standard` aims at


def _kinds(rows: pd.DataFrame) -> np.ndarray:
    pace, is_throttled = rows["paced_by"], rows["flags"].str.contains("throttled").astype(bool)
    is_narrow = (rows["suite"] == "memory") & rows["type"].isin(NARROW_TYPES)
    kinds = {
        TAIL: metrics.has_axis(rows, "percentile"),
        HOST: pace == "host",
        LINK: pace == "link",
        POWER: (pace == "power") | (is_throttled & ((pace == "card") | is_narrow)),
    }
    return np.select(list(kinds.values()), list(kinds), STEADY).astype(np.int8)


def _margins(rows: pd.DataFrame) -> pd.Series:
    """Half of the 95% interval of each figure's logarithm, by its samples or by its processes, whichever is wider."""
    arm = np.maximum(rows["median"] - rows["ci_low"], rows["ci_high"] - rows["median"])
    # A few processes may agree by chance, so no figure counts as steadier than is typical of its test.
    typical = grouped(rows, ["card", "suite", "test"])["process_spread"].transform("median")
    # For 2 to 10 processes, this is close to Student's interval of their median when both runs have as many.
    of_processes = 3 * np.maximum(rows["process_spread"], typical) / np.sqrt((rows["processes"] - 1).clip(lower=1))
    return np.fmax(np.log1p(arm / rows["median"]).fillna(NO_INTERVAL), of_processes)


def declared_tolerances(run: Run) -> pd.Series:
    """Of the key figures, by their rows' places. How far an unsteady figure swings is in its interval."""
    keys = key_rows_of(run)
    return keys["own_tolerance"].mask(keys["is_unsteady"], keys["declared"]).groupby(keys["row"]).max()


def described(rows: pd.DataFrame, declared: pd.Series) -> pd.DataFrame:
    """One run's rows of some whole tests, with their `kind` and `margin`, and a key figure's `declared` tolerance."""
    return rows.assign(kind=_kinds(rows), margin=_margins(rows), declared=declared.reindex(rows.index))


def of_both(matched: pd.DataFrame) -> pd.DataFrame:
    """The `tolerance` and the `least` of each pair of figures, as logarithms. Both runs have the same say in them."""

    def larger(name: str) -> pd.Series:
        return np.fmax(matched[f"{name}_before"], matched[f"{name}_after"])

    # One run near the peak is enough, so that falling far below it earns no wider tolerance.
    kind = larger("kind").astype(int)
    kind = kind.where(larger("share") >= NEAR_PEAK, kind.replace(FAR_FROM_PEAK))
    usual, least = np.array([TOLERANCES[each] for each in sorted(TOLERANCES)])[kind].T
    tolerance = larger("declared").fillna(pd.Series(usual, matched.index))
    return -np.log1p(-pd.DataFrame({"tolerance": tolerance, "least": np.minimum(least, tolerance)}))
