"""`record`, as a user runs it."""

import ctypes
import getpass
import json
import re
import shutil
import signal
import socket
import subprocess

import pynvml as nvml
import pytest

from nvgpu_exporter.commands import main
from nvgpu_exporter.model.raw import Status
from nvgpu_exporter.recording.anonymise import Anonymiser
from nvgpu_exporter.recording.format import RecordedAnswer, Recording, load_recording
from nvgpu_exporter.recording.shapes import Handles, Plain
from nvgpu_exporter.recording.verdict import call_times, values_of, verdict
from tests.recording.recordings import findings, reading, record
from tests.recording.test_fixtures import FOLDER, mismatches
from tests.support import stub
from tests.support.exporter import COMMAND, environment, run
from tests.support.programs import ROOT
from tests.support.waiting import wait_for

REPORT = ROOT / "tests" / "fixtures" / "two-gpus.xml"
STUB_UUID, STUB_SERIAL = "GPU-00000000-0000-4000-8000-00000000c0de", "1650000000000"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return stub.build(tmp_path_factory.mktemp("stub")).parent


@pytest.fixture(scope="module")
def on_stub(library, tmp_path_factory):
    """A recording of MIG devices with a real process on them, that process's pid, and the file's bytes."""
    folder = tmp_path_factory.mktemp("recorded")
    (folder / "secret-trainer").symlink_to(shutil.which("sleep"))
    with subprocess.Popen([folder / "secret-trainer", "300"]) as job:
        report = REPORT.read_text().replace("GPU-aaaaaaaa-1111-4222-8333-444444444444", STUB_UUID)
        report = report.replace("1650000000017", STUB_SERIAL).replace("<pid>4100<", f"<pid>{job.pid}<")
        new_fields = f"<pdi>0xfeedface</pdi><host_id>7731</host_id><rack>{socket.gethostname()}.lab.example</rack>"
        (folder / "report.xml").write_text(report.replace("<serial>", f"{new_fields}<serial>", 1))
        env = stub.environment(library, gpus=2, mig_instances=2, pids=[job.pid], processes=2, moving=True)
        try:
            recording = record(folder, env=env, nvidia_smi=f"cat {folder}/report.xml")
        finally:
            job.kill()
    return recording, job.pid, (folder / "out.json").read_bytes()


def test_no_identifier_is_in_the_file(on_stub):
    recording, pid, data = on_stub
    secrets = ["00000000c0de", "bbbbbbbb-5555", STUB_SERIAL, "1650000000001", "feedface", ">7731<", "lab.example"]
    secrets += ["secret-trainer", "hunter2", "/home/ada", "tritonserver", "Xorg", "4100000", "4100001", ">4200<"]

    assert [secret for secret in secrets if secret.encode() in data] == []
    assert not re.search(rf"\b({re.escape(socket.gethostname())}|{getpass.getuser()})\b".encode(), data)
    assert not re.search(rf'(\[\[|\],\[){pid},16777216|pid {pid}\b|>{pid}<|"{pid}"'.encode(), data)
    assert pid not in recording.owners


def test_an_identifier_has_the_same_stand_in_everywhere(on_stub):
    recording, _, _ = on_stub
    gpu = recording.last_read[0]
    (pid,) = (pid for pid, owner in recording.owners.items() if owner.get("command") == "command-1")

    assert {answer.values[0] for answer in recording.calls["nvmlDeviceGetUUID(gpu0)"]} == {gpu["uuid"]}
    assert gpu["uuid"] != recording.last_read[1]["uuid"]
    assert (gpu[f"memory of pid {pid}"], recording.owners[pid]["user"]) == (16 * 2**20, "user-1")
    for report in recording.nvidia_smi:
        assert f"<serial>{gpu['serial']}</serial><uuid>{gpu['uuid']}</uuid>" in report
        assert re.search(rf"<pid>{pid}</pid><type>\w+</type><process_name>command-1<", report)


