"""The compute suite's figures."""

from collections.abc import Iterator
from itertools import cycle, product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gpuchar.machine import Machine
from gpuchar.store.cells import Record, Sample
from gpuchar.suite import theme
from gpuchar.suite.results import Run, where
from gpuchar.suites.compute.report import NAMES, ridge, roofline_rows, tensor_types
from gpuchar.units import display_unit

VARIANTS = ("measured", "sustained", "burst", "library")
KINDS = {"FLOP/s": "floating point", "OP/s": "integers"}
BEST = "best shape "
WRITTEN_SHARE = 0.5  # the roofline's kernel writes as much as it reads


def peaks(run: Run) -> Iterator[Figure]:
    """Integers have their own unit, and so their own plots. The best shapes come last."""
    rates = where(run.measured, metric="rate")
    rates = rates.assign(line=rates["variant"].replace("peak", "measured").str.removeprefix(BEST))
    rates = rates.assign(is_best=rates["variant"].str.startswith(BEST))
    for is_best, (unit, kind), (test, title) in product((False, True), KINDS.items(), NAMES.items()):
        if len(rows := where(rates, test=test, unit=unit, is_best=is_best)):
            yield theme.bars(f"{title}{', best shape' * is_best}: {kind}", rows, "type", "line", "rate", VARIANTS)


def roofline(run: Run) -> Iterator[Figure]:
    if (rows := roofline_rows(run)).empty:
        return
    scale = display_unit("FLOP/s", rows["median"].median())[1]
    rows, unit = theme.scaled(rows)
    figure, axes = theme.panel("Roofline", "operations per byte", f"rate ({unit})")
    theme.curves(axes, rows, "intensity", "type")
    roofs = [(number, "fma") for number in rows["type"].unique()] + [(number, "tensor") for number in tensor_types(run)]
    last = max(rows["intensity"].max(), *(4 * ridge(run, *roof) for roof in roofs))
    for colour, (number, test) in zip(cycle(theme.PALETTE), roofs):
        corners = sorted([rows["intensity"].min(), ridge(run, number, test), last])
        rates = [run.machine.roof(corner, number, test, WRITTEN_SHARE) / scale for corner in corners]
        label = f"{number} {'tensor' if test == 'tensor' else 'bound'}"
        axes.plot(corners, rates, color=colour, linestyle="--", linewidth=1, zorder=1, label=label)
    stated, intensity = Machine.theoretical(run.device), np.geomspace(rows["intensity"].min(), last, 100)
    for number in (
        number for number in rows["type"].unique() if stated.rate(number, "fma") and run.device.peak_bandwidth
    ):
        rates = [stated.roof(each, number, "fma") / scale for each in intensity]
        axes.plot(intensity, rates, color=theme.INK, linestyle=":", linewidth=0.8, zorder=1, label=theme.PEAK)
    axes.set(xscale="log", yscale="log")
    theme.plain_numbers(axes, "x", "y")
    theme.legend(figure, axes)
    yield figure


overview = roofline


def soak(run: Run) -> Iterator[Figure]:
    """Of a soak that failed, what it recorded until then."""
    record = next((record for cell, record in run.records.items() if cell.test == "soak"), Record())
    cards = record.fact("cards").split()
    table = pd.DataFrame([sample for _, _, sample in record.numbered_samples()], columns=Sample._fields)
    for name, samples in table.astype({"part": "Int64"}).groupby("metric", sort=False):
        metric = name.replace("_", " ")
        unit, scale = display_unit(samples["unit"].iloc[0], samples["value"].median())
        figure, axes = theme.panel(f"Soak: {metric}", "time under load (s)", f"{metric} ({unit})", height_in=3.1)
        for part, line in samples.groupby(samples["part"].fillna(-1)):
            label, colour = (cards[part], f"C{part}") if part >= 0 else ("all GPUs, with checks", theme.INK)
            axes.plot(line["elapsed_s"], line["value"] / scale, ".-", color=colour, ms=3, linewidth=1, label=label)
        if metric.endswith("power"):
            theme.draw_limit(axes, run.device.power_limit_w or np.nan, "power limit")
        if record.status == "failed":
            axes.axvline(table["elapsed_s"].max(), color=theme.ALERT, linewidth=1, label="failed after this")
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        theme.legend(figure, axes, columns=4)
        yield figure
