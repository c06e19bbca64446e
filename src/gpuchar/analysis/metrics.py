"""Which rows of a summary hold figures that can be better or worse, and what they are called."""

from typing import Any

import pandas as pd

from gpuchar.suite.results import axis

METRIC_COLUMNS = ["suite", "test", "mode", "type", "variant", "metric", "unit"]
# Conditions for queries. The functions of the same names are for DataFrames.
CAN_BE_JUDGED = "(status = 'ok' AND better != 'neither' AND median > 0)"
IS_TOGETHER = """contains(axes, '"cards":')"""


def metric_name(row: Any) -> str:
    words = (row.suite, row.test, row.mode, row.type, row.variant, row.metric)
    return " ".join(word for word in words if word not in ("all", ""))


def can_be_judged(summary: pd.DataFrame) -> pd.Series:
    """Whether each row has a figure which can be better or worse."""
    return (summary["status"] == "ok") & (summary["better"] != "neither") & (summary["median"] > 0)


def judged(summary: pd.DataFrame) -> pd.DataFrame:
    is_kept = can_be_judged(summary)
    return summary.copy(deep=False) if is_kept.all() else summary[is_kept]


def direction(rows: pd.DataFrame) -> pd.Series:
    """+1 where higher is better, and else -1."""
    return (rows["better"] == "higher") * 2.0 - 1


def has_axis(rows: pd.DataFrame, name: str) -> pd.Series:
    return axis(rows, name).notna()


def is_together(rows: pd.DataFrame) -> pd.Series:
    """Whether a row is of all of a host's GPUs, though it is stored as the first one's."""
    return has_axis(rows, "cards")


def together_as_host(rows: pd.DataFrame) -> pd.DataFrame:
    """With no device in the rows that are of all of a host's GPUs."""
    return rows.assign(device=rows["device"].astype(str).mask(is_together(rows), ""))
