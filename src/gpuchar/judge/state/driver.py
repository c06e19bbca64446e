"""What the driver says of a GPU in so many words: that it is unusable, needs a reset, or has raised an Xid."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gpuchar.findings import Finding, finding
from gpuchar.judge.state.history import History, Observed, series

RECOVERY_ACTIONS = {  # nvmlDeviceGpuRecoveryAction_t
    1: ("needs_reset", "a reset of the GPU"),
    2: ("needs_reset", "a reboot"),
    3: ("needs_reset-drain", "a stop of all traffic between peers"),
    4: ("needs_reset", "a stop of all work, and then a reset of the GPU"),
    5: ("needs_reset-drain", "a recovery of the IMEX domain"),
    6: ("needs_reset", "a reset of the GPU's bus"),
    7: ("needs_reset", "a reboot of the whole system"),
}
# From NVIDIA's catalogue of Xids, as copied in gpud's catalog_generated.go. For these it asks for a reset, a reboot or
# a repair.
HARDWARE_XIDS = {
    46: "the GPU stopped processing",
    48: "a double-bit ECC error",
    54: "auxiliary power is not connected",
    **dict.fromkeys((62, 169), "an internal microcontroller halted"),
    64: "a row could not be remapped",
    74: "an NVLink error",
    79: "the GPU fell off the bus",
    95: "an uncontained memory error",
    109: "a context switch timed out",
    110: "a security fault",
    119: "a call to the GSP timed out",
    120: "an error in the GSP",
    136: "link training failed",
    140: "an unrecovered ECC error",
    142: "an error in a video encoder",
    143: "the GPU failed to initialise",
    151: "a key rotation failed",
    155: "an NVLink error",
    156: "a resource was retired",
    158: "a fatal timeout",
    167: "a fatal PCIe timeout",
    168: "errors in protected memory",
    171: "an uncorrected error in DRAM",
    172: "an uncorrected error in SRAM",
}
NVLINK_XIDS = range(144, 151)  # each is fatal or not, and only its line in the kernel's log says which
# For these it asks for nothing, or only to start the program again. Damage that needs more has a finding of its own.
SURVIVED_XIDS = {
    63: "a row was remapped or a page retired",
    92: "a high rate of single-bit errors",
    94: "a contained memory error",
    121: "a corrected C2C error",
    **dict.fromkeys(NVLINK_XIDS, "an NVLink error"),
    157: "a resource could not be retired",
    160: "a memory channel was retired",
    161: "a memory channel could not be retired",
}
XID_MEANINGS = HARDWARE_XIDS | SURVIVED_XIDS


def xid_finding(xid: int, during: str | Sequence[str], is_fatal: bool | None = None) -> Finding:
    """`during` has its cells, or says when it came. `is_fatal` is what the driver's message says, if that is known."""
    if xid in HARDWARE_XIDS or (is_fatal and xid in SURVIVED_XIDS):
        kind = "xid"
    elif xid in NVLINK_XIDS and is_fatal is None:
        kind = "xid-unsure"
    else:
        kind = "xid-survived" if xid in SURVIVED_XIDS else "xid-other"
    cells = () if isinstance(during, str) else during
    return finding(kind, cells=cells, xid=xid, meaning=XID_MEANINGS.get(xid), during=during)


def _xids(run: Observed) -> Iterator[Finding]:
    """Also from other GPUs' cells that used this one. The reading 0 only says that somebody listened."""
    name, cells = run.device.name, defaultdict(list)
    for cell, record in run.whole_host.every_attempt:
        for reading in record.readings if cell.device == name else record.other_readings.get(name, ()):
            if reading.name == "xid" and reading.value:
                cells[int(reading.value)].append(cell.point)
    for xid, points in cells.items():
        yield xid_finding(xid, list(dict.fromkeys(points)))


def driver_reports(run: Observed, history: History) -> Iterator[Finding]:
    if run.device.error:
        yield finding("dead_card", error=run.device.error.rstrip("."))
    if run.device.inforom_corrupt:
        yield finding("inforom")
    for action in dict.fromkeys(map(int, filter(None, series(history, "recovery_action")))):
        kind, words = RECOVERY_ACTIONS.get(action, ("needs_reset", f"its recovery action {action}"))
        yield finding(kind, action=words)
    yield from _xids(run)
