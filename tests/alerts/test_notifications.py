"""Compose's way from a fault to a webhook, with a real Prometheus and a real Alertmanager on its settings."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from tests.deploy.rendered import compose_project, output
from tests.support.exporter import get
from tests.support.programs import Server, free_port, require
from tests.support.waiting import wait_for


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


@pytest.fixture
def webhook(servers):
    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.received += [(self.path, alert) for alert in message["alerts"]]
            self.send_response(200)
            self.end_headers()

    server = servers.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Receiver))
    server.received = []
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    servers.callback(server.shutdown)
    return server


def test_a_lab_is_told_of_a_fault_and_of_a_gpu_held_idle(start_exporter, servers, webhook):
    exporter = start_exporter("--demo", "--read-timeout=30s", "--demo.fault=xid79:3,xid13:1")
    project = compose_project(ALERT_WEBHOOK_URL=f"http://127.0.0.1:{webhook.server_port}/gpu?key=a,b&c")
    services = project["services"]
    alertmanager = Service("prometheus-alertmanager", services["alertmanager"], "alertmanager")
    (mount,) = services["alertmanager"]["configs"]
    (alertmanager.folder / Path(mount["target"]).name).write_text(project["configs"][mount["source"]]["content"])
    servers.enter_context(alertmanager)

    # Only the addresses and the waits differ from Compose's.
    prometheus = Service("prometheus", services["prometheus"], "prometheus")
    files = {Path(mount["target"]).name: Path(mount["source"]) for mount in services["prometheus"]["volumes"]}
    config = files["prometheus.yml"].read_text().replace("15s", "1s")
    config = config.replace("alertmanager:9093", alertmanager.address).replace("nvgpu-exporter:9445", exporter.address)
    (prometheus.folder / "prometheus.yml").write_text(config)
    (prometheus.folder / "alerts.yml").write_text(files["alerts.yml"].read_text().replace("for: 3h", "for: 0s"))
    (prometheus.folder / "docs").symlink_to(files["docs"])
    servers.enter_context(prometheus)

    def told():
        return {alert["labels"]["alertname"]: alert["annotations"] for _, alert in list(webhook.received)}

    wait_for(lambda: told().keys() >= {"GpuLost", "GpuHeldIdle", "GpuAllocatedUnused"}, "three notifications")
    assert {path for path, _ in webhook.received} == {"/gpu?key=a,b&c"}
    assert told()["GpuLost"]["summary"] == f"GPU 3 on {exporter.address} is lost."
    assert "Pod: notebooks/jupyter-lab-0." in told()["GpuHeldIdle"]["description"]
    held = get(f"http://{alertmanager.address}/api/v2/alerts?filter=alertname%3DGpuXid").json()
    assert [alert["receivers"] for alert in held] == [[{"name": "nobody"}]]
    runbook = told()["GpuLost"]["runbook_url"].replace("localhost:9090", prometheus.address)
    assert b"### GpuLost" in get(runbook).body


def test_without_a_webhook_alertmanager_still_starts(tmp_path):
    content = compose_project()["configs"]["alertmanager"]["content"]
    (tmp_path / "nvgpu.yml").write_text(content)
    assert "SUCCESS" in output("amtool", "check-config", tmp_path / "nvgpu.yml")
    assert not any(receiver.get("webhook_configs") for receiver in yaml.safe_load(content)["receivers"])
