"""Two real exporters under one instance label, as the README's `localhost:9445` gives behind agents that push."""

import json
import time

from tests.deploy.rendered import ALERTS
from tests.grafana.viewer import View
from tests.support.exporter import run
from tests.support.waiting import wait_for


def test_the_alerts_the_fleet_dashboard_and_top_blame_the_node_that_is_sick(start_exporter, start_prometheus):
    sick = start_exporter("--demo", "--read-timeout=30s", "--node-name=sick", "--demo.fault=xid79:3")
    well = start_exporter("--demo", "--read-timeout=30s", "--node-name=well")
    groups = [
        {"targets": [exporter.address], "labels": {"instance": "localhost:9445", "agent": str(number)}}
        for number, exporter in enumerate((sick, well))
    ]
    prometheus = start_prometheus(job={"static_configs": groups}, rule_files=[ALERTS])
    ((page, _),) = prometheus.wait_for('ALERTS{alertstate="firing", severity="critical"}')
    assert (page["alertname"], page["agent"]) == ("GpuLost", "0")
    prometheus.wait_for('nvidia_gpu_health_status{agent="1"}')

    def on_the_dashboard(node):
        view = View(prometheus, "fleet", time.time(), node=node)
        return view.stat("GPUs"), view.stat("Failed")

    def in_top():
        nodes = json.loads(run("top", f"--prometheus={prometheus.url}", "--format=json").stdout)["nodes"]
        return {node["name"]: [gpu["health"] for gpu in node["gpus"]].count("failed") for node in nodes}

    wait_for(lambda: (on_the_dashboard("sick"), on_the_dashboard("well")) == ((8, 1), (8, 0)), "the dashboard")
    wait_for(lambda: in_top() == {"sick": 1, "well": 0}, "top")
