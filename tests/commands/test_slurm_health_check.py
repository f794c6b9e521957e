"""The shipped health check, run by a real slurmd. No exporter runs, so it asks the simulated driver."""

import json
import shlex
import shutil
import subprocess

from tests.support.exporter import COMMAND
from tests.support.programs import ROOT, require
from tests.support.slurm import Slurm
from tests.support.waiting import wait_for

SCRIPT = ROOT / "deploy" / "checks" / "slurm.sh"


def write_programs(folder, programs):
    for name, body in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)


def link_tools(folder):
    """So that a PATH of this folder alone has all that the script needs, except Slurm."""
    for name in ("timeout", "head", "readlink", "sed", "touch"):
        (folder / name).symlink_to(shutil.which(name))


def test_without_slurms_commands_it_says_so_in_syslog(tmp_path):
    link_tools(tmp_path)
    write_programs(tmp_path, {"logger": f'echo "$@" >{tmp_path}/syslog'})
    assert subprocess.run([SCRIPT], env={"PATH": str(tmp_path), "SLURMD_NODENAME": "n1"}).returncode == 1
    assert "cannot drain or resume n1: sinfo is not in" in (tmp_path / "syslog").read_text()


def test_slurm_waits_for_a_slow_driver_drains_for_a_lost_gpu_and_resumes(tmp_path, monkeypatch):
    """Slurm is installed under a prefix of its own, which is not on the script's PATH."""
    for part, names in {"sbin": ["slurmd"], "bin": ["sinfo", "scontrol"]}.items():
        (tmp_path / part).mkdir()
        for name in names:
            shutil.copy(require(name), tmp_path / part)
    monkeypatch.setenv("PATH", str(tmp_path / "sbin"), prepend=":")
    slurm = Slurm("HealthCheckProgram={folder}/health-check", "HealthCheckInterval=2")
    folder, command = slurm.folder, shlex.join(COMMAND)
    programs = {
        "nvgpu-exporter": f'[ "$2" = --exporter ] && exec {command} "$@"\n'
        f'exec {command} "$@" --demo --sim.script {folder}/script.json',
        "health-check": f"export PATH={folder} SLURM_CONF={folder}/slurm.conf NVGPU_SLURM_RESUME=yes\n"
        f"{SCRIPT}; touch {folder}/has-run",
    }
    write_programs(folder, programs)
    link_tools(folder)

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
