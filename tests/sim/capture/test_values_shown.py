"""A report gives the values that it shows, in either form and from any driver, and nothing more."""

import re

import pytest

from nvgpu_exporter.sim.capture.processes import program_name
from nvgpu_exporter.sim.capture.report import load_capture, parse_capture
from tests.support.programs import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
MIB = 2**20
both_forms = pytest.mark.parametrize("form", ["xml", "txt"])


def edited(name, *replacements):
    text = (FIXTURES / name).read_text()
    for pattern, new in replacements:
        text, found = re.subn(pattern, new, text, count=1)
        assert found, pattern
    return parse_capture(text)


def gpu_showing(lines):
    """The GPU of a text report that has only these lines."""
    body = "".join(f"    {line}\n" for line in lines.split("\n"))
    (gpu,) = parse_capture(f"Attached GPUs : 1\nGPU 00000000:01:00.0\n{body}\n")["gpus"]
    assert gpu.pop("pci_bus_id") == "00000000:01:00.0"
    return gpu


@both_forms
def test_a_current_driver(form):
    machine = load_capture(FIXTURES / f"two-gpus.{form}").machine
    h100, a6000 = machine.pop("gpus")
    assert machine == {"driver_version": "580.126.09", "cuda_version": 13000}
    assert h100 == {
        "uuid": "GPU-aaaaaaaa-1111-4222-8333-444444444444", "name": "NVIDIA H100 PCIe", "minor_number": 1,
        "serial": "1650000000017", "vbios_version": "96.00.30.00.01", "architecture": 9, "virtualization": 1,
        "pci_bus_id": "00000000:17:00.0", "pci_device_id": 0x233110DE, "pci_subsystem_id": 0x162610DE,
        "compute_mode": 0, "persistence_mode": 1, "display_active": 0, "mig_mode": [0, 0], "ecc_mode": [1, 1],
        "memory_total": 81559 * MIB, "memory_reserved": 480 * MIB, "memory_used": 61440 * MIB,
        "memory_free": 19639 * MIB, "bar1_total": 131072 * MIB, "bar1_used": 12 * MIB,
        "utilization": 97, "memory_utilization": 54, "encoder_utilization": 0, "decoder_utilization": 5,
        "jpeg_utilization": 6, "ofa_utilization": 7, "encoder_sessions": 0,
        "power_average": 341270, "power_instant": 348900, "power_limit": 345000, "power_requested_limit": 350000,
        "power_default_limit": 310000, "power_min_limit": 200000, "power_max_limit": 350000, "performance_state": 0,
        "temperature": 66, "memory_temperature": 71, "temperature_margin": 21,
        "margin_thresholds": {"shutdown": -8, "slowdown": -2, "gpu_max": 0, "memory_max": 0},
        "clocks": {"graphics": 1695, "sm": 1680, "memory": 1593, "video": 1395},
        "max_clocks": {"graphics": 1755, "sm": 1755, "memory": 1593, "video": 1470},
        "clock_events": 0x4, "clock_events_supported": 0x1FF,
        "clock_event_nanoseconds": {
            "sw_power_cap": 7_500_000_000, "sync_boost": 0, "sw_thermal_slowdown": 250_000_000,
            "hw_thermal_slowdown": 2_000_000, "hw_power_brake_slowdown": 1_000_000,
        },
        "pcie_generation": 5, "pcie_generation_max": 5, "pcie_width": 16, "pcie_width_max": 16, "pcie_replays": 3,
        "pcie_throughput": {"tx": 52000, "rx": 910000},
        "ecc_errors": {
            "corrected.volatile": 5, "uncorrected.volatile": 0, "corrected.aggregate": 42, "uncorrected.aggregate": 0,
        },
        "ecc_locations": {
            "device_memory": 4, "sram": 1, "corrected.aggregate.device_memory": 32, "corrected.aggregate.sram": 10,
            "uncorrected.volatile.device_memory": 0, "uncorrected.aggregate.device_memory": 0,
        },
        "sram_errors": {"volatile.parity": 0, "volatile.secded": 0, "aggregate.parity": 0, "aggregate.secded": 0},
        "remapped_rows": [2, 0, 0, 0], "recovery_action": 0, "fabric": [3, 0],
        "sram_threshold_exceeded": 0,
        "processes": [
            {"pid": 4100, "kinds": ["compute"], "memory_bytes": 60000 * MIB, "owner": {"command": "python3"}},
            {"pid": 4200, "kinds": ["compute", "mps"], "memory_bytes": 1400 * MIB,
             "owner": {"command": "tritonserver"}},
        ],
    }  # fmt: skip
    assert a6000["fans"] == [30]
    assert a6000["thresholds"] == {"shutdown": 98, "slowdown": 95, "gpu_max": 93}
    assert (a6000["pcie_generation"], a6000["pcie_generation_max"]) == (1, 4)
    assert [process["kinds"] for process in a6000["processes"]] == [["graphics"], ["compute", "graphics"]]
    assert not a6000.keys() & {"serial", "mig_mode", "ecc_errors", "fabric", "memory_temperature", "margin_thresholds"}


