"""The one verdict on a run, which the terminal, `check`, the pages and a published copy all show."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

import pandas as pd

from gpuchar.analysis.run import Run
from gpuchar.analysis.summary import CELL_COLUMNS, read_compact_summary
from gpuchar.findings import Finding, ranked
from gpuchar.judge.causes import DECLARED, declared_costs, with_causes
from gpuchar.judge.completeness import completeness_findings
from gpuchar.judge.coverage import Card, Coverage, coverage, coverage_findings
from gpuchar.judge.demands import Demand, check_demands, demand_findings
from gpuchar.judge.events import without_repeats
from gpuchar.judge.fleet_rules import fleet_findings
from gpuchar.judge.network.findings import imported_pairs, network_findings
from gpuchar.judge.plugin_results import between_hosts
from gpuchar.judge.policy import Policy
from gpuchar.judge.rating import above_limits, below_rating
from gpuchar.judge.rules import recorded_findings
from gpuchar.judge.speed.bounds import bounds_of, sure
from gpuchar.judge.speed.findings import narrow_links, slow_findings
from gpuchar.judge.thresholds import apply_thresholds, threshold_findings
from gpuchar.units import in_words


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    """Gravest first."""
    bounds: pd.DataFrame
    """Each key figure against each of its references, from `bounds_of`."""
    coverage: dict[Card, Coverage]
    missed: pd.DataFrame
    """Those of `bounds` that fail, each with its `cause`, and charged to the GPU at fault."""
    policy: Policy = field(default_factory=Policy)
    clauses: pd.DataFrame = field(default_factory=pd.DataFrame)
    """Each threshold on each GPU, from `thresholds.apply_thresholds`."""
    demands: Sequence[Demand] = ()
    statuses: Mapping[str, int] = field(default_factory=dict)
    """How many cells have each status, the most frequent first."""

    @cached_property
    def by_place(self) -> dict[Card, list[Finding]]:
        """By host and device. Every device has an entry; a host's own findings have the device ""."""
        places = defaultdict(list, {card: list[Finding]() for card in self.coverage})
        for found in self.findings:
            places[found.host, found.device].append(found)
        return dict(places)

    def of(self, host: str, device: str) -> list[Finding]:
        """A GPU's own findings, and those of its host and of the whole run."""
        return [f for f in self.findings if f.host in ("", host) and f.device in ("", device)]


def speed_bounds(run: Run, baseline: pd.DataFrame | None = None) -> pd.DataFrame:
    """A baseline that is given counts beside the run's own."""
    own = read_compact_summary(run.folder.baseline) if run.folder.baseline.exists() else None
    return bounds_of(run.accumulated, [good for good in (own, baseline) if good is not None])


def _stale_suites(recorded: Sequence[Finding], policy: Policy, bounded: set[str]) -> list[Demand]:
    """A suite that only an earlier run has measured must be young enough too, if the policy asks for it."""
    if not (policy.require and policy.require.max_age):
        return []
    first_day, wanted = (
        (datetime.now(UTC) - policy.require.max_age).date().isoformat(),
        {*policy.require.suites, *bounded},
    )
    earlier = (f for f in recorded if f.kind == "earlier_cells" and f.evidence.get("suites_day", "") < first_day)
    stale = {
        (f.host, f.device): suites for f in earlier if (suites := wanted.intersection(f.evidence.get("suites", ())))
    }
    found = f"those of {in_words(sorted(set[str]().union(*stale.values())))} are from an earlier run"
    return [Demand(f"figures from {first_day} or later", found, False, frozenset(stale))] if stale else []


def judge(
    run: Run,
    policy: Policy | None = None,
    baseline: pd.DataFrame | None = None,
    waivers: Collection[str] = (),
    from_fleet: Sequence[Finding] = (),
) -> Verdict:
    """Every reference that exists is applied. `from_fleet` is what its fleet found about a node."""
    policy, recorded, bounds = policy or Policy(), recorded_findings(run), speed_bounds(run, baseline)
    clauses, site_cells = apply_thresholds(run.accumulated, policy)
    demands = list(check_demands(run.accumulated, policy.require)) if policy.require else []
    demands += _stale_suites(recorded, policy, {*site_cells["suite"].unique()})
    is_diagnosed = bounds["device"].isin(imported_pairs(run)) & (bounds["against"] == "peers")
    missed = with_causes(bounds[(bounds["speed"] < 1) & ~is_diagnosed], run, recorded)
    by_key = sure(bounds)[[*CELL_COLUMNS, "subject", "against"]].rename(columns={"against": "yardstick"})
    by_site = site_cells.assign(yardstick="thresholds", subject="the figures with thresholds")
    covered = coverage(run.accumulated, [by_key, by_site], missed)
    found = [
        *recorded,
        *completeness_findings(run),
        *above_limits(run.accumulated),
        *below_rating(run),
        *slow_findings(missed[missed["cause"] != DECLARED]),
        *declared_costs(missed),
        *narrow_links(bounds),
        *demand_findings(demands),
        *threshold_findings(run, policy, clauses),
        *(fleet_findings(run.manifest, bounds) if run.manifest.nodes else ()),
        *(network_findings(run) if run.manifest.nodes or run.manifest.imported_from else ()),
        *between_hosts(run, recorded),
        *coverage_findings(run, covered),
    ]
    known = {(f.code, f.device, f.cause) for f in found}
    found += [f for f in from_fleet if (f.code, f.device, f.cause) not in known]
    cards = {(device.host, device.name): (device.card,) for device in run.devices}
    found = [f if f.cards else replace(f, cards=cards.get((f.host, f.device), ())) for f in without_repeats(found)]
    found = ranked(found, {*run.manifest.waivers, *waivers, *(policy.waive or ())})
    statuses = {status: int(n) for status, n in run.cell_counts["status"].value_counts().items() if n}
    return Verdict(found, bounds, covered, missed, policy, clauses, demands, statuses)
