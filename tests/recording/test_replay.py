"""How a recording is played, and which files are refused."""

import json
import time
from dataclasses import replace

import pynvml as nvml
import pytest

from nvgpu_exporter.recording import format as file_format
from nvgpu_exporter.recording.format import RecordedAnswer, encode, is_recording, load_recording
from nvgpu_exporter.recording.replay import Playback, Replay
from nvgpu_exporter.runtime.errors import UserError
from tests.recording.test_fixtures import FOLDER
from tests.support.exporter import run

FIXTURE = FOLDER / "stub-not-a-real-gpu.json"
RECORDING = load_recording(FIXTURE)
ENERGY, ECC, REPLAYS = nvml.NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION, nvml.NVML_FI_DEV_ECC_SBE_VOL_TOTAL, 94


@pytest.fixture
def play(monkeypatch):
    """Puts the fixture below this process's pynvml, with other answers and some seconds in. Gives GPU 0."""

    def start(seconds=0.0, **changed):
        monkeypatch.setattr(nvml, "nvmlLib", None)
        monkeypatch.setattr(nvml, "_nvmlGetFunctionPointer_cache", {})
        Replay(replace(RECORDING, calls=RECORDING.calls | changed), time.monotonic() - seconds).install()
        return nvml.nvmlDeviceGetHandleByIndex(0)

    return start


def field(number, *values):
    """One answer every 100 s."""
    answers = [RecordedAnswer(100_000 * at, 1, 0, [value, 3, 0, 0, 0]) for at, value in enumerate(values)]
    return {f"field(gpu0, {number}, 0)": answers}


def fields(gpu, *ids):
    return [each.nvmlReturn or each.value.ullVal for each in nvml.nvmlDeviceGetFieldValues(gpu, ids)]


def test_fields_can_be_asked_for_in_any_batch_and_an_unrecorded_one_is_unsupported(play):
    assert fields(play(), REPLAYS, 9999, nvml.NVML_FI_DEV_POWER_CURRENT_LIMIT) == [
        6,
        nvml.NVML_ERROR_NOT_SUPPORTED,
        650_000,
    ]


def test_an_unrecorded_call_is_unsupported(play):
    gpu = play()
    with pytest.raises(nvml.NVMLError_NotSupported):
        nvml.nvmlDeviceGetClockInfo(gpu, 17)
    with pytest.raises(nvml.NVMLError_FunctionNotFound):
        nvml.nvmlDeviceGetIrqNum(gpu)


def test_a_list_can_be_asked_for_in_two_calls_as_pynvml_does(play):
    gpu = play()

    assert [each.usedGpuMemory for each in nvml.nvmlDeviceGetComputeRunningProcesses(gpu)] == [16 * 2**20]
    _, samples = nvml.nvmlDeviceGetSamples(gpu, nvml.NVML_TOTAL_POWER_SAMPLES, 0)
    assert len(samples) == 120
    assert time.time() - 60 < samples[-1].timeStamp / 1e6 <= time.time()


@pytest.mark.parametrize(("seconds", "energy", "errors"), [(50, 1500, 4), (150, 3000, 5), (400, 7000, 6)])
def test_energy_moves_between_answers_and_after_the_last_but_errors_do_not(play, seconds, energy, errors):
    gpu = play(seconds, **field(ENERGY, 1000, 2000, 4000), **field(ECC, 4, 5, 6))

    assert fields(gpu, ENERGY, ECC) == [pytest.approx(energy, abs=200), errors]


def test_the_uptime_follows_the_clock(play):
    gpu = play(500, **{"nvmlDeviceGetGpuUptime_v1(gpu0)": [RecordedAnswer(0, 1, 0, [[7000]])]})

    assert 7500 <= nvml.nvmlDeviceGetGpuUptime_v1(gpu).uptime < 7600


def test_a_call_takes_its_recorded_time_and_gives_its_code(play):
    gpu = play(**{"nvmlDeviceGetPowerUsage(gpu0)": [RecordedAnswer(0, 30_000, nvml.NVML_ERROR_GPU_IS_LOST, [])]})
    began = time.monotonic()
    with pytest.raises(nvml.NVMLError_GpuIsLost):
        nvml.nvmlDeviceGetPowerUsage(gpu)
    assert time.monotonic() - began >= 0.03


