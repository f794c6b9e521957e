# ruff: noqa: E501
"""One table of inputs and their right verdicts. For a new bug report, add a row.

Each row goes through pynvml, the reader and the rules. The verdicts are model-labelled. What takes minutes to show is in
`test_rules.py`, which has its own clock.
"""

import json
from typing import NamedTuple

import pytest

from nvgpu_exporter import Monitor
from nvgpu_exporter.health.node_health import check_node
from nvgpu_exporter.model import Health
from tests.support.exporter import run
from tests.support.waiting import wait_for

OK, DEGRADED, FAILED = Health
NO_PERMISSION, NOT_READY, UNKNOWN = 4, 27, 999
GPU_0, UNLISTED = "0000:18:00", "0000:e7:00"


class Case(NamedTuple):
    """One input, and its right verdict."""

    name: str
    health: Health
    """As `check` gives it."""
    problems: tuple[str, ...] = ()
    """Every problem there must be, as `WHO REASON ACTION`. WHO is a GPU's index, or `node`."""
    changes: tuple[dict, ...] = ()
    """Of the demo node, as in `--sim.script`."""
    then: tuple[dict, ...] = ()
    """More changes, made after the first read."""
    driver: str = ""
    report: str = ""
    """In place of the demo: the lines of one GPU in `nvidia-smi -q`."""
    log: tuple[str, ...] = ()
    """Lines that the kernel logs after the first read."""
    bus: tuple[tuple[str, str, bytes], ...] = ()
    """GPUs on the PCI bus: address, kernel driver, and the start of the configuration space."""
    absent: tuple[str, ...] = ()
    """Readings that GPU 0 must not have."""


def has(gpu=0, **values):
    return {"set": values} | ({} if gpu is None else {"gpu": gpu})


def errs(*calls, code=UNKNOWN):
    return tuple({"gpu": 0, "call": f"nvmlDeviceGet{call}", "error": code} for call in calls)


def ecc(corrected=0, uncorrected=0):
    return has(ecc_errors={"corrected.volatile": corrected, "uncorrected.volatile": uncorrected})


def xid(code, text="pid=7, name=train", address=GPU_0):
    return f"NVRM: Xid (PCI:{address}): {code}, {text}"


# Its Xid comes last, which shows that the lines before it have been read.
END_OF_LOG = xid(45, address="0000:2a:00")
ALIVE, SILENT = b"\xde\x10\x30\x23", b"\xff\xff\xff\xff"
NEVER_STARTED = f"NVRM: GPU {UNLISTED}.0: RmInitAdapter failed! (0x23:0xffff:1195)"
LICENCE = "vGPU Software Licensed Product\n  License Status : "
FABRIC = "Fabric\n  State : Completed\n  Status : Success\n  Health\n"

