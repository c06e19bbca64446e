"""What a run's cells recorded: wrong data, failures, the GPU's own state, and each suite's findings."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpuchar.analysis.metrics import is_together
from gpuchar.analysis.run import NOT_MEASURED, Run
from gpuchar.config.registry import part_of
from gpuchar.findings import Finding, finding, has_property
from gpuchar.gpu.faults import is_uncorrectable
from gpuchar.judge.card_state import card_findings, unexpected_cards, wrong_data, wrong_results
from gpuchar.judge.events import is_repaired, standing, with_cards, without_repeats
from gpuchar.judge.plugin_results import host_findings, wrong_results_of
from gpuchar.store.cells import WHOLE_HOST, Cell
from gpuchar.store.findings import read_findings
from gpuchar.store.seal import cut_files
from gpuchar.suite.results import cell_names
from gpuchar.units import count

WILD_INTERVAL = 0.05  # of a GPU's own work; the host's timing is noisy by nature


def _failed_ranks(run: Run, suspect: str) -> Iterator[Finding]:
    """A cell of all GPUs is stored as the first GPU's, but is charged to the GPU whose rank failed."""
    for cell, record in run.whole_host.records.items():
        if suspect in record.fact("suspects").split() and record.fact("failure") != "wrong_data":
            kind = "failed_cell" if suspect == WHOLE_HOST else "failed_cell-rank"
            yield finding(kind, cells=[cell.point], reason=record.reason)


def _has_failed_rank(run: Run) -> bool:
    """Without the raw files, any failed collective counts."""
    if run.summary_only and len(run.manifest.devices) > 1:
        rows = run.whole_host.summary
        return bool(((rows["status"] == "failed") & (rows["suite"] == "collective")).any())
    return any(record.fact("suspects") for record in run.whole_host.records.values())


def _of_host(run: Run) -> Iterator[Finding]:
    yield from wrong_results(run, WHOLE_HOST, "wrong_data-host")
    yield from _failed_ranks(run, WHOLE_HOST)
    if _has_failed_rank(run) and run.measured.empty:
        yield finding("nothing_measured", why="the cells were skipped or failed")
    if over_sockets := [cell.point for cell, record in run.records.items() if record.fact("sockets_despite")]:
        yield finding("socket_fallback", cells=over_sockets, where=over_sockets)


def _import_notes(run: Run) -> Iterator[Finding]:
    cells = defaultdict(list)
    for cell, record in run.records.items():
        for note in record.fact("import_notes").splitlines():
            cells[note].append(cell.point)
    yield from (finding("import_note", what=note, cells=of) for note, of in cells.items())


def _kind_of_failure(run: Run, reason: str, is_shared: bool) -> str:
    was_deleted = not run.summary_only and run.folder.summary.exists()  # and may have been slow
    if run.manifest.imported_from:
        return "failed_cell-imported"
    if reason == NOT_MEASURED and not was_deleted:
        return "failed_cell-unfinished"
    if reason in wrong_results_of(run):
        return "failed_cell-plugin"
    return "failed_cell-shared" if is_shared else "failed_cell"


def _failures(run: Run) -> Iterator[Finding]:
    if run.device.error:  # `dead_card` says why its cells failed
        return
    by_reason = defaultdict(list)
    failed = run.summary[run.summary["status"] == "failed"]
    shared = cell_names(failed[failed["exclusive_use"] == "all cards"]) if len(run.manifest.devices) > 1 else []
    for row in failed.itertuples():
        cell = Cell(row.device, row.suite, row.test, row.mode, row.type)
        record = run.records.get(cell)
        if not record and cell.point in shared and run.folder.findings.exists():
            continue  # findings.csv knows which GPU was at fault
        if not (record and (record.fact("failure") == "wrong_data" or record.fact("suspects"))):
            by_reason[row.reason].append(cell.point)
    for reason, cells in by_reason.items():
        yield finding(_kind_of_failure(run, reason, set(shared).issuperset(cells)), cells=cells, reason=reason)
    yield from _failed_ranks(run, run.device.name)
    recovered = [
        f"{cell.point} ({record.reason})"
        for cell, record in run.earlier_failures
        if record.fact("failure") != "wrong_data"
    ]
    if recovered:
        yield finding("earlier_failure", attempts=recovered)
    shelved = [*run.failed_attempts, *run.superseded]
    if lost := [str(cell) for cell, _, r in shelved if r.fact("failure") == "damaged_file" and not r.fact("original")]:
        yield finding("damaged_run-file", files=lost)
    if run.measured.empty and not (is_together(run.whole_host.measured).any() or _has_failed_rank(run)):
        yield finding("nothing_measured", why="the cells were skipped or failed")


def _uncorrectable(run: Run) -> Iterator[Finding]:
    """An error that ended a cell, or made the GPU unusable. The counters need not show it."""
    errors = [record.reason for _, record in run.every_attempt]
    if run.device.card not in run.repairs:
        errors += [run.device.error or "", *run.summary["reason"]]
    if fatal := list(filter(is_uncorrectable, errors)):
        yield finding("ecc_errors-fatal", error=fatal[0].removeprefix("not tried: ").rstrip("."))


