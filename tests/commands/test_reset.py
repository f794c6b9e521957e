"""`reset` beside a real exporter. Only nvidia-smi is a stand-in."""

import os
import subprocess

import pytest

from tests.state.machine import Machine, sick
from tests.support.exporter import COMMAND, Exporter, environment, run
from tests.support.processes import children
from tests.support.simulator import GPUS, UUIDS
from tests.support.waiting import wait_for

EMPTY = {"gpu": 1, "set": {"processes": [], "allocations": [], "memory_used": 0}}


class Node(Machine):
    """With an nvidia-smi that runs the given shell code."""

    def env(self, code):
        program = self.folder / "bin/nvidia-smi"
        program.parent.mkdir(exist_ok=True)
        program.write_text(f'#!/bin/sh\necho "$@" > {self.folder}/asked\n{code}\n')
        program.chmod(0o755)
        (self.folder / "asked").unlink(missing_ok=True)
        return {"PATH": f"{program.parent}:{os.environ['PATH']}"}

    def reset(self, gpu, code="", *flags):
        return run("reset", gpu, "--state.dir", self.state, *flags, env=self.env(code))

    def failed(self):
        metrics = self.exporter.scrape_until(lambda metrics: sum(metrics.by("uuid", "up").values()) == 8)
        return {UUIDS.index(uuid) for uuid, value in metrics.by("uuid", "health_status").items() if value == 2}


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("node"))
    node.log_xid(2, 48)
    with Exporter(*node.flags, script={"changes": [EMPTY]}) as node.exporter:
        node.failed()
        yield node


@pytest.fixture
def broken(node):
    node.log_xid(1, 119)
    wait_for(lambda: node.failed() == {1, 2})
    return node


def test_it_refuses_while_a_job_is_on_the_gpu_and_names_it(broken):
    done = broken.reset(2)
    assert (done.returncode, f"job {GPUS[2]['processes'][0]['owner']['slurm_job']}" in done.stderr) == (1, True)
    assert (not (broken.folder / "asked").exists(), broken.failed()) == (True, {1, 2})


def test_a_reset_that_fails_records_nothing_and_says_what_holds_the_gpu(broken):
    for pid, name in ((811, "nv-fabricmanage"), (812, "dcgm-exporter")):  # the first must keep running
        process = broken.folder / f"proc/{pid}"
        (process / "fd").mkdir(parents=True)
        (process / "fd/7").symlink_to(f"/dev/nvidia{GPUS[1]['minor_number']}")
        (process / "comm").write_text(f"{name}\n")
    done = broken.reset(1, "echo In use by another client; exit 255", f"--path.procfs={broken.folder}/proc")
    assert (done.returncode, "In use by another client" in done.stderr) == (1, True)
    assert ("open: dcgm-exporter (pid 812). Stop" in done.stderr, broken.failed()) == (True, {1, 2})


def test_the_driver_is_released_meanwhile_and_taken_back_even_if_reset_is_killed(broken):
    env = environment(broken.env(f"while [ -e {broken.folder}/asked ]; do sleep 0.1; done"))
    with subprocess.Popen([*COMMAND, "reset", "1", "--state.dir", broken.state], env=env) as reset:
        wait_for((broken.folder / "asked").exists)
        assert (broken.exporter.scrape().value("driver_released"), children(broken.exporter.process.pid)) == (1, [])
        reset.kill()
    assert broken.failed() == {1, 2}
    (broken.folder / "asked").unlink()


def test_a_link_in_the_state_folder_does_not_lead_root_to_another_file(broken):
    (broken.folder / "other").write_text("kept")
    (link := broken.state / "release.json").unlink(missing_ok=True)  # an earlier reset leaves it
    link.symlink_to(broken.folder / "other")
    done = broken.reset(1)
    link.unlink(missing_ok=True)
    assert (done.returncode, (broken.folder / "other").read_text()) == (2, "kept")


def test_a_reset_repairs_that_gpu_alone(broken):
    done = broken.reset(1, "", "--note", "ticket 7")
    assert (done.returncode, done.stdout) == (0, f"GPU 1 ({UUIDS[1]}) was reset.\n"), done.stderr
    assert ((broken.folder / "asked").read_text(), broken.failed()) == (f"--gpu-reset -i {UUIDS[1]}\n", {2})
    events = broken.exporter.get("/api/v1/events?gpu=1").json()["events"]
    assert [event["detail"] for event in events[-2:]] == [
        "An operator reset the GPU: ticket 7",
        'The problem "Xid 119" is over. Cleared by a reset.',
    ]


def test_it_needs_no_exporter_and_no_history(tmp_path):
    node, script = Node(tmp_path), tmp_path / "script.json"
    node.state.mkdir()
    node.log_xid(1, 119)
    script.write_text(str({"changes": [EMPTY]}).replace("'", '"'))
    assert node.reset(2, "", *node.flags).returncode == 1
    assert node.reset(1, "", *node.flags, f"--sim.script={script}").returncode == 0
    with node.monitor() as monitor:
        assert sick(monitor) == {}
