"""The examples of docs/python.md, as they are written."""

import re
import subprocess
import sys

import pytest

from tests.support.exporter import Metrics, environment, get
from tests.support.processes import children, is_running
from tests.support.programs import ROOT, Server, free_port
from tests.support.waiting import wait_for

PAGE = (ROOT / "docs/python.md").read_text()
SNAPSHOT, REGISTRY, SERVICE, MEASURE = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
ENVIRONMENT = environment({"NVGPU_READ_TIMEOUT": "30s"})


def output_of(example):
    result = subprocess.run([sys.executable, "-c", example], capture_output=True, text=True, env=ENVIRONMENT)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


class Uvicorn(Server):
    def __init__(self, app, *flags):
        super().__init__()
        self.port = free_port()
        self._arguments = [app, f"--port={self.port}", "--lifespan=on", *flags]

    def start(self):
        (self.folder / "gpus.py").write_text(SERVICE)
        self.launch(sys.executable, "-m", "uvicorn", *self._arguments, env=ENVIRONMENT)
        wait_for(lambda: self.assert_running() or "Uvicorn running" in self.log)


def test_a_script_prints_each_gpu():
    lines = output_of(SNAPSHOT).splitlines()
    assert [bool(re.fullmatch(rf"{index} NVIDIA H100.* [\d.]+ OK", line)) for index, line in enumerate(lines)] == [
        True
    ] * 8


def test_a_training_script_serves_gpu_metrics_beside_its_own():
    metrics = Metrics(output_of(REGISTRY))
    assert (metrics.value("training_steps_total"), len(metrics.find("power_watts"))) == (1, 8)
    assert {sample.labels["user"] for sample in metrics.find("workload_memory_used_bytes")} == {""}


@pytest.mark.parametrize(
    ("arguments", "prefix"),
    [(["gpus:alone"], ""), (["gpus:service"], "/gpus"), (["gpus:service", "--root-path=/proxy"], "/gpus")],
    ids=["alone", "mounted", "behind a proxy"],
)
def test_stock_uvicorn_serves_every_route(arguments, prefix):
    with Uvicorn(*arguments) as server:
        url = f"http://127.0.0.1:{server.port}{prefix}"
        scrape = get(f"{url}/metrics")
        assert Metrics(scrape.body.decode()).value("num_devices") == 8
        assert len(scrape.headers.get_all("date")) == 1
        assert len(get(f"{url}/api/v1/snapshot").json()["gpus"]) == 8
        assert (get(f"{url}/livez").body, get(f"{url}/healthz").json()["driver"]) == (b"ok\n", "up")
        assert get(f"{url}/", {"Accept": "text/html"}).headers.get_content_type() == "text/html"
        assert get(f"{url}/api/none").status == 404
        [worker] = children(server.process.pid)
        server.stop()
        assert "Application shutdown complete" in server.log
        assert "Traceback" not in server.log
    wait_for(lambda: not is_running(worker))


def test_a_block_is_measured():
    energy_joules, peak_memory_bytes = output_of(MEASURE).splitlines()[-1].split()
    assert float(energy_joules) > 0
    assert 60 * 2**30 < int(peak_memory_bytes) < 80 * 2**30