@both_forms
def test_an_old_driver(form):
    assert load_capture(FIXTURES / f"old-driver.{form}").machine == {
        "driver_version": "331.62",
        "gpus": [{
            "uuid": "GPU-dddddddd-0000-4111-8222-333333333333", "name": "Tesla K40m", "pci_bus_id": "00000000:82:00.0",
            "clock_events": 0x2, "clock_events_supported": 0x3, "compute_mode": 3, "ecc_mode": [1, 0],
            "memory_total": 11519 * MIB, "memory_used": 2100 * MIB, "memory_free": 9419 * MIB,
            "utilization": 88, "memory_utilization": 40, "temperature": 52,
            "ecc_errors": {
                "corrected.volatile": 6, "uncorrected.volatile": 0,
                "corrected.aggregate": 60, "uncorrected.aggregate": 12,
            },
            "ecc_locations": {
                span + place: count
                for span, counts in (("", (1, 2, 3)), ("uncorrected.volatile.", (0, 0, 0)),
                                     ("corrected.aggregate.", (10, 20, 30)), ("uncorrected.aggregate.", (2, 4, 6)))
                for place, count in zip(("device_memory", "l1_cache", "l2_cache"), counts, strict=True)
            },
            "retired_pages": {"single_bit": 3, "double_bit": 1}, "retirement_pending": 1,
            "power_usage": 141060, "power_requested_limit": 235000,
            "processes": [
                {"pid": 2600, "kinds": ["compute"], "memory_bytes": 2040 * MIB, "owner": {"command": "pmemd.cuda"}},
            ],
        }],
    }  # fmt: skip


