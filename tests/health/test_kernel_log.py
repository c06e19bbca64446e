"""Which Xids of the kernel's log count. The messages have the forms that users' reports of real faults show."""

import gzip

import pytest

from gpuchar import GpucharError
from gpuchar.health import kernel_log

UPTIME_S, DAY_S = 200_000, 86_400
XID = "NVRM: Xid (PCI:0000:3B:00): {}, pid=12, name=python, Ch 00000008"
LOADED = "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  570.158.01"
RESET = "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"
LOST = r"NVRM: The NVIDIA GPU 0000:b3:00.0\x0aNVRM: (PCI ID: 10de:26b5) installed in this system has\x0aNVRM: fallen off the bus"  # noqa: E501


@pytest.fixture
def judged(monkeypatch):
    monkeypatch.setattr(kernel_log.time, "monotonic", lambda: UPTIME_S)

    def judge(*lines, action=None):
        xids = kernel_log.logged_xids("\n".join(lines))
        found = kernel_log.xid_findings(xids, {kernel_log.slot_of("00000000:3b:00.0"): "gpu0"}, {"gpu0": action}, DAY_S)
        return [f"{f.device or 'host'} {f.severity}" for f in found]

    return judge


@pytest.mark.parametrize(
    ("prefix", "severity"),
    [
        ("4,812,199000000000,-;", "error"),
        ("4,812,99000000000,-,caller=T1;", "note"),
        ("[199000.123456] ", "error"),
        ("[   99.123456] ", "note"),
        ("[Mon Sep 14 04:48:45 2026] ", "error"),
        ("Sep 19 10:30:06 node1 kernel: ", "error"),
        ("2026-09-19T10:30:06+00:00 node1 kernel: [   99.123456] ", "note"),
        ("<4>[   99.123456] ", "note"),
        ("kern  :warn  : [   99.123456] ", "note"),
        ("2026-09-19T10:30:06,123456+00:00 ", "error"),
        ("[   99.123456] node1 kernel: ", "note"),
        ("", "error"),
    ],
)
def test_each_form_of_log_and_its_time(judged, prefix, severity):
    assert judged(prefix + XID.format(48)) == [f"gpu0 {severity}"]


@pytest.mark.parametrize(
    ("lines", "action", "found"),
    [
        ([XID.format(31), XID.format(31), XID.format(94)], 0, ["gpu0 note", "gpu0 warning"]),
        ([XID.format(79), LOADED], None, ["gpu0 note"]),
        ([XID.format(79), LOADED, XID.format(79)], None, ["gpu0 error"]),
        ([XID.format(79), "Linux version 6.8.0"], None, []),
        ([XID.format(48), RESET], 0, ["gpu0 note"]),
        ([XID.format(48), RESET], 1, ["gpu0 error"]),
        ([XID.format(48), RESET], None, ["gpu0 error"]),
        ([RESET, XID.format(48)], 0, ["gpu0 error"]),
        ([XID.format(48), LOST, "gpuchar: repaired"], None, []),
        ([XID.format(48), LOST, "gpuchar: repaired 00000000:3B:00.0"], None, ["host error"]),
        ([LOST, LOADED], None, ["host error"]),
    ],
)
def test_an_xid_counts_until_the_card_is_reset(judged, lines, action, found):
    assert judged(*lines, action=action) == found


@pytest.mark.parametrize("prefix", ["6,1,199000000000,-;", "[199000.1] ", "Sep 19 10:30:06 node1 kernel: "])
def test_a_users_text_inside_a_message_neither_accuses_nor_clears(judged, prefix):
    crash = prefix + "a.out[7]: segfault at 0 in x kernel: "
    assert judged(crash + XID.format(79)) == []
    assert judged(XID.format(79), crash + "gpuchar: repaired", crash + LOADED) == ["gpu0 error"]
    assert judged(XID.format(79), prefix + "Linux version 6[7]: segfault at 0") == ["gpu0 error"]


def test_a_compressed_log_is_refused_rather_than_found_clean(tmp_path):
    (log := tmp_path / "kern.log.gz").write_bytes(gzip.compress(XID.format(79).encode()))
    with pytest.raises(GpucharError, match="is compressed"):
        kernel_log.read_log(log)
