"""What Nomad is told of a simulated node as it changes."""

import json
import re
from pathlib import Path

import pytest

from nvgpu_exporter import Monitor
from nvgpu_exporter.commands.nomad.devices import list_devices
from nvgpu_exporter.commands.nomad.fingerprint import fingerprint
from nvgpu_exporter.commands.nomad.stats import stats
from nvgpu_exporter.model import Driver, DriverState, Gpu, Snapshot
from nvgpu_exporter.settings.base import load
from nvgpu_exporter.settings.monitor import SamplerSettings
from tests.support.programs import ROOT
from tests.support.simulator import DEMO, GPUS, UUIDS
from tests.support.waiting import wait_for

H100 = "NVIDIA H100 80GB HBM3"
MIG = GPUS[6]["mig_devices"]
SLICES = [device["uuid"] for device in MIG]
MIB = 2**20
NO_PERMISSION, NOT_SUPPORTED, GPU_IS_LOST, UNKNOWN = 4, 3, 15, 999


class Node:
    """A simulated node, and its devices as the plugin lists them."""

    def __init__(self, monitor, script):
        self._monitor, self._script, self._devices = monitor, script, ()

    def look(self, *changes, **script):
        write_script(self._script, changes, **script)
        snapshot = self._monitor.snapshot()
        self._devices = list_devices(snapshot, self._devices)
        self.groups = {group.model: group for group in fingerprint(self._devices).groups}
        self.stats = {group.model: group.devices for group in stats(self._devices, snapshot.timestamp_seconds).groups}
        assert {model: sorted(devices) for model, devices in self.stats.items()} == self.ids
        return self

    @property
    def ids(self):
        return {model: [device.id for device in group.devices] for model, group in self.groups.items()}

    @property
    def attributes(self):
        return {
            model: {name: getattr(value, value.WhichOneof("value")) for name, value in group.attributes.items()}
            for model, group in self.groups.items()
        }

    @property
    def unhealthy(self):
        devices = (device for group in self.groups.values() for device in group.devices)
        return {device.id: device.description for device in devices if not device.healthy}

    def shown(self, device_id):
        [device] = (devices[device_id] for devices in self.stats.values() if device_id in devices)
        return {name: as_text(stat) for name, stat in {**device.table.stats, "summary": device.summary}.items()}


def as_text(stat):
    if stat.HasField("text"):
        return stat.text.value
    numbers = (getattr(stat, part).value for part in ("numerator", "denominator") if stat.HasField(part))
    return f"{'/'.join(map(str, numbers))} {stat.unit}"


def write_script(path, changes, **script):
    path.with_suffix(".new").write_text(json.dumps({"changes": changes, **script}))
    path.with_suffix(".new").replace(path)


@pytest.fixture
def open_node(servers, tmp_path):
    def open_it(*changes, flags=DEMO):
        script = tmp_path / "script.json"
        write_script(script, changes)
        arguments = ["--read-timeout=20s", "--collector.enable=ecc_locations,compat", f"--sim.script={script}", *flags]
        return Node(servers.enter_context(Monitor.from_settings(load(SamplerSettings, arguments))), script).look(
            *changes
        )

    return open_it


def test_stats_have_hashicorps_names_and_real_units_and_a_failed_one_is_not_available(open_node):
    values = {
        "utilization": 29,
        "memory_utilization": 57,
        "encoder_utilization": 7,
        "decoder_utilization": 0,
        "power_average": 312_900,
        "temperature": 61,
        "ecc_locations": {"l1_cache": 1, "l2_cache": 2, "device_memory": 3},
    }
    node = open_node({"gpu": 0, "set": values})
    expected = {
        "summary": "71484/81559 MiB",
        "Used Memory": "71484 MiB",
        "Memory state": "71484/81559 MiB",
        "BAR1 buffer state": "71485/131072 MiB",
        "Power usage": "312/700 W",
        "GPU utilization": "29 %",
        "Memory utilization": "57 %",
        "Encoder utilization": "7 %",
        "Decoder utilization": "0 %",
        "Temperature": "61 C",
        "ECC L1 errors": "1 #",
        "ECC L2 errors": "2 #",
        "ECC memory errors": "3 #",
    }
    assert node.shown(UUIDS[0]) == expected
    assert node.stats[H100][UUIDS[0]].summary.description == "Memory in use by the device"

    attributes = node.attributes
    node.look({"gpu": 0, "set": values}, {"call": "nvmlDeviceGetMemoryInfo*", "error": UNKNOWN})
    assert node.shown(UUIDS[0]) == expected | dict.fromkeys(("summary", "Used Memory", "Memory state"), "N/A")
    assert node.attributes == attributes
    assert node.unhealthy == {}


