"""Nodes that push: the recipes of deploy/push under real agents, and what their series mean to the rules."""

import json
import os
import re
import shutil
import subprocess
from subprocess import PIPE, STDOUT

import pytest

from tests.deploy.rendered import ALERTS
from tests.support.programs import ROOT, TOOLS, Server, free_port, missing, require
from tests.support.waiting import wait_for

RECIPES = ROOT / "deploy" / "push"
RECEIVING = ["--web.enable-remote-write-receiver"]
DEMO = ("--demo", "--read-timeout=30s")


def collector():
    path = TOOLS / "go" / "otelcol"
    return path if path.exists() else missing(path.name, ".ci/install-go-servers")


def prometheus_3():
    """Debian 12 has only Prometheus 2, so this is the contributor's own."""
    program = shutil.which(os.environ.get("PROMETHEUS_3", "prometheus"))
    if not (program and is_version_3(program)):
        missing("Prometheus 3", "a download from prometheus.io; then set PROMETHEUS_3 to the program's path")
    return os.path.realpath(program)


def is_version_3(program):
    return "]agent " in subprocess.run([program, "--help"], stdout=PIPE, stderr=STDOUT, text=True).stdout


def prometheus_agent(program):
    flag = "--agent" if is_version_3(program) else "--enable-feature=agent,expand-external-labels"
    return [program, flag, "--config.file=config", f"--web.listen-address=127.0.0.1:{free_port()}"]


AGENTS = {
    "prometheus": lambda: prometheus_agent(require("prometheus")),
    "prometheus 3": lambda: prometheus_agent(prometheus_3()),
    "collector": lambda: [collector(), "--config=config"],
}
NOT_PACKAGED = [pytest.param(name, marks=pytest.mark.go_servers) for name in ("prometheus 3", "collector")]


class Agent(Server):
    """Runs a recipe with this test's addresses, and a scrape every second."""

    def __init__(self, kind, node, exporter, center):
        self._command, self._node = AGENTS[kind](), node
        super().__init__()
        text = (
            RECIPES / ("opentelemetry-collector.yaml" if kind == "collector" else "prometheus-agent.yml")
        ).read_text()
        own = {'"localhost:9445"': f'"{exporter.address}"', "http://prometheus.example:9090": center.url, "15s": "1s"}
        for written, used in own.items():
            assert written in text
            text = text.replace(written, used)
        if kind != "collector":
            text += "    queue_config: {batch_send_deadline: 100ms}\n"
        (self.folder / "config").write_text(text)

    def start(self):
        self.launch(*self._command, env=os.environ | {"NODE_NAME": self._node})


def quick_rules(folder):
    """The shipped rules, except that a node may be silent for 3 s and not five minutes."""
    text, count = re.subn(r"(?<=[>=] )120\b", "3", ALERTS.read_text().replace("for: 3m", "for: 0s"))
    assert count
    (folder / "rules.yml").write_text(text)
    return [folder / "rules.yml"]


@pytest.mark.parametrize("kind", ["prometheus", *NOT_PACKAGED])
def test_pushed_series_are_the_scraped_ones_and_a_dead_node_pages(
    kind, servers, start_exporter, start_prometheus, tmp_path
):
    """Beside the node that pushes, Prometheus scrapes one that then leaves service discovery, as a paused pod does.

    Its series must end with a stale marker: the cases in alerts_test.yml show that such an end pages nobody.
    """
    pushing, paused = (start_exporter(*DEMO, f"--node-name={name}") for name in ("pushing", "paused"))
    targets = tmp_path / "targets.json"
    targets.write_text(json.dumps([{"targets": [paused.address]}]))
    discovery = {"file_sd_configs": [{"files": [str(targets)]}]}
    center = start_prometheus(job=discovery, flags=RECEIVING, rule_files=quick_rules(tmp_path))
    agent = servers.enter_context(Agent(kind, "pushing", pushing, center))

    def series(instance):
        found = center.query(f'{{__name__=~"nvidia_gpu_.*|up", job="nvgpu-exporter", instance="{instance}"}}')
        return {(labels["__name__"], *sorted(labels)) for labels, _ in found}

    wait_for(lambda: agent.assert_running() or len(series("pushing")) > 50, "the agent to push")
    wait_for(lambda: series("pushing") == series(paused.address), "the same names and labels")
    assert center.query('nvidia_gpu_node_info{instance="pushing", node="pushing"}')

    targets.write_text("[]")
    agent.process.kill()
    wait_for(lambda: not series(paused.address), "the paused node's series to be marked stale")
    center.wait_for('ALERTS{alertname="GpuNodeSilent", alertstate="firing", instance="pushing", node="pushing"}')
