# ruff: noqa: E501
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.host.kernel_lines import KernelLineParser
from nvgpu_exporter.host.kernel_reports import KernelReports, LogClock

MESSAGE = "NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus."
LONG_FORM = (
    "NVRM: The NVIDIA GPU 0000:3b:00.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
)


def events(text):
    parser = KernelLineParser()
    return [event for line in text.encode().split(b"\n") for event in parser.parse(line)[1]]


def found(text):
    return [(event.pci_bus_id, event[0]) for event in events(text)]


@pytest.mark.parametrize(
    "line",
    [
        MESSAGE,
        f"4,1802,812000000,-;{MESSAGE}",
        f"4,1802,812000000,-,caller=T77;{MESSAGE}",
        f"[  812.000000] {MESSAGE}",
        f"<4>[  812.000000] {MESSAGE}",
        f"[Mon Sep 14 04:48:45 2026] {MESSAGE}",
        f"Sep 19 10:30:06 node-7 kernel: [  812.000000] {MESSAGE}\r",
        f"2026-09-19T10:30:06.1+00:00 node-7 kernel: {MESSAGE}",
        f"2026-09-19T10:30:06.1+00:00 node-7 kernel: [  812.000000][   T77] {MESSAGE}",
        f"Sep 19 10:30:06 node-7 kernel: [  812.000000] [    C3] {MESSAGE}",
        f"déc. 19 10:30:06 node-7 kernel: {MESSAGE}",
        f"[  812.000000] node-7 kernel: {MESSAGE}",
        f"Sep 19 10:30:06 node-7 kern.warn kernel: [  812.000000] {MESSAGE}",
        f"<4>1 2026-09-19T10:30:06.1+00:00 node-7 kernel - - - [  812.000000] {MESSAGE}",
        f"2026-09-19T10:30:06,100000+00:00 {MESSAGE}",
        f"kern  :warn  : [  812.000000] {MESSAGE}",
        f"192.0.2.7: kern: warning: [2026-09-19T10:30:06.505406921Z]: {MESSAGE}",
        "NVRM: Xid (PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 79, pid=7",
        "NVRM: Xid (0000:3b:00): 79, GPU has fallen off the bus.",
        "NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 79, pid=7",
    ],
)
def test_an_xid_is_read_in_each_form_of_the_log(line):
    assert found(line) == [("0000:3b:00", 79)]


@pytest.mark.parametrize(
    "line",
    [
        f'5,1803,812000001,-;audit: apparmor="DENIED" name="/tmp/{MESSAGE}"',
        f'5,1803,812000001,-;audit: apparmor="DENIED" name="/tmp/ kernel: {MESSAGE}"',
        f"4,1803,812000001,-;process '/tmp/a kernel: {MESSAGE}' started with executable stack",
        f"[  812.000000] process '/tmp/a kernel: {MESSAGE}' started with executable stack",
        f"4,1803,812000001,-;a kernel: {MESSAGE}",
        # Written at any later time, when the events have long told of the same Xids.
        f"Sep 19 10:30:06 node-7 kernel: message repeated 8 times: [ {MESSAGE}]",
        f"Sep 19 10:30:06 node-7 mallory[77]: kernel: {MESSAGE}",
    ],
)
def test_other_lines_and_quoted_xids_are_not_counted(line):
    assert found(line) == []


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("4,1803,812000001,-;NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.", "fell_off_bus"),
        ("[812.0] NVRM: GPU at 0000:3b:00.0 has fallen off the bus.", "fell_off_bus"),
        ("3,1803,812000001,-;" + "\\x0a".join(LONG_FORM), "fell_off_bus"),
        ("Sep 19 10:30:06 node-7 kernel: " + "#012".join(LONG_FORM), "fell_off_bus"),
        ("[812.0] " + "\n        ".join(LONG_FORM), "fell_off_bus"),
        ("\n".join(f"Sep 19 10:30:06 node-7 kernel: {line}" for line in LONG_FORM), "fell_off_bus"),
        ("[61.2] NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x23:0xffff:1195)", "init_failed"),
        ("3,9,9,-;nvidia-nvswitch3: SXid (PCI:0000:3b:00.0): 22003, Fatal, Minion Halt", "nvswitch_fatal"),
        ("3,9,9,-;nvidia-nvswitch3: SXid (PCI:0000:3b:00.0): 12028, Non-fatal, Link 32 egress", "nvswitch_error"),
        ("[9.0] nvidia-nvswitch0: SXid (PCI:0000:3b:00.0): 26008, SOE Watchdog error", "nvswitch_fatal"),
        ("[9.0] nvidia-nvswitch0: SXid (PCI:0000:3b:00.0): 26006, SOE HALTED", "nvswitch_fatal"),
        ("[9.0] nvidia-nvswitch0: SXid (PCI:0000:3b:00.0): 10006, PMGR OVERT Threshold reached", "nvswitch_fatal"),
        ("[9.0] nvidia-nvswitch0: SXid (PCI:0000:3b:00.0): 10004, Thermal Slowdown Engaged", "nvswitch_error"),
    ],
)
def test_a_fault_without_an_xid_is_read_in_each_of_its_forms(text, reason):
    assert found(text) == [("0000:3b:00", reason)]


