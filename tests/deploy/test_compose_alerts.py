"""Compose's way from a fault to a webhook, with a real Prometheus and a real Alertmanager on its settings."""

import json
import os
import runpy
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from tests.deploy.rendered import compose_project, output
from tests.support.exporter import get
from tests.support.programs import ROOT, Server, free_port, require
from tests.support.waiting import wait_for

RELAY = ROOT / "deploy" / "container" / "chat_relay.py"


class Service(Server):
    """A service of the Compose project, with its own flags. Its files are in its folder, and it listens on loopback."""

    def __init__(self, program, service, name):
        self._program = require(program)
        super().__init__()
        self.address = f"127.0.0.1:{free_port()}"
        flags = (flag.replace(f"=/etc/{name}/", "=").replace(f"=/{name}", "=data") for flag in service["command"])
        self._flags = [*flags, f"--web.listen-address={self.address}"]

    def start(self):
        self.launch(self._program, *self._flags)
        wait_for(lambda: self.assert_running() or "Listening on" in self.log, "the service to start")


class Relay(Server):
    def __init__(self, service):
        super().__init__()
        self.address, self._variables = f"127.0.0.1:{free_port()}", service["environment"]

    def start(self):
        self.launch(sys.executable, RELAY, self.address, env=os.environ | self._variables)
        wait_for(lambda: self.assert_running() or "Listening on" in self.log, "the relay to start")


@pytest.fixture
def webhook(servers):
    """A chat that is down at first, and that takes only what Slack, Mattermost and Discord all take."""

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_taken = server.is_up and message.get("text") and 0 < len(message.get("content", "")) <= 2000
            if is_taken:
                server.received += [(self.path, alert) for alert in message["alerts"]]
                server.texts.append(message["text"])
            server.is_up = True
            self.send_response(204 if is_taken else 429)
            self.end_headers()

    server = servers.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Receiver))
    server.received, server.texts, server.is_up = [], [], False
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    servers.callback(server.shutdown)
    return server


def test_a_lab_is_told_of_a_fault_and_of_a_gpu_held_idle(start_exporter, servers, webhook):
    exporter = start_exporter("--demo", "--read-timeout=30s", "--demo.fault=xid79:3,xid13:1")
    url, machines = f"http://127.0.0.1:{webhook.server_port}/secret?key=a,b&c", f"{exporter.address},127.0.0.2"
    project = compose_project(ALERT_WEBHOOK_URL=url, GPU_MACHINES=machines)
    services, configs = project["services"], project["configs"]
    assert services["chat-relay"]["scale"] == 1
    relay = servers.enter_context(Relay(services["chat-relay"]))
    alertmanager = Service("prometheus-alertmanager", services["alertmanager"], "alertmanager")
    (mount,) = services["alertmanager"]["configs"]
    (alertmanager.folder / Path(mount["target"]).name).write_text(
        configs[mount["source"]]["content"].replace("chat-relay:9446", relay.address)
    )
    servers.enter_context(alertmanager)

    # Only the addresses and the waits differ from Compose's.
    prometheus = Service("prometheus", services["prometheus"], "prometheus")
    files = {Path(mount["target"]).name: Path(mount["source"]) for mount in services["prometheus"]["volumes"]}
    config = files["prometheus.yml"].read_text().replace("15s", "1s")
    (prometheus.folder / "prometheus.yml").write_text(config.replace("alertmanager:9093", alertmanager.address))
    (prometheus.folder / "machines.yml").write_text(
        configs["machines"]["content"].replace("nvgpu-exporter", "127.0.0.3")
    )
    (prometheus.folder / "records.yml").symlink_to(files["records.yml"])
    (prometheus.folder / "alerts.yml").write_text(files["alerts.yml"].read_text().replace("for: 3h", "for: 0s"))
    (prometheus.folder / "docs").symlink_to(files["docs"])
    servers.enter_context(prometheus)

    def told():
        return {alert["labels"]["alertname"]: alert["annotations"] for _, alert in list(webhook.received)}

    wait_for(lambda: told().keys() >= {"GpuLost", "GpuHeldIdle", "GpuAllocatedUnused"}, "three notifications")
    assert {path for path, _ in webhook.received} == {"/secret?key=a,b&c"}
    assert any(text.startswith(f"GPU 3 on {exporter.address} is lost. Since 2") for text in webhook.texts)
    assert "HTTP 429" in relay.log and "secret" not in relay.log
    targets = get(f"http://{prometheus.address}/api/v1/targets").json()["data"]["activeTargets"]
    assert {each["labels"]["instance"] for each in targets} == {exporter.address, "127.0.0.2:9445", "127.0.0.3:9445"}
    assert told()["GpuLost"]["summary"] == f"GPU 3 on {exporter.address} is lost."
    assert "Pod: notebooks/jupyter-lab-0." in told()["GpuHeldIdle"]["description"]
    held = get(f"http://{alertmanager.address}/api/v2/alerts?filter=alertname%3DGpuXid").json()
    assert [alert["receivers"] for alert in held] == [[{"name": "nobody"}]]
    runbook = told()["GpuLost"]["runbook_url"].replace("localhost:9090", prometheus.address)
    assert b"### GpuLost" in get(runbook).body


def test_a_name_stays_text_and_a_storm_fits_into_one_message():
    notes = {"summary": "GPU 0 is idle.", "description": "User: @everyone. Command: <!here> [a](https://b)."}
    alert = {"status": "firing", "startsAt": "2026-01-02T03:04:05Z", "labels": {}, "annotations": notes}
    text = runpy.run_path(str(RELAY))["text_of"]({"alerts": [alert] * 100})
    assert text.startswith("GPU 0 is idle. Since 2026-01-02 03:04 UTC.\nUser: @")
    assert text.endswith("(100 alerts in all)") and len(text) <= 2000
    for live in ("@everyone", "<!", "](", "://"):
        assert live not in text


def test_without_a_webhook_alertmanager_still_starts(tmp_path):
    project = compose_project()
    assert project["services"]["chat-relay"]["scale"] == 0
    content = project["configs"]["alertmanager"]["content"]
    (tmp_path / "nvgpu.yml").write_text(content)
    assert "SUCCESS" in output("amtool", "check-config", tmp_path / "nvgpu.yml")
    assert not any(receiver.get("webhook_configs") for receiver in yaml.safe_load(content)["receivers"])