@pytest.mark.parametrize("values", [[], [-1], [2**80], [None], [{"a": 1}], [[1.5]], [1, 2]])
def test_an_edited_answer_is_a_failed_call(play, values):
    gpu = play(**{"nvmlDeviceGetPowerUsage(gpu0)": [RecordedAnswer(0, 1, 0, values)]})
    with pytest.raises(nvml.NVMLError_Unknown):
        nvml.nvmlDeviceGetPowerUsage(gpu)


def test_a_replay_says_when_its_first_fault_comes(caplog):
    Playback(RECORDING)
    Playback(replace(RECORDING, calls={"f(gpu0)": [RecordedAnswer(0, 1, 0, []), RecordedAnswer(8000, 1, "hang", [])]}))

    assert [message.partition(";")[0] for message in caplog.messages] == ["a fault begins 8 s into this recording"]


def test_a_text_that_is_too_long_stays_inside_its_buffer(play):
    assert (
        nvml.nvmlDeviceGetName(play(**{"nvmlDeviceGetName(gpu0)": [RecordedAnswer(0, 1, 0, ["x" * 9999])]})) == "x" * 95
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_reads_the_same(tmp_path, encoding):
    text = json.dumps(json.loads(FIXTURE.read_text()), indent=1, sort_keys=True).replace("\n", "\r\n")
    (path := tmp_path / "saved.txt").write_text(text, encoding)

    assert is_recording(path)
    assert load_recording(path) == RECORDING


def edited(**members):
    return json.dumps({"format": file_format.FORMAT, "version": 1, "about": {}, "calls": {}} | members)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(FIXTURE.read_text()[:5000], "is cut short", id="cut"),
        pytest.param('{"a":' * 100_000, "is not JSON", id="deep"),
        pytest.param("{" + " " * file_format.MAX_BYTES, "larger than the limit of 16 MiB", id="large"),
        ('{"gpus": []}', "not a recording"),
        (edited(version=2), "has format version 2, and this release reads 1"),
        (edited(calls={"f\x1b()": [[0, 1]]}), r"damaged at calls/f\\x1b"),
        (edited(calls={"f()": []}), "damaged at f"),
        (edited(calls={"f()": [[0, -1, 0, []]]}), "damaged at f"),
    ],
)
def test_a_bad_file_is_refused_with_the_reason(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(UserError, match=message):
        load_recording(tmp_path / "bad.json")


def test_a_recording_past_the_limit_loses_its_oldest_answers(tmp_path, monkeypatch):
    monkeypatch.setattr(file_format, "MAX_BYTES", len(encode(RECORDING)) - 1)
    (tmp_path / "out.json").write_bytes(encode(RECORDING))

    calls = load_recording(tmp_path / "out.json").calls

    assert {key: answers[-1] for key, answers in calls.items()} == {k: v[-1] for k, v in RECORDING.calls.items()}


def test_the_server_plays_a_recording_with_its_processes_and_moving_counters(start_exporter):
    exporter = start_exporter("--replay", FIXTURE, "--collector.processes")
    last = RECORDING.last_read[1]

    later = exporter.scrape_until(
        lambda metrics: (
            (metrics.value("energy_joules_total", uuid=last["uuid"]) or 0) > last["energy_joules_total"] + 100
        )
    )

    assert later.value("temperature_celsius", uuid=last["uuid"]) == last["temperature_celsius"]
    assert later.value("exporter_build_info", source="replay") == 1
    (process,) = exporter.get("/api/v1/snapshot").json()["gpus"][1]["processes"]
    assert last[f"memory of pid {process['pid']}"] == process["memory_used_bytes"]


def test_check_reads_a_recording_too():
    result = run("check", "--replay", FIXTURE)

    assert (result.returncode, result.stdout.count("NVIDIA Stub")) == (0, 2)
