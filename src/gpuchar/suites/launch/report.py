"""What the launch suite's figures say."""

from collections.abc import Iterator

import pandas as pd

from gpuchar.suite.results import Headline, Run, best, where, with_axes
from gpuchar.units import in_words, show

TITLES = {"batch": "In a batch", "sync": "With a wait after each", "gated": "On the GPU alone"}
TIMERS = {"host": "the host", "events": "events"}
CALLERS = ("from compiled code", "through CuPy")
NATIVE, CUPY = ("batch", "native 0B", "latency"), ("batch", "cupy 0B", "latency")
WAITED = ("sync", "native 0B", "latency")
HEADLINES = {"Launch in a batch": NATIVE, "Launch and wait": WAITED, "Launch through CuPy": CUPY}


def rows_of(run: Run, **wanted: object) -> pd.DataFrame:
    return with_axes(where(run.measured, **wanted), "level", "argument")


def _alike(run: Run, *wanted: tuple[str, str, str]) -> tuple[list[float], str] | None:
    """The medians of these tests, variants and metrics by one timer, and words that name it. The timers measure
    different things, so a sentence never mixes them."""
    medians = run.measured.set_index(["mode", "test", "variant", "metric"])["median"].to_dict()
    for timer, words in TIMERS.items():
        if all((timer, *key) in medians for key in wanted):
            return [medians[timer, *key] for key in wanted], f"timed by {words}"
    return None


def headlines(run: Run) -> list[Headline]:
    """Only by the host's clock, so that a label means the same in every run."""
    return [
        line
        for label, (test, variant, metric) in HEADLINES.items()
        for line in best(label, run, test=test, variant=variant, metric=metric, mode="host")
    ]


def describe(run: Run) -> Iterator[str]:
    if found := _alike(run, NATIVE, CUPY) or _alike(run, NATIVE):
        times, timer = found
        parts = [f"{show(time, 's')} {caller}" for time, caller in zip(times, CALLERS, strict=False)]
        yield f"In a batch, a kernel launch takes {in_words(parts)} ({timer})."


def on_the_device(run: Run) -> Iterator[str]:
    for line in best("", run, test="gated", variant="device 0B", metric="latency"):
        yield f"When the launches are already queued, the GPU itself needs {line.text} for each."


def what_they_add(run: Run) -> Iterator[str]:
    for level in dict.fromkeys(rows_of(run, test=["batch", "sync"])["level"]):
        changes = {"an argument of 4,080 bytes": ("batch", "4080B"), "waiting after each launch": ("sync", "0B")}
        for what, (test, argument) in changes.items():
            if found := _alike(run, ("batch", f"{level} 0B", "latency"), (test, f"{level} {argument}", "latency")):
                (before, after), timer = found
                yield f"With {level}, {what} changes the time from {show(before, 's')} to {show(after, 's')} ({timer})."


def levels_table(run: Run) -> Iterator[pd.DataFrame]:
    rows = rows_of(run, test=["batch", "sync"], metric="latency")
    times = rows.set_index(["test", "mode", "argument", "level"])["median"].unstack(sort=False)
    if {"native", "cupy"} <= set(times):
        times["CuPy adds"] = times["cupy"] - times["native"]
    table = times.map(lambda seconds: show(seconds, "s"), na_action="ignore").reset_index().rename_axis(columns=None)
    yield table.rename(columns={"mode": "timer"})


def tail(run: Run) -> Iterator[str | pd.DataFrame]:
    if found := _alike(run, WAITED, (*WAITED[:2], "latency_p99.9")):
        (median, far), timer = found
        yield (
            f"From compiled code with no argument, one launch in a thousand takes more than {show(far, 's')}. That is"
            f" {far / median:.1f} times the median of {show(median, 's')} ({timer})."
        )
    names = {"latency": "median", "latency_p99": "p99", "latency_p99.9": "p99.9"}
    rows = rows_of(run, test="sync").replace({"metric": names})
    if not rows.empty:
        times = rows.set_index(["mode", "level", "argument", "n", "metric"])["median"].unstack(sort=False)
        table = times.map(lambda seconds: show(seconds, "s")).reset_index().rename_axis(columns=None)
        yield table.rename(columns={"mode": "timer", "n": "launches"})
