"""The real exporter as a child process, and its answers."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import Server, free_port
from tests.support.waiting import wait_for

COMMAND = [sys.executable, "-m", "nvgpu_exporter"]


def environment(extra=None):
    own = {name: value for name, value in os.environ.items() if not name.startswith(("NVGPU_", "NODE_NAME"))}
    return own | (extra or {})


def run(*arguments, env=None, **options):
    """Run a command that ends by itself."""
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment(env), timeout=120, **options)


class Response(NamedTuple):
    status: int
    headers: object
    body: bytes

    def json(self):
        return json.loads(self.body)


def get(url, headers=None, context=None):
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(url, headers=headers or {}), timeout=60, context=context
        )
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Response(response.status, response.headers, response.read())


class Metrics:
    """A parsed scrape. Names may leave out `nvidia_gpu_`."""

    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def find(self, metric, /, **labels):
        wanted = {label: str(value) for label, value in labels.items()}.items()
        names = (metric, f"nvidia_gpu_{metric}")
        return [sample for sample in self.samples if sample.name in names and wanted <= sample.labels.items()]

    def value(self, metric, /, **labels):
        """The one matching value, or None."""
        found = self.find(metric, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None

    def by(self, label, metric, /, **labels):
        return {sample.labels[label]: sample.value for sample in self.find(metric, **labels)}


class Exporter(Server):
    """Serves on loopback. With `script` (a `sim.machine.Script`, even `{}`), `play` changes it while it runs."""

    def __init__(self, *flags, script=None, env=None):
        super().__init__()
        self.always = None
        """What must hold for every scrape."""
        self._has_first_read_ended = self._has_changed_since_start = False
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self._env = environment({"STATE_DIRECTORY": str(self.folder / "default-state"), **(env or {})})
        self._flags = ["--web.listen-address", self.address, *flags]
        if script is not None:
            self.play(**script)
            self._flags += ["--sim.script", self.folder / "script.json"]

    def start(self):
        self._has_first_read_ended = self._has_changed_since_start = False
        self.launch(*COMMAND, *self._flags, env=self._env)
        wait_for(lambda: self.assert_running() or "listening on" in self.log, "the exporter to listen")

    def play(self, *changes, **script):
        """Replace the script: `play({"gpu": 3, "hang": True})`, and `play()` to heal."""
        draft = self.folder / "script.new"
        draft.write_text(json.dumps({"changes": list(changes), **script}))
        draft.replace(self.folder / "script.json")
        self._has_changed_since_start = True

    def get(self, path, headers=None):
        return get(self.url + path, headers)

    def scrape(self, always=None):
        if self._has_changed_since_start and not self._has_first_read_ended:
            self.get("/healthz")  # a scrape would share the read that began at the start, before the change
        response = self.get("/metrics")
        self._has_first_read_ended = True
        assert response.status == 200
        metrics = Metrics(response.body.decode())
        for invariant in filter(None, (always, self.always)):
            assert invariant(metrics), [metrics.find(name) for name in ("health_problem", "node_problem", "driver_up")]
        return metrics

    def scrape_until(self, condition, always=None):
        """`always` must hold for every scrape on the way, so that a wrong answer cannot hide behind a later one."""
        return wait_for(
            lambda: (metrics := self.scrape(always)) and condition(metrics) and metrics, "a matching scrape"
        )
