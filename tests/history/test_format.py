"""A state folder in each released format. Every later version must open it, so never change or remove one."""

import json
import shutil

import pytest

from nvgpu_exporter.history.folder import FORMAT, StateFolder
from nvgpu_exporter.model.json import encode
from tests.history.machine import sick
from tests.support.programs import ROOT

FIXTURES = ROOT / "tests/fixtures"


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def test_no_field_of_the_present_format_was_renamed_or_dropped():
    folder = FIXTURES / f"history-format-{FORMAT}"
    read_back = json.loads(json.dumps({"format": FORMAT, **encode(StateFolder(folder).load())}))
    assert is_within(json.loads((folder / "history.json").read_text()), read_back)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_its_problems_victims_counts_and_waiting_request_are_all_found(machine, version):
    shutil.copytree(FIXTURES / f"history-format-{version}", machine.state)
    machine.reboot()  # it was saved in the second boot
    with machine.monitor(demo_fault="pcie-narrow:0@0s") as monitor:
        assert sick(monitor) == {0: ["pcie_link_narrow"], 2: ["repeat_offender"], 3: ["xid_79"], 4: ["xid_142"]}
        snapshot = monitor.snapshot()
    assert [problem.reason for problem in snapshot.verdict.problems] == ["nvswitch_fatal"]
    assert snapshot.gpus[2].faults_total == {"xid_48": 3}
    assert [victim.slurm_job for victim in snapshot.gpus[3].verdict.problems[0].victims] == ["48213"]
    assert [(xid.code, xid.count) for xid in snapshot.gpus[3].xids] == [(79, 1)]
