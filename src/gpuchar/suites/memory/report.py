"""What the memory suite's figures say."""

import json
from collections.abc import Iterator

import pandas as pd

from gpuchar.findings import Finding, finding
from gpuchar.gpu.amd import last_cache_bytes
from gpuchar.stats import MAD_TO_SIGMA, estimate
from gpuchar.suite.results import Headline, Run, where
from gpuchar.suites.memory.settings import IN_ORDER, SCATTERED, WIDTH_BYTES, Memory
from gpuchar.units import count, in_words, parse_size, show, show_interval, show_size

LABELS = {
    "read": "Memory read",
    "write": "Memory write",
    "copy": "Memory copy",
    "rread": "Scattered read",
    "rwrite": "Scattered write",
    "rcopy": "Scattered copy",
}
FINDINGS = ("slow_region", "untested_memory", "small_working_set")
CHUNK_COLUMNS = ["test", "type", "chunk", "start_bytes", "size_bytes", "median", "ci_low", "ci_high", "limit"]
SLOW_DEFICIT, SLOW_DEVIATIONS = 0.02, 6
FEWEST_PEERS = 3
LEAST_TESTED = 0.5  # of the GPU's memory
CACHE_MULTIPLE = 4


def main_rows(run: Run) -> pd.DataFrame:
    """For each test, the rows of one block pool: tuned, or else the fastest."""
    rows = run.measured
    ranked = rows.assign(is_tuned=rows["variant"] == "tuned").sort_values(["is_tuned", "median"])
    return rows[rows["variant"] == rows["test"].map(dict(zip(ranked["test"], ranked["variant"], strict=True)))]


def _met_at_a_low_clock(table: pd.DataFrame, deficit: pd.Series) -> pd.Series:
    """A cell whose figure the clock set does not count against a chunk that the widest type finds even."""
    place, width = [table["test"], table["chunk"]], table["type"].map(WIDTH_BYTES).astype(float)
    is_widest = width == width.groupby(place).transform("max")
    is_even = deficit.where(is_widest).groupby(place).transform("max") < SLOW_DEFICIT / 2
    return table["slowed"].astype(bool) & ~is_widest & is_even


def chunk_table(run: Run) -> pd.DataFrame:
    """Kept with the run, because every plot and sentence about chunks reads these same rows."""
    if "chunk_table" not in vars(run):
        vars(run)["chunk_table"] = _chunk_table(run)
    return vars(run)["chunk_table"]


def _chunk_table(run: Run) -> pd.DataFrame:
    """Each chunk of each `seq` cell, with its deficit against the chunks of its own size, and whether it is slow.

    Slow is more than 2% and six standard deviations below their median, with the whole interval at least 1% below.
    The standard deviation is estimated from the median absolute deviation.
    """
    main = where(main_rows(run), mode="seq")
    pools = dict(zip(main["test"], main["variant"], strict=True))
    # Only the widest accesses, tuned and in order, leave the SMs so much time that a lower clock costs nothing.
    bound_by_sms = main.drop(where(main, test=IN_ORDER, type="int4", variant="tuned").index)
    slowed = set(bound_by_sms.loc[bound_by_sms["flags"].str.contains("throttled"), ["test", "type"]].itertuples(False))
    rows = []
    for cell, record in run.records.items():
        if cell.mode == "seq" and record.status == "ok" and (variant := pools.get(cell.test, "")) in record.samples:
            values: dict[int | None, list[float]] = {}
            for sample in record.samples[variant]:
                values.setdefault(sample.part, []).append(sample.value)
            for chunk, text in enumerate((record.fact("chunks", variant) or record.fact("chunks")).split()):
                e, limit = estimate(values[chunk]), record.limits.get((variant, "bandwidth"))
                place = cell.test, cell.type, chunk, *map(parse_size, text.split(":"))
                rows.append((*place, e.value, e.low, e.high, limit, (cell.test, cell.type) in slowed))
    table = pd.DataFrame(rows, columns=[*CHUNK_COLUMNS, "slowed"]).astype(dict.fromkeys(CHUNK_COLUMNS[5:], float))
    alike = [table["test"], table["type"], table["size_bytes"]]
    typical = table["median"].groupby(alike).transform("median")
    deficit = 1 - table["median"] / typical
    sigma = MAD_TO_SIGMA * deficit.abs().groupby(alike).transform("median")
    by_clock = _met_at_a_low_clock(table, deficit)
    slow = (
        ~by_clock
        & (deficit > SLOW_DEFICIT)
        & (deficit > SLOW_DEVIATIONS * sigma)
        & (table["ci_high"] < typical * (1 - SLOW_DEFICIT / 2))
    )
    return table.assign(
        deficit=deficit,
        by_clock=by_clock,
        slow=slow & (deficit.groupby(alike).transform("size") >= FEWEST_PEERS),
        unit="B/s",
    )


