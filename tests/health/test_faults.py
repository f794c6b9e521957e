import pytest

from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.settings.base import load
from nvgpu_exporter.settings.demo import DemoSettings
from nvgpu_exporter.settings.reading import ReadingSettings
from nvgpu_exporter.sim.faults import fault_changes


class Both(ReadingSettings, DemoSettings):
    """The two groups of settings that are checked against each other."""


def test_a_fault_names_its_gpu_and_its_time():
    assert fault_changes(["xid79", "hang:3@1m30s", "driver-down@5s"], 1000.0) == [
        {"xid": 79, "gpu": 0, "at": 1000.0},
        {"hang": True, "gpu": 3, "at": 1090.0},
        {"error": 9, "at": 1005.0},
    ]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("melt", "there is no fault 'melt'; choose from lost, hang"),
        ("lost:8", "there is no GPU 8; the demo has 0 to 7"),
        ("lost:x", "is not NAME"),
        ("lost@soon", "'soon' is not a duration"),
        ("driver-down:1", "strikes every GPU"),
    ],
)
def test_a_bad_fault_is_explained(spec, message):
    with pytest.raises(UserError, match=f"--demo.fault: .*{message}"):
        load(Both, ["--demo", "--demo.fault", spec])


def test_a_fault_needs_the_demo():
    with pytest.raises(UserError, match="needs --demo"):
        load(Both, ["--demo.fault", "lost"])
