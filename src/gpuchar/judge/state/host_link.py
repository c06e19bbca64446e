"""The link to the host: PCIe, or C2C."""

import math
from collections.abc import Iterator

from gpuchar.findings import Finding, finding
from gpuchar.gpu.host_link import LANE_GT_S, bridges, has_c2c, own_link, pcie_bandwidth, real_path
from gpuchar.gpu.models import model_named
from gpuchar.judge.state.history import History, Observed, growth, most, series, siblings, sittings
from gpuchar.store.cells import Record
from gpuchar.store.manifest import Device, PcieLink
from gpuchar.units import count, first_few, show

FORMS = {"generation": "generation {}", "width": "x{}"}
REPLAYS_A_MINUTE = 0.06  # for each lane and GT/s: what DCGM allows
FEWEST_REPLAYS = 8  # a minute: PCIe 3 x16's allowance, which also serves a link that is slower or unknown


def _loads_a_link(record: Record) -> bool:
    return any(figure.paced_by == "link" for figure in record.figures.values())


def _shortfalls(
    link: PcieLink, parts: list[tuple[str, History]], suffix: str = ""
) -> Iterator[tuple[str, list[str], str]]:
    """Where a link's best reading is under what it supports: the quantity, the names of those parts, the evidence."""
    ends = "its two ends" if suffix else "GPU and slot"
    for name, form in FORMS.items():
        possible = getattr(link, name)
        best = {point: most(part, f"pcie_{name}{suffix}") or possible for point, part in parts}
        if poor := [point for point, seen in best.items() if seen < possible]:
            ran, could = form.format(min(best.values())), form.format(possible)
            yield name, poor, f"ran at {ran}, and {ends} support {could}."


def _slowed_links(device: Device, own: PcieLink, history: History) -> Iterator[Finding]:
    """An idle link saves power by slowing down, so each cell that loads it counts with its best reading."""
    if loaded := [(cell.point, [(cell, record)]) for cell, record in history if _loads_a_link(record)]:
        for suffix, link in {"": own, **bridges(device)}.items():
            which = f"the link of the PCIe bridge {link.address}" if suffix else "the PCIe link"
            for _, cells, evidence in _shortfalls(link, loaded, suffix):
                yield finding(
                    "pcie_link", cells=cells, link=f"Under load in {first_few(cells)}, {which}", evidence=evidence
                )
    else:
        for name, _, evidence in _shortfalls(own, [("", history)]):
            yield finding("pcie_link" if name == "width" else "pcie_link-idle", link="The PCIe link", evidence=evidence)


def _built_slower(run: Observed, own: PcieLink) -> Iterator[Finding]:
    """A slot or a bridge that supports less than the GPU. Servers give all GPUs of a model the same number of lanes."""
    device, model = run.device, model_named(run.device.model)
    if 0 < own.generation < (generation := max(model.pcie_generation or 0, device.pcie_generation or 0)):
        yield finding("pcie_link-slot", slot=f"generation {own.generation}", card=f"generation {generation}")
    if 0 < own.width < (width := max(model.pcie_width or 0, device.pcie_width or 0)):
        if (theirs := max((most(cells, "pcie_width") for cells in siblings(run)), default=0)) > own.width:
            evidence = f"runs at x{own.width}, and another GPU of this model in the host runs at x{theirs}."
            yield finding("pcie_link", link="The PCIe link", evidence=evidence)
        else:
            is_known = real_path(device) or own.width == device.pcie_width
            yield finding("pcie_link-slot" if is_known else "pcie_link-hidden", slot=f"x{own.width}", card=f"x{width}")
    if (slowest := min((own, *bridges(device).values()), key=pcie_bandwidth)) is not own:
        yield finding("pcie_link-bridge", bridge=slowest.address, generation=slowest.generation, width=slowest.width)


def _pcie_replays(own: PcieLink, history: History) -> Iterator[Finding]:
    lanes_gt_s = LANE_GT_S.get(own.generation, 0) * own.width
    allowed = max(FEWEST_REPLAYS, math.ceil(REPLAYS_A_MINUTE * lanes_gt_s))
    parts = [(growth(part, "pcie_replays"), max(seconds, 60)) for part, seconds in sittings(history)]
    replays, seconds = max(parts, key=lambda part: part[0] / part[1], default=(0, 60))
    if replays:
        kind = "pcie_replays" if replays > allowed * seconds / 60 else "pcie_replays-few"
        yield finding(kind, count=count(replays, "packet"), time=show(seconds, "s"), allowed=allowed)


def _c2c(history: History) -> Iterator[Finding]:
    links = most(history, "c2c_links")
    if (up := int(min(series(history, "c2c_links_up"), default=links))) < links:
        yield finding("c2c_link", up=up, links=links)
    if errors := growth(history, "c2c_errors"):  # NVIDIA publishes no normal rate
        yield finding("c2c_link-errors", count=count(errors, "new error"))


def host_link(run: Observed, history: History) -> Iterator[Finding]:
    own = own_link(run.device, most(history, "pcie_width"))
    if has_c2c(run.device):
        yield from _c2c(history)
    else:
        yield from _slowed_links(run.device, own, history)
        yield from _built_slower(run, own)
    yield from _pcie_replays(own, history)
