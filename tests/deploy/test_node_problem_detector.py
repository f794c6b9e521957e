"""The recipe for node-problem-detector's own pod, which has bash and not our command."""

import json
import signal
import subprocess

from tests.deploy.rendered import Release
from tests.support.programs import ROOT
from tests.support.waiting import wait_for

(RULE,) = json.loads((ROOT / "deploy/checks/node-problem-detector-pod.json").read_text())["rules"]


def test_it_asks_the_port_that_the_chart_opens_on_the_node():
    (port,) = Release({"hostPort": True}).container["ports"]
    assert f"$NODE_IP/${{NVGPU_PORT:-{port['hostPort']}}}" in RULE["args"][1]


def test_it_exits_0_when_well_1_for_a_failed_gpu_and_3_without_a_verdict(start_exporter):
    exporter = start_exporter("--demo", "--read-timeout=30s", script={})

    def ends_with(status):
        env = {"NODE_IP": "127.0.0.1", "NVGPU_PORT": str(exporter.port), "PATH": "/usr/bin:/bin"}
        done = subprocess.run([RULE["path"], *RULE["args"]], env=env, capture_output=True, text=True)
        return done.returncode == status and done

    wait_for(lambda: ends_with(0))
    exporter.process.send_signal(signal.SIGUSR1)  # releases the driver
    assert wait_for(lambda: ends_with(3)).stdout == "a GPU has no verdict\n"
    exporter.process.send_signal(signal.SIGUSR2)
    wait_for(lambda: ends_with(0))
    exporter.play({"gpu": 2, "error": 15})
    assert 'minor_number="2"' in wait_for(lambda: ends_with(1)).stdout
    exporter.stop()
    assert ends_with(3).stdout == "the exporter does not answer\n"
