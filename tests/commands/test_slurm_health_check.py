"""The shipped health check, run by a real slurmd. No exporter runs, so it asks the simulated driver."""

import json
import shlex

from tests.support.exporter import COMMAND
from tests.support.programs import ROOT
from tests.support.slurm import Slurm
from tests.support.waiting import wait_for


def test_slurm_waits_for_a_slow_driver_drains_for_a_lost_gpu_and_resumes():
    slurm = Slurm("HealthCheckProgram={folder}/health-check", "HealthCheckInterval=2")
    folder, command = slurm.folder, shlex.join(COMMAND)
    programs = {
        "nvgpu-exporter": f'[ "$2" = --exporter ] && exec {command} "$@"\n'
        f'exec {command} "$@" --demo --sim.script {folder}/script.json',
        "health-check": f"export PATH={folder}:/usr/bin:/bin SLURM_CONF={folder}/slurm.conf NVGPU_SLURM_RESUME=yes\n"
        f"{ROOT}/deploy/checks/slurm.sh; touch {folder}/has-run",
    }
    for name, body in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)

    def play(*changes):
        (folder / "script.new").write_text(json.dumps({"changes": changes}))
        (folder / "script.new").replace(folder / "script.json")

    play({"call": "nvmlInit*", "delay_seconds": 4})
    with slurm:
        wait_for((folder / "has-run").exists)
        assert slurm.node_state() == "idle"
        play({"gpu": 2, "error": 15})
        wait_for(lambda: slurm.node_state() == "drained")
        assert slurm.node_reason().startswith("nvgpu-check: FAILED: GPU 2 lost (reboot_node)")
        play()
        wait_for(lambda: slurm.node_state() == "idle")
