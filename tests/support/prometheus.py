"""A real Prometheus that scrapes every second."""

import json
import urllib.parse

from tests.support.exporter import get
from tests.support.programs import Server, free_port, require
from tests.support.waiting import wait_for


class Prometheus(Server):
    """`targets` are exporters or addresses. `job` adds keys to their scrape config, and `flags` to the command.

    `other_jobs` are whole scrape configs.
    """

    def __init__(self, *targets, rule_files=(), job=None, flags=(), other_jobs=()):
        self._program = require("prometheus")
        super().__init__()
        self.url = f"http://127.0.0.1:{free_port()}"
        self._flags = flags
        addresses = [getattr(target, "address", target) for target in targets]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": list(map(str, rule_files)),
            "scrape_configs": [
                {"job_name": "nvgpu-exporter", "static_configs": [{"targets": addresses}], **(job or {})},
                *other_jobs,
            ],
        }
        (self.folder / "prometheus.yml").write_text(json.dumps(config))

    def start(self):
        self.launch(self._program, "--config.file=prometheus.yml", "--storage.tsdb.path=data",
                    f"--web.listen-address={self.url.removeprefix('http://')}", *self._flags)  # fmt: skip
        wait_for(lambda: self.assert_running() or "ready to receive" in self.log, "Prometheus to start")

    def api(self, path, **parameters):
        answer = get(f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(parameters, doseq=True)}").json()
        assert answer["status"] == "success", (parameters, answer)
        return answer["data"]

    def query(self, expression, **parameters):
        """[(labels, value)] of an instant query."""
        result = self.api("query", query=expression, **parameters)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def wait_for(self, expression):
        return wait_for(lambda: self.query(expression), expression)
