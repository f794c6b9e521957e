"""The CPU that `top` takes for a large cluster, and for a tenth of it. Prints a Markdown table.

    .venv/bin/python -m benchmarks.top

The API server and Prometheus are real. One process stands in for the exporters, with answers that the real encoders
wrote. Filling the API server takes some minutes.
"""

import argparse
import gzip
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import urllib3

from nvgpu_exporter.commands.top.prometheus import QUERIES
from nvgpu_exporter.metrics import Exposition
from nvgpu_exporter.metrics.native import native_scheme
from nvgpu_exporter.model import Owner
from nvgpu_exporter.model.json import from_json, to_json
from tests.commands.top.objects import gpushare_node, gpushare_pod
from tests.support.exporter import COMMAND, environment, run
from tests.support.kubernetes import Kubernetes
from tests.support.prometheus import Prometheus
from tests.support.waiting import wait_for

GPUS, PODS = 8, 20
"""Per node."""
_NODE = "NODENAME"


def pod_name(node, number):
    return f"trainer-{number}-{node}"


def snapshot_template():
    """The demo's first GPU eight times over, with every pod at work on one."""
    demo = from_json(json.loads(run("snapshot", "--demo", "--format=json", f"--node-name={_NODE}").stdout))
    gpu, workload = demo.gpus[0], demo.gpus[0].workloads[0]
    owners = [Owner("root", "python3", "c0", "default", pod_name(_NODE, number)) for number in range(PODS)]
    workloads = [replace(workload, owner=owner, memory_used_bytes=2.0**34, utilization_ratio=0.3) for owner in owners]
    gpus = [
        replace(gpu, uuid=f"{gpu.uuid[:-10]}{i}-{_NODE}", index=i, minor_number=i, workloads=(*workloads[i::GPUS],))
        for i in range(GPUS)
    ]
    return replace(demo, gpus=tuple(gpus))


class Exporters(ThreadingHTTPServer):
    """Serves `/NODE/metrics` and `/NODE/api/v1/snapshot`."""

    request_queue_size = 4096

    def __init__(self, names):
        snapshot = snapshot_template()
        # To spare Prometheus's memory, only the families that the queries may ask for.
        asked = " ".join(query for queries in QUERIES.values() for query in queries)
        kept = [each for each in native_scheme(snapshot) if "mig" in each.name or each.name[11:] in asked]
        templates = {
            "metrics": Exposition([lambda _: kept]).render(snapshot)[0].decode(),
            "api/v1/snapshot": json.dumps(to_json(snapshot)),
        }
        bodies = {
            f"/{name}/{path}": gzip.compress(template.replace(_NODE, name).encode(), 1)
            for name in names
            for path, template in templates.items()
        }

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.send_header("Content-Encoding", "gzip")
                self.end_headers()
                self.wfile.write(bodies[self.path])

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


def pod_of(node, number):
    """Padded to the size of an ordinary Deployment's pod."""
    pod = gpushare_pod(pod_name(node, number), node, number % GPUS, 20)
    pod["metadata"]["labels"] = {f"example.com/label-{i}": "some-value" for i in range(8)}
    pod["spec"]["containers"][0]["env"] = [{"name": f"SETTING_{i}", "value": "x" * 40} for i in range(24)]
    return pod


def fill(kubernetes, names):
    pool = urllib3.PoolManager(maxsize=8, ca_certs=kubernetes.ca_file)

    def post(path, item):
        headers = {"Authorization": f"Bearer {kubernetes.token}"}
        answer = pool.request("POST", f"{kubernetes.url}/api/v1/{path}", json=item, headers=headers)
        assert answer.status == 201, answer.data

    def add(name):
        post("nodes", gpushare_node(name, GPUS, 79, "10.0.0.1"))
        for number in range(PODS):
            post("namespaces/default/pods", pod_of(name, number))

    with ThreadPoolExecutor(8) as workers:
        list(workers.map(add, names))


def measure(flags, expected):
    """CPU seconds, wall seconds and peak MiB of one run, whose output must hold the expected text."""
    began = time.monotonic()
    with subprocess.Popen([*COMMAND, "top", *map(str, flags)], env=environment(), stdout=subprocess.PIPE) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0 and expected in output, output[-500:]
    return usage.ru_utime + usage.ru_stime, time.monotonic() - began, usage.ru_maxrss / 1024


def measure_all(kubernetes, exporters, names, repeats):
    groups = [
        {"targets": [exporters.address], "labels": {"instance": name, "__metrics_path__": f"/{name}/metrics"}}
        for name in names
    ]
    job = {"static_configs": groups, "scrape_interval": "30s"}
    with Prometheus(job=job) as prometheus, tempfile.TemporaryDirectory() as folder:
        wait_for(lambda: prometheus.query(f"count(nvidia_gpu_node_info) == {len(names)}"), timeout_seconds=300)
        listed = Path(folder, "exporters")
        listed.write_text("".join(f"{exporters.address}/{name}\n" for name in names))
        cluster = ["--kubernetes", "--kubeconfig", kubernetes.kubeconfig]
        both = [*cluster, "--prometheus", prometheus.url]
        allocated, measured = f" {len(names) * PODS * 20}/", f"{len(names):,} nodes, {len(names) * GPUS:,} GPUs"
        cases = {
            "--kubernetes": (cluster, allocated),
            "--prometheus": (["--prometheus", prometheus.url], measured),
            "--kubernetes --prometheus": (both, measured),
            "--kubernetes --prometheus --details": ([*both, "--details"], allocated),
            "--kubernetes --prometheus --format json": ([*both, "--format=json"], pod_name(names[-1], PODS - 1)),
            "--exporter.file": (["--exporter.file", listed], measured),
        }
        runs = {
            title: [measure([*flags, "--remote.timeout=5m"], expected) for _ in range(repeats)]
            for title, (flags, expected) in cases.items()
        }
    return {title: list(map(statistics.median, zip(*each, strict=True))) for title, each in runs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    names = [f"gpu-{number:04}" for number in range(options.nodes)]
    tenth = names[: len(names) // 10]
    exporters = Exporters(names)
    with redirect_stdout(io.StringIO()), Kubernetes() as kubernetes:  # the servers print their logs as they stop
        kubernetes.request("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
        fill(kubernetes, tenth)
        pod_bytes = len(kubernetes.request("GET", f"/api/v1/namespaces/default/pods/{pod_name(names[0], 0)}").body)
        small = measure_all(kubernetes, exporters, tenth, options.repeats)
        fill(kubernetes, names[len(tenth) :])
        large = measure_all(kubernetes, exporters, names, options.repeats)

    print(
        f"{len(names):,} nodes with {len(names) * GPUS:,} GPUs and {len(names) * PODS:,} pods "
        f"of {pod_bytes / 1000:.1f} kB, into a pipe. "
        f"Medians of {options.repeats} runs, with start-up, on Python {sys.version.split()[0]}.\n"
    )
    print("| `top` | CPU, s | CPU for a tenth, s | ratio | wall time, s | peak memory, MiB |")
    print("| --- | --- | --- | --- | --- | --- |")
    for title, (cpu, wall, mib) in large.items():
        print(
            f"| `{title}` | {cpu:.2f} | {small[title][0]:.2f} | {cpu / small[title][0]:.1f} | {wall:.1f} | {mib:.0f} |"
        )


if __name__ == "__main__":
    main()
