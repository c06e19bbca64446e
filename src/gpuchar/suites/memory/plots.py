"""The memory suite's figures."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from gpuchar.suite import theme
from gpuchar.suite.results import Run, where
from gpuchar.suites.memory.report import LABELS, chunk_table, main_rows
from gpuchar.suites.memory.settings import IN_ORDER, MODES, POOLS, WIDTH_BYTES
from gpuchar.units import GIB, show_size

TYPES = list(WIDTH_BYTES)
EXTRAS = {"prefetch_bytes": "{} ahead", "shared_bytes": "holding {}", "fetch_bytes": "fetches of {}"}


def address_figure(chunks: pd.DataFrame, test: str) -> Figure:
    chunks, unit = theme.scaled(chunks.assign(address=(chunks["start_bytes"] + chunks["size_bytes"] / 2) / GIB))
    figure, axes = theme.panel(f"{LABELS[test]} by address", "offset in the tested memory (GiB)", f"bandwidth ({unit})")
    theme.curves(axes, chunks, "address", "type", TYPES)
    if test in IN_ORDER:
        theme.draw_limit(axes, chunks["limit"].max())
        if not (slow := chunks[chunks["slow"]]).empty:
            ring = {"s": 70, "facecolors": "none", "edgecolors": theme.ALERT, "linewidths": 1.5, "zorder": 3}
            axes.scatter(slow["address"], slow["median"], label="slow chunk", **ring)  # type: ignore[arg-type]
            for row in slow.nlargest(5, "deficit").drop_duplicates("chunk").itertuples():
                axes.annotate(
                    f"chunk {row.chunk}",
                    (row.address, row.median),
                    (7, -3),
                    textcoords="offset points",
                    color=theme.ALERT,
                )
    else:
        axes.set_ylim(0, 1.08 * chunks["median"].max())
    theme.plain_numbers(axes, "y")
    theme.legend(figure, axes, columns=4)
    return figure


def along_addresses(run: Run) -> Iterator[Figure]:
    for test, chunks in chunk_table(run).groupby("test", sort=False):
        yield address_figure(chunks, test)


def over_chunks(run: Run) -> Iterator[Figure]:
    for test, chunks in chunk_table(run).groupby("test", sort=False):
        figure, axes = theme.panel(f"{LABELS[test]}: spread of chunks", height_in=1.4 + 0.35 * chunks["type"].nunique())
        offsets = dict(list((-100 * chunks["deficit"]).groupby(chunks["type"], sort=False)))
        look = {"widths": 0.6, "showfliers": False, "medianprops": {"color": theme.INK}}
        axes.boxplot(list(offsets.values()), orientation="horizontal", tick_labels=list(offsets), **look)  # type: ignore[arg-type]
        for row, (chunk_type, values) in enumerate(offsets.items(), 1):
            axes.plot(values, [row] * len(values), ".", color=theme.PALETTE[TYPES.index(chunk_type)], alpha=0.6)
        lowest = next(chunks.nlargest(1, "deficit").itertuples())
        axes.set_title(
            f"slowest: {lowest.deficit:.1%} below, chunk {lowest.chunk}", loc="left", size=9, weight="normal"
        )
        axes.invert_yaxis()
        axes.grid(axis="y", visible=False)
        axes.set(xlabel="difference from the median chunk (%)", ylabel="")
        axes.locator_params(axis="x", nbins=6)
        yield figure


def by_type_and_mode(run: Run) -> Iterator[Figure]:
    for test, rows in main_rows(run).groupby("test", sort=False):
        yield theme.bars(LABELS[test], rows, "type", "mode", "bandwidth", MODES)


def _choice(facts: pd.DataFrame) -> str:
    """Of the first mode."""
    chosen = where(facts, mode=facts["mode"].iloc[0]).set_index("name")["text"]
    extras = (words.format(show_size(int(chosen[name]))) for name, words in EXTRAS.items() if name in chosen)
    return ", ".join([" × ".join(chosen.filter(["threads", "unroll"])), *extras])


def by_pool(run: Run) -> Iterator[Figure | str | pd.DataFrame]:
    pools = where(run.measured, variant=POOLS)
    if pools.empty:
        yield "This run has no block pools. They exist only in gpuchar's own GPU kernels."
        return
    if pools["variant"].nunique() == 1:
        yield f"This run used one pool, {pools['variant'].iloc[0]}. To compare more, use preset=full or memory.pools."
    else:
        for (test, mode), rows in pools.groupby(["test", "mode"], sort=False):
            yield theme.bars(f"{LABELS[test]}, {mode}: block pools", rows, "variant", "type", "bandwidth", TYPES)
    facts = where(run.facts, variant="tuned", name=["threads", "unroll", *EXTRAS])
    if not facts.empty:
        yield "Tuning chose these settings, as threads per block × accesses in flight per thread."
        chosen = facts.groupby(["test", "type"], sort=False)[["mode", "name", "text"]].apply(_choice)
        yield chosen.unstack(sort=False).reset_index().rename_axis(columns=None)
