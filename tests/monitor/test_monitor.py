"""`Monitor` inside another program."""

import asyncio
import json
import logging
import os
import re
import signal
import subprocess
import sys
import threading
from datetime import timedelta
from pathlib import Path

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from nvgpu_exporter import Monitor, Snapshot, UserError
from nvgpu_exporter.model.json import to_json
from tests.support.exporter import Metrics
from tests.support.processes import children, is_running
from tests.support.programs import free_port
from tests.support.waiting import wait_for

DEMO = {"demo": True, "read_timeout": 30}


def ask(app, path):
    """The status and body of the app's answer. Each call has a new event loop, as in some test clients."""
    sent = []

    async def send(message):
        sent.append(message)

    asyncio.run(app({"type": "http", "method": "GET", "path": path, "query_string": b"", "headers": []}, None, send))
    return sent[0]["status"], sent[1]["body"].decode()


def outputs(monitor):
    texts = [json.dumps(to_json(monitor.snapshot())), repr(monitor.request().result())]
    texts += [generate_latest(monitor.collector).decode()]
    return texts + [ask(monitor.app, path)[1] for path in ("/metrics", "/api/v1/snapshot")]


def test_every_output_shows_owners_and_pids_only_as_far_as_the_settings_allow(tmp_path):
    owner = {"user": "secret-user", "pod": "secret-pod", "slurm_job": "job-7"}
    process = {"pid": 4100200, "kinds": ["compute"], "memory_bytes": 1, "owner": owner}
    (tmp_path / "script").write_text(json.dumps({"changes": [{"gpu": 0, "set": {"processes": [process]}}]}))
    settings = {**DEMO, "sim_script": tmp_path / "script", "compat": ["dcgm", "nvidia_smi"], "demo_fault": "ecc:0"}
    with Monitor(**settings, collector_processes=True) as monitor:
        assert all(word in text for text in outputs(monitor) for word in ("4100200", *owner.values()))
    with Monitor(**settings, workloads_labels=["slurm_job"]) as monitor:
        for text in outputs(monitor):
            assert "job-7" in text
            assert not re.search(r"secret|(?<![\d.])4100200\b", text)


def process_state():
    loggers = [logging.root, logging.getLogger("nvgpu_exporter")]
    return {
        "threads": set(threading.enumerate()),
        "children": set(children(os.getpid())),
        "files": len(list(Path("/proc/self/fd").iterdir())),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "blocked": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "logging": [(each.level, [*each.handlers], [*each.filters]) for each in loggers],
    }


def assert_as_before(before):
    """What earlier tests left may have ended in the meantime."""
    now = process_state()
    assert now.pop("threads") <= before["threads"]
    assert now.pop("children") <= before["children"]
    assert now.pop("files") <= before["files"]
    assert now == {name: before[name] for name in now}


@pytest.mark.parametrize("kind", ["demo", "hung GPU", "host", "publishers", "closed at once"])
def test_closing_leaves_no_thread_child_file_handler_or_log_setting(kind, tmp_path, monkeypatch):
    (tmp_path / "kernel.log").touch()
    (tmp_path / "libnvidia-ml.so.1").touch()  # hides the driver of a machine that has one
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    nobody = f"127.0.0.1:{free_port()}"
    settings = {
        "hung GPU": {"demo": True, "demo_fault": "hang:1", "read_timeout": 1},
        "host": {"read_timeout": 30, "path_rootfs": tmp_path},
        "publishers": {**DEMO, "etcd_endpoints": nobody, "kafka_brokers": nobody, "kafka_timeout": "50ms"},
    }.get(kind, DEMO)
    before = process_state()
    with Monitor(**settings, kernel_log_path=tmp_path / "kernel.log") as monitor:
        if kind != "closed at once":
            wait_for(lambda: kind == "host" or any(gpu.up for gpu in monitor.snapshot().gpus))
            assert ask(monitor.app, "/metrics")[0] == 200
            monitor.request()
    assert_as_before(before)


def test_a_setting_that_fails_late_leaves_nothing_running(tmp_path):
    before = process_state()
    with pytest.raises(UserError, match=r"absent\.crt"):
        Monitor(**DEMO, etcd_endpoints="127.0.0.1:9", etcd_ca_file=tmp_path / "absent.crt")
    assert_as_before(before)


def test_after_closing_each_output_says_so_in_its_own_way():
    registry = CollectorRegistry(auto_describe=True)
    with Monitor(**DEMO) as monitor:
        registry.register(monitor.collector)
        assert Metrics(generate_latest(registry).decode()).value("num_devices") == 8
        app = monitor.app
    monitor.close()
    assert generate_latest(registry) == b""
    assert ask(app, "/metrics") == (503, "The monitor is closed.\n")
    with pytest.raises(RuntimeError, match="closed"):
        monitor.snapshot(max_age_seconds=60)


def test_a_keyword_wins_over_its_variable_and_a_snapshot_can_be_reused(monkeypatch):
    monkeypatch.setenv("NVGPU_NODE_NAME", "from-variable")
    monkeypatch.setenv("NVGPU_DEMO", "true")
    with Monitor(node_name="from-keyword", read_timeout=timedelta(minutes=1)) as monitor:
        first = monitor.snapshot()
        assert isinstance(first, Snapshot)
        assert (first.node, first.source) == ("from-keyword", "demo")
        assert monitor.snapshot(max_age_seconds=600) is first
        assert monitor.snapshot().timestamp_seconds > first.timestamp_seconds


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"read_timout": 2}, "read_timout: there is no such setting; did you mean read_timeout?"),
        ({"read_timeout": "soon"}, "read_timeout: 'soon' is not a duration"),
        ({"read_timeout": -1}, "read_timeout: '-1' is not a duration"),
        ({"workloads_labels": ["usr"]}, "workloads_labels: there is no label 'usr'"),
        ({"demo": True, "replay": "x"}, "demo and replay cannot be used together"),
        ({"demo_fault": "lost"}, "demo_fault needs demo"),
    ],
)
def test_a_bad_setting_is_named_by_its_keyword(settings, message):
    with pytest.raises(UserError) as error:
        Monitor(**settings)
    assert str(error.value).startswith(message)
    assert isinstance(error.value, ValueError)


FORKING = """
import os, sys
from nvgpu_exporter import Monitor

monitor = Monitor(demo=True, read_timeout=30)
monitor.snapshot()
if not os.fork():
    try:
        monitor.snapshot()
    except RuntimeError as error:
        monitor.close()
        print(error, flush=True)
    os._exit(0)
os.wait()
snapshot = monitor.snapshot()
print(len(snapshot.gpus), snapshot.worker_restarts, flush=True)
sys.stdin.read()
"""


def test_a_forked_child_neither_hangs_nor_harms_the_parent_and_an_unclosed_monitor_ends_with_the_program():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FORKING], **pipes) as program:
        assert "forked" in program.stdout.readline()
        assert program.stdout.readline() == "8 0\n"
        [worker] = children(program.pid)
    assert program.returncode == 0
    wait_for(lambda: not is_running(worker))


def test_importing_the_package_loads_nothing_else():
    code = (
        "import sys, nvgpu_exporter; print(*[name for name in sys.modules if name.startswith(('nvgpu', 'pydantic'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "nvgpu_exporter\n"