def test_a_mig_device_has_its_own_memory_and_none_of_the_boards_power(open_node):
    node = open_node({"gpu": 6, "set": {"temperature": 55}})
    assert {name: text for name, text in node.shown(SLICES[1]).items() if text != "N/A"} == {
        "summary": "11903/20096 MiB",
        "Used Memory": "11903 MiB",
        "Memory state": "11903/20096 MiB",
        "BAR1 buffer state": "0/32766 MiB",
        "Temperature": "55 C",
    }
    assert node.attributes[f"{H100} MIG 2g.20gb"] == node.attributes[H100] | {"memory": 20096, "bar1": 32766}


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ({"changes": [{"gpu": gpu, "error": GPU_IS_LOST} for gpu in (0, 6)]}, "lost"),
        ({"changes": [{"gpu": gpu, "call": "*ByIndex*", "error": NO_PERMISSION} for gpu in (0, 6)]}, "no_permission"),
        ({"changes": [], "order": [1, 2, 3, 4, 5, 7]}, "gone"),
    ],
    ids=["lost", "no_permission", "gone"],
)
def test_a_gpu_that_is_down_stays_with_its_attributes_and_slices_but_no_stats(open_node, script, reason):
    node = open_node()
    ids, attributes = node.ids, node.attributes
    node.look(*script["changes"], order=script.get("order", list(range(8))))
    assert (node.ids, node.attributes) == (ids, attributes)
    assert {name: text.partition(":")[0] for name, text in node.unhealthy.items()} == dict.fromkeys(
        [UUIDS[0], *SLICES], reason
    )
    assert {*node.shown(UUIDS[0]).values(), *node.shown(SLICES[0]).values()} == {"N/A"}
    assert node.shown(UUIDS[1])["Used Memory"] == "71484 MiB"


def test_a_stuck_gpu_gets_no_work_even_before_it_counts_as_failed(open_node):
    node = open_node(flags=(*DEMO, "--read-timeout=600ms"))
    wait_for(lambda: node.look().groups and not node.unhealthy, "a read that is on time")
    stuck = {UUIDS[3]: "stuck: the GPU missed the read deadline; action: check_logs"}
    wait_for(lambda: node.look({"gpu": 3, "hang": True}).unhealthy == stuck, "GPU 3 alone to be unhealthy")


def test_a_gpu_that_never_answered_or_has_no_uuid_is_listed_but_not_offered(open_node):
    node = open_node({"gpu": 2, "error": GPU_IS_LOST}, {"gpu": 3, "call": "nvmlDeviceGetUUID", "error": NOT_SUPPORTED})
    assert {name: text.partition(":")[0] for name, text in node.unhealthy.items()} == {
        "unknown-2": "lost",
        "unknown-3": "no_uuid",
    }
    assert node.ids["N/A"] == ["unknown-2"]
    assert node.attributes["N/A"] == {"driver_version": "590.48.01"}


def test_a_group_has_the_least_of_each_attribute(open_node):
    node = open_node({"gpu": 4, "set": {"power_limit": 450_000, "persistence_mode": 0, "pcie_generation_max": 4}})
    assert {name: node.attributes[H100][name] for name in ("power", "persistence_mode", "pci_bandwidth")} == {
        "power": 450,
        "persistence_mode": "0",
        "pci_bandwidth": 32768,
    }