def _unsteady_figures(run: Run) -> Iterator[Finding]:
    if again := [cell.point for cell, record in run.records.items() if record.fact("was_slow")]:
        yield finding("unstable-again", cells=again)
    rows = run.measured
    if not (noisy := rows[rows["flags"].str.contains("noisy")]).empty:
        spread = ((noisy["ci_high"] - noisy["ci_low"]) / 2 / noisy["median"]).fillna(0)
        on_card = ~noisy["paced_by"].isin(["link", "host"])
        explained = noisy["flags"].str.contains("throttled")  # which has a finding of its own
        wild = ((spread > WILD_INTERVAL) & on_card & ~explained).any()
        names = cell_names(noisy.loc[spread.sort_values(ascending=False).index])
        widest = f"the widest interval is ±{spread.max():.1%}" if spread.max() else "too few samples for an interval"
        cells = f"{len(names)} of {count(len(cell_names(rows)), 'cell')}"
        yield finding("unstable-wild" if wild else "unstable", count=cells, cells=names, widest=widest)


def _of_device(run: Run) -> Iterator[Finding]:
    for rule in (wrong_data, _failures, _uncorrectable, _import_notes, _unsteady_figures, card_findings):
        yield from rule(run)
    for name in run.suites:
        if of_suite := getattr(part_of(name, "report"), "findings", None):
            yield from of_suite(run.of_suite(name))


def _derived(run: Run) -> list[Finding]:
    found = [
        replace(f, host=one.device.host, device=one.device.name) for one in run.per_device() for f in _of_device(one)
    ]
    found += [replace(f, host=run.manifest.host["name"]) for f in _of_host(run)]
    return [with_cards(f, run.devices) for f in (*found, *unexpected_cards(run), *host_findings(run))]


def lost_rows(run: Run) -> list[Finding]:
    """findings.csv matters only where the raw files are not read."""
    host, folder = "" if run.manifest.nodes else run.manifest.host["name"], run.folder
    paths = [folder.events, folder.earlier, *([folder.findings] if run.summary_only else [])]
    return [finding("damaged_run-rows", host, file=name) for name in cut_files(run.manifest, *paths)]


def _in_file(path: Path) -> list[Finding]:
    """An undated finding that is worked out anew was stored by an older format."""
    return [replace(f, waived=False) for f in read_findings(path) if f.at or not has_property(f, "from_summary")]


def _stored(run: Run) -> list[Finding]:
    found = (
        (with_cards(f, run.manifest.devices) for f in _in_file(path)) if (path := run.folder.findings).exists() else ()
    )
    return [f for f in found if not ((f.ends == "repair" or f.at) and is_repaired(f, run))]


def own_findings(run: Run) -> list[Finding]:
    """Of one host's own cells. Without the raw files findings.csv stands in, and its events count in any case."""
    found, folder = _derived(run), run.folder
    if run.repairs:
        events = (f for f in _derived(replace(run, since_repairs=True)) if f.ends == "repair")
        found = [*(f for f in found if f.ends != "repair"), *events]
    if run.summary_only and folder.findings.exists():
        found = [f for f in found if f.code != "unknown_state"]
    lasting = ("never",) if run.repairs else ("repair", "never")  # a repair has put the others into events.csv
    kept = [f for f in _stored(run) if run.summary_only or f.ends in lasting]
    if run.summary_only:  # the raw files told more than the summary does
        exact = {f.device for f in kept if f.code == "failed_cell" and f.cells}
        found = [f for f in found if f.kind != "failed_cell-unfinished" or f.device not in exact]
    known = {(f.code, f.severity, f.device) for f in found}
    return [*found, *(f for f in kept if (f.code, f.severity, f.device) not in known), *lost_rows(run)]


def _from_before(run: Run) -> Iterator[Finding]:
    yield from (f for f in standing(run.whole_host.of_suite(None)) if run.only_device in (None, f.device or None))
    if run.folder.earlier.exists():
        for (host, name), rows in run.earlier_rows.groupby(["host", "device"]):
            whole = rows[~rows["suite"].isin(run.measured["suite"])]
            suites = {"suites": list(whole["suite"].unique()), "suites_day": min(whole["measured"], default="")[:10]}
            yield finding("earlier_cells", host, name, "", cell_names(rows), day=rows["measured"].min()[:10], **suites)


def stored_findings(run: Run) -> list[Finding]:
    """What `recorded_findings` gave when the host's run was aggregated, and what has happened since. It is quick."""
    return without_repeats([*_stored(run), *lost_rows(run), *_from_before(run)])


def recorded_findings(run: Run) -> list[Finding]:
    """All that does not come from the summary. A fleet's file has its hosts' findings, unless it has lost rows."""
    if not run.manifest.nodes:
        return without_repeats([*own_findings(run), *_from_before(run)])
    found, cut = _in_file(run.folder.findings), lost_rows(run)
    if cut or not run.manifest.stored_rows:
        nodes = (run.folder.node(node.name).findings for node in run.manifest.nodes if node.state != "missing")
        worded = {(f.host, f.device, f.code, f.severity) for f in found}
        others = (f for path in nodes if path.exists() for f in _in_file(path))
        found += [f for f in others if (f.host, f.device, f.code, f.severity) not in worded]
    return [*found, *cut]
