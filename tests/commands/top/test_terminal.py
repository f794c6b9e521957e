"""`top` on a real pseudo-terminal."""

import fcntl
import json
import os
import re
import select
import signal
import struct
import subprocess
import termios

import pytest

from tests.support.exporter import COMMAND, environment
from tests.support.waiting import wait_for

_STYLE = re.compile(r"\x1b\[[0-9;]*m")
_HOME, _ENTER, _LEAVE, _SHOW_CURSOR = "\x1b[H", "\x1b[?1049h", "\x1b[?1049l", "\x1b[?25h"


def _become_a_foreground_job():
    os.setpgrp()  # in an orphaned process group, the kernel drops the signal of Ctrl-Z
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # it is ignored if the tests themselves run in the background


class Terminal:
    """`top` in a pseudo-terminal."""

    def __init__(self, flags, env, lines):
        self.keyboard, self.device = os.openpty()
        self.resize(lines, 80)
        unset = dict.fromkeys(("NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES"))
        env = environment(unset | {"TERM": "xterm-256color", "PYTHONIOENCODING": "utf-8"} | env)
        env = {name: value for name, value in env.items() if value is not None}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.device)
        command = [*COMMAND, "top", "--remote.timeout=60s", *flags]
        self.process = subprocess.Popen(command, env=env, preexec_fn=_become_a_foreground_job, **streams)
        self._written = b""

    def resize(self, lines, columns):
        fcntl.ioctl(self.device, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    @property
    def written(self):
        while select.select([self.keyboard], [], [], 0.02)[0]:
            self._written += os.read(self.keyboard, 65536)
        return self._written.decode(errors="ignore").replace("\r", "")

    def finished(self):
        wait_for(lambda: self.written is None or self.process.poll() is not None, "top to end")
        return self.written

    def shows(self, text):
        """The latest whole frame, once it has this text."""

        def frame():
            last = _STYLE.sub("", self.written.rpartition(_HOME)[2])
            return text in last and "q quits" in last and last

        return wait_for(frame, text).split("\n")

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.device)


@pytest.fixture
def terminal(servers):
    def start(*flags, env=None, lines=24):
        started = Terminal(flags, env or {}, lines)
        servers.callback(started.close)
        return started

    return start


def test_colour_and_whole_job_names_in_80_columns_and_no_escape_but_ours(terminal, exporters):
    written = terminal("--exporter", exporters.shared.url, "--details").finished()
    assert re.search(r"\x1b\[1;31mfailed", written)
    text = _STYLE.sub("", written)
    assert "research job 48213 (python3," in text
    assert max(map(len, text.split("\n"))) <= 80
    assert text.replace("\n", "").isprintable() and r"\x1b]0;owned" in text


def test_a_wider_terminal_has_bars_also_without_colour(terminal, exporters):
    written = terminal("--exporter", exporters.whole.url, env={"NO_COLOR": "1", "COLUMNS": "100"}).finished()
    assert "■■■■· 69.8/79.6" in written and "\x1b" not in written


def test_watch_follows_the_node_scrolls_and_puts_the_terminal_back(terminal, start_exporter):
    exporter = start_exporter("--demo", "--node-name=lab", script={})
    watching = terminal("--exporter", exporter.url, "--watch=200ms", lines=8)
    assert len(watching.shows("lines 1-7 of 13")) == 8
    os.write(watching.keyboard, b"\x1b[B")
    assert watching.shows("lines 2-8 of 13")[0].startswith("lab  8 x NVIDIA H100")
    watching.resize(30, 120)
    exporter.play({"gpu": 7, "error": 15})
    assert {len(line) for line in watching.shows("! lost: reboot_node")[:-1]} == {120}
    exporter.stop()
    assert "69.8" not in "".join(watching.shows("unreachable"))

    os.write(watching.keyboard, b"q")
    written = watching.finished()
    assert watching.process.returncode == 0
    assert written.count(_ENTER) == written.count(_LEAVE) == 1
    assert not re.search(r"\x1b\[[0-3]?J", written), "clearing the screen is what flickers"
    assert termios.tcgetattr(watching.device)[3] & termios.ECHO


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_puts_the_terminal_back(terminal, exporters, number):
    watching = terminal("--exporter", exporters.dead, "--watch")
    watching.shows("unreachable")
    watching.process.send_signal(number)
    ending = watching.finished().rpartition(_HOME)[2]
    assert _LEAVE in ending and _SHOW_CURSOR in ending and "Traceback" not in ending
    assert watching.process.returncode == 128 + number
    assert termios.tcgetattr(watching.device)[3] & termios.ECHO


def test_ctrl_z_gives_the_terminal_to_the_shell_and_fg_takes_it_again(terminal, exporters):
    watching = terminal("--exporter", exporters.dead, "--watch=1h")
    watching.shows("unreachable")
    watching.process.send_signal(signal.SIGTSTP)
    wait_for(lambda: watching.written and os.waitpid(watching.process.pid, os.WUNTRACED | os.WNOHANG)[0], "top to stop")
    assert _LEAVE in watching.written and termios.tcgetattr(watching.device)[3] & termios.ECHO

    watching.process.send_signal(signal.SIGCONT)
    wait_for(lambda: "unreachable" in watching.written.rpartition(_LEAVE)[2], "a new frame")
    os.write(watching.keyboard, b"q")
    assert watching.finished().count(_LEAVE) == 2


def test_a_failed_read_takes_the_place_of_the_last_frame(terminal, start_prometheus):
    prometheus = start_prometheus()
    watching = terminal("--prometheus", prometheus.url, "--watch=200ms")
    watching.shows("has no nvidia_gpu_node_info")
    prometheus.stop()
    assert "node_info" not in "".join(watching.shows("cannot query Prometheus"))


def test_watching_into_a_pipe_gives_a_document_a_line_until_the_reader_leaves(exporters):
    flags = ["top", "--exporter", exporters.whole.url, "--watch=50ms", "--format=json", "--remote.timeout=60s"]
    with subprocess.Popen([*COMMAND, *flags], env=environment(), stdout=subprocess.PIPE) as process:
        documents = [json.loads(process.stdout.readline()) for _ in range(2)]
        process.stdout.close()
        assert process.wait(60) == 128 + signal.SIGPIPE
    assert [len(each["nodes"][0]["gpus"]) for each in documents] == [8, 8]