def test_a_gpu_without_memory_of_its_own_has_the_hosts_and_says_so(open_node):
    unified = dict.fromkeys(("memory_total", "memory_used", "memory_free", "bar1_total", "bar1_used"))
    node = open_node(
        {"gpu": 0, "set": {"name": "NVIDIA GB10"}},  # its driver gives figures for the memory
        {"gpu": 2, "set": unified | {"name": "unheard of"}},
        {"gpu": 1, "set": {"name": "failing"}},
        {"gpu": 1, "call": "nvmlDeviceGet*MemoryInfo*", "error": UNKNOWN},
    )
    host_mib = int(re.search(r"MemTotal: +(\d+)", Path("/proc/meminfo").read_text())[1]) // 1024
    attributes = node.attributes
    assert (attributes["NVIDIA GB10"]["memory"], attributes["NVIDIA GB10"]["memory_source"]) == (host_mib, "host")
    assert attributes["unheard of"]["memory_source"] == "host"
    assert node.shown(UUIDS[0])["Used Memory"] == "N/A"
    assert attributes["failing"].keys().isdisjoint(("memory", "memory_source"))
    assert "memory_source" not in attributes[H100]

    node.look({"gpu": 0, "set": unified | {"name": "NVIDIA GB10"}}, {"call": "*UtilizationRates", "error": UNKNOWN})
    assert node.shown(UUIDS[0])["GPU utilization"] == "N/A"
    assert node.attributes["NVIDIA GB10"] == attributes["NVIDIA GB10"]


def test_slicing_anew_replaces_the_devices(open_node):
    node = open_node()
    halves = [MIG[0] | {"uuid": f"MIG-half-{n}", "compute_instance": n, "profile": "1c.3g.40gb"} for n in (0, 1)]
    node.look({"gpu": 6, "set": {"mig_devices": halves}})
    assert node.ids.keys() == {H100, f"{H100} MIG 1c.3g.40gb"}
    assert node.ids[f"{H100} MIG 1c.3g.40gb"] == ["MIG-half-0", "MIG-half-1"]
    assert node.shown("MIG-half-0")["summary"] == node.shown("MIG-half-1")["summary"] == "27323/40448 MiB"

    node.look({"gpu": 6, "set": {"mig_devices": []}})
    assert node.ids == {H100: sorted([*UUIDS[:6], UUIDS[7]])}
    node.look({"gpu": 6, "set": {"mig_devices": [], "mig_mode": [0, 0]}})
    assert node.ids == {H100: sorted(UUIDS)}


def test_a_failed_call_never_makes_busy_slices_look_like_a_free_device(open_node):
    nameless = {"gpu": 6, "set": {"mig_devices": [{k: v for k, v in each.items() if k != "uuid"} for each in MIG]}}
    node = open_node(nameless)
    assert [text.partition(":")[0] for text in node.unhealthy.values()] == ["no_uuid"] * 4

    ids = node.look().ids
    assert ids[f"{H100} MIG 3g.40gb"] == [SLICES[0]]
    failures = [{"gpu": 6, "call": call, "error": UNKNOWN} for call in ("*MaxMigDeviceCount", "*MigMode")]
    for change in (nameless, *failures):
        assert (node.look(change).ids, node.unhealthy) == (ids, {})


def test_a_replayed_capture_has_mig_devices_without_uuids_or_profiles(open_node):
    node = open_node(flags=("--replay", str(ROOT / "tests" / "fixtures" / "mig.xml")))
    parent = "MIG-GPU-cccccccc-9999-4aaa-8bbb-cccccccccccc"
    assert node.ids == {
        "NVIDIA A30 MIG 12032MiB": [f"{parent}/1/0", f"{parent}/1/1"],
        "NVIDIA A30 MIG 5952MiB": [f"{parent}/5/0"],
    }
    assert [text.partition(":")[0] for text in node.unhealthy.values()] == ["ecc_uncorrectable"] * 3
    repaired = {"set": {"ecc_errors": {"uncorrected.volatile": 0}, "remapped_rows": [0, 0, 0, 0]}}
    assert node.look(repaired).unhealthy == {}


def test_a_reading_that_a_slow_driver_left_no_time_for_is_not_taken_as_unsupported():
    def listed(*skipped):
        gpu = Gpu("GPU-a", 0, readings={"temperature_celsius": 40}, skipped_readings=skipped)
        return list_devices(Snapshot("node", "nvml", 0, 0, Driver(DriverState.UP, 1), (gpu,)), ())

    assert [device.shares_host_memory for device in listed()] == [True]
    assert [device.shares_host_memory for device in listed("memory_total_bytes")] == [False]
    assert listed("mig_mode_enabled", "mig_devices") == ()
