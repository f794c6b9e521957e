"""A state folder in each released format. Every later version must open it, so never change or remove one."""

import json
import shutil

import pytest

from nvgpu_exporter.health.problems import Now
from nvgpu_exporter.state.file_format import FORMAT, HistoryWriter, history_from
from tests.state.machine import sick
from tests.support.exporter import run
from tests.support.programs import ROOT

FIXTURES = ROOT / "tests/fixtures"


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def test_no_key_of_the_present_format_was_renamed_or_dropped():
    saved = json.loads((FIXTURES / f"history-format-{FORMAT}/history.json").read_text())
    now = Now(saved["saved_at"], 0)
    assert is_within(saved, json.loads(HistoryWriter().text(history_from(saved, "", now), now)))


def test_format_1_opens_whole(machine):
    shutil.copytree(FIXTURES / "history-format-1", machine.state, ignore=shutil.ignore_patterns("clear-*"))
    old = json.loads((machine.state / "history.json").read_text())
    shown = json.loads(run("events", "--format=json", "--state.dir", machine.state).stdout)
    for failure in (failure for gpu in old["gpus"] for failure in gpu["recent_failures"]):
        del failure["repairs"]
    assert (shown["events"], shown["node"]) == (old["events"], old["node"])
    assert is_within(old["gpus"], shown["gpus"])
    assert is_within(old["node_problems"], shown["problems"])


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
