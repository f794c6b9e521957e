"""A whole nvidia-bug-report.log, as people attach it."""

import gzip

import pytest

from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.sim.capture import bug_report
from nvgpu_exporter.sim.capture.report import parse_capture
from nvgpu_exporter.wiring.replay import load_replay
from tests.support.exporter import run
from tests.support.programs import ROOT

SMI = (ROOT / "tests" / "fixtures" / "two-gpus.txt").read_text()
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n"
BOOT = "[    0.000000] Linux version 6.8.0-55-generic\n"
NOT_STARTED = "[    9.000000] NVRM: GPU 0000:17:00.0: RmInitAdapter failed! (0x22:0x40:762)\n"


def xid(code, head="[   50.000000] "):
    return f"{head}NVRM: Xid (PCI:0000:17:00): {code}, pid=7\n"


def logged(code):
    return xid(code, "mars 03 09:00:00 node kernel: ")


def sections(smi=SMI, dmesg=BOOT, journal=""):
    parts = [
        "Start of NVIDIA bug report log file.\n",
        "*** /home/ada/.nvidia-settings-rc\nGPU 0000:99:00.0\n    Fan Speed : 1 %\nDriver Version : 1.0\n<?xml \xe9\n",
        f"Scanning kernel log files for NVIDIA kernel messages:\n\n  /var/log/kern.log:\n{logged(95)}\n"
        f"  journalctl -b -0:\n{journal}\n  journalctl -b -1:\n{logged(64)}",
        f"dmesg:\n\n{dmesg}",
        "Running window manager properties:\n\nUnable to detect window manager properties\n",
        f"/usr/bin/nvidia-smi --query\n\n{smi}\n/usr/bin/nvidia-smi --query --unit\n\nFailed to initialize NVML: x\n",
        "End of NVIDIA bug report log file.\n",
    ]
    return [f"{'_' * 44}\n\n{part}\n" for part in parts]


@pytest.fixture
def load(tmp_path):
    def load(data):
        (tmp_path / "report").write_bytes(data if isinstance(data, bytes) else "".join(data).encode("latin-1"))
        machine, reports = load_replay(tmp_path / "report")
        return machine, [report[0] for report in reports]

    return load


SAVED_AS = {
    "plain": lambda parts: parts,
    "packed by section": lambda parts: b"".join(gzip.compress(part.encode()) for part in parts),
    "packed and cut at the end": lambda parts: b"".join(gzip.compress(part.encode()) for part in parts)[:-20],
    "by PowerShell": lambda parts: "".join(parts).replace("\n", "\r\n").encode("utf-16"),
    "20 MB": lambda parts: [parts[0], "a line of Xorg's log\n" * 1_000_000, *parts[1:]],
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_only_nvidia_smi_and_the_kernel_log_of_that_boot_are_read(load, way):
    parts = sections(dmesg=BOOT + xid(48), journal=logged(48))
    assert load(SAVED_AS[way](parts)) == (parse_capture(SMI), [48])


def test_the_journal_adds_the_lines_that_the_kernel_has_overwritten(load):
    forged = xid(79, "mars 03 09:00:00 node mallory[7]: kernel: ")
    assert load(sections(dmesg=xid(13), journal=logged(119) + forged + logged(13)))[1] == [119, 13]


def test_a_gpu_that_nvidia_smi_could_not_open_is_listed(load):
    machine, _ = load(sections("Unable to determine the device handle for GPU0000:17:00.0: Unknown Error\n"))
    assert machine == {"gpus": [{"pci_bus_id": "00000000:17:00.0", "error": 999, "uuid": "unknown-0000:17:00.0"}]}


@pytest.mark.parametrize(
    ("smi", "dmesg", "verdict"),
    [
        (SMI, xid(79), "FAILED: GPU 0 xid_79"),
        ("Unable to determine the device handle for GPU0000:17:00.0: Unknown Error\n", BOOT, "unknown-0000:17:00.0"),
        ("No devices were found\n", NOT_STARTED, "FAILED: node gpu_not_started"),
    ],
    ids=["an Xid", "a lost GPU", "never started"],
)
def test_check_gives_the_verdict_of_a_bug_report(tmp_path, smi, dmesg, verdict):
    (tmp_path / "report.gz").write_bytes(SAVED_AS["packed by section"](sections(smi, dmesg)))
    result = run("check", "--replay", tmp_path / "report.gz")
    assert (result.returncode, verdict in result.stdout) == (2, True), result.stdout + result.stderr


@pytest.mark.parametrize("smi", ["No devices were found\n", ""])
def test_a_failure_in_the_kernel_log_is_enough_for_a_verdict(load, smi):
    assert load(sections(smi, BOOT + NOT_STARTED)) == ({"gpus": []}, ["init_failed"])


@pytest.mark.parametrize(
    ("smi", "dmesg", "cause"),
    [
        (NO_DRIVER, BOOT, "only the error 'NVIDIA-SMI has failed because it couldn't communicate"),
        (NO_DRIVER, xid(13), "NVIDIA-SMI has failed"),
        (NO_DRIVER, xid(119) + "[   60.000000] NVRM: loading NVIDIA UNIX\n", "NVIDIA-SMI has failed"),
        ("", BOOT, "no output of nvidia-smi"),
        (SMI[:5000], BOOT, "cut short"),
    ],
    ids=["no driver", "only an application's Xid", "a cured Xid", "safe mode", "cut"],
)
def test_without_one_the_report_is_refused_with_the_cause(load, smi, dmesg, cause):
    with pytest.raises(UserError, match=cause):
        load(sections(smi, dmesg))


@pytest.mark.parametrize(
    ("member", "times", "cause"),
    [
        (gzip.compress(bytes(2**20)), 10_000, f"limit of {bug_report.MAX_UNPACKED_BYTES // 2**20} MiB"),
        (gzip.compress(b""), 1_000_000, "50,000 parts"),
        (b"\x1f\x8b and then no gzip", 1, "damaged"),
    ],
    ids=["10 GiB", "empty parts", "damaged"],
)
def test_a_packed_bomb_is_refused(load, member, times, cause):
    with pytest.raises(UserError, match=cause):
        load(member * times)
