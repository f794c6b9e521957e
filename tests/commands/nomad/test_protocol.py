"""The plugin as a process, called the way Nomad calls it."""

import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import grpc
import msgpack
import pytest

from nvgpu_exporter.commands.nomad.messages import messages
from tests.support.exporter import environment, run
from tests.support.nomad import PLUGIN, Scripted
from tests.support.processes import children, is_running
from tests.support.simulator import DEMO, GPUS, UUIDS, calls
from tests.support.waiting import wait_for

COOKIE = {"NOMAD_PLUGIN_MAGIC_COOKIE": "e4327c2e01eabfd75a8a67adb114fb34a757d57eee7728d857a8cec6e91a7255"}
BASE = "/hashicorp.nomad.plugins.base.proto.BasePlugin"
DEVICE = "/hashicorp.nomad.plugins.device.DevicePlugin"
LIBRARY_NOT_FOUND = 12
SLICES = [device["uuid"] for device in GPUS[6]["mig_devices"]]


class PluginProcess(Scripted):
    """The plugin as a child process, with the test in the place of Nomad."""

    def __init__(self, *flags, env=None):
        super().__init__(())
        self.journal = self.folder / "journal"
        self.play(journal=str(self.journal))
        self._flags = flags
        self._env = environment(
            COOKIE | {"NVGPU_SIM_SCRIPT": str(self.script), "NVGPU_READ_TIMEOUT": "20s"} | (env or {})
        )

    def start(self):
        self.launch(PLUGIN, *self._flags, env=self._env)
        self.handshake = wait_for(lambda: self.assert_running() or (self.log.endswith("\n") and self.log)).strip()
        self.socket = Path(self.handshake.split("|")[3])
        self._channel = grpc.insecure_channel(f"unix:{self.socket}")

    def stop(self):
        self._channel.close()
        return super().stop()

    def call(self, path, request=None):
        return self._channel.unary_unary(path)(request.SerializeToString() if request else b"", timeout=60)

    def configure(self, **options):
        self.call(f"{BASE}/SetConfig", messages.ConfigRequest(packed=msgpack.packb(options)))

    def reserve(self, *ids):
        reply = messages.Reserved.FromString(self.call(f"{DEVICE}/Reserve", messages.ReserveRequest(ids=ids)))
        return dict(reply.reservation.environment)

    def fingerprints(self):
        """Each as the description of every device, by id."""
        for data in self._channel.unary_stream(f"{DEVICE}/Fingerprint")(b"", timeout=120):
            groups = messages.Fingerprint.FromString(data).groups
            assert all(device.healthy != bool(device.description) for group in groups for device in group.devices)
            yield {device.id: device.description for group in groups for device in group.devices}

    def stats(self, **interval):
        request = messages.StatsRequest(interval=interval).SerializeToString()
        for data in self._channel.unary_stream(f"{DEVICE}/Stats")(request, timeout=120):
            groups = messages.Stats.FromString(data).groups
            yield {name: device for group in groups for name, device in group.devices.items()}


@pytest.fixture
def start_plugin(servers):
    return lambda *flags, **options: servers.enter_context(PluginProcess(*flags, **options))


def first(stream, condition):
    return next(filter(condition, stream))


def seconds(device):
    return device.time.seconds + device.time.nanos / 1e9


def test_being_asked_about_itself_does_not_open_the_driver(start_plugin, tmp_path):
    too_long_for_a_socket = tmp_path / ("x" * 100)
    too_long_for_a_socket.mkdir()
    plugin = start_plugin(*DEMO, env={"TMPDIR": str(too_long_for_a_socket)})
    assert plugin.handshake == f"1|2|unix|{plugin.socket}|grpc"
    assert stat.S_IMODE(plugin.socket.parent.stat().st_mode) == 0o700
    info = messages.PluginInfo.FromString(plugin.call(f"{BASE}/PluginInfo"))
    assert (info.type, info.api_versions, info.name) == (3, ["v0.1.0"], "nvgpu")
    plugin.configure(enabled=True)
    assert children(plugin.process.pid) == []

    plugin.configure(enabled=False)
    assert next(plugin.fingerprints()) == next(plugin.stats()) == {}
    with pytest.raises(grpc.RpcError, match="unknown device ids"):
        plugin.reserve(UUIDS[0])
    assert children(plugin.process.pid) == []

    plugin.call("/plugin.GRPCController/Shutdown")
    assert plugin.process.wait(60) == 0
    assert not plugin.socket.parent.exists()
    assert not calls(plugin.journal)


def test_reserve_names_the_devices_and_refuses_all_others(start_plugin):
    plugin = start_plugin(env={"NVGPU_DEMO": "true", "NODE_NAME": "node-a", "NVGPU_COLLECTOR_DISABLE": "mig,modes"})
    plugin.configure(ignored_gpu_ids=[UUIDS[1], SLICES[0]])
    assert plugin.reserve(UUIDS[2], SLICES[1]) == {"NVIDIA_VISIBLE_DEVICES": f"{UUIDS[2]},{SLICES[1]}"}
    assert plugin.reserve() == {}
    sliced_parent = UUIDS[6]
    for refused in ("all", UUIDS[1], SLICES[0], sliced_parent):
        with pytest.raises(grpc.RpcError) as error:
            plugin.reserve(UUIDS[0], refused)
        assert error.value.details() == f"unknown device ids: {refused}"

    plugin.configure(ignored_gpu_ids=[sliced_parent])
    assert next(plugin.fingerprints()).keys() == {*UUIDS[:6], UUIDS[7]}
    made = calls(plugin.journal)
    assert made["nvmlDeviceGetMemoryErrorCounter"]
    assert [name for name in made if any(part in name for part in ("Gpm", "Process", "Fan", "NvLink", "Samples"))] == []


