"""A real Nomad agent loads the plugin."""

import os
import signal

import pytest

from tests.support.nomad import Nomad, descendants
from tests.support.processes import is_running
from tests.support.simulator import DEMO, GPUS, UUIDS
from tests.support.waiting import wait_for

H100 = "NVIDIA H100 80GB HBM3"
SLICES = [device["uuid"] for device in GPUS[6]["mig_devices"]]
OFFERED = {*UUIDS[:6], *SLICES}
LONG_TIMEOUT = "--read-timeout=20s"
DRIVER_NOT_LOADED, GPU_IS_LOST = 9, 15

JOB = """
job "look" {
  type = "batch"
  group "look" {
    task "look" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "echo $NVIDIA_VISIBLE_DEVICES > %s"]
      }
      resources {
        cpu    = 1
        memory = 32
        device "nvidia/gpu" {
          count = 2
          constraint {
            attribute = "${device.attr.memory}"
            operator  = ">="
            value     = "60 GiB"
          }
          constraint {
            attribute = "${device.attr.power}"
            operator  = ">="
            value     = "700 W"
          }
        }
      }
    }
  }
}
"""


def unhealthy(nomad):
    return {name: device["HealthDescription"] for name, device in nomad.devices().items() if not device["Healthy"]}


def all_well(nomad):
    return {name for name, device in nomad.devices().items() if device["Healthy"]} == OFFERED


@pytest.fixture(scope="module")
def agent():
    with Nomad(*DEMO, LONG_TIMEOUT, options=f'ignored_gpu_ids = ["{UUIDS[7]}"]\nfingerprint_period = "1h"') as nomad:
        yield nomad


@pytest.fixture
def nomad(agent):
    agent.play()
    wait_for(lambda: all_well(agent), "the GPUs to be healthy")
    return agent


def test_the_node_lists_the_gpus_with_their_attributes_and_stats(nomad):
    groups = nomad.groups()
    assert {name: len(group["Instances"]) for name, group in groups.items()} == {
        H100: 6,
        f"{H100} MIG 1g.10gb": 2,
        f"{H100} MIG 2g.20gb": 1,
        f"{H100} MIG 3g.40gb": 1,
    }
    assert {(group["Vendor"], group["Type"]) for group in groups.values()} == {("nvidia", "gpu")}
    attributes = groups[H100]["Attributes"]
    assert {name: (value.get("String", value.get("Int")), value["Unit"]) for name, value in attributes.items()} == {
        "memory": (81559, "MiB"),
        "bar1": (131072, "MiB"),
        "power": (700, "W"),
        "cores_clock": (1980, "MHz"),
        "memory_clock": (2619, "MHz"),
        "pci_bandwidth": (49152, "MB/s"),
        "driver_version": ("590.48.01", ""),
        "display_state": ("0", ""),
        "persistence_mode": ("1", ""),
    }
    assert nomad.devices()[UUIDS[0]]["Locality"] == {"PciBusID": "00000000:18:00.0"}

    wait_for(lambda: nomad.stats().keys() == OFFERED, "stats")
    shown = " ".join(nomad.cli("node", "status", "-self", "-stats").split())
    assert f"nvidia/gpu/{H100}[{UUIDS[5]}] 58944 / 81559 MiB" in shown
    assert f"nvidia/gpu/{H100} MIG 2g.20gb[{SLICES[1]}] 11903 / 20096 MiB" in shown
    assert "Used Memory = 58944 MiB" in shown
    assert "GPU utilization = 0 %" in shown
    assert "GPU utilization = N/A" in shown


def test_gpus_fail_and_a_job_gets_the_two_that_are_left(nomad):
    nomad.play(*({"gpu": gpu, "error": GPU_IS_LOST} for gpu in range(4)))
    lost = dict.fromkeys(UUIDS[:4], "lost: the GPU has fallen off the bus; action: reboot_node")
    wait_for(lambda: unhealthy(nomad) == lost, "Nomad to hear, long before the next fingerprint period")
    wait_for(lambda: nomad.stats().get(UUIDS[0], {}).get("Summary", {}).get("StringVal") == "N/A", "the figure to go")
    assert "[WARN]  client.device_mgr.nvgpu-nomad-plugin: GPU 0 is failed" in nomad.log

    seen = nomad.folder / "seen"
    nomad.cli("job", "run", "-detach", "-", stdin=JOB % seen)
    given = wait_for(lambda: seen.exists() and seen.read_text().strip(), "the job to run")
    assert sorted(given.split(",")) == sorted(UUIDS[4:6])
    [allocation] = nomad.get("/v1/allocations?resources=true")
    assert allocation["AllocatedResources"]["Tasks"]["look"]["Devices"][0]["DeviceIDs"] == given.split(",")


def test_the_driver_goes_down_and_comes_back(nomad):
    nomad.play({"error": DRIVER_NOT_LOADED})
    wait_for(lambda: unhealthy(nomad).keys() == OFFERED, "every device to be unhealthy")
    nomad.play()
    wait_for(lambda: all_well(nomad), "the GPUs to return")


def test_nomad_starts_a_terminated_plugin_again(nomad):
    first = nomad.plugin_pid()
    os.kill(first, signal.SIGTERM)
    wait_for(lambda: nomad.plugin_pid() not in (first, None), "a new plugin")
    nomad.play({"gpu": 1, "error": GPU_IS_LOST})
    wait_for(lambda: len(unhealthy(nomad)) == 1, "the new plugin to report")


def test_nomad_starts_beside_a_hung_driver_and_nothing_outlives_its_death():
    with Nomad(*DEMO, "--read-timeout=1s", changes=[{"hang": True}]) as nomad:
        wait_for(lambda: nomad.node()["Status"] == "ready", "the node to be ready")
        assert nomad.devices() == {}
        assert "timeout waiting for initial plugin fingerprint" not in nomad.log

        nomad.play()
        wait_for(lambda: len(nomad.devices()) == len(nomad.stats()) == 11, "the GPUs to appear, with stats")

        family = descendants(nomad.process.pid)
        assert len(family) >= 2
        nomad.process.kill()
        wait_for(lambda: not any(map(is_running, family)), "the plugin and its worker to end")
        assert not list(nomad.folder.glob("nvgpu-nomad-*"))


@pytest.mark.parametrize(
    ("flags", "options", "message"),
    [
        (["--demo.fault=lost:9"], "", "--demo.fault: there is no GPU 9"),
        ([], 'fingerprint_period = "soon"', "fingerprint_period: 'soon' is not a duration"),
    ],
    ids=["flag", "option"],
)
def test_nomad_shows_the_operator_what_is_wrong_with_the_config(servers, flags, options, message):
    nomad = Nomad(*DEMO, *flags, options=options)
    servers.push(nomad)
    nomad.launch_agent()
    assert nomad.process.wait(60) == 1
    assert message in nomad.log