def test_a_new_call_about_people_and_misplaced_pids_are_withheld():
    calls = {
        "nvmlSystemGetProcessName(4242)": [RecordedAnswer(0, 9, 0, ["train.py"])],
        "nvmlDeviceGetComputeRunningProcesses_v3(gpu0)": [RecordedAnswer(0, 9, 0, [[4141, 5, 0, 0], [0, 4242, 5, 0]])],
    }

    assert not re.search("4242|4141|train", json.dumps(Anonymiser().calls(calls)))


def test_the_uuid_of_the_fabrics_cluster_is_replaced_for_the_reader_too():
    fabric = nvml.c_nvmlGpuFabricInfo_v3_t()
    call = Plain("nvmlDeviceGetGpuFabricInfoV", [ctypes.byref(fabric)], Handles())
    ctypes.memset(ctypes.addressof(fabric) + 4, 0xAB, 16)
    fabric.cliqueId = 7

    (part,) = call.read(0)

    assert b"\xab" not in bytes(fabric)
    assert part.values == [[fabric.version, *[0x31313131] * 4, 0, 7]]


def test_the_replay_gives_what_the_live_read_gave(on_stub):
    recording, _, _ = on_stub
    assert {"MIG 2: rate of sm_active_seconds_total", "energy_joules_total"} < recording.last_read[0].keys()
    with reading(recording, paused_at_end=True) as read:
        wait_for(lambda: not mismatches(recording, values_of(read())), "the same values")


def test_it_names_what_disagrees_with_nvidia_smi(on_stub):
    lines = findings(on_stub[0], "Readings that disagree")

    assert "GPU 0: power_limit_watts: the exporter read 650, and nvidia-smi showed 345." in lines
    assert sum(line.startswith("nvidia-smi lists a GPU at") for line in lines) == 1
    assert on_stub[0].verdict[-1].startswith("Not all is well")


def test_a_machine_that_agrees_is_well(tmp_path):
    recording = record(
        tmp_path,
        "--replay",
        REPORT,
        "--collector.disable",
        "nvidia_smi",
        nvidia_smi=f'[ "$*" = "-q -x" ] && cat {REPORT}',
    )

    assert recording.verdict[-1].startswith("All is well"), recording.verdict
    assert "The answers came from --replay, not from a driver." in recording.verdict
    assert sorted(path.name for path in tmp_path.iterdir()) == ["nvidia-smi", "out.json"]


def test_each_reading_is_asked_for_by_field_and_by_single_call(on_stub):
    survey = on_stub[0].survey

    assert survey["nvmlDeviceGetPcieReplayCounter(gpu1)"][0].values == [6] == survey["field(gpu1, 94, 0)"][0].values[:1]
    assert int(on_stub[0].verdict[1].split()[-1].rstrip(".")) >= 30


def test_a_field_that_differs_from_its_call_and_a_slow_call_are_named():
    recording = load_recording(FOLDER / "stub-not-a-real-gpu.json")
    with reading(recording, paused_at_end=True) as read:
        reads = [(0.0, read())]
    reads.append((10.0, reads[0][1]))  # ten seconds in which the energy counter stood still
    pairs = {(1, "pcie_replays_total"): ([6, 6], [7, 8]), (1, "energy_joules_total"): ([10, 30], [20, 40])}
    slow = {"nvmlDeviceGetFanSpeed(gpu0)": [RecordedAnswer(0, 80_000, 0, [1]), RecordedAnswer(1, 90_000, 0, [1])]}

    said = Recording({}, {}, verdict=verdict(Recording({"source": "nvml"}, slow), reads, pairs, "it is missing"))

    first, *energy = findings(said, "Readings that disagree")
    assert first == "GPU 1: pcie_replays_total: the field gave 6, and the single call 7 to 8."
    assert [line[:40] for line in energy] == [f"GPU {index}: the energy counter grew at 0 W, w" for index in (0, 1)]
    assert findings(said, "Slow calls") == ["nvmlDeviceGetFanSpeed usually took 85.0 ms, and at most 90.0 ms."]


