"""An Xid that a game causes does not make a desktop card sick."""

import json

import pytest

from nvgpu_exporter import Monitor
from nvgpu_exporter.model import Health
from tests.support.waiting import wait_for


@pytest.mark.parametrize(
    ("name", "health", "action"),
    [("NVIDIA GeForce RTX 4070", Health.OK, "check_app"), ("NVIDIA H100 80GB HBM3", Health.DEGRADED, "reset_gpu")],
)
def test_a_context_switch_timeout_is_the_applications_only_on_a_desktop_card(tmp_path, name, health, action):
    script, log = tmp_path / "script.json", tmp_path / "kern.log"
    script.write_text(json.dumps({"order": [0], "changes": [{"gpu": 0, "set": {"name": name}}]}))
    log.write_text("NVRM: Xid (PCI:0000:18:00): 109, pid=7, name=game, errorString CTX SWITCH TIMEOUT\n")
    with Monitor(demo=True, sim_script=script, kernel_log_path=log) as monitor:
        verdict = wait_for(lambda: (gpus := monitor.snapshot().gpus) and gpus[0].verdict)
    assert verdict.health is health
    assert [(problem.reason, problem.action) for problem in verdict.problems] == [("xid_109", action)]
