"""The input, the output, the terminal, the signals and the exit status belong to the command."""

import os
import pty
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import gpu_job
from tests.support.exporter import COMMAND, environment, run
from tests.support.waiting import wait_for

MEASURE = [*COMMAND, "measure", "--"]
_NAMES_SIGNALS = """
import signal
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    print(signal.Signals(number).name, flush=True)
sys.exit(7)
"""


def test_with_no_driver_the_command_has_its_arguments_files_and_signal_settings():
    script = 'cat; echo "$@"; env | sort; grep -E "^Sig(Blk|Ign)" /proc/self/status; echo extra >&$EXTRA; exit 42'
    outputs = []
    for prefix in ([], MEASURE):
        reading, writing = os.pipe()
        command = ["nohup", *prefix, "bash", "-c", script, "sh", "--version", "--help", "--"]
        variables = {"PATH": os.environ["PATH"], "EXTRA": str(writing)}
        result = subprocess.run(
            command, input="in\n", capture_output=True, text=True, env=variables, pass_fds=[writing]
        )
        os.close(writing)
        with os.fdopen(reading) as extra:
            outputs.append((result.returncode, result.stdout, extra.read()))
    assert outputs[0] == outputs[1]
    assert outputs[1][0] == 42
    assert outputs[1][1].startswith("in\n--version --help --\n")
    assert "Nothing was measured: libnvidia-ml.so.1 was not found." in result.stderr


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [("no-such-program", 127, "command not found"), ("./data", 126, "Permission denied"), ("./no-shebang", 137, "")],
)
def test_the_statuses_of_a_shell(tmp_path, name, status, words):
    (tmp_path / "data").touch()
    (tmp_path / "no-shebang").write_text("kill -9 $$\n")
    (tmp_path / "no-shebang").chmod(0o755)
    result = run("measure", name, cwd=tmp_path)
    assert result.returncode == status
    assert words in result.stderr
    assert f"exit status {status}" in result.stderr


def test_a_bad_output_stops_it_before_the_run_and_a_full_disk_loses_nothing(tmp_path):
    result = run("measure", "--output", tmp_path / "no/gpu.json", "echo", "ran")
    assert (result.returncode, result.stdout) == (2, "")
    assert "the command was not started" in result.stderr
    result = run("measure", "--output", "/dev/full", "sh", "-c", "exit 5")
    assert result.returncode == 5
    assert "exit status 5" in result.stderr
    assert "No space left" in " ".join(result.stderr.split())


def test_each_signal_arrives_once_whether_it_was_sent_to_us_or_to_the_group(variables, servers):
    command = [*MEASURE, *gpu_job.command("context = Context(0, 2)\n" + _NAMES_SIGNALS)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = servers.enter_context(
        subprocess.Popen(command, env=environment(variables), start_new_session=True, **pipes)
    )
    servers.callback(process.terminate)
    assert process.stdout.readline() == "ready\n"
    for send, number in ((os.killpg, signal.SIGUSR1), (os.kill, signal.SIGUSR2), (os.kill, signal.SIGUSR1)):
        send(process.pid, number)
        assert process.stdout.readline() == f"{number.name}\n"
    process.terminate()
    output, summary = process.communicate(timeout=60)
    assert (process.returncode, output) == (7, "")
    assert "at least 2.0 GiB" in summary


class Terminal:
    """An interactive bash."""

    def __init__(self, variables):
        self._descriptor, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        command = ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"]
        self._shell = subprocess.Popen(command, env=environment(variables | {"HISTFILE": "", "PS1": "$ "}), **streams)
        os.close(theirs)
        self._unread = ""

    def type(self, keys, expected):
        """What was shown before the expected text."""
        os.write(self._descriptor, keys.encode())
        while expected not in self._unread:
            assert select.select([self._descriptor], [], [], 60)[0], self._unread
            self._unread += os.read(self._descriptor, 4096).decode(errors="replace")
        before, _, self._unread = self._unread.partition(expected)
        return before

    def close(self):
        os.close(self._descriptor)
        self._shell.wait(60)


def test_a_terminal_s_keys_reach_the_command(variables, servers, tmp_path):
    code = """
import signal
context = Context(0, 2)
print("name?", flush=True)
until(file("continued").exists)  # or it could read what is typed for the shell, just before it stops
print(input().upper(), os.isatty(1), flush=True)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("training", flush=True)
signal.sigwait([signal.SIGINT])
print("interrupted twice" if signal.sigtimedwait([signal.SIGINT], 0.3) else "saved", flush=True)
signal.signal(signal.SIGINT, signal.SIG_DFL)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
time.sleep(60)
"""
    (tmp_path / "loop").write_text(f"for n in 1 2; do {shlex.join([*MEASURE, *gpu_job.command(code)])}; done\n")
    terminal = Terminal(variables)
    servers.callback(terminal.close)
    terminal.type(f"bash {tmp_path}/loop\n", "name?")
    terminal.type("\x1a", "Stopped")
    terminal.type("", "$ ")
    terminal.type("fg\n", "/loop")
    (tmp_path / "continued").touch()
    terminal.type("ada\n", "ADA True")
    terminal.type("", "training")
    assert "twice" not in terminal.type("\x03", "saved")
    terminal.type("\x03", "exit status 130")
    assert "at least 2.0 GiB" in terminal.type("", "$ ")
    assert "name?" not in terminal.type("echo status=$?\n", "status=130")


def test_a_driver_that_never_answers_delays_neither_end_for_long(measure, tmp_path):
    (tmp_path / "stall").touch()
    found = measure("file('ran').touch(); sys.exit(3)", "--read-timeout", "500ms", status=3)
    (tmp_path / "stall").unlink()
    assert (tmp_path / "ran").exists()
    assert (found["gpus"], found["is_measured"]) == ([], False)
    assert found["notes"][0].startswith("Nothing was measured: the ")


@pytest.mark.parametrize(
    ("bug", "words"),
    [("1 / 0", "has a bug (ZeroDivisionError"), ("os.kill(os.getpid(), 9)", "was killed, or has crashed")],
)
def test_a_bug_of_ours_does_not_harm_the_run(variables, bug, words):
    program = f"""import os, sys
from nvgpu_exporter import commands
from nvgpu_exporter.measuring.plan import Plan
Plan.keys = lambda *_: (open(os.environ["NVML_STUB_JOB_FOLDER"] + "/struck", "w"), {bug})
sys.exit(commands.main())"""
    job = gpu_job.command("until(file('struck').exists); time.sleep(0.1); print('finished'); sys.exit(9)")
    command = [sys.executable, "-c", program, "measure", "--", *job]
    result = subprocess.run(command, capture_output=True, text=True, env=environment(variables), timeout=120)
    assert (result.returncode, result.stdout) == (9, "finished\n")
    assert words in " ".join(result.stderr.split())


def test_when_it_is_killed_the_command_goes_on_and_nothing_of_ours_stays(variables, tmp_path):
    job = gpu_job.command("Context(0, 2); print(flush=True); until(file('go').exists); print('finished')")
    with subprocess.Popen([*MEASURE, *job], env=environment(variables), stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.kill()
        (tmp_path / "go").touch()
        assert process.stdout.read() == "finished\n"

    def is_left(environ):
        try:
            return f"NVML_STUB_STALL_FILE={tmp_path}/".encode() in environ.read_bytes()
        except OSError:
            return False

    wait_for(lambda: not any(map(is_left, Path("/proc").glob("[0-9]*/environ"))), "our processes to end")
