"""The graph suite's figures."""

from collections.abc import Iterator
from graphlib import TopologicalSorter

import numpy as np
from matplotlib.figure import Figure

from gpuchar.suite import theme
from gpuchar.suite.results import Run, where
from gpuchar.suites.graph import SHAPES
from gpuchar.suites.graph.report import chain_rows, chains, sequence_rows

NODE_COLOURS = {"copy": "#cfe6f5", "memset": "#fbe8bf", "kernel": "#c6ebdf"}


def drawing(title: str, structure: str) -> Figure:
    """From the structure that the driver reported: "copy memset; 0>1"."""
    node_text, edge_text = structure.split(";")
    nodes, edges = node_text.split(), [tuple(map(int, edge.split(">"))) for edge in edge_text.split()]
    before = {node: [a for a, b in edges if b == node] for node in range(len(nodes))}
    places: dict[int, tuple[float, float]] = {}
    roots = [node for node, parents in before.items() if not parents]
    for node in TopologicalSorter(before).static_order():
        parents = [places[parent] for parent in before[node]]
        row = sum(y for _, y in parents) / len(parents) if parents else (len(roots) - 1) / 2 - roots.index(node)
        places[node] = max((x + 1 for x, _ in parents), default=0), row
    figure, axes = theme.panel(
        f"{title}: {len(nodes)} nodes, {len(edges)} edge{'s' * (len(edges) != 1)}", height_in=1.5
    )
    boxes = {}
    for node, place in places.items():
        box = {"boxstyle": "round,pad=0.4", "facecolor": NODE_COLOURS.get(nodes[node], "white"), "edgecolor": theme.INK}
        boxes[node] = axes.text(*place, nodes[node], ha="center", va="center", bbox=box).get_bbox_patch()
    for a, b in edges:
        arrow = {"arrowstyle": "-|>", "color": theme.INK, "patchA": boxes[a], "patchB": boxes[b]}
        axes.annotate("", places[b], places[a], arrowprops=arrow)
    axes.set(xlim=(-0.5, max(3, *(x for x, _ in places.values())) + 0.5), ylim=(-1, 1))
    axes.set_axis_off()
    return figure


def drawings(run: Run) -> Iterator[Figure]:
    for row in where(run.facts, name="graph", test=list(SHAPES)).itertuples():
        yield drawing(row.test, row.text)


def chain_costs(run: Run) -> Iterator[Figure]:
    rows = where(chain_rows(run), metric=["replay", "streams"])
    if rows.empty:
        return
    each = rows.assign(**{c: rows[c] / rows["length"] * 1e6 for c in ("median", "ci_low", "ci_high")})
    figure, axes = theme.panel("Time per kernel, including the wait", "kernels in the chain", "time (µs)")
    theme.curves(axes, each.assign(line=each["metric"] + ", " + each["level"]), "length", "line")
    axes.set(xscale="log", ylim=(0, None))
    theme.plain_numbers(axes, "x")
    theme.legend(figure, axes, columns=2)
    yield figure

    points = chains(run).replace(np.inf, np.nan)
    if points["break_even"].isna().all():
        return
    figure, axes = theme.panel("Launches until a graph pays off", "kernels in the chain", "launches")
    for marker, (level, line) in zip(theme.MARKERS, points.groupby("level", sort=False), strict=False):
        axes.semilogx(line["length"], line["break_even"], marker=marker, label=level)
    axes.set_ylim(bottom=0)
    theme.plain_numbers(axes, "x", "y")
    theme.legend(figure, axes)
    yield figure


def sequence_costs(run: Run) -> Iterator[Figure]:
    """For the first type and capture mode: the table after them shows how little the others differ."""
    rows = where(sequence_rows(run), metric=["replay", "streams"])
    for size, of_size in rows.groupby("size", sort=False):
        first = of_size.drop_duplicates(["test", "level", "metric"])
        lines = first.assign(line=first["metric"] + ", " + first["level"])
        yield theme.bars(
            f"Graph replay and streams, {size} of {first['element'].iloc[0]}", lines, "test", "line", "time"
        )