def test_a_fingerprint_is_sent_again_only_for_a_change_of_devices_or_health(start_plugin):
    plugin = start_plugin(*DEMO)
    plugin.configure(fingerprint_period="50ms")
    fingerprints = plugin.fingerprints()
    well = next(fingerprints)
    assert well == dict.fromkeys([*UUIDS[:6], UUIDS[7], *SLICES], "")

    before = time.time()
    assert before <= seconds(next(plugin.stats(seconds=3600))[UUIDS[0]]) <= time.time()

    stats = plugin.stats(nanos=50_000_000)

    def heat(celsius):
        plugin.play({"gpu": 0, "set": {"temperature": celsius, "clocks": {"graphics": celsius}}})
        first(stats, lambda devices: devices[UUIDS[0]].table.stats["Temperature"].numerator.value == celsius)

    heat(90)  # degraded, and still fit for work
    heat(96)
    hot = "critically_hot: the GPU has reached its shutdown temperature; action: check_cooling"
    assert next(fingerprints) == well | {UUIDS[0]: hot}
    heat(99)
    heat(60)
    assert next(fingerprints) == well


def test_stats_keep_their_interval_and_blank_the_last_devices_when_none_is_left(start_plugin):
    plugin = start_plugin(*DEMO)
    plugin.play(order=[6])
    began = time.time()
    stats = plugin.stats(nanos=100_000_000)
    times = [seconds(next(stats)[SLICES[0]]) for _ in range(6)]
    assert times == sorted(set(times))
    assert times[-1] - began >= 0.5

    plugin.play({"gpu": 6, "set": {"mig_devices": []}}, order=[6])
    blank = first(stats, lambda devices: all(each.summary.text.value == "N/A" for each in devices.values()))
    assert blank
    assert next(plugin.fingerprints()) == {}


def test_stats_alone_find_a_driver_that_comes_late(start_plugin):
    plugin = start_plugin(*DEMO)
    plugin.play({"error": LIBRARY_NOT_FOUND})
    stats = plugin.stats(nanos=50_000_000)
    assert next(stats) == {}
    plugin.play()
    assert first(stats, bool)[UUIDS[5]].summary.numerator.value == 58944


def test_sigusr1_lets_go_of_the_driver_and_only_clear_ends_an_xid(start_plugin, tmp_path):
    plugin = start_plugin(*DEMO, "--state.dir", tmp_path / "state")
    plugin.configure(fingerprint_period="1h")
    fingerprints, stats = plugin.fingerprints(), plugin.stats(nanos=250_000_000)
    well = next(fingerprints)
    next(stats)
    plugin.play({"gpu": 6, "xid": 48, "at": time.time() + 0.1})
    failed = well | dict.fromkeys(SLICES, "xid_48: double-bit ECC error; action: reset_gpu")
    assert next(fingerprints) == failed

    plugin.play()
    plugin.process.send_signal(signal.SIGINT)  # meant for Nomad
    plugin.process.send_signal(signal.SIGUSR1)
    released = dict.fromkeys(well, "released: the plugin has let go of the driver")
    first(fingerprints, lambda devices: devices == released)
    first(stats, lambda devices: [each.summary.text.value for each in devices.values()] == ["N/A"] * len(well))
    wait_for(lambda: not children(plugin.process.pid), "the worker to end")

    plugin.process.send_signal(signal.SIGUSR2)
    assert next(fingerprints) == failed
    cleared = run("clear", "6", "--state.dir", tmp_path / "state")
    assert cleared.returncode == 0, cleared.stderr
    assert next(fingerprints) == well

    [worker] = children(plugin.process.pid)
    os.kill(plugin.process.pid, signal.SIGKILL)
    wait_for(lambda: not is_running(worker), "the worker to follow the plugin")
    plugin.socket.unlink()
    plugin.socket.parent.rmdir()


def test_a_capture_that_cannot_be_read_is_logged_and_tried_again(start_plugin, tmp_path):
    plugin = start_plugin("--replay", tmp_path / "late.xml")
    plugin.configure(fingerprint_period="50ms")
    fingerprints = plugin.fingerprints()
    assert next(fingerprints) == {}
    assert '"@level": "error", "@message": "cannot read the GPUs: ' in plugin.log
    assert "Traceback" not in plugin.log
    (tmp_path / "late.xml").symlink_to(Path(__file__).parents[2] / "fixtures" / "two-gpus.xml")
    assert len(next(fingerprints)) == 2


@pytest.mark.parametrize(
    ("hidden", "message"),
    [("", "Nomad starts this program: link it into"), ("grpc", "grpc is not installed; from the project's folder")],
)
def test_a_person_who_runs_it_is_told_what_to_do(hidden, message):
    code = (
        f"import sys; sys.modules[{hidden!r}] = None; from nvgpu_exporter.commands.nomad import main; sys.exit(main())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment(), timeout=60)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert done.stderr.startswith(f"nvgpu-nomad-plugin: {message}")
