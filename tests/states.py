"""Stored runs of GPUs in a given state."""

import stored_runs
from stored_runs import CARD, READ, store_run

from gpuchar.gpu.models import model_named
from gpuchar.judge.card_state import card_findings

H100 = "NVIDIA H100 80GB HBM3"
NOTHING_TO_REPORT = {"xid": 0, "recovery_action": 0, "lifetime_uncorrected": 0}


def record_of(*arguments, readings=({},), **options):
    """With every reading that a healthy NVIDIA GPU gives."""
    return stored_runs.record_of(*arguments, readings=[NOTHING_TO_REPORT | state for state in readings], **options)


def card(model=H100, number=0, **changes):
    rated = model_named(model)
    values = {
        "name": f"gpu{number}",
        "uuid": f"GPU-{number}",
        "model": model,
        "clock_hz": 1e6 * (rated.boost_clock_mhz or 2000),
        "memory_clock_hz": 2.6e9,
        "power_limit_w": rated.power_w,
        "pcie_generation": rated.pcie_generation,
    }
    return CARD.model_copy(update=values | changes)


def state_of(run):
    """The findings of the last GPU's state."""
    return list(card_findings(run.per_device()[-1]))


def judge(folder, readings, *cards, cell=READ, **config):
    """Of a run of one cell, with the same readings on every GPU."""
    record = record_of(3e12, readings=readings if isinstance(readings, list) else [readings])
    return state_of(store_run(folder, {cell: record}, *(cards or [card()]), **config))


def codes(findings):
    return " ".join(f"{finding.code}:{finding.severity}" for finding in findings)
