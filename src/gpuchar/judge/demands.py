"""Whether a run is the one that a thresholds file asks for: its GPUs, its suites and its age."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from gpuchar.analysis.run import Run
from gpuchar.analysis.tables import Card
from gpuchar.findings import Finding, finding
from gpuchar.gpu.models import is_partition, model_named
from gpuchar.hosts import host_list
from gpuchar.judge.policy import Requirements, folded
from gpuchar.store.manifest import Device
from gpuchar.units import count, first_few, in_words, show_age

CLOCK_SKEW = timedelta(days=1)
COVERED = 0.8  # of a GPU's SMs and memory: seven MIG instances have 112 of an H100's 132 SMs


class Demand(NamedTuple):
    wanted: str
    found: str
    met: bool
    failed_by: frozenset[Card] = frozenset()
    """The GPUs that miss it. A demand on the whole run names none."""


def _of_cards(wanted: str, found: str, failing: Iterable[Device]) -> Demand:
    cards = frozenset((device.host, device.name) for device in failing)
    return Demand(wanted, found, not cards, cards)


def _origin(run: Run) -> Demand:
    wanted = "GPUs that gpuchar measured itself"
    if tools := run.manifest.imported_from:
        return Demand(wanted, f"the figures were imported from {in_words(tools)}", False)
    if on_cpu := [device for device in run.devices if device.backend == "cpu"]:
        return _of_cards(wanted, f"the run measured the CPU of {host_list(d.host for d in on_cpu)}", on_cpu)
    return Demand(wanted, f"gpuchar measured {count(len(run.devices), 'GPU')}", bool(run.devices))


def _by_card(devices: Iterable[Device]) -> list[list[Device]]:
    """By UUID, so that a GPU cannot count twice. The parts of a split GPU have several UUIDs and one slot."""
    cards: dict[object, dict[str, Device]] = defaultdict(dict)
    for d in devices:
        cards[(d.host, (d.pci_address or "").partition(".")[0]) if is_partition(d) else d.uuid][d.uuid] = d
    return [list(parts.values()) for parts in cards.values()]


def _is_whole(parts: list[Device]) -> bool:
    model = model_named(parts[0].model)
    sms, memory = (sum(getattr(part, name) for part in parts) for name in ("multiprocessors", "memory_bytes"))
    rated_sms, rated_memory = model.multiprocessors or math.inf, 1e9 * (model.memory_gb or math.inf)
    return not is_partition(parts[0]) or min(sms / rated_sms, memory / rated_memory) >= COVERED


def _mere_parts(run: Run, wanted_model: str) -> list[Device]:
    """Partitions that leave some of their GPU out, unless the wanted model is such a partition."""
    asks_for_a_part = re.search(r"mig|\dg\.\d+gb|-\d+[abcq]$", folded(wanted_model))
    return [] if asks_for_a_part else [part for card in _by_card(run.devices) if not _is_whole(card) for part in card]


def _number(run: Run, wanted: int, parts: list[Device]) -> Demand:
    left_out = set(map(id, parts))
    found = len(_by_card(d for d in run.devices if d.backend != "cpu" and not d.error and id(d) not in left_out))
    more = f", and {count(len(parts), 'part')} of a GPU" if parts else ""
    return Demand(
        count(wanted, "GPU"), f"the run has {count(found, 'working GPU')}{more}", found == wanted and not parts
    )


def _model(run: Run, wanted: str, parts: list[Device]) -> Demand:
    others = [device for device in run.devices if folded(wanted) not in folded(device.model)] or parts
    models = [f"{n:,} × {model}" for model, n in Counter(device.model for device in others or run.devices).items()]
    more = ", which is only a part of a GPU" if others and others is parts else ""
    return _of_cards(f"the model {wanted}", f"the run has {first_few(models) or 'no GPU'}{more}", others)


def _suite(run: Run, suite: str) -> Demand:
    """A test that loads all of a host's GPUs counts for each of them."""
    cells = run.cell_counts[(run.cell_counts["suite"] == suite) & (run.cell_counts["status"] == "ok")]
    own = set(map(tuple, cells[["host", "device"]].drop_duplicates().to_numpy()))
    hosts = set(cells.loc[cells["is_together"], "host"])
    lacking = [device for device in run.devices if (device.host, device.name) not in own and device.host not in hosts]
    found = f"it has no figures on {count(len(lacking), 'GPU')} ({host_list(device.host for device in lacking)})"
    return _of_cards(f"the suite {suite}", found if lacking else "every GPU has its figures", lacking)


def _age(run: Run, most: timedelta) -> Demand:
    started = datetime.fromisoformat(run.manifest.created)
    age = datetime.now(UTC) - (started if started.tzinfo else started.replace(tzinfo=UTC))
    when = "which is in the future" if age < -CLOCK_SKEW else f"{show_age(age)} ago"
    found = f"the run started on {started:%Y-%m-%d}, {when}"
    return Demand(f"a run that is at most {show_age(most)} old", found, -CLOCK_SKEW <= age <= most)


def check_demands(run: Run, required: Requirements) -> Iterator[Demand]:
    parts = _mere_parts(run, required.model)
    yield _origin(run)
    if required.cards:
        yield _number(run, required.cards, parts)
    if required.model:
        yield _model(run, required.model, parts)
    yield from (_suite(run, suite) for suite in required.suites)
    if required.max_age:
        yield _age(run, required.max_age)


def demand_findings(demands: Iterable[Demand]) -> Iterator[Finding]:
    """They are findings of the whole run: it is the wrong run, which says nothing against a node."""
    return (finding("contract", demand=demand.wanted, found=demand.found) for demand in demands if not demand.met)