@both_forms
def test_mig_devices_get_no_guessed_profile_or_uuid(form):
    (gpu,) = load_capture(FIXTURES / f"mig.{form}").machine["gpus"]
    assert [(d["gpu_instance"], d["compute_instance"]) for d in gpu["mig_devices"]] == [(1, 0), (1, 1), (5, 0)]
    assert gpu["mig_devices"][2] == {
        "slot": 2, "gpu_instance": 5, "compute_instance": 0, "memory_total": 5952 * MIB, "memory_reserved": 0,
        "memory_used": 7 * MIB, "memory_free": 5945 * MIB, "bar1_total": 16383 * MIB, "bar1_used": MIB,
    }  # fmt: skip
    assert gpu["memory_used"] == 9007 * MIB
    assert gpu["ecc_errors"] == {"corrected.volatile": 0, "uncorrected.volatile": 3}
    assert (gpu["clock_events"], gpu["clock_events_supported"]) == (0x48, 0xC9)
    assert (gpu["power_limit"], gpu["power_requested_limit"]) == (150000, 165000)
    assert [(p["pid"], p["gpu_instance"], p["compute_instance"]) for p in gpu["processes"]] == [(7001, 1, 1)]
    assert not gpu.keys() & {"utilization", "remapped_rows", "mig_slots"}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("Temperature\n  GPU Current Temp : 33.62 C\n  GPU Current T.Limit Temp : -1 C\n"
         "  Memory Max Operating T.Limit Temp Specification: 0 C",
         {"temperature": 34, "temperature_margin": -1, "margin_thresholds": {"memory_max": 0}}),
        ("GPU Power Readings\n  GPU Ceiling Power Limit\n    Current Power Limit : 250.00 W\n"
         "Module Power Readings\n  Average Power Draw : 900.00 W",
         {"power_limit": 250000}),
        ("Power Readings\n  Power Draw : 90.00 W\nPower Samples\n  Duration : 2.4 sec\n  Max : 300.00 W\n"
         "Utilization\n  Gpu : 4 %\nGPU Utilization Samples\n  Max : 99 %",
         {"power_usage": 90000, "utilization": 4}),
        ("Memory Usage\n  Total : 5375 MB", {"memory_total": 5375 * MIB}),
        ("Clocks Event Reasons\n  Board Limit : Active\n  Reliability : Not Active",
         {"clock_events": 0x200, "clock_events_supported": 0x600}),
        ("vGPU Software Licensed Product\n  Product Name : NVIDIA Cloud Gaming\n"
         "  License Status : Licensed (Expiry: 2027-2-21 17:41:22 GMT)", {"vgpu_licensed": 1}),
        ("GRID Licensed Product\n  License Status : Unlicensed (Restricted)", {"vgpu_licensed": 0}),
        ("GPU Virtualization Mode\n  Virtualization mode : Host VGPU", {"virtualization": 3}),
        ("Driver Model\n  Current : WDDM\n  Pending : TCC", {"driver_model": [0, 1]}),
        ("GPU Recovery Action : Reboot", {"recovery_action": 2}),
        ("GPU Recovery Action : Drain and Reset", {"recovery_action": 4}),
        ("Fabric\n  State : In Progress\n  Status : N/A", {"fabric": [2, 3]}),
        ("Fabric\n  State : Completed\n  Status : Insufficient Resources", {"fabric": [3, 999]}),
        ("Retired Pages\n  Pending Page Blacklist : Yes", {"retirement_pending": 1}),
        ("Remapped Rows\n  Correctable Error : 1\n  Inactive Correctable Error : 9\n  Uncorrectable Error : 2\n"
         "  Pending : No\n  Remapping Failure Occurred : Yes", {"remapped_rows": [1, 2, 0, 1]}),
        ("ECC Errors\n  Volatile\n    SRAM Uncorrectable Parity : 1\n    SRAM Uncorrectable SEC-DED : 2\n"
         "    DRAM Uncorrectable : 4",
         {"ecc_errors": {"uncorrected.volatile": 7}, "ecc_locations": {"uncorrected.volatile.device_memory": 4},
          "sram_errors": {"volatile.parity": 1, "volatile.secded": 2}}),
        ("ECC Errors\n  Volatile\n    SRAM Uncorrectable : N/A\n    DRAM Uncorrectable : 4",
         {"ecc_errors": {"uncorrected.volatile": 4}, "ecc_locations": {"uncorrected.volatile.device_memory": 4}}),
        ("ECC Errors\n  Volatile\n    SRAM Uncorrectable : Unknown Error\n    DRAM Uncorrectable : 4",
         {"failing": {"ecc_errors/uncorrected.volatile": 999, "ecc_locations/uncorrected.volatile.sram": 999},
          "ecc_locations": {"uncorrected.volatile.device_memory": 4}}),
        ("ECC Errors\n  Volatile\n    SRAM Uncorrectable : 0", {"ecc_locations": {"uncorrected.volatile.sram": 0}}),
        ("Fan Speed : Unknown Error\nPerformance State : Unknown Error\nSerial Number : [Unknown Error]",
         {"failing": {"fans": 999, "performance_state": 999}}),
        ("Clocks\n  SM : System is not in ready state\n  Memory : 405 MHz\n  Video : N/A",
         {"clocks": {"memory": 405}, "failing": {"clocks/sm": 27}}),
        ("Fabric\n  Health\n    Summary : Limited Capacity\n    Bandwidth : Degraded\n    Route Unhealthy : False",
         {"fabric_health": 3, "fabric_health_mask": 0x21}),
        ("Fan Speed : 4294967346 %\nMinor Number : -1\nTemperature\n  Gpu : 90 F", {}),
        ("Product Architecture : Feynman", {}),
        ("Processes : None", {"processes": []}),
        ("Compute Processes : N/A", {}),
        ("Processes\n  Process ID : 7\n    Type : C+G\n    Name : Insufficient Permissions\n"
         "    Used GPU Memory : Not available in WDDM driver model",
         {"processes": [{"pid": 7, "kinds": ["compute", "graphics"]}]}),
        ("Fan Speed : GPU is lost", {"error": 15}),
        ("MIG Mode\n  Current : GPU requires reset", {"error": 16}),
    ],
)  # fmt: skip
def test_other_drivers_and_states(lines, expected):
    assert gpu_showing(lines) == expected


