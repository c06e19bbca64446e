"""What the graph suite's figures say."""

import math
from collections.abc import Iterator

import pandas as pd

from gpuchar.suite.results import Headline, Run, where, with_axes
from gpuchar.suites.graph import SHAPES
from gpuchar.units import count, exact_size, show

STEPS = ["capture", "instantiate", "first_launch", "replay", "streams"]
UNCLEAR = "no clear pay-off"
LEAST_DIFFERENCE = 0.05  # between replay and streams; the same work with another element type differs by as much


def break_even(times: pd.Series) -> float:
    """The launches after which a graph, its set-up included, has taken no longer than plain streams."""
    saved = times["streams"] - times["replay"]
    set_up = times["capture"] + times["instantiate"] + times["first_launch"] - times["replay"]
    return max(1, math.ceil(set_up / saved)) if saved > 0 else math.inf


def chain_rows(run: Run) -> pd.DataFrame:
    return with_axes(where(run.measured, test="chain", metric=STEPS), "level", "length")


def sequence_rows(run: Run) -> pd.DataFrame:
    rows = with_axes(
        where(run.measured, test=list(SHAPES), metric=STEPS), "level", "element", "size_bytes", "capture_mode"
    )
    return rows.assign(size=rows["size_bytes"].map(exact_size))


def _steps(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """For each value of the keys, its first variant with a column for each step. `break_even` is NaN where the
    difference between replay and streams may be noise: it is small, the two intervals overlap or are unknown, or
    another variant has it the other way round."""
    if rows.empty:
        return pd.DataFrame(columns=[*keys, *STEPS, "break_even"])
    wide = rows.pivot(index=[*keys, "variant"], columns="metric", values=["median", "ci_low", "ci_high"])
    wide = wide.reindex(pd.MultiIndex.from_frame(rows[[*keys, "variant"]].drop_duplicates()))
    times, low, high = wide["median"][STEPS], wide["ci_low"], wide["ci_high"]
    saved = 1 - times["replay"] / times["streams"]
    is_clear = (
        (saved.abs() >= LEAST_DIFFERENCE)
        & ((high["replay"] < low["streams"]) | (high["streams"] < low["replay"]))
        & ((saved > 0).groupby(keys).transform("nunique") == 1)
    )
    table = times.assign(break_even=times.apply(break_even, axis=1).where(is_clear)).reset_index()
    return table.drop_duplicates(keys).drop(columns="variant").rename_axis(columns=None)


def chains(run: Run) -> pd.DataFrame:
    return _steps(chain_rows(run), ["level", "length"])


def _longest(run: Run, level: str) -> pd.Series | None:
    rows = where(chains(run), level=level).sort_values("length")
    return None if rows.empty else rows.iloc[-1]


def headlines(run: Run) -> list[Headline]:
    """A row of the summary, divided by the length of its chain."""
    rows = where(chain_rows(run), level="native", metric="replay").sort_values("length").tail(1)
    each = rows.assign(**{name: rows[name] / rows["length"] for name in ("median", "ci_low", "ci_high")})
    return [Headline.of("Graph replay, per kernel", row) for row in each.itertuples()]


def _launches(number: float) -> str:
    return UNCLEAR if math.isnan(number) else "never" if math.isinf(number) else f"{number:,.0f}"


def _pay_off(run: Run, level: str, caller: str) -> Iterator[str]:
    if (row := _longest(run, level)) is not None:
        length, launches = int(row["length"]), _launches(row["break_even"])
        endings = {UNCLEAR: f"The difference may be noise, so there is {UNCLEAR}.", "never": "It never pays off."}
        yield (
            f"{caller}, a graph of {count(length, 'kernel')} takes {show(row['replay'] / length, 's')} per kernel, and"
            f" a stream takes {show(row['streams'] / length, 's')}. "
        ) + endings.get(launches, f"The graph pays off from launch {launches}.")


def describe(run: Run) -> Iterator[str]:
    yield from _pay_off(run, "native", "From compiled code")


def through_cupy(run: Run) -> Iterator[str]:
    yield from _pay_off(run, "cupy", "Through CuPy")


def _shown(times: pd.DataFrame) -> pd.DataFrame:
    launches = times["break_even"].map(_launches)
    table = times.assign(**{step: times[step].map(lambda s: show(s, "s")) for step in STEPS}, break_even=launches)
    return table.rename(columns=lambda name: "pays off from launch" if name == "break_even" else name.replace("_", " "))


def chain_table(run: Run) -> Iterator[pd.DataFrame]:
    yield _shown(chains(run))


def sequence_table(run: Run) -> Iterator[pd.DataFrame]:
    yield _shown(_steps(sequence_rows(run), ["test", "size", "level"]))


def modes_and_types(run: Run) -> Iterator[pd.DataFrame]:
    rows = sequence_rows(run)
    if not rows.empty:
        relative = rows["median"] / rows.groupby(["test", "level", "size", "metric"])["median"].transform("median")
        tables = [
            relative.groupby([rows[key], rows["metric"]]).median().unstack() for key in ("capture_mode", "element")
        ]
        table = pd.concat(tables)[STEPS].map(lambda ratio: f"{ratio - 1:+.1%}")
        table.columns = [step.replace("_", " ") for step in STEPS]
        yield table.rename_axis(index="mode or type").reset_index()
