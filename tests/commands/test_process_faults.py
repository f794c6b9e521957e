"""The exporter's process meets a full stderr, stray signals, and limits on files and threads."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import bcrypt
import pytest

from nvgpu_exporter.clients.http import basic_authorization
from nvgpu_exporter.runtime.logs import MAX_QUEUED_BYTES
from tests.support.exporter import COMMAND, Metrics, environment, get
from tests.support.programs import free_port
from tests.support.waiting import wait_for

# No address space has room for such a stack, so the C library refuses each new thread, as it does at a limit.
REFUSE_THREADS = "threading.stack_size(2**50)"


@pytest.fixture
def launch(servers, tmp_path):
    """Starts the demo without waiting for it. Returns the process and its address."""

    def start(*flags, command=COMMAND, stderr=None, ulimit="-n hard"):
        address = f"127.0.0.1:{free_port()}"
        shell = ["bash", "-c", f'ulimit {ulimit}; exec "$@"', "bash"]
        process = subprocess.Popen(
            [*shell, *command, "--demo", "--read-timeout=30s", "--web.listen-address", address, *flags],
            stderr=stderr or servers.enter_context((tmp_path / "log").open("w")),
            env=environment(),
        )
        servers.callback(process.wait)
        servers.callback(process.kill)
        return process, address

    return start


def scrape(address):
    def attempt():
        with contextlib.suppress(OSError):
            return get(f"http://{address}/metrics")

    response = wait_for(attempt, "the exporter to answer")
    assert response.status == 200
    return Metrics(response.body.decode())


def stop(process):
    process.terminate()
    return process.wait(60)


def python(statement):
    """The command, after one statement has run in its process."""
    imports = "import os, signal, sys, threading; from nvgpu_exporter.commands import main"
    return [sys.executable, "-c", f"{imports}; {statement}; sys.exit(main())"]


def run_without_threads(*arguments):
    command = [*python(REFUSE_THREADS), *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=120)


def test_when_nobody_reads_stderr_lines_are_dropped_and_counted_and_all_else_works(launch, servers):
    read_end, write_end = os.pipe()
    servers.callback(os.close, read_end)
    servers.callback(os.close, write_end)
    os.set_blocking(write_end, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(write_end, b"\n")
    os.set_blocking(write_end, True)
    # The first line names the node, so this name nearly fills the queue.
    command = python(f"sys.argv.append('--node-name=' + 'n' * {MAX_QUEUED_BYTES - 100})")
    process, address = launch(command=command, stderr=write_end)
    metrics = scrape(address)
    assert metrics.value("exporter_log_lines_dropped_total") >= 1
    assert metrics.value("num_devices") == 8
    assert stop(process) == 0


def test_it_serves_when_started_with_stdin_and_stderr_closed(launch):
    process, address = launch(command=["sh", "-c", 'exec "$@" <&- 2>&-', "sh", *COMMAND])
    assert scrape(address).value("num_devices") == 8
    assert stop(process) == 0


def test_sighup_and_sigusr1_during_the_imports_do_not_kill_it(launch, tmp_path):
    # Sent by the process to itself when it first imports pydantic, so that load cannot change the moment.
    send = "[signal.raise_signal(number) for number in (signal.SIGHUP, signal.SIGUSR1)]"
    hook = f"sys.addaudithook(lambda event, args: event == 'import' and args[0] == 'pydantic' and {send})"
    process, address = launch(command=python(hook))
    wait_for(lambda: scrape(address).value("driver_released") == 1, "the early SIGUSR1 to release the driver")
    process.send_signal(signal.SIGHUP)
    wait_for(lambda: (tmp_path / "log").read_text().count("SIGHUP is ignored") == 2)
    assert stop(process) == 0


@pytest.mark.parametrize("entry", ["nvgpu_exporter.commands", "nvgpu_exporter.commands.nomad"])
def test_an_entry_point_imports_nothing_slow_before_it_holds_back_signals(entry):
    code = f"import sys; before = set(sys.modules); import {entry}; print(*set(sys.modules) - before)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert entry in imported
    assert not {"logging", "typing", "pydantic", "re"} & set(imported)


def test_with_few_files_allowed_idle_connections_block_neither_probes_nor_the_driver(launch, servers):
    process, address = launch(ulimit="-n 256")
    scrape(address)
    host, port = address.split(":")
    idle = [servers.enter_context(socket.create_connection((host, int(port)))) for _ in range(400)]
    assert get(f"http://{address}/livez").status == 200
    # The newest is still open, so the answer did not have to wait for the idle ones to time out.
    idle[-1].sendall(b"GET /livez HTTP/1.0\r\n\r\n")
    assert idle[-1].recv(12) == b"HTTP/1.1 200"
    assert len(list(Path(f"/proc/{process.pid}/fd").iterdir())) < 200
    assert scrape(address).value("num_devices") == 8


def test_at_the_thread_limit_the_first_scrape_answers_with_a_password_and_top_reads_it(launch, tmp_path):
    password = bcrypt.hashpw(b"secret", bcrypt.gensalt(4)).decode()
    (tmp_path / "web.yml").write_text(f"basic_auth_users: {{ada: '{password}', bob: '{password}'}}")
    os.mkfifo(trigger := tmp_path / "trigger")
    on_trigger = f"lambda: (open('{trigger}').read(), {REFUSE_THREADS}, os.unlink('{trigger}'))"
    command = python(f"threading.Thread(target={on_trigger}).start()")
    process, address = launch("--web.config.file", tmp_path / "web.yml", command=command)
    wait_for(lambda: "listening on" in (tmp_path / "log").read_text())
    assert get(f"http://{address}/healthz", {"Authorization": basic_authorization("ada:secret")}).status == 200
    trigger.write_text("")
    wait_for(lambda: not trigger.exists())

    response = get(f"http://{address}/metrics", {"Authorization": basic_authorization("bob:secret")})
    assert (response.status, Metrics(response.body.decode()).value("num_devices")) == (200, 8)
    url = f"http://ada:secret@{address.replace('127.0.0.1', 'localhost')}"
    top = run_without_threads("top", "--exporter", url, "--remote.timeout=60s")
    assert (top.returncode, top.stdout.count("H100"), top.stderr) == (0, 8, "")
    assert stop(process) == 0
    assert "Traceback" not in (tmp_path / "log").read_text()


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["top"], 2), (["snapshot"], 2), (["check"], 3), (["--web.listen-address=127.0.0.1:0"], 2)],
)
def test_a_command_that_cannot_start_a_thread_says_so_in_one_line(arguments, status):
    result = run_without_threads(*arguments, "--demo")
    assert result.returncode == status
    assert re.fullmatch(r"nvgpu-exporter: cannot start a thread; raise the limit .*\n", result.stderr)
