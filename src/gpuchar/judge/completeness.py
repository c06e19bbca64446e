"""Whether a run is whole: nothing cut from its files, and no cell skipped that its GPU should run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

import pandas as pd

from gpuchar.analysis import metrics
from gpuchar.analysis.run import Run
from gpuchar.analysis.summary import CELL_COLUMNS, IS_VOID, cell_counts
from gpuchar.analysis.tables import listed, numbered, query
from gpuchar.config.registry import shipped
from gpuchar.findings import Finding, finding
from gpuchar.store.manifest import read_manifest
from gpuchar.units import count, first_few

CARD, CELL, POINT = CELL_COLUMNS[:2], CELL_COLUMNS[1:], CELL_COLUMNS[2:]
# The cells that a healthy GPU may skip.
MAY_SKIP = (
    *("transfer/peer/*", "transfer/all_cards/*", "*/pinned_far", "hierarchy/map/*", "integrity/units/*"),
    *("compute/soak/*", "compute/gemm/all/tf32", "compute/gemm/all/bf16", "compute/gemm/all/*8", "compute/tensor/*"),
    *("launch/gated/*", "collective/*", "chip/*"),
)


def _names(rows: pd.DataFrame) -> set[tuple[str, ...]]:
    return set(rows.drop_duplicates().itertuples(index=False, name=None))


def _planned(run: Run, hosts: Sequence[str], cells: pd.DataFrame) -> set[tuple[str, ...]]:
    """A fleet's manifest lists no cells, but hosts with the same plan and the same kinds of GPU have the same ones."""
    whole = {node.name for node in run.manifest.nodes if node.state == "measured" or node.plan}
    manifests = (run.folder.node(host).manifest for host in hosts if host in whole)
    first = next((read_manifest(path).planned() for path in manifests if path.exists()), [])
    return set[tuple[str, ...]](first) or _names(cells.loc[cells["host"].isin(hosts), CELL]) or {("",) * len(CELL)}


def _absent(run: Run, cells: pd.DataFrame) -> set[tuple[str, ...]]:
    """The planned cells that the summary lacks."""
    if not run.manifest.nodes:
        planned = ((run.manifest.device(cell.device).host, *cell) for cell in run.manifest.planned())
        return set[tuple[str, ...]](planned) - _names(cells[CELL_COLUMNS])
    plans, cards, alike = {node.name: node.plan for node in run.manifest.nodes}, defaultdict(list), defaultdict(list)
    for device in run.devices:
        cards[device.host].append((device.name, device.architecture, bool(device.error)))
    for host, kinds in cards.items():
        alike[plans.get(host), *kinds].append(host)
    if not alike:
        return set()
    groups = pd.DataFrame([(n, host) for n, of in enumerate(alike.values()) for host in of], columns=["plan", "host"])
    planned = pd.concat(
        pd.DataFrame(list(_planned(run, hosts, cells)), columns=CELL).assign(plan=n)
        for n, hosts in enumerate(alike.values())
    )
    sql = f"""SELECT {listed(CELL_COLUMNS)} FROM groups JOIN planned USING (plan)
        ANTI JOIN cells USING ({listed(CELL_COLUMNS)})"""
    absent = _names(query(sql, groups=groups, planned=planned, cells=cells))
    # A host that once had a dead GPU may have the host's cells under another, which only its own manifest shows.
    manifests = ((host, run.folder.node(host).manifest) for host in {cell[0] for cell in absent})
    exact = {host: set(read_manifest(path).planned()) for host, path in manifests if path.exists()}
    return {cell for cell in absent if not exact.get(cell[0]) or cell[1:] in exact[cell[0]]}