def headlines(run: Run) -> list[Headline]:
    """Each test's fastest type, one chunk at a time where that was measured."""
    lines, main = [], main_rows(run)
    for test, label in LABELS.items():
        rows = where(main, test=test).sort_values("median", ascending=False)
        if len(rows := where(rows, mode="seq") if (rows["mode"] == "seq").any() else rows):
            lines.append(Headline.of(label, next(rows.itertuples()), rows, main=test in IN_ORDER))
    return lines


def describe(run: Run) -> Iterator[str]:
    if lines := [line for line in headlines(run) if line.main]:
        rates = [f"{line.source[1]} {line.text}" + f" ({line.share:.0%})" * (line.limit > 0) for line in lines]
        peak = show(lines[0].limit, "B/s")
        yield f"Sequential bandwidth with the fastest access width: {in_words(rates)}. The theoretical peak is {peak}."
    yield from evenness(run)


def _lowest(chunks: pd.DataFrame) -> str:
    """The lowest point of the plots of these chunks, and why it does not count if it lies far below."""
    row = next(chunks.nlargest(1, "deficit").itertuples())
    text = f"the slowest is {row.deficit:.1%} below the median (chunk {row.chunk}, {row.test}, {row.type})."
    if row.slow or row.deficit <= SLOW_DEFICIT or row.test in SCATTERED:
        return text
    if row.by_clock:
        return f"{text} The GPU lowered its clock in that test, and the same chunk is not slow with wider accesses."
    return f"{text} The results of that test vary too much to call this chunk slow."


def evenness(run: Run) -> Iterator[str]:
    chunks = where(chunk_table(run), test=IN_ORDER)
    if chunks["chunk"].nunique() >= FEWEST_PEERS:
        regions = chunks.drop_duplicates("chunk")
        covered = f"{count(len(regions), 'chunk')} ({show_size(regions['size_bytes'].sum())})"
        slow = chunks.loc[chunks["slow"], "chunk"].nunique()
        outcome = f"{slow} {'is' if slow == 1 else 'are'} slow" if slow else "none counts as slow"
        yield f"Of {covered}, {outcome}. In the sequential tests, {_lowest(chunks)}"


def scattered_evenness(run: Run) -> Iterator[str]:
    chunks = where(chunk_table(run), test=SCATTERED)
    if chunks["chunk"].nunique() >= FEWEST_PEERS:
        yield f"In the scattered tests, which are not used to find slow chunks, {_lowest(chunks)}"


def _slow_regions(run: Run) -> pd.DataFrame:
    """Each slow chunk's worst cell. Scattered tests are left out: their speed follows the size of the pages."""
    chunks = where(chunk_table(run), test=IN_ORDER, slow=True)
    return chunks.sort_values("deficit", ascending=False).drop_duplicates("chunk")


def slow_chunks(run: Run) -> Iterator[pd.DataFrame]:
    yield pd.DataFrame(
        {
            "Slow chunk": row.chunk,
            "Starts at": show_size(row.start_bytes),
            "Slowest in": f"{row.test}, {row.type}",
            "Rate": show(row.median, "B/s"),
            "Below the median": f"{row.deficit:.1%}",
        }
        for row in _slow_regions(run).itertuples()
    )


