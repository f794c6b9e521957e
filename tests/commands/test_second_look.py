import json

import pytest

from nvgpu_exporter.commands.check.second_look import seconds_to_watch
from nvgpu_exporter.model import Driver, DriverState, Gpu, Snapshot
from tests.support.exporter import run


@pytest.mark.parametrize(
    ("source", "readings", "seconds"),
    [
        ("nvml", {"clock_event_active.hw_slowdown": 0, "pcie_replays_total": 12}, 0),
        ("nvml", {"ecc_errors_total.corrected.volatile": 17_700}, 1),
        ("nvml", {"clock_event_active.hw_slowdown": 1}, 2),
        ("replay", {"clock_event_active.hw_slowdown": 1}, 0),
    ],
)
def test_only_a_sign_of_a_storm_or_a_slowdown_is_worth_a_wait(source, readings, seconds):
    gpus = (Gpu("GPU-a", 0, readings=readings),)
    assert seconds_to_watch(Snapshot("node", source, 0, 0, Driver(DriverState.UP), gpus)) == seconds


def test_check_finds_a_hardware_slowdown_that_lasts(tmp_path):
    (tmp_path / "script.json").write_text(json.dumps({"changes": [{"gpu": 2, "set": {"clock_events": 0x8}}]}))
    result = run("check", "--demo", "--sim.script", tmp_path / "script.json", "--read-timeout=60s", "--wait=2m")
    assert result.stdout.splitlines()[0] == "DEGRADED: GPU 2 hw_slowdown (check_power) [demo data]"


@pytest.mark.parametrize(
    ("uptime", "log", "status"),
    [(60, "", 0), (600, "", 1), (600, "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  580.65.06\n", 0)],
)
def test_check_gives_the_fabric_its_time_after_a_boot_or_a_load_of_the_driver(tmp_path, uptime, log, status):
    (tmp_path / "script.json").write_text(json.dumps({"order": [0], "changes": [{"set": {"fabric": [2, 0]}}]}))
    (tmp_path / "uptime").write_text(f"{uptime}.00 99.00\n")
    (tmp_path / "kern.log").write_text(log)
    paths = (
        f"--sim.script={tmp_path}/script.json",
        f"--path.procfs={tmp_path}",
        f"--kernel-log.path={tmp_path}/kern.log",
    )
    result = run("check", "--demo", "--read-timeout=60s", *paths)
    assert (result.returncode, "fabric_not_ready" in result.stdout) == (status, bool(status))
