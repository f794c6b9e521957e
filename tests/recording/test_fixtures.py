"""Each file in tests/fixtures/recordings is a test: today's reader must make the same of that machine's answers."""

import re
import time

import pytest

from nvgpu_exporter.catalogue import INFO, READINGS
from nvgpu_exporter.recording.format import load_recording
from nvgpu_exporter.recording.nvidia_smi import shown_in
from nvgpu_exporter.recording.verdict import differences, values_of
from tests.recording.recordings import reading
from tests.support.programs import ROOT

FOLDER = ROOT / "tests" / "fixtures" / "recordings"
PATIENCE_SECONDS = 60  # the driver may open slowly, rates need two reads, and a hung GPU takes a few to be given up
GPM_INTERVAL_SECONDS = 0.15


def is_still_read(key):
    """False for a reading whose row has since left the catalogue."""
    names = {"uuid", "name", "minor_number", "driver_version", "cuda_version", *INFO, *(row.metric for row in READINGS)}
    reading = re.fullmatch(r"(?:MIG \d+: )?(?:rate of )?(\w+)[\w.]*", key)
    return not reading or reading[1] in names


def mismatches(recording, replayed):
    """A reading that was added since the recording has no recorded value, so nvidia-smi's counts."""
    found = {f"GPU {index}": "is read in only one of the two" for index in recording.last_read.keys() ^ replayed.keys()}
    reports = [shown_in(xml) for xml in recording.nvidia_smi]
    for index in recording.last_read.keys() & replayed.keys():
        then, now = recording.last_read[index], replayed[index]
        wrong = {key: f"was {value}, is {now.get(key)}" for key, value in then.items() if now.get(key) != value}
        wrong = {key: said for key, said in wrong.items() if is_still_read(key)}
        if reports:
            differing = differences([now], *(report.get(now.get("uuid"), {}) for report in reports))
            wrong |= {key: said for key, said in differing.items() if key in now.keys() - then.keys()}
        found |= {f"GPU {index}: {key}": said for key, said in wrong.items()}
    return found


@pytest.mark.parametrize("path", sorted(FOLDER.iterdir()), ids=lambda path: path.name)
def test_the_reader_gives_what_it_gave_on_that_machine(path):
    recording = load_recording(path)
    with reading(recording, paused_at_end=True) as read:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (found := mismatches(recording, values_of(read()))) and time.monotonic() < deadline:
            time.sleep(GPM_INTERVAL_SECONDS)

    assert found == {}


def test_another_value_a_lost_reading_and_a_lost_gpu_are_each_a_mismatch():
    recording = load_recording(FOLDER / "stub-not-a-real-gpu.json")
    changed = recording.last_read[0] | {"temperature_celsius": 1.0}
    del changed["power_watts"]

    assert set(mismatches(recording, {0: changed})) == {"GPU 0: temperature_celsius", "GPU 0: power_watts", "GPU 1"}