def _untested(run: Run) -> Iterator[Finding]:
    """Of cells that were asked to cover all the memory. Where the host shares it, they take half on purpose."""
    sizes = []
    for record in run.records.values():
        asked = json.loads(record.fact("settings") or "{}").get("memory", {})
        is_whole = (
            not (asked.get("chunks") or asked.get("max_chunks")) and asked.get("fraction", 0) >= Memory().fraction
        )
        sizes += [int(size) for size in [record.fact("working_set_bytes")] if size and is_whole]
    if sizes and not run.device.shares_host_memory and max(sizes) < LEAST_TESTED * (whole := run.device.memory_bytes):
        yield finding("untested_memory", share=max(sizes) / whole, tested=show_size(max(sizes)), whole=show_size(whole))


def findings(run: Run) -> Iterator[Finding]:
    on_cpu = run.device.backend == "cpu"
    if not (slow := _slow_regions(run)).empty:
        named = [
            f"chunk {r.chunk} at {show_size(r.start_bytes)} ({r.deficit:.1%} in {r.test}, {r.type})"
            for r in slow.itertuples()
        ]
        shown_by = where(chunk_table(run), test=IN_ORDER, slow=True)
        cells = (f"memory/{row.test}/seq/{row.type}" for row in shown_by.itertuples())
        yield finding("slow_region-cpu" if on_cpu else "slow_region", cells=cells, chunks=named)
    yield from _untested(run)
    sizes = [int(size) for record in run.records.values() if (size := record.fact("working_set_bytes"))]
    if not on_cpu:  # a sample's launches return to the same chunk
        sizes = [parse_size(c.split(":")[1]) for record in run.records.values() for c in record.fact("chunks").split()]
    if sizes and min(sizes) < CACHE_MULTIPLE * last_cache_bytes(run.device):
        yield finding("small_working_set", size=show_size(min(sizes)), cache=show_size(last_cache_bytes(run.device)))


def widths_and_modes(run: Run) -> Iterator[str]:
    main = main_rows(run)
    for family, tests in (("sequential", IN_ORDER), ("scattered", SCATTERED)):
        rows = where(main, test=tests, mode="seq")
        if rows.groupby("test").size().max() > 1:
            rows = rows.assign(fastest=rows.groupby("test")["median"].transform("max"))
            row = next(rows.assign(ratio=rows["median"] / rows["fastest"]).nsmallest(1, "ratio").itertuples())
            yield (
                f"Among the {family} tests, the width matters most in {LABELS[row.test].lower()}: in mode seq,"
                f" {row.type} reaches {show(row.median, row.unit)}, which is {row.ratio:.1%} of the fastest type's"
                f" {show(row.fastest, row.unit)}."
            )
    rates = main.set_index(["test", "type", "mode"])["median"].unstack()
    if "seq" in rates and len(others := rates.drop(columns="seq").div(rates["seq"], axis=0).stack().dropna()):
        yield f"Working on all chunks at once gives {others.min():.1%} to {others.max():.1%} of the rate of mode seq."


def all_figures(run: Run) -> Iterator[pd.DataFrame]:
    rows = run.measured
    marks = rows["flags"].map(lambda flags: f" ({flags.replace('_', ' ')})" if flags else "")
    texts = [f"{r.median / 1e9:,.1f} {show_interval(r.median, r.ci_low, r.ci_high)}".strip() for r in rows.itertuples()]
    text = pd.Series(texts, rows.index, dtype=str) + marks
    table = rows.assign(text=text).set_index(["test", "type", "variant", "mode"])["text"]
    table = table.unstack(sort=False).reset_index().rename(columns={"variant": "pool"})
    yield table.rename(columns=lambda name: f"{name} (GB/s)" if name in set(rows["mode"]) else name).rename_axis(
        columns=None
    )