# fmt: off
CASES = [
    # Evidence
    Case("most sensors fail while the memory reads", FAILED, ("0 sensors_failing reset_gpu",), errs("Temperature*", "PowerUsage", "UtilizationRates", "PerformanceState")),
    Case("the same in a report", FAILED, ("0 sensors_failing reset_gpu",), report="Fan Speed : Unknown Error\nFB Memory Usage\n  Total : 16384 MiB\nUtilization\n  Gpu : Unknown Error\nTemperature\n  GPU Current Temp : Unknown Error"),
    Case("not ready, on a driver with no recovery action", FAILED, ("0 sensors_failing reset_gpu",), (has(None, recovery_action=None), *errs("ClockInfo", code=NOT_READY), *errs("PowerUsage", "??coderUtilization")), driver="535.104.05"),
    Case("a field that asks for a reset, in brackets", FAILED, ("0 reset_required reset_gpu",), report="Temperature\n  GPU Current Temp : [GPU requires reset]"),
    Case("the temperature fails", DEGRADED, ("0 vital_reading_failing check_logs",), errs("Temperature", "TemperatureV")),
    Case("the ECC count fails in a report", DEGRADED, ("0 vital_reading_failing check_logs",), report="FB Memory Usage\n  Total : 16384 MiB\nECC Errors\n  Volatile\n    DRAM Uncorrectable : Unknown Error"),
    Case("a hot GPU's temperature starts to fail", FAILED, ("0 critically_hot check_cooling", "0 vital_reading_failing check_logs"), (has(temperature=99),), then=errs("*Temperature*")),
    Case("only the fan and the power fail", OK, (), errs("*FanSpeed*", "PowerUsage")),
    Case("a report of a GPU that supports little", OK, report="Fan Speed : N/A\nPerformance State : Unknown\nFB Memory Usage\n  Total : 4096 MiB\nTemperature\n  GPU Current Temp : N/A"),
    Case("a margin of 0 while cool", OK, (), (has(temperature=41, memory_temperature=44, temperature_margin=0),)),
    Case("a margin of 0, and a thermal slowdown agrees", DEGRADED, ("0 too_hot check_cooling",), (has(temperature=41, temperature_margin=0, clock_events=0x20),)),
    Case("a draw of four times the limit", OK, (), (has(power_usage=2_800_000, power_average=2_800_000),), absent=("power_watts", "power_average_watts")),
    Case("memory that no process holds", OK, ("0 memory_without_process check_app",), (has(processes=[]),)),
    Case("memory in use, and the process list fails", OK, (), errs("*RunningProcesses*")),

    # What the driver tells us
    Case("SRAM threshold", FAILED, ("0 sram_threshold_exceeded replace_gpu",), report="ECC Errors\n  Aggregate\n    SRAM Threshold Exceeded : Yes"),
    Case("SRAM threshold, without root", OK, (), (has(sram_threshold_exceeded=1), *errs("SramEccErrorStatus", code=NO_PERMISSION)), absent=("sram_threshold_exceeded",)),
    Case("TPC repair", DEGRADED, ("0 repair_pending reset_gpu",), report="ECC Errors\n  Channel Repair Pending : No\n  TPC Repair Pending : Yes"),
    Case("unrepairable memory", FAILED, ("0 memory_unrepairable replace_gpu",), report="ECC Errors\n  Unrepairable Memory : Yes"),
    Case("reset required, before driver 570", FAILED, ("0 recovery_reset reset_gpu",), driver="535.104.05", report="GPU Reset Status\n  Reset Required : Yes\n  Drain and Reset Recommended : No"),
    Case("drain and reset, before driver 570", DEGRADED, ("0 recovery_drain reset_gpu",), driver="550.54.15", report="GPU Reset Status\n  Reset Required : No\n  Drain and Reset Recommended : Yes"),
    Case("a recovery action of a later driver", DEGRADED, ("0 recovery_unknown check_logs",), report="GPU Recovery Action : Reseat"),
    Case("no recovery action", OK, report="GPU Recovery Action : N/A\nFB Memory Usage\n  Total : 4096 MiB"),
    Case("fabric of limited capacity", DEGRADED, ("0 fabric_unhealthy check_link",), report=FABRIC + "    Summary : Limited Capacity"),
    Case("fabric with a mask and no summary", DEGRADED, ("0 fabric_unhealthy check_link",), report=FABRIC + "    Bandwidth : Degraded"),
    Case("healthy fabric", OK, report=FABRIC + "    Summary : Healthy\n    Bandwidth : Full\n    Route Unhealthy : False\n    Incorrect Configuration : None"),
    Case("restricted vGPU", DEGRADED, ("0 vgpu_unlicensed check_license",), report=LICENCE + "Unlicensed (Restricted)"),
    Case("unrestricted vGPU", OK, report=LICENCE + "Unlicensed (Unrestricted)"),
    Case("a fatal PCIe error", DEGRADED, ("0 pcie_errors check_link",), (has(pcie_errors={"correctable": 0, "non_fatal": 0, "fatal": 1}),)),
    Case("dead NVLinks on a baseboard with no fabric state", DEGRADED, ("0 nvlink_down check_link",), (has(None, fabric=None), has(nvlink_states=[0] * 18))),
    Case("dead NVLinks on most of a baseboard", DEGRADED, tuple(f"{gpu} nvlink_down check_link" for gpu in range(5)), (has(None, fabric=None), *(has(gpu, nvlink_states=[0] * 18) for gpu in range(5)))),
    Case("a PCIe GPU without a bridge", OK, (), (has(None, fabric=None, name="NVIDIA H100 PCIe"), has(nvlink_states=[0] * 18))),

    Case("NVLinks that still train", OK, (), (has(None, fabric=[2, 0]), has(nvlink_states=[1] * 14 + [0] * 4))),
    Case("a busy GPU on a link that has lost speed", DEGRADED, ("0 pcie_link_slow check_link",), (has(pcie_generation=3),)),
    Case("a busy GPU in a slower slot", OK, (), (has(pcie_generation=3, pcie_generation_max=3),)),

    # Rates
    Case("a storm of corrected ECC errors", DEGRADED, ("0 ecc_corrected_storm reset_gpu",), (ecc(10**6),), then=(ecc(10**8),)),
    Case("a large old count", OK, (), (ecc(10**9),), then=(ecc(10**9 + 5),)),

    # The kernel log
    Case("a contained ECC error", DEGRADED, ("0 ecc_contained reset_gpu",), (ecc(uncorrected=1),), log=(xid(94),)),
    Case("an uncontained one", FAILED, ("0 ecc_uncorrectable reset_gpu", "0 xid_95 reset_gpu"), (ecc(uncorrected=2),), log=(xid(94), xid(95))),
    Case("a GSP timeout on driver 595", FAILED, ("0 xid_175 reset_gpu",), log=(xid(175),)),
    Case("a fatal NVLink 5 error", FAILED, ("0 xid_145 reset_gpu",), log=(xid(145, "RLW_REMAP Fatal XC1 i0 Link 02 (0x4 0x40)"),)),
    Case("a nonfatal one", OK, ("0 xid_145 check_logs",), log=(xid(145, "RLW_REMAP Nonfatal XC0 i0 Link 02 (0x4 0x40)"),)),
    Case("fallen off the bus", FAILED, ("0 fell_off_bus reboot_node",), log=(f"NVRM: GPU {GPU_0}.0: GPU has fallen off the bus.",)),
    Case("a failed start of a GPU that now answers", OK, log=(NEVER_STARTED.replace(UNLISTED, GPU_0),)),

    # The node
    Case("a fatal SXid", FAILED, ("node nvswitch_fatal reboot_node",), log=("nvidia-nvswitch0: SXid (PCI:0000:07:00.0): 22003, Fatal, Minion Halt",)),
    Case("a non-fatal one", OK, ("node nvswitch_error check_logs",), log=("nvidia-nvswitch0: SXid (PCI:0000:07:00.0): 12028, Non-fatal, Link 32 egress",)),
    Case("a GPU that never started", FAILED, ("node gpu_not_started reboot_node",), log=(xid(119, address=UNLISTED), NEVER_STARTED), bus=((UNLISTED, "nvidia", ALIVE),)),
    Case("an unlisted GPU that is silent on the bus", FAILED, ("node unlisted_gpu_failed reboot_node",), bus=((UNLISTED, "nvidia", SILENT),)),
    Case("a GPU of another container, whose job crashes", OK, log=(xid(31, address=UNLISTED),), bus=((UNLISTED, "nvidia", ALIVE),)),
    Case("a GPU that was passed to a VM", OK, log=(NEVER_STARTED,), bus=((UNLISTED, "vfio-pci", SILENT),)),
]
# fmt: on