def _cut_from_summary(run: Run) -> Iterator[str]:
    cells = run.cell_counts if run.manifest.nodes else cell_counts(numbered(run.stored_summary))
    sql = f"SELECT {listed(CELL_COLUMNS)} FROM cells GROUP BY ALL HAVING sum(rows) < max(cell_rows)"
    if lost := sorted(_absent(run, cells) | _names(query(sql, cells=cells))):
        yield f"summary.csv lacks rows of {count(len(lost), 'cell')} ({first_few(['/'.join(cell) for cell in lost])})"
    elif not cells["cell_rows"].all():  # format 1 did not count a cell's rows, but a fleet's nodes have theirs
        for host, rows in cells.groupby("host", observed=True)["rows"].sum().items():
            if (own := run.folder.node(host).summary).exists() and own.read_bytes().rstrip().count(b"\n") > rows:
                yield f"summary.csv has fewer rows of {host} than that node's own summary"
    if strangers := sorted(_names(cells[CARD]) - {(device.host, device.name) for device in run.devices}):
        yield f"summary.csv has {first_few([' '.join(card) for card in strangers])}, which the manifest lacks"
    elif not run.manifest.nodes and (extra := set(cells["suite"]) - {c.suite for c in run.manifest.planned()}):
        yield f"summary.csv has cells of {first_few(sorted(extra))}, which the manifest lacks"


def _damage(run: Run) -> Iterator[str]:
    if run.summary_only:
        yield from _cut_from_summary(run)
    if run.cell_counts["is_void"].any():
        rows = run.query(f"SELECT {listed(metrics.METRIC_COLUMNS)} FROM summary WHERE {IS_VOID} ORDER BY row")
        void = [metrics.metric_name(row) for row in rows.itertuples()]
        yield f"no GPU can have measured {first_few(void)} as stored"
    hosts = {device.host for device in run.devices}
    if lost := [node.name for node in run.manifest.nodes if node.state == "measured" and node.name not in hosts]:
        yield f"the manifest has no GPUs of {first_few(lost)}, which it calls measured"
    if run.manifest.nodes:
        return
    stored = {*run.folder.stored_cells(), *(cell for cell, _, _ in run.folder.shelved("attempts"))}
    if strangers := sorted({cell.device for cell in stored} - {device.name for device in run.devices}):
        yield f"it has cells of {first_few(strangers)}, which the manifest lacks"
    elif stored and not run.manifest.cells:
        yield "the manifest lists no cells"


def _skipped(run: Run) -> Iterator[Finding]:
    """On NVIDIA's GPUs each suite is known to run. On AMD's, some may be skipped whole."""
    cells = run.cell_counts
    points = cells[POINT].drop_duplicates()
    is_due = [
        p[0] in shipped() and not any(fnmatchcase("/".join(p), may) for may in MAY_SKIP) for p in points.to_numpy()
    ]
    due = points.loc[is_due]
    if cells.loc[cells["status"] == "skipped", POINT].drop_duplicates().merge(due).empty:
        return
    gpus = pd.DataFrame([(d.host, d.name, d.backend) for d in run.devices], columns=[*CARD, "backend"])
    sql = f"""
        SELECT host, device, list(suite ORDER BY row) AS suites, list(reason ORDER BY row) AS reasons,
            list(concat_ws('/', {listed(POINT)}) ORDER BY row) AS cells
        FROM (
            FROM cells JOIN gpus USING (host, device) SEMI JOIN due USING ({listed(POINT)})
            WHERE backend IN ('cuda', 'hip')
            WINDOW family AS (PARTITION BY host, device, if(backend = 'cuda', suite, ''))
            QUALIFY avg(if(status = 'skipped', 1, 0)) OVER family > 0.5)
        WHERE status = 'skipped' GROUP BY ALL ORDER BY host, device"""
    for row in query(sql, cells=cells, gpus=gpus, due=due).itertuples():
        cells_of = f"{count(len(row.cells), 'cell')} of {first_few(list(dict.fromkeys(row.suites)))}"
        reasons = list(dict.fromkeys(row.reasons))
        yield finding("skipped_cells", row.host, row.device, cells=row.cells, count=cells_of, reasons=reasons)


def damage_findings(run: Run) -> list[Finding]:
    return [finding("damaged_run", what=what) for what in _damage(run)]


def completeness_findings(run: Run) -> Iterator[Finding]:
    yield from damage_findings(run)
    if not run.devices:
        yield finding("nothing_measured", why="the nodes are missing" if run.manifest.nodes else "it has no devices")
    if not run.manifest.imported_from:
        yield from _skipped(run)