def test_a_hang_a_crash_and_an_xid_are_recorded_and_replayed(tmp_path):
    changes = [
        {"gpu": 1, "call": "nvmlDeviceGetTemperatureV", "hang": True},
        {"gpu": 2, "call": "nvmlDeviceGetTemperatureV", "crash": True},
        {"gpu": 4, "call": "nvmlDeviceGetPowerUsage", "delay_seconds": 0.02},
    ]
    (tmp_path / "script.json").write_text(json.dumps({"changes": changes}))
    flags = ("--demo", "--sim.script", tmp_path / "script.json", "--collector.disable", "nvidia_smi,nvlink_links")

    flags += ("--demo.fault", "xid-79:3")

    recording = record(tmp_path, *flags, nvidia_smi="echo 'Unable to determine the device handle'; exit 255")

    trouble = "\n".join(findings(recording, "Trouble"))
    assert re.search(r"nvmlDeviceGetTemperatureV\(gpu1, .*\) hung", trouble)
    assert re.findall(r"\((gpu\d), .*\) crashed the library", trouble) == ["gpu2"]
    assert "GPU 3 reported Xid 79." in trouble
    assert "because it gave no report (exit status 255)" in "".join(recording.verdict)
    assert set(recording.last_read) == {0, 3, 4, 5, 6, 7}
    assert next(each for each in call_times(recording.calls) if "PowerUsage" in each.function)[-1] >= 20_000

    xids, expected = [], [Status.OK, Status.STUCK, Status.CRASHED, *[Status.OK] * 5]
    with reading(recording, 1, xids.append) as read:
        wait_for(lambda: [gpu.status for gpu in read().gpus] == expected and xids, "the same faults")
    assert {(xid.code, xid.uuid) for xid in xids} == {(79, recording.last_read[3]["uuid"])}


def test_ctrl_c_keeps_what_was_recorded_and_leaves_no_journal(library, tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    env = environment(stub.environment(library, gpus=1) | {"TMPDIR": str(temporary), "PATH": ""})
    command = [*COMMAND, "record", "--output", tmp_path / "out.json", "--seconds", "20"]
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        wait_for(lambda: any("GpmMetricsGet" in path.read_text() for path in temporary.glob("*/reads/*")))
        process.send_signal(signal.SIGINT)

    assert (process.returncode, [*temporary.iterdir()]) == (0, [])
    recording = load_recording(tmp_path / "out.json")
    assert recording.last_read[0]["name"] == "NVIDIA Stub 80GB HBM3"
    assert len(recording.calls["nvmlDeviceGetUtilizationRates(gpu0)"]) < 15  # a whole run makes 20 reads


def test_with_no_driver_it_says_so_and_an_earlier_file_stays(tmp_path):
    (tmp_path / "libnvidia-ml.so.1").write_text("not a library, and found before any real one")
    (tmp_path / "out.json").write_text("earlier")

    result = run("record", "--output", tmp_path / "out.json", env={"LD_LIBRARY_PATH": str(tmp_path), "PATH": ""})

    assert (result.returncode, (tmp_path / "out.json").read_text(), len([*tmp_path.iterdir()])) == (2, "earlier", 2)
    assert "there is nothing to record: libnvidia-ml.so.1 was not found" in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "add --output"),
        (("--output", "/no/such/folder.json"), "cannot write /no/such/folder.json: No such file"),
        (("--output", "/"), "not a regular file"),
        (("--output", "x.json", "--seconds", "9999"), "--seconds"),
    ],
)
def test_bad_flags_are_refused_before_recording(flags, message, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("nvgpu_exporter.runtime.logs.configure", lambda *_: None)

    assert main(["record", *flags]) == 2
    assert message in capsys.readouterr().err