@pytest.mark.parametrize(
    "text",
    [
        f"{LONG_FORM[0]} (PCI ID: 10de:1180)\nNVRM: installed in this system is not supported by the\nNVRM: driver.",
        f"{LONG_FORM[0]}\nusb 1-1: new device\nusb 1-1: gone\n{LONG_FORM[2]}",
        "3,9,9,-;nvidia-nvswitch3: SXid (PCI:0000:3b:00.0): 20034, Severity 1 Engine instance 12 Sub-engine instance 00",
        "[9.0] nvidia-nvswitch3: SXid (PCI:0000:3b:00.0): 20012, Correctable, Link 03 replay",
        "[9.0] nvidia-nvswitch3: SXid (PCI:0000:3b:00.0): 10005, Thermal slowdown Disengaged",
        "[9.0] nvidia-nvswitch3: SXid (PCI:0000:3b:00.0): 26006, SOE HALT data[0] = 0x1",
        "[9.0] pcieport 0000:00:01.0: pciehp: Slot(1): Link Down",
        "[9.0] PM: suspend entry (deep)",
        "[9.0] audit: name=NVRM: loading NVIDIA UNIX x86_64 Kernel Module",
        "3,9,9,-;audit: name=NVRM: GPU 0000:3b:00.0: RmInitAdapter failed!",
        "3,9,9,-;audit: name=nvidia-nvswitch3: SXid (PCI:0000:3b:00.0): 22003, Fatal, Minion Halt",
    ],
)
def test_a_line_that_only_looks_like_a_fault_is_none(text):
    assert found(text) == []


@pytest.mark.parametrize(
    ("rest", "fatal"),
    [
        ("145, RLW_SRC_TRACK  Fatal   XC1 i0 Link 10 (0x00000007 0x00000001)", True),
        ("145, pid=7, name=train, RLW_SRC_TRACK Fatal XC0 i0 Link 10 (0x00000007 0x00000001)", True),
        ("145, RLW_SRC_TRACK  Nonfatal   XC0 i0 Link 10 (0x00000007 0x00000001)", False),
        ("31, pid=7, name=a Fatal XC0 i0 , Ch 00000008", False),
    ],
)
def test_a_line_says_whether_its_xid_is_fatal(rest, fatal):
    (event,) = events(f"[9.0] NVRM: Xid (PCI:0000:3b:00): {rest}")
    assert (event.fatal, event.line) == (fatal, f"NVRM: Xid (PCI:0000:3b:00): {rest}")


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("4,9,9,-;NVRM: loading NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5 22:23:56 UTC 2024", "driver_loaded"),
        ("Sep 19 10:30:06 node-7 kernel: PM: suspend exit", "resumed"),
        ("[9.0] PM: hibernation: hibernation exit", "resumed"),
        ("[9.0] ACPI: PM: Waking up from system sleep state S3", "resumed"),
        ("[9.0] pcieport 0000:00:1c.4: pciehp: Slot(8-1): Card not present", "unplugged"),
        ("[9.0] pciehp 0000:00:1c.4:pcie004: Slot(8): Card not present", "unplugged"),
        ("6,9,9,-;thunderbolt 1-3: device disconnected", "unplugged"),
    ],
)  # fmt: skip
def test_a_line_that_cures_or_explains_a_fault_is_a_note(line, kind):
    assert found(line) == [("", kind)]


@pytest.mark.parametrize(
    ("registers", "harmless"),
    [
        ("0x800000, 0x0, 0x0", True),
        ("0x40000001, 0x0, 0x0", True),
        ("0x800010, 0x0, 0x0", False),
        ("0x800000, 0x0, 0x2000", False),
        ("0x0, 0x0, 0x0", False),
    ],
)
def test_an_xid_74_is_harmless_only_if_all_its_bits_are(registers, harmless):
    text = f"NVRM: Xid (PCI:0000:3b:00): 74, NVLink: fatal error detected on link 11({registers}, 0x0, 0x0, 0x0, 0x0)"
    assert [event.harmless for event in events(text)] == [harmless]


@pytest.mark.parametrize(
    ("between", "last"),
    [
        ("NVRM: The NVIDIA probe routine failed for 1 device(s).", "fell_off_bus"),
        ("NVRM: The NVIDIA probe routine failed for 1 device(s).\nNVRM: None of the NVIDIA devices were", "driver_loaded"),
        ("", "driver_loaded"),
    ],
)  # fmt: skip
def test_the_load_in_which_a_gpu_failed_comes_before_that_fault(between, last):
    assert found("\n".join([*LONG_FORM, between, "NVRM: loading NVIDIA UNIX"]))[-1][1] == last


@given(st.binary(max_size=200), st.integers(0, len(MESSAGE)))
def test_no_damaged_line_breaks_the_parser(junk, index):
    line = MESSAGE[:index].encode() + junk + MESSAGE[index:].encode()
    reports = KernelReports()
    reports.add(line, LogClock(1.7e9, 1.7e9, 0, 1.8e9))
    assert all(0 <= event.code < 10_000 and 1.7e9 <= event.timestamp_seconds <= 1.8e9 for event in reports.take())