def write_inputs(case, folder):
    """Returns the settings that read them."""
    for address, driver, config in case.bus:
        device = folder / "sys/bus/pci/devices" / f"{address}.0"
        device.mkdir(parents=True)
        for name, content in (("vendor", b"0x10de\n"), ("class", b"0x030200\n"), ("config", config)):
            (device / name).write_bytes(content)
        (device / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")
    write_script(case, folder, case.changes)
    (folder / "kern.log").touch()
    paths = {"sim_script": folder / "script.json", "kernel_log_path": folder / "kern.log", "path_sysfs": folder / "sys"}
    if not case.report:
        return {"demo": True, **paths}
    lines = "".join(f"    {line}\n" for line in f"Product Name : GPU\n{case.report}\nProcesses : None".splitlines())
    head = f"==============NVSMI LOG==============\nDriver Version : {case.driver or '580.82.07'}\nAttached GPUs : 1\n"
    (folder / "report.txt").write_text(f"{head}GPU 0000{GPU_0}.0\n{lines}\n")
    return {"replay": folder / "report.txt", **paths}


def write_script(case, folder, changes):
    machine = {"driver_version": case.driver} if case.driver else {}
    (folder / "new.json").write_text(json.dumps({"machine": machine, "changes": changes}))
    (folder / "new.json").rename(folder / "script.json")


@pytest.mark.parametrize(("megahertz", "status"), [(210, 1), (1980, 0)])
def test_one_check_watches_long_enough_to_see_a_cool_gpu_that_is_held_down(megahertz, status, tmp_path):
    cool = {"temperature": 35, "memory_temperature": 40, "temperature_margin": 52}
    write_script(Case("", OK), tmp_path, [has(clock_events=0x20, clocks={"sm": megahertz}, **cool)])
    result = run("check", "--demo", "--sim.script", tmp_path / "script.json")
    assert (result.returncode, "slowed_while_cool (check_power)" in result.stdout) == (status, bool(status))


def problems_of(snapshot):
    verdicts = {"node": snapshot.verdict} | {gpu.index: gpu.verdict for gpu in snapshot.gpus}
    return sorted(
        f"{who} {each.reason} {each.action}" for who, verdict in verdicts.items() for each in verdict.problems
    )


@pytest.mark.parametrize("case", CASES, ids=[case.name for case in CASES])
def test_each_input_gets_its_verdict(case, tmp_path):
    with Monitor(read_timeout=60, collector_disable="gpm", **write_inputs(case, tmp_path)) as monitor:
        snapshot = monitor.snapshot()
        if case.log:
            with (tmp_path / "kern.log").open("a") as log:
                log.writelines(f"[812.000000] {line}\n" for line in (*case.log, END_OF_LOG))
            wait_for(lambda: monitor.snapshot().gpus[1].xids, "the log to be read")
        if case.then:
            write_script(case, tmp_path, case.changes + case.then)
        if case.log or case.then:
            snapshot = monitor.snapshot()
    assert (check_node(snapshot).health, problems_of(snapshot)) == (case.health, sorted(case.problems))
    assert not snapshot.gpus[0].readings.keys() & set(case.absent)
