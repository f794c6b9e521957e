"""The exporters that are compared, and one of them running."""

import gzip
import http.client
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from . import process_usage

OURS, BASELINE, NVITOP = "nvgpu-exporter", "baseline", "nvitop-exporter"
NVITOP_VERSION = "1.7.2"
ROOT = Path(__file__).parents[2]
_START_SECONDS = 45
# What Prometheus sends.
_HEADERS = {
    "Accept": "application/openmetrics-text;version=1.0.0,application/openmetrics-text;version=0.0.1;q=0.75,"
    "text/plain;version=0.0.4;q=0.5,*/*;q=0.1",
    "Accept-Encoding": "gzip",
}


class BenchmarkError(Exception):
    """The run cannot give valid figures."""


class ExporterCommand(NamedTuple):
    name: str
    command: tuple[str, ...]
    temperature_prefix: str
    """The start of a series that proves that a GPU was read."""
    folder: Path = ROOT
    """Where it runs, and so which copy of our package it is."""


_SERVE = (sys.executable, "-m", "nvgpu_exporter", "--web.listen-address", "127.0.0.1:{port}")
_PLAIN = (sys.executable, str(Path(__file__).with_name("baseline.py")), "{port}")
OUR_EXPORTER = ExporterCommand(OURS, _SERVE, "nvidia_gpu_temperature_celsius{")
PLAIN_EXPORTER = ExporterCommand(BASELINE, _PLAIN, "gpu_temperature{")


def install_nvitop():
    """In an environment of its own, since it pins another pynvml. Returns that environment's Python."""
    folder = Path(sys.prefix) / f"nvitop-{NVITOP_VERSION}"
    python = folder / "bin" / "python"
    if not (folder / "bin" / NVITOP).exists():
        install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        for command in ([sys.executable, "-m", "venv", folder], [*install, f"{NVITOP}=={NVITOP_VERSION}"]):
            if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
                raise BenchmarkError(f"{NVITOP} could not be installed; pass --without-nvitop")
    return python


def nvitop(python, poll_seconds, name=NVITOP):
    command = (str(python), "-m", "nvitop_exporter", "--port", "{port}", "--interval", str(poll_seconds))
    return ExporterCommand(name, command, "gpu_temperature_C{")


class Scrape(NamedTuple):
    seconds: float
    series: list[str]


class RunningExporter:
    def __init__(self, program, environment):
        self.name, self._program = program.name, program
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("NVGPU_")}
        self._environment = inherited | environment

    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        command = [word.replace("{port}", str(self._port)) for word in self._program.command]
        self._log = tempfile.TemporaryFile()
        began = time.monotonic()
        self._state = tempfile.TemporaryDirectory()
        environment = self._environment | {"NVGPU_STATE_DIR": self._state.name}
        self._process = subprocess.Popen(
            command, cwd=self._program.folder, env=environment, stdout=self._log, stderr=self._log
        )
        try:
            self._wait_for_readings(began + _START_SECONDS)
        except BaseException:
            self.__exit__()
            raise
        self.first_scrape_seconds = time.monotonic() - began
        self.pids = process_usage.process_tree(self._process.pid)
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait()
        self._log.close()
        self._state.cleanup()

    def scrape(self):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=_START_SECONDS)
        began = time.monotonic()
        try:
            connection.request("GET", "/metrics", headers=_HEADERS)
            response = connection.getresponse()
            body = response.read()
            seconds = time.monotonic() - began
        finally:
            connection.close()
        lines = gzip.decompress(body).decode().splitlines() if response.status == 200 else []
        if not any(line.startswith(self._program.temperature_prefix) for line in lines):
            raise BenchmarkError(f"{self.name} answered {response.status} with no GPU's temperature")
        return Scrape(seconds, [line for line in lines if not line.startswith("#")])

    def cpu_seconds(self):
        return process_usage.cpu_seconds(self.pids)

    def assert_all_counted(self):
        if process_usage.process_tree(self._process.pid) != self.pids:
            raise BenchmarkError(f"{self.name} started or lost a process, whose CPU time was not counted")

    def _wait_for_readings(self, deadline):
        while True:
            try:
                return self.scrape()
            except (ConnectionError, BenchmarkError) as error:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    self._log.seek(0)
                    said = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
                    raise BenchmarkError(f"{self.name} gave no readings ({error}); its last log line: {said}") from None
            time.sleep(0.01)