@pytest.mark.parametrize(
    "error",
    ["System is not in ready state", "GPU access blocked by the operating system", "Insufficient Size", "[Timeout]"],
)
def test_the_words_of_an_error_do_not_become_a_label(error):
    fields = "".join(f"{field} : {error}\n" for field in ("Product Name", "Serial Number", "GPU UUID", "VBIOS Version"))
    processes = f"Processes\n  Process ID : 7\n    Name : {error}\n    Used GPU Memory : {error}"
    assert gpu_showing(fields + processes) == {"processes": [{"pid": 7, "kinds": ["compute"]}]}


@pytest.mark.parametrize(
    "replacements",
    [
        [("580.126.09", "610.62 [Deprecated; use KMD Version instead]"), (": 13.0", ": 13.3 [Deprecated; see below]")],
        [("Driver Version.*", "KMD Version : 610.62"), ("CUDA Version.*", "CUDA UMD Version : 13.3")],
    ],
)
def test_versions_from_driver_610_on(replacements):
    machine = edited("two-gpus.txt", *replacements)
    assert (machine["driver_version"], machine["cuda_version"]) == ("610.62", 13030)


@both_forms
@pytest.mark.parametrize(
    ("line", "code"),
    [("GPU1: 0000:3B:00.0: Unknown Error", 999), ("gpu 0000:3b:00.0: GPU is lost.  Reboot the system", 15)],
)
@pytest.mark.parametrize("indent", ["", "    "])
def test_a_gpu_that_nvidia_smi_could_not_open_keeps_its_place(form, line, code, indent):
    machine = edited(
        f"two-gpus.{form}",
        ("^", f"{indent}Unable to determine the device handle for {line}\n"),
        (r"(?i)(attached.gpus\W+)2", r"\g<1>3"),
    )
    assert [gpu.get("minor_number") for gpu in machine["gpus"]] == [1, None, 0]
    assert machine["gpus"][1] == {"pci_bus_id": "00000000:3B:00.0", "error": code}


def test_blanked_uuids_do_not_merge_two_gpus():
    machine = edited("two-gpus.xml", ("GPU-aaaa[^<]*", "REDACTED"), ("GPU-bbbb[^<]*", "REDACTED"))
    assert [(gpu.get("uuid"), gpu["temperature"]) for gpu in machine["gpus"]] == [(None, 66), (None, 38)]


@both_forms
def test_a_report_of_some_gpus_says_so(form, caplog):
    assert len(edited(f"mig.{form}", (r"(?i)(attached.gpus\W+)1", r"\g<1>8"))["gpus"]) == 1
    assert "only 1 of its machine's 8 GPUs" in caplog.text


@both_forms
def test_a_command_line_cannot_pass_for_part_of_the_report(form):
    script = "python -c 'a & b < c &x;\n    Fan Speed : GPU is lost\n\nGPU 0000:01:00.0\n<fan_speed>1 %</fan_speed>'"
    machine = edited(f"two-gpus.{form}", ("tritonserver", script))
    assert machine["gpus"][0]["processes"][1]["owner"] == {"command": "python"}
    assert machine == edited(f"two-gpus.{form}", ("tritonserver", "python"))


@pytest.mark.parametrize(
    ("command_line", "name"),
    [
        ("./gpu_burn", "gpu_burn"),
        ("VLLM::EngineCore", "VLLM::EngineCore"),
        ("python src/train.py", "python"),
        ("/usr/bin/python3 src/train.py", "python3"),
        ("/opt/conda/python /home/ada/secret.py", "python"),
        ("/opt/chrome/chrome --type=gpu-process --dir=/home/ada/x", "chrome"),
        (r"C:\Program Files\Some Vendor\Their Overlay.exe", "Their Overlay.exe"),
        (r'"C:\Program Files\a.EXE" C:\Users\ada\b.exe', "a.EXE"),
        ("/home/ada/Secret Project/run", None),
        ("...token=3AC7789447", None),
        ("[Not Found]", None),
        ("", None),
    ],
)
def test_only_the_programs_name_is_kept(command_line, name):
    assert program_name(command_line) == name
